//! Graphs on the CPU's SIMD units, with no library underneath.
//!
//! A program is compiled to a list of kernel calls, which takes a tile of rows at a time. Rows are
//! padded with zeros to whole vectors, so no kernel has a scalar tail; padded weights get zero
//! gradients and so stay zero.

mod adam;
mod allocate;
mod blocked;
mod buffer;
mod columns;
mod compile;
mod convolution;
mod engines;
mod executor;
mod gather;
mod lanewise;
mod layout;
mod linear;
mod lstm;
mod math;
mod matrix;
mod narrow;
mod norm;
mod pass;
mod patches;
mod pixels;
mod placed;
mod product;
mod registers;
mod shard;
mod sharder;
pub(crate) mod simd;
mod sparse;
mod step;
#[cfg(test)]
mod tests;
mod tile;
mod winograd;

#[cfg(test)]
pub(crate) use blocked::Engine;
pub(crate) use buffer::TILE;
pub(crate) use engines::Engines;
pub(crate) use executor::{Native, Options};

use super::executor::Executor;
use super::graph::Network;
use super::graph::op::Op;
use super::placement::Placement;
use crate::{Result, parallel};
use simd::InstructionSet;

pub(super) fn open(networks: &[&Network], placement: Placement) -> Result<Box<dyn Executor>> {
    let set = InstructionSet::chosen()?;
    let options = Options {
        set,
        acting: set.gentler().filter(|_| placement.beside_python).unwrap_or(set),
        engines: Engines::new(set, placement.precision)?,
        threads: placement.is_sharded.then(parallel::cores),
    };
    Ok(Box::new(Native::new(networks, options)))
}

/// The rows that a network usually takes at once.
pub(crate) fn tile(network: &Network) -> usize {
    cost(network).short_tile().unwrap_or(TILE)
}

fn cost(network: &Network) -> sharder::Cost {
    sharder::Cost::of(&network.nodes, network.outputs.iter().map(|&(_, id)| id))
}

/// Roughly the bytes that a network takes for each row of a tile, forward and backward.
pub(crate) fn workspace_bytes(network: &Network) -> f64 {
    let floats = network.nodes.iter().map(|node| {
        let [channels, height, width] = node.shape;
        let copies = match node.op {
            Op::Layer(_) => 3.0,
            Op::Numbers | Op::Pixels(_) | Op::Unary(_) => 0.0,
            _ => 2.0,
        };
        copies * buffer::stride(channels) as f64 * height as f64 * width as f64
    });
    let gates = network.lstm_units().map_or(0.0, |units| 12.0 * units as f64);
    4.0 * (network.frame_stack.numbers() as f64 + floats.sum::<f64>() + gates)
}

/// About how many shards a pass of so many rows through a network is cut into.
pub(crate) fn shards(network: &Network, rows: usize) -> usize {
    cost(network).shards(rows)
}
