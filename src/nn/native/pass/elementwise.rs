//! Elementwise operations and softmax on matrices. They write no padding but zeros.

use fearless_simd::prelude::*;

use super::super::buffer::LINE;
use super::super::lanewise::{self, Function, Operands};
use super::super::math::exp;
use super::super::matrix::Matrix;
use super::super::simd::{Isa, vectorized};
use super::Rows;
use crate::nn::graph::op::Binary;

const LANE_NUMBERS: [f32; LINE] =
    [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0];
/// Smaller shares of a softmax become zeros, since products of them could be subnormal and slow.
const LEAST_EXPONENT: f32 = -50.0;

#[derive(Clone, Copy)]
pub(in super::super) enum Rule {
    Function(Function),
    Binary(Binary),
    Select,
}

impl Rule {
    /// An operand whose step is 1 has one number for each sample. Any other lies as the result does.
    pub(super) fn apply<'a, I: Isa>(
        self,
        isa: I,
        x: &impl Fn(usize) -> Rows<'a>,
        (out, to): (&mut [f32], Matrix),
    ) {
        match self {
            Self::Function(function) => lanewise::function(isa, function, On([0].map(x), out, to)),
            Self::Binary(op) => lanewise::binary(isa, op, On([0, 1].map(x), out, to)),
            Self::Select => lanewise::select(isa, On([0, 1, 2].map(x), out, to)),
        }
    }
}

struct On<'a, 'b, const N: usize>([Rows<'a>; N], &'b mut [f32], Matrix);

impl<I: Isa, const N: usize> Operands<I, N> for On<'_, '_, N> {
    #[inline(never)]
    fn map(self, isa: I, rule: impl Fn([I::Vector; N]) -> I::Vector) {
        let On(operands, out, to) = self;
        let place = to.by_place(1);
        // Places that have no padding make one long run.
        let (places, width, step) = match place.width == place.stride() {
            true => (1, to.step, to.step),
            false => (place.rows, place.width, place.stride()),
        };
        let (whole, extent) =
            (width / I::LANES * I::LANES, (places - 1) * step + width.next_multiple_of(I::LANES));
        assert!(extent <= to.step);
        vectorized!(isa, {
            let is_real = isa.load(&LANE_NUMBERS, 0).simd_lt(isa.splat((width - whole) as f32));
            let mut repeated = [[0.0; LINE]; N];
            for (sample, out) in out.chunks_exact_mut(to.step).enumerate() {
                // Each offset is masked, so that a repeated number is read from the same line throughout.
                let mut from = [(std::ptr::null(), 0); N];
                for ((from, line), operand) in from.iter_mut().zip(&mut repeated).zip(operands) {
                    *from = if operand.step == 1 {
                        *line = [operand.values[sample]; LINE];
                        (line.as_ptr(), 0)
                    } else {
                        (operand.of(sample)[..extent].as_ptr(), usize::MAX)
                    };
                }
                macro_rules! result_at {
                    ($at:expr) => {{
                        let mut vectors = [isa.splat(0.0); N];
                        for (vector, (values, mask)) in vectors.iter_mut().zip(from) {
                            *vector = isa.read(values.add($at & mask));
                        }
                        rule(vectors)
                    }};
                }
                for first in (0..places).map(|place| place * step) {
                    // SAFETY: every vector ends within `extent`, which `out` and the operands have.
                    unsafe {
                        let mut at = first;
                        while at < first + whole {
                            isa.write(out.as_mut_ptr().add(at), result_at!(at));
                            at += I::LANES;
                        }
                        if whole < width {
                            let rest = is_real.select(result_at!(at), isa.splat(0.0));
                            isa.write(out.as_mut_ptr().add(at), rest);
                        }
                    }
                }
            }
        });
    }
}

pub(super) fn softmax<I: Isa>(isa: I, x: Rows, (out, to): (&mut [f32], Matrix)) {
    let place = to.by_place(1);
    let (step, vectors) = (place.stride(), place.width.div_ceil(I::LANES));
    vectorized!(isa, {
        let (zero, least, lanes) =
            (isa.splat(0.0), isa.splat(f32::MIN), isa.load(&LANE_NUMBERS, 0));
        macro_rules! is_real {
            ($at:expr) => {
                lanes.simd_lt(isa.splat((place.width - $at) as f32))
            };
        }
        let starts = (0..vectors).map(|vector| vector * I::LANES);
        // A pass of its own for each stage: places then overlap in the CPU's pipeline.
        for (x, out) in x.values.chunks_exact(step).zip(out.chunks_exact_mut(step)) {
            let mut largest = least;
            for at in starts.clone() {
                largest = largest.max(is_real!(at).select(isa.load(x, at), least));
            }
            let largest = largest.reduce_max().max(f32::MIN);
            for at in starts.clone() {
                isa.store(out, at, is_real!(at).select(isa.load(x, at) - largest, least));
            }
        }
        for out in out.chunks_exact_mut(step) {
            for at in starts.clone() {
                let shifted = isa.load(out, at);
                let is_tiny = shifted.simd_lt(isa.splat(LEAST_EXPONENT));
                isa.store(out, at, is_tiny.select(zero, exp(isa, is_tiny.select(zero, shifted))));
            }
        }
        for out in out.chunks_exact_mut(step) {
            let mut total = zero;
            for at in starts.clone() {
                total += isa.load(out, at);
            }
            let share = total.reduce_sum().max(0.5).recip();
            for at in starts.clone() {
                isa.store(out, at, isa.load(out, at) * share);
            }
        }
    });
}
