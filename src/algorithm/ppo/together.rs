//! A round under `merge: gradients`, in which all workers take the same steps.

use std::sync::Arc;

use super::epochs::{Minibatch, Minibatches, run};
use super::loss::Losses;
use super::messages::{Command, Reply, Shared, Update, each};
use super::worker::Worker;
use crate::config::PpoConfig;
use crate::math::average;
use crate::math::moments::Moments;
use crate::policy::Model;
use crate::workers::{Setback, Transport};

/// A whole round with every minibatch spread over all workers. Gives their reports.
pub(super) fn together(
    transport: &mut dyn Transport<Worker>,
    (ppo, model): (&PpoConfig, &Model),
    shared: &Arc<Shared>,
    lr: f32,
) -> Result<Vec<Reply>, Setback> {
    let (collected, mut round) =
        (transport.call(&|_| Command::Collect(shared.clone()))?, Moments::new(1));
    each!(collected, Reply::Collected(advantages) => advantages)
        .for_each(|moments| round.merge(&moments));
    let count = (round.count as usize).div_ceil(ppo.minibatch);
    let mut workers = Together { transport, parts: vec![], update: None };
    run(&mut workers, (ppo, model), (count, shared.spread.standard(&round)), lr)?;
    workers.transport.call(&|_| Command::Finish(workers.update.clone()))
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
