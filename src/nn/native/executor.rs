//! The native backend's weights and programs, and how runs and steps are spread over threads.

use std::ops::Range;

use super::adam::{AdamStep, Length};
use super::allocate::Pool;
use super::buffer::{Buffer, LINE, Parameters, TILE};
use super::compile::compile;
use super::engines::Engines;
use super::pixels::Reader;
use super::placed::Placed;
use super::shard::{Part, Shard, cut};
use super::sharder::{Cost, Sharder};
use super::simd::InstructionSet;
use super::step::Code;
use super::tile::{Inputs, Workspace};
use crate::Result;
use crate::nn::executor::{Adam, AdamState, Executor, Feed, Field, ProgramId, Rows, SoftUpdate};
use crate::nn::graph::{FrameStack, Network, PixelScale, Program};

/// An optimiser's step is not worth another thread for fewer weights.
const LEAST_WEIGHTS: usize = 2048;
/// The calling thread does about so many while the others learn of their parts.
const HEAD_START: usize = 1536;

/// How an executor computes.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub set: InstructionSet,
    /// What programs that act run on. Buffers lie the same way for every set.
    pub acting: InstructionSet,
    pub engines: Engines,
    /// With how many threads, if runs are cut into shards.
    pub threads: Option<usize>,
}

struct Compiled {
    code: Code,
    set: InstructionSet,
    cost: Cost,
    /// The rows of a tile that each thread has room for.
    reserved: Vec<usize>,
    output: Vec<f32>,
    sums: Vec<f64>,
    /// Whether each of those two has been taken, and so starts anew.
    output_is_taken: bool,
    sums_are_taken: bool,
}

pub(crate) struct Native {
    options: Options,
    frame_stack: FrameStack,
    readers: Vec<Reader>,
    placed: Placed,
    /// The most rows in a tile.
    tile: usize,
    // These have an entry for each network.
    weights: Vec<Parameters>,
    optimisers: Vec<AdamState<Buffer>>,
    /// Its gradient is the sum of so many shards'.
    gradient_shards: Vec<usize>,

    programs: Vec<Compiled>,
    pool: Pool,
    shards: Vec<Shard>,
    /// One for each thread.
    workspaces: Vec<Workspace>,
    sharder: Sharder,
}

impl Native {
    pub fn new(networks: &[&Network], options: Options) -> Self {
        let (placed, frame_stack) =
            (Placed::new(networks, options.engines), networks[0].frame_stack.clone());
        Self {
            options,
            readers: Reader::each(&frame_stack.images, &frame_stack.pixel_scales()),
            frame_stack,
            // In bf16, one tile's sums take less time than fetching a wide layer's gradient to add them to.
            tile: if placed.is_wide_bf16(options.engines) { 4 * TILE } else { TILE },
            weights: placed.layouts.iter().map(|layout| Parameters::zeros(layout.size)).collect(),
            optimisers: vec![AdamState::default(); networks.len()],
            gradient_shards: vec![1; networks.len()],
            programs: vec![],
            pool: Pool::default(),
            shards: vec![Shard::new(networks.len())],
            workspaces: vec![Workspace::new(placed.kernels.clone())],
            sharder: Sharder::default(),
            placed,
        }
    }

    /// The sum of its shards', which becomes the first's.
    fn whole_gradient(&mut self, network: usize) -> &mut [f32] {
        let count = std::mem::replace(&mut self.gradient_shards[network], 1);
        let (first, others) = self.shards[..count].split_first_mut().expect("there is one");
        let sums = first.gradients[network].grow(self.weights[network].len());
        for other in others {
            sums.iter_mut().zip(&*other.gradients[network]).for_each(|(sum, term)| *sum += term);
        }
        sums
    }

    /// Networks that never learn need no room for one.
    fn optimiser_of(&mut self, network: usize) -> &mut AdamState<Buffer> {
        let (optimiser, size) = (&mut self.optimisers[network], self.weights[network].len());
        optimiser.first_moments.grow(size);
        optimiser.second_moments.grow(size);
        optimiser
    }
}

