//! MLPs on the CPU's SIMD units, with no library underneath.
//!
//! A minibatch goes forward and backward a tile at a time, while that tile is in cache. Rows are
//! padded with zeros to whole vectors, so no kernel has a scalar tail; padded weights get zero
//! gradients and so stay zero.

mod adam;
mod buffer;
mod layout;
mod loss;
mod math;
mod narrow;
mod network;
mod norm;
mod product;
pub(crate) mod simd;
#[cfg(test)]
pub(super) mod tests;

use std::ops::Range;

use super::{Architecture, Backend, BackendState, Rollout};
use crate::Result;
use crate::env::Observations;
use crate::ppo::loss::{Losses, Objective};
use adam::Adam;
use buffer::{Buffer, LINE, stride};
use layout::Layout;
use loss::Heads;
use network::{Deltas, Network};
use product::Strided;
use simd::{InstructionSet, Isa, WithIsa};

/// Samples in a tile: a multiple of the product's six rows and of the widest vector.
const TILE: usize = 144;

pub(super) fn open(
    architecture: &Architecture,
    set: InstructionSet,
    beside_python: bool,
) -> Box<dyn Backend> {
    set.dispatch(Open { architecture, acting: set.gentler().filter(|_| beside_python) })
}

/// Roughly the bytes that one copy takes, beyond what grows with its parameters.
pub(crate) fn workspace_bytes(architecture: &Architecture) -> f64 {
    let hidden =
        architecture.model.hidden.iter().map(|&width| 6.0 * stride(width) as f64).sum::<f64>();
    let ends = architecture.inputs() as f64 + 4.0 * architecture.distribution.outputs() as f64;
    4.0 * TILE as f64 * (hidden + ends)
}

#[derive(Clone, Copy)]
struct Open<'a> {
    architecture: &'a Architecture,
    acting: Option<InstructionSet>,
}

impl WithIsa for Open<'_> {
    type Output = Box<dyn Backend>;

    fn run<I: Isa>(self, isa: I) -> Self::Output {
        Box::new(Native::new(isa, self.acting, self.architecture))
    }
}

/// The forward passes of one `act`.
struct Act<'a, I> {
    native: &'a mut Native<I>,
    observations: &'a [f32],
    /// `width` for each observation.
    outputs: &'a mut [f32],
    width: usize,
}

impl<I: Isa> WithIsa for Act<'_, I> {
    type Output = ();

    #[inline]
    fn run<A: Isa>(self, isa: A) {
        let Self { native, observations, outputs, width } = self;
        let tiles = observations.chunks(TILE * native.inputs).zip(outputs.chunks_mut(TILE * width));
        for (tile, outputs) in tiles {
            let rows = native.forward(isa, 0, tile);
            native.heads.write_policy(&native.parameters[native.log_stds.clone()], outputs);
            if native.keeps_values {
                native.seen_values.extend(native.heads.values(rows));
            }
        }
    }
}

struct Native<I> {
    isa: I,
    /// What `act` runs on, if not on `isa`. Buffers lie the same way for every set.
    acting: Option<InstructionSet>,
    layout: Layout,
    parameters: Buffer,
    gradient: Buffer,
    adam: Adam,
    /// The policy's and the value's, or one for both.
    networks: Vec<Network>,
    /// Where the free log deviations are in the parameters; empty without them.
    log_stds: Range<usize>,
    heads: Heads,
    inputs: usize,
    /// A tile of observations, in padded rows.
    tile: Buffer,
    deltas: Deltas,
    losses: Losses,
    /// A shared trunk gives values for free while acting. They are kept here during a rollout.
    seen_values: Vec<f32>,
    keeps_values: bool,
}

impl<I: Isa> Native<I> {
    fn new(isa: I, acting: Option<InstructionSet>, architecture: &Architecture) -> Self {
        let (mut layout, heads) = (Layout::default(), Heads::new(architecture));
        let mut network =
            |trunk, heads: &[&str], row| Network::new(architecture, trunk, heads, row, &mut layout);
        let networks = match architecture.trunks() {
            [policy, value] => vec![
                network(policy, &["policy.head"], 0),
                network(value, &["value.head"], heads.value_row),
            ],
            shared => vec![network(shared[0], &["policy.head", "value.head"], 0)],
        };
        let log_stds = match architecture.distribution.outputs() - architecture.head_outputs() {
            0 => 0..0,
            count => {
                let start = layout.add(architecture, "policy.log_std");
                start..start + count
            }
        };
        let widest =
            architecture.model.hidden.iter().map(|&width| stride(width)).max().unwrap_or(0);
        Self {
            isa,
            acting,
            parameters: Buffer::zeros(layout.size),
            gradient: Buffer::zeros(layout.size),
            adam: Adam::new(layout.size),
            layout,
            networks,
            log_stds,
            heads,
            inputs: architecture.inputs(),
            tile: Buffer::zeros(TILE * stride(architecture.inputs())),
            deltas: [(); 2].map(|()| Buffer::zeros(TILE * widest)),
            losses: Losses::default(),
            seen_values: vec![],
            keeps_values: false,
        }
    }

    /// Runs one network on up to a tile of consecutive observations, and returns how many.
    #[inline]
    fn forward(&mut self, isa: impl Isa, network: usize, observations: &[f32]) -> usize {
        let (rows, network) = (observations.len() / self.inputs, &mut self.networks[network]);
        let mut input = Strided::rows(observations, self.inputs);
        if network.needs_padded_input() {
            gather(observations, self.inputs, 0..rows, &mut self.tile);
            input = Strided::rows(&self.tile, stride(self.inputs));
        }
        network.forward(isa, &self.parameters, input, rows, &mut self.heads.outputs);
        rows
    }

