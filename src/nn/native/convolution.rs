//! A convolution with ReLU, as blocked products that read the image where it lies.
//!
//! Its outputs lie by sample, row, column and filter, with the filters padded. The first of a
//! network reads bytes, which it turns into floats a few samples at a time.

use fearless_simd::prelude::*;

use super::blocked::{Engine, Gathered, Into, Offsets, Panels, multiply};
use super::buffer::{Buffer, LINE, Parameters, padded};
use super::chain::{Builder, Samples};
use super::product::Strided;
use super::simd::{Isa, vectorized};
use crate::nn::{Layer, Operation};

/// The samples that go through together have about this many inputs, and so stay in cache.
const GROUP: usize = 32 * 1024;

pub(super) struct Convolution {
    engine: Engine,
    /// Offsets into the parameters. The weights are a padded row of filters for each tap.
    weight: usize,
    bias: usize,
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
    outputs: Buffer,
    /// In panels: a row for each filter, with a column for each float of a window. With its version.
    transposed: (Buffer, u64),
}

impl Convolution {
    pub fn new(layer: &Layer, builder: &mut Builder) -> Self {
        let Operation::Convolution { filters, kernel, stride, image } = layer.operation else {
            unreachable!("the caller has looked");
        };
        let (architecture, [channels, height, width]) = (builder.architecture, layer.input);
        // An input is some planes, each with some channels side by side.
        let (mut planes, mut pixel, mut frames) = (1, padded(channels), vec![]);
        if layer.source.is_none() {
            let (image, step) = (architecture.images[image], architecture.input.size());
            let size = image.size() / image.frames;
            let starts = (0..architecture.frames * image.frames)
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
        let [_, rows, columns] = layer.output;
        let window = |place: usize| at(0, place / columns * stride, place % columns * stride);

        let (row, layout) = (padded(filters), &mut builder.layout);
        let weight = layout.reserve(channels * area * row);
        let by_channel = [(planes, area * side_by_side * row), (side_by_side, row)];
        let sides = [&[(filters, 1)], &by_channel[..], &[(area, side_by_side * row)]].concat();
        layout.place(&layer.tensors[0], weight, &sides);
        Self {
            engine: builder.engines.exact,
            weight,
            bias: layout.add(&layer.tensors[1]),
            filters,
            kernel,
            steps: [planes * height * width * pixel, width * pixel, pixel],
            windows: (0..rows * columns).map(window).collect(),
            taps: (0..channels * area).map(tap).collect(),
            image,
            frames,
            pixels: Buffer::default(),
            outputs: Buffer::default(),
            transposed: Default::default(),
        }
    }

    /// Floats in one sample's outputs.
    fn size(&self) -> usize {
        self.windows.len() * padded(self.filters)
    }

    pub fn outputs(&self) -> Strided<'_> {
        Strided::rows(&self.outputs, self.size())
    }

    /// Runs of samples, as their first and their number.
    fn groups(&self, rows: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let group = GROUP.div_ceil(self.steps[0].max(self.size()));
        (0..rows).step_by(group).map(move |first| (first, group.min(rows - first)))
    }

    /// Readies the pixels of a group, if it is the first layer.
    fn load<I: Isa>(&mut self, isa: I, samples: &Samples, (first, count): (usize, usize)) {
        let Some(size) = self.frames.first().map(ExactSizeIterator::len) else { return };
        let mut to = self.pixels.grow(count * self.steps[0]).chunks_exact_mut(size);
        let (rows, frames) = (samples.bytes_from(first).take(count), &self.frames);
        let reader = &samples.readers[self.image];
        vectorized!(isa, {
            for row in rows {
                for (frame, to) in frames.iter().zip(&mut to) {
                    reader.read(&row[frame.clone()], to);
                }
            }
        });
    }

    /// A row for each output of a group that has been loaded, and a column for each tap.
    fn patches<'a>(&'a self, x: &'a [f32], (first, count): (usize, usize)) -> Gathered<'a> {
        let values =
            if self.frames.is_empty() { &x[first * self.steps[0]..] } else { &self.pixels };
        let depth = Offsets { table: &self.taps, period: 0, count: self.taps.len() };
        Gathered { values, rows: self.windows_of(count), depth }
    }

    fn windows_of(&self, samples: usize) -> Offsets<'_> {
        Offsets { table: &self.windows, period: self.steps[0], count: samples * self.windows.len() }
    }

    pub fn forward<I: Isa>(
        &mut self,
        (isa, parameters): (I, &Parameters),
        x: &[f32],
        samples: &Samples,
    ) {
        let (row, size, mut outputs) =
            (padded(self.filters), self.size(), std::mem::take(&mut self.outputs));
        outputs.grow(samples.rows * size);
        let weights = Panels::rows(&parameters[self.weight..], row, row);
        let into = Into::Biased { bias: &parameters[self.bias..], relu: true };
        for group @ (first, _) in self.groups(samples.rows) {
            self.load(isa, samples, group);
            let patches = self.patches(x, group);
            let c = (&mut outputs[first * size..], Offsets::every(row, patches.rows.count));
            multiply(self.engine, (patches, weights), into, c);
        }
        self.outputs = outputs;
    }

    /// From the `deltas` at its outputs, adds to the gradient and, unless it is the first layer,
    /// fills `below` with those at its inputs.
    pub fn backward<I: Isa>(
        &mut self,
        (isa, parameters): (I, &Parameters),
        (x, samples): (&[f32], &Samples),
        [deltas, below]: [&mut Buffer; 2],
        gradient: &mut [f32],
    ) {
        let (row, size, passes_down) = (padded(self.filters), self.size(), self.frames.is_empty());
        if passes_down && parameters.is_newer_than(&mut self.transposed.1) {
            self.transpose(&parameters[self.weight..]);
        }
        for group @ (first, count) in self.groups(samples.rows) {
            let (deltas, outputs) = (&mut deltas[first * size..][..count * size], &self.outputs);
            through_relu(isa, &outputs[first * size..], deltas, &mut gradient[self.bias..][..row]);
            self.load(isa, samples, group);
            let factors = (self.patches(x, group).transposed(), Panels::rows(deltas, row, row));
            let c = (&mut gradient[self.weight..], Offsets::every(row, self.taps.len()));
            multiply(self.engine, factors, Into::Sum, c);
            if passes_down {
                let own = &mut below.grow((first + count) * self.steps[0])[first * self.steps[0]..];
                self.pass_down(deltas, count, own);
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

/// Clears the deltas whose `outputs` are zero, and adds each row that is left to `sums`.
fn through_relu<I: Isa>(isa: I, outputs: &[f32], deltas: &mut [f32], sums: &mut [f32]) {
    vectorized!(isa, {
        let (zero, width) = (isa.splat(0.0), sums.len());
        for (outputs, deltas) in outputs.chunks_exact(width).zip(deltas.chunks_exact_mut(width)) {
            let each = outputs.chunks_exact(I::LANES).zip(deltas.chunks_exact_mut(I::LANES));
            for ((output, delta), sum) in each.zip(sums.chunks_exact_mut(I::LANES)) {
                let kept = isa.load(output, 0).simd_gt(zero).select(isa.load(delta, 0), zero);
                isa.store(delta, 0, kept);
                isa.store(sum, 0, kept + isa.load(sum, 0));
            }
        }
    });
}
