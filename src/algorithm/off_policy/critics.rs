//! Twin Q networks for continuous actions, each with its target and on a core of its own.

use std::sync::Arc;

use super::halves::{input, passes};
use super::policy::trunk;
use crate::Result;
use crate::config::Config;
use crate::env::{Observations, Spec};
use crate::nn::{Adam, Architecture, Columns, Network, Operation, Pass, Wanted};
use crate::pair::Pair;
use crate::policy::Visible;
use crate::replay::Minibatch;

/// From a window and an action, side by side, to one value.
pub(super) fn architecture(config: &Config, spec: &Spec) -> Architecture {
    let extra = spec.action.distribution().width();
    let mut layers = Architecture { extra, ..Architecture::new(spec, config.env.context) };
    let visible = Visible::whole(&layers);
    let top = trunk(&mut layers, "critic", &config.model.of_critic(), visible);
    layers.push("critic.head", top, Operation::Head { width: 1, shared: false }, 0.1);
    layers
}

/// Some windows, an action for each, and how many.
pub(super) type Pairs<'a> = (&'a Observations, &'a Columns, usize);

#[repr(align(128))]
pub(super) struct Critic {
    pub network: Box<dyn Network>,
    pub target: Box<dyn Network>,
    /// Numbers in an action, and in a row of input, which ends with those.
    size: usize,
    numbers: usize,
    action_scale: f32,
    input: Observations,
    /// What the last pass found: each row's value, and how that moves with its action.
    values: Vec<f32>,
    by_action: Columns,
    slopes: Columns,
}

impl Critic {
    /// Both networks have this `architecture`.
    pub fn new(
        [network, target]: [Box<dyn Network>; 2],
        architecture: &Architecture,
        action_scale: f32,
    ) -> Self {
        let (size, numbers) = (architecture.extra, architecture.numbers());
        let (by_action, slopes) = (Columns::zeros(size, 0), Columns::zeros(1, 0));
        let input = Observations::zeros(architecture.input, 0);
        Self {
            network,
            target,
            size,
            numbers,
            action_scale,
            input,
            values: vec![],
            by_action,
            slopes,
        }
    }

    /// Makes these its input.
    fn load(&mut self, (windows, actions, rows): Pairs) {
        let (window, scale) = (windows.len() / rows, self.action_scale);
        match &mut self.input {
            Observations::Floats(input) => {
                let width = window + self.size;
                input.resize(rows * width, 0.0);
                for (to, from) in
                    input.chunks_exact_mut(width).zip(windows.floats().chunks_exact(window))
                {
                    to[..window].copy_from_slice(from);
                }
                for column in 0..self.size {
                    let rows = input.chunks_exact_mut(width).zip(actions.column(column));
                    rows.for_each(|(to, &from)| to[window + column] = from * scale);
                }
            }
            Observations::Bytes(input) => {
                input.clear();
                for (row, own) in windows.bytes().chunks_exact(window).enumerate() {
                    let action = (0..self.size).map(|column| actions.column(column)[row] * scale);
                    input.extend_from_slice(own);
                    input.extend(action.flat_map(f32::to_le_bytes));
                }
            }
        }
        self.values.clear();
    }

    fn estimate(&mut self, pairs: Pairs, by_target: bool) -> Result<()> {
        self.load(pairs);
        let network = if by_target { &mut self.target } else { &mut self.network };
        passes(&**network, 0..pairs.2).try_for_each(|part| {
            let outputs = network.forward(input(&self.input, &part, Pass::Estimate(0)))?;
            self.values.extend_from_slice(&outputs.column(0)[..part.len()]);
            Ok(())
        })
    }

    /// One step down `mean(weight (Q - target)² / 2)`.
    fn learn(&mut self, batch: &Minibatch, targets: &[f32], adam: &Adam) -> Result<()> {
        self.load((&batch.observations, &batch.actions, batch.len()));
        let (Self { network, values, slopes, input: own, .. }, share) =
            (self, 1.0 / batch.len() as f32);
        for part in passes(&**network, 0..batch.len()) {
            let outputs = network.forward(input(own, &part, Pass::Learn))?;
            values.extend_from_slice(&outputs.column(0)[..part.len()]);
            slopes.reshape(1, part.len());
            for (slope, row) in slopes.iter_mut().zip(part) {
                *slope = share * batch.weights[row] * (values[row] - targets[row]);
            }
            network.backward(slopes, Wanted::WEIGHTS)?;
        }
        network.step(adam)?;
        network.clear_gradient()
    }

