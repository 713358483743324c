//! Layers that each read the one before, forward and backward over the samples of a pass.

use std::ops::Range;

use super::blocked::Engine;
use super::buffer::{Buffer, Parameters, Shape, padded, stride};
use super::convolution::Convolution;
use super::dense::Dense;
use super::engines::Engines;
use super::layout::Layout;
use super::linear::Linear;
use super::lstm::Lstm;
use super::narrow::project;
use super::pixels::Reader;
use super::product::{Finish, Strided};
use super::simd::Isa;
use crate::nn::{Architecture, Columns, Layer, Operation};

/// What a pass runs on.
#[derive(Clone, Copy)]
pub(super) struct Samples<'a> {
    pub rows: usize,
    /// Padded, unless no backward pass follows and the first layer can do without.
    pub numbers: Strided<'a>,
    /// The rows as they were given, if they have images.
    pub bytes: &'a [u8],
    pub readers: &'a [Reader],
    /// For an LSTM: as [`Memory`](crate::nn::Memory) has them, with this trunk's state alone.
    pub widths: &'a [usize],
    pub starts: &'a [bool],
    pub state: &'a [f32],
}

impl Samples<'_> {
    pub fn bytes_from(&self, first: usize) -> impl Iterator<Item = &[u8]> {
        self.bytes.chunks_exact(self.bytes.len() / self.rows).skip(first)
    }
}

/// Room for the deltas at one layer's outputs, and at the outputs of the one below.
pub(super) type Deltas = [Buffer; 2];

/// The input's numbers that slopes are wanted at, and the sums of those.
pub(super) type InputSlopes<'a> = (Range<usize>, &'a mut Columns);

/// Gives layers their places among the parameters.
pub(super) struct Builder<'a> {
    pub architecture: &'a Architecture,
    pub layout: Layout,
    pub engines: Engines,
}

impl Builder<'_> {
    /// A layer's first tensor, whose rows are `parts` of `width` columns. Several are each padded.
    pub fn input_weights(&mut self, layer: &Layer, (parts, width): (usize, usize)) -> Linear {
        let below = layer.source.map(|source| &self.architecture.layers[source].operation);
        let reads_image = matches!(below, Some(Operation::Convolution { .. }));
        let ([channels, rows, columns], tensor) = (layer.input, &layer.tensors[0]);
        let inputs = if reads_image { rows * columns * padded(channels) } else { channels };
        let shape = Shape { rows: inputs, width: (parts - 1) * padded(width) + width };
        // Rows of zeros become the padding of the transpose.
        let reserved = if below.is_some() { padded(inputs) } else { inputs };
        let (offset, step) = (self.layout.reserve(reserved * shape.stride()), shape.stride());
        let by_input = [(channels, step), (rows * columns, padded(channels) * step)];
        self.layout.place(
            tensor,
            offset,
            &[by_input, [(parts, padded(width)), (width, 1)]].concat(),
        );
        let needed: Option<Engine> = reads_image.then_some(self.engines.exact);
        Linear::new(shape, offset, self.engines.for_matrix(shape).or(needed))
    }
}

enum Stage {
    Convolution(Convolution),
    Dense(Dense),
    Lstm(Lstm),
    Join(Join),
}

impl Stage {
    #[inline(always)]
    fn outputs(&self) -> Strided<'_> {
        match self {
            Self::Convolution(own) => own.outputs(),
            Self::Dense(own) => own.outputs(),
            Self::Lstm(own) => own.outputs(),
            Self::Join(own) => Strided::rows(&own.outputs, stride(own.width)),
        }
    }

    fn finish(&self) -> Finish<'_> {
        if let Self::Dense(own) = self { own.finish() } else { Finish::Nothing }
    }
}

pub(super) struct Chain {
    stages: Vec<Stage>,
}

impl Chain {
    pub fn new(layers: &[&Layer], builder: &mut Builder) -> Self {
        let mut stages = vec![];
        for layer in layers {
            let stage = match (&layer.operation, stages.last_mut()) {
                (Operation::Convolution { .. }, _) => {
                    Stage::Convolution(Convolution::new(layer, builder))
                }
                (Operation::Dense { activation, .. }, _) => {
                    Stage::Dense(Dense::new(layer, *activation, builder))
                }
                (Operation::Lstm { .. }, _) => Stage::Lstm(Lstm::new(layer, builder)),
                (Operation::Join { tops, numbers }, _) => {
                    Stage::Join(Join::new(tops, numbers, builder))
                }
                (Operation::Norm, Some(Stage::Dense(dense))) => {
                    dense.add_norm(layer, builder);
                    continue;
                }
                (other, _) => unreachable!("no trunk has {other:?} there"),
            };
            stages.push(stage);
        }
        Self { stages }
    }

