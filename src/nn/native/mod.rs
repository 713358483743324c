//! Networks on the CPU's SIMD units, with no library underneath.
//!
//! A pass takes a tile of rows, which is still in cache when it goes backward. Rows are padded with
//! zeros to whole vectors, so no kernel has a scalar tail; padded weights get zero gradients and so
//! stay zero.

mod adam;
mod blocked;
pub(super) mod buffer;
mod chain;
mod convolution;
mod dense;
mod engines;
mod layout;
mod linear;
mod lstm;
pub(crate) mod math;
mod narrow;
mod norm;
mod pixels;
mod product;
pub(crate) mod simd;
mod staging;
#[cfg(test)]
mod tests;
mod trunk;

use std::any::Any;
use std::ops::Range;

#[cfg(test)]
pub(crate) use blocked::Engine;
pub(crate) use buffer::LINE;
pub(crate) use engines::Engines;

use super::{
    Adam, Architecture, Columns, Input, Layer, Network, NetworkState, Pass, Placement, Reading,
    TILE, Wanted,
};
use crate::Result;
use adam::AdamState;
use buffer::{Buffer, Parameters, stride};
use chain::{Builder, Deltas, Samples};
use layout::Layout;
use pixels::Reader;
use product::Strided;
use simd::{InstructionSet, Isa, WithIsa, vectorized};
use staging::Staging;
use trunk::Trunk;

pub(super) fn open(architecture: &Architecture, placement: Placement) -> Result<Box<dyn Network>> {
    let (set, Placement { envs, precision, beside_python, .. }) =
        (InstructionSet::chosen()?, placement);
    let (engines, acting) =
        (Engines::new(set, precision)?, set.gentler().filter(|_| beside_python));
    Ok(set.dispatch(Build { architecture, envs, engines, acting }))
}

/// Roughly the bytes that one copy takes for each row of a pass.
pub(crate) fn workspace_bytes(architecture: &Architecture) -> f64 {
    let floats = |[channels, height, width]: [usize; 3]| {
        3.0 * stride(channels) as f64 * (height * width) as f64
    };
    let layers = architecture.layers.iter().map(|layer| floats(layer.output));
    let gates = architecture.memory().map_or(0.0, |units| 8.0 * floats([units, 1, 1]));
    4.0 * (architecture.inputs() as f64 + layers.sum::<f64>() + gates)
}

fn max_rows(architecture: &Architecture, engines: Engines) -> usize {
    let is_wide = |layer: &Layer| layer.input[0] * layer.output[0] > linear::MOST_DIRECT;
    if architecture.memory().is_some() {
        usize::MAX
    } else if engines.halved.is_some()
        && architecture.images.is_empty()
        && architecture.layers.iter().any(is_wide)
    {
        // In bf16, one tile's sums take less time than fetching a wide layer's gradient to add them to.
        4 * TILE
    } else {
        TILE
    }
}

/// Makes a network on an instruction set.
#[derive(Clone, Copy)]
pub(crate) struct Build<'a> {
    pub architecture: &'a Architecture,
    /// Environments that it acts for.
    pub envs: usize,
    pub engines: Engines,
    /// What [`Pass::Act`] runs on instead. Buffers lie the same way for every set.
    pub acting: Option<InstructionSet>,
}

impl WithIsa for Build<'_> {
    type Output = Box<dyn Network>;

    fn run<I: Isa>(self, isa: I) -> Self::Output {
        let Self { architecture, envs, engines, acting } = self;
        let mut builder = Builder { architecture, layout: Layout::default(), engines };
        let trunks: Vec<_> =
            architecture.trunks().iter().map(|trunk| Trunk::new(trunk, &mut builder)).collect();
        let (mut layout, constants) = (builder.layout, architecture.constants());
        let constants = constants.map(|c| (layout.add(&c.tensors[0]), c.columns.clone())).collect();
        Box::new(Native {
            isa,
            acting,
            architecture: architecture.clone(),
            parameters: Parameters::zeros(layout.size),
            gradient: Buffer::zeros(layout.size),
            optimiser: AdamState::new(layout.size),
            layout,
            envs,
            max_rows: max_rows(architecture, engines),
            memory: vec![0.0; trunks.len() * 2 * envs * architecture.memory().unwrap_or(0)],
            trunks,
            constants,
            staging: Staging::new(Reader::each(&architecture.images, &architecture.readings())),
            deltas: Deltas::default(),
            outputs: Columns::zeros(architecture.outputs(), TILE),
            input_slopes: Columns::zeros(0, TILE),
        })
    }
}

struct Native<I> {
    isa: I,
    acting: Option<InstructionSet>,
    architecture: Architecture,
    layout: Layout,
    parameters: Parameters,
    gradient: Buffer,
    optimiser: AdamState,
    envs: usize,
    max_rows: usize,
    /// As [`NetworkState::recurrent`].
    memory: Vec<f32>,
    trunks: Vec<Trunk>,
    /// Where each constant layer is in the parameters, and in the outputs.
    constants: Vec<(usize, Range<usize>)>,
    staging: Staging,
    deltas: Deltas,
    outputs: Columns,
    input_slopes: Columns,
}

struct Forward<'a, I>(&'a mut Native<I>, &'a Input<'a>);

