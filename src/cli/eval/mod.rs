//! `rlkit eval`.

mod comparison;
pub(super) mod reference;
mod spectators;
mod task;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;

use super::logs::compare;
use super::{Global, output};
use crate::config;
use crate::eval::{Dataset, Evaluation, Spectator, Video};
use crate::run;
use crate::run::checkpoint::{Checkpoints, Which, store};
use crate::sweep::{Failure, Finished};
use crate::terminal::{figure, note, one_line};
use crate::{Error, Result};
use spectators::Bar;
use task::{Contestant, Task};

#[derive(Args, Default)]
pub(super) struct Arguments {
    /// An id, a prefix of one, `latest`, a run's folder, a checkpoint file, a sweep or a search
    #[arg(required_unless_present = "policy")]
    run: Option<PathBuf>,
    /// Other environment settings, such as env.kwargs.g=9.81
    #[arg(value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Play this in place of a run: `random`, or a controller as FILE.py:function
    #[arg(long, value_name = "PLAYER", conflicts_with_all = ["checkpoint", "stochastic", "metric", "minimize"])]
    policy: Option<String>,
    /// With --policy: a config that names the environment
    #[arg(long, value_name = "FILE", requires = "policy")]
    config: Option<PathBuf>,
    /// Have another play the same episodes: `random`, FILE.py:function, or a run
    #[arg(long, value_name = "PLAYER")]
    against: Option<String>,
    /// How many episodes to play [default: the run's eval.episodes, or 20]
    #[arg(long, value_name = "N", value_parser = episodes)]
    episodes: Option<usize>,
    /// The seed of the episodes [default: the run's]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Which policy to play
    #[arg(long, value_name = "last|best|STEP", default_value = "last")]
    checkpoint: Which,
    /// Draw actions as training does, rather than take the mean
    #[arg(long)]
    stochastic: bool,
    /// Play in another environment with the same spaces
    #[arg(long, value_name = "ID")]
    env: Option<String>,
    /// Film the first episode, as a .gif or (with ffmpeg) an .mp4
    #[arg(long, value_name = "FILE")]
    video: Option<PathBuf>,
    /// Save every step of the episodes, for offline RL
    #[arg(long, value_name = "FILE.npz")]
    dataset: Option<PathBuf>,
    /// For a sweep or a search, what to rank by: return_mean, return_std, length_mean or info/NAME [default: its own]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// For a sweep or a search: lower is better
    #[arg(long)]
    minimize: bool,
}

