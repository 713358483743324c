//! An LSTM over packed sequences, and back through time.
//!
//! A row of gates is input, forget, cell and output, each padded by itself. A padded unit's cell
//! gate is zero, and so is all that follows from it.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::buffer::{Buffer, Parameters, Shape, padded, stride};
use super::chain::{Builder, Samples};
use super::linear::Linear;
use super::math::{sigmoid, tanh};
use super::narrow::add_rows;
use super::product::{Finish, Start, Strided};
use super::simd::{Isa, vectorized};
use crate::nn::Layer;

pub(super) struct Lstm {
    pub linear: Linear,
    recurrent: Linear,
    bias: usize,
    units: usize,
    /// For each row: the hidden and the cell state that it began with, and those that it ended with.
    before: [Buffer; 2],
    after: [Buffer; 2],
    /// After their activations, and the deltas before those.
    gates: Buffer,
    pub gate_deltas: Buffer,
    /// For each sequence, the deltas at the two states that come from its later steps.
    carried: [Buffer; 2],
}

/// The rows of each step.
fn steps(widths: &[usize]) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let mut end = 0;
    let next = |width: &usize| {
        end += width;
        end - width..end
    };
    Vec::from_iter(widths.iter().map(next)).into_iter()
}

impl Lstm {
    pub fn new(layer: &Layer, builder: &mut Builder) -> Self {
        let (units, linear) = (layer.output[0], builder.input_weights(layer, (4, layer.output[0])));
        let (shape, gates) =
            (Shape { rows: units, ..linear.shape }, [(4, padded(units)), (units, 1)]);
        let engine = builder.engines.for_matrix(shape);
        let layout = &mut builder.layout;
        let (bias, recurrent) =
            (layout.reserve(shape.width), layout.reserve(padded(units) * shape.stride()));
        layout.place(&layer.tensors[1], bias, &gates);
        layout.place(
            &layer.tensors[2],
            recurrent,
            &[&[(units, shape.stride())], &gates[..]].concat(),
        );
        let (before, after, gates, gate_deltas, carried) = Default::default();
        let recurrent = Linear::new(shape, recurrent, engine);
        Self { linear, recurrent, bias, units, before, after, gates, gate_deltas, carried }
    }

