//! Learning from a replay buffer. `round.rs` has the loop; `sac.rs`, `td3.rs` and `dqn.rs` each have
//! one algorithm's networks and losses, and so has `iql.rs`, whose buffer is its data.

mod critics;
pub(super) mod dqn;
pub(super) mod iql;
mod learner;
mod memory;
mod messages;
mod method;
mod policy;
mod projection;
mod recorder;
mod round;
pub(super) mod sac;
mod scales;
mod stored;
pub(super) mod td3;
#[cfg(test)]
mod tests;
mod transitions;
mod updater;
mod worker;

use std::sync::Arc;

pub(super) use memory::check_without_buffer;
pub(super) use method::Method;
pub(super) use stored::Network as StoredNetwork;

use super::{Algorithm, Metrics, Started, imitation};
use crate::Result;
use crate::config::{Config, Her};
use crate::data::Steps;
use crate::env::vec_env::NewActions;
use crate::policy::Policy;
use crate::replay::Shape;
use crate::rope::Rope;
use crate::run::checkpoint::Snapshot;
use crate::run::checkpoint::stored::Collector;
use crate::workers::{self, Failure, Order, Plan, Setback, Transport};
use learner::Learner;
use messages::{Command, Report};
use worker::Worker;

/// The definition of the algorithm with this section, these shaping keys, these trunks, these metrics of its own
/// and this method.
macro_rules! definition {
    ($section:literal, $shaping:expr, $trunks:expr, [$($metric:literal),*], $method:expr) => {
        Definition {
            metrics: &["q_loss", "q_mean", $($metric,)* "lr", "updates", "replay_size", "collect_seconds", "learn_seconds"],
            changeable: &[$section, "replay.warmup", "replay.n_step", "replay.half_life", "replay.beta", "replay.save"],
            shaping: &$shaping,
            trunks: |_| &$trunks,
            start: super::start,
            serve: Some(crate::workers::ray::node::Node::serve::<super::Worker>),
            off_policy: Some($method),
        }
    };
}
use definition;

struct OffPolicy {
    plan: Arc<Plan>,
    transport: Box<dyn Transport<Worker>>,
    learner: Learner,
    /// Each worker as it last reported, and its unfinished episodes' actions. Empty until then.
    workers: Vec<Arc<Collector>>,
    actions: Vec<Vec<Rope>>,
    /// Under `async`, the workers that have no command.
    idle: Vec<usize>,
    /// Taken at the end of a round, since that is where a NaN must show.
    snapshot: Option<Snapshot>,
}

fn replay_shape(plan: &Plan) -> Shape {
    let Config { workers, replay, env, .. } = &plan.config;
    Shape {
        layout: recorder::layout(plan),
        capacity: replay.capacity,
        envs: workers.count * plan.rows(),
        context: env.context,
        alpha: replay.prioritized.then_some(replay.alpha as f32),
        half_life: replay.half_life.filter(|_| !replay.prioritized),
        gamma: method::learning(&plan.config).gamma,
        notes_values: plan.config.model.critic.atoms > 1,
    }
}

fn start(order: Order) -> Result<Started> {
    let (plan, transport, pool) = workers::assemble(order)?;
    let plan = Arc::new(plan);
    let (replay, shape) = (&plan.config.replay, replay_shape(&plan));
    if replay.her == Her::True && !plan.env_info.relabels {
        let problem =
            "`replay.her` is true, but only a Python environment can have `compute_reward`";
        return Err(plan.config.refuse(&["replay.her"], problem));
    }
    replay.check_room(&plan.config, plan.model.spec.agents)?;
    memory::check(&plan, &shape)?;
    let mut warnings = vec![];
    if replay.warmup >= plan.config.total_steps() {
        warnings.push(format!(
            "this run ends within its warm-up of {} steps, so it will learn nothing; raise `steps`, or lower `replay.warmup`",
            crate::terminal::grouped(replay.warmup)
        ));
    }
    let learner = Learner::new(plan.clone(), shape)?;
    let algorithm = OffPolicy {
        plan: plan.clone(),
        transport,
        learner,
        workers: vec![],
        actions: vec![],
        idle: vec![],
        snapshot: None,
    };
    Ok(Started { algorithm: Box::new(algorithm), plan, pool, warnings })
}

impl OffPolicy {
    /// Workers first report in their order.
    fn keep_worker(&mut self, worker: usize, report: &mut Report) {
        let Some((state, new)) = report.state.take() else { return };
        if worker == self.workers.len() {
            self.workers.push(state.into());
            self.actions.push(NewActions::after(&new, &[]));
        } else {
            self.workers[worker] = state.into();
            self.actions[worker] = NewActions::after(&new, &self.actions[worker]);
        }
    }

    fn save(&mut self) -> Result<Snapshot, Failure> {
        let (learner, segments) = self.learner.save()?;
        let state = Arc::new(stored::State { learner, workers: self.workers.clone() });
        let step = self.learner.step;
        let lasting =
            self.learner.replay.lasting(self.plan.config.total_steps().saturating_sub(step));
        Ok(Snapshot { step, state, actions: self.actions.clone(), segments, lasting })
    }
}

impl Algorithm for OffPolicy {
    fn advance(&mut self, metrics: &mut Metrics) -> Result<u64, Setback> {
        let before = self.learner.step;
        let played = self.play()?;
        self.snapshot = Some(self.save()?);
        metrics.merge(played);
        Ok(self.learner.step - before)
    }

    fn policy(&mut self) -> Result<Policy> {
        self.learner.policy()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        self.snapshot.take().map_or_else(|| self.save().map_err(|failure| failure.error), Ok)
    }

    fn restore(&mut self, policy: &Policy, from: &Snapshot) -> Result<Option<String>, Setback> {
        let stored::State { learner, workers } = from.decode()?;
        let mut warnings =
            Vec::from_iter(self.learner.restore(policy, from.step, learner, &from.segments)?);
        let replies = self.transport.call(&|worker| {
            Command::Restore(
                from.step,
                workers.get(worker).cloned(),
                from.actions.get(worker).cloned().unwrap_or_default(),
            )
        })?;
        (self.workers, self.actions, self.idle) =
            (workers, from.actions.clone(), (0..replies.len()).collect());
        let (is_empty, mut restarted) = (self.learner.replay.len() == 0, None);
        for (worker, reply) in replies.into_iter().enumerate() {
            let mut report = round::report_of(reply)?;
            if is_empty || report.state.is_some() {
                self.learner.append(worker, &report);
            }
            self.keep_worker(worker, &mut report);
            restarted = restarted.or(report.warning);
        }
        warnings.extend(restarted);
        Ok((!warnings.is_empty()).then(|| warnings.join("; ")))
    }

    /// The other networks, and the scales that those go with.
    fn inherit(&mut self, policy: &Policy, parent: &Snapshot) -> Result<()> {
        let stored::State { learner, .. } = parent.decode()?;
        self.learner.inherit_scales(&learner);
        self.learner.updater.restore(&policy.weights, learner.networks.named(), true)
    }

    fn take_in(&mut self, data: &Steps, parent: Option<Policy>) -> Result<Policy> {
        let policy = parent
            .map_or_else(|| imitation::cloned(&self.plan, self.learner.policy()?, data), Ok)?;
        self.learner.take_in_scales(data);
        self.learner.updater.set_weights(0, &policy.weights).map(|()| policy)
    }
}
