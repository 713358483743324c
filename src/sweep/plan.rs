//! Which runs a sweep has: `sweep.yaml`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use chrono::{Local, SecondsFormat};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::parents::Kept;
use super::ranking::{self, EVALUATION};
use crate::algorithm;
use crate::config::{Config, Draft};
use crate::env::{Source, batch};
use crate::run::{self, SWEEP_FILE};
use crate::terminal::{grouped, note};
use crate::yaml::{self, Limits};
use crate::{Error, Result, files};

const FORMAT: u64 = 1;
const MAX_RUNS: usize = 10_000;
/// The config's text as it was when the sweep began.
const CONFIG_COPY: &str = "config.yaml";

/// A sweep as its user asks for it.
pub(crate) struct Request {
    pub config: Option<PathBuf>,
    pub overrides: Vec<String>,
    /// `KEY=A,B,C`.
    pub vary: Vec<String>,
    pub seeds: usize,
    pub metric: Option<String>,
    pub minimize: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(super) format: u64,
    pub id: String,
    pub(super) started: String,
    pub metric: String,
    pub minimize: bool,
    /// What `--config` named, and its text.
    pub(super) config: Option<(String, String)>,
    /// `KEY=VALUE` for every run.
    pub(super) overrides: Vec<String>,
    /// What a resume has extended every run to.
    pub(super) steps: Option<u64>,
    /// By their `init_from`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) parents: BTreeMap<String, Kept>,
    /// By id. The numbers in the ids all have one width, so this is the order of the grid.
    pub runs: BTreeMap<String, Member>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Member {
    pub(super) seed: u64,
    /// `KEY=VALUE` for its point of the grid.
    pub(super) overrides: Vec<String>,
}

impl Plan {
    /// Refuses a bad config at any point of the grid, before anything runs.
    pub fn new(runs_dir: &Path, request: Request) -> Result<Self> {
        let Request { config: file, mut overrides, vary, seeds, metric, minimize } = request;
        let draft = file.as_deref().map_or(Ok(Draft::empty()), Draft::find)?;
        let mut runs = Vec::new();
        let (mut configs, mut info_keys, mut evaluates) = (HashSet::new(), HashSet::new(), true);
        let mut metrics = BTreeSet::new();
        // The first config of each environment.
        let mut samples: Vec<Config> = Vec::new();
        for point in grid(&vary, seeds)? {
            let config = draft.clone().resolve(&[&overrides[..], &point].concat())?;
            config.require_env()?;
            metrics.extend(algorithm::of(&config).metrics);
            evaluates &= config.eval.episodes > 0;
            info_keys.extend(config.log.info.keys().cloned());
            if !configs.insert(config.to_json().to_string()) {
                return Err(Error::input(format!("--vary gives `{}` twice", point.join(" "))));
            }
            let last = config
                .seed
                .checked_add(seeds as u64)
                .ok_or_else(|| config.refuse(&["seed"], "`seed` is too large to count up from"))?;
            runs.extend((config.seed..last).map(|seed| Member { seed, overrides: point.clone() }));
            if samples.iter().all(|sample| sample.env.id != config.env.id) {
                samples.push(config);
            }
        }
        let first = &samples[0];
        let metric = metric.unwrap_or(if evaluates { EVALUATION } else { "return" }.into());
        ranking::check_metric(&metric, evaluates, &metrics)?;
        if let Some((_, key)) = metric.split_once("info/").filter(|(_, k)| !info_keys.contains(*k))
        {
            return Err(Error::input(format!("--metric {metric} needs `{key}` in `log.info`")));
        }
        // Where only some of the environments fail to start, those are failed runs.
        let open = |config| Source::default().open(&batch::Request::new(config, &[0])).map(drop);
        open(first).or_else(|error| {
            samples[1..].iter().find_map(|config| open(config).ok()).ok_or(error)
        })?;
        if file.is_some() {
            note(format_args!("config: {}", draft.source()));
        }
        // `latest` would soon be one of the sweep's own runs.
        if first.init_from.as_deref() == Some("latest") {
            let parent = run::Overview::read(&run::find(runs_dir, "latest")?)?.header.id;
            overrides.push(format!("init_from={}", Value::from(parent)));
        }
        let width = (runs.len() - 1).to_string().len();
        Ok(Self {
            format: FORMAT,
            id: String::new(),
            started: Local::now().to_rfc3339_opts(SecondsFormat::Micros, false),
            metric,
            minimize,
            config: file
                .map(|file| file.display().to_string())
                .zip(first.origin.text.as_deref().map(String::from)),
            overrides,
            steps: None,
            parents: BTreeMap::new(),
            runs: runs
                .into_iter()
                .enumerate()
                .map(|(index, run)| (format!("{index:0width$}"), run))
                .collect(),
        })
    }

