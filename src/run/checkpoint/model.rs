//! The `model` entry of a checkpoint's header: a policy's graph and its rule for actions. As in
//! `stored.rs`, the names of fields and variants are the format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::layers;
use super::stored::{mirror, stored};
use crate::config::{Activation, PLAIN_PIXELS};
use crate::nn::graph::{self, FrameStack, Graph, Init, Network, op};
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
    }

    #[serde(rename_all = "snake_case")]
    enum Description {
        Graph { nodes: Vec<Node>, tensors: Vec<Tensor>, outputs: BTreeMap<String, usize> },
        /// Format 1.
        Layers(Vec<layers::Layer>),
    }

    struct Tensor {
        name: String,
        shape: Vec<usize>,
    }

    struct Node {
        op: Op,
        inputs: Vec<usize>,
        shape: [usize; 3],
    }

    #[serde(rename_all = "snake_case")]
    enum Op {
        Input(usize),
        Observation(usize),
        Numbers,
        Pixels(usize),
        Layer { kind: LayerKind, tensor: usize },
        LstmCell,
        /// It is spelt as in a config.
        Activation(Activation),
        Slice(usize),
        Concat,
    }

    #[serde(rename_all = "snake_case")]
    enum LayerKind {
        Parameter,
        Linear,
        Convolution { kernel: usize, stride: usize },
        LayerNorm,
        Lstm,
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

mirror! { LayerKind, op::LayerKind:
    (Parameter),
    (Linear),
    (Convolution { kernel, stride }),
    (LayerNorm),
    (Lstm),
}
mirror! { Deviation, policy::Deviation:
    (None),
    (Log),
    (Sigmoid { log_max }),
    (Squashed { log_max }),
    (Fixed { rate }),
    (Epsilon { rate }),
}

impl From<&op::Node> for Node {
    fn from(op::Node { op, inputs, shape }: &op::Node) -> Self {
        let op = match *op {
            op::Op::Input(field) => Op::Input(field),
            op::Op::Observation { field, .. } => Op::Observation(field),
            op::Op::Numbers => Op::Numbers,
            op::Op::Pixels(image) => Op::Pixels(image),
            op::Op::Layer(op::Layer { kind, tensor, .. }) => {
                Op::Layer { kind: kind.into(), tensor }
            }
            op::Op::LstmCell => Op::LstmCell,
            op::Op::Unary(op::Unary::Activation(activation)) => Op::Activation(activation),
            op::Op::Slice(start) => Op::Slice(start),
            op::Op::Concat => Op::Concat,
            _ => unreachable!("only losses have {op:?}"),
        };
        Self { op, inputs: inputs.clone(), shape: *shape }
    }
}

impl From<Node> for op::Node {
    fn from(Node { op, inputs, shape }: Node) -> Self {
        let op = match op {
            Op::Input(field) => op::Op::Input(field),
            Op::Observation(field) => op::Op::Observation { field, count: 1 },
            Op::Numbers => op::Op::Numbers,
            Op::Pixels(image) => op::Op::Pixels(image),
            Op::Layer { kind, tensor } => {
                op::Op::Layer(op::Layer { kind: kind.into(), network: 0, tensor })
            }
            Op::LstmCell => op::Op::LstmCell,
            Op::Activation(activation) => op::Op::Unary(op::Unary::Activation(activation)),
            Op::Slice(start) => op::Op::Slice(start),
            Op::Concat => op::Op::Concat,
        };
        Self { op, inputs, shape }
    }
}

impl Model {
    pub fn of(policy::Model { network, rule, .. }: &policy::Model) -> Self {
        let tensor = |graph::TensorInfo { name, shape, .. }: &graph::TensorInfo| Tensor {
            name: name.clone(),
            shape: shape.clone(),
        };
        Self {
            frames: network.frame_stack.frames,
            pixels: Some(network.frame_stack.pixels).filter(|&pixels| pixels != PLAIN_PIXELS),
            network: Description::Graph {
                nodes: network.nodes.iter().map(Into::into).collect(),
                tensors: network.tensors.iter().map(tensor).collect(),
                outputs: network.outputs.iter().cloned().collect(),
            },
            squash: rule.squash.clone(),
            deviation: rule.deviation.into(),
            units: rule.units.clone(),
        }
    }

    pub fn on(self, spec: env::Spec) -> policy::Model {
        let Self { frames, pixels, network, squash, deviation, units } = self;
        let graph = Graph::new(FrameStack {
            pixels: pixels.unwrap_or(PLAIN_PIXELS),
            ..FrameStack::new(&spec, frames)
        });
        let network = match network {
            Description::Layers(layers) => layers::network(&layers, &graph),
            Description::Graph { nodes, tensors, outputs } => {
                for Tensor { name, shape } in tensors {
                    graph.add_tensor(name, shape, Init::Constant(0.0));
                }
                let (nodes, outputs) =
                    (nodes.into_iter().map(Into::into).collect(), outputs.into_iter().collect());
                Network { nodes, outputs, ..Network::new(&graph, &[]) }
            }
        };
        policy::Model {
            network,
            spec,
            rule: policy::ActionRule { squash, deviation: deviation.into(), units },
        }
    }
}
