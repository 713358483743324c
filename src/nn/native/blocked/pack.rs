//! Copies of matrices in the order, and the precision, that an [`Engine`] reads them in.

use fearless_simd::prelude::*;

use super::super::buffer::{Buffer, LINE, Shape, padded, stride};
use super::super::narrow::transpose;
use super::super::simd::{Isa, vectorized};
use super::{Engine, Gathered, Offsets, Panels};

const WITHIN_A_PANEL: [usize; LINE] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// The nearest bf16, with ties to even, in the high half.
#[inline(always)]
fn rounded(x: f32) -> u32 {
    let bits = x.to_bits();
    bits.wrapping_add(0x7fff + (bits >> 16 & 1)) & 0xffff_0000
}

#[inline(always)]
fn pair(earlier: f32, later: f32) -> f32 {
    f32::from_bits(rounded(earlier) >> 16 | rounded(later))
}

/// [`pair`] in each lane.
#[inline(always)]
fn pairs<I: Isa>(isa: I, earlier: I::Vector, later: I::Vector) -> I::Vector {
    let word = |bits| isa.splat(f32::from_bits(bits)).to_bits();
    let (earlier, later) = (earlier.to_bits(), later.to_bits());
    let low = (earlier + word(0x7fff) + (earlier >> 16 & word(1))) >> 16;
    let high = (later + word(0x7fff) + (later >> 16 & word(1))) & word(0xffff_0000);
    I::Vector::from_bits(low | high)
}

/// A matrix of words, one panel after another.
#[derive(Clone, Default)]
pub(in super::super) struct Packed {
    words: Buffer,
    depth: usize,
    width: usize,
}

impl Packed {
    /// An odd number of lines, as a row's stride is.
    fn panel_step(&self) -> usize {
        (self.depth | 1) * LINE
    }

    fn reshape(&mut self, depth: usize, width: usize) {
        (self.depth, self.width) = (depth, width);
        // A transpose writes whole squares, and so past the end of a panel.
        self.words.grow(width.div_ceil(LINE) * self.panel_step() + LINE * LINE);
    }

    pub fn panels(&self) -> Panels<'_> {
        let (panel_step, columns) = (self.panel_step(), padded(self.width));
        Panels { values: &self.words, depth_step: LINE, panel_step, columns }
    }

    /// As the left factor of a product, with a row for each of its columns.
    pub fn transposed(&self) -> Gathered<'_> {
        let rows = Offsets { table: &WITHIN_A_PANEL, period: self.panel_step(), count: self.width };
        Gathered { values: &self.words, rows, depth: Offsets::every(LINE, self.depth) }
    }

    /// From padded rows, `step` apart, which become its depth.
    pub fn fill<I: Isa>(
        &mut self,
        (isa, engine): (I, Engine),
        (from, step): (&[f32], usize),
        Shape { rows, width }: Shape,
    ) {
        let factors = engine.factors();
        self.reshape(rows.div_ceil(factors), width);
        let (panel_step, depth, words) = (self.panel_step(), self.depth, &mut *self.words);
        vectorized!(isa, {
            // A few rows at a time, so that both reading and writing go along in runs.
            for band in (0..depth).step_by(8) {
                for panel in 0..width.div_ceil(LINE) {
                    let line = |row: usize| -> &[f32; LINE] {
                        from[row * step + panel * LINE..].first_chunk().expect("rows are padded")
                    };
                    let to = words[panel * panel_step..][..depth * LINE].as_chunks_mut::<LINE>().0;
                    for (k, to) in to.iter_mut().enumerate().skip(band).take(8) {
                        if factors == 1 {
                            *to = *line(k);
                        } else {
                            let later =
                                if 2 * k + 1 < rows { line(2 * k + 1) } else { &[0.0; LINE] };
                            for lane in (0..LINE).step_by(I::LANES) {
                                let earlier = isa.load(line(2 * k), lane);
                                isa.store(to, lane, pairs(isa, earlier, isa.load(later, lane)));
                            }
                        }
                    }
                }
            }
        });
    }

    /// From a matrix of `shape` whose columns become its depth. It must have whole lines of rows.
    pub fn fill_transposed<I: Isa>(
        &mut self,
        (isa, engine): (I, Engine),
        from: &[f32],
        shape: Shape,
        scratch: &mut Buffer,
    ) {
        self.reshape(shape.width.div_ceil(engine.factors()), shape.rows);
        let (band, panel_step) = (Shape { rows: LINE, width: self.depth }, self.panel_step());
        for panel in 0..shape.rows.div_ceil(LINE) {
            let rows = (&from[panel * LINE * shape.stride()..], shape.stride());
            let words = rows_of_words((isa, engine), rows, Shape { rows: LINE, ..shape }, scratch);
            transpose(isa, words.values, band, &mut self.words[panel * panel_step..]);
        }
    }
}

/// Rows that lie `step` apart as the left factor of a product: in place, or for bf16 in `scratch`.
pub(in super::super) fn rows_of_words<'a, I: Isa>(
    (isa, engine): (I, Engine),
    (from, step): (&'a [f32], usize),
    Shape { rows, width }: Shape,
    scratch: &'a mut Buffer,
) -> Gathered<'a> {
    if engine.factors() == 1 {
        return Gathered::rows(from, step, rows, width);
    }
    let words = width.div_ceil(2);
    scratch.grow(rows * stride(words));
    let to = scratch.chunks_exact_mut(stride(words)).take(rows);
    vectorized!(isa, {
        for (to, from) in to.zip(from.chunks(step)) {
            let (pairs, odd) = from[..width].as_chunks();
            to.iter_mut().zip(pairs).for_each(|(to, &[a, b])| *to = pair(a, b));
            odd.iter().for_each(|&last| to[words - 1] = pair(last, 0.0));
        }
    });
    Gathered::rows(scratch, stride(words), rows, words)
}
