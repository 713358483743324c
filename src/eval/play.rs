//! Whole episodes with a frozen policy.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::Serialize;

use crate::Result;
use crate::config::{Config, Device};
use crate::env::episode::{Episode, Unfinished};
use crate::env::gym::has_batch_state;
use crate::env::vec_env::{Fault, Progress, Request, Stepped, Trained, VecEnv, Waiting};
use crate::env::{Observations, Source};
use crate::halt::Halt;
use crate::math::moments::Moments;
use crate::math::random::{Purpose, environment_seeds, stream};
use crate::nn::{Backend, Placement};
use crate::policy::{Actor, Policy, check_fit};
use crate::run::checkpoint::Snapshot;
use crate::terminal::{grouped, one_line, warn};

/// An episode that lasts this long is taken never to end. Atari's own limit is 108,000 frames.
pub(crate) const MAX_EPISODE_STEPS: u64 = 200_000;

/// How a policy did over whole episodes, in the task's own rewards.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// How many were played.
    pub episodes: usize,
    /// The mean return.
    pub return_mean: f64,
    /// The standard deviation of the returns.
    pub return_std: f64,
    /// The mean number of steps.
    pub length_mean: f64,
    /// The mean of each `log.info` metric, over the episodes that reported it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub info: BTreeMap<String, f64>,
    /// How many episodes those were.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub info_episodes: BTreeMap<String, usize>,
}

/// What to play.
pub(crate) struct Match<'a> {
    pub policy: &'a Policy,
    /// Training, as of that policy.
    pub snapshot: &'a Snapshot,
    /// As in [`Trained`].
    pub is_same_task: bool,
    /// With `eval.env` [applied](Config::for_evaluation).
    pub config: &'a Config,
    pub source: &'a Source,
    pub backend: Backend,
    pub episodes: usize,
    pub seed: u64,
    /// Draw actions as training does, rather than take the likeliest.
    pub stochastic: bool,
    pub halt: Halt,
    pub waiting: Waiting<'a>,
}

/// For the environments of an evaluation at `step`, whose numbers follow training's.
pub(super) fn request<'a>(config: &'a Config, seeds: &'a [u64], step: u64) -> Request<'a> {
    let first = config.workers.count * config.workers.envs;
    let progress = Progress { step, total: config.total_steps() };
    Request { first, progress, training: false, ..Request::new(config, seeds) }
}

/// One step of every environment.
pub(crate) struct Transition<'a> {
    /// The raw observations that were acted on.
    pub observations: &'a Observations,
    /// Within the bounds; choices counted from 0.
    pub actions: &'a [f32],
    pub result: &'a Stepped,
    /// Whether each environment's episode is one of those asked for. The rest only keep pace.
    pub counted: &'a [bool],
}

impl Transition<'_> {
    /// The rows that took a step of an episode that counts.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        let Self { result, counted, .. } = *self;
        (0..result.rewards.len())
            .filter(move |&row| counted[row / result.agents] && !result.is_idle(row))
    }
}

/// Someone who watches the play.
pub(crate) trait Spectator {
    /// Whether it will call [`VecEnv::render`].
    fn renders(&self) -> bool {
        false
    }

    /// Called once, after the first reset.
    fn start(&mut self, _batch: &mut dyn VecEnv) -> Result<()> {
        Ok(())
    }

    /// Called after each step. `Break` abandons the match.
    fn step(&mut self, batch: &mut dyn VecEnv, transition: &Transition) -> Result<ControlFlow<()>>;
}

