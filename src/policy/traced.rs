//! What a run has of its user's own: a module and a loss as graphs, and weights to start from.

use std::collections::HashMap;

use super::normalizer::Normalizer;
use super::trunk::{RESULT, new_graph};
use super::visible::Visible;
use crate::Result;
use crate::config::Config;
use crate::env::Spec;
use crate::nn::graph::{Network, Value};
use crate::nn::initial_weights;

#[derive(Clone, Debug, Default)]
pub(crate) struct Traced {
    /// The policy's; and then the critics', if they see more. Their arguments are
    /// [what each sees](Visible::arguments).
    pub modules: Vec<Network>,
    pub loss: Option<Network>,

    // A checkpoint has no need of the rest.
    /// Tensors by their names, in place of what their layers would start with.
    pub initial: HashMap<String, Vec<f32>>,
    /// For a new [`Normalizer`].
    pub peers: Vec<Option<u32>>,
    /// `(centre, radius)` for the actions that lack a bound: those of the run's data, or of its parent.
    pub action_units: Vec<(f32, f32)>,
    /// The log's `code.model`.
    pub code: Option<serde_json::Value>,
}

impl Traced {
    /// What the policy's trunk, or a critic's, sees; and the module that it starts with.
    pub fn of_trunk(
        &self,
        config: &Config,
        spec: &Spec,
        is_critic: bool,
    ) -> (Visible, Option<&Network>) {
        let frame_stack = new_graph(config, spec).frame_stack;
        match is_critic {
            true => (Visible::whole(&frame_stack), self.modules.last()),
            false => (Visible::of_policy(&frame_stack, spec, &config.model), self.modules.first()),
        }
    }

    /// Refuses observations that its modules cannot take.
    pub fn check(&self, config: &Config, spec: &Spec) -> Result<()> {
        for (index, module) in self.modules.iter().enumerate() {
            let (graph, (visible, _)) =
                (new_graph(config, spec), self.of_trunk(config, spec, index > 0));
            check_call(module, &visible.arguments(&graph)).map_err(|why| {
                let problem = format!("the run's module was traced for other observations ({why})");
                let hint = "give `env.wrappers` and `env.kwargs` as that run had them";
                config.refuse(&["env.id"], problem).hint(hint)
            })?;
        }
        Ok(())
    }

    pub fn initial_weights(&self, network: &Network, seed: u64) -> Vec<f32> {
        let mut weights = initial_weights(network, seed);
        for tensor in &network.tensors {
            if let Some(given) = self.initial.get(&tensor.name) {
                weights[tensor.range.clone()].copy_from_slice(given);
            }
        }
        weights
    }

    /// A new one, unless `config` leaves it nothing to do.
    pub fn normalizer(&self, config: &Config, spec: &Spec) -> Option<Normalizer> {
        let usual = Normalizer::of(config, spec)?;
        Some(if self.modules.is_empty() { usual } else { usual.for_module(self.peers.clone()) })
    }
}

/// Says why a module or a loss cannot be called with these `arguments`.
pub(crate) fn check_call(traced: &Network, arguments: &[Value]) -> Result<(), String> {
    traced.check(&Vec::from_iter(arguments.iter().map(|value| value.shape())))?;
    traced.output(RESULT).map(drop).ok_or("it gives nothing".into())
}
