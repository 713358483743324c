//! A thread goes through its shards of a run, tile by tile.

use super::buffer::{Buffer, TILE};
use super::simd::{Isa, WithIsa};
use super::tile::{Inputs, Results, Workspace};
use crate::nn::executor::Rows;

/// So many sequences go through an LSTM abreast, or more if they are short. Fewer would leave each
/// step's product little to do, and more would not stay in cache.
const ABREAST: usize = 24;

/// What one shard of the last run has added up.
#[repr(align(128))]
pub(super) struct Shard {
    /// One for each network.
    pub gradients: Vec<Buffer>,
    pub sums: Vec<f64>,
}

impl Shard {
    pub fn new(networks: usize) -> Self {
        Self { gradients: vec![Buffer::default(); networks], sums: vec![] }
    }
}

/// One thread's part of a run: consecutive shards, each of `shard_rows` rows but for the last of all.
pub(super) struct Part<'a> {
    pub inputs: &'a Inputs<'a>,
    pub rows: &'a Rows<'a>,
    pub first_row: usize,
    pub shard_rows: usize,
    pub tile: usize,
    pub shards: &'a mut [Shard],
    pub workspace: &'a mut Workspace,
    pub reserved: &'a mut usize,
    pub output: &'a mut [f32],
}

impl WithIsa for Part<'_> {
    type Output = ();

    #[inline]
    fn run<I: Isa>(self, isa: I) {
        let Self {
            inputs,
            rows,
            mut first_row,
            shard_rows,
            tile,
            shards,
            workspace,
            reserved,
            mut output,
        } = self;
        for Shard { gradients, sums } in shards {
            sums.clear();
            sums.resize(inputs.code.sums, 0.0);
            for &network in &inputs.code.learners {
                gradients[network].grow(inputs.weights[network].len());
            }
            for (network, part) in &inputs.code.cleared {
                gradients[*network][part.clone()].fill(0.0);
            }
            let mut is_first = true;
            let mut run_tile = |workspace: &mut Workspace| {
                let count = workspace.tile.rows.len();
                if count > *reserved {
                    workspace.reserve(inputs.code, count);
                    *reserved = count;
                }
                let output = cut(&mut output, count * inputs.code.output_width);
                let is_first = std::mem::take(&mut is_first);
                workspace.run(isa, inputs, &mut Results { gradients, sums, output, is_first });
            };
            if let Rows::Sequences { rows, parts } = rows {
                let groups = parts.len().div_ceil(ABREAST.max(TILE / parts[0].len()));
                for group in parts.chunks(parts.len().div_ceil(groups)) {
                    workspace.tile.pack(rows, group);
                    run_tile(workspace);
                }
            } else {
                let end = rows.len().min(first_row + shard_rows);
                while first_row < end {
                    let within = first_row..end.min(first_row + tile);
                    first_row = within.end;
                    match rows {
                        Rows::Chosen(chosen) => {
                            workspace.tile.single_steps(chosen[within].iter().copied())
                        }
                        Rows::Range(all) => {
                            workspace.tile.single_steps(within.map(|row| (all.start + row) as u32))
                        }
                        Rows::Sequences { .. } => unreachable!("they have been run"),
                    }
                    run_tile(workspace);
                }
            }
            for (network, part) in &inputs.code.frozen {
                gradients[*network][part.clone()].fill(0.0);
            }
        }
    }
}

/// Takes the first `length` off `values`.
#[inline]
pub(super) fn cut<'a>(values: &mut &'a mut [f32], length: usize) -> &'a mut [f32] {
    values.split_off_mut(..length).expect("there are so many")
}
