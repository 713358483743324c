//! `rlkit eval`.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use indicatif::ProgressBar;

use super::config::env_override;
use super::logs::compare;
use super::{Global, output};
use crate::config::{self, BackendChoice, Config};
use crate::env::Source;
use crate::env::vec_env::{VecEnv, remind};
use crate::eval::{Dataset, Evaluation, Match, Progress, Spectator, Transition, Video, play};
use crate::nn::Backend;
use crate::run::checkpoint::{Checkpoint, Checkpoints, Which, store};
use crate::run::{self, Run};
use crate::sweep::{Failure, Finished};
use crate::terminal::{Reminder, figure, note, one_line, warn};
use crate::train::lineage::{code_change, find_environment};
use crate::{Error, Result};

const DEFAULT_EPISODES: usize = 20;
/// The rest of a config describes the policy, which is fixed by now.
const CHANGEABLE: [&str; 11] = [
    "env.id",
    "env.kwargs",
    "env.wrappers",
    "env.vector",
    "env.autoreset",
    "env.timeout",
    "env.index_kwarg",
    "workers.processes",
    "log.info",
    "eval.episodes",
    "backend",
];

#[derive(Args)]
pub(super) struct Arguments {
    /// An id, a prefix of one, `latest`, a run's folder, a checkpoint file, a sweep or a search
    run: PathBuf,
    /// Other environment settings, such as env.kwargs.g=9.81
    #[arg(value_name = "KEY=VALUE")]
    overrides: Vec<String>,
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
    if let Some(dir) = run::find_study(&global.runs_dir, &arguments.run) {
        return run_sweep(&dir, &arguments, global);
    } else if arguments.metric.is_some() || arguments.minimize {
        return Err(Error::input(
            "--metric and --minimize rank the runs of a sweep, and this is none",
        ));
    }
    let (run, checkpoint) = store::find(&global.runs_dir, &arguments.run, arguments.checkpoint)?;
    let (settings, step) = (settings(&run, &checkpoint.config, &arguments)?, checkpoint.label.step);
    let mut video = arguments.video.as_deref().map(Video::new).transpose()?;
    let mut dataset = arguments.dataset.as_deref().map(Dataset::new).transpose()?;
    let mut bar = Bar::new(arguments.episodes(&settings.config));
    let mut spectators: Vec<&mut dyn Spectator> = vec![&mut bar];
    spectators.extend(video.as_mut().map(|video| video as &mut dyn Spectator));
    spectators.extend(dataset.as_mut().map(|dataset| dataset as &mut dyn Spectator));
    let evaluation = evaluate(&run, &checkpoint, &settings, &arguments, spectators)?;
    drop(bar);
    let saved = [video.map(Video::save), dataset.map(Dataset::save)];
    for (path, written) in
        [arguments.video, arguments.dataset].into_iter().flatten().zip(saved.into_iter().flatten())
    {
        super::files::report(&path, &written?);
        note(format_args!("wrote {}", path.display()));
    }
    if global.json {
        let mut value = serde_json::to_value(&evaluation).map_err(Error::failed)?;
        value["step"] = step.into();
        output::json(&value)?;
    } else {
        output::line(format_args!("step {step}: {}", describe(&evaluation)))?;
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
    let finished = Finished::of(dir, arguments.metric.clone(), arguments.minimize)?;
    let total = finished.runs.len();
    let (ranking, failures) = finished.rank(|run| {
        let checkpoint = Checkpoints::of(run.dir()).load(arguments.checkpoint)?;
        let settings = settings(run, &checkpoint.config, arguments)?;
        evaluate(run, &checkpoint, &settings, arguments, vec![])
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

impl Arguments {
    fn episodes(&self, config: &Config) -> usize {
        self.episodes.or(Some(config.eval.episodes).filter(|&n| n > 0)).unwrap_or(DEFAULT_EPISODES)
    }
}

fn evaluate(
    run: &Run,
    Checkpoint { config: trained, policy, snapshot, .. }: &Checkpoint,
    Settings { config, is_same_task }: &Settings,
    arguments: &Arguments,
    spectators: Vec<&mut dyn Spectator>,
) -> Result<Evaluation> {
    let game = Match {
        policy,
        snapshot,
        is_same_task: *is_same_task,
        config,
        waiting: &remind,
        source: &Source::default(),
        backend: if config.backend == BackendChoice::Torch {
            Backend::Torch
        } else {
            Backend::Native
        },
        episodes: arguments.episodes(config),
        seed: arguments.seed.unwrap_or(trained.seed),
        stochastic: arguments.stochastic,
        halt: Default::default(),
    };
    // Other wrappers may come from other files, which is no change to training's.
    let is_same =
        (&config.env.id, &config.env.wrappers) == (&trained.env.id, &trained.env.wrappers);
    let mut code_check = CodeCheck(is_same.then_some(run));
    let mut audience: Vec<&mut dyn Spectator> = vec![&mut code_check];
    audience.extend(spectators.into_iter().map(|spectator| spectator as &mut dyn Spectator));
    Ok(play(&game, &mut audience)?.expect("nobody here abandons a match"))
}

/// What to play under.
struct Settings {
    config: Config,
    /// Whether neither `eval.env` nor the command names another task than training's.
    is_same_task: bool,
}

/// The backend that trained is no reason to ask for torch: a policy from a GPU plays on a build
/// without libtorch.
fn settings(run: &Run, trained: &Config, arguments: &Arguments) -> Result<Settings> {
    let portable = trained.with(&["backend=auto", "devices=cpu", "eval.every=null"])?;
    let overrides =
        arguments.env.iter().map(|id| env_override(id)).chain(arguments.overrides.iter().cloned());
    // `eval.env` is laid over the run's `env`, but the command's `env` over both.
    let (first, second): (Vec<_>, Vec<_>) =
        overrides.partition(|setting| setting.trim().starts_with("eval"));
    let asked = portable.with(&first)?;
    let mut config = asked.for_evaluation().with(&second)?;
    if let Some(fixed) = portable
        .for_evaluation()
        .differences(&config)
        .iter()
        .find(|d| !CHANGEABLE.contains(&&*d.key))
    {
        let problem = format!("eval cannot change `{}`", fixed.key);
        let hint = format!(
            "it can change {}, eval.env; --seed chooses the episodes",
            CHANGEABLE.join(", ")
        );
        return Err(config.refuse(&[&fixed.key], problem).hint(hint));
    }
    find_environment(run, &mut config);
    let (now, then) = (&config.env, &trained.env);
    // What had no name may have got one since.
    let is_same_task = !asked.has_eval_env()
        && (now.id == then.id || then.id.starts_with(crate::host::PREFIX))
        && (&now.kwargs, &now.wrappers, now.vector) == (&then.kwargs, &then.wrappers, then.vector);
    Ok(Settings { config, is_same_task })
}

/// Shows how far it has come: in place on a terminal, and elsewhere as a line now and then.
struct Bar {
    line: ProgressBar,
    progress: Progress,
    reminder: Reminder,
}

impl Bar {
    fn new(episodes: usize) -> Self {
        let (line, progress) = (ProgressBar::new_spinner(), Progress::new(episodes));
        Self { line, progress, reminder: Reminder::new() }
    }
}

impl Spectator for Bar {
    fn step(&mut self, batch: &mut dyn VecEnv, transition: &Transition) -> Result<ControlFlow<()>> {
        batch.take_warnings().into_values().for_each(|text| self.line.suspend(|| warn(text)));
        match self.progress.add(transition) {
            Some(text) if self.line.is_hidden() => self.reminder.offer(text),
            Some(text) => self.line.set_message(text),
            None => {}
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.line.finish_and_clear();
    }
}

/// Warns if the environment is no longer the code that this run trained on.
struct CodeCheck<'a>(Option<&'a Run>);

impl Spectator for CodeCheck<'_> {
    fn start(&mut self, batch: &mut dyn VecEnv) -> Result<()> {
        self.0.and_then(|run| code_change(run, batch.code().as_ref())).into_iter().for_each(warn);
        Ok(())
    }

    fn step(&mut self, _: &mut dyn VecEnv, _: &Transition) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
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
