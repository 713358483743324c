//! Elementary functions and activations on vectors.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use fearless_simd::prelude::*;

use super::simd::{Isa, vectorized};

/// `(2^f - 1) / f` on [-0.5, 0.5], highest power first: a minimax fit of the relative error of `2^f`.
#[expect(clippy::approx_constant, reason = "the fit is better than with ln 2 itself")]
const POWER_OF_TWO: [f32; 5] = [0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147];
/// Adding 1.5 * 2^23 rounds to a whole number, which lands in the low bits; 127 is f32's bias.
const ROUNDER: f32 = 12_582_912.0 + 127.0;

/// `2^(x factor)` as `(2^fraction, 2^whole)`, for an exponent from -127 (which gives 0) to 127.
#[inline(always)]
fn split_power<I: Isa>(isa: I, x: I::Vector, factor: f32) -> (I::Vector, I::Vector) {
    let factor = isa.splat(factor);
    let rounded = x.mul_add(factor, isa.splat(ROUNDER));
    let fraction = x.mul_sub(factor, rounded - ROUNDER);
    let [c5, c4, c3, c2, c1] = POWER_OF_TWO;
    let power = (isa.splat(c5).mul_add(fraction, isa.splat(c4)))
        .mul_add(fraction, isa.splat(c3))
        .mul_add(fraction, isa.splat(c2))
        .mul_add(fraction, isa.splat(c1))
        .mul_add(fraction, isa.splat(1.0));
    (power, I::Vector::from_bits(rounded.to_bits() << 23))
}

/// The relative error is below `3e-7 + 1e-7 |x|`. It is exactly 0 below -88, and stops growing at 88.
#[inline(always)]
pub(super) fn exp<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let (power, scale) = split_power(isa, isa.splat(88.0).min(isa.splat(-88.0).max(x)), LOG2_E);
    power * scale
}

/// The absolute error is below 3e-7, and `tanh(0)` is exactly 0.
#[inline(always)]
pub(super) fn tanh<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let (power, scale) =
        split_power(isa, isa.splat(10.0).min(isa.splat(-10.0).max(x)), 2.0 * LOG2_E);
    let one = isa.splat(1.0);
    one - isa.splat(2.0) / power.mul_add(scale, one)
}

/// The absolute error is below 2e-7.
#[inline(always)]
pub(super) fn sigmoid<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    // Beyond 40 it is 0 or 1 anyway, and products of it could be subnormal.
    let (power, scale) = split_power(isa, isa.splat(40.0).min(isa.splat(-40.0).max(x)), -LOG2_E);
    isa.splat(1.0) / power.mul_add(scale, isa.splat(1.0))
}

/// For 0 and for normal, positive numbers. The relative error is below 2e-7.
#[inline(always)]
pub(super) fn sqrt<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    if !I::SLOW_ROOT {
        return x.sqrt();
    }
    // Halving and negating the exponent gives 1 / sqrt(x) to 3.5%. Then one step of third order.
    let offset = isa.splat(f32::from_bits(0x5f37_59df)).to_bits();
    let rough = I::Vector::from_bits(offset - (x.to_bits() >> 1));
    let miss = (-(x * rough)).mul_add(rough, isa.splat(1.0));
    let inverse = (rough * miss).mul_add(miss.mul_add(isa.splat(0.375), isa.splat(0.5)), rough);
    // And one of Newton's, on the root itself.
    let root = x * inverse;
    (-root).mul_add(root, x).mul_add(inverse * 0.5, root)
}

/// For normal, positive numbers the error is below `2e-7 (1 + |ln x|)`. Zero, negative numbers and
/// what is not finite give what the standard library does.
#[inline(always)]
pub(super) fn ln<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    // x = 2^n m, with m from sqrt(1/2) to sqrt(2); then ln m = 2 atanh((m - 1) / (m + 1)).
    let (zero, one) = (isa.splat(0.0), isa.splat(1.0).to_bits());
    let biased = (x.to_bits() + one - isa.splat(FRAC_1_SQRT_2).to_bits()) >> 23;
    let m = I::Vector::from_bits(x.to_bits() + one - (biased << 23));
    let two_to_23 = isa.splat(8_388_608.0);
    let n = I::Vector::from_bits(biased | two_to_23.to_bits()) - (two_to_23 + 127.0);
    let s = (m - 1.0) / (m + 1.0);
    let square = s * s;
    let series = (isa.splat(2.0 / 7.0).mul_add(square, isa.splat(2.0 / 5.0)))
        .mul_add(square, isa.splat(2.0 / 3.0))
        .mul_add(square, isa.splat(2.0));
    let log = x.simd_lt(isa.splat(f32::INFINITY)).select(n.mul_add(isa.splat(LN_2), s * series), x);
    let otherwise = x.simd_eq(zero).select(isa.splat(f32::NEG_INFINITY), isa.splat(f32::NAN));
    x.simd_gt(zero).select(log, otherwise)
}