    pub fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }

    pub fn lstm(&self) -> Option<&Lstm> {
        self.stages
            .iter()
            .find_map(|stage| if let Stage::Lstm(own) = stage { Some(own) } else { None })
    }

    pub fn outputs<'a>(&'a self, samples: &Samples<'a>) -> Strided<'a> {
        self.stages.last().map_or(samples.numbers, Stage::outputs)
    }

    /// What has to be done to the deltas at its outputs before [`backward`](Self::backward).
    pub fn finish(&self) -> Finish<'_> {
        self.stages.last().map_or(Finish::Nothing, Stage::finish)
    }

    #[inline(always)]
    pub fn forward<I: Isa>(&mut self, on: (I, &Parameters), samples: &Samples) {
        let mut x = samples.numbers;
        for stage in &mut self.stages {
            match stage {
                Stage::Convolution(own) => own.forward(on, x.values, samples),
                Stage::Dense(own) => own.forward(on, (x, samples.rows)),
                Stage::Lstm(own) => own.forward(on, x, samples),
                Stage::Join(own) => own.forward(on, samples),
            }
            x = stage.outputs();
        }
    }

    /// From the first of `deltas`, adds to any gradient and to the slopes at the input.
    pub fn backward<I: Isa>(
        &mut self,
        on @ (isa, parameters): (I, &Parameters),
        samples: &Samples,
        [deltas, below]: &mut Deltas,
        mut gradient: Option<&mut [f32]>,
        (wanted, slopes): InputSlopes,
    ) {
        let (rows, mut stages) = (samples.rows, &mut self.stages[..]);
        while let Some((stage, lower)) = stages.split_last_mut() {
            let x = lower.last().map_or(samples.numbers, Stage::outputs);
            let gradient = gradient.as_deref_mut();
            let passing = match stage {
                Stage::Join(own) => {
                    return own.backward(on, samples, deltas, gradient, (wanted, slopes));
                }
                Stage::Convolution(own) => {
                    let Some(gradient) = gradient else { return };
                    own.backward(on, (x.values, samples), [deltas, below], gradient);
                    None
                }
                Stage::Dense(own) => {
                    own.backward(on, (x, rows), deltas, gradient);
                    Some((&mut own.linear, &**deltas))
                }
                Stage::Lstm(own) => {
                    own.backward(on, (x, samples), deltas, gradient);
                    Some((&mut own.linear, &*own.gate_deltas))
                }
            };
            match (passing, lower.last()) {
                (None, _) => {}
                (_, Some(Stage::Join(own))) if own.towers.is_empty() && wanted.is_empty() => return,
                (Some((linear, deltas)), Some(next)) => {
                    let to = (below.grow(rows * x.row_step), x.row_step);
                    linear.pass_down(on, (deltas, rows), next.finish(), to);
                }
                (Some((linear, deltas)), None) => {
                    let (shape, own) = (Shape { rows, ..linear.shape }, below.grow(rows));
                    for (column, index) in wanted.clone().enumerate() {
                        // An input's weights are a row, as a head's are for an output.
                        let weights = &parameters[linear.offset + index * shape.stride()..];
                        project(isa, deltas, shape, weights, &[0.0], (own, 0));
                        let sums = slopes.column_mut(column).iter_mut();
                        sums.zip(&*own).for_each(|(sum, slope)| *sum += slope);
                    }
                }
            }
            std::mem::swap(deltas, below);
            stages = lower;
        }
    }
}

/// The outputs of some chains, and then some of the input's numbers, side by side.
struct Join {
    /// Each with its width.
    towers: Vec<(Chain, usize)>,
    numbers: Vec<Range<usize>>,
    width: usize,
    outputs: Buffer,
    deltas: Deltas,
}

impl Join {
    fn new(tops: &[usize], numbers: &[Range<usize>], builder: &mut Builder) -> Self {
        let all = builder.architecture;
        let tower =
            |&top: &usize| (Chain::new(&all.chain(Some(top)), builder), all.layers[top].output[0]);
        let towers: Vec<_> = tops.iter().map(tower).collect();
        let widths = towers.iter().map(|(_, width)| *width).chain(numbers.iter().map(Range::len));
        let (outputs, deltas) = Default::default();
        Self { width: widths.sum(), towers, numbers: numbers.into(), outputs, deltas }
    }

    #[inline(never)]
    fn forward<I: Isa>(&mut self, on: (I, &Parameters), samples: &Samples) {
        self.towers.iter_mut().for_each(|(tower, _)| tower.forward(on, samples));
        let towers = self.towers.iter().map(|(tower, width)| (tower.outputs(samples), 0..*width));
        let parts = towers.chain(self.numbers.iter().map(|own| (samples.numbers, own.clone())));
        let (step, mut first) = (stride(self.width), 0);
        let outputs = self.outputs.grow(samples.rows * step);
        for (from, columns) in parts {
            for (to, from) in outputs.chunks_exact_mut(step).zip(from.values.chunks(from.row_step))
            {
                to[first..][..columns.len()].copy_from_slice(&from[columns.clone()]);
            }
            first += columns.len();
        }
    }

    fn backward<I: Isa>(
        &mut self,
        on: (I, &Parameters),
        samples: &Samples,
        deltas: &[f32],
        mut gradient: Option<&mut [f32]>,
        (wanted, slopes): InputSlopes,
    ) {
        let (rows, mut first) = (deltas.chunks(stride(self.width)).take(samples.rows), 0);
        for (tower, width) in &mut self.towers {
            if let Some(gradient) = &mut gradient {
                let shape = Shape { rows: samples.rows, width: *width };
                let own = self.deltas[0].grow(shape.rows * shape.stride());
                for (to, from) in own.chunks_exact_mut(shape.stride()).zip(rows.clone()) {
                    to[..*width].copy_from_slice(&from[first..][..*width]);
                    to[*width..].fill(0.0);
                }
                tower.finish().apply(on.0, shape, own);
                tower.backward(on, samples, &mut self.deltas, Some(gradient), (0..0, slopes));
            }
            first += *width;
        }
        let numbers = (first..).zip(self.numbers.iter().cloned().flatten());
        for (column, index) in numbers.filter(|(_, index)| wanted.contains(index)) {
            let sums = slopes.column_mut(index - wanted.start).iter_mut();
            sums.zip(rows.clone()).for_each(|(sum, row)| *sum += row[column]);
        }
    }
}
