//! Learning from a replay buffer. `round.rs` has the loop; `sac.rs`, `td3.rs` and `dqn.rs` each have
//! one update.

mod critics;
pub(super) mod dqn;
mod halves;
mod learner;
mod memory;
mod messages;
mod networks;
mod policy;
mod recorder;
mod round;
pub(super) mod sac;
mod squash;
mod stored;
pub(super) mod td3;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;

use super::{Algorithm, Metrics, Started};
use crate::Result;
use crate::config::{AlgorithmChoice, Config, Learning};
use crate::env::Spec;
use crate::env::vec_env::NewActions;
use crate::math::random::Stream;
use crate::nn::Adam;
use crate::policy::{Model, Policy};
use crate::replay::{Layout, Minibatch, Shape};
use crate::rope::Rope;
use crate::run::checkpoint::Snapshot;
use crate::run::checkpoint::stored::Collector;
use crate::workers::{self, Failure, Order, Plan, Setback, Transport};
use critics::Fit;
use learner::Learner;
use messages::{Command, Report};
use networks::Networks;
use worker::Worker;

/// The definition of the algorithm with this section, these shaping keys and these metrics of its own.
macro_rules! definition {
    ($section:literal, $shaping:expr, $($metric:literal),*) => {
        Definition {
            metrics: &["q_loss", "q_mean", $($metric,)* "lr", "updates", "replay_size", "collect_seconds", "learn_seconds"],
            changeable: &[$section, "replay.warmup", "replay.n_step", "replay.beta", "replay.save"],
            shaping: &$shaping,
            start: super::start,
            serve: crate::workers::ray::node::Node::serve::<super::Worker>,
        }
    };
}
use definition;

/// What sets one of the algorithms apart.
struct Method {
    continuous: bool,
    critics: usize,
    has_target_policy: bool,
    /// Whether its rule [corrects](Rule::correct) returns.
    needs_stops: bool,
    model: fn(&Config, &Spec) -> Model,
    rule: fn(&Config, &Model) -> Result<Box<dyn Rule>>,
    /// How much an environment explores at a step, if that is set rather than learnt. The last
    /// argument goes from 0 in the first of all environments to 1 in the last.
    rate: fn(&Config, u64, f64) -> Option<f64>,
}

fn method(config: &Config) -> &'static Method {
    match config.algorithm {
        AlgorithmChoice::Sac => &sac::METHOD,
        AlgorithmChoice::Td3 => &td3::METHOD,
        AlgorithmChoice::Dqn => &dqn::METHOD,
        AlgorithmChoice::Ppo => unreachable!("it is on-policy"),
    }
}

fn learning(config: &Config) -> Learning {
    config.learning().expect("it is off-policy")
}

/// The rate of each environment from the `first` on. One that is alone is on the middle rung.
fn rates(config: &Config, step: u64, first: usize) -> impl Iterator<Item = f64> {
    let last = config.workers.count * config.workers.envs - 1;
    let rung = move |env: usize| if last == 0 { 0.5 } else { env as f64 / last as f64 };
    (first..=last).map_while(move |env| (method(config).rate)(config, step, rung(env)))
}

/// For a network whose numbers have left the range of f32.
fn if_diverged(config: &Config) -> String {
    format!("try a lower `{}.lr`, or the `normalize` keys", config.algorithm.name())
}

/// How the networks learn from a batch.
trait Rule: Send {
    /// Makes returns of several steps those of the policy that is learnt. It comes before the others.
    /// Actions whose values are within `leeway` of each other cannot be told apart yet.
    fn correct(
        &mut self,
        _: &mut Networks,
        _: &mut Minibatch,
        _leeway: f32,
        _: &mut Stream,
    ) -> Result<()> {
        Ok(())
    }

    fn update(
        &mut self,
        networks: &mut Networks,
        batch: &Minibatch,
        update: &mut Update,
    ) -> Result<()>;

    /// Gives each sample's error, and learns nothing.
    fn judge(
        &mut self,
        networks: &mut Networks,
        batch: &Minibatch,
        random: &mut Stream,
        errors: &mut Vec<f32>,
    ) -> Result<()>;
}

/// What one update is given, and what it gives back.
struct Update<'a> {
    /// From 1.
    number: u64,
    adam: Adam,
    /// What the batch's rewards have been multiplied by.
    reward_factor: f32,
    random: &'a mut Stream,
    /// For each sample, how far Q was from its target.
    errors: &'a mut Vec<f32>,
    /// Its metrics.
    report: &'a mut Vec<(&'static str, f32)>,
}

impl Update<'_> {
    /// Q is reported in raw rewards, so that it can be held against returns.
    fn report_fit(&mut self, Fit { loss, value }: Fit) {
        self.report.extend([("q_loss", loss), ("q_mean", value / self.reward_factor)]);
    }
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}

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

fn start(order: Order) -> Result<Started> {
    let (plan, transport, pool) = workers::assemble(order)?;
    let plan = Arc::new(plan);
    let Config { workers, replay, env, .. } = &plan.config;
    let shape = Shape {
        layout: Layout::new(&plan.model.spec, plan.env_info.observes_bytes),
        capacity: replay.capacity,
        envs: workers.count * plan.rows(),
        context: env.context,
        alpha: replay.prioritized.then_some(replay.alpha as f32),
    };
    replay.check_room(&plan.config, plan.model.spec.agents)?;
    memory::check(&plan, &shape)?;
    let mut warnings = vec![];
    if replay.warmup >= plan.config.total_steps() {
        warnings.push("this run ends within `replay.warmup`, so it will learn nothing".into());
    }
    let learner = Learner::new(plan.clone(), shape)?;
    let own = OffPolicy {
        plan: plan.clone(),
        transport,
        learner,
        workers: vec![],
        actions: vec![],
        idle: vec![],
        snapshot: None,
    };
    Ok(Started { algorithm: Box::new(own), plan, pool, warnings })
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
        let own = self.play()?;
        self.snapshot = Some(self.save()?);
        metrics.merge(own);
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

    /// The critics, the temperature and the scale of rewards that those go with.
    fn inherit(&mut self, policy: &Policy, parent: &Snapshot) -> Result<()> {
        let stored::State { learner, .. } = parent.decode()?;
        self.learner.returns = learner.returns();
        self.learner.networks.adopt(&policy.weights, &learner.networks.judges)
    }
}
