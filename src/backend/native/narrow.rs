//! Kernels for what the tiled product handles badly: heads with a few outputs, sums, transposes.

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::TILE;
use super::buffer::Shape;
use super::simd::{Isa, vectorized};

/// `out[o * TILE + row] = bias[o] + x[row] · weights[o]`. The weights have a row, as wide as `x`'s,
/// for each output. The results lie by output, so that the loss is vectorised across samples.
pub(super) fn project<I: Isa>(
    isa: I,
    x: &[f32],
    shape: Shape,
    weights: &[f32],
    bias: &[f32],
    out: &mut [f32],
) {
    let (columns, stride) = (shape.columns(), shape.stride());
    assert!(x.len() >= shape.rows * stride);
    vectorized!(isa, {
        for (output, &bias) in bias.iter().enumerate() {
            let weights = &weights[output * stride..][..columns];
            let (fours, rest) = out[output * TILE..][..shape.rows].as_chunks_mut::<4>();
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

/// Adds the sum of each row of `rows`, `TILE` apart and `length` long, to its entry of `sums`.
/// `length` must be whole vectors.
pub(super) fn add_row_sums<I: Isa>(isa: I, rows: &[f32], length: usize, sums: &mut [f32]) {
    vectorized!(isa, {
        for (row, sum) in rows.chunks_exact(TILE).zip(sums) {
            let mut total = isa.splat(0.0);
            for vector in row[..length].chunks_exact(I::LANES) {
                total += isa.load(vector, 0);
            }
            *sum += total.reduce_sum();
        }
    });
}

/// `to[column][row] = from[row][column]`, for a `from` of `shape`. Both have their rows rounded up
/// to a multiple of four.
pub(super) fn transpose<I: Isa>(isa: I, from: &[f32], shape: Shape, to: &mut [f32]) {
    let (from_stride, to_stride) = (shape.stride(), super::buffer::stride(shape.rows));
    let (rows, columns) = (shape.rows.next_multiple_of(4), shape.width.next_multiple_of(4));
    assert!(from.len() >= rows * from_stride && to.len() >= columns * to_stride);
    // SAFETY: blocks lie within `rows` and `columns`, which are within the strides; see above.
    vectorized!(isa, unsafe {
        // Sixteen rows at a time, so that each cache line of `to` is written whole.
        for band in (0..rows).step_by(16) {
            for column in (0..columns).step_by(4) {
                for row in (band..rows.min(band + 16)).step_by(4) {
                    let mut block = [f32x4::splat(isa.token(), 0.0); 4];
                    for (i, line) in block.iter_mut().enumerate() {
                        let start = (row + i) * from_stride + column;
                        *line =
                            f32x4::from_slice(isa.token(), from.get_unchecked(start..start + 4));
                    }
                    let ((a, b), (c, d)) =
                        (block[0].interleave(block[2]), block[1].interleave(block[3]));
                    let ((first, second), (third, fourth)) = (a.interleave(c), b.interleave(d));
                    for (i, line) in [first, second, third, fourth].iter().enumerate() {
                        let start = (column + i) * to_stride + row;
                        line.store_slice(to.get_unchecked_mut(start..start + 4));
                    }
                }
            }
        }
    });
}
