//! `rlkit devices --check`: does each backend compute, train and resume rightly on each device?

mod arithmetic;
mod training;

use serde::Serialize;

use crate::config::Device;
use crate::nn::{Backend, TorchSurvey};

/// One finding.
#[derive(Serialize)]
pub(crate) struct Check {
    pub device: String,
    pub name: String,
    pub passed: bool,
    /// What was measured, or what went wrong.
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps_per_second: Option<f64>,
}

/// PPO with each kind of network, and then other algorithms with an MLP.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Mlp,
    Cnn,
    Lstm,
    Sac,
    Dqn,
}

/// A kind of network on a backend on a device.
#[derive(Clone, Copy)]
struct Subject {
    family: Family,
    backend: Backend,
    device: Device,
}

impl Subject {
    fn check(self, what: &str, outcome: Result<String, String>) -> Check {
        let family = match self.family {
            Family::Mlp => "mlp",
            Family::Cnn => "cnn",
            Family::Lstm => "lstm",
            Family::Sac => "sac",
            Family::Dqn => "dqn",
        };
        Check {
            device: self.device.to_string(),
            name: format!("{} {family} {what}", self.backend.name()),
            passed: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|problem| problem),
            steps_per_second: None,
        }
    }
}

/// Every check that this build and machine allow, made as it is asked for.
pub(crate) fn run(torch: Option<&TorchSurvey>) -> impl Iterator<Item = Check> {
    let mut places = vec![(Backend::Native, Device::Cpu)];
    if let Some(torch) = torch {
        let devices = [Device::Cpu].into_iter().chain(torch.gpus().map(|gpu| gpu.device));
        places.extend(devices.map(|device| (Backend::Torch, device)));
    }
    let subjects =
        places.into_iter().flat_map(|(backend, device)| {
            [Family::Mlp, Family::Cnn, Family::Lstm, Family::Sac, Family::Dqn]
                .map(|family| Subject { family, backend, device })
        });
    subjects.flat_map(|subject| {
        let training = std::iter::once_with(move || training::checks(subject));
        arithmetic::checks(subject).into_iter().chain(training.flatten())
    })
}

/// `|got - expected| / |expected|`, in the Euclidean norm. NaN if either has one.
fn relative_error(got: &[f32], expected: &[f64]) -> f64 {
    let mut misses = got.iter().zip(expected).map(|(&got, expected)| f64::from(got) - expected);
    let norm = |values: &mut dyn Iterator<Item = f64>| values.map(|x| x * x).sum::<f64>().sqrt();
    norm(&mut misses) / norm(&mut expected.iter().copied())
}
