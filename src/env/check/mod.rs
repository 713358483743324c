//! Tries an environment out with random actions.

mod player;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::gym::{OUTSIDE_SPACE, Session};
use super::vec_env::{Fault, NewActions, Restored, Saved, VecEnv};
use super::{ActionSpace, Image, Spec, is_in_process};
use crate::Result;
use crate::config::Config;
use crate::math::random::Stream;
pub(crate) use player::observe_at_random;
use player::{Episode, PATIENCE, Player, Trajectory};

/// The steps that are played again, to see whether they repeat.
const REPEATED_STEPS: usize = 200;

#[derive(Serialize)]
pub(crate) struct Report {
    pub id: String,
    pub runs_in: String,
    /// The most that an episode can have.
    pub agents: usize,
    /// If it is a batch itself: `nextstep`, `samestep`, `disabled` or `unknown`.
    pub autoreset: Option<String>,
    pub observation_space: String,
    pub policy_input: String,
    pub action_space: String,
    pub masked: bool,
    /// Whether the config's algorithm would learn with hindsight. None if it has no goals.
    pub hindsight: Option<bool>,
    pub within_space: bool,
    /// Whether a new copy does the same, given the same seeds and actions.
    pub seed_repeats: bool,
    /// None where that cannot be told, as is the next.
    pub copies_interfere: Option<bool>,
    /// Whether something outlasts an episode that a resume would not bring back.
    pub carries_state: Option<bool>,
    /// The attributes that hold it, as far as they can be seen.
    pub carried_attributes: Vec<String>,
    pub steps_per_second: f64,
    pub episodes: usize,
    /// Of a random policy, as are the rest. None if no episode ended.
    pub return_mean: Option<f64>,
    pub length_mean: Option<f64>,
    pub info: BTreeMap<String, Option<f64>>,
    /// How many episodes gave a number for each.
    pub info_episodes: BTreeMap<String, usize>,
    pub warnings: Vec<String>,
}

/// What the first copy did, which others are held against.
struct Original {
    trajectory: Trajectory,
    /// Whether it did the same again, when it was taken back to its start as a resume would.
    repeats: bool,
    /// Its state after all its play.
    end: Saved,
    /// For one that is not replayed: the masks and the random streams then, and what followed.
    sequel: Option<(Vec<bool>, Vec<Stream>, Trajectory)>,
}

pub(crate) fn check(config: &Config, session: Session) -> Result<Report> {
    let mut player = Player::new(config, session, least(config))?;
    let played = play(&mut player);
    let (original, episodes, steps_per_second) = played.map_err(|fault| {
        fault.error.at(format_args!("{}, step {}", config.env.id, player.steps))
    })?;
    let (spec, warnings) = (player.batch.spec().clone(), player.batch.take_warnings());
    let built_in = || [input(&spec, &[]), actions(&spec.action)];
    let [observation_space, action_space] = player.spaces.take().unwrap_or_else(built_in);
    let values = |figure: &dyn Fn(&Episode) -> f64| -> Vec<f64> {
        episodes.iter().map(figure).filter(|x| !x.is_nan()).collect()
    };
    let mean = |figures: Vec<f64>| {
        (!figures.is_empty()).then(|| figures.iter().sum::<f64>() / figures.len() as f64)
    };
    let info = spec.info_keys(config).into_iter().enumerate();
    let info = info.map(|(index, key)| (key.to_owned(), values(&|episode| episode.info[index])));
    let info = info.filter(|(key, values)| !values.is_empty() || config.log.info.contains_key(key));
    let mut report = Report {
        id: config.env.id.clone(),
        runs_in: player.batch.describe().unwrap_or("rlkit itself".into()),
        agents: spec.agents,
        autoreset: player.batch.autoreset().map_err(|fault| fault.error)?,
        observation_space,
        policy_input: input(&spec, &spec.critic_only(&config.model)),
        action_space,
        masked: spec.masked,
        hindsight: spec.has_goals().then(|| player.batch.relabels()),
        within_space: !warnings.contains_key(OUTSIDE_SPACE),
        seed_repeats: original.repeats,
        copies_interfere: None,
        carries_state: None,
        carried_attributes: vec![],
        steps_per_second,
        episodes: episodes.len(),
        return_mean: mean(values(&|episode| episode.reward)),
        length_mean: mean(values(&|episode| episode.length)),
        info_episodes: info.clone().map(|(key, figures)| (key, figures.len())).collect(),
        info: info.map(|(key, figures)| (key, mean(figures))).collect(),
        warnings: warnings.into_values().collect(),
    };
    // Some environments allow only one instance at a time.
    drop(player);
    if let Err(fault) = compare(config, &original, &mut report) {
        report.warnings.push(format!("in a new process, {}", fault.error));
    }
    Ok(report)
}

/// How many environments are tried. A batch of one would say little of its speed.
fn least(config: &Config) -> usize {
    if config.env.vector { config.workers.envs } else { 1 }
}

/// Takes one random step in a batch of one.
pub(crate) fn take_a_step(batch: Box<dyn VecEnv>, config: &Config) -> Result<(), Fault> {
    let mut player = Player::of(batch, config, 1);
    player.reset().and_then(|()| player.step())
}

