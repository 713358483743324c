//! `--against` for a figure or a report: a number, or what another player scores on the runs' episodes.

use std::path::Path;

use clap::Args;
use serde_json::Value;

use super::Arguments;
use super::task::{Contestant, Task};
use crate::config::Keys;
use crate::math::interval::{self, Estimate};
use crate::plot::curve::Reference;
use crate::run::checkpoint::{Checkpoints, Which};
use crate::run::naming::partition;
use crate::run::settings::{Settings, spell};
use crate::run::{Overview, Run, naming, publish};
use crate::terminal::{closest, figure, note, one_line, warn};
use crate::train::metrics::evaluation_figures;
use crate::{Error, Result, parallel, yaml};

/// A player takes the evaluations of no more seeds than this, for each task.
const MAX_SEEDS: usize = 10;
/// The keys that say which task a run is scored on.
const TASK_KEYS: [&str; 4] = ["env.id", "env.kwargs.", "env.wrappers", "eval.env."];

#[derive(Args)]
pub(in crate::cli) struct Against {
    /// A reference line: a number, NAME=NUMBER, or the score of `random`, FILE.py:function or a run; repeat it for more
    #[arg(
        long,
        visible_alias = "reference",
        value_name = "NUMBER|PLAYER",
        allow_hyphen_values = true
    )]
    against: Vec<String>,
}

/// What one `--against` comes to on one task.
pub(in crate::cli) struct Level {
    pub label: String,
    /// `None` for a number that holds for all.
    pub environment: Option<String>,
    source: Source,
}

enum Source {
    Number(f64),
    /// The figures of each seed's evaluation, and whether training's episodes were of that task too.
    Played(Vec<Vec<(String, f64)>>, bool),
}

impl Level {
    /// Its score in `metric`, and how many evaluations that comes from. A number is meant for the
    /// `first` metric, and for any other that measures the same.
    pub fn score(&self, metric: &str, first: &str) -> Option<(Estimate, usize)> {
        let key = |metric: &str| match metric.strip_prefix("eval/").unwrap_or(metric) {
            mean @ ("return" | "length") => format!("{mean}_mean"),
            key => key.into(),
        };
        let values = match &self.source {
            Source::Number(number) if key(metric) == key(first) => {
                return interval::estimate(&[*number]).map(|estimate| (estimate, 0));
            }
            Source::Played(evaluations, is_trained_on)
                if metric != "episodes" && (*is_trained_on || metric.starts_with("eval/")) =>
            {
                let figures = evaluations.iter().flatten();
                Vec::from_iter(figures.filter(|(name, _)| *name == key(metric)).map(|(_, x)| *x))
            }
            _ => return None,
        };
        interval::estimate(&values).map(|estimate| (estimate, values.len()))
    }
}

impl Against {
    /// As a published command has them.
    pub fn options(&self) -> Vec<String> {
        let option = |text: &String| format!("--against={}", publish::text(text).replace("…/", ""));
        self.against.iter().map(option).collect()
    }

    /// Plays what has to be played. Each has to have a score in one of the `metrics`, on some task.
    pub fn levels(&self, runs: &[Run], metrics: &[String], runs_dir: &Path) -> Result<Vec<Level>> {
        if self.against.is_empty() {
            return Ok(Vec::new());
        }
        let read = |run: &Run| Overview::read(run).map(|overview| Settings::of(&overview));
        let settings = parallel::map(runs, read).into_iter().collect::<Result<Vec<_>>>()?;
        let mut levels = Vec::new();
        for text in &self.against {
            let found = match number(text, &settings) {
                Some(level) => vec![level?],
                None => play(text, runs, &settings, runs_dir)?,
            };
            let scores = |level: &Level| {
                metrics.iter().any(|metric| level.score(metric, &metrics[0]).is_some())
            };
            if !found.iter().any(scores) {
                return Err(Error::input(format!("--against: `{text}` has no score in `{}`", metrics[0]))
                    .hint("a player has a return, a length and `log.info`; with `eval.env`, only as eval/KEY"));
            }
            levels.extend(found);
        }
        Ok(levels)
    }
}

/// One for each level in each of the `metrics` that it has a score in.
pub(in crate::cli) fn lines(levels: &[Level], metrics: &[String], first: &str) -> Vec<Reference> {
    let line = |level: &Level, y: &String| {
        let (label, environment) = (level.label.clone(), level.environment.clone());
        Some(Reference { label, value: level.score(y, first)?.0.iqm, y: y.clone(), environment })
    };
    levels.iter().flat_map(|level| metrics.iter().filter_map(move |y| line(level, y))).collect()
}

