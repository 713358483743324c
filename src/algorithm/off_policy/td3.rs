//! Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018).

use rand::RngExt;
use rand_distr::StandardNormal;

use super::networks::Networks;
use super::squash::Squash;
use super::{Method, Rule, Update, definition, mean, policy};
use crate::Result;
use crate::algorithm::Definition;
use crate::config::{Config, Td3Config, Td3Exploration};
use crate::env::Spec;
use crate::math::random::Stream;
use crate::nn::Columns;
use crate::policy::{Deviation, Model};
use crate::replay::Minibatch;

pub(in crate::algorithm) const DEFINITION: Definition =
    definition!("td3.", [], "policy_loss", "exploration");

pub(super) const METHOD: Method = Method {
    continuous: true,
    critics: 2,
    has_target_policy: true,
    needs_stops: false,
    model,
    rule: |config, model| Ok(Box::new(Td3::new(config, model)?)),
    rate: |Config { td3, .. }, _, rung| match td3.exploration {
        Td3Exploration::Fixed => Some(td3.noise),
        Td3Exploration::Ladder => Some(td3.noise * 4f64.powf(1.0 - 2.0 * rung)),
    },
};

fn model(config: &Config, spec: &Spec) -> Model {
    let size = spec.action.distribution().width();
    policy::model(
        config,
        spec,
        &[("head", size)],
        Deviation::Fixed { rate: config.td3.noise as f32 },
    )
}

struct Td3 {
    config: Td3Config,
    squash: Squash,
    targets: Vec<f32>,
    slopes: Columns,
}

impl Rule for Td3 {
    fn update(
        &mut self,
        networks: &mut Networks,
        batch: &Minibatch,
        update: &mut Update,
    ) -> Result<()> {
        let is_due = update.number.is_multiple_of(self.config.policy_delay as u64);
        let (rows, tau) = (batch.len(), if is_due { self.config.tau as f32 } else { 0.0 });
        self.aim(networks, batch, update.random)?;
        let fit =
            networks.critics.learn((batch, &self.targets), (&update.adam, tau), update.errors)?;
        update.report_fit(fit);
        if !is_due {
            return Ok(());
        }

        // The policy goes down -mean(Q₁(s, tanh z)).
        self.squash.means(networks.policy.forward(&batch.observations, rows)?, rows);
        let (values, by_action) =
            networks.critics.climb(1, (&batch.observations, &self.squash.actions, rows))?;
        self.slopes.reshape(self.squash.size, rows);
        for ((slope, action), by_action) in
            self.slopes.iter_mut().zip(&*self.squash.actions).zip(&**by_action)
        {
            *slope = (action * action - 1.0) * by_action / rows as f32;
        }
        networks.policy.learn(&batch.observations, &self.slopes, &update.adam)?;
        update.report.push(("policy_loss", -mean(values)));
        networks
            .target_policy
            .iter_mut()
            .try_for_each(|target| target.follow(&networks.policy, tau))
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

impl Td3 {
    fn new(config: &Config, model: &Model) -> Result<Self> {
        let squash = Squash::new(model.spec.action.distribution().width())?;
        Ok(Self {
            config: config.td3.clone(),
            squash,
            targets: vec![],
            slopes: Columns::zeros(0, 0),
        })
    }

    /// `y = r + discount min Q_target(s', a')`, with `a'` the target policy's action and clipped noise.
    fn aim(
        &mut self,
        networks: &mut Networks,
        batch: &Minibatch,
        random: &mut Stream,
    ) -> Result<()> {
        let (rows, target) =
            (batch.len(), networks.target_policy.as_mut().expect("`METHOD` asks for one"));
        self.squash.means(target.estimate(&batch.next_observations, rows)?, rows);
        let (deviation, clip) = (self.config.target_noise as f32, self.config.noise_clip as f32);
        for column in 0..self.squash.size {
            for action in &mut self.squash.actions.column_mut(column)[..rows] {
                let noise = deviation * random.sample::<f32, _>(StandardNormal);
                *action = (*action + noise.clamp(-clip, clip)).clamp(-1.0, 1.0);
            }
        }
        let values = networks.critics.least_target((
            &batch.next_observations,
            &self.squash.actions,
            rows,
        ))?;
        batch.targets(values, &mut self.targets);
        Ok(())
    }
}