    pub fn outputs(&self) -> Strided<'_> {
        Strided::rows(&self.after[0], stride(self.units))
    }

    /// Writes the state after `rows`, as `[2, rows, units]`.
    pub fn keep_state(&self, rows: Range<usize>, state: &mut [f32]) {
        let halves = state.chunks_exact_mut(rows.len() * self.units).zip(&self.after);
        for (state, after) in halves {
            let after = after.chunks(stride(self.units)).skip(rows.start);
            let each = state.chunks_exact_mut(self.units).zip(after);
            each.for_each(|(to, from)| to.copy_from_slice(&from[..self.units]));
        }
    }

    pub fn forward<I: Isa>(
        &mut self,
        on @ (isa, parameters): (I, &Parameters),
        x: Strided,
        samples: &Samples,
    ) {
        let (units, step, wide) = (self.units, stride(self.units), self.linear.shape.stride());
        let gates = self.gates.grow(samples.rows * wide);
        let biased = (Start::Bias(&parameters[self.bias..]), Finish::Nothing);
        self.linear.forward(on, (x, samples.rows), biased, gates);
        for buffer in self.before.iter_mut().chain(&mut self.after) {
            buffer.grow(samples.rows * step);
        }

        let mut earlier = None;
        for rows in steps(samples.widths) {
            let firsts = samples.state.chunks_exact(samples.widths[0] * units);
            for ((before, after), first) in self.before.iter_mut().zip(&self.after).zip(firsts) {
                for (sequence, row) in rows.clone().enumerate() {
                    let to = &mut before[row * step..][..units];
                    match earlier {
                        _ if samples.starts.get(row) == Some(&true) => to.fill(0.0),
                        None => to.copy_from_slice(&first[sequence * units..][..units]),
                        Some(start) => {
                            to.copy_from_slice(&after[(start + sequence) * step..][..units])
                        }
                    }
                }
            }
            let (hidden, gates) =
                (&self.before[0][rows.start * step..], &mut gates[rows.start * wide..]);
            let x = (Strided::rows(hidden, step), rows.len());
            self.recurrent.forward(on, x, (Start::Accumulate, Finish::Nothing), gates);
            let [hidden, cells] =
                self.after.each_mut().map(|all| &mut all[rows.start * step..rows.end * step]);
            open_gates(isa, units, (gates, &self.before[1][rows.start * step..]), (hidden, cells));
            earlier = Some(rows.start);
        }
    }

    /// Fills `gate_deltas` from the `deltas` at its outputs, and adds to any gradient.
    pub fn backward<I: Isa>(
        &mut self,
        on @ (isa, _): (I, &Parameters),
        (x, samples): (Strided, &Samples),
        deltas: &[f32],
        gradient: Option<&mut [f32]>,
    ) {
        let (step, wide) = (stride(self.units), self.linear.shape.stride());
        self.gate_deltas.grow(samples.rows * wide);
        self.carried.iter_mut().for_each(|own| own.grow(samples.widths[0] * step).fill(0.0));
        for rows in steps(samples.widths).rev() {
            self.step_back(isa, rows.clone(), deltas);
            if rows.start > 0 {
                let from = (&self.gate_deltas[rows.start * wide..], rows.len());
                self.recurrent.pass_down(on, from, Finish::Nothing, (&mut self.carried[0], step));
            }
            for (sequence, _) in
                rows.enumerate().filter(|(_, row)| samples.starts.get(*row) == Some(&true))
            {
                self.carried.iter_mut().for_each(|own| own[sequence * step..][..step].fill(0.0));
            }
        }
        if let Some(gradient) = gradient {
            let (rows, deltas) = (samples.rows, &*self.gate_deltas);
            self.linear.add_gradient(isa, (x, rows), deltas, gradient);
            let hidden = Strided::rows(&self.before[0], step);
            self.recurrent.add_gradient(isa, (hidden, rows), deltas, gradient);
            add_rows(isa, deltas, Shape { rows, ..self.linear.shape }, &mut gradient[self.bias..]);
        }
    }

    /// One step's deltas at the gates, and at the cells that it began with.
    fn step_back<I: Isa>(&mut self, isa: I, rows: Range<usize>, deltas: &[f32]) {
        let (gate, step, wide) =
            (padded(self.units), stride(self.units), self.linear.shape.stride());
        let Self { gates, gate_deltas, before, after, carried: [by_hidden, by_cell], .. } = self;
        vectorized!(isa, {
            let one = isa.splat(1.0);
            for (sequence, row) in rows.enumerate() {
                let (gates, out) = (&gates[row * wide..], &mut gate_deltas[row * wide..]);
                for unit in (0..gate).step_by(I::LANES) {
                    let (at, own) = (row * step + unit, sequence * step + unit);
                    let (input, forget) = (isa.load(gates, unit), isa.load(gates, gate + unit));
                    let candidate = isa.load(gates, 2 * gate + unit);
                    let (output, shown) =
                        (isa.load(gates, 3 * gate + unit), tanh(isa, isa.load(&after[1], at)));
                    let hidden = isa.load(deltas, at) + isa.load(by_hidden, own);
                    let cell =
                        (hidden * output).mul_add(one - shown * shown, isa.load(by_cell, own));
                    let kept = cell * forget;
                    isa.store(out, unit, cell * candidate * input * (one - input));
                    isa.store(out, gate + unit, kept * isa.load(&before[1], at) * (one - forget));
                    isa.store(out, 2 * gate + unit, cell * input * (one - candidate * candidate));
                    isa.store(out, 3 * gate + unit, hidden * shown * output * (one - output));
                    isa.store(by_cell, own, kept);
                }
            }
        });
    }
}

/// Applies the gates' activations in place, and gives the new state of each row of `hidden`.
fn open_gates<I: Isa>(
    isa: I,
    units: usize,
    (gates, before): (&mut [f32], &[f32]),
    (hidden, cells): (&mut [f32], &mut [f32]),
) {
    let (gate, step) = (padded(units), stride(units));
    vectorized!(isa, {
        let rows = gates.chunks_mut(stride(4 * gate)).zip(before.chunks(step));
        for ((gates, before), cells) in rows.zip(cells.chunks_mut(step)) {
            for unit in (0..gate).step_by(I::LANES) {
                let input = sigmoid(isa, isa.load(gates, unit));
                let forget = sigmoid(isa, isa.load(gates, gate + unit));
                let candidate = tanh(isa, isa.load(gates, 2 * gate + unit));
                let output = sigmoid(isa, isa.load(gates, 3 * gate + unit));
                isa.store(gates, unit, input);
                isa.store(gates, gate + unit, forget);
                isa.store(gates, 2 * gate + unit, candidate);
                isa.store(gates, 3 * gate + unit, output);
                isa.store(cells, unit, forget.mul_add(isa.load(before, unit), input * candidate));
            }
        }
        // A pass of its own, or each unit would be one chain too long to overlap with the next.
        let rows = gates.chunks(stride(4 * gate)).zip(cells.chunks(step));
        for ((gates, cells), hidden) in rows.zip(hidden.chunks_mut(step)) {
            for unit in (0..gate).step_by(I::LANES) {
                let shown = tanh(isa, isa.load(cells, unit));
                isa.store(hidden, unit, isa.load(gates, 3 * gate + unit) * shown);
            }
        }
    });
}
