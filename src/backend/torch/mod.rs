//! The libtorch backend: CUDA, CNNs and LSTMs.
//!
//! For small networks each call into libtorch costs more than its arithmetic, so the code here keeps
//! their number low. While learning, nothing is read back from the device until it is asked for.

mod adam;
mod driver;
mod learner;
mod library;
mod loss;
mod network;
mod sequences;
#[cfg(test)]
pub(super) mod tests;
mod transfer;

use std::ops::Range;

use tch::TchError;

pub(crate) use library::{prepare, survey};

use super::{Architecture, Backend, BackendState, Placement, Rollout};
use crate::Error;
use crate::config::Device;
use crate::env::Observations;
use crate::ppo::loss::{Losses, Objective};
use learner::Learner;

type Result<T> = std::result::Result<T, TchError>;

struct Torch {
    learner: Learner,
    device: Device,
}

pub(super) fn open(
    architecture: &Architecture,
    placement: Placement,
) -> crate::Result<Box<dyn Backend>> {
    let Placement { device, envs, .. } = placement;
    let target = match device {
        Device::Cpu => tch::Device::Cpu,
        Device::Cuda(index) => tch::Device::Cuda(index),
    };
    let learner = enter(device, || Learner::new(architecture, target, envs))?;
    Ok(Box::new(Torch { learner, device }))
}

/// Every call into libtorch comes through here, since a worker may be on another thread each time.
fn enter<T>(device: Device, work: impl FnOnce() -> Result<T>) -> crate::Result<T> {
    library::limit_threads();
    work().map_err(|error| {
        // The rest of the message is a C++ backtrace.
        let text = error.to_string();
        let cause = text.lines().next().unwrap_or_default();
        let error = Error::failed(format!("libtorch failed on {device}: {cause}"));
        if cause.contains("out of memory") || cause.contains("allocate memory") {
            error.hint("lower `ppo.minibatch`, `workers.envs` or `workers.rollout`")
        } else if cause.contains("no kernel image") {
            error.hint("this PyTorch was not compiled for this card; docs/torch.md says which are")
        } else {
            error
        }
    })
}

impl Backend for Torch {
    fn begin_rollout(&mut self) {
        self.learner.begin_rollout();
    }

    fn act(
        &mut self,
        observations: &Observations,
        starts: &[bool],
        outputs: &mut [f32],
    ) -> crate::Result<()> {
        enter(self.device, || tch::no_grad(|| self.learner.act(observations, starts, outputs)))
    }

    fn load(&mut self, rollout: &mut Rollout) -> crate::Result<()> {
        enter(self.device, || tch::no_grad(|| self.learner.load(rollout)))
    }

    fn begin_epoch(&mut self, rollout: &Rollout) -> crate::Result<()> {
        enter(self.device, || self.learner.begin_epoch(rollout))
    }

    fn compute_gradient(
        &mut self,
        rollout: &Rollout,
        minibatch: Range<usize>,
        objective: &Objective,
    ) -> crate::Result<()> {
        enter(self.device, || self.learner.compute_gradient(rollout, minibatch, objective))
    }

    fn step(&mut self, lr: f32, max_grad_norm: Option<f32>) -> crate::Result<()> {
        enter(self.device, || self.learner.step(lr, max_grad_norm))
    }

    fn take_losses(&mut self) -> crate::Result<Losses> {
        enter(self.device, || self.learner.tally.take())
    }

    fn gradient(&mut self) -> crate::Result<Vec<f32>> {
        enter(self.device, || transfer::download(&self.learner.gradient))
    }

    fn set_gradient(&mut self, gradient: &[f32]) -> crate::Result<()> {
        enter(self.device, || transfer::overwrite(&mut self.learner.gradient, gradient))
    }

    fn weights(&mut self) -> crate::Result<Vec<f32>> {
        enter(self.device, || transfer::download(&self.learner.weights))
    }

    fn set_weights(&mut self, weights: &[f32]) -> crate::Result<()> {
        enter(self.device, || self.learner.set_weights(weights))
    }

    fn state(&mut self) -> crate::Result<BackendState> {
        enter(self.device, || self.learner.state())
    }

    fn set_state(&mut self, state: &BackendState) -> crate::Result<()> {
        enter(self.device, || self.learner.set_state(state))
    }
}
