//! The `model` entry of a checkpoint's header: a policy's graph and its rule for actions. As in
//! `stored.rs`, the names of fields and variants are the format.

use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::layers;
use super::stored::{mirror, stored};
use crate::config::PLAIN_PIXELS;
use crate::nn::graph::{self, FrameStack};
use crate::{env, policy};

stored! {
    pub struct Model {
        frames: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pixels: Option<(f32, f32)>,
        #[serde(flatten)]
        network: Description,
        squash: Vec<Option<(f32, f32)>>,
        deviation: Deviation,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        units: Vec<(f32, f32)>,
        #[serde(flatten)]
        traced: Traced,
    }

    /// What a run needs to build its networks again, and its loss.
    pub struct Traced {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        modules: Vec<Graph>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        loss: Option<Graph>,
    }

    #[serde(rename_all = "snake_case")]
    enum Description {
        Graph(Graph),
        /// Format 1.
        Layers(Vec<layers::Layer>),
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    enum Deviation {
        None,
        Log,
        Sigmoid { log_max: f64 },
        Squashed { log_max: f64 },
        Fixed { rate: f32 },
        Epsilon { rate: f32 },
    }
}

mirror! { Deviation, policy::Deviation:
    (None),
    (Log),
    (Sigmoid { log_max }),
    (Squashed { log_max }),
    (Fixed { rate }),
    (Epsilon { rate }),
}

impl Traced {
    pub fn of(policy::Traced { modules, loss, .. }: &policy::Traced) -> Self {
        Self {
            modules: modules.iter().map(Graph::of).collect(),
            loss: loss.as_ref().map(Graph::of),
        }
    }

    /// Its graphs are checked where they are called.
    pub fn on(self, frame_stack: &FrameStack) -> policy::Traced {
        let on = |graph: Graph| graph.on(frame_stack.clone());
        policy::Traced {
            modules: self.modules.into_iter().map(on).collect(),
            loss: self.loss.map(on),
            ..Default::default()
        }
    }
}

impl Model {
    pub fn of(policy::Model { network, rule, traced, .. }: &policy::Model) -> Self {
        Self {
            frames: network.frame_stack.frames,
            pixels: Some(network.frame_stack.pixels).filter(|&pixels| pixels != PLAIN_PIXELS),
            network: Description::Graph(Graph::of(network)),
            squash: rule.squash.clone(),
            deviation: rule.deviation.into(),
            units: rule.units.clone(),
            traced: Traced::of(traced),
        }
    }

    pub fn on(self, spec: env::Spec) -> policy::Model {
        let Self { frames, pixels, network, squash, deviation, units, traced } = self;
        let frame_stack =
            FrameStack { pixels: pixels.unwrap_or(PLAIN_PIXELS), ..FrameStack::new(&spec, frames) };
        policy::Model {
            traced: policy::Traced { action_units: units.clone(), ..traced.on(&frame_stack) }
                .into(),
            network: match network {
                Description::Layers(layers) => {
                    layers::network(&layers, &graph::Graph::new(frame_stack))
                }
                Description::Graph(graph) => graph.on(frame_stack),
            },
            spec,
            rule: policy::ActionRule { squash, deviation: deviation.into(), units },
        }
    }
}
