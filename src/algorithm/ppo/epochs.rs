//! The epochs of a round, which one worker goes through by itself or all go through together.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::advantage::Standard;
use super::loss::Losses;
use super::messages::{Command, Reply, Shared, Update, each};
use super::worker::Worker;
use crate::config::{KlMode, PpoConfig};
use crate::math::average;
use crate::math::moments::Moments;
use crate::policy::Model;
use crate::workers::{Setback, Transport};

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

/// A whole round with every minibatch spread over all workers. Gives their reports.
pub(super) fn together(
    transport: &mut dyn Transport<Worker>,
    (ppo, model): (&PpoConfig, &Model),
    shared: &Arc<Shared>,
    lr: f32,
) -> Result<Vec<Reply>, Setback> {
    let (collected, mut round) =
        (transport.call(&|_| Command::Collect(shared.clone()))?, Moments::new(1));
    each!(collected, Reply::Collected(advantages) => advantages).for_each(|own| round.merge(&own));
    let count = (round.count as usize).div_ceil(ppo.minibatch);
    let mut all = Together { transport, parts: vec![], update: None };
    run(&mut all, (ppo, model), (count, shared.spread.standard(&round)), lr)?;
    all.transport.call(&|_| Command::Finish(all.update.clone()))
}

/// Each update travels with the next command, so a minibatch costs one fork-join.
struct Together<'a> {
    transport: &'a mut dyn Transport<Worker>,
    /// Each worker's part of the last minibatch.
    parts: Vec<(Vec<f32>, Losses)>,
    update: Option<Arc<Update>>,
}

impl Minibatches for Together<'_> {
    type Error = Setback;

    fn differentiate(&mut self, minibatch: Minibatch) -> Result<(), Setback> {
        let update = self.update.take();
        let replies =
            self.transport.call(&|_| Command::Differentiate(update.clone(), minibatch))?;
        self.parts =
            each!(replies, Reply::Gradient(gradient, losses) => (gradient, losses)).collect();
        Ok(())
    }

    fn losses(&mut self) -> Result<Losses, Setback> {
        Ok(self.parts.iter().map(|(_, losses)| *losses).sum())
    }

    fn step(&mut self, lr: f32) -> Result<(), Setback> {
        let parts = self.parts.iter().map(|(gradient, losses)| (&gradient[..], losses.samples));
        let gradient = average::weighted(parts);
        self.update = (!gradient.is_empty()).then(|| Arc::new(Update { gradient, lr }));
        Ok(())
    }
}
