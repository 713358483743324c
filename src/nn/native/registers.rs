//! Instructions on registers, each of which has a number for every row of a tile.

use fearless_simd::prelude::*;

use super::buffer::{Buffer, LINE, padded};
use super::math::{exp, ln, sigmoid, tanh};
use super::simd::Isa;
use super::step::{Function, Slot};
use crate::nn::graph::op::Binary;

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

    #[inline(always)]
    pub fn function<I: Isa>(&mut self, isa: I, to: Slot, function: Function, from: Slot) {
        macro_rules! map {
            (|$x:ident| $rule:expr) => {
                self.map(
                    isa,
                    to,
                    [from],
                    #[inline(always)]
                    |[$x]| $rule,
                )
            };
        }
        match function {
            Function::Abs => map!(|x| x.abs()),
            Function::Exp => map!(|x| exp(isa, x)),
            Function::Ln => map!(|x| ln(isa, x)),
            Function::Sigmoid => map!(|x| sigmoid(isa, x)),
            Function::Tanh => map!(|x| tanh(isa, x)),
        }
    }

    #[inline(always)]
    pub fn binary<I: Isa>(&mut self, isa: I, to: Slot, op: Binary, operands: [Slot; 2]) {
        macro_rules! map {
            (|$a:ident, $b:ident| $rule:expr) => {
                self.map(
                    isa,
                    to,
                    operands,
                    #[inline(always)]
                    |[$a, $b]| $rule,
                )
            };
        }
        let (zero, one) = (isa.splat(0.0), isa.splat(1.0));
        match op {
            Binary::Add => map!(|a, b| a + b),
            Binary::Sub => map!(|a, b| a - b),
            Binary::Mul => map!(|a, b| a * b),
            Binary::Div => map!(|a, b| a / b),
            Binary::Min => map!(|a, b| b.simd_lt(a).select(b, a)),
            Binary::Max => map!(|a, b| b.simd_gt(a).select(b, a)),
            Binary::Greater => map!(|a, b| a.simd_gt(b).select(one, zero)),
            Binary::Equal => map!(|a, b| a.simd_eq(b).select(one, zero)),
        }
    }

    #[inline(always)]
    pub fn select<I: Isa>(&mut self, isa: I, to: Slot, operands: [Slot; 3]) {
        let zero = isa.splat(0.0);
        self.map(
            isa,
            to,
            operands,
            #[inline(always)]
            |[condition, yes, no]| condition.simd_eq(zero).select(no, yes),
        );
    }
}

#[inline(always)]
fn copy<I: Isa>(isa: I, from: &[f32], to: &mut [f32]) {
    for (from, to) in from.chunks_exact(I::LANES).zip(to.chunks_exact_mut(I::LANES)) {
        // Adding zero keeps this from becoming a call to `memcpy`, which would take longer.
        isa.store(to, 0, isa.load(from, 0) + 0.0);
    }
}
