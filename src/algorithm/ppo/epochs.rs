//! The epochs of a round, which one worker goes through by itself or all go through together.

use std::sync::Arc;

use super::advantage::Spread;
use super::loss::Losses;
use super::messages::{Command, Reply, Shared, Update, each};
use super::worker::Worker;
use crate::config::{KlMode, PpoConfig};
use crate::math::average;
use crate::workers::{Setback, Transport};

/// Whoever has the round's samples.
pub(super) trait Minibatches {
    type Error;

    /// Deals the samples into new minibatches, and gives the spread of each one's advantages.
    fn shuffle(&mut self) -> Result<Vec<Spread>, Self::Error>;
    fn differentiate(&mut self, minibatch: usize, advantages: Spread) -> Result<(), Self::Error>;
    /// Those since the last call.
    fn losses(&mut self) -> Result<Losses, Self::Error>;
    fn step(&mut self, lr: f32) -> Result<(), Self::Error>;
}

pub(super) fn run<M: Minibatches>(
    samples: &mut M,
    ppo: &PpoConfig,
    lr: f32,
) -> Result<(), M::Error> {
    for _ in 0..ppo.epochs {
        for (minibatch, advantages) in samples.shuffle()?.into_iter().enumerate() {
            samples.differentiate(minibatch, advantages)?;
            // Asking for the losses makes a GPU wait, so only KL stopping does it here.
            if let Some(target) = ppo.target_kl_by(KlMode::Stop)
                && samples.losses()?.overshoots(target)
            {
                return Ok(());
            }
            samples.step(lr)?;
        }
    }
    Ok(())
}

/// A whole round with every minibatch spread over all workers. Gives their reports.
pub(super) fn together(
    transport: &mut dyn Transport<Worker>,
    ppo: &PpoConfig,
    shared: &Arc<Shared>,
    lr: f32,
) -> Result<Vec<Reply>, Setback> {
    let collected = transport.call(&|_| Command::Collect(shared.clone()))?;
    let samples: usize = each!(collected, Reply::Collected(samples) => samples).sum();
    let minibatches = samples.div_ceil(ppo.minibatch);
    let mut all = Together { transport, minibatches, parts: vec![], update: None };
    run(&mut all, ppo, lr)?;
    all.transport.call(&|_| Command::Finish(all.update.clone()))
}

/// Each update travels with the next command, so a minibatch costs one fork-join.
struct Together<'a> {
    transport: &'a mut dyn Transport<Worker>,
    minibatches: usize,
    /// Each worker's part of the last minibatch.
    parts: Vec<(Vec<f32>, Losses)>,
    update: Option<Arc<Update>>,
}

impl Minibatches for Together<'_> {
    type Error = Setback;

    fn shuffle(&mut self) -> Result<Vec<Spread>, Setback> {
        let minibatches = self.minibatches;
        let replies = self.transport.call(&|_| Command::Shuffle(minibatches))?;
        let spreads: Vec<Vec<Spread>> = each!(replies, Reply::Spreads(own) => own).collect();
        let of_all =
            |i: usize| spreads.iter().map(|own| own[i]).fold(Spread::default(), Spread::plus);
        Ok((0..spreads[0].len()).map(of_all).collect())
    }

    fn differentiate(&mut self, minibatch: usize, advantages: Spread) -> Result<(), Setback> {
        let update = self.update.take();
        let command = |_| Command::Differentiate { update: update.clone(), minibatch, advantages };
        let replies = self.transport.call(&command)?;
        self.parts =
            each!(replies, Reply::Gradient(gradient, losses) => (gradient, losses)).collect();
        Ok(())
    }

    fn losses(&mut self) -> Result<Losses, Setback> {
        Ok(self.parts.iter().map(|(_, losses)| *losses).sum())
    }

    fn step(&mut self, lr: f32) -> Result<(), Setback> {
        let parts = self.parts.iter().map(|(gradient, losses)| (&gradient[..], losses.samples));
        self.update = Some(Arc::new(Update { gradient: average::weighted(parts), lr }));
        Ok(())
    }
}
