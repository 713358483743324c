//! What a program is compiled to: a list of steps, which runs once for each tile of rows.
//!
//! A value is either a matrix with a padded row for each sample, which suits layers, or a register
//! for each of its columns, with a sample in each SIMD lane, which suits losses.

use std::ops::Range;

use super::lanewise::Function;
use super::matrix::{Matrix, Slot};
use super::pass::Pass;
use super::pixels::Frames;
use super::placed::PlacedLayer;
use crate::config::Activation;
use crate::nn::graph::op::Binary;

/// A column of a matrix, or without a slot of the program's output.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub slot: Option<Slot>,
    pub step: usize,
    pub column: usize,
}

/// A field with `count` rows for each sample, of which the register `pick` names one.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub field: usize,
    /// The elements in a row.
    pub width: usize,
    pub count: usize,
    pub pick: Option<Slot>,
}

#[derive(Clone, Copy)]
pub(super) enum Image {
    Pixels(Source),
    Matrix(Matrix),
}

/// An activation's derivative, from its outputs; or for ELU, SiLU and GELU, as the forward pass kept it.
#[derive(Clone, Copy)]
pub(super) struct Derivative {
    pub activation: Activation,
    pub values: Slot,
}

/// What fills a register.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(super) enum Instruction {
    /// Its bits.
    Constant(u32),
    Scalar(usize),
    RowShare,
    Weight {
        network: usize,
        offset: usize,
    },
    Field {
        field: usize,
        width: usize,
        column: usize,
    },
    Load {
        from: Matrix,
        offset: usize,
    },
    /// Of a buffer of columns.
    Column {
        from: Slot,
        index: usize,
    },
    /// Each row of `x` times one row of weights.
    Dot {
        x: Matrix,
        network: usize,
        weights: usize,
        bias: Option<usize>,
    },
    Function(Function, Slot),
    Binary(Binary, [Slot; 2]),
    Select([Slot; 3]),
}

/// The buffers of an LSTM. Each pair is of the hidden and the cell state.
#[derive(Clone, Copy)]
pub(super) struct Recurrence {
    pub gates: Slot,
    /// For each row, the state that it began with and the one that it ended with.
    pub before: [Slot; 2],
    pub after: [Slot; 2],
    /// A register.
    pub starts: Slot,
    pub units: usize,
}

/// `x` and `y` are a layer's input and output, and `dx` and `dy` the gradients at those. A head's
/// `dy` is a buffer of columns.
#[derive(Clone)]
// With a tag of its own, telling steps apart takes one load.
#[repr(u8)]
pub(super) enum Step {
    Register(Slot, Instruction),
    Store {
        from: Slot,
        to: Destination,
    },
    StoreColumn {
        from: Slot,
        to: Slot,
        index: usize,
    },
    /// Between a matrix that has no padding and a buffer of its columns.
    ToColumns {
        from: Matrix,
        to: Slot,
    },
    FromColumns {
        from: Slot,
        to: Matrix,
    },
    /// Adds a register to this one of the program's sums.
    Sum {
        from: Slot,
        index: usize,
    },
    ParameterGradient {
        from: Slot,
        network: usize,
        offset: usize,
    },

    /// With `first_step`, only for the rows that begin a sequence.
    Gather {
        from: Source,
        columns: Range<usize>,
        to: Destination,
        first_step: bool,
    },
    Copy {
        from: Matrix,
        columns: Range<usize>,
        to: Destination,
    },
    Add {
        from: Matrix,
        to: Matrix,
    },
    /// In place, as is the next.
    Activation {
        activation: Activation,
        values: Matrix,
        derivative: Option<Slot>,
    },
    ActivationBackward {
        derivative: Derivative,
        gradient: Matrix,
    },

    Linear {
        layer: PlacedLayer,
        x: Matrix,
        y: Matrix,
        activation: Option<Activation>,
    },
    LinearBackward {
        layer: PlacedLayer,
        dy: Matrix,
        dx: Matrix,
        derivative: Option<Derivative>,
    },
    /// The one that `is_first` for its weights replaces their gradient in a shard's first tile.
    LinearGradient {
        layer: PlacedLayer,
        x: Matrix,
        dy: Matrix,
        is_first: bool,
    },
    HeadBackward {
        layer: PlacedLayer,
        dy: Slot,
        dx: Matrix,
        adds: bool,
        derivative: Option<Derivative>,
    },
    HeadGradient {
        layer: PlacedLayer,
        x: Matrix,
        dy: Slot,
    },
    Norm {
        layer: PlacedLayer,
        x: Matrix,
        y: Matrix,
        statistics: Slot,
    },
    /// It turns `dy` into `dx`, and if it `learns` adds to its weights' gradient.
    NormBackward {
        layer: PlacedLayer,
        x: Matrix,
        statistics: Slot,
        dy: Matrix,
        derivative: Option<Derivative>,
        learns: bool,
    },
    Convolution {
        layer: PlacedLayer,
        x: Image,
        y: Matrix,
        relu: bool,
    },
    /// Given the outputs of a ReLU, `dy` is the gradient at those, and is overwritten.
    ConvolutionBackward {
        layer: PlacedLayer,
        x: Image,
        dy: Matrix,
        relu: Option<Slot>,
        dx: Option<Slot>,
        learns: bool,
    },
    Lstm {
        layer: PlacedLayer,
        buffers: Recurrence,
        initial: [Slot; 2],
    },
    LstmBackward {
        layer: PlacedLayer,
        buffers: Recurrence,
        dy: Slot,
        dx: Slot,
        carried: [Slot; 2],
    },
    /// For anything but a convolution to read them.
    Pixels {
        x: Image,
        frames: Box<Frames>,
        y: Matrix,
    },
    Pass(Box<Pass>),
}

