//! The epochs of a round, which one worker goes through by itself or all go through together.

use serde::{Deserialize, Serialize};

use super::advantage::Standard;
use super::loss::Losses;
use crate::config::{KlMode, PpoConfig};
use crate::policy::Model;

/// One of an epoch's minibatches. The samples are dealt anew for the first.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Minibatch {
    pub index: usize,
    pub count: usize,
    pub advantages: Standard,
}

/// Whoever has the round's samples.
pub(super) trait Minibatches {
    type Error;

    fn differentiate(&mut self, minibatch: Minibatch) -> Result<(), Self::Error>;
    /// Those since the last call.
    fn losses(&mut self) -> Result<Losses, Self::Error>;
    fn step(&mut self, lr: f32) -> Result<(), Self::Error>;
}

/// Each epoch has `count` minibatches.
pub(super) fn run<M: Minibatches>(
    samples: &mut M,
    (ppo, model): (&PpoConfig, &Model),
    (count, advantages): (usize, Standard),
    lr: f32,
) -> Result<(), M::Error> {
    let epochs = ppo.passes(model.spec.observation.has_pixels());
    for index in (0..epochs).flat_map(|_| 0..count) {
        samples.differentiate(Minibatch { index, count, advantages })?;
        // Asking for the losses makes a GPU wait, so only KL stopping does it here.
        if let Some(target) = ppo.target_kl_by(KlMode::Stop)
            && samples.losses()?.overshoots(target)
        {
            return Ok(());
        }
        samples.step(lr)?;
    }
    Ok(())
}
