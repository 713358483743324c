//! Groups of seeds, ranked by the final value of a metric.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::statistics::{self, Estimate};
use crate::run::curve::{self, Curve};
use crate::run::{Overview, Run, Status, group};
use crate::terminal::{closest, warn};
use crate::train::metrics::{EVALUATION_KEYS, PROGRESS_KEYS};
use crate::{Error, Result, parallel};

pub(super) const EVALUATION: &str = "eval/return_mean";

/// A run, and the last value that it logged for the metric.
pub(super) struct Score {
    run: Overview,
    value: f64,
}

#[derive(Default)]
pub(crate) struct Group {
    /// The dotted keys that set it apart.
    pub overrides: Map<String, Value>,
    /// Ids, and each one's value.
    pub runs: Vec<String>,
    pub values: Vec<f64>,
    /// `None` without runs.
    pub estimate: Option<Estimate>,
}

pub(crate) struct Ranking {
    pub metric: String,
    /// Best first.
    pub groups: Vec<Group>,
}

impl Score {
    /// Leaves out, with a warning, runs that failed or whose last value is missing or not finite.
    pub fn of_each(runs: &[Run], metric: &str) -> Result<Vec<Self>> {
        Ok(finals(runs, metric)?
            .into_iter()
            .filter_map(|(run, value)| Self::new(run, value, metric))
            .collect())
    }

    fn new(run: Overview, value: Option<f64>, metric: &str) -> Option<Self> {
        let id = &run.header.id;
        match value.filter(|value| value.is_finite()) {
            _ if run.status == Status::Failed => {
                warn(format_args!("run {id} failed and is left out"))
            }
            None => warn(format_args!("run {id} has no final `{metric}` and is left out")),
            Some(value) => {
                if run.status != Status::Finished {
                    warn(format_args!("run {id} is not finished; its latest `{metric}` is used"));
                }
                return Some(Self { run, value });
            }
        }
        None
    }
}

fn finals(runs: &[Run], metric: &str) -> Result<Vec<(Overview, Option<f64>)>> {
    let last = |curve: Curve| (curve.overview, curve.points.last().map(|point| point.value));
    parallel::map(runs, |run| Curve::read(run, metric).map(last)).into_iter().collect()
}

pub(super) fn groups(scores: &[Score]) -> Vec<Group> {
    let group = |group: &group::Group| {
        let members = group.members.iter().map(|&index| &scores[index]);
        let (runs, values): (_, Vec<f64>) =
            members.map(|score| (score.run.header.id.clone(), score.value)).unzip();
        Group {
            overrides: group.differences.clone(),
            runs,
            estimate: statistics::estimate(&values),
            values,
        }
    };
    parallel::map(&group::by_config(scores.iter().map(|score| &score.run)), group)
}

impl Ranking {
    pub(super) fn new(metric: String, mut groups: Vec<Group>, minimize: bool) -> Self {
        let cost = |group: &Group| {
            group.estimate.map_or(f64::INFINITY, |e| if minimize { e.iqm } else { -e.iqm })
        };
        groups.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        Self { metric, groups }
    }

    /// Ranks any runs, grouped by config. Without a metric given, it is the evaluation's return,
    /// or else the training's, or else the loss, lowest first.
    pub fn of_runs(runs: &[Run], metric: Option<&str>, minimize: bool) -> Result<Self> {
        let candidates = metric.map_or(vec![EVALUATION, "return", "loss"], |metric| vec![metric]);
        for candidate in &candidates {
            let finals = finals(runs, candidate)?;
            if finals.iter().any(|(_, value)| value.is_some()) {
                let scores: Vec<_> = finals
                    .into_iter()
                    .filter_map(|(run, value)| Score::new(run, value, candidate))
                    .collect();
                return Ok(Self::new(
                    (*candidate).into(),
                    groups(&scores),
                    minimize || is_loss(candidate),
                ));
            }
        }
        Err(curve::unknown_metric(runs, candidates[0]))
    }
}

/// For a metric with such a name, lower is better without being said.
pub(crate) fn is_loss(metric: &str) -> bool {
    metric.ends_with("loss")
}

pub(super) fn is_of_evaluation(metric: &str) -> bool {
    metric.starts_with("eval/") || EVALUATION_KEYS.contains(&metric)
}

/// Refuses a metric that a sweep's runs are sure not to log, so that a misspelling does not cost the
/// sweep. `own` are those of their algorithms.
pub(super) fn check_metric(
    metric: &str,
    evaluates: bool,
    own: &BTreeSet<&'static str>,
) -> Result<()> {
    let progress: Vec<&str> = PROGRESS_KEYS.iter().chain(own).copied().collect();
    let key = metric.strip_prefix("eval/").unwrap_or(metric);
    if is_of_evaluation(metric) && !evaluates {
        return Err(Error::input(format!(
            "--metric {metric} needs evaluations, and `eval.episodes` is 0"
        )));
    }
    if key.starts_with("info/") || EVALUATION_KEYS.contains(&key) || progress.contains(&metric) {
        return Ok(());
    }
    let error = Error::input(format!("unknown --metric `{metric}`"));
    Err(match closest(key, progress.iter().copied().chain(EVALUATION_KEYS)) {
        Some(meant) => error.hint(format!("did you mean `{meant}`?")),
        None => error.hint(format!(
            "there is: {}, {}, info/NAME",
            EVALUATION_KEYS.join(", "),
            progress.join(", ")
        )),
    })
}
