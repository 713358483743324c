//! MLPs on the CPU's SIMD units, with no library underneath.
//!
//! A pass takes a tile of rows, which is still in cache when it goes backward. Rows are padded with
//! zeros to whole vectors, so no kernel has a scalar tail; padded weights get zero gradients and so
//! stay zero.

mod adam;
pub(super) mod buffer;
mod layout;
pub(crate) mod math;
mod narrow;
mod norm;
mod product;
pub(crate) mod simd;
#[cfg(test)]
mod tests;
mod trunk;

use std::any::Any;
use std::ops::Range;

pub(crate) use buffer::LINE;

use super::{
    Adam, Architecture, Columns, Input, Network, NetworkState, Operation, Pass, Rows, TILE, Wanted,
};
use crate::Result;
use adam::AdamState;
use buffer::{Buffer, stride};
use layout::Layout;
use product::Strided;
use simd::{InstructionSet, Isa, WithIsa, vectorized};
use trunk::{Deltas, Trunk};

pub(super) fn can_run(architecture: &Architecture) -> bool {
    architecture.layers.iter().all(|layer| {
        !matches!(layer.operation, Operation::Convolution { .. } | Operation::Lstm { .. })
    })
}

pub(crate) fn open(
    architecture: &Architecture,
    set: InstructionSet,
    beside_python: bool,
) -> Box<dyn Network> {
    set.dispatch(Build { architecture, acting: set.gentler().filter(|_| beside_python) })
}

/// Roughly the bytes that one copy takes, beyond what grows with its parameters.
pub(crate) fn workspace_bytes(architecture: &Architecture) -> f64 {
    let layers = architecture.layers.iter().map(|layer| 3.0 * stride(layer.output[0]) as f64);
    4.0 * TILE as f64 * (architecture.inputs() as f64 + layers.sum::<f64>())
}

/// Makes a network on an instruction set.
#[derive(Clone, Copy)]
pub(crate) struct Build<'a> {
    pub architecture: &'a Architecture,
    /// What [`Pass::Act`] runs on instead. Buffers lie the same way for every set.
    pub acting: Option<InstructionSet>,
}

impl WithIsa for Build<'_> {
    type Output = Box<dyn Network>;

    fn run<I: Isa>(self, isa: I) -> Self::Output {
        let Self { architecture, acting } = self;
        let mut layout = Layout::default();
        let trunks = architecture.trunks().iter().map(|t| Trunk::new(t, &mut layout)).collect();
        let constants = architecture.constants();
        let constants = constants.map(|c| (layout.add(&c.tensors[0]), c.columns.clone())).collect();
        let hidden = architecture.layers.iter().filter(|layer| layer.columns.is_empty());
        let widest = hidden.map(|layer| stride(layer.output[0])).max().unwrap_or(0);
        Box::new(Native {
            isa,
            acting,
            parameters: Buffer::zeros(layout.size),
            gradient: Buffer::zeros(layout.size),
            optimiser: AdamState::new(layout.size),
            layout,
            trunks,
            constants,
            transposed: true,
            inputs: architecture.inputs(),
            tile: Buffer::zeros(TILE * stride(architecture.inputs())),
            rows: 0,
            deltas: [(); 2].map(|()| Buffer::zeros(TILE * widest)),
            outputs: Columns::zeros(architecture.outputs(), TILE),
            input_slopes: Columns::zeros(0, TILE),
        })
    }
}

struct Native<I> {
    isa: I,
    acting: Option<InstructionSet>,
    layout: Layout,
    parameters: Buffer,
    gradient: Buffer,
    optimiser: AdamState,
    trunks: Vec<Trunk>,
    /// Where each constant layer is in the parameters, and in the outputs.
    constants: Vec<(usize, Range<usize>)>,
    /// Whether the trunks' transposes are of these parameters. A target network never needs them.
    transposed: bool,
    inputs: usize,
    /// The last pass's input, in padded rows, if it had to be copied; and how many.
    tile: Buffer,
    rows: usize,
    deltas: Deltas,
    outputs: Columns,
    input_slopes: Columns,
}

struct Forward<'a, I>(&'a mut Native<I>, Input<'a>);