    pub(super) fn name_runs(&mut self, id: String) {
        self.runs = std::mem::take(&mut self.runs)
            .into_iter()
            .map(|(number, run)| (format!("{id}-{number}"), run))
            .collect();
        self.id = id;
    }

    pub(super) fn read(dir: &Path) -> Result<Self> {
        let (plan, path) = (run::sweep_plan(dir)?.to_json(), dir.join(SWEEP_FILE));
        if let Some(format) = plan["format"].as_u64().filter(|format| *format > FORMAT) {
            return Err(Error::input(format!(
                "sweep format {format} needs a newer rlkit; this one reads {FORMAT}"
            ))
            .at(path.display()));
        }
        let plan: Self =
            serde_json::from_value(plan).map_err(|error| Error::reading(&path, error))?;
        plan.runs
            .keys()
            .try_for_each(|id| run::check_id(id))
            .map_err(|error| error.at(path.display()))?;
        Ok(plan)
    }

    pub(super) fn write(&self, dir: &Path) -> Result<()> {
        if let Some((_, text)) = &self.config {
            files::write(dir.join(CONFIG_COPY), text)?;
        }
        files::write(
            dir.join(SWEEP_FILE),
            yaml::block(&serde_json::to_value(self).map_err(Error::failed)?),
        )
        .map(drop)
    }

    /// `longest` is the most steps that any of its runs was given before.
    pub(super) fn extend(&mut self, overrides: &[String], longest: u64) -> Result<()> {
        if let Some(other) = overrides.iter().find(|argument| !argument.starts_with("steps=")) {
            return Err(Error::input(format!(
                "`{other}` cannot change in a sweep that has begun; only `steps` can"
            ))
            .hint("start a new sweep"));
        }
        let steps = Draft::empty().resolve(overrides)?.steps;
        if steps < longest {
            return Err(Error::input(format!(
                "`steps` can only grow, and its runs have {}",
                grouped(longest)
            )));
        }
        self.steps = Some(steps);
        Ok(())
    }

    /// Refuses another metric to rank by, if no run logs it.
    pub(super) fn check_metric(&self, metric: &str) -> Result<()> {
        let configs = self.runs.values().filter_map(|run| self.config_of(run).ok());
        let own = configs.flat_map(|config| algorithm::of(&config).metrics).copied().collect();
        ranking::check_metric(metric, true, &own)
    }

    /// For `--id` with a sweep that exists. An extension made since does not count as a difference.
    pub(super) fn check_same(&self, asked: &Self) -> Result<()> {
        let refuse = |change: String| {
            Err(Error::input(format!("sweep {} exists with another plan: {change}", self.id))
                .hint("choose another --id"))
        };
        if self.runs.len() != asked.runs.len() {
            return refuse(format!("it has {} runs, not {}", self.runs.len(), asked.runs.len()));
        }
        for (before, after) in self.runs.values().zip(asked.runs.values()) {
            let differences = self.config_of(before)?.differences(&asked.config_of(after)?);
            let was_extended = |key: &str, to: &Value| {
                key == "steps" && self.steps.is_some() && self.steps == to.as_u64()
            };
            if let Some(change) =
                differences.iter().find(|change| !was_extended(&change.key, &change.after))
            {
                return refuse(format!(
                    "`{}` is {}, not {}",
                    change.key, change.before, change.after
                ));
            }
        }
        Ok(())
    }

    /// A warning, if the grid varies the environment in which its groups are scored.
    pub fn unfair_ranking(&self) -> Option<String> {
        let configs = self.points().into_iter().map(|(_, ids)| self.config_of(&self.runs[ids[0]]));
        let configs: Vec<Config> = configs.flatten().collect();
        let task = |Config { env, .. }: &Config| {
            (env.id.clone(), env.kwargs.clone(), env.wrappers.clone())
        };
        let varies =
            |task: &dyn Fn(&Config) -> _| configs.iter().any(|own| task(own) != task(&configs[0]));
        let remedy = match ranking::is_of_evaluation(&self.metric) {
            _ if !varies(&task) => return None,
            true if !varies(&|config| task(&config.for_evaluation())) => return None,
            true => "set what varies under `eval.env` too, to score all on one",
            false => "rank by eval/return_mean, with `eval.env` set to one",
        };
        Some(format!(
            "the groups are scored on different tasks, so the easiest may rank first; {remedy}"
        ))
    }

    /// How many runs fit on a Ray cluster at once. With more, runs could each hold some of their
    /// workers and wait for ever for the rest. GPUs are not counted, so runs on them go in turn.
    pub fn room_on_cluster(&self, cpus: usize) -> Result<usize> {
        let room = |run| {
            let config = self.config_of(run)?;
            let on_cpus = config.devices.iter().all(|device| device == "cpu");
            Result::Ok(if on_cpus { cpus / config.workers.count } else { 1 })
        };
        self.runs.values().try_fold(usize::MAX, |least, run| Ok(least.min(room(run)?.max(1))))
    }