/// Also gives the episodes that ended, and the steps per second.
fn play(player: &mut Player) -> Result<(Original, Vec<Episode>, f64), Fault> {
    player.reset()?;
    let (start, masks, random) =
        (player.batch.save()?, player.out.masks.clone(), player.random.clone());
    let trajectory = player.trajectory(REPEATED_STEPS, PATIENCE)?;
    let is_back = player.batch.restore(&start.state, &[])?.failure.is_none();
    (player.out.masks, player.random) = (masks, random);
    let repeats = is_back && trajectory == player.trajectory(trajectory.len(), Duration::MAX)?;
    let (episodes, speed) = player.play()?;
    // At an episode's start, what only `step` sets would look as if it were carried over.
    if player.out.has_ended(0) {
        player.step()?;
    }
    let (end, mut sequel) = (player.batch.save()?, None);
    if !player.batch.runs_in_python() {
        let (masks, random) = (player.out.masks.clone(), player.random.clone());
        sequel = Some((masks, random, player.trajectory(REPEATED_STEPS, PATIENCE)?));
    }
    Ok((Original { trajectory, repeats, end, sequel }, episodes, speed))
}

/// Holds the original against copies in new processes.
fn compare(config: &Config, original: &Original, report: &mut Report) -> Result<(), Fault> {
    let repeats_among = |copies| {
        let mut player = Player::new(config, Session::Repeat, copies)?;
        player.reset()?;
        let trajectory = player.trajectory(original.trajectory.len(), Duration::MAX)?;
        Ok::<_, Fault>(trajectory == original.trajectory)
    };
    if report.autoreset.is_some() {
        report.seed_repeats = repeats_among(least(config))?;
        report.carries_state = Some(!original.repeats);
        if !original.repeats {
            report.warnings.push(
                "a resume would not bring this batch back; for that, have `rlkit_save` and \
                 `rlkit_restore` keep its whole state"
                    .into(),
            );
        }
        return Ok(());
    }
    let beside_another = repeats_among(2);
    report.seed_repeats = matches!(beside_another, Ok(true)) || repeats_among(1)?;
    match beside_another {
        Err(fault) => report.warnings.push(format!("beside a second copy, {}", fault.error)),
        Ok(repeats) => report.copies_interfere = report.seed_repeats.then_some(!repeats),
    }
    if report.copies_interfere == Some(true) {
        let remedy = match is_in_process(config) {
            true => {
                "keep its state in what `rlkit_make` returns, not in a global or a static variable"
            }
            false => {
                "keep its state in `self`, not in a module or a class, or give each a process, with \
                 `workers.processes` as high as `workers.envs`"
            }
        };
        report.warnings.push(format!(
            "copies interfere: one behaves differently with another in its process; {remedy}"
        ));
    }
    if !report.seed_repeats {
        return Ok(());
    }
    let (mut player, Saved { state, actions }) =
        (Player::new(config, Session::Repeat, least(config))?, &original.end);
    let restored: Restored = player.batch.restore(state, &NewActions::after(actions, &[]))?;
    let names = restored.differing_names();
    let mut carries = names.is_some() || restored.failure.is_some() || !original.repeats;
    if let Some((masks, random, sequel)) = original.sequel.clone().filter(|_| !carries) {
        (player.out.masks, player.random) = (masks, random);
        carries = player.trajectory(sequel.len(), Duration::MAX)? != sequel;
    }
    if carries && is_in_process(config) {
        report.warnings.push(
            "a resume would not bring this environment back; for that, have `rlkit_save` and \
             `rlkit_restore` keep all that changes"
                .into(),
        );
    } else if carries {
        report.warnings.push(format!(
            "state is carried between episodes{}, and a resume would start it over; have \
             `rlkit_save` and `rlkit_restore` keep it",
            names.map_or(String::new(), |names| format!(", which shows in {names}"))
        ));
    }
    (report.carries_state, report.carried_attributes) = (Some(carries), restored.differing);
    Ok(())
}

/// What a network gets of an observation, without the `hidden` entries.
fn input(spec: &Spec, hidden: &[String]) -> String {
    let image = |Image { frames, height, width, channels, .. }| {
        format!("an image, {height} high, {width} wide and {} deep", frames * channels)
    };
    let (mut images, mut numbers) = (spec.images(), spec.observation.numbers());
    for (entry, span) in spec.placed_entries().filter(|(entry, _)| entry.is_among(hidden)) {
        images.retain(|&image| entry.image != Some(image));
        numbers -= span.len();
    }
    let (parts, numbers) = (images.into_iter().map(image), Some(numbers).filter(|&size| size > 0));
    Vec::from_iter(parts.chain(numbers.map(|size| format!("a vector of {size}")))).join("; ")
}

/// Much as Gymnasium names it.
fn actions(space: &ActionSpace) -> String {
    match space {
        ActionSpace::Continuous { low, high } => format!("Box({low:?}, {high:?})"),
        _ => format!("{space:?}"),
    }
}
