//! The steps that go once over whole matrices: what lies between the layers of a user's network.

mod elementwise;
mod moves;
mod pool;
mod products;

use std::sync::Arc;

pub(super) use elementwise::Rule;
pub(super) use moves::Moves;

use super::buffer::{Buffer, Parameters};
use super::matrix::{Matrix, Slot};
use super::narrow::add_rows;
use super::registers::Registers;
use super::simd::Isa;
use crate::nn::graph::op::Shape;
use crate::nn::graph::places::{Reduction, Transposed, Window};

#[derive(Clone)]
pub(super) struct Pass {
    pub kind: Kind,
    pub inputs: Vec<Operand>,
    /// Without one, it adds to a gradient.
    pub to: Option<Matrix>,
}

#[derive(Clone)]
pub(super) enum Kind {
    Elementwise(Rule),
    Take(Moves),
    /// Takes the same way back. If it `goes_on`, it adds to what is there.
    Fold {
        moves: Moves,
        reduction: Reduction,
        goes_on: bool,
    },
    /// With the shape of the pool's input.
    Pool(Reduction, Window, Shape),
    PoolGradient(Reduction, Window, Shape),
    Softmax,
    Product {
        count: usize,
        transposed: Transposed,
    },
    /// It reads the indices and the table, which has so many rows.
    Embedding {
        rows: usize,
    },
    /// It reads the indices, and the gradient at the embedding.
    EmbeddingGradient {
        rows: usize,
        network: usize,
        offset: usize,
    },
    ParameterGradient {
        network: usize,
        offset: usize,
    },
}

#[derive(Clone)]
pub(super) enum Operand {
    Matrix(Matrix),
    Register(Slot),
    /// These are the same for every sample, and padded.
    Weights {
        network: usize,
        offset: usize,
    },
    Constant(Arc<[f32]>),
}

/// An operand's numbers. Each sample's start `step` after the one before.
#[derive(Clone, Copy)]
struct Rows<'a> {
    values: &'a [f32],
    step: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    fn of(self, sample: usize) -> &'a [f32] {
        &self.values[sample * self.step..]
    }
}

/// What a pass may read and write, for so many `samples`.
pub(super) struct Memory<'a> {
    pub samples: usize,
    pub buffers: &'a mut [Buffer],
    pub registers: &'a Registers,
    pub weights: &'a [Parameters],
    pub gradients: &'a mut [Buffer],
    pub scratch: &'a mut Buffer,
}

impl Pass {
    pub fn slots(&mut self) -> Vec<&mut Slot> {
        let inputs = self.inputs.iter_mut().filter_map(|input| match input {
            Operand::Matrix(Matrix { slot, .. }) | Operand::Register(slot) => Some(slot),
            Operand::Weights { .. } | Operand::Constant(_) => None,
        });
        inputs.chain(self.to.as_mut().map(|to| &mut to.slot)).collect()
    }

    fn matrix(&self, input: usize) -> Matrix {
        let Operand::Matrix(matrix) = self.inputs[input] else { unreachable!("it reads a matrix") };
        matrix
    }

    #[inline(never)]
    pub fn run<I: Isa>(&self, isa: I, memory: Memory) {
        let Memory { samples, buffers, registers, weights, gradients, scratch } = memory;
        let mut out = self.to.map(|to| std::mem::take(&mut buffers[to.slot])).unwrap_or_default();
        let x = |input: usize| match self.inputs[input] {
            Operand::Matrix(matrix) => Rows { values: &buffers[matrix.slot], step: matrix.step },
            Operand::Register(slot) => Rows { values: registers.get(slot), step: 1 },
            Operand::Weights { network, offset } => {
                Rows { values: &weights[network][offset..], step: 0 }
            }
            Operand::Constant(ref values) => Rows { values, step: 0 },
        };
        let Some(to) = self.to else {
            return match self.kind {
                Kind::EmbeddingGradient { rows, network, offset } => {
                    let (dy, table) = ((x(1), self.matrix(1)), &mut gradients[network][offset..]);
                    moves::add_to_table(isa, (x(0), samples), dy, (table, rows))
                }
                Kind::ParameterGradient { network, offset } => {
                    let shape = self.matrix(0).shape(samples);
                    add_rows(isa, x(0).values, shape, &mut gradients[network][offset..])
                }
                _ => unreachable!("it gives a matrix"),
            };
        };
        let y = &mut out[..samples * to.step];
        match self.kind {
            Kind::Elementwise(rule) => rule.apply(isa, &x, (y, to)),
            Kind::Take(ref moves) => moves.take(isa, x(0), (y, to)),
            Kind::Fold { ref moves, reduction, goes_on } => {
                moves.fold(isa, (reduction, goes_on), x(0), (y, to))
            }
            Kind::Pool(reduction, window, input) => {
                pool::forward(isa, (reduction, window, input), x(0), (y, to))
            }
            Kind::PoolGradient(reduction, window, input) => {
                pool::backward(isa, (reduction, window, input), [0, 1, 2].map(x), (y, to))
            }
            Kind::Softmax => elementwise::softmax(isa, x(0), (y, to)),
            Kind::Product { count, transposed } => {
                let factors = [0, 1].map(|input| (x(input).values, self.matrix(input)));
                products::multiply_each(isa, (count, transposed), factors, (y, to), scratch)
            }
            Kind::Embedding { rows } => moves::look_up(isa, x(0), (x(1).values, rows), (y, to)),
            _ => unreachable!("it gives no matrix"),
        }
        buffers[to.slot] = out;
    }
}
