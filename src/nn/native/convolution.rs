//! A convolution, as blocked products that read the image where it lies.
//!
//! Its outputs lie by sample, row, column and filter, with the filters padded. The first of a
//! network reads bytes, which it turns into floats a few samples at a time.

use fearless_simd::prelude::*;

use super::blocked::{Engine, Gathered, Into, Offsets, Panels, multiply};
use super::buffer::{Buffer, LINE, Parameters, padded};
use super::layout::Layout;
use super::pixels::Reader;
use super::simd::{Isa, vectorized};
use crate::nn::graph::op::Shape;
use crate::nn::graph::{FrameStack, TensorInfo};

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
    kernel: usize,
    /// Floats in one sample's input, and in one row and one pixel of it.
    steps: [usize; 3],
    /// Where in a sample's input each output's window starts, and each tap lies from there.
    windows: Vec<usize>,
    taps: Vec<usize>,
    /// For the first layer: its image, where each frame of that is in a sample's bytes, and room for
    /// floats.
    image: usize,
    frames: Vec<std::ops::Range<usize>>,
    pixels: Buffer,
    /// In panels: a row for each filter, with a column for each float of a window. With its version.
    transposed: (Buffer, u64),
}

impl Convolution {
    /// It reads an `image` of a frame stack, or else another convolution's outputs.
    pub fn new(
        [[channels, height, width], [filters, rows, columns]]: [Shape; 2],
        [kernel, stride]: [usize; 2],
        image: Option<(&FrameStack, usize)>,
        tensors: &[TensorInfo],
        layout: &mut Layout,
        engine: Engine,
    ) -> Self {
        // An input is some planes, each with some channels side by side.
        let (mut planes, mut pixel, mut frames) = (1, padded(channels), vec![]);
        if let Some((frame_stack, image)) = image {
            let (image, step) = (frame_stack.images[image], frame_stack.space.size());
            let size = image.size() / image.frames;
            let starts = (0..frame_stack.frames * image.frames)
                .map(|at| at / image.frames * step + image.start + at % image.frames * size);
            frames = starts.map(|start| start..start + size).collect();
            planes = if image.channels_first { channels } else { frames.len() };
            pixel = channels / planes;
        }
        let (side_by_side, area) = (channels / planes, kernel * kernel);
        let at = |plane, down: usize, right| ((plane * height + down) * width + right) * pixel;
        let tap = |tap: usize| {
            let (plane, place) = (tap / side_by_side / area, tap / side_by_side % area);
            at(plane, place / kernel, place % kernel) + tap % side_by_side
        };
        let window = |place: usize| at(0, place / columns * stride, place % columns * stride);

        let row = padded(filters);
        let weight = layout.reserve(channels * area * row);
        let by_channel = [(planes, area * side_by_side * row), (side_by_side, row)];
        let sides = [&[(filters, 1)], &by_channel[..], &[(area, side_by_side * row)]].concat();
        layout.place(&tensors[0], weight, &sides);
        Self {
            engine,
            weight,
            bias: layout.add(&tensors[1]),
            filters,
            kernel,
            steps: [planes * height * width * pixel, width * pixel, pixel],
            windows: (0..rows * columns).map(window).collect(),
            taps: (0..channels * area).map(tap).collect(),
            image: image.map_or(0, |(_, index)| index),
            frames,
            pixels: Buffer::default(),
            transposed: Default::default(),
        }
    }

    /// Floats in one sample's outputs.
    fn size(&self) -> usize {
        self.windows.len() * padded(self.filters)
    }

    /// Runs of samples, as their first and their number.
    fn groups(&self, rows: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let group = GROUP.div_ceil(self.steps[0].max(self.size()));
        (0..rows).step_by(group).map(move |first| (first, group.min(rows - first)))
    }

