//! Which backend computes, where, and for whom.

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
}

/// Where an executor runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub backend: Backend,
    #[cfg_attr(not(feature = "torch"), allow(dead_code, reason = "the native backend has one"))]
    pub device: Device,
    /// What it asks for. See [`Backend::lacks`].
    pub precision: Precision,
    /// Whether the environments that it acts for run in another process, which has the core between
    /// any two actions.
    pub beside_python: bool,
    /// Whether it may spread a run over the cores.
    pub is_sharded: bool,
}

impl Placement {
    /// In f32, on one core.
    pub fn new(backend: Backend, device: Device) -> Self {
        let precision = Precision::F32;
        Self { backend, device, precision, beside_python: false, is_sharded: false }
    }
}
