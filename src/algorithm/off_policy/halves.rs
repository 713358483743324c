//! A network that takes half of each batch on each of two cores.

use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::env::Observations;
use crate::nn::{Adam, Columns, Input, Network, Pass, Rows, Wanted};
use crate::pair::Pair;

/// Consecutive parts of `rows`, each as many as `network` takes at once.
pub(super) fn passes(network: &dyn Network, rows: Range<usize>) -> impl DoubleEndedIterator<Item = Range<usize>> + use<> {
    let most = network.max_rows().min(rows.len()).max(1);
    rows.clone().step_by(most).map(move |first| first..rows.end.min(first + most))
}

pub(super) fn input<'a>(values: &'a Observations, rows: &Range<usize>, pass: Pass) -> Input<'a> {
    Input { values, rows: Rows::Range(rows.clone()), starts: &[], pass }
}

#[repr(align(128))]
struct Half {
    network: Box<dyn Network>,
    rows: Range<usize>,
    outputs: Columns,
    slopes: Columns,
}

/// One or two copies with the same weights. The first has the optimiser.
pub(super) struct Halves {
    halves: Vec<Half>,
    columns: usize,
    outputs: Columns,
    pair: Arc<Pair>,
}

impl Halves {
    /// Each of `copies` has `columns` outputs.
    pub fn new(copies: Vec<Box<dyn Network>>, columns: usize, pair: Arc<Pair>) -> Self {
        let none = || Columns::zeros(columns, 0);
        let half = |network| Half { network, rows: 0..0, outputs: none(), slopes: none() };
        Self { halves: copies.into_iter().map(half).collect(), columns, outputs: none(), pair }
    }

    /// The one to read weights and the optimiser from.
    pub fn first(&mut self) -> &mut dyn Network {
        &mut *self.halves[0].network
    }

    pub fn set_weights(&mut self, weights: &[f32]) -> Result<()> {
        self.halves.iter_mut().try_for_each(|half| half.network.set_weights(weights))
    }

    /// The outputs for the first `rows` of `values`.
    pub fn estimate(&mut self, values: &Observations, rows: usize) -> Result<&Columns> {
        self.pass(values, rows, Pass::Estimate(0))
    }

    /// The same, where [`learn`](Self::learn) follows.
    pub fn forward(&mut self, values: &Observations, rows: usize) -> Result<&Columns> {
        self.pass(values, rows, Pass::Learn)
    }

    fn pass(&mut self, values: &Observations, rows: usize, pass: Pass) -> Result<&Columns> {
        let (columns, each) = (self.columns, rows.div_ceil(self.halves.len()));
        for (index, half) in self.halves.iter_mut().enumerate() {
            half.rows = index * each..rows.min((index + 1) * each);
        }
        self.pair.each(&mut self.halves, |Half { network, rows, outputs, .. }| {
            outputs.reshape(columns, rows.len());
            passes(&**network, rows.clone()).try_for_each(|part| {
                let own = network.forward(input(values, &part, pass))?;
                outputs.copy_rows(part.start - rows.start, own, 0..part.len());
                Ok(())
            })
        })?;
        self.outputs.reshape(columns, rows);
        for half in &self.halves {
            self.outputs.copy_rows(half.rows.start, &half.outputs, 0..half.rows.len());
        }
        Ok(&self.outputs)
    }

    /// Takes a step down a loss that has these `slopes` at the outputs for `values`.
    pub fn learn(&mut self, values: &Observations, slopes: &Columns, adam: &Adam) -> Result<()> {
        let columns = self.columns;
        self.pair.each(&mut self.halves, |Half { network, rows, slopes: own, .. }| {
            network.clear_gradient()?;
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
        let (first, others) = self.halves.split_first_mut().expect("it has a copy");
        others.iter().try_for_each(|other| first.network.add_gradient(&*other.network))?;
        first.network.step(adam)?;
        others.iter_mut().try_for_each(|other| other.network.blend_towards(&*first.network, 1.0))
    }

    /// Moves its weights `share` of the way to the `leader`'s.
    pub fn follow(&mut self, leader: &Self, share: f32) -> Result<()> {
        let mut pairs = self.halves.iter_mut().zip(&leader.halves);
        pairs.try_for_each(|(own, leader)| own.network.blend_towards(&*leader.network, share))
    }
}