fn episodes(text: &str) -> Result<usize, &'static str> {
    let count = config::count(text).filter(|count| (1..=10_000_000).contains(count));
    count.map(|count| count as usize).ok_or("expected a whole number from 1 to 10,000,000")
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    let (task, mut player) = match (&arguments.policy, &arguments.run) {
        (Some(name), _) => {
            let task = Task::without_run(&arguments)?;
            let player = Contestant::without_run(name, &task).ok_or_else(|| {
                Error::input(format!(
                    "--policy takes `random` or FILE.py:function, found `{}`",
                    one_line(name)
                ))
                .hint("a run comes first, as in `rlkit eval RUN`")
            })??;
            (task, player)
        }
        (None, name) => {
            let name = name.as_ref().expect("one of the two is required");
            if let Some(dir) = run::find_study(&global.runs_dir, name) {
                return run_sweep(&dir, &arguments, global);
            } else if arguments.metric.is_some() || arguments.minimize {
                return Err(Error::input(
                    "--metric and --minimize rank the runs of a sweep, and this is none",
                ));
            }
            let (run, checkpoint) = store::find(&global.runs_dir, name, arguments.checkpoint)?;
            (Task::of_run(run, checkpoint, &arguments)?, Contestant::Own)
        }
    };
    let other = arguments
        .against
        .as_ref()
        .map(|name| Contestant::named(name, &task, &global.runs_dir))
        .transpose()?;
    let mut video = arguments.video.as_deref().map(Video::new).transpose()?;
    let mut dataset =
        arguments.dataset.as_deref().map(|path| Dataset::new(path, task.seed)).transpose()?;
    let mut bar = Bar::new(task.episodes);
    let mut spectators: Vec<&mut dyn Spectator> = vec![&mut bar];
    spectators.extend(video.as_mut().map(|video| video as &mut dyn Spectator));
    spectators.extend(dataset.as_mut().map(|dataset| dataset as &mut dyn Spectator));
    let evaluation = task.play(&mut player, spectators)?;
    drop(bar);
    let saved = [video.map(Video::save), dataset.map(Dataset::save)];
    for (path, written) in [&arguments.video, &arguments.dataset]
        .into_iter()
        .flatten()
        .zip(saved.into_iter().flatten())
    {
        super::files::report(path, &written?);
        note(format_args!("wrote {}", path.display()));
    }
    let theirs = other
        .map(|mut other| task.play(&mut other, vec![&mut Bar::new(task.episodes)]))
        .transpose();
    let theirs = theirs.map_err(|error| error.at("--against"))?;

    if global.json {
        let mut value = serde_json::to_value(&evaluation).map_err(Error::failed)?;
        task.step().into_iter().for_each(|step| value["step"] = step.into());
        if let Some(theirs) = &theirs {
            value["against"] = comparison::to_json(&evaluation, theirs)?;
        }
        output::json(&value)?;
    } else {
        let who = arguments
            .policy
            .clone()
            .or(task.step().map(|step| format!("step {step}")))
            .unwrap_or_default();
        output::line(format_args!("{}: {}", one_line(&who), describe(&evaluation)))?;
        if let Some((name, theirs)) = arguments.against.as_ref().zip(theirs) {
            output::line(format_args!("{}: {}", one_line(name), describe(&theirs)))?;
            output::line(comparison::describe(&evaluation, &theirs, &one_line(name)))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Each finished run of a sweep, as the command would play it alone.
fn run_sweep(dir: &Path, arguments: &Arguments, global: &Global) -> Result<ExitCode> {
    if arguments.video.is_some() || arguments.dataset.is_some() {
        return Err(Error::input(
            "--video and --dataset record one run, so name one of the sweep's",
        ));
    }
    if arguments.against.is_some() {
        return Err(Error::input("--against compares one run, so name one of the sweep's"));
    }
    let finished = Finished::of(dir, arguments.metric.clone(), arguments.minimize)?;
    let total = finished.runs.len();
    let (ranking, failures) = finished.rank(|run| {
        let checkpoint = Checkpoints::of(run.dir()).load(arguments.checkpoint)?;
        Task::of_run(run.clone(), checkpoint, arguments)?.play(&mut Contestant::Own, vec![])
    })?;
    if failures.iter().filter(|failure| failure.refused).count() == total {
        return Err(Error::input(&failures[0].error));
    }
    failures
        .iter()
        .for_each(|Failure { id, error, .. }| note(format_args!("run {id} failed: {error}")));
    if global.json {
        let mut result = compare::to_json(&ranking);
        result["failed"] = serde_json::json!(failures);
        output::json(&result)?;
    } else {
        output::line(compare::table(&ranking))?;
    }
    match failures.len() {
        0 => Ok(ExitCode::SUCCESS),
        failed => Err(Error::failed(format!("{failed} of {total} runs failed, and are left out"))),
    }
}

/// What to add to a `log.info` metric's mean, if only some episodes gave a number.
pub(super) fn coverage(reported: usize, episodes: usize) -> String {
    let few = format!(", over the {reported} of {episodes} episodes that reported it");
    if reported < episodes { few } else { String::new() }
}

pub(super) fn describe(evaluation: &Evaluation) -> String {
    let Evaluation { return_mean, return_std, length_mean, .. } = *evaluation;
    // Equal returns can differ by the order of their sums.
    let deviation = if return_std < 1e-12 * return_mean.abs() { 0.0 } else { return_std };
    let [mean, deviation, length] = [return_mean, deviation, length_mean].map(figure);
    let mut text = format!(
        "return {mean} ± {deviation} over {} episode{} of mean length {length}",
        evaluation.episodes,
        if evaluation.episodes == 1 { "" } else { "s" }
    );
    for (key, mean) in &evaluation.info {
        text += &format!("\n  {}: {}", one_line(key), figure(*mean));
        text += &coverage(evaluation.info_episodes[key], evaluation.episodes);
    }
    text
}
