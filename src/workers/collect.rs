//! Stepping a worker's environments with the policy.

use super::episodes::Finished;
use super::rewards::RewardSizes;
use super::{Meter, Plan};
use crate::Result;
use crate::config::Config;
use crate::env::batch::{Batch, Fault, NewActions, Restored, Stepped};
use crate::env::episode::Unfinished;
use crate::halt::Halt;
use crate::math::moments::Moments;
use crate::math::random::{Purpose, Stream, stream};
use crate::policy::normalizer::RewardScale;
use crate::policy::{Act, Actor, Normalizer};
use crate::rope::Rope;
use crate::run::checkpoint::stored;

/// Raw observations wait, up to this many numbers, to be summarised together.
const PENDING_NUMBERS: usize = 4096;

/// What keeps the steps that an algorithm learns from.
pub(crate) trait Recorder {
    /// The actor has chosen every environment's action.
    fn acted(&mut self, actor: &Actor);

    /// They have been taken. The actor has not seen the result yet, and may refuse it.
    fn stepped(&mut self, actor: &Actor, stepped: &Stepped);
}

pub(crate) struct Collector {
    pub batch: Box<dyn Batch>,
    pub actor: Actor,
    noise: Stream,
    pub episodes: Vec<Unfinished>,
    pub stepped: Stepped,
    pub finished: Finished,
    /// Of this round's raw observations, apart from those still `pending`.
    moments: Option<Moments>,
    pending: Vec<f32>,
    /// Until they have given their warning.
    reward_sizes: Option<RewardSizes>,
    worker: usize,
    meter: Meter,
    halt: Halt,
}

impl Collector {
    pub fn new(
        worker: usize,
        Plan { config, model, halt, meter, .. }: &Plan,
        batch: Box<dyn Batch>,
    ) -> Self {
        let (envs, rows) = (config.workers.envs, config.workers.envs * model.spec.agents);
        Self {
            actor: Actor::new(batch.spec(), &model.rule, config.env.context, rows),
            noise: stream(config.seed, worker, Purpose::Actions),
            episodes: vec![Unfinished::default(); rows],
            stepped: Stepped::new(batch.spec(), envs, config.log.info.len()),
            finished: Finished::default(),
            moments: None,
            pending: vec![],
            reward_sizes: Some(RewardSizes::default()),
            worker,
            meter: meter.clone(),
            batch,
            halt: halt.clone(),
        }
    }

    /// Starts a new episode in every environment.
    pub fn reset(&mut self) -> Result<(), Fault> {
        self.episodes.fill(Unfinished::default());
        self.batch.reset(&mut self.stepped)?;
        self.actor.begin(&mut self.stepped)
    }

    /// Where it stands, and the actions since the last save.
    pub fn save(&mut self) -> Result<(stored::Collector, Vec<NewActions>)> {
        let saved = self.batch.save()?;
        let state = stored::Collector {
            noise: (&self.noise).into(),
            environments: saved.state,
            actor: self.actor.state.clone().into(),
            episodes: self.episodes.iter().map(Into::into).collect(),
        };
        Ok((state, saved.actions))
    }

    /// Goes back to the run's `step`, with new episodes if need be.
    pub fn restore(
        &mut self,
        step: u64,
        state: stored::Collector,
        actions: &[Rope],
    ) -> Result<Restored, Fault> {
        self.noise = (&state.noise).into();
        self.batch.set_step(step);
        let restored = self.batch.restore(&state.environments, actions)?;
        if restored.failure.is_some() {
            self.reset()?;
        } else {
            self.actor.state = state.actor.into();
            self.episodes = state.episodes.into_iter().map(Into::into).collect();
        }
        Ok(restored)
    }

    pub fn begin_round(&mut self, step: u64, normalizer: Option<&Normalizer>) {
        self.batch.set_step(step);
        self.actor.set_normalizer(normalizer);
        self.moments = normalizer.map(|normalizer| Moments::new(normalizer.moments.mean.len()));
    }

    /// Takes `steps` steps in every environment.
    pub fn collect(
        &mut self,
        policy: &mut dyn Act,
        recorder: &mut impl Recorder,
        steps: usize,
    ) -> Result<(), Fault> {
        let space = self.batch.spec().observation;
        for _ in 0..steps {
            self.halt.check()?;
            let (actor, stepped) = (&mut self.actor, &mut self.stepped);
            actor.act(policy, Some(&mut self.noise))?;
            recorder.acted(actor);
            self.batch.step(&actor.clipped, stepped)?;
            recorder.stepped(actor, stepped);
            actor.observe(stepped)?;
            self.finished.count(&mut self.episodes, stepped);
            self.meter.add(self.worker, stepped.steps());
            if self.moments.is_some() {
                let values = stepped.observations.numbers(space);
                if stepped.absent.contains(&true) {
                    let rows = values.chunks_exact(space.numbers()).zip(&stepped.absent);
                    rows.filter(|(_, absent)| !**absent)
                        .for_each(|(row, _)| self.pending.extend(row));
                } else {
                    self.pending.extend_from_slice(&values);
                }
                if self.pending.len() >= PENDING_NUMBERS {
                    self.summarise();
                }
            }
        }
        self.finished.warnings.extend(self.batch.take_warnings());
        Ok(())
    }

    /// Counts the raw rewards of the round that began at `step`, and warns if `scale` clips much of all so far.
    pub fn watch_rewards(
        &mut self,
        rewards: &[f32],
        scale: RewardScale,
        step: u64,
        config: &Config,
    ) {
        let Some(sizes) = &mut self.reward_sizes else { return };
        sizes.add(rewards);
        if let Some(warning) = sizes.warning(scale, step + config.workers.round() as u64, config) {
            self.finished.warnings.insert("clipped rewards".into(), warning);
            self.reward_sizes = None;
        }
    }

    /// Gives the moments of the round's raw observations.
    pub fn end_round(&mut self) -> Moments {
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