    /// Readies the pixels of a group, if it is the first layer.
    fn load<'a, I: Isa>(
        &mut self,
        isa: I,
        x: &Input<impl Fn(usize) -> &'a [u8]>,
        (first, count): (usize, usize),
    ) {
        let Input::Pixels(readers, row) = x else { return };
        let mut to = self.pixels.grow(count * self.steps[0]).chunks_exact_mut(self.frames[0].len());
        let (reader, frames) = (&readers[self.image], &self.frames);
        vectorized!(isa, {
            for bytes in (first..first + count).map(row) {
                for (frame, to) in frames.iter().zip(&mut to) {
                    reader.read(&bytes[frame.clone()], to);
                }
            }
        });
    }

    /// A row for each output of a group that has been loaded, and a column for each tap.
    fn patches<'a, Row>(
        &'a self,
        x: &Input<'a, Row>,
        (first, count): (usize, usize),
    ) -> Gathered<'a> {
        let values =
            if let Input::Floats(x) = x { &x[first * self.steps[0]..] } else { &self.pixels };
        let depth = Offsets { table: &self.taps, period: 0, count: self.taps.len() };
        Gathered { values, rows: self.windows_of(count), depth }
    }

    fn windows_of(&self, samples: usize) -> Offsets<'_> {
        Offsets { table: &self.windows, period: self.steps[0], count: samples * self.windows.len() }
    }

    pub fn forward<'a, I: Isa>(
        &mut self,
        (isa, parameters): (I, &Parameters),
        (x, rows): (&Input<impl Fn(usize) -> &'a [u8]>, usize),
        relu: bool,
        outputs: &mut [f32],
    ) {
        let (row, size) = (padded(self.filters), self.size());
        let weights = Panels::rows(&parameters[self.weight..], row, row);
        let into = Into::Biased { bias: &parameters[self.bias..], relu };
        for group @ (first, _) in self.groups(rows) {
            self.load(isa, x, group);
            let patches = self.patches(x, group);
            let c = (&mut outputs[first * size..], Offsets::every(row, patches.rows.count));
            multiply(self.engine, (patches, weights), into, c);
        }
    }

    pub fn backward<'a, I: Isa>(
        &mut self,
        (isa, parameters): (I, &Parameters),
        (x, rows): (&Input<impl Fn(usize) -> &'a [u8]>, usize),
        Backward { dy, relu, mut dx, mut gradient }: Backward,
    ) {
        let (row, size, step) = (padded(self.filters), self.size(), self.steps[0]);
        if dx.is_some() && parameters.is_newer_than(&mut self.transposed.1) {
            self.transpose(&parameters[self.weight..]);
        }
        for group @ (first, count) in self.groups(rows) {
            let deltas = &mut dy[first * size..][..count * size];
            let bias = gradient.as_mut().map(|gradient| &mut gradient[self.bias..][..row]);
            through_relu(isa, relu.map(|outputs| &outputs[first * size..]), deltas, (bias, row));
            if let Some(gradient) = &mut gradient {
                self.load(isa, x, group);
                let factors = (self.patches(x, group).transposed(), Panels::rows(deltas, row, row));
                let c = (&mut gradient[self.weight..], Offsets::every(row, self.taps.len()));
                multiply(self.engine, factors, Into::Sum, c);
            }
            if let Some(dx) = &mut dx {
                self.pass_down(deltas, count, &mut dx[first * step..][..count * step]);
            }
        }
    }

    fn transpose(&mut self, weights: &[f32]) {
        let (filters, pixel, area) = (self.filters, self.steps[2], self.kernel * self.kernel);
        let (to, channels) =
            (self.transposed.0.grow(area * pixel * filters), self.taps.len() / area);
        for (tap, row) in weights.chunks(padded(filters)).take(self.taps.len()).enumerate() {
            let column = tap / channels * pixel + tap % channels;
            let to = to[column / LINE * filters * LINE + column % LINE..].iter_mut().step_by(LINE);
            to.zip(&row[..filters]).for_each(|(to, &weight)| *to = weight);
        }
    }

    /// Each row of a window is one run of floats, so a product can add to it in place.
    fn pass_down(&self, deltas: &[f32], samples: usize, below: &mut [f32]) {
        let (windows, columns) = (self.windows_of(samples), self.kernel * self.steps[2]);
        let a = Gathered::rows(deltas, padded(self.filters), windows.count, self.filters);
        below.fill(0.0);
        for down in 0..self.kernel {
            let values = &self.transposed.0[down * columns * self.filters..];
            let b = Panels { values, depth_step: LINE, panel_step: self.filters * LINE, columns };
            let c = (&mut below[down * self.steps[1]..], windows);
            multiply(self.engine, (a, b), Into::Overlapping, c);
        }
    }
}

/// Clears the deltas at which any `outputs` are zero, and then adds each row of `width` to any `sums`.
fn through_relu<I: Isa>(
    isa: I,
    outputs: Option<&[f32]>,
    deltas: &mut [f32],
    (mut sums, width): (Option<&mut [f32]>, usize),
) {
    vectorized!(isa, {
        let zero = isa.splat(0.0);
        for (row, deltas) in deltas.chunks_exact_mut(width).enumerate() {
            if let Some(outputs) = outputs {
                let outputs = outputs[row * width..].chunks_exact(I::LANES);
                for (delta, output) in deltas.chunks_exact_mut(I::LANES).zip(outputs) {
                    isa.store(
                        delta,
                        0,
                        isa.load(output, 0).simd_gt(zero).select(isa.load(delta, 0), zero),
                    );
                }
            }
            if let Some(sums) = &mut sums {
                for (sum, delta) in
                    sums.chunks_exact_mut(I::LANES).zip(deltas.chunks_exact(I::LANES))
                {
                    isa.store(sum, 0, isa.load(delta, 0) + isa.load(sum, 0));
                }
            }
        }
    });
}
