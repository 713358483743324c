//! Pooling, a vector of channels at a time.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::super::buffer::stride;
use super::super::matrix::Matrix;
use super::super::simd::{Isa, vectorized};
use super::Rows;
use crate::nn::graph::op::Shape;
use crate::nn::graph::places::{Reduction, Window};

/// What of one side of the input the window at this place lies on.
#[inline(always)]
fn span(window: Window, input: Shape, axis: usize, at: usize) -> Range<usize> {
    let (first, padding) = (at * window.stride[axis], window.padding[axis]);
    first.saturating_sub(padding)..input[1 + axis].min(first + window.kernel[axis] - padding)
}

/// Evaluates `$body` for each vector of one sample's outputs. `$at` is its offset, and the macro
/// `$taps` goes through the offsets of its inputs.
macro_rules! each_output {
    ($window:ident, $input:ident, |$at:ident, $taps:ident| $body:block) => {{
        let ([_, rows, columns], pixel) = ($window.output(0, $input), stride($input[0]));
        for row in 0..rows {
            let down = span($window, $input, 0, row);
            for column in 0..columns {
                let (across, mut channel) = (span($window, $input, 1, column), 0);
                while channel < $input[0] {
                    let $at = (row * columns + column) * pixel + channel;
                    macro_rules! $taps {
                        (|$tap:ident| $work:block) => {
                            for y in down.clone() {
                                for x in across.clone() {
                                    let $tap = (y * $input[2] + x) * pixel + channel;
                                    $work
                                }
                            }
                        };
                    }
                    $body
                    channel += I::LANES;
                }
            }
        }
    }};
}

pub(super) fn forward<I: Isa>(
    isa: I,
    (reduction, window, input): (Reduction, Window, Shape),
    x: Rows,
    (out, to): (&mut [f32], Matrix),
) {
    vectorized!(isa, {
        for (sample, out) in out.chunks_exact_mut(to.step).enumerate() {
            let x = x.of(sample);
            each_output!(window, input, |at, taps| {
                let (mut largest, mut total) = (isa.splat(f32::NEG_INFINITY), isa.splat(0.0));
                taps!(|tap| {
                    largest = largest.max(isa.load(x, tap));
                    total += isa.load(x, tap);
                });
                // Only the sum is sure to keep a NaN.
                let largest = total.simd_eq(total).select(largest, total);
                isa.store(out, at, if reduction == Reduction::Max { largest } else { total });
            });
        }
    });
}

pub(super) fn backward<I: Isa>(
    isa: I,
    (reduction, window, input): (Reduction, Window, Shape),
    [dy, x, y]: [Rows; 3],
    (out, to): (&mut [f32], Matrix),
) {
    vectorized!(isa, {
        let zero = isa.splat(0.0);
        for (sample, dx) in out.chunks_exact_mut(to.step).enumerate() {
            let (dy, x, y) = (dy.of(sample), x.of(sample), y.of(sample));
            dx.fill(0.0);
            each_output!(window, input, |at, taps| {
                let (mut left, largest) = (isa.load(dy, at), isa.load(y, at));
                taps!(|tap| {
                    let mut share = left;
                    if reduction == Reduction::Max {
                        let has_it = isa.load(x, tap).simd_eq(largest);
                        (share, left) = (has_it.select(left, zero), has_it.select(zero, left));
                    }
                    isa.store(dx, tap, isa.load(dx, tap) + share);
                });
            });
        }
    });
}