impl<I: Isa> WithIsa for Forward<'_, I> {
    type Output = ();

    #[inline]
    fn run<A: Isa>(self, isa: A) {
        let Self(Native { trunks, tile, parameters, outputs, inputs, constants, .. }, input) = self;
        let (values, count, width) = (input.values.floats(), input.rows.len(), *inputs);
        let trunks = match input.pass {
            Pass::Act(trunk) | Pass::Estimate(trunk) => &mut trunks[trunk..=trunk],
            Pass::Learn => &mut trunks[..],
        };
        let rows = match input.rows {
            Rows::Range(range) if input.pass != Pass::Learn && !trunks[0].needs_padded_input() => {
                Strided::rows(&values[range.start * width..], width)
            }
            Rows::Range(range) => gather(values, width, range, tile),
            Rows::Chosen(chosen) => gather(values, width, chosen.iter().map(|&i| i as usize), tile),
        };
        for trunk in trunks {
            trunk.forward(isa, parameters, rows, count, outputs);
        }
        for (offset, columns) in constants {
            for (column, &value) in columns.clone().zip(&parameters[*offset..]) {
                outputs.column_mut(column)[..count].fill(value);
            }
        }
    }
}

/// Copies the chosen rows of `from` into padded rows.
fn gather<'a>(
    from: &[f32],
    width: usize,
    chosen: impl Iterator<Item = usize> + Clone,
    to: &'a mut [f32],
) -> Strided<'a> {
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
    Strided::rows(to, stride(width))
}

impl<I: Isa> Native<I> {
    fn alike(other: &dyn Network) -> &Self {
        (other as &dyn Any).downcast_ref().expect("it is placed alike")
    }
}

impl<I: Isa> Network for Native<I> {
    fn max_rows(&self) -> usize {
        TILE
    }

    fn forward(&mut self, input: Input) -> Result<&Columns> {
        self.rows = input.rows.len();
        match (input.pass, self.acting, self.isa) {
            (Pass::Act(_), Some(set), _) => set.dispatch(Forward(self, input)),
            (.., isa) => Forward(self, input).run(isa),
        }
        Ok(&self.outputs)
    }

    fn backward(&mut self, slopes: &Columns, wanted: Wanted) -> Result<&Columns> {
        let Self { isa, parameters, gradient, rows, deltas, input_slopes, .. } = self;
        if !std::mem::replace(&mut self.transposed, true) {
            self.trunks.iter_mut().for_each(|trunk| trunk.transpose_weights(*isa, parameters));
        }
        let input = Strided::rows(&self.tile, stride(self.inputs));
        if !wanted.inputs.is_empty() {
            input_slopes.reshape(wanted.inputs.len(), TILE);
            input_slopes.fill(0.0);
        }
        for (offset, columns) in self.constants.iter().filter(|_| wanted.weights) {
            let sums = &mut gradient[*offset..][..columns.len()];
            narrow::add_row_sums(*isa, &slopes[columns.start * TILE..], *rows, sums);
        }
        // The last trunk's activations are the freshest in cache.
        for trunk in self.trunks.iter().rev() {
            let weights = (&**parameters, wanted.weights.then_some(&mut **gradient));
            let inputs = (wanted.inputs.clone(), &mut **input_slopes);
            trunk.backward(*isa, weights, inputs, (input, *rows), slopes, deltas);
        }
        Ok(input_slopes)
    }

    fn clear_gradient(&mut self) -> Result<()> {
        self.gradient.fill(0.0);
        Ok(())
    }

    fn step(&mut self, adam: &Adam) -> Result<()> {
        self.optimiser.step(self.isa, &mut self.parameters, &self.gradient, adam);
        self.transposed = false;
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
            self.parameters.copy_from_slice(other);
        } else {
            let pairs = self.parameters.iter_mut().zip(other);
            vectorized!(self.isa, pairs.for_each(|(own, other)| *own += share * (other - *own)));
        }
        self.transposed = false;
        Ok(())
    }

    fn weights(&mut self) -> Result<Vec<f32>> {
        Ok(self.layout.export(&self.parameters))
    }

    fn set_weights(&mut self, weights: &[f32]) -> Result<()> {
        self.layout.import(weights, &mut self.parameters);
        self.transposed = false;
        Ok(())
    }

    fn gradient(&mut self) -> Result<Vec<f32>> {
        Ok(self.layout.export(&self.gradient))
    }

    fn set_gradient(&mut self, gradient: &[f32]) -> Result<()> {
        self.layout.import(gradient, &mut self.gradient);
        Ok(())
    }

    fn state(&mut self) -> Result<NetworkState> {
        Ok(NetworkState {
            adam_steps: self.optimiser.steps,
            first_moments: self.layout.export(&self.optimiser.first),
            second_moments: self.layout.export(&self.optimiser.second),
            recurrent: vec![],
        })
    }

    fn set_state(&mut self, state: &NetworkState) -> Result<()> {
        self.optimiser.steps = state.adam_steps;
        self.layout.import(&state.first_moments, &mut self.optimiser.first);
        self.layout.import(&state.second_moments, &mut self.optimiser.second);
        Ok(())
    }
}
