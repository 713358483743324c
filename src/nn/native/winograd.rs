//! A 3x3 convolution of stride 1 by Winograd's method (Lavin and Gray, 2016), which takes 25 products
//! for a patch of nine outputs where the plain way takes 81.
//!
//! A patch is `Aᵀ (G w Gᵀ ⊙ Bᵀ x B) A`. Summed over the channels, each of the 25 entries of that `⊙` is a
//! matrix product, with a row for each patch. The way back is the same with each step transposed.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::buffer::{Buffer, LINE, Shape, padded, stride};
use super::linear::accumulate;
use super::narrow::transpose;
use super::product::{Finish, Product, Start, Strided, multiply};
use super::simd::{Isa, vectorized};
use crate::nn::graph::op;
use crate::nn::graph::places::Window;

// For the points 0, 1, -1, 2 and infinity.
const B_T: [[f32; 5]; 5] = [
    [2.0, -1.0, -2.0, 1.0, 0.0],
    [0.0, -2.0, -1.0, 1.0, 0.0],
    [0.0, 2.0, -3.0, 1.0, 0.0],
    [0.0, -1.0, 0.0, 1.0, 0.0],
    [0.0, 2.0, -1.0, -2.0, 1.0],
];
const G: [[f32; 3]; 5] = [
    [0.5, 0.0, 0.0],
    [-0.5, -0.5, -0.5],
    [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
    [1.0 / 6.0, 1.0 / 3.0, 2.0 / 3.0],
    [0.0, 0.0, 1.0],
];
const A_T: [[f32; 5]; 3] =
    [[1.0, 1.0, 1.0, 1.0, 0.0], [0.0, 1.0, -1.0, 2.0, 0.0], [0.0, 1.0, 1.0, 4.0, 1.0]];

const ENTRIES: usize = 25;
/// So many patches go through together, and stay in the second-level cache.
const TOGETHER: usize = 48;
/// With fewer channels, the transforms would cost more than they save.
const LEAST_CHANNELS: usize = 12;
/// The offset of a place that is off the image.
const NOWHERE: usize = usize::MAX / 2;

/// Where each place of a square lies in a sample.
type Square<const N: usize> = [[usize; N]; N];

#[derive(Clone)]
pub(super) struct Winograd {
    channels: usize,
    filters: usize,
    /// Floats in one sample's input and output.
    sizes: [usize; 2],
    /// The inputs and the outputs of each patch of a sample.
    patches: Vec<(Square<5>, Square<3>)>,
    /// These have a matrix for each entry: the weights, their transposes, and their gradient.
    weights: Buffer,
    transposed: Buffer,
    gradient: Buffer,
    /// And these a row for each patch as well.
    inputs: Buffer,
    outputs: Buffer,
}

/// The distance between the matrices of two entries. It is an odd number of lines, as a row's stride is.
fn step(rows: usize, width: usize) -> usize {
    (rows * stride(width)) | LINE
}

fn square<const N: usize>(
    [channels, height, width]: op::Shape,
    [top, left]: [usize; 2],
    padding: [usize; 2],
) -> Square<N> {
    let at = |down: usize, right: usize| {
        let row = (top + down).checked_sub(padding[0]).filter(|&row| row < height)?;
        let column = (left + right).checked_sub(padding[1]).filter(|&column| column < width)?;
        Some((row * width + column) * stride(channels))
    };
    std::array::from_fn(|down| std::array::from_fn(|right| at(down, right).unwrap_or(NOWHERE)))
}

/// `M x Mᵀ`, where `$entry` gives an entry of `M`, and `$x` one of `x`. `$put` takes each of the result.
/// It is a macro so that the zeros and ones of `M` are sure to cost nothing.
macro_rules! transform {
    ($isa:ident, $from:literal => $to:literal, |$r:ident, $c:ident| $entry:expr, |$i:ident, $j:ident| $x:expr, |$y:ident| $put:expr) => {{
        macro_rules! along {
            ($r_value:expr, $vectors:expr) => {{
                let (mut sum, mut is_first, $r) = ($isa.splat(0.0), true, $r_value);
                for $c in 0..$from {
                    let (factor, term): (f32, I::Vector) = ($entry, $vectors[$c]);
                    sum = match (factor, is_first) {
                        (0.0, _) => sum,
                        (1.0, true) => term,
                        (_, true) => term * factor,
                        (1.0, false) => sum + term,
                        (-1.0, false) => sum - term,
                        _ => term.mul_add($isa.splat(factor), sum),
                    };
                    is_first &= factor == 0.0;
                }
                sum
            }};
        }
        let mut half = [[$isa.splat(0.0); $from]; $to];
        for $j in 0..$from {
            let mut column = [$isa.splat(0.0); $from];
            for $i in 0..$from {
                column[$i] = $x;
            }
            for row in 0..$to {
                half[row][$j] = along!(row, column);
            }
        }
        for $i in 0..$to {
            for $j in 0..$to {
                let $y = along!($j, half[$i]);
                $put;
            }
        }
    }};
}

/// Zeros, if that is off the image.
#[inline(always)]
fn load_or_zeros<I: Isa>(isa: I, values: &[f32], at: usize) -> I::Vector {
    match values.get(at..at + I::LANES) {
        Some(vector) => isa.load(vector, 0),
        None => isa.splat(0.0),
    }
}

impl Winograd {
    /// If it pays.
    pub fn new([input, output]: [op::Shape; 2], window: Window) -> Option<Self> {
        let corners = |side: usize| (0..side).step_by(3);
        let corners =
            corners(output[1]).flat_map(|top| corners(output[2]).map(move |left| [top, left]));
        let saves_a_third = 3 * ENTRIES * corners.clone().count() <= 2 * 9 * output[1] * output[2];
        let fits = (window.kernel, window.stride) == ([3; 2], [1; 2]) && input[0] >= LEAST_CHANNELS;
        let (weights, transposed, gradient, inputs, outputs) = Default::default();
        (fits && saves_a_third).then(|| Self {
            channels: input[0],
            filters: output[0],
            sizes: [input, output]
                .map(|[channels, height, width]| height * width * stride(channels)),
            patches: corners
                .map(|at| (square(input, at, window.padding), square(output, at, [0; 2])))
                .collect(),
            weights,
            transposed,
            gradient,
            inputs,
            outputs,
        })
    }

    /// Those of [`weights`](Self::weights), [`inputs`](Self::inputs) and [`outputs`](Self::outputs).
    fn steps(&self) -> [usize; 3] {
        [
            step(padded(self.channels), self.filters),
            step(TOGETHER, self.channels),
            step(TOGETHER, self.filters),
        ]
    }

    /// Runs of the patches of so many samples, of about equal length.
    fn runs(&self, samples: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = samples * self.patches.len();
        let length = count.div_ceil(count.div_ceil(TOGETHER)).next_multiple_of(6);
        (0..count).step_by(length).map(move |first| first..count.min(first + length))
    }

    /// From a padded row of filters for each tap.
    pub fn set_weights<I: Isa>(&mut self, isa: I, weights: &[f32]) {
        let (&Self { channels, filters, .. }, [step, ..]) = (&*self, self.steps());
        let to = self.weights.grow(ENTRIES * step);
        vectorized!(isa, {
            for channel in 0..channels {
                for first in (0..filters).step_by(I::LANES) {
                    transform!(isa, 3 => 5, |r, c| G[r][c],
                        |i, j| isa.load(weights, ((3 * i + j) * channels + channel) * padded(filters) + first),
                        |u| isa.store(to, (5 * i + j) * step + channel * stride(filters) + first, u));
                }
            }
        });
    }

    /// Of the weights that have been set, for passing a gradient down.
    pub fn transpose<I: Isa>(&mut self, isa: I) {
        let (shape, [from, ..]) =
            (Shape { rows: self.channels, width: self.filters }, self.steps());
        let to = step(padded(self.filters), self.channels);
        let pairs =
            self.weights.chunks(from).zip(self.transposed.grow(ENTRIES * to).chunks_mut(to));
        pairs.for_each(|(from, to)| transpose(isa, from, shape, to));
    }

    #[inline(never)]
    fn read_inputs<I: Isa>(&mut self, isa: I, x: &[f32], run: Range<usize>) {
        let (&Self { channels, sizes: [size, _], .. }, [_, step, _]) = (&*self, self.steps());
        let (patches, to) = (&self.patches, self.inputs.grow(ENTRIES * step));
        vectorized!(isa, {
            for (row, patch) in run.enumerate() {
                let (x, (at, _)) =
                    (&x[patch / patches.len() * size..], &patches[patch % patches.len()]);
                for first in (0..channels).step_by(I::LANES) {
                    let to = &mut to[row * stride(channels) + first..];
                    transform!(isa, 5 => 5, |r, c| B_T[r][c], |i, j| load_or_zeros(isa, x, at[i][j] + first),
                        |v| isa.store(to, (5 * i + j) * step, v));
                }
            }
        });
    }

    pub fn forward<I: Isa>(
        &mut self,
        isa: I,
        (x, samples): (&[f32], usize),
        (bias, relu): (&[f32], bool),
        out: &mut [f32],
    ) {
        let (&Self { channels, filters, sizes: [_, size], .. }, [each, from, to]) =
            (&*self, self.steps());
        for run in self.runs(samples) {
            self.read_inputs(isa, x, run.clone());
            let shape = Shape { rows: run.len(), width: filters };
            let factors = self.inputs.chunks(from).zip(self.weights.chunks(each));
            for ((a, b), c) in factors.zip(self.outputs.grow(ENTRIES * to).chunks_mut(to)) {
                let (a, start, finish) =
                    (Strided::rows(a, stride(channels)), Start::Zero, Finish::Nothing);
                multiply(isa, &Product { a, b, depth: channels, shape, start, finish }, c);
            }
            let (patches, sums, out) = (&self.patches, &self.outputs[..], &mut *out);
            vectorized!(isa, {
                let least = isa.splat(if relu { 0.0 } else { f32::NEG_INFINITY });
                for (row, patch) in run.enumerate() {
                    let (out, (_, at)) =
                        (&mut out[patch / patches.len() * size..], &patches[patch % patches.len()]);
                    for first in (0..filters).step_by(I::LANES) {
                        let (sums, bias) =
                            (&sums[row * stride(filters) + first..], isa.load(bias, first));
                        transform!(isa, 5 => 3, |r, c| A_T[r][c], |i, j| isa.load(sums, (5 * i + j) * to),
                            |y| if at[i][j] != NOWHERE { isa.store(out, at[i][j] + first, least.max(y + bias)) });
                    }
                }
            });
        }
    }

    /// Gives any `dx` the gradient at the inputs `x`, and adds that of the weights to any `gradient`.
    pub fn backward<I: Isa>(
        &mut self,
        isa: I,
        (x, samples): (&[f32], usize),
        dy: &[f32],
        (mut dx, gradient): (Option<&mut [f32]>, Option<&mut [f32]>),
    ) {
        let (&Self { channels, filters, .. }, [each, from, to]) = (&*self, self.steps());
        dx.iter_mut().for_each(|dx| dx[..samples * self.sizes[0]].fill(0.0));
        for run in self.runs(samples) {
            self.read_deltas(isa, dy, run.clone());
            if gradient.is_some() {
                self.read_inputs(isa, x, run.clone());
                let factors = self.inputs.chunks(from).zip(self.outputs.chunks(to));
                for ((a, b), c) in factors.zip(self.gradient.grow(ENTRIES * each).chunks_mut(each))
                {
                    let (a, shape) = (
                        Strided::rows(a, stride(channels)).transposed(),
                        Shape { rows: channels, width: filters },
                    );
                    accumulate(isa, a, b, run.len(), shape, (c, run.start == 0));
                }
            }
            let Some(dx) = &mut dx else { continue };
            let shape = Shape { rows: run.len(), width: channels };
            let factors = self
                .outputs
                .chunks(to)
                .zip(self.transposed.chunks(step(padded(filters), channels)));
            for ((a, b), c) in factors.zip(self.inputs.grow(ENTRIES * from).chunks_mut(from)) {
                let (a, start, finish) =
                    (Strided::rows(a, stride(filters)), Start::Zero, Finish::Nothing);
                multiply(isa, &Product { a, b, depth: filters, shape, start, finish }, c);
            }
            self.add_to_inputs(isa, run, dx);
        }
        let (Some(gradient), sums) = (gradient, &self.gradient[..]) else { return };
        vectorized!(isa, {
            for channel in 0..channels {
                for first in (0..filters).step_by(I::LANES) {
                    transform!(isa, 5 => 3, |r, c| G[c][r],
                    |i, j| isa.load(sums, (5 * i + j) * each + channel * stride(filters) + first),
                    |term| {
                        let at = ((3 * i + j) * channels + channel) * padded(filters) + first;
                        isa.store(gradient, at, isa.load(gradient, at) + term)
                    });
                }
            }
        });
    }

    #[inline(never)]
    fn read_deltas<I: Isa>(&mut self, isa: I, dy: &[f32], run: Range<usize>) {
        let (&Self { filters, sizes: [_, size], .. }, [.., step]) = (&*self, self.steps());
        let (patches, to) = (&self.patches, self.outputs.grow(ENTRIES * step));
        vectorized!(isa, {
            for (row, patch) in run.enumerate() {
                let (dy, (_, at)) =
                    (&dy[patch / patches.len() * size..], &patches[patch % patches.len()]);
                for first in (0..filters).step_by(I::LANES) {
                    let to = &mut to[row * stride(filters) + first..];
                    transform!(isa, 3 => 5, |r, c| A_T[c][r], |i, j| load_or_zeros(isa, dy, at[i][j] + first),
                        |m| isa.store(to, (5 * i + j) * step, m));
                }
            }
        });
    }

    #[inline(never)]
    fn add_to_inputs<I: Isa>(&self, isa: I, run: Range<usize>, dx: &mut [f32]) {
        let (&Self { channels, sizes: [size, _], .. }, [_, step, _]) = (self, self.steps());
        let (patches, from) = (&self.patches, &self.inputs[..]);
        vectorized!(isa, {
            for (row, patch) in run.enumerate() {
                let (dx, (at, _)) =
                    (&mut dx[patch / patches.len() * size..], &patches[patch % patches.len()]);
                for first in (0..channels).step_by(I::LANES) {
                    let from = &from[row * stride(channels) + first..];
                    transform!(isa, 5 => 5, |r, c| B_T[c][r], |i, j| isa.load(from, (5 * i + j) * step),
                    |term| if let Some(sum) = dx.get_mut(at[i][j] + first..at[i][j] + first + I::LANES) {
                        isa.store(sum, 0, isa.load(sum, 0) + term)
                    });
                }
            }
        });
    }
}