impl<I: Isa> WithIsa for Forward<'_, I> {
    type Output = ();

    #[inline]
    fn run<A: Isa>(self, isa: A) {
        let Self(network, input) = self;
        let Native { architecture, trunks, staging, parameters, outputs, memory, envs, .. } =
            network;
        let (count, rows) = (trunks.len(), input.rows.len());
        let wanted = match input.pass {
            Pass::Act(trunk) | Pass::Estimate(trunk) => trunk..trunk + 1,
            Pass::Learn => 0..count,
        };
        // A head that reads the input itself needs padded rows.
        let may_stay = input.pass != Pass::Learn && !trunks[wanted.start].chain.is_empty();
        let in_place = staging.fill(architecture, input, may_stay);
        if !memory.is_empty() {
            staging.fill_timeline(input, *envs);
        }
        outputs.reshape(architecture.outputs(), rows);
        let mut samples = staging.samples();
        samples.numbers = in_place.unwrap_or(samples.numbers);
        for index in wanted {
            let trunk = &mut trunks[index];
            if memory.is_empty() {
                trunk.forward((isa, parameters), &samples, outputs);
                continue;
            }
            let own = |all: &[f32]| index * all.len() / count..(index + 1) * all.len() / count;
            let states = input.memory.as_ref().map_or(&memory[..], |given| given.states);
            trunk.forward(
                (isa, parameters),
                &Samples { state: &states[own(states)], ..samples },
                outputs,
            );
            if let (Pass::Act(_), Some(lstm)) = (input.pass, trunk.chain.lstm()) {
                let own = own(memory);
                lstm.keep_state(rows - *envs..rows, &mut memory[own]);
            }
        }
        for (offset, columns) in &network.constants {
            for (column, &value) in columns.clone().zip(&parameters[*offset..]) {
                outputs.column_mut(column)[..rows].fill(value);
            }
        }
    }
}

impl<I: Isa> Native<I> {
    fn alike(other: &dyn Network) -> &Self {
        (other as &dyn Any).downcast_ref().expect("it is placed alike")
    }
}

impl<I: Isa> Network for Native<I> {
    fn max_rows(&self) -> usize {
        self.max_rows
    }

    fn forward(&mut self, input: Input) -> Result<&Columns> {
        match (input.pass, self.acting, self.isa) {
            (Pass::Act(_), Some(set), _) => set.dispatch(Forward(self, &input)),
            (.., isa) => Forward(self, &input).run(isa),
        }
        Ok(&self.outputs)
    }

    fn backward(&mut self, slopes: &Columns, wanted: Wanted) -> Result<&Columns> {
        let Self { isa, parameters, gradient, deltas, input_slopes, .. } = self;
        let (samples, step) = (self.staging.samples(), slopes.stride());
        if !wanted.inputs.is_empty() {
            input_slopes.reshape(wanted.inputs.len(), samples.rows);
            input_slopes.fill(0.0);
        }
        for (offset, columns) in self.constants.iter().filter(|_| wanted.weights) {
            let own = Strided::rows(&slopes[columns.start * step..], step);
            narrow::add_row_sums(
                *isa,
                own,
                samples.rows,
                &mut gradient[*offset..][..columns.len()],
            );
        }
        // The last trunk's activations are the freshest in cache.
        for trunk in self.trunks.iter_mut().rev() {
            let (gradient, inputs) = (
                wanted.weights.then_some(&mut **gradient),
                (wanted.inputs.clone(), &mut *input_slopes),
            );
            trunk.backward((*isa, parameters), (&samples, slopes), deltas, gradient, inputs);
        }
        Ok(input_slopes)
    }

    fn clear_gradient(&mut self) -> Result<()> {
        self.gradient.fill(0.0);
        Ok(())
    }

    fn step(&mut self, adam: &Adam) -> Result<()> {
        self.optimiser.step(self.isa, self.parameters.change(), &self.gradient, adam);
        Ok(())
    }

    fn add_gradient(&mut self, other: &dyn Network) -> Result<()> {
        let pairs = self.gradient.iter_mut().zip(&*Self::alike(other).gradient);
        vectorized!(self.isa, pairs.for_each(|(own, other)| *own += other));
        Ok(())
    }

    fn blend_towards(&mut self, other: &dyn Network, share: f32) -> Result<()> {
        let other = &*Self::alike(other).parameters;
        if share == 1.0 {
            self.parameters.change().copy_from_slice(other);
        } else {
            let pairs = self.parameters.change().iter_mut().zip(other);
            vectorized!(self.isa, pairs.for_each(|(own, other)| *own += share * (other - *own)));
        }
        Ok(())
    }

    fn weights(&mut self) -> Result<Vec<f32>> {
        Ok(self.layout.export(&self.parameters))
    }

    fn set_weights(&mut self, weights: &[f32]) -> Result<()> {
        self.layout.import(weights, self.parameters.change());
        Ok(())
    }

    fn set_readings(&mut self, readings: &[Reading]) -> Result<()> {
        self.staging.readers = Reader::each(&self.architecture.images, readings);
        Ok(())
    }

    fn gradient(&mut self) -> Result<Vec<f32>> {
        Ok(self.layout.export(&self.gradient))
    }

    fn set_gradient(&mut self, gradient: &[f32]) -> Result<()> {
        self.layout.import(gradient, &mut self.gradient);
        Ok(())
    }

    fn memory(&mut self) -> Result<Vec<f32>> {
        Ok(self.memory.clone())
    }

    fn set_memory(&mut self, memory: &[f32]) -> Result<()> {
        self.memory.copy_from_slice(memory);
        Ok(())
    }

    fn state(&mut self) -> Result<NetworkState> {
        Ok(NetworkState {
            adam_steps: self.optimiser.steps,
            first_moments: self.layout.export(&self.optimiser.first),
            second_moments: self.layout.export(&self.optimiser.second),
            recurrent: self.memory.clone(),
        })
    }

    fn set_state(&mut self, state: &NetworkState) -> Result<()> {
        self.optimiser.steps = state.adam_steps;
        self.memory.clone_from(&state.recurrent);
        self.layout.import(&state.first_moments, &mut self.optimiser.first);
        self.layout.import(&state.second_moments, &mut self.optimiser.second);
        Ok(())
    }
}
