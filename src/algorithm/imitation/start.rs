//! What a run takes from its data before its first step.

use super::cloner::Cloner;
use crate::config::{BcConfig, Config};
use crate::data::Steps;
use crate::env::vec_env::Stepped;
use crate::math::moments::Moments;
use crate::math::random::{Purpose, stream};
use crate::nn::graph::Network;
use crate::nn::graph::op::{Id, LayerKind, Op};
use crate::policy::{Policy, all_finite};
use crate::terminal::{Reminder, grouped};
use crate::workers::rewards::DiscountedReturns;
use crate::workers::{Plan, Survey};
use crate::{Error, Result};

/// The `initial` policy, with a normaliser that has seen the data.
pub(in crate::algorithm) fn untrained(mut initial: Policy, data: &Steps) -> Policy {
    let (spec, width) = (&data.spec, data.spec.observation.numbers());
    let mut survey = initial.normalizer.as_ref().map(|normalizer| Survey::new(spec, normalizer));
    let (mut first, mut varies) = (Vec::<f32>::new(), vec![false; width]);
    data.visit(|batch| {
        let (observations, rows) =
            (batch.observations.clone(), batch.observations.len() / spec.observation.size());
        for row in observations.numbers(spec.observation).chunks_exact(width.max(1)) {
            first.extend(row.iter().skip(first.len()));
            varies
                .iter_mut()
                .zip(row.iter().zip(&first))
                .for_each(|(varies, (a, b))| *varies |= a != b);
        }
        let stepped =
            Stepped { observations, rewards: vec![0.0; rows], ..Stepped::new(spec, 0, 0) };
        survey.iter_mut().for_each(|survey| survey.add(&stepped));
    });
    if let Some((normalizer, survey)) = initial.normalizer.as_mut().zip(survey) {
        normalizer.moments = survey.finish();
    }
    forget(&initial.model.network, &varies, &mut initial.weights);
    initial
}

/// Zeroes the weights that read a number which never `varies`. The data cannot train those, and the
/// policy would jump at random if that number did change one day.
fn forget(
    network @ Network { nodes, tensors, .. }: &Network,
    varies: &[bool],
    weights: &mut [f32],
) {
    /// For each of a node's columns, whether it is such a number as it stands.
    fn constants(network: &Network, id: Id, varies: &[bool]) -> Vec<bool> {
        let (node, of) = (&network.nodes[id], |id: &Id| constants(network, *id, varies));
        match node.op {
            Op::Numbers => varies.iter().map(|varies| !varies).cycle().take(node.width()).collect(),
            Op::Slice(start) => of(&node.inputs[0])[start..][..node.width()].into(),
            Op::Concat if !node.is_image() => node.inputs.iter().flat_map(of).collect(),
            _ => vec![false; node.width()],
        }
    }
    for (node, layer) in nodes.iter().filter_map(|node| Some((node, node.layer()?))) {
        if layer.kind == LayerKind::Linear && !node.is_image() && !tensors[layer.tensor].is_frozen {
            let rows = weights[tensors[layer.tensor].range.clone()].chunks_mut(node.width());
            let is_constant = constants(network, node.inputs[0], varies);
            rows.zip(is_constant)
                .filter(|(_, is_constant)| *is_constant)
                .for_each(|(row, _)| row.fill(0.0));
        }
    }
}

/// The `initial` policy after `data.clone_updates`, for a run that goes on in its environment.
pub(in crate::algorithm) fn cloned(
    plan @ Plan { config, source, .. }: &Plan,
    initial: Policy,
    data: &Steps,
) -> Result<Policy> {
    let is_mlp = !data.spec.observation.has_pixels()
        && config.model.module.is_none()
        && config.model.lstm == 0;
    let updates = config.data.clone_updates.unwrap_or(if is_mlp { 100_000 } else { 5_000 });
    let mut policy = untrained(initial, data);
    // The clone depends on its normaliser, which would soon move if the data counted only by its size.
    for Moments { count, m2, .. } in
        policy.normalizer.iter_mut().map(|normalizer| &mut normalizer.moments)
    {
        let larger = config.total_steps().max(*count);
        m2.iter_mut().for_each(|sum| *sum *= larger as f64 / *count as f64);
        *count = larger;
    }
    let BcConfig { lr, batch, .. } = BcConfig::default();
    let mut cloner = Cloner::new(plan, batch, config.data.noise)?;
    cloner.load(&policy)?;
    let (mut random, mut reminder) = (stream(config.seed, 1, Purpose::Data), Reminder::new());
    for update in 0..updates {
        cloner.update(lr * (1.0 - update as f64 / updates as f64), &mut random)?;
        if !source.quiet {
            reminder.offer(format_args!(
                "cloning: {} of {} updates",
                grouped(update),
                grouped(updates)
            ));
        }
    }
    policy.weights = cloner.executor.weights(0)?;
    match all_finite(&policy.weights) {
        true => Ok(policy),
        false => Err(Error::failed("cloning has made a weight NaN or infinite")
            .hint("try the `normalize` keys")),
    }
}

/// At each of the data's steps.
pub(in crate::algorithm) fn discounted_returns(config: &Config, data: &Steps) -> DiscountedReturns {
    let gamma = config.replay_discount().expect("it learns values");
    let (mut all, mut value, mut next) = (DiscountedReturns::default(), 0.0, 0);
    data.visit(|batch| {
        let values =
            Vec::from_iter(batch.steps.iter().zip(&batch.rewards).map(|(&step, &reward)| {
                (value, next) =
                    (f64::from(reward) + if step == next { gamma * value } else { 0.0 }, step + 1);
                value
            }));
        let largest = values.iter().fold(0.0, |largest, value: &f64| value.abs().max(largest));
        all.merge(&DiscountedReturns { moments: Moments::of(&values, 1), largest });
    });
    all
}