/// `None` if `text` is no number. One that starts with an environment holds only there.
fn number(text: &str, runs: &[Settings]) -> Option<Result<Level>> {
    let (name, digits) = text.rsplit_once('=').unwrap_or(("", text));
    let value = yaml::number(digits.trim())?;
    if !value.is_finite() {
        return Some(Err(Error::input(format!("--against {text}: the number must be finite"))));
    }
    let environments = runs.iter().filter_map(Settings::environment);
    let (start, rest) = name.split_once('=').unwrap_or((name, ""));
    let environment = environments.clone().find(|environment| *environment == start);
    if let Some(meant) = closest(start, environments).filter(|_| environment.is_none()) {
        warn(format_args!(
            "--against {text} is for every environment; for one alone, write {meant}="
        ));
    }
    let name = if environment.is_some() { rest } else { name }.trim();
    Some(Ok(Level {
        label: if name.is_empty() { figure(value) } else { name.into() },
        environment: environment.map(publish::text),
        source: Source::Number(value),
    }))
}

/// A level for each task among the `runs`. Of several tasks, a player may fit only some.
fn play(name: &str, runs: &[Run], settings: &[Settings], runs_dir: &Path) -> Result<Vec<Level>> {
    let task_of = |index: usize| {
        let mut keys = settings[index].set.clone();
        keys.retain(|key, _| TASK_KEYS.iter().any(|start| key.starts_with(start)));
        keys
    };
    let is_saved = |index: &usize| {
        settings[*index].is_of_training && Checkpoints::of(runs[*index].dir()).any()
    };
    let tasks = partition(&Vec::from_iter((0..runs.len()).filter(is_saved)), task_of);
    let (mut levels, mut errors) = (Vec::new(), Vec::new());
    for members in &tasks {
        let (own, keys) = (&settings[members[0]], task_of(members[0]));
        let seeds = partition(members, |index| &settings[index].seed);
        let seeds = Vec::from_iter(seeds.iter().take(MAX_SEEDS).map(|same| &runs[same[0]]));
        let environment = own.environment().unwrap_or_default();
        note(format_args!("{} plays {}", one_line(name), one_line(environment)));
        let rivals = tasks.iter().map(|task| &settings[task[0]]);
        let rivals =
            Vec::from_iter(rivals.filter(|other| other.environment() == own.environment()));
        match seeds.into_iter().map(|run| evaluate(name, run, runs_dir)).collect() {
            Ok(evaluations) => levels.push(Level {
                label: label(name, &keys, &naming::varying(&rivals)),
                environment: Some(publish::text(environment)),
                source: Source::Played(evaluations, keys.keys().all(|key| key.starts_with("env."))),
            }),
            Err(error) => errors.push((environment, error)),
        }
    }
    if levels.is_empty() {
        let without = Error::input("--against has a player take the episodes of a run of `rlkit train`, and none here has a checkpoint")
            .hint("give a number instead");
        return Err(errors.into_iter().next().map_or(without, |(_, error)| error));
    }
    for (environment, error) in errors {
        warn(format_args!("{} has no line for {}: {error}", one_line(environment), one_line(name)));
    }
    Ok(levels)
}

/// With those of its task's `keys` that are among the `varying`.
fn label(name: &str, keys: &Keys, varying: &[String]) -> String {
    let setting = |(key, value): (&String, &Value)| {
        varying.contains(key).then(|| format!("{key}={}", spell(&publish::value(key, value, true))))
    };
    Vec::from_iter([publish::text(name)].into_iter().chain(keys.iter().filter_map(setting)))
        .join(", ")
}

/// What `rlkit eval RUN --against NAME` gives for the latter.
fn evaluate(name: &str, run: &Run, runs_dir: &Path) -> Result<Vec<(String, f64)>> {
    let checkpoint = Checkpoints::of(run.dir()).load(Which::Last)?;
    let task = Task::of_run(run.clone(), checkpoint, &Arguments::default())?;
    let evaluation = task.play(&mut Contestant::named(name, &task, runs_dir)?, vec![]);
    Ok(evaluation_figures(&evaluation.map_err(|error| error.at("--against"))?))
}
