//! Kernels for what the tiled product handles badly: heads with a few outputs, sums, transposes.

use fearless_simd::prelude::*;

use super::buffer::{LINE, Shape, padded, stride};
use super::product::Strided;
use super::simd::{Isa, vectorized};

/// `out[o * step + row] = bias[o] + x[row] · weights[o]`. The weights have a row, as wide as `x`'s,
/// for each output. The results lie by output, so that the loss is vectorised across samples.
pub(super) fn project<I: Isa>(
    isa: I,
    x: &[f32],
    shape: Shape,
    weights: &[f32],
    bias: &[f32],
    (out, step): (&mut [f32], usize),
) {
    let (columns, stride) = (shape.columns(), shape.stride());
    assert!(x.len() >= shape.rows * stride);
    vectorized!(isa, {
        for (output, &bias) in bias.iter().enumerate() {
            let weights = &weights[output * stride..][..columns];
            let (fours, rest) = out[output * step..][..shape.rows].as_chunks_mut::<4>();
            let (twos, ones) = rest.as_chunks_mut::<2>();
            let mut from = x.as_ptr();
            // SAFETY: `from` advances over `shape.rows` rows in all, which the assertion covers.
            unsafe {
                dots(isa, &mut from, stride, weights, bias, fours);
                dots(isa, &mut from, stride, weights, bias, twos);
                dots(isa, &mut from, stride, weights, bias, ones.as_chunks_mut::<1>().0);
            }
        }
    });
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
        for (index, weight) in weights.chunks_exact(I::LANES).enumerate() {
            let weight = isa.load(weight, 0);
            for (row, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *sum = unsafe { isa.read(from.add(row * stride + index * I::LANES)) }
                    .mul_add(weight, *sum);
            }
        }
        for (result, sum) in group.iter_mut().zip(&sums) {
            *result = sum.reduce_sum() + bias;
        }
        *from = from.wrapping_add(R * stride);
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
            let own = &deltas[row * shape.stride() + column..][..V * I::LANES];
            for (v, total) in totals.iter_mut().enumerate() {
                *total += isa.load(own, v * I::LANES);
            }
        }
        for (v, total) in totals.into_iter().enumerate() {
            isa.store(strip, v * I::LANES, total);
        }
        column += V * I::LANES;
    }
    column
}

/// Adds the sum of each of `rows`, which are `length` long, to its entry of `sums`.
pub(super) fn add_row_sums<I: Isa>(isa: I, rows: Strided, length: usize, sums: &mut [f32]) {
    vectorized!(isa, {
        for (row, sum) in rows.values.chunks_exact(rows.row_step).zip(sums) {
            let mut total = isa.splat(0.0);
            let mut vectors = row[..length].chunks_exact(I::LANES);
            for vector in &mut vectors {
                total += isa.load(vector, 0);
            }
            if let rest @ [_, ..] = vectors.remainder() {
                let mut last = [0.0; LINE];
                last[..rest.len()].copy_from_slice(rest);
                total += isa.load(&last, 0);
            }
            *sum += total.reduce_sum();
        }
    });
}

/// `to[column][row] = from[row][column]`, for a `from` of `shape`. Both have as many rows as the
/// other's padded width.
pub(super) fn transpose<I: Isa>(isa: I, from: &[f32], shape: Shape, to: &mut [f32]) {
    let (from_stride, to_stride) = (shape.stride(), stride(shape.rows));
    let (rows, columns) = (padded(shape.rows), shape.columns());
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
