//! What libtorch can reach on this machine.

use crate::config::Device;

pub(crate) struct TorchSurvey {
    pub version: &'static str,
    pub folder: std::path::PathBuf,
    /// The version of CUDA, if it is linked.
    pub cuda: Option<String>,
    /// At least one, or why there is none.
    pub cards: Result<Vec<Gpu>, String>,
}

pub(crate) struct Gpu {
    pub device: Device,
    pub name: Option<String>,
    pub compute_capability: String,
    pub unusable_because: Option<String>,
}

impl TorchSurvey {
    /// The cards that can be used.
    pub fn gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.cards.iter().flatten().filter(|card| card.unusable_because.is_none())
    }

    pub fn no_gpu_because(&self) -> Option<&str> {
        match &self.cards {
            Err(problem) => Some(problem),
            Ok(cards) => cards[0].unusable_because.as_deref().filter(|_| self.gpus().count() == 0),
        }
    }
}

/// None in a build without libtorch.
pub(crate) fn survey_torch() -> Option<&'static TorchSurvey> {
    cfg_select! {
        feature = "torch" => Some(super::torch::survey()),
        _ => None,
    }
}
