//! The rows of a pass, copied to where the kernels read them.

use super::buffer::{Buffer, LINE, stride};
use super::chain::Samples;
use super::pixels::Reader;
use super::product::Strided;
use crate::env::Observations;
use crate::nn::{Architecture, Input, Memory, Rows};

/// It keeps them until the backward pass.
#[derive(Default)]
pub(super) struct Staging {
    rows: usize,
    /// Padded rows, this far apart.
    numbers: Buffer,
    step: usize,
    bytes: Vec<u8>,
    /// One for each image.
    pub readers: Vec<Reader>,
    widths: Vec<usize>,
    starts: Vec<bool>,
}

impl Staging {
    pub fn new(readers: Vec<Reader>) -> Self {
        Self { readers, ..Self::default() }
    }

    /// A row's numbers are left where they are if they lie in order and `may_stay`; then it gives them.
    #[inline(always)]
    pub fn fill<'a>(
        &mut self,
        architecture: &Architecture,
        Input { values, rows, .. }: &Input<'a>,
        may_stay: bool,
    ) -> Option<Strided<'a>> {
        let width = architecture.numbers();
        (self.rows, self.step) = (rows.len(), stride(width));
        match (values, rows) {
            (Observations::Floats(values), Rows::Range(range)) if may_stay => {
                return Some(Strided::rows(&values[range.start * width..], width));
            }
            (_, Rows::Range(range)) => self.gather(architecture, values, range.clone()),
            (_, Rows::Chosen(chosen)) => {
                self.gather(architecture, values, chosen.iter().map(|&row| row as usize))
            }
        }
        None
    }

    #[inline(never)]
    fn gather(
        &mut self,
        architecture: &Architecture,
        values: &Observations,
        chosen: impl Iterator<Item = usize>,
    ) {
        let (width, to) = (architecture.inputs(), self.numbers.grow(self.rows * self.step));
        match values {
            // A call to copy each row would cost more than the row.
            Observations::Floats(from) if width < LINE / 2 => {
                for (row, index) in to.as_chunks_mut::<LINE>().0.iter_mut().zip(chosen) {
                    let own = &from[index * width..][..width];
                    match width {
                        4.. => copy_ends::<4>(own, row),
                        2.. => copy_ends::<2>(own, row),
                        1 => copy_ends::<1>(own, row),
                        0 => {}
                    }
                }
            }
            Observations::Floats(from) => {
                for (row, index) in to.chunks_exact_mut(self.step).zip(chosen) {
                    row[..width].copy_from_slice(&from[index * width..][..width]);
                }
            }
            Observations::Bytes(from) => {
                self.bytes.clear();
                for (row, index) in chosen.enumerate() {
                    let own = &from[index * width..][..width];
                    self.bytes.extend_from_slice(own);
                    let numbers =
                        to[row * self.step..].iter_mut().zip(architecture.numbers_in(own));
                    numbers.for_each(|(to, from)| *to = from);
                }
            }
        }
    }

    /// How the rows follow each other in time, for an LSTM that acts for `envs` environments.
    pub fn fill_timeline(&mut self, Input { starts, memory, .. }: &Input, envs: usize) {
        self.widths.clear();
        match memory {
            Some(Memory { widths, .. }) => self.widths.extend_from_slice(widths),
            None => self.widths.resize(self.rows / envs, envs),
        }
        self.starts.clear();
        self.starts.extend_from_slice(starts);
    }

    /// Without a state, which only a forward pass needs.
    #[inline]
    pub fn samples(&self) -> Samples<'_> {
        let Self { rows, numbers, step, bytes, readers, widths, starts } = self;
        let numbers = Strided::rows(numbers, *step);
        Samples { rows: *rows, numbers, bytes, readers, widths, starts, state: &[] }
    }
}

/// Copies the first `N` and the last `N`, which is all of `from` if it has up to twice as many.
#[inline(always)]
fn copy_ends<const N: usize>(from: &[f32], to: &mut [f32; LINE]) {
    for first in [0, from.len() - N] {
        to[first..][..N].copy_from_slice(&from[first..][..N]);
    }
}
