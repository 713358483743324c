//! A convolution, as blocked products that read the image where it lies.
//!
//! Its outputs lie by sample, row, column and filter, with the filters padded. The first of a
//! network reads bytes, which it turns into floats a few samples at a time.

use fearless_simd::prelude::*;

use super::blocked::{Engine, Gathered, Into, Offsets, Panels, multiply};
use super::buffer::{self, Buffer, LINE, Parameters, padded, stride};
use super::layout::Layout;
use super::narrow::add_rows;
use super::patches::{Patches, Planes};
use super::pixels::{Frames, Reader};
use super::simd::{Isa, vectorized};
use super::winograd::Winograd;
use crate::nn::graph::TensorInfo;
use crate::nn::graph::op::Shape;
use crate::nn::graph::places::Window;

/// The samples that go through together have about this many inputs, and so stay in cache.
const GROUP: usize = 32 * 1024;

pub(super) enum Input<'a, Row> {
    Floats(&'a [f32]),
    /// A reader for each image, and what gives a sample's frame stack.
    Pixels(&'a [Reader], Row),
}

/// What a backward pass reads and writes.
pub(super) struct Backward<'a> {
    /// The gradient at its outputs; or at these outputs of a ReLU after it, and then it is overwritten.
    pub dy: &'a mut [f32],
    pub relu: Option<&'a [f32]>,
    /// For the gradient at its input.
    pub dx: Option<&'a mut [f32]>,
    /// Its network's, to add to.
    pub gradient: Option<&'a mut [f32]>,
}

#[derive(Clone)]
pub(super) struct Convolution {
    engine: Engine,
    /// Offsets into the parameters. The weights are a padded row of filters for each tap.
    pub weight: usize,
    pub bias: usize,
    filters: usize,
    kernel: [usize; 2],
    patches: Patches,
    /// For one that reads bytes.
    pub frames: Option<Frames>,
    /// Room for a group's pixels, or for the gradient at its padded input.
    scratch: Buffer,
    /// In panels: a row for each filter, with a column for each float of a window.
    transposed: Buffer,
    /// For one that is computed in that way instead.
    winograd: Option<Winograd>,
    /// Those of the parameters that its copies for going forward and backward were made from.
    versions: [u64; 2],
}

/// Those of a matrix.
fn planes_of([channels, height, width]: Shape) -> Planes {
    Planes { count: 1, height, width, channels, pixel: stride(channels) }
}

impl Convolution {
    /// It reads some `frames`, or else a matrix. Its weights are yet to be [placed](Self::place).
    pub fn new(
        [input, output]: [Shape; 2],
        window: Window,
        frames: Option<Frames>,
        engine: Engine,
    ) -> Self {
        let planes = frames.as_ref().map_or(planes_of(input), |frames| frames.planes);
        let winograd = Winograd::new([input, output], window).filter(|_| frames.is_none());
        let (patches, (weight, bias, scratch, transposed, versions)) =
            (Patches::new(planes, window), Default::default());
        let (filters, kernel) = (output[0], window.kernel);
        Self {
            engine,
            weight,
            bias,
            filters,
            kernel,
            patches,
            frames,
            scratch,
            transposed,
            winograd,
            versions,
        }
    }

    /// Gives the offsets of its weights and its bias.
    pub fn place(&self, tensors: &[TensorInfo], layout: &mut Layout) -> (usize, usize) {
        let (Planes { count, channels, .. }, row) = (self.patches.planes, padded(self.filters));
        let (weight, area) =
            (layout.reserve(self.patches.taps.len() * row), self.kernel[0] * self.kernel[1]);
        let sides = [
            (self.filters, 1),
            (count, area * channels * row),
            (channels, row),
            (area, channels * row),
        ];
        layout.place(&tensors[0], weight, &sides);
        (weight, layout.add(&tensors[1]))
    }

    /// Floats in one sample's outputs.
    fn size(&self) -> usize {
        self.patches.windows.len() * stride(self.filters)
    }

    /// Runs of samples, as their first and their number.
    fn groups(&self, rows: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let group = GROUP.div_ceil(self.patches.planes.size().max(self.size()));
        (0..rows).step_by(group).map(move |first| (first, group.min(rows - first)))
    }

