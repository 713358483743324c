//! Where each tensor lies in the backend's own padded buffers, and copying to and from the flat layout.

use std::ops::Range;

use super::buffer::padded;
use crate::nn::graph::TensorInfo;

/// A tensor of the flat layout, as runs of equal length, and their places here.
struct Slot {
    flat: Range<usize>,
    /// Where each run starts, and the step within one.
    starts: Vec<usize>,
    step: usize,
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

    /// Gives a vector a padded row of its buffer, and returns where that starts.
    pub fn add(&mut self, tensor: &TensorInfo) -> usize {
        let offset = self.reserve(tensor.range.len());
        self.place(tensor, offset, &[(tensor.range.len(), 1)]);
        offset
    }

    /// Puts a tensor into reserved space. It is taken to have these `sides`, outermost first, each
    /// as its length and its step here.
    pub fn place(&mut self, tensor: &TensorInfo, offset: usize, sides: &[(usize, usize)]) {
        let (&(_, step), outer) = sides.split_last().expect("it has a side");
        let starts = outer.iter().fold(vec![offset], |starts, &(length, step)| {
            starts.iter().flat_map(|start| (0..length).map(move |at| start + at * step)).collect()
        });
        self.slots.push(Slot { flat: tensor.range.clone(), starts, step });
    }

    /// Where a tensor lies, with any padding inside it.
    pub fn span(&self, tensor: &TensorInfo) -> Range<usize> {
        let slot = self.slots.iter().find(|slot| slot.flat == tensor.range).expect("it is placed");
        let (last, length) =
            (slot.starts[slot.starts.len() - 1], slot.flat.len() / slot.starts.len());
        slot.starts[0]..last + (length - 1) * slot.step + 1
    }

    pub fn import(&self, flat: &[f32], buffer: &mut [f32]) {
        for Slot { flat: range, starts, step } in &self.slots {
            let runs = flat[range.clone()].chunks_exact(range.len() / starts.len());
            for (run, &start) in runs.zip(starts) {
                match step {
                    1 => buffer[start..][..run.len()].copy_from_slice(run),
                    _ => run.iter().enumerate().for_each(|(at, &x)| buffer[start + at * step] = x),
                }
            }
        }
    }

    pub fn export(&self, buffer: &[f32]) -> Vec<f32> {
        let mut flat = Vec::with_capacity(self.slots.iter().map(|slot| slot.flat.len()).sum());
        let mut slots: Vec<&Slot> = self.slots.iter().collect();
        slots.sort_by_key(|slot| slot.flat.start);
        for Slot { flat: range, starts, step } in slots {
            let length = range.len() / starts.len();
            for &start in starts {
                match step {
                    1 => flat.extend_from_slice(&buffer[start..][..length]),
                    _ => flat.extend((0..length).map(|at| buffer[start + at * step])),
                }
            }
        }
        flat
    }
}
