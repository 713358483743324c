//! Copying some columns of chosen rows to where the kernels read them.

use std::ops::Range;

use crate::nn::executor::Field;
use crate::nn::graph::FrameStack;

/// Which row of a field each row of a tile reads. A sample has `count` rows, and `picks` say which.
#[derive(Clone, Copy)]
pub(super) struct Chosen<'a> {
    pub samples: &'a [u32],
    pub count: usize,
    pub picks: Option<&'a [f32]>,
    /// The elements in a row of the field.
    pub width: usize,
}

impl Chosen<'_> {
    /// Where its row starts in the field.
    #[inline(always)]
    pub fn start(self, row: usize) -> usize {
        let pick = self.picks.map_or(0, |picks| (picks[row] as usize).min(self.count - 1));
        (self.samples[row] as usize * self.count + pick) * self.width
    }
}

/// The rows of `to` are `step` apart.
#[inline(never)]
pub(super) fn gather(
    field: Field,
    frame_stack: &FrameStack,
    chosen: Chosen,
    columns: &Range<usize>,
    (to, step): (&mut [f32], usize),
) {
    let starts = (0..chosen.samples.len()).map(|row| chosen.start(row));
    let mut each = |number: &dyn Fn(usize, usize) -> f32| {
        for (row, start) in starts.clone().enumerate() {
            to[row * step..]
                .iter_mut()
                .zip(columns.clone())
                .for_each(|(to, column)| *to = number(start, column));
        }
    };
    match field {
        Field::Flags(from) => each(&|start, column| from[start + column].into()),
        Field::Bytes(from) => each(&|start, column| frame_stack.number_in(&from[start..], column)),
        Field::Floats(from) if chosen.picks.is_some() => {
            copy_rows(from, starts, columns, (to, step))
        }
        Field::Floats(from) => copy_rows(
            from,
            chosen.samples.iter().map(|&row| row as usize * chosen.width),
            columns,
            (to, step),
        ),
    }
}

/// The rows of `from` begin at `starts`.
#[inline(always)]
pub(super) fn copy_rows(
    from: &[f32],
    starts: impl Iterator<Item = usize>,
    columns: &Range<usize>,
    (to, step): (&mut [f32], usize),
) {
    let (from, width) = (&from[columns.start..], columns.len());
    macro_rules! each {
        ($copy:expr) => {
            for (row, start) in starts.enumerate() {
                $copy(&mut to[row * step..][..width], &from[start..][..width]);
            }
        };
    }
    // A call to copy a short row would cost more than the row.
    match width {
        1 => each!(copy_ends::<1>),
        2..4 => each!(copy_ends::<2>),
        4..8 => each!(copy_ends::<4>),
        8..=16 => each!(copy_ends::<8>),
        17..=32 => each!(copy_ends::<16>),
        _ => each!(<[f32]>::copy_from_slice),
    }
}

/// The first `N` and the last `N`, which is all of `from` if it has up to twice as many.
#[inline(always)]
fn copy_ends<const N: usize>(to: &mut [f32], from: &[f32]) {
    for first in [0, from.len() - N] {
        to[first..][..N].copy_from_slice(&from[first..][..N]);
    }
}