    fn append_values(&mut self, observations: &Observations, values: &mut Vec<f32>) {
        for tile in observations.floats().chunks(TILE * self.inputs) {
            let rows = self.forward(self.isa, self.networks.len() - 1, tile);
            values.extend(self.heads.values(rows));
        }
    }

    fn transpose_weights(&mut self) {
        for network in &mut self.networks {
            network.transpose_weights(self.isa, &self.parameters);
        }
    }
}

/// Copies the chosen rows of `from` into padded rows.
fn gather(from: &[f32], width: usize, chosen: impl Iterator<Item = usize> + Clone, to: &mut [f32]) {
    if width < LINE / 2 {
        // Column by column, since a call to copy each row would cost more than the row.
        for column in 0..width {
            let rows = to.chunks_exact_mut(LINE).zip(chosen.clone());
            rows.for_each(|(row, index)| row[column] = from[index * width + column]);
        }
    } else {
        let rows = to.chunks_exact_mut(stride(width)).zip(chosen);
        rows.for_each(|(row, index)| row[..width].copy_from_slice(&from[index * width..][..width]));
    }
}

impl<I: Isa> Backend for Native<I> {
    fn begin_rollout(&mut self) {
        self.seen_values.clear();
        self.keeps_values = self.networks.len() == 1;
    }

    fn act(
        &mut self,
        observations: &Observations,
        starts: &[bool],
        outputs: &mut [f32],
    ) -> Result<()> {
        let (isa, acting, width) = (self.isa, self.acting, outputs.len() / starts.len());
        let act = Act { native: self, observations: observations.floats(), outputs, width };
        match acting {
            Some(set) => set.dispatch(act),
            None => act.run(isa),
        }
        Ok(())
    }

    fn load(&mut self, rollout: &mut Rollout) -> Result<()> {
        rollout.values.clear();
        rollout.bootstrap_values.clear();
        if std::mem::take(&mut self.keeps_values) {
            rollout.values.append(&mut self.seen_values);
        } else {
            self.append_values(&rollout.observations, &mut rollout.values);
        }
        self.append_values(&rollout.bootstrap_observations, &mut rollout.bootstrap_values);
        Ok(())
    }

    fn compute_gradient(
        &mut self,
        rollout: &Rollout,
        minibatch: Range<usize>,
        objective: &Objective,
    ) -> Result<()> {
        let (isa, share) = (self.isa, 1.0 / minibatch.len() as f32);
        self.gradient.fill(0.0);
        for samples in rollout.order[minibatch].chunks(TILE) {
            let (rows, chosen) = (samples.len(), samples.iter().map(|&sample| sample as usize));
            gather(rollout.observations.floats(), self.inputs, chosen, &mut self.tile);
            let input = Strided::rows(&self.tile, stride(self.inputs));
            for network in &mut self.networks {
                network.forward(isa, &self.parameters, input, rows, &mut self.heads.outputs);
            }
            self.heads.gather(rollout, samples);
            let log_stds = &self.parameters[self.log_stds.clone()];
            self.losses += self.heads.differentiate(isa, log_stds, rows, share, objective);
            let (deltas, length) = (&self.heads.deltas, rows.next_multiple_of(I::LANES));
            let at_log_stds = &deltas[(self.heads.value_row + 1) * TILE..];
            narrow::add_row_sums(
                isa,
                at_log_stds,
                length,
                &mut self.gradient[self.log_stds.clone()],
            );
            // The last network's activations are the freshest in cache.
            for network in self.networks.iter().rev() {
                network.backward(
                    isa,
                    (&self.parameters, &mut self.gradient),
                    (input, rows),
                    deltas,
                    &mut self.deltas,
                );
            }
        }
        Ok(())
    }

    fn step(&mut self, lr: f32, max_grad_norm: Option<f32>) -> Result<()> {
        self.adam.step(self.isa, &mut self.parameters, &self.gradient, lr, max_grad_norm);
        self.transpose_weights();
        Ok(())
    }

    fn take_losses(&mut self) -> Result<Losses> {
        Ok(std::mem::take(&mut self.losses))
    }

    fn gradient(&mut self) -> Result<Vec<f32>> {
        Ok(self.layout.export(&self.gradient))
    }

    fn set_gradient(&mut self, gradient: &[f32]) -> Result<()> {
        self.layout.import(gradient, &mut self.gradient);
        Ok(())
    }

    fn weights(&mut self) -> Result<Vec<f32>> {
        Ok(self.layout.export(&self.parameters))
    }

    fn set_weights(&mut self, weights: &[f32]) -> Result<()> {
        self.layout.import(weights, &mut self.parameters);
        self.transpose_weights();
        Ok(())
    }

    fn state(&mut self) -> Result<BackendState> {
        Ok(BackendState {
            adam_steps: self.adam.steps,
            first_moments: self.layout.export(&self.adam.first),
            second_moments: self.layout.export(&self.adam.second),
            recurrent: vec![],
        })
    }

    fn set_state(&mut self, state: &BackendState) -> Result<()> {
        self.adam.steps = state.adam_steps;
        self.layout.import(&state.first_moments, &mut self.adam.first);
        self.layout.import(&state.second_moments, &mut self.adam.second);
        Ok(())
    }
}
