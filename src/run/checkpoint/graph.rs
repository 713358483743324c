//! A network as it is stored, and as the tracer describes one. As in `stored.rs`, the names of fields
//! and variants are the format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::stored::{mirror, stored};
use crate::config::Activation;
use crate::nn::graph::{self, FrameStack, Init, Network, op, places};

stored! {
    pub struct Graph {
        nodes: Vec<Node>,
        tensors: Vec<Tensor>,
        outputs: BTreeMap<String, usize>,
    }

    struct Tensor {
        name: String,
        shape: Vec<usize>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        frozen: bool,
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
        /// The bits of each f32, since JSON has no infinity.
        Constant(Vec<u32>),
        Layer { kind: LayerKind, tensor: usize },
        LstmCell,
        /// It is spelt as in a config.
        Activation(Activation),
        Unary(Unary),
        Binary(Binary),
        Select,
        Slice(usize),
        Concat,
        Detach,
        View { start: usize, sides: Vec<(usize, usize)> },
        Take(Arc<[u32]>),
        Reduce { reduction: Reduction, sides: Vec<(usize, bool)> },
        Pool { reduction: Reduction, window: Window },
        Softmax,
        Product { count: usize, transposed: Transposed },
    }

    #[serde(rename_all = "snake_case")]
    enum LayerKind {
        Parameter,
        Linear,
        /// Square, and without padding.
        Convolution { kernel: usize, stride: usize },
        Windowed(Window),
        LayerNorm,
        Norm { epsilon: f32, centred: bool },
        Embedding,
        Lstm,
    }

    struct Window {
        kernel: [usize; 2],
        stride: [usize; 2],
        padding: [usize; 2],
    }

    #[serde(rename_all = "snake_case")]
    enum Unary { Neg, Abs, Exp, Ln, Sigmoid, LogSigmoid, Sqrt, Sin, Erf, Floor, Round }

    #[serde(rename_all = "snake_case")]
    enum Binary { Add, Sub, Mul, Div, Min, Max, Greater, Equal }

    #[serde(rename_all = "snake_case")]
    enum Reduction { Sum, Max }

    #[serde(rename_all = "snake_case")]
    enum Transposed { Neither, First, Second }
}

mirror! { Binary, op::Binary: (Add), (Sub), (Mul), (Div), (Min), (Max), (Greater), (Equal), }
mirror! { Reduction, places::Reduction: (Sum), (Max), }
mirror! { Transposed, places::Transposed: (Neither), (First), (Second), }

/// An activation is an operation by itself here.
macro_rules! unary {
    ($($variant:ident),*) => {
        impl From<op::Unary> for Op {
            fn from(live: op::Unary) -> Self {
                match live {
                    op::Unary::Activation(activation) => Self::Activation(activation),
                    $(op::Unary::$variant => Self::Unary(Unary::$variant),)*
                }
            }
        }

        impl From<Unary> for op::Unary {
            fn from(stored: Unary) -> Self {
                match stored { $(Unary::$variant => Self::$variant,)* }
            }
        }
    };
}
unary!(Neg, Abs, Exp, Ln, Sigmoid, LogSigmoid, Sqrt, Sin, Erf, Floor, Round);

impl From<places::Window> for Window {
    fn from(places::Window { kernel, stride, padding }: places::Window) -> Self {
        Self { kernel, stride, padding }
    }
}

impl From<Window> for places::Window {
    fn from(Window { kernel, stride, padding }: Window) -> Self {
        Self { kernel, stride, padding }
    }
}

impl From<op::LayerKind> for LayerKind {
    fn from(live: op::LayerKind) -> Self {
        match live {
            op::LayerKind::Parameter => Self::Parameter,
            op::LayerKind::Linear => Self::Linear,
            op::LayerKind::Convolution(window) => {
                let ([kernel, _], [stride, _]) = (window.kernel, window.stride);
                match window == places::Window::square(kernel, stride) {
                    true => Self::Convolution { kernel, stride },
                    false => Self::Windowed(window.into()),
                }
            }
            op::LayerKind::LAYER_NORM => Self::LayerNorm,
            op::LayerKind::Norm { epsilon, is_centred } => {
                Self::Norm { epsilon: f32::from_bits(epsilon), centred: is_centred }
            }
            op::LayerKind::Embedding => Self::Embedding,
            op::LayerKind::Lstm => Self::Lstm,
        }
    }
}

