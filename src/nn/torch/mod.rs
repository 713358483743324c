//! The libtorch backend, for CUDA.
//!
//! For small networks each call into libtorch costs more than its arithmetic, so the code here keeps
//! their number low.

mod adam;
mod driver;
mod graph;
mod library;
pub(crate) mod timeline;
pub(crate) mod transfer;

use std::any::Any;
use std::ops::Range;

use tch::{Kind, TchError, Tensor};

pub(crate) use graph::{Graph, Inputs};
pub(crate) use library::{Site, prepare, survey};

use super::{
    Adam, Architecture, Columns, Input, Memory, Network, NetworkState, Pass, Placement, Reading,
    Rows, Wanted,
};
use crate::env::Observations;
use adam::AdamState;
use timeline::Timeline;
use transfer::{Staging, download, overwrite, upload};

pub(crate) type Result<T> = std::result::Result<T, TchError>;

/// Its public fields are for a loss that stays on the device.
pub(crate) struct Torch {
    pub site: Site,
    pub graph: Graph,
    pub gradient: Tensor,
    /// The LSTMs' state: `[trunks, 2, envs, units]`.
    pub memory: Option<Tensor>,
    weights: Tensor,
    optimiser: AdamState,
    envs: usize,
    /// The last pass's rows: gathered, and as a tensor.
    gathered: Observations,
    staging: Staging,
    /// Its input and its outputs, `[columns, rows]`, if it was for learning.
    learning: Option<[Tensor; 2]>,
    outputs: Columns,
    input_slopes: Columns,
}

pub(super) fn open(
    architecture: &Architecture,
    placement: Placement,
) -> crate::Result<Box<dyn Network>> {
    let site = Site { device: placement.device, smaller: "use smaller batches" };
    Ok(Box::new(Torch::new(architecture, site, placement.envs)?))
}

impl Torch {
    pub fn new(architecture: &Architecture, site: Site, envs: usize) -> crate::Result<Self> {
        let zeros = |shape: &[usize]| {
            let shape: Vec<i64> = shape.iter().map(|&side| side as i64).collect();
            Tensor::f_zeros(&shape[..], (Kind::Float, site.target()))
        };
        site.enter(|| {
            let (weights, trunks) = (zeros(&[architecture.parameters()])?, architecture.trunks());
            let memory = architecture.memory().map(|units| zeros(&[trunks.len(), 2, envs, units]));
            Ok(Self {
                site,
                graph: Graph::new(architecture, &weights)?,
                gradient: weights.f_zeros_like()?,
                memory: memory.transpose()?,
                optimiser: AdamState::new(&weights)?,
                weights,
                envs,
                gathered: Observations::zeros(architecture.input, 0),
                staging: Staging::default(),
                learning: None,
                outputs: Columns::zeros(0, 0),
                input_slopes: Columns::zeros(0, 0),
            })
        })
    }

    fn alike(other: &dyn Network) -> &Self {
        (other as &dyn Any).downcast_ref().expect("it is placed alike")
    }

    /// Rows of input on the device. They last until the next call.
    pub fn stage(&mut self, rows: &Observations) -> Result<Tensor> {
        self.staging.fill(rows, self.graph.architecture.inputs(), self.site.target())
    }

    /// What each of `trunks` makes of `rows`. With `moves_on`, their LSTMs keep the new state.
    pub fn features(
        &mut self,
        (inputs, starts): (&Inputs, &[bool]),
        trunks: Range<usize>,
        moves_on: bool,
    ) -> Result<Vec<Tensor>> {
        let steps = |_| {
            Timeline::new(&vec![self.envs; starts.len() / self.envs], starts, self.site.target())
        };
        let timeline = self.memory.as_ref().map(steps).transpose()?;
        let memory = timeline.as_ref().zip(self.memory.as_ref());
        let run = |trunk| self.graph.features(trunk, inputs, memory);
        let (features, states): (Vec<_>, Vec<_>) =
            trunks.clone().map(run).collect::<Result<_>>()?;
        if let Some(memory) = self.memory.as_mut().filter(|_| moves_on) {
            let old = |trunk: usize| [0, 1].map(|half| memory.get(trunk as i64).get(half));
            let all = (0..trunks.start).map(old).chain(states.into_iter().flatten());
            let halves: Vec<Tensor> =
                all.chain((trunks.end..self.graph.trunks()).map(old)).flatten().collect();
            *memory = Tensor::f_stack(&halves, 0)?.f_view_as(memory)?;
        }
        Ok(features)
    }

    fn pass(&mut self, Input { values, rows, starts, memory, pass }: Input) -> Result<()> {
        let (width, count) = (self.graph.architecture.inputs(), rows.len());
        self.gathered.clear();
        let mut take =
            |rows: Range<usize>| self.gathered.extend(values, rows.start * width..rows.end * width);
        match rows {
            Rows::Range(range) => take(range),
            Rows::Chosen(chosen) => chosen.iter().for_each(|&i| take(i as usize..i as usize + 1)),
        }
        let device = self.site.target();
        let mut inputs = self.graph.inputs(&self.staging.fill(&self.gathered, width, device)?)?;
        let trunks = match pass {
            Pass::Act(trunk) | Pass::Estimate(trunk) => trunk..trunk + 1,
            Pass::Learn => 0..self.graph.trunks(),
        };
        if pass == Pass::Learn && self.graph.architecture.numbers() > 0 {
            inputs.numbers = inputs.numbers.f_detach()?.f_set_requires_grad(true)?;
        }
        let features = match memory {
            None => {
                self.features((&inputs, starts), trunks.clone(), matches!(pass, Pass::Act(_)))?
            }
            Some(Memory { widths, states }) => {
                let shape = [self.graph.trunks() as i64, 2, widths[0] as i64, -1];
                let memory =
                    (&Timeline::new(widths, starts, device)?, &upload(states, &shape, device)?);
                let run = |trunk| Ok(self.graph.features(trunk, &inputs, Some(memory))?.0);
                trunks.clone().map(run).collect::<Result<_>>()?
            }
        };
        let (columns, outputs) = self.graph.outputs(trunks.zip(&features))?;
        self.outputs.reshape(self.graph.architecture.outputs(), count);
        for (column, values) in columns.into_iter().zip(download(&outputs)?.chunks(count)) {
            self.outputs.column_mut(column)[..count].copy_from_slice(values);
        }
        self.learning = (pass == Pass::Learn).then_some([inputs.numbers, outputs]);
        Ok(())
    }

