//! Who chooses an evaluation's actions.

use super::controller::{Controller, Controlling};
use super::seat::Seat;
use crate::Result;
use crate::config::{Config, Device};
use crate::env::Spec;
use crate::env::vec_env::{Fault, Stepped, VecEnv};
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::{Backend, Placement};
use crate::policy::{Actor, Policy, Runner, check_fit, inspect};
use crate::run::checkpoint::Snapshot;
use crate::terminal::warn;

pub(crate) enum Player<'a> {
    Policy {
        policy: &'a Policy,
        /// Its own training, if the match is on another's task.
        snapshot: Option<&'a Snapshot>,
        backend: Backend,
        /// Draw actions as training does, rather than take the likeliest.
        stochastic: bool,
    },
    Random,
    Controller(&'a mut Controller),
}

impl<'a> Player<'a> {
    pub(super) fn snapshot(&self) -> Option<&'a Snapshot> {
        if let Self::Policy { snapshot, .. } = self { *snapshot } else { None }
    }

    pub(super) fn layout(&self) -> Option<serde_json::Value> {
        if let Self::Policy { policy, .. } = self { Some(policy.model.spec.layout()) } else { None }
    }

    pub(super) fn seated(
        self,
        batch: &dyn VecEnv,
        rows: usize,
        config: &'a Config,
        seed: u64,
    ) -> Result<Box<dyn Seat + 'a>> {
        let (spec, noise) = (batch.spec(), stream(seed, 0, Purpose::EvalActions));
        Ok(match self {
            Self::Policy { policy, backend, stochastic, .. } => {
                check_fit(&policy.model, spec)?;
                if policy.model.spec.masked && !spec.masked {
                    warn(
                        "the policy was trained with action masks, but this environment gives none",
                    );
                }
                backend.prepare(&[Device::Cpu])?;
                let beside_python = batch.runs_in_python();
                let runner = policy
                    .runner(Placement { beside_python, ..Placement::new(backend, Device::Cpu) })?;
                // Bounds and masks are this environment's own, whatever they were in training.
                let mut actor = Actor::new(spec, &policy.model, rows);
                actor.set_normalizer(policy.normalizer.as_ref());
                Box::new(Acting { actor, runner, noise: stochastic.then_some(noise) })
            }
            Self::Random => {
                let actions = vec![0.0; rows * spec.action.distribution().width()];
                Box::new(AtRandom { spec: spec.clone(), noise, actions })
            }
            Self::Controller(controller) => {
                Box::new(Controlling::new(controller, config, spec, rows))
            }
        })
    }
}

struct Acting {
    actor: Actor,
    runner: Runner,
    noise: Option<Stream>,
}

impl Seat for Acting {
    fn observe(&mut self, stepped: &Stepped) -> Result<(), Fault> {
        self.actor.observe(stepped)
    }

    fn act(&mut self, _: &mut dyn VecEnv, _: &Stepped) -> Result<()> {
        self.actor.act(&mut self.runner, self.noise.as_mut())
    }

    fn chosen(&self) -> &[f32] {
        &self.actor.clipped
    }
}

struct AtRandom {
    spec: Spec,
    noise: Stream,
    actions: Vec<f32>,
}

impl Seat for AtRandom {
    fn observe(&mut self, stepped: &Stepped) -> Result<(), Fault> {
        inspect(stepped, self.spec.observation)
    }

    fn act(&mut self, _: &mut dyn VecEnv, stepped: &Stepped) -> Result<()> {
        let (width, masks) = (self.actions.len() / stepped.rewards.len(), self.spec.mask_width());
        for (row, action) in
            self.actions.chunks_mut(width).enumerate().filter(|(row, _)| !stepped.is_absent(*row))
        {
            self.spec.action.sample(
                &stepped.masks[row * masks..][..masks],
                &mut self.noise,
                action,
            );
        }
        Ok(())
    }

    fn chosen(&self) -> &[f32] {
        &self.actions
    }
}
