//! A worker's network together with PPO's loss.

use std::ops::Range;

use super::loss::{Losses, Objective};
use super::recording::Recording;
use super::rollout::Rollout;
use super::slopes::Slopes;
use crate::Result;
use crate::env::Observations;
use crate::nn::native::simd::{InstructionSet, Isa, WithIsa};
use crate::nn::{
    self, Columns, Input, Memory, Network, Pass, Placement, Rows, Sequences, TILE, Wanted,
};
use crate::policy::{Act, Model, Runner};

/// So many sequences go through an LSTM abreast, or more if they are short. Fewer would leave each
/// step's product little to do, and more would not stay in cache.
const ABREAST: usize = 24;

pub(super) trait ActorCritic: Act + Send {
    /// Announces that the `act` calls from here to `load` make up a rollout, with the weights as
    /// they are now. What those compute may be kept, such as recurrent states and values.
    fn begin_rollout(&mut self);

    /// Takes in the round's samples, and fills `values` and `bootstrap_values`.
    fn load(&mut self, rollout: &mut Rollout) -> Result<()>;

    /// Takes in `order`, `advantages` and `returns`.
    fn begin_epoch(&mut self, _rollout: &Rollout) -> Result<()> {
        Ok(())
    }

    /// Gives the network the gradient of the [loss](super::loss) of `rollout.order[minibatch]`,
    /// which is never empty, and adds to the running [`Losses`].
    fn differentiate(
        &mut self,
        rollout: &Rollout,
        minibatch: Range<usize>,
        objective: &Objective,
    ) -> Result<()>;

    /// The sums since the last call.
    fn take_losses(&mut self) -> Result<Losses>;
}

pub(super) fn open(
    model: &Model,
    value_scale: f64,
    placement: Placement,
) -> Result<Box<dyn ActorCritic>> {
    #[cfg(feature = "torch")]
    if placement.backend == nn::Backend::Torch {
        return super::torch::open(model, value_scale, placement);
    }
    let network = nn::open(&model.architecture, placement)?;
    Ok(InstructionSet::chosen()?.dispatch(Build { model, value_scale, network }))
}

/// Makes one whose loss runs on the CPU.
pub(super) struct Build<'a> {
    pub model: &'a Model,
    pub value_scale: f64,
    pub network: Box<dyn Network>,
}

impl WithIsa for Build<'_> {
    type Output = Box<dyn ActorCritic>;

    fn run<I: Isa>(self, isa: I) -> Self::Output {
        let Self { model, value_scale, network } = self;
        Box::new(OnHost {
            isa,
            runner: Runner::new(model, network),
            slopes: Slopes::new(model, value_scale as f32),
            value_trunk: model.architecture.trunks().len() - 1,
            recording: model
                .architecture
                .memory()
                .map(|units| Recording::new(&model.architecture, units)),
            seen_values: vec![],
            deltas: Columns::zeros(model.architecture.outputs(), 0),
            columns: model.architecture.outputs(),
            losses: Losses::default(),
        })
    }
}

struct OnHost<I> {
    isa: I,
    runner: Runner,
    slopes: Slopes,
    value_trunk: usize,
    /// With an LSTM.
    recording: Option<Recording>,
    /// Those of this rollout, if acting gives them: a shared trunk's for free, or an LSTM's.
    seen_values: Vec<f32>,
    /// The loss's slopes for a pass, at so many outputs.
    deltas: Columns,
    columns: usize,
    losses: Losses,
}

impl<I: Isa> OnHost<I> {
    /// With an LSTM, each of the `count` rows is what follows one of the rollout's `bootstraps`.
    fn values(
        &mut self,
        values: &Observations,
        count: usize,
        rollout: &Rollout,
    ) -> Result<Vec<f32>> {
        let (mut all, pass) = (Vec::with_capacity(count), Pass::Estimate(self.value_trunk));
        for rows in (0..count).step_by(TILE).map(|first| first..count.min(first + TILE)) {
            let states = self.recording.as_ref().map(|recording| {
                let samples = rollout.bootstraps[rows.clone()].iter();
                recording.before(samples.map(|&sample| sample as usize + rollout.envs))
            });
            let widths = &[rows.len()];
            let memory = states.as_deref().map(|states| Memory { widths, states });
            let input = Input { memory, ..Input::new(values, Rows::Range(rows.clone()), pass) };
            all.extend(self.slopes.values(self.runner.network.forward(input)?, rows.len()));
        }
        Ok(all)
    }