impl Executor for Native {
    fn compile(&mut self, program: &Program) -> Result<ProgramId> {
        let code = compile(program, &self.frame_stack, &self.placed, &mut self.pool)?;
        self.programs.push(Compiled {
            set: if program.acts { self.options.acting } else { self.options.set },
            cost: Cost::of(&program.nodes, program.results().chain(program.loss)),
            reserved: vec![0],
            output: vec![],
            sums: vec![0.0; code.sums],
            output_is_taken: false,
            sums_are_taken: false,
            code,
        });
        Ok(ProgramId(self.programs.len() - 1))
    }

    fn upload(&mut self, _: &[Field], _: Range<usize>) -> Result<()> {
        Ok(())
    }

    fn run(&mut self, program: ProgramId, Feed { fields, rows, scalars, .. }: &Feed) -> Result<()> {
        let Self { frame_stack, readers, weights, shards, workspaces, tile, .. } = self;
        let Compiled { code, set, cost, reserved, output, sums, output_is_taken, sums_are_taken } =
            &mut self.programs[program.0];
        let (count, width, tile) =
            (rows.len(), code.output_width, cost.short_tile().unwrap_or(*tile));
        let earlier = if std::mem::take(output_is_taken) { 0 } else { output.len() };
        output.resize(earlier + count * width, 0.0);
        let mut output = &mut output[earlier..];
        let inputs = &Inputs {
            code,
            weights,
            fields,
            scalars,
            row_share: 1.0 / count as f32,
            frame_stack,
            readers,
        };

        let mut shard_count = 1;
        match self.options.threads.filter(|_| !matches!(rows, Rows::Sequences { .. })) {
            None => {
                let (shards, workspace, reserved) =
                    (&mut shards[..1], &mut workspaces[0], &mut reserved[0]);
                set.dispatch(Part {
                    inputs,
                    rows,
                    first_row: 0,
                    shard_rows: count,
                    tile,
                    shards,
                    workspace,
                    reserved,
                    output,
                });
            }
            Some(threads) => {
                // The product is slowest on the rows that are left over from sixes and fours.
                let shard_rows = count.div_ceil(cost.shards(count)).next_multiple_of(4);
                shard_count = count.div_ceil(shard_rows);
                let each = shard_count.div_ceil(threads);
                let threads = shard_count.div_ceil(each);
                shards.resize_with(shards.len().max(shard_count), || Shard::new(weights.len()));
                workspaces.resize_with(workspaces.len().max(threads), || {
                    Workspace::new(self.placed.kernels.clone())
                });
                reserved.resize(workspaces.len(), 0);
                let parts =
                    shards[..shard_count].chunks_mut(each).zip(workspaces.iter_mut().zip(reserved));
                let parts = parts.enumerate().map(|(index, (shards, (workspace, reserved)))| {
                    let length = output.len().min(each * shard_rows * width);
                    let output = cut(&mut output, length);
                    let first_row = index * each * shard_rows;
                    Part {
                        inputs,
                        rows,
                        first_row,
                        shard_rows,
                        tile,
                        shards,
                        workspace,
                        reserved,
                        output,
                    }
                });
                self.sharder.each(parts, |part| set.dispatch(part));
            }
        }
        code.learners.iter().for_each(|&network| self.gradient_shards[network] = shard_count);
        if std::mem::take(sums_are_taken) {
            sums.fill(0.0);
        }
        for shard in &shards[..shard_count] {
            sums.iter_mut().zip(&shard.sums).for_each(|(sum, term)| *sum += term);
        }
        Ok(())
    }

    fn take_output(&mut self, program: ProgramId) -> Result<&[f32]> {
        let program = &mut self.programs[program.0];
        if std::mem::replace(&mut program.output_is_taken, true) {
            program.output.clear();
        }
        Ok(&program.output)
    }