/// The absolute error is below 3e-7 up to 10,000.
#[inline(always)]
pub(super) fn sin<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    /// They add up to π, and whole multiples of the first two are exact.
    const PARTS: [f32; 3] = [3.140625, 2029.0 / 2097152.0, 1.509958e-7];
    let half_turns = (x * FRAC_1_PI).round_ties_even();
    let mut rest = x;
    for part in PARTS {
        rest = half_turns.mul_add(isa.splat(-part), rest);
    }
    let (square, mut series) = (rest * rest, isa.splat(-1.0 / 39_916_800.0));
    for factorial in [362_880.0f32, -5040.0, 120.0, -6.0, 1.0] {
        series = series.mul_add(square, isa.splat(factorial.recip()));
    }
    let is_odd = (half_turns * 0.5).floor().mul_add(isa.splat(-2.0), half_turns);
    rest * series * is_odd.mul_add(isa.splat(-2.0), isa.splat(1.0))
}

/// `1 - erf |x|` and `exp(-x²)`, by formula 7.1.26 of Abramowitz and Stegun. The absolute error is below 1e-6.
#[inline(always)]
fn erf_tail<I: Isa>(isa: I, x: I::Vector) -> (I::Vector, I::Vector) {
    let t = isa.splat(1.0) / x.abs().mul_add(isa.splat(0.3275911), isa.splat(1.0));
    let mut series = isa.splat(1.0614054);
    for coefficient in [-1.4531521, 1.4214138, -0.28449672, 0.2548296] {
        series = series.mul_add(t, isa.splat(coefficient));
    }
    // Further out, products of it could be subnormal.
    let (power, scale) = split_power(isa, isa.splat(40.0).min(x * x), -LOG2_E);
    (series * t * (power * scale), power * scale)
}

#[inline(always)]
pub(super) fn erf<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    (isa.splat(1.0) - erf_tail(isa, x).0).copysign(x)
}

/// `values` must be whole vectors.
pub(super) fn tanh_in_place<I: Isa>(isa: I, values: &mut [f32]) {
    vectorized!(isa, {
        // Four chains abreast: a single one is too long for the CPU to overlap with the next.
        let mut fours = values.chunks_exact_mut(4 * I::LANES);
        for four in &mut fours {
            let a = tanh(isa, isa.load(four, 0));
            let b = tanh(isa, isa.load(four, I::LANES));
            let c = tanh(isa, isa.load(four, 2 * I::LANES));
            let d = tanh(isa, isa.load(four, 3 * I::LANES));
            isa.store(four, 0, a);
            isa.store(four, I::LANES, b);
            isa.store(four, 2 * I::LANES, c);
            isa.store(four, 3 * I::LANES, d);
        }
        for one in fours.into_remainder().chunks_exact_mut(I::LANES) {
            isa.store(one, 0, tanh(isa, isa.load(one, 0)));
        }
    });
}

/// `x` above zero and `exp(x) - 1` below, with its derivative. Both must be whole vectors.
pub(super) fn elu_in_place<I: Isa>(isa: I, values: &mut [f32], derivatives: &mut [f32]) {
    vectorized!(isa, {
        let zero = isa.splat(0.0);
        for (value, out) in
            values.chunks_exact_mut(I::LANES).zip(derivatives.chunks_exact_mut(I::LANES))
        {
            let x = isa.load(value, 0);
            let power = exp(isa, isa.splat(-40.0).max(zero.min(x)));
            isa.store(value, 0, x.simd_gt(zero).select(x, power - 1.0));
            isa.store(out, 0, power);
        }
    });
}

/// The same for `x sigmoid(x)`.
pub(super) fn silu_in_place<I: Isa>(isa: I, values: &mut [f32], derivatives: &mut [f32]) {
    vectorized!(isa, {
        for (value, out) in
            values.chunks_exact_mut(I::LANES).zip(derivatives.chunks_exact_mut(I::LANES))
        {
            let x = isa.load(value, 0);
            let share = sigmoid(isa, x);
            let y = x * share;
            isa.store(value, 0, y);
            isa.store(out, 0, y.mul_add(isa.splat(1.0) - share, share));
        }
    });
}

/// The same for GELU.
pub(super) fn gelu_in_place<I: Isa>(isa: I, values: &mut [f32], derivatives: &mut [f32]) {
    vectorized!(isa, {
        let (half, peak) = (isa.splat(0.5), 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
        for (value, out) in
            values.chunks_exact_mut(I::LANES).zip(derivatives.chunks_exact_mut(I::LANES))
        {
            let x = isa.load(value, 0);
            let (tail, bell) = erf_tail(isa, x * FRAC_1_SQRT_2);
            let share = half + (-tail).mul_add(half, half).copysign(x);
            isa.store(value, 0, x * share);
            isa.store(out, 0, (x * peak).mul_add(bell, share));
        }
    });
}