/// Gives `None` if a spectator abandoned the match.
///
/// Each environment plays a fixed share of the episodes. Taking whichever end first would favour
/// the short ones.
pub(crate) fn play(
    game: &Match,
    spectators: &mut [&mut dyn Spectator],
) -> Result<Option<Evaluation>> {
    let Match { policy, config, source, episodes, seed, backend, .. } = *game;
    // Copies in one process may share state, so no process gets more than it had in training.
    let trained_with = config.workers.count * config.workers.envs;
    let (envs, in_one_process) = match (!source.is_in_process(config), source.is_built_in(config)) {
        (true, _) if config.env.vector => (config.workers.envs, usize::MAX),
        (true, _) => (trained_with.min(4), config.workers.envs.div_ceil(config.workers.processes)),
        (false, false) => (trained_with.min(32), usize::MAX),
        (false, true) => (32, usize::MAX),
    };
    // A built-in environment has nothing that outlasts an episode.
    let states = if source.is_built_in(config) { vec![] } else { game.snapshot.environments()? };
    let trained = Trained { states, is_same_task: game.is_same_task };
    // What a batch has saved fits only one of its own size.
    let envs = if has_batch_state(&trained) { envs } else { envs.min(episodes) };
    backend.prepare(&[Device::Cpu])?;
    let seeds = environment_seeds(seed, 0, Purpose::EvalEnvironments, envs);
    let render = spectators.iter().any(|spectator| spectator.renders());
    let (halt, waiting) = (game.halt.clone(), game.waiting);
    let (processes, request) =
        (envs.div_ceil(in_one_process), request(config, &seeds, game.snapshot.step));
    let layout = Some(&policy.model.spec.layout());
    let mut batch =
        source.open(&Request { processes, render, halt, waiting, layout, ..request })?;
    check_fit(&policy.model, batch.spec())?;
    if policy.model.spec.masked && !batch.spec().masked {
        warn("the policy was trained with action masks, but this environment gives none");
    }

    let (model, beside_python) = (&policy.model, batch.runs_in_python());
    let rows = envs * batch.spec().agents;
    let placement = Placement { beside_python, ..Placement::new(backend, Device::Cpu) };
    let mut runner = policy.runner(placement)?;
    // Bounds and masks are this environment's own, whatever they were in training.
    let mut stepped = Stepped::new(batch.spec(), envs, batch.spec().info_keys(config).len());
    let mut actor = Actor::new(batch.spec(), model, rows);
    actor.set_normalizer(policy.normalizer.as_ref());
    let mut noise = game.stochastic.then(|| stream(seed, 0, Purpose::EvalActions));

    let failed = |fault: Fault| fault.located("evaluation", &config.env.id, None);
    batch.inherit(&trained).map_err(failed)?;
    batch.reset(&mut stepped).and_then(|()| actor.begin(&mut stepped)).map_err(failed)?;
    spectators.iter_mut().try_for_each(|spectator| spectator.start(&mut *batch))?;
    let mut score = Score::new(episodes, envs, &stepped);
    let mut observations = stepped.observations.clone();
    while score.counted.contains(&true) {
        actor.act(&mut runner, noise.as_mut())?;
        observations.clear();
        observations.extend(&stepped.observations, 0..stepped.observations.len());
        batch
            .step(&actor.clipped, &mut stepped)
            .and_then(|()| actor.observe(&stepped))
            .map_err(failed)?;
        let transition = Transition {
            observations: &observations,
            actions: &actor.clipped,
            result: &stepped,
            counted: &score.counted,
        };
        for spectator in spectators.iter_mut() {
            if spectator.step(&mut *batch, &transition)?.is_break() {
                return Ok(None);
            }
        }
        score.add(&stepped);
    }
    Ok(Some(score.evaluation(config, &batch.spec().info_keys(config))))
}

struct Score {
    /// For each environment: the episodes left to play, and the steps of this one so far.
    playing: Vec<(usize, u64)>,
    rows: Vec<Unfinished>,
    counted: Vec<bool>,
    returns: Vec<f64>,
    steps: f64,
    info: Vec<Vec<f64>>,
    endless: bool,
}

impl Score {
    fn new(episodes: usize, envs: usize, stepped: &Stepped) -> Self {
        Self {
            playing: (0..envs)
                .map(|index| (episodes.saturating_sub(index).div_ceil(envs), 0))
                .collect(),
            rows: vec![Unfinished::default(); stepped.rewards.len()],
            counted: (0..envs).map(|index| index < episodes).collect(),
            returns: vec![],
            steps: 0.0,
            info: vec![vec![]; stepped.info_keys],
            endless: false,
        }
    }

    fn add(&mut self, stepped: &Stepped) {
        let Self { playing, rows, counted, returns, steps, info, endless } = self;
        let mut keep = |Episode { total, length }| {
            returns.push(total);
            *steps += length;
        };
        playing.iter_mut().for_each(|(_, length)| *length += 1);
        stepped.tally(rows, |env, episode| {
            if counted[env] {
                let metrics = info.iter_mut().zip(stepped.info_of(env));
                metrics.filter(|(_, x)| !x.is_nan()).for_each(|(all, &x)| all.push(x));
                playing[env] = (playing[env].0 - 1, 0);
                keep(episode);
            }
        });
        for (env, (left, length)) in playing.iter_mut().enumerate() {
            if *left > 0 && *length == MAX_EPISODE_STEPS {
                (*left, *endless) = (0, true);
                keep(Episode::take(&mut rows[env * stepped.agents..][..stepped.agents]));
            }
            counted[env] = *left > 0;
        }
    }

    fn evaluation(self, config: &Config, info_keys: &[&str]) -> Evaluation {
        if self.endless {
            let limit = grouped(MAX_EPISODE_STEPS);
            warn(format_args!(
                "evaluation cut off episodes that had not ended after {limit} steps; `env.kwargs.max_episode_steps` sets a time limit"
            ));
        }
        let metrics = info_keys.iter().copied().zip(&self.info);
        let asked = metrics.clone().filter(|(key, _)| config.log.info.contains_key(*key));
        for (key, _) in asked.filter(|(_, values)| values.is_empty()) {
            warn(format_args!(
                "`log.info` has `{}`, but no evaluation episode gave a number for it",
                one_line(key)
            ));
        }
        let (returns, episodes) = (Moments::of(&self.returns, 1), self.returns.len());
        let reported = metrics.filter(|(_, values)| !values.is_empty());
        Evaluation {
            episodes,
            return_mean: returns.mean[0],
            return_std: returns.variance(0).sqrt(),
            length_mean: self.steps / episodes as f64,
            info_episodes: reported
                .clone()
                .map(|(key, values)| (key.into(), values.len()))
                .collect(),
            info: reported
                .map(|(key, values)| (key.into(), Moments::of(values, 1).mean[0]))
                .collect(),
        }
    }
}
