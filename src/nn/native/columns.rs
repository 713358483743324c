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
