//! Soft actor-critic, with a learnt temperature (Haarnoja et al., 2018).

use super::networks::Networks;
use super::squash::Squash;
use super::{Method, Rule, Update, definition, mean, policy};
use crate::Result;
use crate::algorithm::Definition;
use crate::config::{Config, SacConfig};
use crate::env::Spec;
use crate::math::random::Stream;
use crate::nn::Columns;
use crate::policy::{Deviation, Model};
use crate::replay::Minibatch;

pub(in crate::algorithm) const DEFINITION: Definition =
    definition!("sac.", [], "policy_loss", "entropy", "temperature");

pub(super) const METHOD: Method = Method {
    continuous: true,
    critics: 2,
    has_target_policy: false,
    needs_stops: true,
    model,
    rule: |config, model| Ok(Box::new(Sac::new(config, model)?)),
    rate: |_, _, _| None,
};

/// The logarithm of the largest standard deviation, before the tanh. It starts at half of that.
const LOG_MAX: f32 = std::f32::consts::LN_2;

fn model(config: &Config, spec: &Spec) -> Model {
    let outputs = spec.action.distribution().outputs();
    policy::model(
        config,
        spec,
        &[("head", outputs)],
        Deviation::Squashed { log_max: LOG_MAX.into() },
    )
}

struct Sac {
    config: SacConfig,
    squash: Squash,
    targets: Vec<f32>,
    slopes: Columns,
}

impl Rule for Sac {
    /// Each step after the first also earns `-α ln π(a)`, for an action that the policy draws there now.
    fn correct(
        &mut self,
        networks: &mut Networks,
        batch: &mut Minibatch,
        _: f32,
        random: &mut Stream,
    ) -> Result<()> {
        let (rows, alpha) = (batch.stops.len(), networks.temperature.value());
        if rows > 0 {
            let outputs = networks.policy.estimate(&batch.stop_observations, rows)?;
            self.squash.draw(outputs, rows, LOG_MAX, random);
            for (stop, log_prob) in batch.stops.iter().zip(&*self.squash.log_probs) {
                batch.rewards[stop.sample] -= stop.discount * alpha * log_prob;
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
        self.aim(networks, batch, update.random)?;
        let step = (&update.adam, self.config.tau as f32);
        let fit = networks.critics.learn((batch, &self.targets), step, update.errors)?;
        update.report_fit(fit);
        if !update.number.is_multiple_of(self.config.policy_delay as u64) {
            return Ok(());
        }

        // The policy goes down mean(α ln π(a) - min Q(s, a)), for actions that it draws now.
        let (rows, alpha) = (batch.len(), networks.temperature.value());
        let outputs = networks.policy.forward(&batch.observations, rows)?;
        self.squash.draw(outputs, rows, LOG_MAX, update.random);
        let (values, by_action) =
            networks.critics.climb(2, (&batch.observations, &self.squash.actions, rows))?;
        policy_slopes(&self.squash, by_action, (rows, alpha), &mut self.slopes);
        networks.policy.learn(&batch.observations, &self.slopes, &update.adam)?;

        // The temperature falls while the entropy is above its target.
        let entropy = -mean(&self.squash.log_probs[..rows]);
        let target = self.config.target_entropy as f32 * self.squash.size as f32;
        networks.temperature.step(entropy - target, &update.adam);
        let loss = -alpha * entropy - mean(values);
        update.report.extend([("policy_loss", loss), ("entropy", entropy), ("temperature", alpha)]);
        Ok(())
    }

    fn judge(
        &mut self,
        networks: &mut Networks,
        batch: &Minibatch,
        random: &mut Stream,
        errors: &mut Vec<f32>,
    ) -> Result<()> {
        self.aim(networks, batch, random)?;
        networks.critics.judge(batch, &self.targets, errors)
    }
}

impl Sac {
    fn new(config: &Config, model: &Model) -> Result<Self> {
        let squash = Squash::new(model.spec.action.distribution().width())?;
        Ok(Self {
            config: config.sac.clone(),
            squash,
            targets: vec![],
            slopes: Columns::zeros(0, 0),
        })
    }

    /// `y = r + discount (min Q_target(s', a') - α ln π(a'))`, with `a'` drawn from the policy.
    fn aim(
        &mut self,
        networks: &mut Networks,
        batch: &Minibatch,
        random: &mut Stream,
    ) -> Result<()> {
        let (rows, alpha) = (batch.len(), networks.temperature.value());
        self.squash.draw(
            networks.policy.estimate(&batch.next_observations, rows)?,
            rows,
            LOG_MAX,
            random,
        );
        let values = networks.critics.least_target((
            &batch.next_observations,
            &self.squash.actions,
            rows,
        ))?;
        let soft =
            values.zip(&*self.squash.log_probs).map(|(value, log_prob)| value - alpha * log_prob);
        batch.targets(soft, &mut self.targets);
        Ok(())
    }
}

/// With `u = z + σ ε`: `∂/∂z = 2 α a - (1 - a²) ∂Q/∂a`, and `∂/∂ln σ = σ ε ∂/∂z - α`.
fn policy_slopes(
    drawn: &Squash,
    by_action: &Columns,
    (rows, alpha): (usize, f32),
    slopes: &mut Columns,
) {
    let share = 1.0 / rows as f32;
    slopes.reshape(2 * drawn.size, rows);
    for column in 0..drawn.size {
        let [actions, noise, spread_slopes, by_action] =
            [&drawn.actions, &drawn.noise, &drawn.spread_slopes, by_action]
                .map(|all| &all.column(column)[..rows]);
        let by_mean =
            |row: usize| 2.0 * alpha * actions[row] - (1.0 - actions[row].powi(2)) * by_action[row];
        for (row, slope) in slopes.column_mut(column)[..rows].iter_mut().enumerate() {
            *slope = share * by_mean(row);
        }
        for (row, slope) in slopes.column_mut(drawn.size + column)[..rows].iter_mut().enumerate() {
            *slope = share * (noise[row] * by_mean(row) - alpha) * spread_slopes[row];
        }
    }
}
