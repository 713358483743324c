//! Programs on a device. Outputs and sums wait there until they are taken.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use tch::{Kind, Tensor};

use super::forward::{Forward, PixelScale, Selection};
use super::library::{Result, Site};
use super::transfer::{Part, Uploaded, download, overwrite, upload, upload_floats};
use super::weights::Weights;
use crate::nn::executor::{Adam, AdamState, Executor, Feed, Field, ProgramId, Rows, SoftUpdate};
use crate::nn::graph::op::{Id, Node, Op, needed_for};
use crate::nn::graph::places::Picks;
use crate::nn::graph::{self, FrameStack, Network, Program};
use crate::nn::sequences::Sequences;

/// Images that nothing is learnt from go through this many at a time, which bounds their memory.
const IMAGE_ROWS: usize = 512;

struct Compiled {
    program: Program,
    /// The forward nodes that it needs.
    order: Vec<Id>,
    constants: HashMap<Id, Tensor>,
    /// Each network and tensor that its loss depends on.
    leaves: BTreeSet<(usize, usize)>,
    outputs: Vec<Tensor>,
    sums: Option<Tensor>,
}

pub(super) struct Torch {
    site: Site,
    frame_stack: FrameStack,
    pixel_scales: Vec<PixelScale>,
    weights: Vec<Weights>,
    programs: Vec<Compiled>,
    resident: Vec<Uploaded>,
    /// What was last taken.
    output: Vec<f32>,
    sums: Vec<f64>,
}

impl Torch {
    pub fn new(networks: &[&Network], site: Site) -> crate::Result<Self> {
        let weights = site.enter(|| {
            networks.iter().map(|network| Weights::zeros(network, site.target())).collect()
        })?;
        let (frame_stack, (pixel_scales, programs, resident, output, sums)) =
            (networks[0].frame_stack.clone(), Default::default());
        let mut torch =
            Self { site, frame_stack, pixel_scales, weights, programs, resident, output, sums };
        torch.set_pixel_scales(&torch.frame_stack.pixel_scales())?;
        Ok(torch)
    }

    fn run_on_device(&mut self, index: usize, feed: &Feed) -> Result<()> {
        let mut order = Sequences::default();
        match &feed.rows {
            Rows::Range(_) => {}
            Rows::Chosen(rows) => order.single_steps(rows.iter().copied()),
            Rows::Sequences { rows, parts } => order.pack(rows, parts),
        }
        let indices: Vec<i64> = order.rows.iter().map(|&row| row.into()).collect();
        let fields = feed.fields.iter().filter(|_| !feed.is_resident).map(Part::from);
        let parts = Vec::from_iter(fields.chain((!indices.is_empty()).then(|| Part::of(&indices))));
        let mut fields =
            if parts.is_empty() { vec![] } else { upload(&parts, self.site.target())? };
        let Rows::Range(range) = &feed.rows else {
            let selection = Selection::Indices(fields.pop().expect("there is a row").flat()?);
            return self.pass(index, feed, &fields, (selection, order.widths));
        };
        let is_bounded = self.programs[index].program.loss.is_none()
            && self.programs[index].program.nodes.iter().any(Node::is_image);
        let most = if is_bounded { IMAGE_ROWS } else { range.len() };
        range.clone().step_by(most).try_for_each(|first| {
            let rows = most.min(range.end - first);
            self.pass(
                index,
                feed,
                &fields,
                (Selection::Range { first: first as i64, rows: rows as i64 }, vec![rows]),
            )
        })
    }

    fn pass(
        &mut self,
        index: usize,
        feed: &Feed,
        fields: &[Uploaded],
        (selection, widths): (Selection, Vec<usize>),
    ) -> Result<()> {
        let Compiled { program, order, constants, leaves, outputs, sums } =
            &mut self.programs[index];
        let mut forward = Forward {
            program,
            constants,
            weights: &self.weights,
            frame_stack: &self.frame_stack,
            pixel_scales: &self.pixel_scales,
            device: self.site.target(),
            fields: if feed.is_resident { &self.resident } else { fields },
            scalars: feed.scalars,
            selection,
            widths: widths.into_iter().map(|width| width as i64).collect(),
            values: HashMap::new(),
            cells: HashMap::new(),
        };
        let _guard = program.loss.is_none().then(tch::no_grad_guard);
        order.iter().try_for_each(|&id| forward.compute(id))?;
        if let Some(output) = program.output {
            let rows = forward.rows_of(output)?;
            outputs.push(if program.loss.is_some() { rows.f_detach()? } else { rows });
        }
        if !program.sums.is_empty() {
            let _guard = tch::no_grad_guard();
            let columns =
                program.sums.iter().map(|&id| forward.rows_of(id)).collect::<Result<Vec<_>>>()?;
            let new = Tensor::f_cat(&columns, 1)?.f_sum_dim_intlist(0, false, Kind::Double)?;
            *sums = Some(if let Some(earlier) = sums { earlier.f_add(&new)? } else { new });
        }
        let Some(loss) = program.loss else { return Ok(()) };
        let wanted = Vec::from_iter(
            leaves.iter().map(|&(network, tensor)| &self.weights[network].leaves[tensor]),
        );
        let found = match wanted.is_empty() {
            true => vec![],
            false => Tensor::f_run_backward(
                &[forward.rows_of(loss)?.f_mean(None)?],
                &wanted,
                false,
                false,
            )?,
        };
        let mut found: HashMap<_, _> = leaves.iter().copied().zip(found).collect();
        for &network in &program.learners {
            let tensors = self.weights[network].constants.iter().enumerate();
            let parts = tensors.map(|(tensor, like)| {
                found.remove(&(network, tensor)).map_or_else(|| like.f_zeros_like(), Ok)
            });
            self.weights[network].gradient =
                Tensor::f_flatten_dense_tensors(&parts.collect::<Result<Vec<_>>>()?)?;
        }
        Ok(())
    }
}

