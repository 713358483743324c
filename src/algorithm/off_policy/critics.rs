//! Twin Q networks for continuous actions. Each gives one number, or a categorical distribution of the
//! return over evenly spaced atoms (Bellemare et al., 2017).

use super::method::{Losses, Step};
use super::policy::trunk;
use super::transitions::Transitions;
use crate::config::Config;
use crate::env::Spec;
use crate::nn::graph::{Network, Value};
use crate::policy::{Visible, new_graph};

pub(super) const CRITICS: &str = "critics";
pub(super) const CRITICS_TARGET: &str = "critics_target";
const TWINS: [&str; 2] = ["critic0", "critic1"];

pub(super) fn network(config: &Config, spec: &Spec) -> Network {
    let (graph, model) = (new_graph(config, spec), config.model.of_critic());
    let action =
        graph.input(1, spec.action.distribution().width()) * model.critic.action_scale as f32;
    let critics = TWINS.map(|name| {
        let features =
            trunk(&graph, name, &model, Visible::whole(&graph.frame_stack), Some(action));
        (name, features.linear(&format!("{name}.head"), model.critic.atoms, 0.1))
    });
    Network::new(&graph, &critics)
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

    /// The one with the lower mean.
    pub fn lesser([a, b]: [Self; 2]) -> Self {
        let choose = |(of_a, of_b)| a.mean.greater(b.mean).select(of_b, of_a);
        Self { mean: a.mean.min(b.mean), log_probs: a.log_probs.zip(b.log_probs).map(choose) }
    }
}

/// 0, 1, 2 and so on, for each column.
fn places(like: Value<'_>) -> Value<'_> {
    like.graph.constants((0..like.width()).map(|place| place as f32))
}

/// Both critics learn `reward + discount next`, at the end of each sample's return. Then comes the `actor`.
pub(super) fn losses<'g>(
    config: &Config,
    batch: &Transitions<'g>,
    reward: Value<'g>,
    next: Q<'g>,
    actor: Step<'g>,
) -> Losses<'g> {
    let (discount, twins) =
        (batch.next.discount, Q::of_twins(batch, CRITICS, batch.observation, batch.action));
    let means = Value::concat(&twins.map(|q| q.mean));
    let mut losses = regression(batch, &[CRITICS], means, reward + discount * next.mean);
    if let (Some(log_probs), [Some(a), Some(b)]) = (next.log_probs, twins.map(|q| q.log_probs)) {
        // Each atom moves towards the mean, and its mass is then shared between the two atoms around
        // its target. Neither changes the mean.
        let ((first, last), shrink) = (batch.support, config.model.critic.shrink as f32);
        let spacing = (last - first) / (log_probs.width() - 1) as f32;
        let of_first = reward + discount * (first + shrink * (next.mean - first));
        let moved = (of_first - first) / spacing + (1.0 - shrink) * discount * places(log_probs);
        let target = log_probs.exp().spread(moved);
        losses.steps[0].loss = -batch.weight * ((target * a).sum() + (target * b).sum());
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
