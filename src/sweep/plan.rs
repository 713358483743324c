//! Which runs a sweep has: `sweep.yaml`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::base::Base;
use super::metric::{self, Logged};
use super::pool;
use super::ranking::{self, Group, Ranking, Score};
use crate::config::{Config, Draft};
use crate::data;
use crate::run::group::Environments;
use crate::run::naming::Name;
use crate::run::{self, Run, SWEEP_FILE};
use crate::terminal::grouped;
use crate::{Error, Result, files, secret, yaml};

const FORMAT: u64 = 1;
pub(super) const MAX_RUNS: usize = 10_000;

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
    #[serde(flatten)]
    pub(super) base: Base,
    /// What a resume has extended every run to.
    pub(super) steps: Option<u64>,
    /// By id. The numbers in the ids all have one width, so this is the order of the grid.
    pub runs: BTreeMap<String, Member>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Member {
    pub(super) seed: u64,
    /// `KEY=VALUE` for its point of the grid.
    pub(super) overrides: Vec<String>,
}

impl Member {
    /// Its `KEY=VALUE` arguments beyond those of every run.
    pub(super) fn run_overrides(&self) -> Vec<String> {
        [&self.overrides[..], &[format!("seed={}", self.seed)]].concat()
    }
}

impl Plan {
    /// Refuses a bad config at any point of the grid, before anything runs. `begun` is the plan that
    /// has its id.
    pub(super) fn new(runs_dir: &Path, request: Request, begun: Option<&Self>) -> Result<Self> {
        let Request { config: file, overrides, vary, seeds, metric, minimize } = request;
        let mut base = Base::new(file.as_deref(), overrides, begun.map(|plan| &plan.base))?;
        let mut runs = Vec::new();
        let (mut configs, mut logged) = (HashSet::new(), Logged::default());
        // The first config of each environment.
        let mut samples: Vec<Config> = Vec::new();
        for point in base.applying(grid(&vary, seeds)?)? {
            let config = base.resolve(&point)?;
            config.require_task()?;
            logged.add(&config);
            if !configs.insert(config.to_json().to_string()) {
                return Err(Error::input(format!("--vary gives `{}` twice", point.join(" "))));
            }
            let last = config
                .seed
                .checked_add(seeds as u64)
                .ok_or_else(|| config.refuse(&["seed"], "`seed` is too large to count up from"))?;
            runs.extend((config.seed..last).map(|seed| Member { seed, overrides: point.clone() }));
            if samples.iter().all(|sample| sample.env.id != config.env.id) {
                samples.push(base.resolve_beside(&point)?);
            }
        }
        let first = &samples[0];
        let metric = logged.choose(metric)?;
        let minimize = minimize || metric::is_loss(&metric);
        // Where only some of the environments fail to start, those are failed runs.
        let open = |config| data::spaces(config).map(drop);
        open(first).or_else(|error| {
            samples[1..].iter().find_map(|config| open(config).ok()).ok_or(error)
        })?;
        base.name_parent(runs_dir, first)?;
        let width = (runs.len() - 1).to_string().len();
        Ok(Self {
            format: FORMAT,
            id: String::new(),
            started: run::now(),
            metric,
            minimize,
            base,
            steps: None,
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
        let path = dir.join(SWEEP_FILE);
        let plan: Self = super::read_plan(&path, "sweep", FORMAT)?;
        plan.runs
            .keys()
            .try_for_each(|id| run::check_id(id))
            .map_err(|error| error.at(path.display()))?;
        Ok(plan)
    }

    pub(super) fn write(&self, dir: &Path) -> Result<()> {
        self.base.copy_config(dir)?;
        files::write(dir.join(SWEEP_FILE), yaml::block(&super::to_stored(self)?)).map(drop)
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
        let mut logged = Logged::default();
        self.runs
            .values()
            .flat_map(|run| self.config_of(run))
            .for_each(|config| logged.add(&config));
        logged.check_name(metric)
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
                return refuse(super::describe(change));
            }
        }
        Ok(())
    }

