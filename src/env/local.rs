//! A batch of [`Env`]s in this process.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::vec_env::{Fault, Progress, Request, Restored, Saved, Stepped, Trained, VecEnv};
use super::{Action, Env, EnvError, Frame, Observations, Spec, sealed};
use crate::env::Outcome;
use crate::math::random::episode_seed;
use crate::rope::Rope;
use crate::{Error, Result};

struct Slot<E> {
    env: E,
    seed: u64,
    /// Episodes started so far.
    episodes: u64,
}

/// As checkpoints hold it. The names of its fields are the format.
#[derive(Serialize, Deserialize)]
struct SavedSlot {
    episodes: u64,
    env: Option<ByteBuf>,
}

pub(super) struct Local<E: Env> {
    slots: Vec<Slot<E>>,
    spec: Spec,
    progress: Progress,
    step_limit: Option<u64>,
    action_width: usize,
    mask_width: usize,
    /// Where an environment writes when its element type is not the one that is stored.
    staging: Vec<E::Observation>,
}

pub(crate) fn open<E: Env + 'static>(
    make: impl Fn() -> Result<E, EnvError>,
    request: &Request,
    step_limit: Option<u64>,
) -> Result<Box<dyn VecEnv>> {
    let envs = request.seeds.iter().map(|_| make()).collect::<Result<_, EnvError>>();
    let envs =
        envs.map_err(|error| Error::input(format!("cannot make the environment: {error}")))?;
    Ok(Box::new(Local::new(envs, request, step_limit)?))
}

fn fault(index: usize) -> impl Fn(EnvError) -> Fault {
    move |error| Fault { environment: Some(index), error: Error::failed(error) }
}

/// Lets `write` fill row `index` of `rows`.
#[inline]
fn observe<T: sealed::Element, R>(
    rows: &mut Observations,
    index: usize,
    staging: &mut [T],
    write: impl FnOnce(&mut [T]) -> R,
) -> R {
    let range = index * staging.len()..(index + 1) * staging.len();
    let stored = match rows {
        Observations::Floats(floats) => T::from_floats(floats),
        Observations::Bytes(bytes) => T::from_bytes(bytes),
    };
    if let Some(stored) = stored {
        return write(&mut stored[range]);
    }
    let result = write(staging);
    rows.floats_mut()[range].iter_mut().zip(staging).for_each(|(to, from)| *to = (*from).into());
    result
}

impl<E: Env> Local<E> {
    /// There is one of `envs` for each of the request's seeds.
    pub fn new(envs: Vec<E>, request: &Request, step_limit: Option<u64>) -> Result<Self> {
        let Request { config, progress, seeds, .. } = *request;
        let given = [
            ("env.index_kwarg", config.env.index_kwarg.is_some()),
            ("env.vector", config.env.vector),
        ];
        if let Some((key, _)) = given.into_iter().find(|(_, is_given)| *is_given) {
            let problem = format!("`{key}` is for Python environments, not {}", config.env.id);
            return Err(config.refuse(&[key], problem));
        }
        let first = &envs[0];
        let spec = Spec::new(
            first.observation_space(),
            first.action_space(),
            first.action_mask().is_some(),
        );
        spec.check()?;
        if spec.observation.has_pixels() && size_of::<E::Observation>() != 1 {
            return Err(Error::input("an image observation needs `type Observation = u8`"));
        }
        let slot = |(env, &seed)| Slot { env, seed, episodes: 0 };
        Ok(Self {
            slots: envs.into_iter().zip(seeds).map(slot).collect(),
            progress,
            step_limit,
            action_width: spec.action.distribution().width(),
            mask_width: spec.mask_width(),
            staging: vec![Default::default(); spec.observation.size()],
            spec,
        })
    }

    pub fn envs(&self) -> impl Iterator<Item = &E> {
        self.slots.iter().map(|slot| &slot.env)
    }

    fn begin_episode(&mut self, index: usize, out: &mut Stepped) -> Result<(), EnvError> {
        let slot = &mut self.slots[index];
        let seed = episode_seed(slot.seed, slot.episodes);
        slot.episodes += 1;
        slot.env.progress(self.progress.step, self.progress.total);
        observe(&mut out.observations, index, &mut self.staging, |row| slot.env.reset(seed, row))
    }