    /// The run's `KEY=VALUE` arguments, without any extension.
    pub(super) fn arguments(&self, run: &Member) -> Vec<String> {
        [&self.overrides[..], &run.overrides, &[format!("seed={}", run.seed)]].concat()
    }

    pub(super) fn config_of(&self, run: &Member) -> Result<Config> {
        let draft = self
            .config
            .as_ref()
            .map_or(Ok(Draft::empty()), |(name, text)| Draft::from_text(text, name))?;
        draft.resolve(&self.arguments(run))
    }

    /// The user's own file, beside which an environment's source may lie, unless it has been
    /// edited since the sweep began.
    pub(super) fn config_file(&self, dir: &Path) -> Option<PathBuf> {
        let (name, text) = self.config.as_ref()?;
        let is_unchanged = Draft::find(name.as_ref()).is_ok_and(|draft| draft.text() == Some(text));
        Some(if is_unchanged { name.into() } else { dir.join(CONFIG_COPY) })
    }

    /// Each point of the grid, as its keys and values, with its runs' ids.
    pub(super) fn points(&self) -> Vec<(Map<String, Value>, Vec<&String>)> {
        let runs: Vec<_> = self.runs.iter().collect();
        let points = runs.chunk_by(|a, b| a.1.overrides == b.1.overrides);
        points
            .map(|runs| (self.settings(runs[0].1), runs.iter().map(|(id, _)| *id).collect()))
            .collect()
    }

    /// With the types that the config gives them: `steps=1e5` is the integer 100000.
    fn settings(&self, run: &Member) -> Map<String, Value> {
        let config = self.config_of(run).map(|config| config.to_json()).unwrap_or_default();
        let setting = |(key, text): (&str, &str)| {
            let resolved = key.split('.').try_fold(&config, |section, name| section.get(name));
            (key.into(), resolved.cloned().unwrap_or(text.into()))
        };
        run.overrides.iter().filter_map(|argument| argument.split_once('=')).map(setting).collect()
    }
}

/// Every combination, as `KEY=VALUE` arguments, with the last key changing fastest.
fn grid(vary: &[String], seeds: usize) -> Result<Vec<Vec<String>>> {
    let mut points = vec![Vec::new()];
    let mut keys = Vec::new();
    for argument in vary {
        let refuse = |problem: &str| Err(Error::input(format!("--vary {argument}: {problem}")));
        let Some((key, values)) =
            argument.split_once('=').map(|(key, values)| (key.trim(), split(values)))
        else {
            return refuse("expected KEY=A,B,C, such as ppo.lr=3e-4,1e-3");
        };
        if key == "seed" {
            return refuse("seeds are given by --seeds N, which counts up from `seed`");
        } else if keys.contains(&key) {
            return refuse("that key is varied twice");
        } else if values.contains(&"") {
            return refuse("a value is empty");
        }
        keys.push(key);
        if points.len().saturating_mul(values.len()) > MAX_RUNS {
            return Err(too_many());
        }
        let extend = |point: &Vec<String>| {
            values
                .iter()
                .map(|value| [&point[..], &[format!("{key}={value}")]].concat())
                .collect::<Vec<_>>()
        };
        points = points.iter().flat_map(extend).collect();
    }
    if points.len().saturating_mul(seeds) > MAX_RUNS { Err(too_many()) } else { Ok(points) }
}

fn too_many() -> Error {
    Error::input(format!("a sweep may have at most {} runs", grouped(MAX_RUNS as u64)))
}

/// At the commas between YAML values, and not those inside one, such as `[64, 64]`.
fn split(text: &str) -> Vec<&str> {
    let is_whole = |value: &str| {
        !value.starts_with(['[', '{', '"', '\'']) || yaml::parse(value, "", Limits::CONFIG).is_ok()
    };
    let (mut values, mut start) = (Vec::new(), 0);
    for (comma, _) in text.match_indices(',') {
        if is_whole(text[start..comma].trim()) {
            values.push(text[start..comma].trim());
            start = comma + 1;
        }
    }
    values.push(text[start..].trim());
    values
}

#[cfg(test)]
mod tests {
    #[test]
    fn commas_inside_a_value_do_not_split_it() {
        let values = super::split(r#"1e-3, [64,64],{a: 1, b: [2, 3]},"x,y",it's,null"#);
        assert_eq!(values, ["1e-3", "[64,64]", "{a: 1, b: [2, 3]}", r#""x,y""#, "it's", "null"]);
    }
}
