//! A network that takes half of each batch on each of two cores.

use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::env::Observations;
use crate::nn::{Adam, Columns, Input, Network, Pass, Rows, Wanted};
use crate::pair::Pair;

/// Consecutive parts of `rows`, each as many as `network` takes at once.
pub(super) fn passes(
    network: &dyn Network,
    rows: Range<usize>,
) -> impl DoubleEndedIterator<Item = Range<usize>> + use<> {
    let most = network.max_rows().min(rows.len()).max(1);
    rows.clone().step_by(most).map(move |first| first..rows.end.min(first + most))
}

pub(super) fn input<'a>(values: &'a Observations, rows: &Range<usize>, pass: Pass) -> Input<'a> {
    Input::new(values, Rows::Range(rows.clone()), pass)
}

#[repr(align(128))]
struct Half {
    network: Box<dyn Network>,
    /// Which of the halves it is.
    index: usize,
    outputs: Columns,
    slopes: Columns,
}

/// One or two copies with the same weights. The first has the optimiser.
pub(super) struct Halves {
    halves: Vec<Half>,
    /// Whether the second has yet to take the weights of the last step.
    behind: bool,
    columns: usize,
    /// Of the last pass.
    rows: usize,
    outputs: Columns,
    pair: Arc<Pair>,
}

impl Halves {
    /// Each of `copies` has `columns` outputs.
    pub fn new(copies: Vec<Box<dyn Network>>, columns: usize, pair: Arc<Pair>) -> Self {
        let none = || Columns::zeros(columns, 0);
        let half = |(index, network)| Half { network, index, outputs: none(), slopes: none() };
        Self {
            halves: copies.into_iter().enumerate().map(half).collect(),
            behind: false,
            columns,
            rows: 0,
            outputs: none(),
            pair,
        }
    }

    /// The one to read weights and the optimiser from.
    pub fn first(&mut self) -> &mut dyn Network {
        &mut *self.halves[0].network
    }

    pub fn set_weights(&mut self, weights: &[f32]) -> Result<()> {
        self.copies().try_for_each(|network| network.set_weights(weights))
    }

    pub fn copies(&mut self) -> impl Iterator<Item = &mut dyn Network> {
        self.halves.iter_mut().map(|half| &mut *half.network)
    }

    /// The outputs for the first `rows` of `values`.
    pub fn estimate(&mut self, values: &Observations, rows: usize) -> Result<&Columns> {
        self.pass(values, rows, Pass::Estimate(0))
    }

    /// The same, where [`learn`](Self::learn) follows.
    pub fn forward(&mut self, values: &Observations, rows: usize) -> Result<&Columns> {
        self.pass(values, rows, Pass::Learn)
    }

    /// Readies the second copy for the next pass. That does so itself if need be, but between two
    /// cores it takes long enough to be worth doing beside other work.
    pub fn catch_up(&mut self) -> Result<()> {
        if let (true, [first, second]) = (std::mem::take(&mut self.behind), &mut self.halves[..]) {
            second.network.blend_towards(&*first.network, 1.0)?;
            second.network.clear_gradient()?;
        }
        Ok(())
    }

    /// Gives the rows that each half takes.
    fn split(&self) -> impl Fn(usize) -> Range<usize> + Copy + use<> {
        let (rows, each) = (self.rows, self.rows.div_ceil(self.halves.len()));
        move |index| index * each..rows.min((index + 1) * each)
    }

    fn pass(&mut self, values: &Observations, rows: usize, pass: Pass) -> Result<&Columns> {
        self.catch_up()?;
        self.rows = rows;
        let (columns, rows_of) = (self.columns, self.split());
        self.pair.each(&mut self.halves, move |Half { network, index, outputs, .. }| {
            let rows = rows_of(*index);
            outputs.reshape(columns, rows.len());
            passes(&**network, rows.clone()).try_for_each(|part| {
                let own = network.forward(input(values, &part, pass))?;
                outputs.copy_rows(part.start - rows.start, own, 0..part.len());
                Ok(())
            })
        })?;
        self.outputs.reshape(columns, rows);
        for Half { index, outputs, .. } in &self.halves {
            self.outputs.copy_rows(rows_of(*index).start, outputs, 0..rows_of(*index).len());
        }
        Ok(&self.outputs)
    }

    /// Takes a step down a loss that has these `slopes` at the outputs for `values`.
    pub fn learn(&mut self, values: &Observations, slopes: &Columns, adam: &Adam) -> Result<()> {
        let (columns, rows_of) = (self.columns, self.split());
        self.pair.each(&mut self.halves, move |Half { network, index, slopes: own, .. }| {
            let rows = rows_of(*index);
            passes(&**network, rows.clone()).rev().try_for_each(|part| {
                // The network remembers only its last pass.
                if part.end < rows.end {
                    network.forward(input(values, &part, Pass::Learn))?;
                }
                own.reshape(columns, part.len());
                own.copy_rows(0, slopes, part);
                network.backward(own, Wanted::WEIGHTS).map(drop)
            })
        })?;
        if let [first, second] = &mut self.halves[..] {
            first.network.add_gradient(&*second.network)?;
            self.behind = true;
        }
        self.first().step(adam)?;
        self.first().clear_gradient()
    }

    /// Moves its weights `share` of the way to the `leader`'s.
    pub fn follow(&mut self, leader: &Self, share: f32) -> Result<()> {
        self.behind = true;
        self.first().blend_towards(&*leader.halves[0].network, share)
    }
}