    /// Adds the gradient of some whole sequences, each from the state that it had while acting.
    fn through_time(
        &mut self,
        (rollout, objective): (&Rollout, &Objective),
        Sequences { samples, widths }: &Sequences,
        share: f32,
    ) -> Result<()> {
        let recording = self.recording.as_ref().expect("an LSTM has one");
        let indices = samples.iter().map(|&sample| sample as usize);
        let states = &recording.before(indices.clone().take(widths[0]));
        let starts: Vec<bool> = indices.map(|sample| rollout.starts[sample]).collect();
        let (values, rows) = (&rollout.observations, Rows::Chosen(samples));
        let memory = Some(Memory { widths, states });
        let input = Input { values, rows, starts: &starts, memory, pass: Pass::Learn };
        self.add_gradient((rollout, objective), (input, samples), share)
    }

    /// Of one pass, whose rows are `samples`.
    fn add_gradient(
        &mut self,
        (rollout, objective): (&Rollout, &Objective),
        (input, samples): (Input, &[u32]),
        share: f32,
    ) -> Result<()> {
        let outputs = self.runner.network.forward(input)?;
        self.deltas.reshape(self.columns, samples.len());
        for (first, tile) in (0..).step_by(TILE).zip(samples.chunks(TILE)) {
            self.slopes.gather((outputs, first), rollout, tile);
            self.losses += self.slopes.differentiate(self.isa, tile.len(), share, objective);
            self.deltas.copy_rows(first, &self.slopes.deltas, 0..tile.len());
        }
        self.runner.network.backward(&self.deltas, Wanted::WEIGHTS).map(drop)
    }
}

impl<I> Act for OnHost<I> {
    fn act(&mut self, seen: &Observations, starts: &[bool], out: &mut [f32]) -> Result<()> {
        if let Some(recording) = &mut self.recording {
            let network = &mut self.runner.network;
            recording.push(network.memory()?);
            if self.value_trunk > 0 {
                let input =
                    Input::new(seen, Rows::Range(0..starts.len()), Pass::Act(self.value_trunk));
                let outputs = network.forward(Input { starts, ..input })?;
                self.seen_values.extend(self.slopes.values(outputs, starts.len()));
            }
        }
        self.runner.act_watched((seen, starts), out, |outputs: &Columns, rows| {
            if self.value_trunk == 0 {
                self.seen_values.extend(self.slopes.values(outputs, rows));
            }
        })
    }

    fn network(&mut self) -> &mut dyn Network {
        self.runner.network()
    }
}

impl<I: Isa> ActorCritic for OnHost<I> {
    fn begin_rollout(&mut self) {
        self.seen_values.clear();
        self.recording.iter_mut().for_each(Recording::clear);
    }

    fn load(&mut self, rollout: &mut Rollout) -> Result<()> {
        if let Some(recording) = &mut self.recording {
            recording.push(self.runner.network.memory()?);
        }
        match self.value_trunk == 0 || self.recording.is_some() {
            true => std::mem::swap(&mut rollout.values, &mut self.seen_values),
            false => {
                rollout.values = self.values(&rollout.observations, rollout.samples(), rollout)?
            }
        }
        rollout.bootstrap_values =
            self.values(&rollout.bootstrap_observations, rollout.bootstraps.len(), rollout)?;
        Ok(())
    }

    fn differentiate(
        &mut self,
        rollout: &Rollout,
        minibatch: Range<usize>,
        objective: &Objective,
    ) -> Result<()> {
        let (network, share) = (&mut self.runner.network, 1.0 / minibatch.len() as f32);
        network.clear_gradient()?;
        if self.recording.is_some() {
            let runs = rollout.runs(minibatch);
            let groups = runs.len().div_ceil(ABREAST.max(TILE / runs[0].len()));
            return runs.chunks(runs.len().div_ceil(groups)).try_for_each(|runs| {
                self.through_time((rollout, objective), &Sequences::new(runs), share)
            });
        }
        rollout.order[minibatch].chunks(network.max_rows()).try_for_each(|samples| {
            let input = Input::new(&rollout.observations, Rows::Chosen(samples), Pass::Learn);
            self.add_gradient((rollout, objective), (input, samples), share)
        })
    }

    fn take_losses(&mut self) -> Result<Losses> {
        Ok(std::mem::take(&mut self.losses))
    }
}
