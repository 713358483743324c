//! What workers step: several environments at once, in this process or in another.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::gym::Limits;
use super::{Frame, ObservationSpace, Observations, Spec};
use crate::config::Config;
use crate::env::Outcome;
use crate::halt::Halt;
use crate::rope::Rope;
use crate::terminal::{is_time_to_remind, note, one_line};
use crate::{Error, Result};

/// What is likely to ruin a run: each text by its kind, which a run reports only once.
pub(crate) type Warnings = BTreeMap<String, String>;

/// How far the run has come, as its environments are told before each reset.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub step: u64,
    pub total: u64,
}

/// Which environments to make.
#[derive(Clone)]
pub(crate) struct Request<'a> {
    /// `env` and `log.info` matter.
    pub config: &'a Config,
    /// One for each environment.
    pub seeds: &'a [u64],
    /// The number of the first, for `env.index_kwarg`.
    pub first: usize,
    /// How many Python processes share them, at most one for each.
    pub processes: usize,
    /// Until [`VecEnv::set_step`].
    pub progress: Progress,
    /// The [layout](Spec::layout) that a policy has been trained on, which observations are to have.
    pub layout: Option<&'a serde_json::Value>,
    /// Whether [`VecEnv::save`] will be called.
    pub training: bool,
    /// Whether [`VecEnv::render`] will be called.
    pub render: bool,
    /// Whether [`VecEnv::pickled_observations`] will be called.
    pub shows_observations: bool,
    /// Ends a wait for another process.
    pub halt: Halt,
    /// May refuse the first environment's observations, where making the rest takes long.
    pub admit: &'a (dyn Fn(ObservationSpace) -> Result<()> + Sync),
    /// Hears, each second of a slow start, how many have passed and what is going on.
    pub waiting: Waiting<'a>,
}

pub(crate) type Waiting<'a> = &'a (dyn Fn(u64, &str) + Sync);

/// Says on stderr, now and then, what is being waited for.
pub(crate) fn remind(seconds: u64, what: &str) {
    if is_time_to_remind(seconds) {
        note(what);
    }
}

impl<'a> Request<'a> {
    pub fn new(config: &'a Config, seeds: &'a [u64]) -> Self {
        Self {
            config,
            seeds,
            first: 0,
            processes: 1,
            progress: Progress { step: 0, total: config.total_steps() },
            layout: config.origin.layout.as_deref(),
            training: true,
            render: false,
            shows_observations: false,
            halt: Halt::default(),
            admit: &|_| Ok(()),
            waiting: &remind,
        }
    }
}

/// The result of a reset or a step. It has a row for each environment, or for each of their agents.
///
/// A row may sit a step out: an agent that is not there, or an environment that spends the step on
/// its reset. That step is no sample, and looks like a termination without a reward; or, while the
/// row's last step is [held](Self::is_held), like a running one.
pub(crate) struct Stepped {
    /// The rows of one environment, which follow each other.
    pub agents: usize,
    /// What to act on next. Where an episode has just ended, the first observation of the next.
    pub observations: Observations,
    /// The last observation of each episode that has just ended. Other rows are stale.
    pub finals: Observations,
    pub rewards: Vec<f64>,
    /// The task's own rewards, where `rewards` may be clipped or normalised. Otherwise empty.
    pub scores: Vec<f64>,
    pub outcomes: Vec<Outcome>,
    /// The actions allowed next, [`Spec::mask_width`] to a row.
    pub masks: Vec<bool>,
    /// Those that were allowed at the end of each episode that has just been truncated, for an
    /// algorithm with a replay buffer. Other rows are stale.
    pub final_masks: Vec<bool>,
    /// For each environment whose episode has just ended, its metric for each of the
    /// [keys](Spec::info_keys); NaN if it never reported the key. The others' are stale.
    pub info: Vec<f64>,
    pub info_keys: usize,
    /// The rows that sat this step out, and those that will sit the next one out, whose
    /// `observations` are stale. Both are empty where none ever does.
    pub idle: Vec<bool>,
    pub absent: Vec<bool>,
    /// Whether each environment's episode has ended, where that is not its one row's outcome: it has
    /// many agents, or is a game whose lives are learnt from as episodes.
    pub ends: Vec<bool>,
    /// For each row that took the step, [so many](super::goals::HINDSIGHT_WIDTH) numbers, if the batch
    /// [relabels](VecEnv::relabels). Otherwise empty.
    pub hindsight: Vec<f32>,
}

