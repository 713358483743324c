//! A policy without its numbers.

use std::f32::consts::SQRT_2;
use std::sync::Arc;

use super::rule::{ActionRule, Deviation};
use super::traced::Traced;
use super::trunk::{Built, MEMORY, Trunk, VALUE_MEMORY, new_graph};
use crate::config::{Config, StdKind};
use crate::env::{ActionSpace, Spec};
use crate::nn::graph::{AN_OBSERVATION, Call, Graph, Network, Value};

#[derive(Clone, Debug)]
pub(crate) struct Model {
    /// Its outputs are `head` and any `log_std`, which the rule reads, and `memory` with an LSTM. Any
    /// `value`, `value_memory` and `features` are its algorithm's.
    pub network: Network,
    pub spec: Spec,
    pub rule: ActionRule,
    /// What its network, and its algorithm's others, are built from.
    pub traced: Arc<Traced>,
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
    pub fn actor_critic(config: &Config, spec: &Spec, traced: &Arc<Traced>) -> Self {
        Self::stochastic(config, spec, traced, true)
    }

    /// That model without its value.
    pub fn actor(config: &Config, spec: &Spec, traced: &Arc<Traced>) -> Self {
        Self::stochastic(config, spec, traced, false)
    }

    fn stochastic(
        config @ Config { model, normalize, .. }: &Config,
        spec: &Spec,
        traced: &Arc<Traced>,
        has_value: bool,
    ) -> Self {
        let (graph, of_critic) = (new_graph(config, spec), model.of_critic());
        let names = if has_value { Self::trunks(config) } else { &["policy"] };
        let trunk = |name, model, is_critic| {
            let (visible, module) = traced.of_trunk(config, spec, is_critic);
            Trunk { name, model, visible, module, gain: SQRT_2 }
        };
        let Built { top, features, memory } =
            trunk(names[0], model, false).build_recurrent(&graph, MEMORY);
        let (value_top, value_memory) = names.get(1).map_or((top, None), |name| {
            let built = trunk(name, &of_critic, true).build_recurrent(&graph, VALUE_MEMORY);
            (built.top, built.memory)
        });
        let distribution = spec.action.distribution();
        let (width, deviation) = match (distribution.numbers, model.std) {
            (0, _) => (0, Deviation::None),
            (size, StdKind::Free) => (size, Deviation::Log),
            (size, StdKind::State) => {
                (2 * size, Deviation::Sigmoid { log_max: (2.0 * model.init_std).ln() })
            }
        };
        let head = top.linear("policy.head", width + distribution.logits(), 0.01);
        let mut outputs = vec![("head", head), ("features", features)];
        if has_value {
            let gain = 1.0 / model.value_scale.max(1.0) as f32;
            outputs.push(("value", value_top.linear("value.head", 1, gain)));
        }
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
            units = self::units(&spec.action, &traced.action_units);
            squash.iter_mut().flatten().for_each(|bounds| *bounds = (0.0, 1.0));
        }
        let rule = ActionRule { squash, deviation, units };
        Self {
            network: Network::new(&graph, &outputs),
            spec: spec.clone(),
            rule,
            traced: traced.clone(),
        }
    }

    /// The names of those of [`actor_critic`](Self::actor_critic).
    pub fn trunks(config: &Config) -> &'static [&'static str] {
        if config.model.shared { &["shared"] } else { &["policy", "value"] }
    }

    /// Says what is wrong with one that has been read.
    pub(super) fn check(&self) -> Result<(), String> {
        let Self { network, spec, rule: ActionRule { squash, deviation, units }, .. } = self;
        let state = [network.lstm_units().unwrap_or(0).saturating_mul(2), 1, 1];
        network.check(&[AN_OBSERVATION, [1; 3], state, state])?;
        let width = |name| network.output(name).map(|id| network.nodes[id].width());
        let distribution = spec.action.distribution();
        let (size, logits) = (distribution.numbers, distribution.logits());
        let head = match (deviation, size, logits) {
            (Deviation::None | Deviation::Epsilon { .. }, 0, _) => logits,
            (Deviation::Log, 1.., _) | (Deviation::Fixed { .. }, _, 0) => size + logits,
            (Deviation::Sigmoid { .. }, 1.., _) | (Deviation::Squashed { .. }, _, 0) => {
                2 * size + logits
            }
            _ => 0,
        };
        let fits = width("head") == Some(head)
            && width("log_std") == matches!(deviation, Deviation::Log).then_some(size)
            && width("memory") == network.lstm_units().map(|_| state[0])
            && squash.len() == size
            && [0, size].contains(&units.len());
        if fits { Ok(()) } else { Err("its outputs do not fit its actions".into()) }
    }
}

/// A dimension with an infinite bound is never squashed.
pub(crate) fn squash(space: &ActionSpace, wanted: bool) -> Vec<Option<(f32, f32)>> {
    let (low, high) = space.bounds();
    let squash = |(&low, &high): (&f32, &f32)| {
        // Gymnasium users also write the largest float for "no bound".
        let bounded = low > f32::MIN && high < f32::MAX;
        (wanted && bounded).then(|| (low / 2.0 + high / 2.0, high / 2.0 - low / 2.0))
    };
    low.iter().zip(high).map(squash).collect()
}

/// Those in which each dimension's bounds are -1 and 1. One that lacks a bound takes any that are `known`.
/// Otherwise a lone bound is at 0, and says nothing of the scale.
fn units(space: &ActionSpace, known: &[(f32, f32)]) -> Vec<(f32, f32)> {
    let (low, high) = space.bounds();
    let lone = |(&low, &high): (&f32, &f32)| {
        ([low, high].into_iter().find(|bound| bound.abs() < f32::MAX).unwrap_or(0.0), 1.0)
    };
    let each = squash(space, true).into_iter().zip(low.iter().zip(high).map(lone));
    each.enumerate()
        .map(|(at, (both, lone))| both.or(known.get(at).copied()).unwrap_or(lone))
        .collect()
}
