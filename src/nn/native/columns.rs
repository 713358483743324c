//! Buffers of columns. Each column is laid out as a register is, with a number for every row of a tile.

use super::buffer::{Shape, padded};
use super::narrow::transpose_lines;
use super::simd::Isa;

/// Of a `matrix` whose width is whole cache lines.
pub(super) fn to_columns<I: Isa>(isa: I, matrix: &[f32], shape: Shape, columns: &mut [f32]) {
    let rows = padded(shape.rows);
    transpose_lines(isa, (matrix, shape.stride()), (rows, shape.width), (columns, rows));
}

/// The inverse of [`to_columns`].
pub(super) fn from_columns<I: Isa>(isa: I, columns: &[f32], shape: Shape, matrix: &mut [f32]) {
    let rows = padded(shape.rows);
    transpose_lines(isa, (columns, rows), (shape.width, rows), (matrix, shape.stride()));
}

/// As [`Op::Spread`](crate::nn::graph::op::Op::Spread) defines it.
pub(super) fn spread(masses: &[f32], places: &[f32], shape: Shape, out: &mut [f32]) {
    let (step, last) = (padded(shape.rows), shape.width - 1);
    let out = &mut out[..shape.width * step];
    out.fill(0.0);
    for (masses, places) in masses.chunks(step).zip(places.chunks(step)).take(shape.width) {
        for (row, (mass, place)) in masses.iter().zip(&places[..shape.rows]).enumerate() {
            let place = place.clamp(0.0, last as f32);
            let below = (place as i32).min(last as i32 - 1);
            let (at, upper) = (below as usize * step + row, mass * (place - below as f32));
            out[at] += mass - upper;
            out[at + step] += upper;
        }
    }
}