    #[inline]
    fn copy_mask(&self, index: usize, out: &mut Stepped) -> Result<(), EnvError> {
        let width = self.mask_width;
        if width == 0 {
            return Ok(());
        }
        let mask = self.slots[index].env.action_mask().unwrap_or_default();
        if mask.len() != width {
            return Err(format!("the action mask has {} entries, not {width}", mask.len()).into());
        }
        out.masks[index * width..][..width].copy_from_slice(mask);
        Ok(())
    }

    #[inline]
    fn step_one(
        &mut self,
        index: usize,
        action: Action,
        out: &mut Stepped,
    ) -> Result<(), EnvError> {
        let env = &mut self.slots[index].env;
        let step =
            observe(&mut out.observations, index, &mut self.staging, |row| env.step(action, row))?;
        out.rewards[index] = step.reward;
        out.outcomes[index] = step.outcome;
        if step.outcome != Outcome::Running {
            let row = index * self.staging.len()..(index + 1) * self.staging.len();
            super::each_type!((to = &mut out.finals, from = &out.observations) => {
                to[row.clone()].copy_from_slice(&from[row]);
            });
            let (mask, width) = (self.slots[index].env.action_mask(), self.mask_width);
            match mask.filter(|mask| mask.len() == width) {
                Some(mask) => out.final_masks[index * width..][..width].copy_from_slice(mask),
                None => out.final_masks[index * width..][..width].fill(true),
            }
            self.begin_episode(index, out)?;
        }
        self.copy_mask(index, out)
    }
}

impl<E: Env> VecEnv for Local<E> {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn set_step(&mut self, step: u64) {
        self.progress.step = step;
    }

    fn step_limit(&self) -> Option<u64> {
        self.step_limit
    }

    fn reset(&mut self, out: &mut Stepped) -> Result<(), Fault> {
        (0..self.slots.len()).try_for_each(|index| {
            self.begin_episode(index, out)
                .and_then(|()| self.copy_mask(index, out))
                .map_err(fault(index))
        })
    }

    fn step(&mut self, actions: &[f32], out: &mut Stepped) -> Result<(), Fault> {
        let width = self.action_width;
        for index in 0..self.slots.len() {
            let action = Action::new(&actions[index * width..][..width]);
            self.step_one(index, action, out).map_err(fault(index))?;
        }
        Ok(())
    }

    fn save(&mut self) -> Result<Saved> {
        let save = |slot: &Slot<E>| SavedSlot {
            episodes: slot.episodes,
            env: slot.env.save().map(Into::into),
        };
        let state = rmp_serde::to_vec_named(&self.slots.iter().map(save).collect::<Vec<_>>());
        Ok(Saved { state: state.map_err(Error::failed)?, actions: vec![] })
    }

    fn restore(&mut self, state: &[u8], _: &[Rope]) -> Result<Restored, Fault> {
        let saved: Vec<SavedSlot> = rmp_serde::from_slice(state)
            .map_err(|error| Error::input(format!("the saved environments do not fit: {error}")))?;
        let mut restored = Restored::default();
        for (slot, saved) in self.slots.iter_mut().zip(saved) {
            slot.episodes = saved.episodes;
            let state = saved.env.ok_or_else(|| "it does not implement `Env::save`".into());
            if let Err(error) = state.and_then(|state| slot.env.restore(&state)) {
                restored = Restored::not(error);
            }
        }
        Ok(restored)
    }

    fn inherit(&mut self, trained: &Trained) -> Result<(), Fault> {
        let states = trained.states.iter().filter(|_| trained.is_same_task);
        let saved = states.filter_map(|state| rmp_serde::from_slice::<Vec<SavedSlot>>(state).ok());
        let saved = Vec::from_iter(saved.flatten().filter_map(|slot| slot.env));
        let count = self.slots.len();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if let Some(state) = saved.get(index * saved.len() / count) {
                slot.env.restore(state).map_err(fault(index))?;
            }
        }
        Ok(())
    }

    fn render(&mut self) -> Result<Option<Frame>> {
        Ok(self.slots[0].env.render())
    }

    fn observes_bytes(&self) -> bool {
        size_of::<E::Observation>() == 1
    }

    fn frame_rate(&self) -> Option<f64> {
        self.slots[0].env.frame_rate()
    }
}
