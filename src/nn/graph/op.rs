//! The operations. Each value has a row for each sample, and only an LSTM looks at other rows.

use std::f64::consts::FRAC_1_SQRT_2;

use super::places::{Picks, Reduction, Transposed, Window};
pub(crate) use super::places::{Shape, size};
use crate::config::Activation;

pub(crate) const LEAKY_SLOPE: f32 = 0.01;

/// A node's place in its graph. A node reads only earlier ones.
pub(crate) type Id = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<Id>,
    pub shape: Shape,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// This [field](crate::nn::Field) of numbers or flags.
    Input(usize),
    /// A field that has `count` frame stacks for each sample. Its input, if it has one, says which.
    /// Only the next two operations can read it.
    Observation {
        field: usize,
        count: usize,
    },
    /// All of an observation that is no pixel.
    Numbers,
    /// This image of an observation, standardised, with its frames as channels.
    Pixels(usize),
    /// The bits of some numbers that are the same in every row.
    Constant(Vec<u32>),
    /// This one of the numbers that each run is given.
    Scalar(usize),
    Layer(Layer),
    /// The cell state of its input, which is an LSTM. No gradient passes through it.
    LstmCell,
    Unary(Unary),
    /// An operand of width 1 is broadcast, here and in `Select`.
    Binary(Binary),
    /// Its second input where the first is not zero, and elsewhere its third.
    Select,
    /// The columns from this one on.
    Slice(usize),
    /// Images are joined by their channels.
    Concat,
    /// Each column so many times in a row.
    Repeat(usize),
    /// The sum of each run of so many columns.
    Sum(usize),
    /// Within each run of so many columns.
    LogSoftmax(usize),
    /// The index of the first of the largest columns.
    ArgMax,
    /// A row's columns in rising order. No gradient passes through it.
    Sort,
    /// Its input, through which no gradient passes.
    Detach,

    // These count [by place](super::places).
    /// Some numbers of its input, in any order, and each any number of times.
    Take(Picks),
    /// It takes its input as an array, and each of those sides has a length and may be reduced.
    Reduce(Reduction, Vec<(usize, bool)>),
    /// Within each channel. The gradient of a maximum goes to the first that has it.
    Pool(Reduction, Window),
    /// Over the channels of each place. Where all are minus infinity, it gives zeros.
    Softmax,
    /// Its inputs are `count` matrices each, with a row for each place.
    Product {
        count: usize,
        transposed: Transposed,
    },

    // The rest occur only in gradients.
    /// One over the number of rows in the run.
    RowShare,
    /// The gradient at the first input of this layer, from the gradient at its output.
    InputGradient(Id),
    /// The gradient before an activation, from the gradient after it and the activation's node.
    ActivationGradient(Activation),
    /// Adds each number of its input to the one that it was taken from.
    TakeGradient(Picks),
    /// From the gradient at a pool's output, the pool's input, and the pool.
    PoolGradient(Reduction, Window),
}

/// An operation with weights, which are a network's tensors from `tensor` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layer {
    pub kind: LayerKind,
    pub network: usize,
    pub tensor: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LayerKind {
    /// A vector that is learnt, and the same in every row.
    Parameter,
    /// `x W + b`, with `W` as `[inputs, width]`. It is applied to each place of an image; or if it
    /// gives a vector, the image is flattened as channel, row, column.
    Linear,
    /// It has a `[filters, channels, height, width]` weight and a bias.
    Convolution(Window),
    /// Over the channels of each place, with a gain and a shift. It is a layer norm if it takes their
    /// mean off, and else an RMS norm. `epsilon` is the bits of an f32.
    Norm { epsilon: u32, is_centred: bool },
    /// A row of its table in each place. Its input has the indices, and any that is no row's gives NaN.
    Embedding,
    /// The hidden state. It reads the gates before their recurrent term (in PyTorch's order: input,
    /// forget, cell, output), the hidden and the cell state that a sequence begins with, and flags
    /// that clear the state. Its tensor is the recurrent weight. Only the gates get a gradient.
    Lstm,
}

impl LayerKind {
    /// That of `model.layer_norm`.
    pub const LAYER_NORM: Self = Self::Norm { epsilon: 1e-5f32.to_bits(), is_centred: true };

    /// How many it has.
    pub fn tensors(self) -> usize {
        if matches!(self, Self::Parameter | Self::Embedding | Self::Lstm) { 1 } else { 2 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Activation(Activation),
    Neg,
    Abs,
    Exp,
    Ln,
    Sigmoid,
    LogSigmoid,
    Sqrt,
    Sin,
    Erf,
    Floor,
    /// Halves go to the even neighbour.
    Round,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// In a tie or with a NaN, `Min` and `Max` give their first operand.
    Min,
    Max,
    /// `Greater` and `Equal` give 1 or 0.
    Greater,
    Equal,
}

impl Unary {
    /// Its definition.
    pub fn apply(self, x: f64) -> f64 {
        let sigmoid = 1.0 / (1.0 + (-x).exp());
        match self {
            Self::Activation(Activation::Tanh) => x.tanh(),
            Self::Activation(Activation::Relu) => x.max(0.0),
            Self::Activation(Activation::LeakyRelu) => x.max(f64::from(LEAKY_SLOPE) * x),
            Self::Activation(Activation::Elu) => x.max(0.0) + x.min(0.0).exp_m1(),
            Self::Activation(Activation::Silu) => x * sigmoid,
            Self::Activation(Activation::Gelu) => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Exp => x.exp(),
            Self::Ln => x.ln(),
            Self::Sigmoid => sigmoid,
            Self::LogSigmoid => x.min(0.0) - (-x.abs()).exp().ln_1p(),
            Self::Sqrt => x.sqrt(),
            Self::Sin => x.sin(),
            Self::Erf => libm::erf(x),
            Self::Floor => x.floor(),
            Self::Round => x.round_ties_even(),
        }
    }
}

impl Binary {
    /// Its definition.
    pub fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Min if b < a => b,
            Self::Max if b > a => b,
            Self::Min | Self::Max => a,
            Self::Greater => (a > b).into(),
            Self::Equal => (a == b).into(),
        }
    }
}

impl Node {
    /// The numbers in a row.
    pub fn width(&self) -> usize {
        size(&self.shape)
    }

    pub fn is_image(&self) -> bool {
        self.shape[1..] != [1, 1]
    }

    pub fn layer(&self) -> Option<Layer> {
        if let Op::Layer(layer) = self.op { Some(layer) } else { None }
    }

    pub fn is_layer(&self, kind: LayerKind) -> bool {
        self.layer().is_some_and(|layer| layer.kind == kind)
    }
}

/// `roots` and every node that they read, in their order.
pub(crate) fn needed_for(nodes: &[Node], roots: impl IntoIterator<Item = Id>) -> Vec<Id> {
    let mut is_needed = vec![false; nodes.len()];
    roots.into_iter().for_each(|root| is_needed[root] = true);
    for (id, node) in nodes.iter().enumerate().rev() {
        if is_needed[id] {
            node.inputs.iter().for_each(|&input| is_needed[input] = true);
        }
    }
    (0..nodes.len()).filter(|&id| is_needed[id]).collect()
}
