//! Stepping a worker's environments with the policy.

use super::episodes::Finished;
use super::survey::Survey;
use super::{Meter, Plan, rewards};
use crate::Result;
use crate::env::episode::Unfinished;
use crate::env::vec_env::{Fault, NewActions, Restored, Stepped, VecEnv, taken};
use crate::halt::Halt;
use crate::math::moments::Moments;
use crate::math::random::{Purpose, Stream, stream};
use crate::policy::{Actor, Normalizer, Runner};
use crate::rope::Rope;
use crate::run::checkpoint::stored;

/// What keeps the steps that an algorithm learns from.
pub(crate) trait Recorder {
    /// The actor has chosen every environment's action.
    fn acted(&mut self, actor: &Actor);

    /// They have been taken. The actor has not seen the result yet, and may refuse it.
    fn stepped(&mut self, actor: &Actor, stepped: &Stepped);
}

pub(crate) struct Collector {
    pub batch: Box<dyn VecEnv>,
    pub actor: Actor,
    noise: Stream,
    pub episodes: Vec<Unfinished>,
    pub stepped: Stepped,
    pub finished: Finished,
    /// How many actions this round has taken. A step that is held counts before it is a sample.
    pub steps: usize,
    /// Of this round, if there is a normaliser.
    survey: Option<Survey>,
    /// While that has seen nothing: one for the numbers, which learns at every step of the round.
    stand_in: Option<Normalizer>,
    /// In the first round: the least and the largest reward.
    reward_range: Option<(f64, f64)>,
    worker: usize,
    meter: Meter,
    halt: Halt,
}

impl Collector {
    pub fn new(
        worker: usize,
        Plan { config, model, halt, meter, .. }: &Plan,
        batch: Box<dyn VecEnv>,
    ) -> Self {
        let (envs, rows) = (config.workers.envs, config.workers.envs * model.spec.agents);
        Self {
            actor: Actor::new(batch.spec(), model, rows),
            noise: stream(config.seed, worker, Purpose::Actions),
            episodes: vec![Unfinished::default(); rows],
            stepped: Stepped::new(batch.spec(), envs, batch.spec().info_keys(config).len()),
            finished: Finished::default(),
            steps: 0,
            survey: None,
            stand_in: None,
            reward_range: None,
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
        self.stepped.begin();
        self.actor.observe(&self.stepped)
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
        self.steps = 0;
        self.actor.set_normalizer(normalizer);
        let spec = self.batch.spec();
        self.reward_range = (step == 0).then_some((f64::INFINITY, f64::NEG_INFINITY));
        self.survey = normalizer.map(|normalizer| Survey::new(spec, normalizer));
        let numbers = spec.observation.numbers();
        let new = normalizer.filter(|normalizer| normalizer.moments.count == 0 && numbers > 0);
        self.stand_in = new.map(|new| Normalizer { moments: Moments::new(numbers), ..new.clone() });
    }

    /// Takes `steps` steps in every environment.
    pub fn collect(
        &mut self,
        runner: &mut Runner,
        recorder: &mut impl Recorder,
        steps: usize,
    ) -> Result<(), Fault> {
        let space = self.batch.spec().observation;
        for _ in 0..steps {
            self.halt.check()?;
            let (actor, stepped) = (&mut self.actor, &mut self.stepped);
            if let Some(stand_in) = &mut self.stand_in {
                let numbers = actor.state.context.frame_stacks.numbers(space);
                stand_in.moments.merge(&Moments::of(&numbers, space.numbers()));
                actor.set_normalizer(Some(stand_in));
            }
            actor.act(runner, Some(&mut self.noise))?;
            recorder.acted(actor);
            self.batch.step(&actor.clipped, stepped)?;
            recorder.stepped(actor, stepped);
            let were_held = actor.state.held.len();
            actor.observe(stepped)?;
            self.finished.count(&mut self.episodes, stepped);
            let steps = stepped.steps() + actor.state.held.len() - were_held;
            self.steps += steps;
            self.meter.add(self.worker, steps);
            if let Some((least, most)) = &mut self.reward_range {
                for &reward in &*taken(&stepped.rewards, &stepped.idle) {
                    (*least, *most) = (least.min(reward), most.max(reward));
                }
            }
            self.survey.iter_mut().for_each(|survey| survey.add(stepped));
        }
        self.finished.warnings.extend(self.batch.take_warnings());
        let flattened = self.reward_range.and_then(rewards::lost_in_f32);
        self.finished.warnings.extend(flattened.map(|text| ("flattened rewards".into(), text)));
        Ok(())
    }

    /// Gives the moments of the round's raw observations.
    pub fn end_round(&mut self) -> Moments {
        self.survey.take().map_or_else(|| Moments::new(0), Survey::finish)
    }
}
