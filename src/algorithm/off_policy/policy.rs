//! The policies that these algorithms learn, and the environments that those can act in.

use crate::Result;
use crate::config::{Config, ModelConfig};
use crate::env::{ActionSpace, Spec};
use crate::nn::architecture::Init;
use crate::nn::{Architecture, Layer, Operation};
use crate::policy::{ActionRule, Deviation, Model, Visible, add_trunk, squash};

/// Adam's steps have the same size whatever the weights', so small ones learn in fewer updates. They
/// start as small as PyTorch's, and smaller still where a norm restores the signal.
pub(super) fn trunk(
    layers: &mut Architecture,
    name: &str,
    model: &ModelConfig,
    visible: Visible,
) -> Option<usize> {
    let gain = if model.layer_norm { 0.3 } else { 0.58 };
    let top = add_trunk(layers, name, model, visible, gain);
    // Without a bias, ReLU and a norm would give the same for any multiple of an input.
    if let Some(Layer { operation: Operation::Dense { .. }, tensors, .. }) =
        layers.layers.iter_mut().find(|layer| !layer.tensors.is_empty())
    {
        tensors[1].init = Init::Orthogonal(gain);
    }
    top
}

/// One trunk, with `heads` of these names and widths.
pub(super) fn model(
    config: &Config,
    spec: &Spec,
    heads: &[(&str, usize)],
    deviation: Deviation,
) -> Model {
    let mut architecture = Architecture::new(spec, config.env.context);
    let visible = Visible::of_policy(&architecture, spec, &config.model);
    let top = trunk(&mut architecture, "policy", &config.model, visible);
    for (index, &(name, width)) in heads.iter().enumerate() {
        let head = Operation::Head { width, shared: index > 0 };
        architecture.push(&format!("policy.{name}"), top, head, 0.01);
    }
    let rule = ActionRule { squash: squash(&spec.action, true), deviation, units: vec![] };
    Model { architecture, spec: spec.clone(), rule }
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
        _ => ("several choices in each action", None, "ppo"),
    };
    let (wanted, name) = (super::method(config).continuous, config.algorithm.name());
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