impl Stepped {
    pub fn new(spec: &Spec, envs: usize, info_keys: usize) -> Self {
        let rows = envs * spec.agents;
        Self {
            agents: spec.agents,
            observations: Observations::zeros(spec.observation, rows),
            finals: Observations::zeros(spec.observation, rows),
            rewards: vec![0.0; rows],
            scores: vec![],
            outcomes: vec![Outcome::Running; rows],
            masks: vec![true; rows * spec.mask_width()],
            final_masks: vec![true; rows * spec.mask_width()],
            info: vec![f64::NAN; envs * info_keys],
            info_keys,
            idle: vec![],
            absent: vec![],
            ends: vec![],
            hindsight: vec![],
        }
    }

    /// Makes the result of a reset look like that of a step which has ended every episode.
    pub fn begin(&mut self) {
        self.outcomes.fill(Outcome::Terminated);
        self.rewards.fill(0.0);
    }

    #[inline]
    pub fn is_idle(&self, row: usize) -> bool {
        self.idle.get(row) == Some(&true)
    }

    /// Whether the row's agent has acted, and has no next observation yet. It may still be paid, so its
    /// step ends only when it acts again or the episode is over, and has all its rewards until then.
    #[inline]
    pub fn is_held(&self, row: usize) -> bool {
        self.is_idle(row) && self.outcomes[row] == Outcome::Running
    }

    #[inline]
    pub fn is_absent(&self, row: usize) -> bool {
        self.absent.get(row) == Some(&true)
    }

    /// How many rows took the step.
    #[inline]
    pub fn steps(&self) -> usize {
        self.rewards.len() - self.idle.iter().filter(|idle| **idle).count()
    }

    /// Whether the step was the last of this environment's episode.
    #[inline]
    pub fn has_ended(&self, env: usize) -> bool {
        let of_its_row = || self.outcomes[env] != Outcome::Running && !self.is_idle(env);
        self.ends.get(env).copied().unwrap_or_else(of_its_row)
    }

    pub fn info_of(&self, env: usize) -> &[f64] {
        &self.info[env * self.info_keys..][..self.info_keys]
    }
}

/// The entries of `values` whose steps were taken. `idle` is as in [`Stepped`], for any number of steps.
pub(crate) fn taken<'a, T: Copy>(values: &'a [T], idle: &[bool]) -> Cow<'a, [T]> {
    match idle.contains(&true) {
        true => values.iter().zip(idle).filter(|(_, idle)| !**idle).map(|(x, _)| *x).collect(),
        false => values.into(),
    }
}

/// An environment's failure. The caller adds the worker and the step.
#[derive(Debug)]
pub(crate) struct Fault {
    /// Which of the batch, where that is known.
    pub environment: Option<usize>,
    pub error: Error,
}

impl Fault {
    /// As in `returned a NaN`, of this row of environments with so many `agents`.
    pub fn of_row(row: usize, agents: usize, problem: String) -> Self {
        let whom = if agents > 1 { format!(", for agent {}", row % agents) } else { String::new() };
        Self { environment: Some(row / agents), error: Error::failed(problem + &whom) }
    }

    /// As in `worker 1, environment 3 (Maze-v0), step 5120: returned a NaN in observation[2]`.
    pub fn located(self, who: impl std::fmt::Display, id: &str, step: Option<u64>) -> Error {
        let which =
            self.environment.map_or(String::new(), |index| format!(", environment {index}"));
        let when = step.map_or(String::new(), |step| format!(", step {step}"));
        self.error.at(format_args!("{who}{which} ({id}){when}"))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { environment: None, error }
    }
}

/// A batch between two steps.
pub(crate) struct Saved {
    pub state: Vec<u8>,
    /// For each environment, if they come back by replaying their episodes.
    pub actions: Vec<NewActions>,
}

/// What an environment has been told since the last save, in its current episode. The caller keeps
/// the earlier ones, so a save costs the same however old the episode is.
#[derive(Serialize, Deserialize)]
pub(crate) struct NewActions {
    /// Whether they follow the earlier ones, rather than replace them.
    pub continues: bool,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl NewActions {
    /// Each environment's actions as of this save, given those as of the one before.
    pub fn after(new: &[Self], earlier: &[Rope]) -> Vec<Rope> {
        let joined = |(index, new): (usize, &Self)| {
            let mut rope =
                earlier.get(index).filter(|_| new.continues).cloned().unwrap_or_default();
            rope.push(&new.bytes);
            rope
        };
        new.iter().enumerate().map(joined).collect()
    }
}

/// Training's environments, as of the policy that is evaluated.
pub(crate) struct Trained {
    /// Each worker's [`Saved::state`]. There is none before the first round.
    pub states: Vec<Vec<u8>>,
    /// Those with the statistics that normalising wrappers are to have, if they are another run's.
    pub statistics: Option<Vec<Vec<u8>>>,
    /// Whether evaluation has no settings of its own, and so plays the level that those have reached.
    pub is_same_task: bool,
}

/// How saved environments came back. By default, exactly.
#[derive(Default)]
pub(crate) struct Restored {
    /// Why their episodes cannot go on. The caller resets them all.
    pub failure: Option<String>,
    /// The attributes of a Python environment that are not as they were.
    pub differing: Vec<String>,
}

impl Restored {
    pub fn not(why: impl ToString) -> Self {
        Self { failure: Some(why.to_string()), differing: vec![] }
    }

