//! Keeps a policy that has started from data from unlearning it, and lets go once it does as well.
//!
//! A good controller is kept only by small steps and little noise, but with those PPO never gets past a poor
//! one. So the guide goes by the returns. It works on each round's merged weights, and workers need neither the
//! data nor another loss.

use std::ops::Range;

use super::messages::Shared;
use super::stored;
use crate::Result;
use crate::algorithm::imitation::{self, Cloner};
use crate::config::BcConfig;
use crate::math::moments::Moments;
use crate::math::random::{Purpose, stream};
use crate::nn::graph::op::needed_for;
use crate::policy::{Deviation, Model, Policy};
use crate::workers::Plan;

/// The share of a round's change that a policy without freedom keeps.
const LEAST_PACE: f64 = 0.25;
/// After a round, it takes a step of cloning at this rate for each of an epoch's minibatches.
const CLONING_LR: f64 = 1e-4;
/// Exploring may cost this much of the deviation of the data's returns.
const ALLOWANCE: f64 = 0.2;
/// At that margin and in a whole run, freedom would grow by so much.
const GROWTH: f64 = 5.0;
/// Full freedom adds this to the log deviations, and takes this from the log of the logits' size.
const WIDENING: f32 = 2.3;
const FLATTENING: f32 = 1.5;
/// No deviation is widened past this.
const WIDEST: f32 = 0.5;

pub(super) struct Guide {
    cloner: Cloner,
    /// The weights that actions depend on.
    acting: Vec<Range<usize>>,
    /// From 0, where it holds firmly, to 1, where it leaves PPO alone.
    freedom: f64,
    /// That of the latest episodes.
    lead: f64,
    /// The clone's own returns, from the warm-up.
    cloned: Moments,
}

impl Guide {
    pub fn new(plan: &Plan) -> Result<Self> {
        let (network, mut acting) = (&plan.model.network, vec![]);
        let outputs = ["head", "log_std"].into_iter().filter_map(|name| network.output(name));
        for layer in needed_for(&network.nodes, outputs)
            .into_iter()
            .filter_map(|id| network.nodes[id].layer())
        {
            acting.extend(
                network.tensors[layer.tensor..][..layer.kind.tensors()]
                    .iter()
                    .map(|tensor| tensor.range.clone()),
            );
        }
        acting.sort_by_key(|range| range.start);
        acting.dedup();
        let mut cloner = Cloner::new(plan, BcConfig::default().batch, 0.0)?;
        cloner.fits_deviation = false;
        Ok(Self { cloner, acting, freedom: 0.0, lead: 0.0, cloned: Moments::default() })
    }

    pub fn save(&mut self) -> Result<stored::Guide> {
        let optimiser = self.cloner.executor.optimiser(0)?.into();
        let cloned = self.cloned.clone().into();
        Ok(stored::Guide { optimiser, freedom: self.freedom, lead: self.lead, cloned })
    }

    pub fn restore(
        &mut self,
        stored::Guide { optimiser, freedom, lead, cloned }: stored::Guide,
    ) -> Result<()> {
        (self.freedom, self.lead, self.cloned) = (freedom, lead, cloned.into());
        self.cloner.executor.set_optimiser(0, &optimiser.into())
    }

    /// Has its say on what a round, whose episodes had these `returns`, has made of the policy `before`.
    /// Gives how firmly it holds on, from 1 to 0.
    pub fn steer(
        &mut self,
        Plan { config, model, data, .. }: &Plan,
        returns: &[f64],
        before: &Shared,
        after: &mut Shared,
    ) -> Result<f64> {
        let fading = imitation::hold(config, before.step);
        let is_warming_up = (before.step as f64) < config.data.warmup * config.total_steps() as f64;
        let hold = fading * (1.0 - self.freedom);
        let pace = match is_warming_up {
            true => 0.0,
            false if fading == 0.0 => 1.0,
            false => LEAST_PACE + (1.0 - LEAST_PACE) * self.freedom,
        };
        for at in self.acting.iter().cloned().flatten().filter(|_| pace < 1.0) {
            after.weights[at] =
                before.weights[at] + pace as f32 * (after.weights[at] - before.weights[at]);
        }

        let recorded = data.as_ref().and_then(|data| data.steps.returns.as_ref());
        if !returns.is_empty() {
            let cloned = Some(&self.cloned).filter(|cloned| !is_warming_up && cloned.count > 1);
            self.lead = better_lead(returns, recorded, cloned);
        }
        if is_warming_up {
            self.cloned.merge(&Moments::of(returns, 1));
        }
        let share = (after.step - before.step) as f64 / config.total_steps() as f64;
        let freedom =
            (self.freedom + fading * share * GROWTH * self.lead / ALLOWANCE).clamp(0.0, 1.0);
        loosen(
            model,
            (freedom - std::mem::replace(&mut self.freedom, freedom)) as f32,
            &mut after.weights,
        );

        if !is_warming_up && hold > 0.0 {
            let (weights, normalizer) =
                (std::mem::take(&mut after.weights), after.normalizer.clone());
            self.cloner.load(&Policy { model: model.clone(), weights, normalizer })?;
            let mut random = stream(config.seed, after.step as usize + 1, Purpose::Data);
            (0..(after.step - before.step).div_ceil(config.ppo.minibatch as u64))
                .try_for_each(|_| self.cloner.update(hold * CLONING_LR, &mut random))?;
            after.weights = self.cloner.executor.weights(0)?;
        }
        Ok(hold)
    }
}