impl From<LayerKind> for op::LayerKind {
    fn from(stored: LayerKind) -> Self {
        match stored {
            LayerKind::Parameter => Self::Parameter,
            LayerKind::Linear => Self::Linear,
            LayerKind::Convolution { kernel, stride } => {
                Self::Convolution(places::Window::square(kernel, stride))
            }
            LayerKind::Windowed(window) => Self::Convolution(window.into()),
            LayerKind::LayerNorm => Self::LAYER_NORM,
            LayerKind::Norm { epsilon, centred } => {
                Self::Norm { epsilon: epsilon.to_bits(), is_centred: centred }
            }
            LayerKind::Embedding => Self::Embedding,
            LayerKind::Lstm => Self::Lstm,
        }
    }
}

impl From<op::Op> for Op {
    fn from(live: op::Op) -> Self {
        match live {
            op::Op::Input(field) => Self::Input(field),
            op::Op::Observation { field, .. } => Self::Observation(field),
            op::Op::Numbers => Self::Numbers,
            op::Op::Pixels(image) => Self::Pixels(image),
            op::Op::Constant(bits) => Self::Constant(bits),
            op::Op::Layer(op::Layer { kind, tensor, .. }) => {
                Self::Layer { kind: kind.into(), tensor }
            }
            op::Op::LstmCell => Self::LstmCell,
            op::Op::Unary(unary) => unary.into(),
            op::Op::Binary(binary) => Self::Binary(binary.into()),
            op::Op::Select => Self::Select,
            op::Op::Slice(start) => Self::Slice(start),
            op::Op::Concat => Self::Concat,
            op::Op::Detach => Self::Detach,
            op::Op::Take(places::Picks::Strided { start, sides }) => Self::View { start, sides },
            op::Op::Take(places::Picks::Listed(indices)) => Self::Take(indices),
            op::Op::Reduce(reduction, sides) => Self::Reduce { reduction: reduction.into(), sides },
            op::Op::Pool(reduction, window) => {
                Self::Pool { reduction: reduction.into(), window: window.into() }
            }
            op::Op::Softmax => Self::Softmax,
            op::Op::Product { count, transposed } => {
                Self::Product { count, transposed: transposed.into() }
            }
            _ => unreachable!("only built-in losses and gradients have {live:?}"),
        }
    }
}

impl From<Op> for op::Op {
    fn from(stored: Op) -> Self {
        match stored {
            Op::Input(field) => Self::Input(field),
            Op::Observation(field) => Self::Observation { field, count: 1 },
            Op::Numbers => Self::Numbers,
            Op::Pixels(image) => Self::Pixels(image),
            Op::Constant(bits) => Self::Constant(bits),
            Op::Layer { kind, tensor } => {
                Self::Layer(op::Layer { kind: kind.into(), network: 0, tensor })
            }
            Op::LstmCell => Self::LstmCell,
            Op::Activation(activation) => Self::Unary(op::Unary::Activation(activation)),
            Op::Unary(unary) => Self::Unary(unary.into()),
            Op::Binary(binary) => Self::Binary(binary.into()),
            Op::Select => Self::Select,
            Op::Slice(start) => Self::Slice(start),
            Op::Concat => Self::Concat,
            Op::Detach => Self::Detach,
            Op::View { start, sides } => Self::Take(places::Picks::Strided { start, sides }),
            Op::Take(indices) => Self::Take(places::Picks::Listed(indices)),
            Op::Reduce { reduction, sides } => Self::Reduce(reduction.into(), sides),
            Op::Pool { reduction, window } => Self::Pool(reduction.into(), window.into()),
            Op::Softmax => Self::Softmax,
            Op::Product { count, transposed } => {
                Self::Product { count, transposed: transposed.into() }
            }
        }
    }
}

impl Graph {
    pub fn of(network: &Network) -> Self {
        let node = |op::Node { op, inputs, shape }| Node { op: op.into(), inputs, shape };
        let tensor = |graph::TensorInfo { name, shape, is_frozen, .. }| Tensor {
            name,
            shape,
            frozen: is_frozen,
        };
        Self {
            nodes: network.nodes.iter().cloned().map(node).collect(),
            tensors: network.tensors.iter().cloned().map(tensor).collect(),
            outputs: network.outputs.iter().cloned().collect(),
        }
    }

    /// It is yet to be [checked](Network::check).
    pub fn on(self, frame_stack: FrameStack) -> Network {
        let graph = graph::Graph::new(frame_stack);
        for Tensor { name, shape, frozen } in self.tensors {
            graph.add_tensor_that(name, shape, Init::Constant(0.0), frozen);
        }
        let node = |Node { op, inputs, shape }| op::Node { op: op.into(), inputs, shape };
        let (nodes, outputs) =
            (self.nodes.into_iter().map(node).collect(), self.outputs.into_iter().collect());
        Network { nodes, outputs, ..Network::new(&graph, &[]) }
    }
}