    fn take_sums(&mut self, program: ProgramId) -> Result<&[f64]> {
        let program = &mut self.programs[program.0];
        if std::mem::replace(&mut program.sums_are_taken, true) {
            program.sums.fill(0.0);
        }
        Ok(&program.sums)
    }

    fn step(&mut self, network: usize, adam: &Adam, target: Option<SoftUpdate>) -> Result<()> {
        let (set, size) = (self.options.set, self.weights[network].len());
        let clip = adam.max_grad_norm.map_or(1.0, |max| {
            (max / (set.dispatch(Length(self.whole_gradient(network))) + Adam::CLIP_EPSILON))
                .min(1.0)
        });
        self.shards[0].gradients[network].grow(size);
        self.optimiser_of(network).steps += 1;
        let AdamState { steps, first_moments, second_moments } = &mut self.optimisers[network];
        let (rate, epsilon) = adam.corrected(*steps);
        let shards = &self.shards[..self.gradient_shards[network]];
        let threads =
            self.options.threads.unwrap_or(1).min(shards.len()).min(size.div_ceil(LEAST_WEIGHTS));
        let (mut weights, mut targets) = match target {
            None => (self.weights[network].change(), None),
            Some(SoftUpdate { target, tau }) => {
                let both = self.weights.get_disjoint_mut([network, target]);
                let [weights, target] = both.expect("a network is not its own target");
                (weights.change(), Some((target.change(), tau)))
            }
        };
        let (mut first_moments, mut second_moments) =
            (&mut first_moments[..], &mut second_moments[..]);
        let later = size.saturating_sub(HEAD_START) / threads / LINE * LINE;
        let parts = (0..threads).map(|thread| {
            let (start, length) =
                (size - weights.len(), weights.len() - (threads - 1 - thread) * later);
            AdamStep {
                weights: cut(&mut weights, length),
                first_moments: cut(&mut first_moments, length),
                second_moments: cut(&mut second_moments, length),
                gradients: shards.iter().map(move |shard| &shard.gradients[network][start..]),
                target: targets.as_mut().map(|(target, tau)| (cut(target, length), *tau)),
                clip,
                rate: rate as f32,
                epsilon: epsilon as f32,
            }
        });
        self.sharder.each(parts, |part| set.dispatch(part));
        Ok(())
    }

    fn weights(&mut self, network: usize) -> Result<Vec<f32>> {
        Ok(self.placed.layouts[network].export(&self.weights[network]))
    }

    fn set_weights(&mut self, network: usize, weights: &[f32]) -> Result<()> {
        self.placed.layouts[network].import(weights, self.weights[network].change());
        Ok(())
    }

    fn gradient(&mut self, network: usize) -> Result<Vec<f32>> {
        self.whole_gradient(network);
        Ok(self.placed.layouts[network].export(&self.shards[0].gradients[network]))
    }

    fn set_gradient(&mut self, network: usize, gradient: &[f32]) -> Result<()> {
        self.whole_gradient(network);
        self.placed.layouts[network].import(gradient, &mut self.shards[0].gradients[network]);
        Ok(())
    }

    fn optimiser(&mut self, network: usize) -> Result<AdamState<Vec<f32>>> {
        self.optimiser_of(network);
        let (AdamState { steps, first_moments, second_moments }, layout) =
            (&self.optimisers[network], &self.placed.layouts[network]);
        Ok(AdamState {
            steps: *steps,
            first_moments: layout.export(first_moments),
            second_moments: layout.export(second_moments),
        })
    }

    fn set_optimiser(&mut self, network: usize, state: &AdamState<Vec<f32>>) -> Result<()> {
        self.optimiser_of(network).steps = state.steps;
        let (optimiser, layout) = (&mut self.optimisers[network], &self.placed.layouts[network]);
        layout.import(&state.first_moments, &mut optimiser.first_moments);
        layout.import(&state.second_moments, &mut optimiser.second_moments);
        Ok(())
    }

    fn set_pixel_scales(&mut self, scales: &[PixelScale]) -> Result<()> {
        self.readers = Reader::each(&self.frame_stack.images, scales);
        Ok(())
    }
}
