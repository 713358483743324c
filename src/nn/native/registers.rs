//! Instructions on registers, each of which has a number for every row of a tile.

use super::buffer::{Buffer, LINE, padded};
use super::lanewise::Operands;
use super::matrix::Slot;
use super::simd::Isa;

#[derive(Default)]
pub(super) struct Registers {
    values: Buffer,
    count: usize,
    rows: usize,
    /// The distance between two.
    step: usize,
}

impl Registers {
    #[inline(always)]
    pub fn reshape(&mut self, count: usize, rows: usize) {
        (self.count, self.rows, self.step) = (count, rows, padded(rows));
        self.values.grow(count * self.step);
    }

    #[inline(always)]
    pub fn get(&self, slot: Slot) -> &[f32] {
        &self.values[slot * self.step..][..self.rows]
    }

    /// To be filled row by row. Its other lanes become zeros, since leftovers could be subnormal and slow.
    #[inline(always)]
    pub fn fresh(&mut self, slot: Slot) -> &mut [f32] {
        let register = &mut self.values[slot * self.step..][..self.step];
        register[self.step - LINE..].fill(0.0);
        &mut register[..self.rows]
    }

    /// From column `index` of a buffer of columns.
    #[inline(always)]
    pub fn load<I: Isa>(&mut self, isa: I, slot: Slot, columns: &[f32], index: usize) {
        let step = self.step;
        copy(isa, &columns[index * step..][..step], &mut self.values[slot * step..][..step]);
    }

    /// Into column `index` of a buffer of columns.
    #[inline(always)]
    pub fn store<I: Isa>(&self, isa: I, slot: Slot, columns: &mut [f32], index: usize) {
        let step = self.step;
        copy(isa, &self.values[slot * step..][..step], &mut columns[index * step..][..step]);
    }

    /// `to = rule(operands)`, a vector at a time.
    #[inline(always)]
    fn map<I: Isa, const N: usize>(
        &mut self,
        isa: I,
        to: Slot,
        operands: [Slot; N],
        rule: impl Fn([I::Vector; N]) -> I::Vector,
    ) {
        assert!(to < self.count && operands.iter().all(|&slot| slot < self.count));
        let (base, mut row) = (self.values.as_mut_ptr(), 0);
        while row < self.rows {
            let mut vectors = [isa.splat(0.0); N];
            // SAFETY: `reshape` has made `count` registers, each of whole vectors that cover `rows`.
            unsafe {
                for (vector, slot) in vectors.iter_mut().zip(operands) {
                    *vector = isa.read(base.add(slot * self.step + row));
                }
                isa.write(base.add(to * self.step + row), rule(vectors));
            }
            row += I::LANES;
        }
    }

    #[inline(always)]
    pub fn fill<I: Isa>(&mut self, isa: I, to: Slot, value: f32) {
        self.map(
            isa,
            to,
            [],
            #[inline(always)]
            |[]| isa.splat(value),
        );
    }

    /// As the operands and the result of an elementwise operation.
    #[inline(always)]
    pub fn on<const N: usize>(&mut self, to: Slot, operands: [Slot; N]) -> On<'_, N> {
        On(self, to, operands)
    }
}

pub(super) struct On<'a, const N: usize>(&'a mut Registers, Slot, [Slot; N]);

impl<I: Isa, const N: usize> Operands<I, N> for On<'_, N> {
    #[inline(always)]
    fn map(self, isa: I, rule: impl Fn([I::Vector; N]) -> I::Vector) {
        self.0.map(isa, self.1, self.2, rule);
    }
}

#[inline(always)]
fn copy<I: Isa>(isa: I, from: &[f32], to: &mut [f32]) {
    for (from, to) in from.chunks_exact(I::LANES).zip(to.chunks_exact_mut(I::LANES)) {
        // Adding zero keeps this from becoming a call to `memcpy`, which would take longer.
        isa.store(to, 0, isa.load(from, 0) + 0.0);
    }
}