    /// The same for its environments' code, by one run of each point of the grid that has another.
    pub(super) fn check_same_code(&self, runs_dir: &Path) -> Result<()> {
        let mut checked = HashSet::new();
        for (id, member) in &self.runs {
            let (run, config) = (Run::in_dir(&runs_dir.join(id)), self.config_of(member)?);
            let whole = config.to_json();
            if run.log.exists() && checked.insert([whole["env"].clone(), whole["eval"].clone()]) {
                self.base.check_same_code(
                    &run,
                    &member.run_overrides(),
                    &format!("sweep {}", self.id),
                )?;
            }
        }
        Ok(())
    }

    /// A warning, if the grid varies the environment in which its groups are scored.
    pub fn unfair_ranking(&self) -> Option<String> {
        let configs = self.points().into_iter().map(|(_, ids)| self.config_of(&self.runs[ids[0]]));
        metric::unfair_ranking(&self.metric, &Vec::from_iter(configs.flatten()))
    }

    pub fn room_on_cluster(&self, cpus: usize) -> Result<usize> {
        let least =
            |least: usize, run| Ok(least.min(pool::room_on_cluster(&self.config_of(run)?, cpus)));
        self.runs.values().try_fold(usize::MAX, least)
    }

    /// Without any extension.
    pub(super) fn config_of(&self, run: &Member) -> Result<Config> {
        self.base.resolve(&run.run_overrides())
    }

    /// The finished ones among its `runs`, for each point of the grid, best first.
    pub fn ranking(&self, runs: &[Run]) -> Result<Ranking> {
        let groups = self.groups(Score::of_each(&super::finished(runs), &self.metric)?)?;
        Ok(Ranking::new(self.metric.clone(), groups, self.minimize))
    }

    /// Each point of the grid, with the scores of its runs.
    pub(super) fn groups(&self, scores: Vec<Score>) -> Result<Vec<Group>> {
        let by_config = ranking::groups(&scores, &[], Environments::Pooled)?;
        let by_id = |score: Score| (score.run.folder_name().into_owned(), score);
        let mut scores: HashMap<String, Score> = scores.into_iter().map(by_id).collect();
        let mut groups = Vec::new();
        for (mut point, ids) in self.points() {
            // A table ends up in notebooks.
            point.iter_mut().for_each(|(key, value)| *value = secret::redact_under(key, value));
            let cell_scores: Vec<Score> = ids.iter().filter_map(|id| scores.remove(*id)).collect();
            // More than one only if the environment's source changed while the sweep ran.
            let found = ranking::groups(&cell_scores, &[], Environments::Pooled)?;
            for mut group in found.into_iter().chain(cell_scores.is_empty().then(Group::default)) {
                let of = &mut group.of;
                of.differences = point.clone().into_iter().chain(of.differences.clone()).collect();
                (of.name, of.shown) =
                    (Name::of_keys(of.differences.clone()), of.differences.clone());
                groups.push(group);
            }
        }
        // Once each point has runs, they are called as in any other table or legend.
        if groups.iter().map(|group| &group.runs).eq(by_config.iter().map(|group| &group.runs)) {
            for (group, same) in groups.iter_mut().zip(by_config) {
                (group.of.name, group.of.shown) = (same.of.name, same.of.shown);
            }
        }
        Ok(groups)
    }

    /// Each point of the grid, as its keys and values, with its runs' ids.
    pub(super) fn points(&self) -> Vec<(Map<String, Value>, Vec<&String>)> {
        let runs: Vec<_> = self.runs.iter().collect();
        let points = runs.chunk_by(|a, b| a.1.overrides == b.1.overrides);
        points
            .map(|runs| {
                (self.base.settings(&runs[0].1.overrides), runs.iter().map(|(id, _)| *id).collect())
            })
            .collect()
    }
}

/// Every combination, as `KEY=VALUE` arguments, with the last key changing fastest.
fn grid(vary: &[String], seeds: usize) -> Result<Vec<Vec<String>>> {
    let mut points = vec![Vec::new()];
    let mut keys = Vec::new();
    for argument in vary {
        let refuse = |problem: &str| Err(Error::input(format!("--vary {argument}: {problem}")));
        let Some((key, values)) =
            argument.split_once('=').map(|(key, values)| (key.trim(), yaml::split(values)))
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
