//! What a search has found: figures, a config, and a picture.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::journal::History;
use super::trial::{End, Trial};
use super::{Plan, Search, Task};
use crate::config::{Config, value_at};
use crate::math::interval::{self, Estimate};
use crate::plot::curve::{Figure, Format, Line, Point, Series, Style};
use crate::run::curve;
use crate::run::group::Environments;
use crate::run::{Log, RESULT_FILE, Run};
use crate::sweep::ranking::{Criterion, Ranking};
use crate::sweep::{Failure, Reduction, to_stored};
use crate::terminal::{figure, one_line};
use crate::{Error, Result, files, yaml};

const CONFIG_FILE: &str = "best.yaml";
const FIGURE_FILE: &str = "search.png";

#[derive(Serialize)]
pub(crate) struct Tried {
    pub trial: usize,
    pub run: String,
    pub overrides: Map<String, Value>,
    /// `finished`, `stopped`, `failed` or `unfinished`.
    pub status: &'static str,
    pub steps: u64,
    pub value: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A trial's settings on other seeds.
#[derive(Serialize)]
pub(crate) struct Tested {
    pub trial: usize,
    pub overrides: Map<String, Value>,
    pub seeds: Vec<u64>,
    pub runs: Vec<String>,
    pub values: Vec<f64>,
    #[serde(flatten)]
    pub estimate: Estimate,
}

#[derive(Serialize)]
pub(crate) struct Findings {
    pub trials: Vec<Tried>,
    /// On the seeds that chose among them.
    pub finalists: Vec<Tested>,
    /// The winner, and the user's own config, on seeds that chose nothing.
    pub best: Option<Tested>,
    pub baseline: Option<Tested>,
    /// The repeats that failed, with their errors.
    pub failed: Vec<Failure>,
    /// Of all its runs together, and what one whole run has.
    pub steps: u64,
    pub steps_per_run: u64,
    pub seconds: f64,
}

impl Plan {
    /// As the journal in `dir` has them so far.
    pub fn trials(&self, dir: &Path) -> Result<Vec<Tried>> {
        Ok(self.describe(&History::read(dir)?))
    }

    fn describe(&self, history: &History) -> Vec<Tried> {
        let tried = |(trial, record): (usize, &Trial)| {
            let (status, error) = match &record.end {
                Some(End::Finished) => ("finished", None),
                Some(End::Stopped) => ("stopped", None),
                Some(End::Failed { error, .. }) => ("failed", Some(error.clone())),
                None => ("unfinished", None),
            };
            let (run, overrides) = (Task::Trial(trial).id(), self.base.settings(&record.overrides));
            Tried {
                trial,
                run,
                overrides,
                status,
                steps: record.steps(),
                value: record.value(),
                error,
            }
        };
        history.trials.iter().enumerate().map(tried).collect()
    }

    /// The user's config, which is trial 0.
    pub fn own_config(&self) -> Result<Config> {
        self.base.resolve(&[])
    }

    /// That, with the values that its defaults of null stand for.
    pub fn spelt_out(&self, own: &Config) -> Value {
        let mut config = own.clone();
        config.ppo = config.ppo.spelt_out(self.has_cnn);
        config.to_json()
    }

    /// Of the runs behind its result.
    pub fn ranking(&self, runs: &[Run]) -> Result<Ranking> {
        let (metric, reduction) = (Some(self.metric.as_str()), Reduction::Last);
        let (minimize, environments) = (self.minimize, Environments::Pooled);
        Ranking::of_runs(
            runs,
            &Criterion { metric, minimize, reduction, labels: &[], environments },
        )
    }
}

impl Search {
    /// Only a search that has `ended` has a winner.
    pub fn findings(&self, ended: bool) -> Findings {
        let trials = self.plan.describe(&self.journal);
        let tested = |trial: usize, seeds: &[u64]| {
            let (seeds, values) = self.repeated(trial, seeds);
            let estimate = interval::estimate(&values).filter(|_| ended)?;
            let runs = seeds.iter().map(|&seed| Task::Repeat(trial, seed).id()).collect();
            Some(Tested {
                trial,
                overrides: trials[trial].overrides.clone(),
                seeds,
                runs,
                values,
                estimate,
            })
        };
        let reporting = self.reporting_seeds();
        let mut failed = Vec::from_iter(&self.failed_repeats);
        failed.sort();
        let failure = |(&(trial, seed), error)| Failure {
            id: Task::Repeat(trial, seed).id(),
            error: String::clone(error),
            refused: false,
        };
        let repeats = self.journal.repeats.values().map(|score| score.steps);
        Findings {
            finalists: self
                .finalists()
                .into_iter()
                .filter_map(|trial| tested(trial, &self.choosing_seeds(trial)))
                .collect(),
            best: self.winner().and_then(|trial| tested(trial, &reporting)),
            baseline: self.baseline().and_then(|trial| tested(trial, &reporting)),
            failed: failed.into_iter().map(failure).collect(),
            steps: trials.iter().map(|trial| trial.steps).chain(repeats).sum(),
            steps_per_run: self.config.steps,
            seconds: self.journal.seconds,
            trials,
        }
    }