impl Step {
    /// Every slot that it reads or writes.
    pub fn slots(&mut self) -> Vec<&mut Slot> {
        fn image(x: &mut Image) -> Option<&mut Slot> {
            match x {
                Image::Pixels(source) => source.pick.as_mut(),
                Image::Matrix(matrix) => Some(&mut matrix.slot),
            }
        }
        fn values(derivative: &mut Option<Derivative>) -> Option<&mut Slot> {
            derivative.as_mut().map(|derivative| &mut derivative.values)
        }
        fn recurrence(buffers: &mut Recurrence) -> impl Iterator<Item = &mut Slot> {
            let Recurrence { gates, before, after, starts, .. } = buffers;
            [gates, starts].into_iter().chain(before).chain(after)
        }
        macro_rules! list {
            ($($slot:expr),* $(; $more:expr)*) => { [$($slot),*].into_iter()$(.chain($more))*.collect() };
        }
        match self {
            Self::Register(to, instruction) => match instruction {
                Instruction::Load { from: x, .. } | Instruction::Dot { x, .. } => {
                    vec![to, &mut x.slot]
                }
                Instruction::Function(_, x) | Instruction::Column { from: x, .. } => vec![to, x],
                Instruction::Binary(_, operands) => list![to; operands],
                Instruction::Select(operands) => list![to; operands],
                _ => vec![to],
            },
            Self::Store { from, to } => list![from; &mut to.slot],
            Self::StoreColumn { from, to, .. } => vec![from, to],
            Self::ToColumns { from, to } => vec![&mut from.slot, to],
            Self::FromColumns { from, to } => vec![from, &mut to.slot],
            Self::Sum { from, .. } | Self::ParameterGradient { from, .. } => vec![from],
            Self::Gather { from, to, .. } => from.pick.iter_mut().chain(&mut to.slot).collect(),
            Self::Copy { from, to, .. } => list![&mut from.slot; &mut to.slot],
            Self::Add { from: a, to: b }
            | Self::Linear { x: a, y: b, .. }
            | Self::LinearGradient { x: a, dy: b, .. } => vec![&mut a.slot, &mut b.slot],
            Self::Activation { values, derivative, .. } => list![&mut values.slot; derivative],
            Self::ActivationBackward { derivative, gradient } => {
                vec![&mut derivative.values, &mut gradient.slot]
            }
            Self::LinearBackward { dy, dx, derivative, .. } => {
                list![&mut dy.slot, &mut dx.slot; values(derivative)]
            }
            Self::HeadBackward { dy, dx, derivative, .. } => {
                list![dy, &mut dx.slot; values(derivative)]
            }
            Self::HeadGradient { x, dy, .. } => vec![&mut x.slot, dy],
            Self::Norm { x, y, statistics, .. } => vec![&mut x.slot, &mut y.slot, statistics],
            Self::NormBackward { x, statistics, dy, derivative, .. } => {
                list![&mut x.slot, statistics, &mut dy.slot; values(derivative)]
            }
            Self::Pass(pass) => pass.slots(),
            Self::Convolution { x, y, .. } | Self::Pixels { x, y, .. } => {
                list![&mut y.slot; image(x)]
            }
            Self::ConvolutionBackward { x, dy, relu, dx, .. } => {
                list![&mut dy.slot; image(x); relu; dx]
            }
            Self::Lstm { buffers, initial, .. } => recurrence(buffers).chain(initial).collect(),
            Self::LstmBackward { buffers, dy, dx, carried, .. } => {
                list![dy, dx; carried; recurrence(buffers)]
            }
        }
    }
}

/// A compiled program.
pub(super) struct Code {
    pub steps: Vec<Step>,
    pub registers: usize,
    /// Each buffer that it uses, with its floats for a row.
    pub buffers: Vec<(Slot, usize)>,
    /// The numbers in a row of its output.
    pub output_width: usize,
    pub sums: usize,
    pub learners: Vec<usize>,
    /// The parts of their gradients that no step replaces.
    pub cleared: Vec<(usize, Range<usize>)>,
    /// Those of frozen tensors, which are cleared afterwards.
    pub frozen: Vec<(usize, Range<usize>)>,
}