    fn differentiate(
        &mut self,
        slopes: &Columns,
        Wanted { weights, inputs }: Wanted,
    ) -> Result<()> {
        let [input, outputs] = self.learning.as_ref().expect("a pass for learning came before");
        let (columns, rows) = outputs.size2()?;
        let count = rows as usize;
        let slopes: Vec<&[f32]> =
            (0..columns as usize).map(|i| &slopes.column(i)[..count]).collect();
        let slopes = upload(&slopes.concat(), &[columns, rows], self.site.target())?;
        // This has the given slope at each output.
        let loss = outputs.f_mul(&slopes)?.f_sum(None)?;
        let parameters = self.graph.parameters.iter().filter(|_| weights);
        let leaves: Vec<&Tensor> =
            parameters.chain((!inputs.is_empty()).then_some(input)).collect();
        let mut gradients = Tensor::f_run_backward(&[loss], &leaves, true, false)?;
        self.input_slopes.reshape(inputs.len(), count);
        if let Some(all) = gradients.pop_if(|_| !inputs.is_empty()) {
            let wanted = all.f_narrow(1, inputs.start as i64, inputs.len() as i64)?.f_tr()?;
            for (column, values) in download(&wanted)?.chunks(count).enumerate() {
                self.input_slopes.column_mut(column)[..count].copy_from_slice(values);
            }
        }
        if weights {
            drop(self.gradient.f_add_(&Tensor::f_flatten_dense_tensors(&gradients)?)?);
        }
        Ok(())
    }
}

impl Network for Torch {
    fn max_rows(&self) -> usize {
        usize::MAX
    }

    fn forward(&mut self, input: Input) -> crate::Result<&Columns> {
        self.site.enter(|| {
            let _guard = (input.pass != Pass::Learn).then(tch::no_grad_guard);
            self.pass(input)
        })?;
        Ok(&self.outputs)
    }

    fn backward(&mut self, slopes: &Columns, wanted: Wanted) -> crate::Result<&Columns> {
        self.site.enter(|| self.differentiate(slopes, wanted))?;
        Ok(&self.input_slopes)
    }

    fn clear_gradient(&mut self) -> crate::Result<()> {
        self.site.enter(|| self.gradient.f_zero_().map(drop))
    }

    fn step(&mut self, adam: &Adam) -> crate::Result<()> {
        self.site.enter(|| self.optimiser.step(&mut self.weights, &self.gradient, adam))
    }

    fn add_gradient(&mut self, other: &dyn Network) -> crate::Result<()> {
        self.site.enter(|| self.gradient.f_add_(&Self::alike(other).gradient).map(drop))
    }

    fn blend_towards(&mut self, other: &dyn Network, share: f32) -> crate::Result<()> {
        let other = Self::alike(other);
        self.site.enter(|| self.weights.f_lerp_(&other.weights, f64::from(share)).map(drop))
    }

    fn weights(&mut self) -> crate::Result<Vec<f32>> {
        self.site.enter(|| download(&self.weights))
    }

    fn set_weights(&mut self, weights: &[f32]) -> crate::Result<()> {
        self.site.enter(|| overwrite(&mut self.weights, weights))
    }

    fn set_readings(&mut self, readings: &[Reading]) -> crate::Result<()> {
        self.site.enter(|| self.graph.set_readings(readings, self.site.target()))
    }

    fn gradient(&mut self) -> crate::Result<Vec<f32>> {
        self.site.enter(|| download(&self.gradient))
    }

    fn set_gradient(&mut self, gradient: &[f32]) -> crate::Result<()> {
        self.site.enter(|| overwrite(&mut self.gradient, gradient))
    }

    fn memory(&mut self) -> crate::Result<Vec<f32>> {
        self.site.enter(|| self.memory.as_ref().map_or(Ok(vec![]), download))
    }

    fn set_memory(&mut self, memory: &[f32]) -> crate::Result<()> {
        // A rollout may have recorded the tensor that is there.
        self.site.enter(|| {
            let new = |old: &Tensor| upload(memory, &old.size(), self.site.target());
            self.memory = self.memory.as_ref().map(new).transpose()?;
            Ok(())
        })
    }

    fn state(&mut self) -> crate::Result<NetworkState> {
        let recurrent = self.memory()?;
        self.site.enter(|| {
            Ok(NetworkState {
                adam_steps: self.optimiser.steps,
                first_moments: download(&self.optimiser.first)?,
                second_moments: download(&self.optimiser.second)?,
                recurrent,
            })
        })
    }

    fn set_state(&mut self, state: &NetworkState) -> crate::Result<()> {
        self.site.enter(|| {
            self.optimiser.steps = state.adam_steps;
            overwrite(&mut self.optimiser.first, &state.first_moments)?;
            overwrite(&mut self.optimiser.second, &state.second_moments)?;
            self.memory.as_mut().map_or(Ok(()), |memory| overwrite(memory, &state.recurrent))
        })
    }
}
