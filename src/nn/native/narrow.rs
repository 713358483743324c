//! Kernels for what the tiled product handles badly: heads with a few outputs, sums, transposes.

use fearless_simd::prelude::*;

use super::buffer::{LINE, Shape, padded, stride};
use super::simd::{Isa, vectorized};

/// `out[row] = bias + x[row] · weights`, with a row of weights that is as wide as `x`'s.
#[inline(always)]
pub(super) fn project<I: Isa>(
    isa: I,
    x: &[f32],
    shape: Shape,
    (weights, bias): (&[f32], f32),
    out: &mut [f32],
) {
    let (weights, stride) = (&weights[..shape.columns()], shape.stride());
    assert!(x.len() >= shape.rows * stride);
    let mut vectors = out[..shape.rows].chunks_exact_mut(I::LANES);
    let mut from = x.as_ptr();
    // SAFETY: `from` advances over `shape.rows` rows in all, which the assertion covers.
    unsafe {
        for vector in &mut vectors {
            let mut sums = [isa.splat(0.0); LINE];
            multiply_rows(isa, &mut from, stride, weights, &mut sums[..I::LANES]);
            isa.store(vector, 0, sum_each::<I>(sums) + bias);
        }
        let (fours, rest) = vectors.into_remainder().as_chunks_mut::<4>();
        let (twos, ones) = rest.as_chunks_mut::<2>();
        dots(isa, &mut from, stride, weights, bias, fours);
        dots(isa, &mut from, stride, weights, bias, twos);
        dots(isa, &mut from, stride, weights, bias, ones.as_chunks_mut::<1>().0);
    }
}

/// A lane for the sum of each of the first `LANES` vectors. It adds in the order of `reduce_sum`, so
/// that a row's bits do not depend on its place.
#[inline(always)]
fn sum_each<I: Isa>(mut vectors: [I::Vector; LINE]) -> I::Vector {
    for half in [8, 4] {
        for i in 0..if half < I::LANES { half } else { 0 } {
            let (low, high) = vectors[i].interleave(vectors[i + half]);
            vectors[i] = low + high;
        }
    }
    let ((a, b), (c, d)) = (vectors[0].interleave(vectors[2]), vectors[1].interleave(vectors[3]));
    let ((first, second), (third, fourth)) = (a.interleave(c), b.interleave(d));
    (first + second) + (third + fourth)
}

/// Adds the products of a row and `weights` to each of `sums`, and moves `from` past those rows.
///
/// # Safety
/// `from` must point to so many rows, `stride` apart and as long as `weights`.
#[inline(always)]
unsafe fn multiply_rows<I: Isa>(
    isa: I,
    from: &mut *const f32,
    stride: usize,
    weights: &[f32],
    sums: &mut [I::Vector],
) {
    for (index, weight) in weights.chunks_exact(I::LANES).enumerate() {
        let weight = isa.load(weight, 0);
        for (row, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *sum = unsafe { isa.read(from.add(row * stride + index * I::LANES)) }
                .mul_add(weight, *sum);
        }
    }
    *from = from.wrapping_add(sums.len() * stride);
}

/// # Safety
/// `from` must point to a row, `stride` apart and as long as `weights`, for each number in `out`.
#[inline(always)]
unsafe fn dots<I: Isa, const R: usize>(
    isa: I,
    from: &mut *const f32,
    stride: usize,
    weights: &[f32],
    bias: f32,
    out: &mut [[f32; R]],
) {
    for group in out {
        let mut sums = [isa.splat(0.0); R];
        // SAFETY: the caller's promise.
        unsafe { multiply_rows(isa, from, stride, weights, &mut sums) };
        for (result, sum) in group.iter_mut().zip(&sums) {
            *result = sum.reduce_sum() + bias;
        }
    }
}

/// Adds each row of `deltas` to `sums`.
pub(super) fn add_rows<I: Isa>(isa: I, deltas: &[f32], shape: Shape, sums: &mut [f32]) {
    let sums = &mut sums[..shape.columns()];
    vectorized!(isa, {
        let done = add_strips::<I, 8>(isa, (deltas, shape), 0, sums);
        let done = add_strips::<I, 4>(isa, (deltas, shape), done, sums);
        add_strips::<I, 1>(isa, (deltas, shape), done, sums);
    });
}

/// Does as many strips of `V` vectors as there are from `column` on, and gives the column after them.
#[inline(always)]
fn add_strips<I: Isa, const V: usize>(
    isa: I,
    (deltas, shape): (&[f32], Shape),
    mut column: usize,
    sums: &mut [f32],
) -> usize {
    while let Some(strip) = sums.get_mut(column..column + V * I::LANES) {
        let mut totals = [isa.splat(0.0); V];
        for (v, total) in totals.iter_mut().enumerate() {
            *total = isa.load(strip, v * I::LANES);
        }
        for row in 0..shape.rows {
            let strip = &deltas[row * shape.stride() + column..][..V * I::LANES];
            for (v, total) in totals.iter_mut().enumerate() {
                *total += isa.load(strip, v * I::LANES);
            }
        }
        for (v, total) in totals.into_iter().enumerate() {
            isa.store(strip, v * I::LANES, total);
        }
        column += V * I::LANES;
    }
    column
}

pub(super) fn sum<I: Isa>(isa: I, values: &[f32]) -> f32 {
    vectorized!(isa, {
        let (mut total, mut vectors) = (isa.splat(0.0), values.chunks_exact(I::LANES));
        for vector in &mut vectors {
            total += isa.load(vector, 0);
        }
        total.reduce_sum() + vectors.remainder().iter().sum::<f32>()
    })
}

/// `to[column][row] = from[row][column]`, for a `from` of `shape`. Both have as many rows as the
/// other's padded width.
pub(super) fn transpose<I: Isa>(isa: I, from: &[f32], shape: Shape, to: &mut [f32]) {
    let sides = (padded(shape.rows), shape.columns());
    transpose_lines(isa, (from, shape.stride()), sides, (to, stride(shape.rows)));
}

/// [`transpose`] with any strides, of so many `rows` and `columns`. Those are whole cache lines.
pub(super) fn transpose_lines<I: Isa>(
    isa: I,
    (from, from_stride): (&[f32], usize),
    (rows, columns): (usize, usize),
    (to, to_stride): (&mut [f32], usize),
) {
    assert!((rows | columns) % LINE == 0 && columns <= from_stride && rows <= to_stride);
    assert!(from.len() >= rows * from_stride && to.len() >= columns * to_stride);
    let (from, to) = (from.as_ptr(), to.as_mut_ptr());
    // SAFETY: squares lie within `rows` and `columns`, which are within the strides; see above.
    vectorized!(isa, unsafe {
        // A cache line of rows at a time, so that each line of `to` is written whole.
        for band in (0..rows).step_by(LINE) {
            for column in (0..columns).step_by(I::LANES) {
                for row in (band..band + LINE).step_by(I::LANES) {
                    let mut square = [isa.splat(0.0); LINE];
                    for (i, line) in square[..I::LANES].iter_mut().enumerate() {
                        *line = isa.read(from.add((row + i) * from_stride + column));
                    }
                    // Each perfect shuffle moves one bit of the row's number into the column's.
                    for _ in 0..I::LANES.ilog2() {
                        let before = square;
                        for i in 0..I::LANES / 2 {
                            (square[2 * i], square[2 * i + 1]) =
                                before[i].interleave(before[i + I::LANES / 2]);
                        }
                    }
                    for (i, line) in square[..I::LANES].iter().enumerate() {
                        isa.write(to.add((column + i) * to_stride + row), *line);
                    }
                }
            }
        }
    });
}
