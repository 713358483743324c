//! The operations. Each value has a row for each sample, and only an LSTM looks at other rows.

use crate::config::Activation;

pub(crate) const LEAKY_SLOPE: f32 = 0.01;
pub(crate) const LAYER_NORM_EPSILON: f32 = 1e-5;

/// A node's place in its graph. A node reads only earlier ones.
pub(crate) type Id = usize;

/// A row's channels, height and width. A vector is all channels.
pub(crate) type Shape = [usize; 3];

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
    /// This image of an observation, standardised, with its frames as channels. Only a convolution
    /// can read it.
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

    // The rest occur only in gradients.
    /// One over the number of rows in the run.
    RowShare,
    /// The gradient at the first input of this layer, from the gradient at its output.
    InputGradient(Id),
    /// The gradient before an activation, from the gradient after it and the activation's node.
    ActivationGradient(Activation),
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
    /// `x W + b`, with `W` as `[inputs, width]`. An image is flattened as channel, row, column.
    Linear,
    /// Without padding. It has a `[filters, channels, kernel, kernel]` weight and a bias.
    Convolution { kernel: usize, stride: usize },
    /// It has a gain and a shift.
    LayerNorm,
    /// The hidden state. It reads the gates before their recurrent term (in PyTorch's order: input,
    /// forget, cell, output), the hidden and the cell state that a sequence begins with, and flags
    /// that clear the state. Its tensor is the recurrent weight. Only the gates get a gradient.
    Lstm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Activation(Activation),
    Neg,
    Abs,
    Exp,
    #[cfg_attr(not(test), expect(dead_code, reason = "no built-in loss has a bare logarithm"))]
    Ln,
    Sigmoid,
    LogSigmoid,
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
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Exp => x.exp(),
            Self::Ln => x.ln(),
            Self::Sigmoid => sigmoid,
            Self::LogSigmoid => x.min(0.0) - (-x.abs()).exp().ln_1p(),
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

/// A size too large for a number is too large for memory, which is checked before anything is made.
pub(crate) fn size(shape: &[usize]) -> usize {
    shape.iter().fold(1, |size, &side| size.saturating_mul(side))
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