/// Over the data, with the allowance added, or over the clone. That may fall short of its data, and could then
/// never afford to explore.
fn better_lead(returns: &[f64], recorded: Option<&Moments>, cloned: Option<&Moments>) -> f64 {
    let over_data = recorded.map(|recorded| lead(returns, recorded) + ALLOWANCE);
    let over_clone = cloned.map(|cloned| lead(returns, cloned));
    over_data.into_iter().chain(over_clone).reduce(f64::max).unwrap_or(0.0)
}

/// By how many of their deviations these `returns` are above the `recorded` ones, up to one either way.
fn lead(returns: &[f64], recorded: &Moments) -> f64 {
    let (mean, difference) = (recorded.mean[0], Moments::of(returns, 1).mean[0] - recorded.mean[0]);
    // A controller may well get the same return every time.
    let deviation = recorded.variance(0).sqrt().max(0.01 * mean.abs()).max(f64::MIN_POSITIVE);
    (difference / deviation).clamp(-1.0, 1.0)
}

/// Has a policy explore more, for so much more freedom, and leaves its likeliest action as it is.
fn loosen(Model { network, spec, rule, .. }: &Model, more: f32, weights: &mut [f32]) {
    let tensor = |output: &str, index: usize| {
        let layer = network.output(output).and_then(|id| network.nodes[id].layer());
        layer.map_or(0..0, |layer| network.tensors[layer.tensor + index].range.clone())
    };
    let (bias, numbers, logits) =
        (tensor("head", 1), rule.squash.len(), spec.action.distribution().logits());
    if let Deviation::Sigmoid { .. } = rule.deviation {
        weights[bias.start..][numbers..2 * numbers]
            .iter_mut()
            .for_each(|bias| *bias += WIDENING * more);
    }
    for log_std in &mut weights[tensor("log_std", 0)] {
        *log_std = (*log_std + WIDENING * more).min(log_std.max(WIDEST.ln()));
    }
    for row in weights[tensor("head", 0).start..bias.end].chunks_exact_mut(bias.len()) {
        row[bias.len() - logits..]
            .iter_mut()
            .for_each(|weight| *weight *= (-FLATTENING * more).exp());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;
    use crate::env::{ActionSpace, ObservationSpace, Spec};

    #[test]
    fn a_lead_counts_in_the_datas_deviations_up_to_one() {
        let recorded = Moments::of(&[-12.0, -8.0], 1);
        let found =
            [[-10.0, -8.0], [0.0, 0.0], [-11.0, -11.0]].map(|returns| lead(&returns, &recorded));
        assert_eq!(found, [0.5, 1.0, -0.5]);
        assert_eq!(lead(&[499.0], &Moments::of(&[500.0; 3], 1)), -0.2);
    }

    #[test]
    fn a_gain_over_the_clone_counts_where_the_data_is_out_of_reach() {
        let [data, clone] = [[8.0, 12.0], [0.0, 4.0]].map(|returns| Moments::of(&returns, 1));
        assert_eq!(better_lead(&[3.0], Some(&data), None), ALLOWANCE - 1.0);
        assert_eq!(better_lead(&[3.0], Some(&data), Some(&clone)), 0.5);
        assert_eq!(better_lead(&[3.0], None, Some(&clone)), 0.5);
        assert_eq!(better_lead(&[2.0], Some(&clone), Some(&clone)), ALLOWANCE);
    }

    #[test]
    fn freedom_widens_deviations_and_flattens_logits_but_moves_no_mean() {
        let action = ActionSpace::Mixed { low: vec![0.0; 2], high: vec![1.0; 2], counts: vec![2] };
        let (config, spec) = (
            Config::from_yaml("model: {hidden: []}").unwrap(),
            Spec::new(ObservationSpace::Vector(1), action, false),
        );
        // The head's weights and its bias, the value's two, and the log deviations.
        let mut weights = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 9.0, -4.0, -1.0];
        loosen(&Model::actor_critic(&config, &spec, &Default::default()), 1.0, &mut weights);
        let less = (-FLATTENING).exp();
        let expected = [
            1.0,
            2.0,
            3.0 * less,
            4.0 * less,
            5.0,
            6.0,
            7.0 * less,
            8.0 * less,
            9.0,
            9.0,
            WIDENING - 4.0,
            WIDEST.ln(),
        ];
        assert_eq!(weights, expected);
    }
}
