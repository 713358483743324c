//! Products of the small matrices within each sample, as attention has them.

use super::super::buffer::{Buffer, LINE, Shape, padded};
use super::super::matrix::Matrix;
use super::super::narrow::transpose;
use super::super::product::{Finish, Product, Start, Strided, multiply};
use super::super::simd::Isa;
use crate::nn::graph::places::Transposed;

pub(super) fn multiply_each<I: Isa>(
    isa: I,
    (count, transposed): (usize, Transposed),
    [(a, a_matrix), (b, b_matrix)]: [(&[f32], Matrix); 2],
    (out, to): (&mut [f32], Matrix),
    scratch: &mut Buffer,
) {
    let [a_shape, b_shape, shape] = [a_matrix, b_matrix, to].map(|matrix| {
        let all = matrix.by_place(1);
        Shape { rows: all.rows / count, ..all }
    });
    let size = |shape: Shape| shape.rows * shape.stride();
    let depth = if transposed == Transposed::First { a_shape.rows } else { a_shape.width };
    // A transpose takes whole squares, so what it reads is first copied to where zeros follow it.
    let (room, is_whole) = (padded(b_shape.rows) * b_shape.stride(), b_shape.rows % LINE == 0);
    let (copy, flipped) = scratch.grow(room + padded(depth) * shape.stride()).split_at_mut(room);
    copy.fill(0.0);
    let factors = a.chunks_exact(size(a_shape)).zip(b.chunks_exact(size(b_shape)));
    for ((a, mut b), c) in factors.zip(out.chunks_exact_mut(size(shape))) {
        let mut a = Strided::rows(a, a_shape.stride());
        match transposed {
            Transposed::Neither => {}
            Transposed::First => a = a.transposed(),
            Transposed::Second => {
                if !is_whole {
                    copy[..b.len()].copy_from_slice(b);
                }
                transpose(isa, if is_whole { b } else { copy }, b_shape, flipped);
                b = flipped;
            }
        }
        multiply(
            isa,
            &Product { a, b, depth, shape, start: Start::Zero, finish: Finish::Nothing },
            c,
        );
    }
}
