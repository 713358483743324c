//! Stepping a worker's environments with the policy.

use super::episodes::{Finished, Unfinished};
use crate::backend::actor::Actor;
use crate::backend::{Architecture, Backend, Rollout};
use crate::env::Outcome;
use crate::env::batch::{Batch, Fault, Stepped};
use crate::halt::Halt;
use crate::math::moments::Moments;
use crate::math::random::Stream;
use crate::ppo::normalizer::Normalizer;

/// Raw observations wait, up to this many numbers, to be summarised together.
const PENDING_NUMBERS: usize = 4096;

pub(super) struct Collector {
    pub batch: Box<dyn Batch>,
    pub actor: Actor,
    pub noise: Stream,
    pub episodes: Vec<Unfinished>,
    pub stepped: Stepped,
    pub finished: Finished,
    /// Of this round's raw observations, apart from those still `pending`.
    moments: Option<Moments>,
    pending: Vec<f32>,
    halt: Halt,
}

impl Collector {
    pub fn new(
        batch: Box<dyn Batch>,
        architecture: &Architecture,
        envs: usize,
        info_keys: usize,
        noise: Stream,
        halt: Halt,
    ) -> Self {
        Self {
            actor: Actor::new(architecture, envs),
            noise,
            episodes: vec![Unfinished::default(); envs],
            stepped: Stepped::new(batch.spec(), envs, info_keys),
            finished: Finished::default(),
            moments: None,
            pending: vec![],
            batch,
            halt,
        }
    }

    /// Starts a new episode in every environment.
    pub fn reset(&mut self) -> Result<(), Fault> {
        self.episodes.fill(Unfinished::default());
        self.batch.reset(&mut self.stepped)?;
        self.actor.begin(&mut self.stepped)
    }

    pub fn begin_round(&mut self, normalizer: Option<&Normalizer>) {
        self.actor.set_normalizer(normalizer);
        self.moments = normalizer.map(|normalizer| Moments::new(normalizer.moments.mean.len()));
    }

    /// Adds `steps` steps of every environment to `rollout`.
    pub fn collect(
        &mut self,
        backend: &mut dyn Backend,
        rollout: &mut Rollout,
        steps: usize,
    ) -> Result<(), Fault> {
        for _ in 0..steps {
            self.halt.check()?;
            let (actor, stepped, first) = (&mut self.actor, &mut self.stepped, rollout.samples());
            actor.act(backend, Some(&mut self.noise))?;
            rollout.observations.extend(&actor.seen, 0..actor.seen.len());
            rollout.starts.extend_from_slice(&actor.situation.starts);
            rollout.masks.extend_from_slice(&actor.situation.masks);
            rollout.actions.extend_from_slice(&actor.actions);
            rollout.log_probs.extend_from_slice(&actor.log_probs);

            self.batch.step(&actor.clipped, stepped)?;
            rollout.rewards.extend(stepped.rewards.iter().map(|&reward| reward as f32));
            rollout.outcomes.extend_from_slice(&stepped.outcomes);
            for (index, _) in
                stepped.outcomes.iter().enumerate().filter(|(_, end)| **end == Outcome::Truncated)
            {
                rollout.bootstraps.push((first + index) as u32);
                actor.peek(index, &stepped.finals, &mut rollout.bootstrap_observations);
            }
            actor.observe(stepped)?;
            self.finished.count(&mut self.episodes, stepped);
            if self.moments.is_some() {
                self.pending.extend_from_slice(stepped.observations.floats());
                if self.pending.len() >= PENDING_NUMBERS {
                    self.summarise();
                }
            }
        }
        Ok(())
    }

    /// Adds the observations that follow the last step, and returns the round's raw moments.
    pub fn end_round(&mut self, rollout: &mut Rollout) -> Moments {
        if let Some(last) = rollout.samples().checked_sub(rollout.envs) {
            // Bootstraps must be in sample order, so the last step's truncations are laid anew.
            let earlier = rollout.bootstraps.partition_point(|&sample| (sample as usize) < last);
            let width = self.actor.situation.context.width();
            let truncated = rollout.bootstrap_observations.split_off(earlier * width);
            rollout.bootstraps.truncate(earlier);
            let mut taken = 0;
            for (index, outcome) in rollout.outcomes[last..].iter().enumerate() {
                match outcome {
                    Outcome::Terminated => continue,
                    Outcome::Running => {
                        self.actor.current(index, &mut rollout.bootstrap_observations)
                    }
                    Outcome::Truncated => {
                        rollout.bootstrap_observations.extend(&truncated, taken..taken + width);
                        taken += width;
                    }
                }
                rollout.bootstraps.push((last + index) as u32);
            }
        }
        self.summarise();
        self.moments.take().unwrap_or_else(|| Moments::new(0))
    }

    fn summarise(&mut self) {
        if let Some(moments) = &mut self.moments {
            moments.merge(&Moments::of(&self.pending, moments.mean.len()));
        }
        self.pending.clear();
    }
}
