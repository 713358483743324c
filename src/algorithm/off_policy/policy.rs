//! The policies that these algorithms learn, and the environments that those can act in.

use std::sync::Arc;

use super::method::{POLICY, method};
use crate::Result;
use crate::config::{Config, ModelConfig};
use crate::env::{ActionSpace, Spec};
use crate::nn::graph::{Graph, Init, Network, Value};
use crate::policy::{ActionRule, Deviation, Model, Traced, Trunk, Visible, new_graph, squash};

/// Adam's steps have the same size whatever the weights', so small ones learn in fewer updates. They
/// start as small as PyTorch's, and smaller still where a norm restores the signal.
pub(super) fn trunk<'g>(
    graph: &'g Graph,
    name: &'g str,
    model: &'g ModelConfig,
    (visible, module): (Visible, Option<&'g Network>),
    action: Option<Value<'g>>,
) -> Value<'g> {
    let (gain, first) = (if model.layer_norm { 0.3 } else { 0.58 }, graph.tensors.borrow().len());
    let starts_dense = visible.images.is_empty() && module.is_none();
    let top = Trunk { name, model, visible, module, gain }.build(graph, action).top;
    // Without a bias, ReLU and a norm would give the same for any multiple of an input.
    if let Some(bias) = graph.tensors.borrow_mut().get_mut(first + 1).filter(|_| starts_dense) {
        bias.init = Init::Orthogonal(gain);
    }
    top
}

/// One trunk, with `heads` of these names and widths.
pub(super) fn model(
    config: &Config,
    spec: &Spec,
    traced: &Arc<Traced>,
    heads: &[(&str, usize)],
    deviation: Deviation,
) -> Model {
    let graph = new_graph(config, spec);
    let top = trunk(&graph, POLICY, &config.model, traced.of_trunk(config, spec, false), None);
    let heads = heads
        .iter()
        .map(|&(name, width)| (name, top.linear(&format!("{POLICY}.{name}"), width, 0.01)));
    let rule = ActionRule { squash: squash(&spec.action, true), deviation, units: vec![] };
    Model {
        network: Network::new(&graph, &Vec::from_iter(heads)),
        spec: spec.clone(),
        rule,
        traced: traced.clone(),
    }
}

/// Refuses spaces that the algorithm does not fit, and names those that do.
pub(super) fn admit(config: &Config, spec: &Spec) -> Result<()> {
    let bounded = !squash(&spec.action, true).contains(&None);
    let (has, continuous, fitting) = match spec.action {
        ActionSpace::Discrete(_) => ("discrete actions", Some(false), "dqn or algorithm=ppo"),
        ActionSpace::Continuous { .. } if !bounded => ("actions that lack a bound", None, "ppo"),
        ActionSpace::Continuous { .. } => {
            ("continuous actions", Some(true), "sac, algorithm=td3 or algorithm=ppo")
        }
        ActionSpace::Mixed { .. } => ("both numbers and choices in each action", None, "ppo"),
        _ => ("several choices in each action", None, "ppo"),
    };
    let (wanted, name) = (method(config).continuous, config.algorithm.name());
    if continuous == Some(wanted) {
        return Ok(());
    }
    let needs = match wanted {
        true => "bounded continuous actions",
        false => "one discrete choice as its action",
    };
    let problem = format!("{name} needs {needs}, but `{}` has {has}", config.env.id);
    Err(config.refuse(&["algorithm"], problem).hint(format!("use algorithm={fitting}")))
}
