//! The one description of a network: its layers, and where their tensors lie in the flat buffer.

use std::ops::Range;

use crate::config::{Activation, PLAIN_PIXELS};
use crate::env::{Image, ObservationSpace, Spec, le_floats};

pub(crate) const LEAKY_SLOPE: f32 = 0.01;
pub(crate) const LAYER_NORM_EPSILON: f32 = 1e-5;

/// What a layer computes, and its tensors in their order.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operation {
    /// With ReLU, and no padding. A `[filters, channels, kernel, kernel]` weight and a bias.
    /// Without a source, it reads this one of the input's images.
    Convolution { filters: usize, kernel: usize, stride: usize, image: usize },
    /// The outputs of the dense layers `tops`, and then these of the input's numbers, side by side.
    /// It has no source and no tensors.
    Join { tops: Vec<usize>, numbers: Vec<Range<usize>> },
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
    /// The earlier layer that it reads, or else it reads the input: an image, or all its numbers.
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
    /// A row of input is `frames` of these, oldest first, and then `extra` numbers.
    pub input: ObservationSpace,
    pub frames: usize,
    pub extra: usize,
    /// Those of one frame. Their frames are stacked as channels.
    pub images: Vec<Image>,
    /// `(mean, std)`: a pixel is read as `(byte - mean) / std`, until a network is told otherwise.
    pub pixels: (f32, f32),
    pub layers: Vec<Layer>,
}

/// How a CNN reads one image's bytes: `clamp((byte - mean) scale, -clip, clip)`.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    /// `(mean, scale)` for each channel of a frame.
    pub channels: Vec<(f32, f32)>,
    pub clip: f32,
}

/// A size too large for a number is too large for memory, which is checked before anything is made.
fn size(shape: &[usize]) -> usize {
    shape.iter().fold(1, |size, &side| size.saturating_mul(side))
}

impl Architecture {
    pub fn new(spec: &Spec, frames: usize) -> Self {
        Self {
            input: spec.observation,
            frames,
            extra: 0,
            images: spec.images(),
            pixels: PLAIN_PIXELS,
            layers: vec![],
        }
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
        let input = match (source, &operation) {
            (Some(source), _) => self.layers[source].output,
            (None, Operation::Convolution { image, .. }) => {
                let Image { frames, height, width, channels, .. } = self.images[*image];
                [channels * frames * self.frames, height, width]
            }
            (None, _) => [self.numbers(), 1, 1],
        };
        let (random, fixed) = (Init::Orthogonal(scale), Init::Constant(scale));
        let affine = |shape, width| {
            vec![(".weight", shape, random), (".bias", vec![width], Init::Constant(0.0))]
        };
        let linear = |width| affine(vec![size(&input), width], width);
        let (output, parts) = match operation {
            Operation::Convolution { filters, kernel, stride, .. } => {
                let shrink = |side: usize| side.saturating_sub(kernel) / stride + 1;
                let parts = affine(vec![filters, input[0], kernel, kernel], filters);
                ([filters, shrink(input[1]), shrink(input[2])], parts)
            }
            Operation::Dense { width, .. } | Operation::Head { width, .. } => {
                ([width, 1, 1], linear(width))
            }
            Operation::Join { ref tops, ref numbers } => {
                let widths = tops.iter().map(|&top| self.layers[top].output[0]);
                ([widths.chain(numbers.iter().map(Range::len)).sum(), 1, 1], vec![])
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

    /// One for each image, as `pixels` says.
    pub fn readings(&self) -> Vec<Reading> {
        let channel = (self.pixels.0, self.pixels.1.recip());
        let of =
            |image: &Image| Reading { channels: vec![channel; image.channels], clip: f32::MAX };
        self.images.iter().map(of).collect()
    }

    /// The floats or bytes in one row of input.
    #[inline]
    pub fn inputs(&self) -> usize {
        let each = if self.input.has_pixels() { size_of::<f32>() } else { 1 };
        size(&[self.input.size(), self.frames]).saturating_add(each * self.extra)
    }

    /// How many of a row's values are no pixels.
    #[inline]
    pub fn numbers(&self) -> usize {
        size(&[self.input.numbers(), self.frames]).saturating_add(self.extra)
    }

    /// Those of a row of bytes.
    pub fn numbers_in<'a>(&self, row: &'a [u8]) -> impl Iterator<Item = f32> + use<'a> {
        let (input, (frames, extra)) = (self.input, row.split_at(self.frames * self.input.size()));
        let frames = frames.chunks_exact(input.size());
        frames.flat_map(move |frame| input.numbers_in(frame)).chain(le_floats(extra))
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
        let trunks = heads
            .chunk_by(|_, next| matches!(next.operation, Operation::Head { shared: true, .. }));
        trunks
            .map(|heads| Trunk { layers: self.chain(heads[0].source), heads: heads.to_vec() })
            .collect()
    }

    /// The layer `top`, its source and so on, the lowest first.
    pub fn chain(&self, top: Option<usize>) -> Vec<&Layer> {
        let indices = std::iter::successors(top, |&index| self.layers[index].source);
        let mut layers: Vec<&Layer> = indices.map(|index| &self.layers[index]).collect();
        layers.reverse();
        layers
    }

    pub fn constants(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().filter(|layer| matches!(layer.operation, Operation::Constant { .. }))
    }

    /// The units of each trunk's LSTM, if they have one.
    pub fn memory(&self) -> Option<usize> {
        self.layers.iter().find_map(|layer| match layer.operation {
            Operation::Lstm { units } => Some(units),
            _ => None,
        })
    }
}
