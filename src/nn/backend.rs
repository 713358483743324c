//! Which backend computes a network, and making one there.

use super::native::simd::InstructionSet;
#[cfg(feature = "torch")]
use super::torch;
use super::{Architecture, Network, native};
use crate::Result;
use crate::config::{BackendChoice, Config, Device};

/// `backend`, with `auto` decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backend {
    Native,
    Torch,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Torch => "torch",
        }
    }

    /// The one that trains `config`.
    pub fn for_training(config: &Config, architecture: &Architecture) -> Result<Self> {
        let on_gpu = config.parsed_devices()?.iter().any(|device| *device != Device::Cpu);
        match (config.backend, on_gpu || !native::can_run(architecture)) {
            (BackendChoice::Native, true) => {
                let problem = "image observations need libtorch, but `backend` is native";
                Err(config.refuse(&["backend"], problem).hint("set backend=auto"))
            }
            (BackendChoice::Torch, _) | (_, true) => Ok(Self::Torch),
            _ => Ok(Self::Native),
        }
    }

    /// The one that plays a policy: native wherever it can.
    pub fn for_playing(architecture: &Architecture) -> Self {
        if native::can_run(architecture) { Self::Native } else { Self::Torch }
    }

    /// Checks that it can run on every one of `devices`. This comes before any [`open`].
    pub fn prepare(self, devices: &[Device]) -> Result<()> {
        match self {
            Self::Native => InstructionSet::chosen().map(drop),
            Self::Torch => torch::prepare(devices),
        }
    }
}

/// Where a copy of a network runs.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "torch"), expect(dead_code, reason = "the native backend has one place"))]
pub(crate) struct Placement {
    pub backend: Backend,
    pub device: Device,
    /// Environments that it acts for.
    pub envs: usize,
    /// Whether they run in another process, which has the core between any two actions.
    pub beside_python: bool,
}

/// A network of zeros, with a fresh optimiser.
pub(crate) fn open(architecture: &Architecture, placement: Placement) -> Result<Box<dyn Network>> {
    match placement.backend {
        Backend::Native => {
            Ok(native::open(architecture, InstructionSet::chosen()?, placement.beside_python))
        }
        Backend::Torch => torch::open(architecture, placement),
    }
}

/// Stands in for the backend in a build without it.
#[cfg(not(feature = "torch"))]
mod torch {
    use super::{Architecture, Device, Network, Placement, Result};

    pub fn prepare(_: &[Device]) -> Result<()> {
        Err(missing())
    }

    pub fn open(_: &Architecture, _: Placement) -> Result<Box<dyn Network>> {
        Err(missing())
    }

    fn missing() -> crate::Error {
        let problem = "this rlkit was built without libtorch, which `backend: torch`, CUDA, \
                       `model.lstm` and image observations need";
        crate::Error::input(problem)
            .hint("in rlkit's source folder, run `scripts/build-torch --install`")
    }
}
