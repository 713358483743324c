//! A network's outputs, and slopes, laid out so that a loss has a sample in each SIMD lane.

use std::ops::{Deref, DerefMut, Range};

use super::native::buffer::{Buffer, padded};

/// The rows that the native backend usually takes at once: a multiple of its product's six rows and of the
/// widest vector.
pub(crate) const TILE: usize = 144;

/// Entry `(row, column)` is at `column * stride + row`. Up to a tile of rows have a stride of `TILE`.
pub(crate) struct Columns {
    values: Buffer,
    stride: usize,
}

impl Columns {
    pub fn zeros(columns: usize, rows: usize) -> Self {
        let stride = padded(rows).max(TILE);
        Self { values: Buffer::zeros(columns * stride), stride }
    }

    /// Changes the shape, and loses the content if that takes other room.
    #[inline]
    pub fn reshape(&mut self, columns: usize, rows: usize) {
        if self.stride != padded(rows).max(TILE) || self.values.len() != columns * self.stride {
            *self = Self::zeros(columns, rows);
        }
    }

    #[inline]
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// With whatever lies past the last row.
    #[inline]
    pub fn column(&self, index: usize) -> &[f32] {
        &self.values[index * self.stride..][..self.stride]
    }

    #[inline]
    pub fn column_mut(&mut self, index: usize) -> &mut [f32] {
        &mut self.values[index * self.stride..][..self.stride]
    }

    /// Copies `rows` of each column of `other`, to its own rows from `first` on.
    pub fn copy_rows(&mut self, first: usize, other: &Self, rows: Range<usize>) {
        let columns = self.values.chunks_exact_mut(self.stride);
        for (to, from) in columns.zip(other.values.chunks_exact(other.stride)) {
            to[first..][..rows.len()].copy_from_slice(&from[rows.clone()]);
        }
    }
}

impl Deref for Columns {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.values
    }
}

impl DerefMut for Columns {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }
}
