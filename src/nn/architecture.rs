//! The one description of a network: its layers, and where their tensors lie in the flat buffer.

use std::ops::Range;

use crate::config::Activation;
use crate::env::ObservationSpace;

pub(crate) const LEAKY_SLOPE: f32 = 0.01;
pub(crate) const LAYER_NORM_EPSILON: f32 = 1e-5;

/// What a layer computes, and its tensors in their order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operation {
    /// With ReLU, and no padding. A `[filters, channels, kernel, kernel]` weight and a bias.
    Convolution { filters: usize, kernel: usize, stride: usize },
    /// `activation(x W + b)`, with `W` as `[inputs, width]`. An image is flattened as channel, row,
    /// column.
    Dense { width: usize, activation: Activation },
    /// Layer normalisation of a dense layer. A gain and a shift.
    Norm,
    /// A weight, a bias and a recurrent weight, with the gates in PyTorch's order: input, forget,
    /// cell, output. A network has one of the same size in every trunk, or none.
    Lstm { units: usize },
    /// Outputs of the network: `x W + b`. A `shared` one directly follows another head of the same
    /// source, and is computed along with it; any other has a trunk of its own.
    Head { width: usize, shared: bool },
    /// Outputs of the network that are learnt, but are the same for every input.
    Constant { width: usize },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Init {
    /// With this gain.
    Orthogonal(f32),
    Constant(f32),
}

#[derive(Clone, Debug)]
pub(crate) struct TensorInfo {
    /// Its name in checkpoints and ONNX, which means nothing to rlkit.
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Range<usize>,
    pub init: Init,
}

#[derive(Clone, Debug)]
pub(crate) struct Layer {
    pub name: String,
    /// The earlier layer that it reads, or else it reads the input.
    pub source: Option<usize>,
    pub operation: Operation,
    /// What it reads and what it gives, as channels, height and width. A vector is all channels.
    pub input: [usize; 3],
    pub output: [usize; 3],
    /// Which of the network's outputs it gives.
    pub columns: Range<usize>,
    pub tensors: Vec<TensorInfo>,
}

/// The layers from the input to one or more heads, whose outputs follow each other.
pub(crate) struct Trunk<'a> {
    pub layers: Vec<&'a Layer>,
    pub heads: Vec<&'a Layer>,
}

#[derive(Clone, Debug)]
pub(crate) struct Architecture {
    /// A row of input is `frames` of these, oldest first. Pixels are divided by 255, and their
    /// frames stacked as channels.
    pub input: ObservationSpace,
    pub frames: usize,
    pub layers: Vec<Layer>,
}

/// A size too large for a number is too large for memory, which is checked before anything is made.
fn size(shape: &[usize]) -> usize {
    shape.iter().fold(1, |size, &side| size.saturating_mul(side))
}

impl Architecture {
    pub fn new(input: ObservationSpace, frames: usize) -> Self {
        Self { input, frames, layers: vec![] }
    }

    /// Adds a layer, and returns it as a source. `scale` is the gain of its initial weights, or the
    /// initial value of a constant or a norm's gain.
    pub fn push(
        &mut self,
        name: &str,
        source: Option<usize>,
        operation: Operation,
        scale: f32,
    ) -> Option<usize> {
        let input = source.map_or(self.input_shape(), |source| self.layers[source].output);
        let (random, fixed) = (Init::Orthogonal(scale), Init::Constant(scale));
        let affine = |shape, width| {
            vec![(".weight", shape, random), (".bias", vec![width], Init::Constant(0.0))]
        };
        let linear = |width| affine(vec![size(&input), width], width);
        let (output, parts) = match operation {
            Operation::Convolution { filters, kernel, stride } => {
                let shrink = |side: usize| side.saturating_sub(kernel) / stride + 1;
                let parts = affine(vec![filters, input[0], kernel, kernel], filters);
                ([filters, shrink(input[1]), shrink(input[2])], parts)
            }
            Operation::Dense { width, .. } | Operation::Head { width, .. } => {
                ([width, 1, 1], linear(width))
            }
            Operation::Norm => {
                let shift = (".bias", vec![input[0]], Init::Constant(0.0));
                (input, vec![(".weight", vec![input[0]], fixed), shift])
            }
            Operation::Lstm { units } => {
                let recurrent = (".recurrent", vec![units, 4 * units], random);
                ([units, 1, 1], [linear(4 * units), vec![recurrent]].concat())
            }
            Operation::Constant { width } => ([width, 1, 1], vec![("", vec![width], fixed)]),
        };
        let (mut end, first) = (self.parameters(), self.outputs());
        let tensor = |(part, shape, init): (&str, Vec<usize>, Init)| {
            let start = end;
            end = end.saturating_add(size(&shape));
            TensorInfo { name: format!("{name}{part}"), shape, range: start..end, init }
        };
        let is_output = matches!(operation, Operation::Head { .. } | Operation::Constant { .. });
        let columns = first..first + if is_output { output[0] } else { 0 };
        let (name, tensors) = (name.into(), parts.into_iter().map(tensor).collect());
        self.layers.push(Layer { name, source, operation, input, output, columns, tensors });
        Some(self.layers.len() - 1)
    }

    /// As [`Layer::input`].
    pub fn input_shape(&self) -> [usize; 3] {
        match self.input {
            ObservationSpace::Vector(size) => [size.saturating_mul(self.frames), 1, 1],
            ObservationSpace::Image { height, width, channels, .. } => {
                [channels * self.frames, height, width]
            }
        }
    }

    /// Numbers in one row of input.
    pub fn inputs(&self) -> usize {
        size(&self.input_shape())
    }

    pub fn outputs(&self) -> usize {
        self.layers.last().map_or(0, |layer| layer.columns.end)
    }

    pub fn parameters(&self) -> usize {
        self.tensors().next_back().map_or(0, |tensor| tensor.range.end)
    }

    /// In the order of the flat buffer.
    pub fn tensors(&self) -> impl DoubleEndedIterator<Item = &TensorInfo> {
        self.layers.iter().flat_map(|layer| &layer.tensors)
    }

    pub fn trunks(&self) -> Vec<Trunk<'_>> {
        let is_head = |layer: &&Layer| matches!(layer.operation, Operation::Head { .. });
        let heads: Vec<&Layer> = self.layers.iter().filter(is_head).collect();
        let below = |layer: &Layer| layer.source.map(|source| &self.layers[source]);
        let trunks = heads
            .chunk_by(|_, next| matches!(next.operation, Operation::Head { shared: true, .. }));
        let trunks = trunks.map(|heads| {
            let mut layers: Vec<&Layer> =
                std::iter::successors(below(heads[0]), |layer| below(layer)).collect();
            layers.reverse();
            Trunk { layers, heads: heads.to_vec() }
        });
        trunks.collect()
    }

    pub fn constants(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().filter(|layer| matches!(layer.operation, Operation::Constant { .. }))
    }

    /// The units of each trunk's LSTM, if they have one.
    #[cfg(feature = "torch")]
    pub fn memory(&self) -> Option<usize> {
        self.layers.iter().find_map(|layer| match layer.operation {
            Operation::Lstm { units } => Some(units),
            _ => None,
        })
    }
}
