//! Deep Q-learning (Mnih et al., 2015), double and dueling. The policy's network is the Q network.

use super::critics::Fit;
use super::networks::Networks;
use super::{Method, Rule, Update, definition, mean, policy};
use crate::Result;
use crate::algorithm::Definition;
use crate::config::{Config, DqnConfig, DqnExploration};
use crate::env::Spec;
use crate::math::random::Stream;
use crate::nn::Columns;
use crate::policy::{Deviation, Model};
use crate::replay::Minibatch;

pub(in crate::algorithm) const DEFINITION: Definition =
    definition!("dqn.", ["dqn.dueling"], "exploration");

pub(super) const METHOD: Method = Method {
    continuous: false,
    critics: 0,
    has_target_policy: true,
    needs_stops: true,
    model,
    rule: |config, model| Ok(Box::new(Dqn::new(config, model))),
    rate: |config, step, rung| Some(epsilon(config, step, rung)),
};

/// The advantages come first, since the best of them is the best action.
fn model(config: &Config, spec: &Spec) -> Model {
    let heads = [("head", spec.action.distribution().outputs()), ("value", 1)];
    let deviation = Deviation::Epsilon { rate: config.dqn.epsilon as f32 };
    policy::model(config, spec, &heads[..1 + usize::from(config.dqn.dueling)], deviation)
}

fn epsilon(config: &Config, step: u64, rung: f64) -> f64 {
    let DqnConfig { exploration, epsilon, anneal, .. } = config.dqn;
    let left = 1.0 - step as f64 / (anneal * config.total_steps() as f64);
    match exploration {
        DqnExploration::Anneal => epsilon + (1.0 - epsilon) * left.max(0.0),
        DqnExploration::Ladder => 0.4f64.powf(1.0 + 7.0 * rung),
    }
}

struct Dqn {
    config: DqnConfig,
    /// How many actions there are.
    count: usize,
    /// An action for each sample, its Q value, and the target for that.
    chosen: Vec<usize>,
    values: Vec<f32>,
    targets: Vec<f32>,
    slopes: Columns,
}

impl Rule for Dqn {
    /// Watkins' cut: a return ends before the first action that the network knows to be worse than its best.
    fn correct(
        &mut self,
        networks: &mut Networks,
        batch: &mut Minibatch,
        leeway: f32,
        _: &mut Stream,
    ) -> Result<()> {
        let rows = batch.stops.len();
        if rows > 0 {
            let outputs = networks.policy.estimate(&batch.stop_observations, rows)?;
            self.choose_best(outputs, rows, &batch.stop_masks);
            for (stop, &best) in self.chosen.iter().enumerate().rev() {
                let taken = batch.stops[stop].action as usize;
                if outputs.column(best)[stop] - outputs.column(taken)[stop] > leeway {
                    batch.end_at(stop);
                }
            }
        }
        Ok(())
    }

    fn update(
        &mut self,
        networks: &mut Networks,
        batch: &Minibatch,
        update: &mut Update,
    ) -> Result<()> {
        self.judge(networks, batch, update.random, update.errors)?;

        // The network goes down mean(weight (Q - y)² / 2). Any other loss would not find y's mean.
        let (rows, count, mut loss) = (batch.len(), self.count, 0.0);
        self.slopes.reshape(count + usize::from(self.config.dueling), rows);
        self.slopes.fill(0.0);
        for row in 0..rows {
            let (error, weight) =
                (self.values[row] - self.targets[row], batch.weights[row] / rows as f32);
            loss += weight * error * error / 2.0;
            if self.config.dueling {
                (0..count).for_each(|action| {
                    self.slopes.column_mut(action)[row] = -weight * error / count as f32
                });
                self.slopes.column_mut(count)[row] = weight * error;
            }
            self.slopes.column_mut(self.chosen[row])[row] += weight * error;
        }
        networks.policy.learn(&batch.observations, &self.slopes, &update.adam)?;
        update.report_fit(Fit { loss, value: mean(&self.values) });

        let is_due = update.number.is_multiple_of(self.config.target_every as u64);
        let mut target = networks.target_policy.iter_mut().filter(|_| is_due);
        target.try_for_each(|target| target.follow(&networks.policy, 1.0))
    }

    fn judge(
        &mut self,
        networks: &mut Networks,
        batch: &Minibatch,
        _: &mut Stream,
        errors: &mut Vec<f32>,
    ) -> Result<()> {
        // y = r + discount Q_target(s', a'), with a' the best that is allowed there.
        let (rows, target) =
            (batch.len(), networks.target_policy.as_mut().expect("`METHOD` asks for one"));
        let next = target.estimate(&batch.next_observations, rows)?;
        let ranking = match self.config.double {
            true => networks.policy.estimate(&batch.next_observations, rows)?,
            false => next,
        };
        self.choose_best(ranking, rows, &batch.next_masks);
        self.read_values(next);
        batch.targets(self.values.iter().copied(), &mut self.targets);

        self.chosen.clear();
        self.chosen.extend(batch.actions[..rows].iter().map(|&action| action as usize));
        self.read_values(networks.policy.forward(&batch.observations, rows)?);
        errors.clear();
        errors.extend(
            self.values.iter().zip(&self.targets).map(|(value, target)| (value - target).abs()),
        );
        Ok(())
    }
}

impl Dqn {
    fn new(config: &Config, model: &Model) -> Self {
        let (config, count) = (config.dqn.clone(), model.spec.action.distribution().outputs());
        Self {
            config,
            count,
            chosen: vec![],
            values: vec![],
            targets: vec![],
            slopes: Columns::zeros(0, 0),
        }
    }

    /// A mask that allows nothing, as one at an episode's end may, rules out nothing.
    fn choose_best(&mut self, outputs: &Columns, rows: usize, masks: &[bool]) {
        let best = |row: usize| {
            let allowed = |action| masks.get(row * self.count + action).is_none_or(|&it| it);
            let rank = |action| (allowed(action), outputs.column(action)[row]);
            (1..self.count)
                .fold(0, |best, action| if rank(action) > rank(best) { action } else { best })
        };
        self.chosen.clear();
        self.chosen.extend((0..rows).map(best));
    }

    /// Q of the chosen actions. Dueling, `Q(a) = V + A(a) - mean(A)`.
    fn read_values(&mut self, outputs: &Columns) {
        self.values.clear();
        self.values.extend(
            self.chosen.iter().enumerate().map(|(row, &action)| outputs.column(action)[row]),
        );
        for column in (0..=self.count).filter(|_| self.config.dueling) {
            let factor = if column == self.count { 1.0 } else { -1.0 / self.count as f32 };
            self.values
                .iter_mut()
                .zip(outputs.column(column))
                .for_each(|(value, output)| *value += factor * output);
        }
    }
}