    fn differentiate(&mut self, pairs: Pairs) -> Result<()> {
        self.load(pairs);
        self.by_action.reshape(self.size, pairs.2);
        for part in passes(&*self.network, 0..pairs.2) {
            let outputs = self.network.forward(input(&self.input, &part, Pass::Learn))?;
            self.values.extend_from_slice(&outputs.column(0)[..part.len()]);
            self.slopes.reshape(1, part.len());
            self.slopes.fill(self.action_scale);
            let wanted = Wanted { weights: false, inputs: self.numbers - self.size..self.numbers };
            let by_action = self.network.backward(&self.slopes, wanted)?;
            self.by_action.copy_rows(part.start, by_action, 0..part.len());
        }
        Ok(())
    }
}

pub(super) struct Critics {
    /// Two, or none.
    pub all: Vec<Critic>,
    pub pair: Arc<Pair>,
}

/// How the critics did on a batch, on average.
pub(super) struct Fit {
    pub loss: f32,
    pub value: f32,
}

impl Critics {
    /// For each pair, the lesser of the two targets' values.
    pub fn least_target(&mut self, pairs: Pairs) -> Result<impl Iterator<Item = f32> + use<'_>> {
        self.pair.each(&mut self.all, move |critic| critic.estimate(pairs, true))?;
        // Unlike `min`, this lets a NaN in the first through, and the second's shows in its loss.
        let least = |(&a, &b): (&f32, &f32)| if b < a { b } else { a };
        Ok(self.all[0].values.iter().zip(&self.all[1].values).map(least))
    }

    /// Writes how far their values are from `targets`, on average, to `errors`.
    pub fn judge(
        &mut self,
        batch: &Minibatch,
        targets: &[f32],
        errors: &mut Vec<f32>,
    ) -> Result<()> {
        let pairs = (&batch.observations, &batch.actions, batch.len());
        self.pair.each(&mut self.all, move |critic| critic.estimate(pairs, false))?;
        self.fit(batch, targets, errors);
        Ok(())
    }

    /// The same, and then each takes a step, which its target follows by the share `tau`.
    pub fn learn(
        &mut self,
        (batch, targets): (&Minibatch, &[f32]),
        (adam, tau): (&Adam, f32),
        errors: &mut Vec<f32>,
    ) -> Result<Fit> {
        self.pair.each(&mut self.all, move |critic| {
            critic.learn(batch, targets, adam)?;
            if tau > 0.0 { critic.target.blend_towards(&*critic.network, tau) } else { Ok(()) }
        })?;
        Ok(self.fit(batch, targets, errors))
    }

    fn fit(&self, batch: &Minibatch, targets: &[f32], errors: &mut Vec<f32>) -> Fit {
        let (mut loss, mut value) = (0.0, 0.0);
        let values = self.all[0].values.iter().zip(&self.all[1].values);
        errors.clear();
        errors.extend(values.zip(targets).zip(&batch.weights).map(|(((a, b), target), weight)| {
            (loss, value) =
                (loss + weight * ((a - target).powi(2) + (b - target).powi(2)), value + (a + b));
            ((a - target).abs() + (b - target).abs()) / 2.0
        }));
        Fit { loss: loss / (4 * batch.len()) as f32, value: value / (2 * batch.len()) as f32 }
    }

    /// For each pair, the least value among the first `count` critics, and its slope at the action.
    pub fn climb(&mut self, count: usize, pairs: Pairs) -> Result<(&[f32], &Columns)> {
        self.pair.each(&mut self.all[..count], move |critic| critic.differentiate(pairs))?;
        let (first, others) = self.all[..count].split_first_mut().expect("there is one");
        for other in others {
            for column in 0..first.size {
                let slopes = first
                    .by_action
                    .column_mut(column)
                    .iter_mut()
                    .zip(other.by_action.column(column));
                for ((slope, &theirs), (a, b)) in slopes.zip(first.values.iter().zip(&other.values))
                {
                    *slope = if b < a { theirs } else { *slope };
                }
            }
            first.values.iter_mut().zip(&other.values).for_each(|(a, b)| *a = a.min(*b));
        }
        Ok((&first.values, &first.by_action))
    }
}
