//! Twin Q networks of an observation and an action. Each gives one number, or a histogram over evenly spaced
//! atoms that learns by cross-entropy (HL-Gauss; Imani and White, 2018).

use std::f32::consts::SQRT_2;

use super::method::{Losses, POLICY, Step};
use super::policy::trunk;
use super::transitions::Transitions;
use crate::config::Config;
use crate::math::distribution::Distribution;
use crate::nn::graph::op::Binary;
use crate::nn::graph::{Network, Value};
use crate::policy::{Model, new_graph};

pub(super) const CRITICS: &str = "critics";
pub(super) const CRITICS_TARGET: &str = "critics_target";
const TWINS: [&str; 2] = ["critic0", "critic1"];
pub(super) const TRUNKS: [&str; 3] = [POLICY, TWINS[0], TWINS[1]];
/// The deviation of the Gaussian that a TD target is spread by, in atoms. With less, the histogram's
/// mean would drift from the target; with more, a critic learns worse.
const SMOOTHING: f32 = 0.75;
/// Smaller shares of a target are raised to this power of e, since subnormal numbers are slow.
const LEAST_EXPONENT: f32 = -30.0;

pub(super) fn network(config: &Config, Model { spec, traced, .. }: &Model) -> Network {
    let (graph, model) = (new_graph(config, spec), config.model.of_critic());
    let distribution = spec.action.distribution();
    let action = one_hot(&distribution, graph.input(1, distribution.width()))
        * model.critic.action_scale as f32;
    let critics = TWINS.map(|name| {
        let features =
            trunk(&graph, name, &model, traced.of_trunk(config, spec, true), Some(action));
        (name, features.linear(&format!("{name}.head"), model.critic.atoms, 0.1))
    });
    Network::new(&graph, &critics)
}

/// An action's numbers, and then a flag for each option of its choices.
fn one_hot<'g>(Distribution { numbers, choices }: &Distribution, action: Value<'g>) -> Value<'g> {
    let flags = choices.iter().zip(*numbers..).map(|(&count, column)| {
        action
            .column(column)
            .binary(Binary::Equal, action.graph.constants((0..count).map(|option| option as f32)))
    });
    Value::concat(&Vec::from_iter(
        (*numbers > 0).then(|| action.slice(0..*numbers)).into_iter().chain(flags),
    ))
}

/// What a critic makes of an action.
#[derive(Clone, Copy)]
pub(super) struct Q<'g> {
    pub mean: Value<'g>,
    /// If it has atoms.
    log_probs: Option<Value<'g>>,
}

impl<'g> Q<'g> {
    pub fn of_twins(
        batch: &Transitions<'g>,
        network: &str,
        observation: Value<'g>,
        action: Value<'g>,
    ) -> [Self; 2] {
        let (call, (first, last)) = (batch.call(network, &[observation, action]), batch.support);
        TWINS.map(|name| call.output(name)).map(|head| {
            if head.width() == 1 {
                return Self { mean: head, log_probs: None };
            }
            let log_probs = head.log_softmax(head.width());
            let share = (log_probs.exp() * places(head)).sum() / (head.width() - 1) as f32;
            Self { mean: first + share * (last - first), log_probs: Some(log_probs) }
        })
    }

    pub fn lesser_mean([a, b]: [Self; 2]) -> Value<'g> {
        a.mean.min(b.mean)
    }
}

/// 0, 1, 2 and so on, for each column.
fn places(like: Value<'_>) -> Value<'_> {
    like.graph.constants((0..like.width()).map(|place| place as f32))
}

/// Both critics learn `td_target`. Then comes the `actor`.
pub(super) fn losses<'g>(
    batch: &Transitions<'g>,
    td_target: Value<'g>,
    actor: Step<'g>,
) -> Losses<'g> {
    let twins = Q::of_twins(batch, CRITICS, batch.observation, batch.action);
    let mut losses =
        regression(batch, &[CRITICS], Value::concat(&twins.map(|q| q.mean)), td_target);
    if let [Some(a), Some(b)] = twins.map(|q| q.log_probs) {
        let ((first, last), unit) = (batch.support, 1.0 / (SQRT_2 * SMOOTHING));
        let place = ((td_target - first) / (last - first)).clamp(0.0, 1.0) * (a.width() - 1) as f32;
        let distances = places(a) * unit - place * unit;
        let bell = (-distances.square()).max(LEAST_EXPONENT).exp();
        let histogram = (bell * (1.0 / bell.sum())).detach();
        losses.steps[0].loss = -batch.weight * ((histogram * a).sum() + (histogram * b).sum());
    }
    losses.steps.push(actor);
    losses
}

/// Each column of `q` learns the mean of `td_target`. Huber's loss would find another value.
pub(super) fn regression<'g>(
    batch: &Transitions<'g>,
    networks: &'static [&'static str],
    q: Value<'g>,
    td_target: Value<'g>,
) -> Losses<'g> {
    let td_error = q - td_target.detach();
    let losses = 0.5 * batch.weight * td_error.square();
    // Q is reported in raw rewards, so that it can be held against returns.
    let metrics = vec![("q_loss", losses.mean()), ("q_mean", q.mean() / batch.reward_factor)];
    let step = Step { loss: losses.sum(), networks, every: 1, metrics };
    Losses { td_error: td_error.abs().mean(), steps: vec![step] }
}
