//! A policy without its numbers.

use std::f32::consts::SQRT_2;

use super::rule::{ActionRule, Deviation};
use super::trunk::{MEMORY, Trunk, VALUE_MEMORY, new_graph};
use super::visible::Visible;
use crate::config::{Config, StdKind};
use crate::env::{ActionSpace, Spec};
use crate::math::distribution::Distribution;
use crate::nn::graph::{Call, Graph, Network, Value};

#[derive(Clone, Debug)]
pub(crate) struct Model {
    /// Its outputs are `head` and any `log_std`, which the rule reads, and `memory` with an LSTM. Any
    /// `value` and `value_memory` are its algorithm's.
    pub network: Network,
    pub spec: Spec,
    pub rule: ActionRule,
}

impl Model {
    /// The numbers in one environment's LSTM state: the policy's, or the value's as well.
    pub fn memory_width(&self, with_value: bool) -> usize {
        let trunks = 1 + usize::from(with_value && self.network.output("value_memory").is_some());
        2 * trunks * self.network.lstm_units().unwrap_or(0)
    }

    /// As an executor's first network. `memory` has either [width](Self::memory_width).
    pub fn call<'g>(
        &'g self,
        graph: &'g Graph,
        observation: Value<'g>,
        starts: Value<'g>,
        memory: Value<'g>,
    ) -> Call<'g> {
        let (each, all) = (self.memory_width(false), memory.width());
        graph.call(
            &self.network,
            0,
            &[observation, starts, memory.slice(0..each), memory.slice(all - each..all)],
        )
    }

    /// A policy head and a value head, on a trunk each or on one; then any free log deviations.
    /// It is also the model of every checkpoint that does not describe its own.
    pub fn actor_critic(config @ Config { model, normalize, .. }: &Config, spec: &Spec) -> Self {
        let (graph, name) =
            (new_graph(config, spec), if model.shared { "shared" } else { "policy" });
        let visible = Visible::of_policy(&graph.frame_stack, spec, model);
        let (features, memory) =
            Trunk { name, model, visible, gain: SQRT_2 }.build_recurrent(&graph, MEMORY);
        let (value_features, value_memory) = if model.shared {
            (features, None)
        } else {
            let (model, visible) = (&model.of_critic(), Visible::whole(&graph.frame_stack));
            Trunk { name: "value", model, visible, gain: SQRT_2 }
                .build_recurrent(&graph, VALUE_MEMORY)
        };
        let (width, deviation) = match (spec.action.distribution(), model.std) {
            (Distribution::Gaussian(size), StdKind::Free) => (size, Deviation::Log),
            (Distribution::Gaussian(size), StdKind::State) => {
                (2 * size, Deviation::Sigmoid { log_max: (2.0 * model.init_std).ln() })
            }
            (choices, _) => (choices.outputs(), Deviation::None),
        };
        let mut outputs = vec![
            ("head", features.linear("policy.head", width, 0.01)),
            (
                "value",
                value_features.linear("value.head", 1, 1.0 / model.value_scale.max(1.0) as f32),
            ),
        ];
        if let Deviation::Log = deviation {
            outputs.push((
                "log_std",
                graph.parameter("policy.log_std", width, model.init_std.ln() as f32),
            ));
        }
        outputs.extend(memory.map(|state| ("memory", state)));
        outputs.extend(value_memory.map(|state| ("value_memory", state)));
        let (mut squash, mut units) = (squash(&spec.action, model.squash), vec![]);
        if normalize.actions {
            units = self::units(&spec.action);
            squash.iter_mut().flatten().for_each(|bounds| *bounds = (0.0, 1.0));
        }
        let rule = ActionRule { squash, deviation, units };
        Self { network: Network::new(&graph, &outputs), spec: spec.clone(), rule }
    }
}

/// A dimension with an infinite bound is never squashed.
pub(crate) fn squash(space: &ActionSpace, wanted: bool) -> Vec<Option<(f32, f32)>> {
    let ActionSpace::Continuous { low, high } = space else { return vec![] };
    let squash = |(&low, &high): (&f32, &f32)| {
        // Gymnasium users also write the largest float for "no bound".
        let bounded = low > f32::MIN && high < f32::MAX;
        (wanted && bounded).then(|| (low / 2.0 + high / 2.0, high / 2.0 - low / 2.0))
    };
    low.iter().zip(high).map(squash).collect()
}

/// Those in which each dimension's bounds are -1 and 1. A lone bound is at 0, and says nothing of the scale.
fn units(space: &ActionSpace) -> Vec<(f32, f32)> {
    let ActionSpace::Continuous { low, high } = space else { return vec![] };
    let lone = |(&low, &high): (&f32, &f32)| {
        ([low, high].into_iter().find(|bound| bound.abs() < f32::MAX).unwrap_or(0.0), 1.0)
    };
    let each = squash(space, true).into_iter().zip(low.iter().zip(high).map(lone));
    each.map(|(both, lone)| both.unwrap_or(lone)).collect()
}
