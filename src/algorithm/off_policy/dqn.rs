//! Deep Q-learning (Mnih et al., 2015), double and dueling, with Munchausen's target (Vieillard et al.,
//! 2020) at a temperature of zero. The policy's network is the Q network.

use super::critics::regression;
use super::method::{Losses, Method, POLICY};
use super::projection::Projection;
use super::transitions::{End, Transitions};
use super::{definition, policy};
use crate::algorithm::Definition;
use crate::config::{Config, DqnConfig, DqnExploration};
use crate::nn::graph::Value;
use crate::policy::Deviation;

pub(in crate::algorithm) const DEFINITION: Definition =
    definition!("dqn.", ["dqn.dueling"], [POLICY], ["exploration"], METHOD);

/// In the units of the normalised return. No more than this of a gap counts towards widening it.
const WIDE_GAP: f32 = 3.0;

const METHOD: Method = Method {
    continuous: false,
    needs_stops: true,
    // With dueling, the head is the advantages, since the best of them is the best action.
    model: |config @ Config { dqn, .. }, spec, traced| {
        let heads = [("head", spec.action.distribution().outputs()), ("value", 1)];
        policy::model(
            config,
            spec,
            traced,
            &heads[..1 + usize::from(dqn.dueling)],
            Deviation::Epsilon { rate: dqn.epsilon as f32 },
        )
    },
    networks: |Config { dqn, model, .. }, _, mut networks| {
        let q = &mut networks.0[0];
        q.projection = Projection::of(model, &q.network).filter(|_| dqn.unit_weights);
        networks.with_target((dqn.tau * dqn.target_every as f64).min(1.0), dqn.target_every)
    },
    losses,
    exploration: |config, step, rung| {
        let DqnConfig { exploration, epsilon, anneal, .. } = config.dqn;
        let left = 1.0 - step as f64 / (anneal * config.total_steps() as f64);
        let first = if config.starts_from_data() { config.data.noise.max(epsilon) } else { 1.0 };
        Some(match exploration {
            DqnExploration::Anneal => epsilon + (first - epsilon) * left.max(0.0),
            DqnExploration::Ladder => 0.4f64.powf(1.0 + 7.0 * rung),
        })
    },
};

fn losses<'g>(config: &Config, batch: &Transitions<'g>) -> Losses<'g> {
    let q = |network, observation, action| {
        let call = batch.call(network, &[observation]);
        let (head, taken) = (call.output("head"), call.output("head").gather(action));
        batch.origin + call.get("value").map_or(taken, |value| value + taken - head.mean())
    };
    let head = |network, end: &End<'g>| batch.call(network, &[end.observation]).output("head");
    let best = |network, end: &End<'g>| best_allowed(head(network, end), end.allowed);

    // Watkins' cut: a return ends before the first action that the network knows to be worse than its best.
    let regret = |stop| {
        head(POLICY, stop).gather(best(POLICY, stop)) - head(POLICY, stop).gather(stop.choice)
    };
    let cuts = Vec::from_iter(batch.stops.iter().map(|stop| regret(stop).greater(batch.leeway)));
    let next = batch.cut(&cuts);
    let next_action = if config.dqn.double {
        // The same as `best(POLICY, &next)`, without another pass through the network.
        let stops = batch.stops.iter().zip(&cuts).rev();
        stops.fold(best(POLICY, &batch.next), |later, (stop, cut)| {
            cut.select(best(POLICY, stop), later)
        })
    } else {
        best("policy_target", &next)
    };
    let td_target = next.reward + next.discount * q("policy_target", next.observation, next_action);

    // The network learns each action's Q less a part of its gap to the best one, which widens the gaps.
    let mut taken = q(POLICY, batch.observation, batch.action);
    if config.dqn.munchausen > 0.0 {
        let values = batch.call(POLICY, &[batch.observation]).output("head");
        let gap = values.gather(best_allowed(values, batch.allowed)) - values.gather(batch.action);
        taken = taken + (config.dqn.munchausen as f32 * gap.min(WIDE_GAP)).detach();
    }
    regression(batch, &[POLICY], taken, td_target)
}

/// A mask that allows nothing, as one at an episode's end may, rules out nothing.
fn best_allowed<'g>(values: Value<'g>, allowed: Option<Value<'g>>) -> Value<'g> {
    allowed
        .map_or(values, |allowed| allowed.sum().select(allowed.select(values, f32::MIN), values))
        .argmax()
}
