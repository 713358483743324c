//! Values that have channels in many places: an image's pixels, or a set's members.
//!
//! The operations here count a row's numbers *by place*: all channels of the first place, and then
//! those of the next. For a vector, that is the order of its columns.

use std::sync::Arc;

/// A row's channels, height and width. A vector is all channels, and anything else is called an image.
pub(crate) type Shape = [usize; 3];

/// A size too large for a number is too large for memory, which is checked before anything is made.
pub(crate) fn size(shape: &[usize]) -> usize {
    shape.iter().fold(1, |size, &side| size.saturating_mul(side))
}

/// The part of an image that one output reads. Each pair is of the height and the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    /// On both sides. A convolution reads zeros there, and a pool nothing.
    pub padding: [usize; 2],
}

impl Window {
    pub fn square(kernel: usize, stride: usize) -> Self {
        Self { kernel: [kernel; 2], stride: [stride; 2], padding: [0; 2] }
    }

    /// Of so many `channels`, with a place for each window on `input`.
    pub fn output(self, channels: usize, input: Shape) -> Shape {
        let side = |axis: usize| {
            let padded = input[1 + axis].saturating_add(2 * self.padding[axis]);
            padded.saturating_sub(self.kernel[axis]) / self.stride[axis] + 1
        };
        [channels, side(0), side(1)]
    }

    /// Each tap of the window at this row and column that lies on the `input`, with its place there.
    pub fn taps(self, input: Shape, at: [usize; 2]) -> impl Iterator<Item = (usize, usize)> {
        let along = move |axis: usize| {
            let on_input = move |tap: usize| {
                let place = (at[axis] * self.stride[axis] + tap).checked_sub(self.padding[axis])?;
                (place < input[1 + axis]).then_some((tap, place))
            };
            (0..self.kernel[axis]).filter_map(on_input)
        };
        along(0).flat_map(move |(down, row)| {
            along(1).map(move |(right, column)| {
                (down * self.kernel[1] + right, row * input[2] + column)
            })
        })
    }
}

/// For each number of one value, the index of a number of another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Picks {
    /// As a view of an array: each side's length and step, outermost first.
    Strided {
        start: usize,
        sides: Vec<(usize, usize)>,
    },
    Listed(Arc<[u32]>),
}

impl Picks {
    pub fn indices(&self) -> Vec<usize> {
        match self {
            Self::Listed(indices) => indices.iter().map(|&index| index as usize).collect(),
            Self::Strided { start, sides } => {
                sides.iter().fold(vec![*start], |outer, &(length, step)| {
                    outer
                        .iter()
                        .flat_map(|first| (0..length).map(move |at| first + at * step))
                        .collect()
                })
            }
        }
    }

    /// For each number that is reduced over these `sides`, the result that it goes into.
    pub fn of_reduction(sides: &[(usize, bool)]) -> Self {
        let mut step = 1;
        let mut sides = Vec::from_iter(sides.iter().rev().map(|&(length, is_reduced)| {
            let side = (length, if is_reduced { 0 } else { step });
            step *= if is_reduced { 1 } else { length };
            side
        }));
        sides.reverse();
        Self::Strided { start: 0, sides }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reduction {
    Sum,
    Max,
}

/// Which factor of a product is transposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Transposed {
    Neither,
    First,
    Second,
}

pub(crate) fn places(shape: Shape) -> usize {
    size(&shape[1..])
}
