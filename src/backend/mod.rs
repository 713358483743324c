//! The network and its optimiser.
//!
//! Weights, gradients and Adam's moments cross this boundary as flat buffers in the layout of
//! [`Architecture`], whatever a backend does inside.

pub(crate) mod actor;
pub(crate) mod architecture;
mod init;
pub(crate) mod native;
mod policy;
pub(crate) mod reference;
mod rollout;
#[cfg(test)]
mod tests;
#[cfg(feature = "torch")]
mod torch;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(crate) use architecture::Architecture;
pub(crate) use init::initial_weights;
pub(crate) use policy::Policy;
pub(crate) use rollout::Rollout;

use crate::Result;
use crate::config::{BackendChoice, Config, Device};
use crate::env::Observations;
use crate::math::packed;
use crate::ppo::loss::{Losses, Objective};
use native::simd::InstructionSet;

/// Adam as PyTorch defines it: `w -= lr m̂ / (sqrt(v̂) + ε)`, with bias-corrected moments.
pub(crate) const ADAM_BETAS: (f32, f32) = (0.9, 0.999);
pub(crate) const ADAM_EPSILON: f32 = 1e-5;
/// Clipping scales a gradient by `min(1, max_grad_norm / (norm + this))`.
pub(crate) const CLIP_EPSILON: f32 = 1e-6;

/// What a backend carries from round to round, apart from the weights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BackendState {
    pub adam_steps: u64,
    #[serde(with = "packed")]
    pub first_moments: Vec<f32>,
    #[serde(with = "packed")]
    pub second_moments: Vec<f32>,
    /// For each trunk, the LSTM's hidden and then its cell state, `[envs, units]` each.
    #[serde(with = "packed")]
    pub recurrent: Vec<f32>,
}

/// One copy of the network, for one batch of environments.
pub(crate) trait Backend: Send {
    /// Announces that the `act` calls from here to `load` make up a rollout. A backend may keep
    /// what they compute, such as recurrent states and values. Evaluation never calls it.
    fn begin_rollout(&mut self) {}

    /// For each environment's row of `observations`, writes a row of `outputs` as
    /// [`Distribution`](crate::math::distribution::Distribution) reads it: means (squashed) and log
    /// deviations, or logits (not masked). The recurrent state is first cleared where `starts`.
    fn act(
        &mut self,
        observations: &Observations,
        starts: &[bool],
        outputs: &mut [f32],
    ) -> Result<()>;

    /// Takes in the round's samples, and fills `values` and `bootstrap_values`.
    fn load(&mut self, rollout: &mut Rollout) -> Result<()>;

    /// Takes in `order`, `advantages` and `returns`.
    fn begin_epoch(&mut self, _rollout: &Rollout) -> Result<()> {
        Ok(())
    }

    /// Computes the gradient of the [loss](crate::ppo::loss) of `rollout.order[minibatch]`, which
    /// is never empty, and adds to the running [`Losses`].
    fn compute_gradient(
        &mut self,
        rollout: &Rollout,
        minibatch: Range<usize>,
        objective: &Objective,
    ) -> Result<()>;

    /// Clips the gradient and takes one Adam step.
    fn step(&mut self, lr: f32, max_grad_norm: Option<f32>) -> Result<()>;

    /// The sums since the last call.
    fn take_losses(&mut self) -> Result<Losses>;

    fn gradient(&mut self) -> Result<Vec<f32>>;
    fn set_gradient(&mut self, gradient: &[f32]) -> Result<()>;
    fn weights(&mut self) -> Result<Vec<f32>>;
    fn set_weights(&mut self, weights: &[f32]) -> Result<()>;
    fn state(&mut self) -> Result<BackendState>;
    fn set_state(&mut self, state: &BackendState) -> Result<()>;
}

/// `backend`, with `auto` decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Native,
    Torch,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Torch => "torch",
        }
    }

    /// The backend that trains `config`.
    pub fn for_training(config: &Config, architecture: &Architecture) -> Result<Self> {
        let on_gpu = config.parsed_devices()?.iter().any(|device| *device != Device::Cpu);
        match (config.backend, on_gpu || architecture.needs_torch()) {
            (BackendChoice::Native, true) => {
                let problem = "image observations need libtorch, but `backend` is native";
                Err(config.refuse(&["backend"], problem).hint("set backend=auto"))
            }
            (BackendChoice::Torch, _) | (_, true) => Ok(Self::Torch),
            _ => Ok(Self::Native),
        }
    }

    /// The backend that plays a policy: native wherever it can.
    pub fn for_playing(architecture: &Architecture) -> Self {
        if architecture.needs_torch() { Self::Torch } else { Self::Native }
    }
}

/// Where a copy of the network runs.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "torch"), expect(dead_code, reason = "the native backend has one place"))]
pub(crate) struct Placement {
    pub kind: Kind,
    pub device: Device,
    /// Environments in its batch.
    pub envs: usize,
    /// Whether they run in another process, which has the core between any two calls of `act`.
    pub beside_python: bool,
}

/// Checks that `kind` can run on every one of `devices`. It comes before any [`open`].
pub(crate) fn prepare(kind: Kind, devices: &[Device]) -> Result<()> {
    match kind {
        Kind::Native => InstructionSet::chosen().map(drop),
        Kind::Torch => torch::prepare(devices),
    }
}

/// A network of zeros, with a fresh optimiser.
pub(crate) fn open(architecture: &Architecture, placement: Placement) -> Result<Box<dyn Backend>> {
    match placement.kind {
        Kind::Native => {
            Ok(native::open(architecture, InstructionSet::chosen()?, placement.beside_python))
        }
        Kind::Torch => torch::open(architecture, placement),
    }
}

/// What libtorch can reach.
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
        feature = "torch" => Some(torch::survey()),
        _ => None,
    }
}

/// Stands in for the backend in a build without it.
#[cfg(not(feature = "torch"))]
mod torch {
    use super::{Architecture, Backend, Device, Placement, Result};

    pub fn prepare(_: &[Device]) -> Result<()> {
        Err(missing())
    }

    pub fn open(_: &Architecture, _: Placement) -> Result<Box<dyn Backend>> {
        Err(missing())
    }

    fn missing() -> crate::Error {
        let problem = "this rlkit was built without libtorch, which `backend: torch`, CUDA, \
                       `model.lstm` and image observations need";
        crate::Error::input(problem)
            .hint("in rlkit's source folder, run `scripts/build-torch --install`")
    }
}
