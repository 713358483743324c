//! Where each tensor lies in the backend's own padded buffers, and copying to and from the flat layout.

use std::ops::Range;

use super::buffer::{padded, stride};
use crate::nn::architecture::TensorInfo;

/// A tensor of the flat layout, as rows of `columns` numbers, and its place here.
struct Slot {
    flat: Range<usize>,
    columns: usize,
    offset: usize,
    row_step: usize,
    column_step: usize,
}

#[derive(Default)]
pub(super) struct Layout {
    slots: Vec<Slot>,
    /// Floats in a padded buffer.
    pub size: usize,
}

impl Layout {
    /// Sets aside whole cache lines, and returns where they start.
    pub fn reserve(&mut self, floats: usize) -> usize {
        let offset = self.size;
        self.size += padded(floats);
        offset
    }

    /// Gives a vector or a matrix padded rows of its own, and returns where they start.
    pub fn add(&mut self, tensor: &TensorInfo) -> usize {
        let (floats, row_step) = match tensor.shape[..] {
            [rows, width] => (rows * stride(width), stride(width)),
            ref shape => (shape[0], 0),
        };
        let offset = self.reserve(floats);
        self.place(tensor, offset, (row_step, 1));
        offset
    }

    /// Puts a tensor into reserved space, with these steps between its rows and its columns.
    pub fn place(&mut self, tensor: &TensorInfo, offset: usize, steps: (usize, usize)) {
        let (flat, columns) = (tensor.range.clone(), tensor.shape[tensor.shape.len() - 1]);
        self.slots.push(Slot { flat, columns, offset, row_step: steps.0, column_step: steps.1 });
    }

    pub fn import(&self, flat: &[f32], own: &mut [f32]) {
        for slot in &self.slots {
            for (row, values) in flat[slot.flat.clone()].chunks_exact(slot.columns).enumerate() {
                let own = &mut own[slot.offset + row * slot.row_step..];
                match slot.column_step {
                    1 => own[..slot.columns].copy_from_slice(values),
                    step => {
                        values.iter().enumerate().for_each(|(column, &x)| own[column * step] = x)
                    }
                }
            }
        }
    }

    pub fn export(&self, own: &[f32]) -> Vec<f32> {
        let mut flat = vec![0.0; self.slots.iter().map(|slot| slot.flat.len()).sum()];
        for slot in &self.slots {
            for (row, values) in flat[slot.flat.clone()].chunks_exact_mut(slot.columns).enumerate()
            {
                let own = &own[slot.offset + row * slot.row_step..];
                match slot.column_step {
                    1 => values.copy_from_slice(&own[..slot.columns]),
                    step => values
                        .iter_mut()
                        .enumerate()
                        .for_each(|(column, x)| *x = own[column * step]),
                }
            }
        }
        flat
    }
}
