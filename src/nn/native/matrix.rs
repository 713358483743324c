//! How a value lies in a buffer.

use super::buffer::{Shape, padded, stride};
use crate::nn::graph::op;

/// A register or a buffer. Every value has its own at first, and then they are
/// [shared out](super::allocate).
pub(super) type Slot = usize;

/// How the numbers of one sample lie in a matrix.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Geometry {
    Vector(usize),
    /// Four parts of so many, each padded.
    Gates(usize),
    /// Each place lies as a vector does.
    Image {
        channels: usize,
        area: usize,
    },
}

impl Geometry {
    pub fn of([channels, height, width]: op::Shape) -> Self {
        match height * width {
            1 => Self::Vector(channels),
            area => Self::Image { channels, area },
        }
    }

    /// Where a column is in a row.
    pub fn offset(self, column: usize) -> usize {
        match self {
            Self::Vector(_) => column,
            Self::Gates(units) => column / units * padded(units) + column % units,
            Self::Image { channels, area } => column % area * stride(channels) + column / area,
        }
    }

    /// The same for a number that is counted by place.
    pub fn offset_by_place(self, index: usize) -> usize {
        match self {
            Self::Image { channels, .. } => index / channels * stride(channels) + index % channels,
            _ => self.offset(index),
        }
    }

    /// The distance between rows.
    pub fn step(self) -> usize {
        match self {
            Self::Vector(width) => stride(width),
            Self::Gates(units) => stride(4 * padded(units)),
            Self::Image { channels, area } => area * stride(channels),
        }
    }
}

/// Values share a slot only within a class, so that the padding of a matrix stays zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Register,
    /// Kernels write it, padding and all.
    Computed(Geometry),
    /// It is put together from parts, and some of its padding is never written.
    Assembled(Geometry),
    /// So many floats for each sample, with nothing promised of any.
    Scratch(usize),
}

impl Class {
    pub fn floats_per_row(self) -> usize {
        match self {
            Self::Register => 1,
            Self::Computed(geometry) | Self::Assembled(geometry) => geometry.step(),
            Self::Scratch(floats) => floats,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Matrix {
    pub slot: Slot,
    pub geometry: Geometry,
    pub step: usize,
}

impl Matrix {
    /// So many samples, as vectors with a row for each place.
    pub fn by_place(self, samples: usize) -> Shape {
        match self.geometry {
            Geometry::Image { channels, area } => Shape { rows: samples * area, width: channels },
            _ => self.shape(samples),
        }
    }

    /// The same numbers, for a kernel that takes each place as a sample.
    pub fn as_vectors(self) -> Self {
        match self.geometry {
            Geometry::Image { channels, .. } => {
                Self { geometry: Geometry::Vector(channels), step: stride(channels), ..self }
            }
            _ => self,
        }
    }

    /// For one of vectors.
    #[inline(always)]
    pub fn shape(self, rows: usize) -> Shape {
        Shape {
            rows,
            width: if let Geometry::Vector(width) = self.geometry { width } else { self.step },
        }
    }
}
