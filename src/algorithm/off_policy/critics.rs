//! Q networks for continuous actions.

use super::method::{Losses, Step};
use super::policy::trunk;
use super::transitions::Transitions;
use crate::config::Config;
use crate::env::Spec;
use crate::nn::graph::{Network, Value};
use crate::policy::{Visible, new_graph};

/// So many critics side by side, each from an observation and an action to `width` numbers. The output
/// `q` has them all.
pub(super) fn network(config: &Config, spec: &Spec, count: usize, width: usize) -> Network {
    let (graph, model) = (new_graph(config, spec), config.model.of_critic());
    let action = graph.input(1, spec.action.distribution().width())
        * config.model.critic.action_scale as f32;
    let critic = |index: usize| {
        let (name, visible) = (format!("critic{index}"), Visible::whole(&graph.frame_stack));
        trunk(&graph, &name, &model, visible, Some(action)).linear(
            &format!("{name}.head"),
            width,
            0.1,
        )
    };
    let critics = Vec::from_iter((0..count).map(critic));
    Network::new(&graph, &[("q", Value::concat(&critics)), ("first", critics[0])])
}

/// The lesser of twin critics' values.
pub(super) fn min_q<'g>(
    batch: &Transitions<'g>,
    network: &str,
    observation: Value<'g>,
    action: Value<'g>,
) -> Value<'g> {
    let q = batch.call(network, &[observation, action]).output("q");
    q.column(0).min(q.column(1))
}

/// Each column of `q` learns the mean of `td_target`, which no other loss would find. Then come the `later` steps.
pub(super) fn regression<'g>(
    batch: &Transitions<'g>,
    (networks, q): (&'static [&'static str], Value<'g>),
    td_target: Value<'g>,
    later: Option<Step<'g>>,
) -> Losses<'g> {
    let td_error = q - td_target.detach();
    let losses = 0.5 * batch.weight * td_error.square();
    // Q is reported in raw rewards, so that it can be held against returns.
    let metrics = vec![("q_loss", losses.mean()), ("q_mean", q.mean() / batch.reward_factor)];
    let first = Step { loss: losses.sum(), networks, every: 1, metrics };
    Losses { td_error: td_error.abs().mean(), steps: [first].into_iter().chain(later).collect() }
}