impl Executor for Torch {
    fn compile(&mut self, program: &Program) -> crate::Result<ProgramId> {
        let order = needed_for(&program.nodes, program.results().chain(program.loss));
        let mut constants = HashMap::new();
        for &id in &order {
            if let Op::Constant(bits) = &program.nodes[id].op
                && bits.len() > 1
            {
                let row = Vec::from_iter(bits.iter().copied().map(f32::from_bits));
                constants.insert(
                    id,
                    self.site.enter(|| upload_floats(&row, self.site.target())?.f_unsqueeze(0))?,
                );
            }
            if let Op::Take(Picks::Listed(indices)) = &program.nodes[id].op {
                let indices = Vec::from_iter(indices.iter().map(|&index| i64::from(index)));
                let on_device = || upload(&[Part::of(&indices)], self.site.target())?[0].flat();
                constants.insert(id, self.site.enter(on_device)?);
            }
        }
        let layers =
            program.gradients.iter().filter_map(|gradient| program.nodes[gradient.layer].layer());
        let leaves = layers.flat_map(|layer| {
            (layer.tensor..layer.tensor + layer.kind.tensors())
                .map(move |tensor| (layer.network, tensor))
        });
        let leaves = leaves
            .filter(|&(network, tensor)| self.weights[network].leaves[tensor].requires_grad());
        let (leaves, program) = (leaves.collect(), program.clone());
        self.programs.push(Compiled {
            program,
            order,
            constants,
            leaves,
            outputs: vec![],
            sums: None,
        });
        Ok(ProgramId(self.programs.len() - 1))
    }

    fn upload(&mut self, fields: &[Field], which: Range<usize>) -> crate::Result<()> {
        // The old ones go first, so that a round's images are never on the device twice.
        self.resident.truncate(which.start);
        let parts = Vec::from_iter(fields[which].iter().map(Part::from));
        self.resident.extend(self.site.enter(|| upload(&parts, self.site.target()))?);
        Ok(())
    }

    fn run(&mut self, program: ProgramId, feed: &Feed) -> crate::Result<()> {
        self.site.enter(|| self.run_on_device(program.0, feed))
    }

    fn take_output(&mut self, program: ProgramId) -> crate::Result<&[f32]> {
        self.output =
            self.site.enter(
                || match &std::mem::take(&mut self.programs[program.0].outputs)[..] {
                    [] => Ok(vec![]),
                    [only] => download(only),
                    several => download(&Tensor::f_cat(several, 0)?),
                },
            )?;
        Ok(&self.output)
    }

    fn take_sums(&mut self, program: ProgramId) -> crate::Result<&[f64]> {
        let Compiled { program, sums, .. } = &mut self.programs[program.0];
        self.sums = self.site.enter(|| {
            sums.take().map_or(Ok(vec![0.0; program.sums.len()]), |sums| download(&sums))
        })?;
        Ok(&self.sums)
    }

    fn step(
        &mut self,
        network: usize,
        adam: &Adam,
        target: Option<SoftUpdate>,
    ) -> crate::Result<()> {
        self.site.enter(|| {
            self.weights[network].step(adam)?;
            let Some(SoftUpdate { target, tau }) = target else { return Ok(()) };
            let weights = self.weights[network].flat.shallow_clone();
            self.weights[target].flat.f_lerp_(&weights, f64::from(tau)).map(drop)
        })
    }

    fn weights(&mut self, network: usize) -> crate::Result<Vec<f32>> {
        self.site.enter(|| download(&self.weights[network].flat))
    }

    fn set_weights(&mut self, network: usize, weights: &[f32]) -> crate::Result<()> {
        self.site.enter(|| overwrite(&mut self.weights[network].flat, weights))
    }

    fn gradient(&mut self, network: usize) -> crate::Result<Vec<f32>> {
        self.site.enter(|| download(&self.weights[network].gradient))
    }

    fn set_gradient(&mut self, network: usize, gradient: &[f32]) -> crate::Result<()> {
        self.weights[network].gradient =
            self.site.enter(|| upload_floats(gradient, self.site.target()))?;
        Ok(())
    }

    fn optimiser(&mut self, network: usize) -> crate::Result<AdamState<Vec<f32>>> {
        let AdamState { steps, first_moments, second_moments } = &self.weights[network].optimiser;
        self.site.enter(|| {
            Ok(AdamState {
                steps: *steps,
                first_moments: download(first_moments)?,
                second_moments: download(second_moments)?,
            })
        })
    }

    fn set_optimiser(&mut self, network: usize, state: &AdamState<Vec<f32>>) -> crate::Result<()> {
        let optimiser = &mut self.weights[network].optimiser;
        optimiser.steps = state.steps;
        self.site.enter(|| {
            overwrite(&mut optimiser.first_moments, &state.first_moments)?;
            overwrite(&mut optimiser.second_moments, &state.second_moments)
        })
    }

    fn set_pixel_scales(&mut self, scales: &[graph::PixelScale]) -> crate::Result<()> {
        let device = self.site.target();
        let place = |graph::PixelScale { channels, clip }: &graph::PixelScale| {
            let (means, scales): (Vec<f32>, Vec<f32>) = channels.iter().copied().unzip();
            Ok((upload_floats(&means, device)?, upload_floats(&scales, device)?, f64::from(*clip)))
        };
        self.pixel_scales = self.site.enter(|| scales.iter().map(place).collect())?;
        Ok(())
    }
}
