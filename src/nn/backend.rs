//! What each backend can do, and opening an executor on one.

use super::executor::Executor;
use super::graph::Network;
use super::native;
use super::native::simd::InstructionSet;
use super::placement::{Backend, Placement};
#[cfg(feature = "torch")]
use super::torch;
use crate::Result;
use crate::config::{Device, Precision};

impl Backend {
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

/// An executor for these networks, whose weights are zeros and whose optimisers are fresh.
pub(crate) fn open(networks: &[&Network], placement: Placement) -> Result<Box<dyn Executor>> {
    match placement.backend {
        Backend::Native => native::open(networks, placement),
        Backend::Torch => torch::open(networks, placement),
    }
}

/// Stands in for the backend in a build without it.
#[cfg(not(feature = "torch"))]
mod torch {
    use super::{Device, Executor, Network, Placement, Result};

    pub fn prepare(_: &[Device]) -> Result<()> {
        Err(missing())
    }

    pub fn open(_: &[&Network], _: Placement) -> Result<Box<dyn Executor>> {
        Err(missing())
    }

    fn missing() -> crate::Error {
        let problem = "this rlkit was built without libtorch, which `backend: torch` and CUDA need";
        crate::Error::input(problem)
            .hint("in rlkit's source folder, run `scripts/build-torch --install`")
    }
}