    /// A row for each output of a group, and a column for each tap.
    fn patches<'s, 'a: 's, I: Isa>(
        &'s mut self,
        isa: I,
        x: &Input<'a, impl Fn(usize) -> &'a [u8]>,
        (first, count): (usize, usize),
    ) -> Gathered<'s> {
        let size = self.patches.planes.size();
        let values = match x {
            Input::Floats(x) => &x[first * size..],
            Input::Pixels(readers, row) => {
                let (frames, to) = (
                    self.frames.as_ref().expect("it reads bytes"),
                    self.scratch.grow(count * size),
                );
                frames.read(isa, readers, (first..first + count).map(row), to);
                to
            }
        };
        self.patches.of(values, count)
    }

    pub fn forward<'a, I: Isa>(
        &mut self,
        (isa, parameters): (I, &Parameters),
        (x, rows): (&Input<'a, impl Fn(usize) -> &'a [u8]>, usize),
        relu: bool,
        outputs: &mut [f32],
    ) {
        let (engine, row, step, size) =
            (self.engine, padded(self.filters), stride(self.filters), self.size());
        if let (Some(winograd), Input::Floats(x)) = (&mut self.winograd, x) {
            if parameters.is_newer_than(&mut self.versions[0]) {
                winograd.set_weights(isa, &parameters[self.weight..]);
            }
            return winograd.forward(isa, (x, rows), (&parameters[self.bias..], relu), outputs);
        }
        let weights = Panels::rows(&parameters[self.weight..], row, row);
        let into = Into::Biased { bias: &parameters[self.bias..], relu };
        for group @ (first, _) in self.groups(rows) {
            let patches = self.patches(isa, x, group);
            let c = (&mut outputs[first * size..], Offsets::every(step, patches.rows.count));
            multiply(engine, (patches, weights), into, c);
        }
    }

    pub fn backward<'a, I: Isa>(
        &mut self,
        (isa, parameters): (I, &Parameters),
        (x, rows): (&Input<'a, impl Fn(usize) -> &'a [u8]>, usize),
        Backward { dy, relu, mut dx, mut gradient }: Backward,
    ) {
        let (engine, row, step, size) =
            (self.engine, padded(self.filters), stride(self.filters), self.size());
        let (is_stale, bias) =
            (dx.is_some() && parameters.is_newer_than(&mut self.versions[1]), self.bias);
        let begin = |first: usize, deltas: &mut [f32], gradient: &mut Option<&mut [f32]>| {
            relu.into_iter()
                .for_each(|outputs| through_relu(isa, &outputs[first * size..], deltas));
            let shape = buffer::Shape { rows: deltas.len() / step, width: row };
            gradient
                .iter_mut()
                .for_each(|gradient| add_rows(isa, deltas, shape, &mut gradient[bias..]));
        };
        if let (Some(winograd), Input::Floats(x)) = (&mut self.winograd, x) {
            if parameters.is_newer_than(&mut self.versions[0]) {
                winograd.set_weights(isa, &parameters[self.weight..]);
            }
            if is_stale {
                winograd.transpose(isa);
            }
            begin(0, &mut dy[..rows * size], &mut gradient);
            return winograd.backward(
                isa,
                (x, rows),
                dy,
                (dx, gradient.map(|all| &mut all[self.weight..])),
            );
        }
        if is_stale {
            self.transpose(&parameters[self.weight..]);
        }
        for group @ (first, count) in self.groups(rows) {
            let deltas = &mut dy[first * size..][..count * size];
            begin(first, deltas, &mut gradient);
            if let Some(gradient) = &mut gradient {
                let c =
                    (&mut gradient[self.weight..], Offsets::every(row, self.patches.taps.len()));
                let factors =
                    (self.patches(isa, x, group).transposed(), Panels::rows(deltas, step, row));
                multiply(engine, factors, Into::Sum, c);
            }
            if let Some(dx) = &mut dx {
                let each = self.patches.planes.size();
                self.pass_down(deltas, count, &mut dx[first * each..][..count * each]);
            }
        }
    }

    fn transpose(&mut self, weights: &[f32]) {
        let (Planes { channels, pixel, .. }, filters) = (self.patches.planes, self.filters);
        let area = self.kernel[0] * self.kernel[1];
        let to = self.transposed.grow(area * pixel * filters);
        for (tap, row) in weights.chunks(padded(filters)).take(area * channels).enumerate() {
            let column = tap / channels * pixel + tap % channels;
            let to = to[column / LINE * filters * LINE + column % LINE..].iter_mut().step_by(LINE);
            to.zip(&row[..filters]).for_each(|(to, &weight)| *to = weight);
        }
    }

    /// Each row of a window is one run of floats, so a product can add to it in place.
    fn pass_down(&mut self, deltas: &[f32], samples: usize, below: &mut [f32]) {
        let Self { engine, filters, kernel, .. } = *self;
        let Planes { pixel, width, .. } = self.patches.bordered;
        let (patches, columns) = (&self.patches, kernel[1] * pixel);
        let (windows, size) = (patches.windows_of(samples), samples * patches.bordered.size());
        let a = Gathered::rows(deltas, stride(filters), windows.count, filters);
        let sums = if patches.has_padding() { self.scratch.grow(size) } else { &mut *below };
        sums.fill(0.0);
        for down in 0..kernel[0] {
            let values = &self.transposed[down * columns * filters..];
            let b = Panels { values, depth_step: LINE, panel_step: filters * LINE, columns };
            multiply(
                engine,
                (a, b),
                Into::Overlapping,
                (&mut sums[down * width * pixel..], windows),
            );
        }
        if patches.has_padding() {
            let (length, starts) = patches.rows(samples);
            for (row, start) in below.chunks_exact_mut(length).zip(starts) {
                row.copy_from_slice(&self.scratch[start..][..length]);
            }
        }
    }
}

/// Clears the deltas at which its `outputs` are zero.
fn through_relu<I: Isa>(isa: I, outputs: &[f32], deltas: &mut [f32]) {
    vectorized!(isa, {
        let zero = isa.splat(0.0);
        for (delta, output) in deltas.chunks_exact_mut(I::LANES).zip(outputs.chunks_exact(I::LANES))
        {
            isa.store(delta, 0, isa.load(output, 0).simd_gt(zero).select(isa.load(delta, 0), zero));
        }
    });
}
