//! An LSTM over packed sequences, and back through time.
//!
//! A row of gates is input, forget, cell and output, each padded by itself. A padded unit's cell
//! gate is zero, and so is all that follows from it.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::buffer::{Parameters, padded, stride};
use super::linear::Linear;
use super::math::{sigmoid, tanh};
use super::product::{Finish, Start, Strided};
use super::simd::{Isa, vectorized};

/// One tile's buffers. Each pair is of the hidden and the cell state.
pub(super) struct Lstm<'a> {
    pub units: usize,
    /// How many sequences are still going at each step.
    pub widths: &'a [usize],
    /// Not zero for each row that clears the state.
    pub starts: &'a [f32],
    /// Before their recurrent term; and after the forward pass, after their activations.
    pub gates: &'a mut [f32],
    /// For each row, the state that it began with and the one that it ended with.
    pub before: [&'a mut [f32]; 2],
    pub after: [&'a mut [f32]; 2],
}

impl Lstm<'_> {
    /// Each sequence begins with its row of `initial`.
    pub fn forward<I: Isa>(
        &mut self,
        on @ (isa, _): (I, &Parameters),
        recurrent: &mut Linear,
        initial: [&[f32]; 2],
    ) {
        let (units, step, wide) = (self.units, stride(self.units), recurrent.shape.stride());
        let (mut earlier, mut rows) = (None, 0..0);
        for width in self.widths {
            rows = rows.end..rows.end + width;
            for ((before, after), initial) in self.before.iter_mut().zip(&self.after).zip(initial) {
                let from = earlier.map_or(initial, |start: usize| &after[start * step..]);
                let (to, starts) =
                    (&mut before[rows.start * step..rows.end * step], &self.starts[rows.clone()]);
                to.copy_from_slice(&from[..to.len()]);
                let cleared =
                    to.chunks_exact_mut(step).zip(starts).filter(|(_, start)| **start != 0.0);
                cleared.for_each(|(state, _)| state.fill(0.0));
            }
            let (hidden, gates) =
                (&self.before[0][rows.start * step..], &mut self.gates[rows.start * wide..]);
            let x = (Strided::rows(hidden, step), rows.len());
            recurrent.forward(on, x, (Start::Accumulate, Finish::Nothing), gates);
            let [hidden, cells] =
                self.after.each_mut().map(|all| &mut all[rows.start * step..rows.end * step]);
            open_gates(isa, units, (gates, &self.before[1][rows.start * step..]), (hidden, cells));
            earlier = Some(rows.start);
        }
    }

    /// From the `deltas` at its outputs to those at its gates. `carried` is room for the deltas at each
    /// sequence's state that come from its later steps.
    pub fn backward<I: Isa>(
        &self,
        on @ (isa, _): (I, &Parameters),
        recurrent: &mut Linear,
        (deltas, gate_deltas): (&[f32], &mut [f32]),
        mut carried: [&mut [f32]; 2],
    ) {
        let (step, wide) = (stride(self.units), recurrent.shape.stride());
        carried.iter_mut().for_each(|state| state[..self.widths[0] * step].fill(0.0));
        let mut rows = self.starts.len()..self.starts.len();
        for width in self.widths.iter().rev() {
            rows = rows.start - width..rows.start;
            self.step_back(isa, rows.clone(), (deltas, gate_deltas), &mut carried);
            if rows.start > 0 {
                let from = (&gate_deltas[rows.start * wide..], rows.len());
                recurrent.pass_down(on, from, Finish::Nothing, (carried[0], step));
            }
            for (sequence, _) in
                rows.clone().enumerate().filter(|&(_, row)| self.starts[row] != 0.0)
            {
                carried.iter_mut().for_each(|state| state[sequence * step..][..step].fill(0.0));
            }
        }
    }

    /// One step's deltas at the gates, and at the cells that it began with.
    fn step_back<I: Isa>(
        &self,
        isa: I,
        rows: Range<usize>,
        (deltas, gate_deltas): (&[f32], &mut [f32]),
        [by_hidden, by_cell]: &mut [&mut [f32]; 2],
    ) {
        let (gate, step, wide) =
            (padded(self.units), stride(self.units), stride(4 * padded(self.units)));
        let Self { gates, before, after, .. } = self;
        vectorized!(isa, {
            let one = isa.splat(1.0);
            for (sequence, row) in rows.enumerate() {
                let (gates, out) = (&gates[row * wide..], &mut gate_deltas[row * wide..]);
                for unit in (0..gate).step_by(I::LANES) {
                    let (at, carried) = (row * step + unit, sequence * step + unit);
                    let (input, forget) = (isa.load(gates, unit), isa.load(gates, gate + unit));
                    let candidate = isa.load(gates, 2 * gate + unit);
                    let (output, shown) =
                        (isa.load(gates, 3 * gate + unit), tanh(isa, isa.load(after[1], at)));
                    let hidden = isa.load(deltas, at) + isa.load(by_hidden, carried);
                    let cell =
                        (hidden * output).mul_add(one - shown * shown, isa.load(by_cell, carried));
                    let kept = cell * forget;
                    isa.store(out, unit, cell * candidate * input * (one - input));
                    isa.store(out, gate + unit, kept * isa.load(before[1], at) * (one - forget));
                    isa.store(out, 2 * gate + unit, cell * input * (one - candidate * candidate));
                    isa.store(out, 3 * gate + unit, hidden * shown * output * (one - output));
                    isa.store(by_cell, carried, kept);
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
