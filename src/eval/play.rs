//! Whole episodes with a frozen policy, a controller or random actions.

use std::ops::ControlFlow;

use super::player::Player;
use super::score::{Evaluation, Score};
use crate::Result;
use crate::config::Config;
use crate::env::gym::has_batch_state;
use crate::env::vec_env::{Fault, Progress, Request, Stepped, Trained, VecEnv, Waiting};
use crate::env::{Observations, Source};
use crate::halt::Halt;
use crate::math::random::{Purpose, environment_seeds};
use crate::run::checkpoint::Snapshot;

/// What to play. Whoever the player is, the rest decides the episodes.
pub(crate) struct Match<'a> {
    /// The training whose task this is, if any.
    pub snapshot: Option<&'a Snapshot>,
    /// As in [`Trained`].
    pub is_same_task: bool,
    /// With `eval.env` [applied](Config::for_evaluation).
    pub config: &'a Config,
    pub source: &'a Source,
    pub episodes: usize,
    pub seed: u64,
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
    /// What they allowed, as in [`Stepped`].
    pub masks: &'a [bool],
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
    player: Player,
    spectators: &mut [&mut dyn Spectator],
) -> Result<Option<Evaluation>> {
    let Match { snapshot, config, source, episodes, seed, .. } = *game;
    config.require_env()?;
    // Copies in one process may share state, so no process gets more than it had in training.
    let trained_with = config.workers.count * config.workers.envs;
    let (envs, in_one_process) = match (!source.is_in_process(config), source.is_built_in(config)) {
        (true, _) if config.env.vector => (config.workers.envs, usize::MAX),
        (true, _) => (trained_with.min(4), config.workers.envs.div_ceil(config.workers.processes)),
        (false, false) => (trained_with.min(32), usize::MAX),
        (false, true) => (32, usize::MAX),
    };
    // A built-in environment has nothing that outlasts an episode.
    let states = |of: Option<&Snapshot>| {
        of.filter(|_| !source.is_built_in(config)).map(Snapshot::environments).transpose()
    };
    let (statistics, states) = (states(player.snapshot())?, states(snapshot)?.unwrap_or_default());
    let trained = Trained { states, statistics, is_same_task: game.is_same_task };
    // What a batch has saved fits only one of its own size.
    let envs = if has_batch_state(&trained) { envs } else { envs.min(episodes) };
    let seeds = environment_seeds(seed, 0, Purpose::EvalEnvironments, envs);
    let render = spectators.iter().any(|spectator| spectator.renders());
    let (halt, waiting) = (game.halt.clone(), game.waiting);
    let request = request(config, &seeds, snapshot.map_or(0, |snapshot| snapshot.step));
    let (processes, layout) = (envs.div_ceil(in_one_process), player.layout());
    let (layout, shows_observations) =
        (layout.as_ref().or(request.layout), matches!(player, Player::Controller(_)));
    let mut batch = source.open(&Request {
        processes,
        render,
        shows_observations,
        halt,
        waiting,
        layout,
        ..request
    })?;
    let mut stepped = Stepped::new(batch.spec(), envs, batch.spec().info_keys(config).len());
    let mut seat = player.seated(&*batch, stepped.rewards.len(), config, seed)?;

    let failed = |fault: Fault| fault.located("evaluation", &config.env.id, None);
    batch.inherit(&trained).map_err(failed)?;
    batch.reset(&mut stepped).map_err(failed)?;
    stepped.begin();
    seat.observe(&stepped).map_err(failed)?;
    spectators.iter_mut().try_for_each(|spectator| spectator.start(&mut *batch))?;
    let mut score = Score::new(episodes, envs, &stepped);
    let (mut observations, mut masks) = (stepped.observations.clone(), vec![]);
    while score.counted.contains(&true) {
        seat.act(&mut *batch, &stepped)?;
        observations.clear();
        observations.extend(&stepped.observations, 0..stepped.observations.len());
        masks.clone_from(&stepped.masks);
        batch
            .step(seat.chosen(), &mut stepped)
            .and_then(|()| seat.observe(&stepped))
            .map_err(failed)?;
        let transition = Transition {
            observations: &observations,
            masks: &masks,
            actions: seat.chosen(),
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
