//! Which backend computes a network, and making one there.

use super::native::simd::InstructionSet;
#[cfg(feature = "torch")]
use super::torch;
use super::{Architecture, Network, native};
use crate::Result;
use crate::config::{BackendChoice, Config, Device, Precision};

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
    pub fn for_training(config: &Config) -> Result<Self> {
        let on_gpu = config.parsed_devices()?.iter().any(|device| *device != Device::Cpu);
        Ok(if on_gpu || config.backend == BackendChoice::Torch {
            Self::Torch
        } else {
            Self::Native
        })
    }

    /// Why it will not compute in the `precision` that is asked for, if so.
    pub fn lacks(self, precision: Precision) -> Result<Option<&'static str>> {
        Ok(match (precision, self) {
            (Precision::F32, _) => None,
            (_, Self::Torch) => Some("the torch backend has no bf16"),
            (_, Self::Native) => {
                let engine = native::Engines::bf16(InstructionSet::chosen()?)?;
                engine
                    .is_none()
                    .then_some("this CPU has no AVX-512 BF16, or RLKIT_SIMD rules it out")
            }
        })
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
pub(crate) struct Placement {
    pub backend: Backend,
    #[cfg_attr(not(feature = "torch"), allow(dead_code, reason = "the native backend has one"))]
    pub device: Device,
    /// What it asks for. See [`Backend::lacks`].
    pub precision: Precision,
    /// Environments that it acts for.
    pub envs: usize,
    /// Whether they run in another process, which has the core between any two actions.
    pub beside_python: bool,
}

impl Placement {
    /// In f32.
    pub fn new(backend: Backend, device: Device, envs: usize) -> Self {
        Self { backend, device, precision: Precision::F32, envs, beside_python: false }
    }
}

/// A network of zeros, with a fresh optimiser.
pub(crate) fn open(architecture: &Architecture, placement: Placement) -> Result<Box<dyn Network>> {
    match placement.backend {
        Backend::Native => native::open(architecture, placement),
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
        let problem = "this rlkit was built without libtorch, which `backend: torch` and CUDA need";
        crate::Error::input(problem)
            .hint("in rlkit's source folder, run `scripts/build-torch --install`")
    }
}
