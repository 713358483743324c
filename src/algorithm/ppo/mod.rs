//! Proximal policy optimisation. `round.rs` has it top to bottom.

mod advantage;
mod clipping;
mod epochs;
mod guide;
mod learn;
mod loss;
mod messages;
mod metrics;
mod own_loss;
mod post_mortem;
mod rollout;
mod round;
mod stored;
#[cfg(test)]
mod tests;
mod together;
mod worker;

use std::sync::Arc;

use super::{Algorithm, Definition, Metrics, Started, imitation};
use crate::Result;
use crate::config::Merge;
use crate::data::Steps;
use crate::env::vec_env::NewActions;
use crate::policy::{Model, Policy};
use crate::rope::Rope;
use crate::run::checkpoint::Snapshot;
use crate::workers::ray::node::Node;
use crate::workers::rewards::DiscountedReturns;
use crate::workers::{self, Order, Plan, Setback, Transport};
use guide::Guide;
use messages::{Command, Reply, Report, Shared, each};
pub(crate) use own_loss::{LossArgument, loss_arguments};
use worker::Worker;

pub(super) const DEFINITION: Definition = Definition {
    metrics: &metrics::NAMES,
    changeable: &["ppo."],
    shaping: &[],
    trunks: Model::trunks,
    start,
    serve: Some(Node::serve::<Worker>),
    off_policy: None,
};

/// From this many workers on, averaging weights can learn clearly worse. See docs/scaling.md.
const CROWD: usize = 8;

struct Ppo {
    plan: Arc<Plan>,
    transport: Box<dyn Transport<Worker>>,
    shared: Arc<Shared>,
    /// Each worker as it last reported, and its unfinished episodes' actions. Empty until then.
    workers: Arc<[stored::Worker]>,
    actions: Vec<Vec<Rope>>,
    /// In a run that starts from data.
    guide: Option<Guide>,
}

fn start(order: Order) -> Result<Started> {
    let (plan, transport, pool) = workers::assemble(order)?;
    let (plan, mut warnings) = (Arc::new(plan), vec![]);
    let Policy { weights, normalizer, .. } = Policy::initial(plan.model.clone(), &plan.config);
    let (returns, spread) = Default::default();
    let shared = Arc::new(Shared { step: 0, weights, normalizer, returns, spread, kl_coef: 1.0 });
    let workers = &plan.config.workers;
    if workers.merge == Merge::Weights && workers.count >= CROWD {
        warnings.push(format!(
            "averaging the weights of {} workers is known to learn badly on some tasks; consider \
             workers.merge=gradients",
            workers.count
        ));
    }
    let guide = plan.data.as_ref().map(|_| Guide::new(&plan)).transpose()?;
    let ppo =
        Ppo { plan: plan.clone(), transport, shared, workers: [].into(), actions: vec![], guide };
    Ok(Started { algorithm: Box::new(ppo), plan, pool, warnings })
}

impl Ppo {
    fn keep_workers(&mut self, reports: Vec<Report>) {
        self.actions.resize(reports.len(), vec![]);
        for (actions, report) in self.actions.iter_mut().zip(&reports) {
            *actions = NewActions::after(&report.actions, actions);
        }
        self.workers = reports.into_iter().map(|report| report.state).collect();
    }
}

impl Algorithm for Ppo {
    fn advance(&mut self, metrics: &mut Metrics) -> Result<u64, Setback> {
        self.round(metrics)
    }

    fn policy(&mut self) -> Result<Policy> {
        let (weights, normalizer) = (self.shared.weights.clone(), self.shared.normalizer.clone());
        Ok(Policy { model: self.plan.model.clone(), weights, normalizer })
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let Shared { step, ref returns, spread, kl_coef, .. } = *self.shared;
        let state = Arc::new(stored::State {
            guide: self.guide.as_mut().map(Guide::save).transpose()?,
            returns: returns.moments.clone().into(),
            largest_return: returns.largest,
            advantages: spread,
            kl_coef,
            workers: self.workers.clone(),
        });
        Ok(Snapshot {
            step,
            state,
            actions: self.actions.clone(),
            segments: [].into(),
            lasting: 0..0,
        })
    }

    fn restore(&mut self, policy: &Policy, from: &Snapshot) -> Result<Option<String>, Setback> {
        let stored::State { returns, largest_return, advantages: spread, kl_coef, workers, guide } =
            from.decode()?;
        self.guide.iter_mut().zip(guide).try_for_each(|(guide, saved)| guide.restore(saved))?;
        let (Policy { weights, normalizer, .. }, step) = (policy.clone(), from.step);
        let returns = DiscountedReturns { moments: returns.into(), largest: largest_return };
        self.shared = Arc::new(Shared { step, weights, normalizer, returns, spread, kl_coef });
        let replies = self.transport.call(&|worker| {
            let actions = from.actions.get(worker).cloned().unwrap_or_default();
            Command::Restore(from.step, workers.get(worker).cloned().map(Box::new), actions)
        })?;
        (self.workers, self.actions) = (workers, from.actions.clone());
        Ok(each!(replies, Reply::Ready(warning) => warning).flatten().next())
    }

    fn take_in(&mut self, data: &Steps, parent: Option<Policy>) -> Result<Policy> {
        let initial = self.policy()?;
        parent.map_or_else(|| imitation::cloned(&self.plan, initial, data), Ok)
    }
}
