//! A worker's network together with PPO's loss.

use std::ops::Range;

use super::loss::{Losses, Objective};
use super::rollout::Rollout;
use super::slopes::Slopes;
use crate::Result;
use crate::env::Observations;
use crate::nn::native::simd::{InstructionSet, Isa, WithIsa};
use crate::nn::{self, Columns, Input, Network, Pass, Placement, Rows, TILE, Wanted};
use crate::policy::{Act, Model, Runner};

pub(super) trait ActorCritic: Act + Send {
    fn network(&mut self) -> &mut dyn Network;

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

/// Makes one whose loss runs on the CPU, for any network without an LSTM.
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
            seen_values: vec![],
            losses: Losses::default(),
        })
    }
}

struct OnHost<I> {
    isa: I,
    runner: Runner,
    slopes: Slopes,
    value_trunk: usize,
    /// Those of this rollout, if the trunk is shared and so gives them for free while acting.
    seen_values: Vec<f32>,
    losses: Losses,
}

impl<I> OnHost<I> {
    fn values(&mut self, values: &Observations, count: usize) -> Result<Vec<f32>> {
        let (mut all, pass) = (Vec::with_capacity(count), Pass::Estimate(self.value_trunk));
        for rows in (0..count).step_by(TILE).map(|first| first..count.min(first + TILE)) {
            let input = Input { values, rows: Rows::Range(rows.clone()), starts: &[], pass };
            all.extend(self.slopes.values(self.runner.network.forward(input)?, rows.len()));
        }
        Ok(all)
    }
}

impl<I> Act for OnHost<I> {
    fn act(&mut self, seen: &Observations, starts: &[bool], out: &mut [f32]) -> Result<()> {
        self.runner.act_watched((seen, starts), out, |outputs: &Columns, rows| {
            if self.value_trunk == 0 {
                self.seen_values.extend(self.slopes.values(outputs, rows));
            }
        })
    }
}

impl<I: Isa> ActorCritic for OnHost<I> {
    fn network(&mut self) -> &mut dyn Network {
        &mut *self.runner.network
    }

    fn begin_rollout(&mut self) {
        self.seen_values.clear();
    }

    fn load(&mut self, rollout: &mut Rollout) -> Result<()> {
        match self.value_trunk {
            0 => std::mem::swap(&mut rollout.values, &mut self.seen_values),
            _ => rollout.values = self.values(&rollout.observations, rollout.samples())?,
        }
        rollout.bootstrap_values =
            self.values(&rollout.bootstrap_observations, rollout.bootstraps.len())?;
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
        for samples in rollout.order[minibatch].chunks(TILE) {
            let (values, rows) = (&rollout.observations, Rows::Chosen(samples));
            let outputs =
                network.forward(Input { values, rows, starts: &[], pass: Pass::Learn })?;
            self.slopes.gather(outputs, rollout, samples);
            self.losses += self.slopes.differentiate(self.isa, samples.len(), share, objective);
            network.backward(&self.slopes.deltas, Wanted::WEIGHTS)?;
        }
        Ok(())
    }

    fn take_losses(&mut self) -> Result<Losses> {
        Ok(std::mem::take(&mut self.losses))
    }
}