    /// The keys that `tested` changes, each with the user's own value and its new one.
    pub fn changes<'a>(&self, tested: &'a Tested) -> Vec<(&'a str, Value, &'a Value)> {
        let config = self.plan.spelt_out(&self.config);
        let before = |key| value_at(&config, key).cloned().unwrap_or_default();
        let tried = tested.overrides.iter().map(|(key, after)| (key.as_str(), before(key), after));
        tried.filter(|(_, before, after)| before != *after).collect()
    }

    /// Writes the result and the winner's config into the search's folder. Gives the latter, with its path.
    pub fn write(&self, best: &Tested, baseline: Option<&Tested>) -> Result<(PathBuf, String)> {
        let scores = baseline
            .into_iter()
            .chain([best])
            .flat_map(|repeated| repeated.runs.iter().zip(&repeated.values));
        let runs: Map<_, _> = scores.map(|(id, value)| (id.clone(), json!(value))).collect();
        let result =
            json!({"metric": self.plan.metric, "best": best, "baseline": baseline, "runs": runs});
        files::write(self.dir.join(RESULT_FILE), yaml::block(&to_stored(&result)?))?;

        let mut config = self.plan.base.resolve(&self.journal.trials[best.trial].overrides)?;
        // The search's seed helped to choose these settings.
        config.seed = 0;
        let mut pinned = config.pinned();
        if let Some(file) = self.plan.base.path() {
            rebase_sources(&mut pinned, files::folder_of(&file));
        }
        let (id, metric) = (one_line(&self.plan.id), one_line(&self.plan.metric));
        let mut text = format!("# Trial {} of search {id}. {metric} on fresh seeds:\n", best.trial);
        for tested in [best].into_iter().chain(baseline.filter(|_| best.trial > 0)) {
            let Estimate { iqm, low, high } = tested.estimate;
            let (name, [iqm, low, high]) = (label(tested.trial), [iqm, low, high].map(figure));
            text += &match tested.seeds.len() {
                1 => format!("#   {name}: {iqm}, on one\n"),
                seeds => {
                    format!("#   {name}: IQM {iqm} of {seeds}, 95% interval {low} to {high}\n")
                }
            };
        }
        text += &yaml::block(&to_stored(&pinned)?);
        let path = self.dir.join(CONFIG_FILE);
        files::write(&path, &text).map(|_| (path, text))
    }

    /// Each trial's score by its number, with the scores on fresh seeds beside those of their trials.
    pub fn draw(&self, findings: &Findings) -> Result<PathBuf> {
        let dot = |task: Task, trial: usize, value: f64| {
            let points = vec![Point { step: trial as f64, seconds: None, value }];
            Some(curve::series(&Log::read(&self.run(task)).ok()?.overview, vec![points]))
        };
        let dots = |label: &str, runs: Vec<Series>| Line { label: label.into(), dots: true, runs };
        let trials = |status: &str| {
            let such = findings.trials.iter().filter(|tried| tried.status == status);
            Vec::from_iter(
                such.filter_map(|tried| dot(Task::Trial(tried.trial), tried.trial, tried.value?)),
            )
        };
        let fresh = |label: &str, tested: &Tested| {
            let Tested { trial, seeds, values, .. } = tested;
            let each = seeds
                .iter()
                .zip(values)
                .filter_map(|(&seed, &value)| dot(Task::Repeat(*trial, seed), *trial, value));
            dots(
                &format!("{label}, on fresh seeds (IQM {})", figure(tested.estimate.iqm)),
                each.collect(),
            )
        };
        let mut lines = vec![
            dots("trials that finished", trials("finished")),
            dots("stopped early", trials("stopped")),
        ];
        let best = findings.best.as_ref().filter(|best| best.trial > 0);
        lines.extend(best.map(|best| fresh(&format!("the winner, trial {}", best.trial), best)));
        lines.extend(findings.baseline.iter().map(|repeated| fresh("your config", repeated)));
        lines.retain(|line| !line.runs.is_empty());
        if lines.is_empty() {
            return Err(Error::failed(format!(
                "no {FIGURE_FILE}, since the search's runs are gone"
            )));
        }
        let figure = Figure {
            x: "trial".into(),
            y: vec![self.plan.metric.clone()],
            style: Style::default(),
            lines,
            references: Vec::new(),
        };
        let path = self.dir.join(FIGURE_FILE);
        files::write(&path, figure.draw(Format::Png)?).map(|_| path)
    }
}

fn label(trial: usize) -> &'static str {
    if trial == 0 { "yours" } else { "tuned" }
}

/// Whose config one of a result's runs has.
pub(in crate::sweep) fn label_of(run: &Run) -> &'static str {
    label(usize::from(!run.folder_name().starts_with(&Task::Trial(0).id())))
}

/// An environment's file that was found beside the user's config gets that `folder`, since the new config
/// lies elsewhere.
fn rebase_sources(value: &mut Value, folder: &Path) {
    match value {
        Value::String(text) => {
            let (file, _) = crate::env::split_file(text);
            if !Path::new(file).exists() && folder.join(file).is_file() {
                *text = folder.join(&*text).display().to_string();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rebase_sources(item, folder)),
        Value::Object(entries) => {
            entries.values_mut().for_each(|item| rebase_sources(item, folder))
        }
        _ => {}
    }
}