    /// As in `` `level`, `wins` ``, unless there are none.
    pub fn differing_names(&self) -> Option<String> {
        const SHOWN: usize = 8;
        let shown = self.differing.iter().take(SHOWN).map(|name| format!("`{}`", one_line(name)));
        let more =
            self.differing.get(SHOWN).map(|_| format!("{} more", self.differing.len() - SHOWN));
        Some(shown.chain(more).collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
    }

    pub fn warning(&self) -> Option<String> {
        let remedy = "define `rlkit_save` and `rlkit_restore` to keep what outlasts an episode";
        let fresh =
            "the environments start new episodes, so this run will differ from an unbroken one";
        match (&self.failure, self.differing_names()) {
            (None, None) => None,
            (Some(why), None) => Some(format!("{fresh}: {why}")),
            (Some(why), Some(names)) => Some(format!(
                "{fresh}: {why}. What has started over or differs is {names}; {remedy}"
            )),
            (None, Some(names)) => Some(format!(
                "the environment has started over with {names}, so this run may differ from an \
                 unbroken one; {remedy}"
            )),
        }
    }
}

/// Environments of one kind, stepped together. Each resets by itself when its episode ends.
pub(crate) trait VecEnv: Send {
    fn spec(&self) -> &Spec;

    /// Each array of an observation with its space, as `Leaf.describe` in python/rlkit/_bridge/entries.py
    /// has it.
    fn leaves(&mut self) -> Result<Vec<serde_json::Value>, Fault> {
        Ok(self.spec().leaves())
    }

    /// The bounds of their observations, if it watches any.
    fn limits(&self) -> Option<Limits> {
        None
    }

    /// If they run in Python: what each row is to act on, as its environment gave it.
    fn pickled_observations(&mut self) -> Result<Vec<u8>, Fault> {
        Ok(vec![])
    }

    /// The run's step, for the episodes that begin from now on.
    fn set_step(&mut self, step: u64);

    /// Starts a new episode everywhere, and fills in `observations` and `masks`.
    fn reset(&mut self, out: &mut Stepped) -> Result<(), Fault>;

    /// `actions` has the rows of `out`: numbers within bounds, or choices counted from 0.
    fn step(&mut self, actions: &[f32], out: &mut Stepped) -> Result<(), Fault>;

    /// Everything needed to go on from here. It is called after every round, so it must be cheap.
    fn save(&mut self) -> Result<Saved>;

    /// Goes back to a saved state, whether freshly made or already stepped. The caller keeps the
    /// observations and masks that go with it.
    fn restore(&mut self, state: &[u8], actions: &[Rope]) -> Result<Restored, Fault>;

    /// Before an evaluation's first reset: takes over what outlasts training's episodes.
    fn inherit(&mut self, trained: &Trained) -> Result<(), Fault>;

    /// If it is a batch itself: how it begins new episodes, as far as that is known by now.
    fn autoreset(&mut self) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    /// A picture of the first environment, if it can draw one.
    fn render(&mut self) -> Result<Option<Frame>>;

    /// Steps per second of simulated time, for videos, if that is known.
    fn frame_rate(&self) -> Option<f64> {
        None
    }

    /// The log's `code.environment`: the user's source, package versions, and their `hash`.
    fn code(&self) -> Option<serde_json::Value> {
        None
    }

    /// The shared library that they are compiled into, which is all that another machine needs.
    fn library(&self) -> Option<PathBuf> {
        None
    }

    /// Whether a Python process steps them, and so has the core between any two actions.
    fn runs_in_python(&self) -> bool {
        false
    }

    /// Whether the process that stepped them has ended.
    fn has_died(&mut self) -> bool {
        false
    }

    /// Whether they observe bytes, also where those arrive as floats.
    fn observes_bytes(&self) -> bool {
        self.spec().observation.has_pixels()
    }

    /// Whether each step says what earlier ones would have earned, had their goal been what it achieved.
    fn relabels(&self) -> bool {
        false
    }

    /// The most steps that an episode can have, if that is known.
    fn step_limit(&self) -> Option<u64> {
        None
    }

    /// Those found since the last call.
    fn take_warnings(&mut self) -> Warnings {
        Warnings::new()
    }

    /// A line for the user on where these run.
    fn describe(&self) -> Option<String> {
        None
    }
}
