//! Groups of seeds, ranked by a metric.

use serde_json::{Map, Value};

use super::metric::{EVALUATION, is_loss};
use super::reduction::Reduction;
use crate::math::interval::{self, Estimate};
use crate::run::curve::{self, Curve};
use crate::run::{Overview, Run, Status, group};
use crate::terminal::warn;
use crate::{Result, parallel};

/// A run, read with its code, and what it counts with.
pub(super) struct Score {
    pub run: Overview,
    pub value: f64,
}

#[derive(Default)]
pub(crate) struct Group {
    pub label: Option<String>,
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
    pub reduction: Reduction,
    /// Best first.
    pub groups: Vec<Group>,
}

impl Score {
    /// Leaves out, with a warning, runs that failed or whose last value is missing or not finite.
    pub fn of_each(runs: &[Run], metric: &str) -> Result<Vec<Self>> {
        Ok(Reading::of_each(runs, metric, Reduction::Last)?
            .into_iter()
            .filter_map(|Reading { run, value, .. }| Self::new(run, value, metric))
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

/// What is kept of a run's curve, since there may be thousands of long ones.
struct Reading {
    run: Overview,
    points: usize,
    value: Option<f64>,
}

impl Reading {
    fn of_each(runs: &[Run], metric: &str, reduction: Reduction) -> Result<Vec<Self>> {
        let reduce = |Curve { overview, points }| Self {
            run: overview,
            points: points.len(),
            value: reduction.of(&points),
        };
        parallel::map(runs, |run| Curve::read(run, metric).map(reduce)).into_iter().collect()
    }
}

pub(super) fn groups(scores: &[Score], labels: &[String]) -> Result<Vec<Group>> {
    let group = |group: &group::Group| {
        let members = group.members.iter().map(|&index| &scores[index]);
        let (runs, values): (_, Vec<f64>) =
            members.map(|score| (score.run.header.id.clone(), score.value)).unzip();
        Group {
            label: group.label.clone(),
            overrides: group.differences.clone(),
            runs,
            estimate: interval::estimate(&values),
            values,
        }
    };
    let by_config = group::by_config(scores.iter().map(|score| &score.run));
    Ok(group::labelled(by_config, labels, "group")?.iter().map(group).collect())
}

impl Ranking {
    pub(super) fn new(metric: String, mut groups: Vec<Group>, minimize: bool) -> Self {
        let cost = |group: &Group| {
            group.estimate.map_or(f64::INFINITY, |e| if minimize { e.iqm } else { -e.iqm })
        };
        groups.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        Self { metric, reduction: Reduction::Last, groups }
    }

    /// Ranks any runs, grouped by config and by their [`labels`](group::labelled). Without a metric
    /// given, it is the evaluation's return, or else the training's, or else the loss, lowest first.
    pub fn of_runs(
        runs: &[Run],
        metric: Option<&str>,
        minimize: bool,
        reduction: Reduction,
        labels: &[String],
    ) -> Result<Self> {
        let candidates = metric.map_or(vec![EVALUATION, "return", "loss"], |metric| vec![metric]);
        let is_of_curve = reduction != Reduction::Last;
        for candidate in &candidates {
            let readings = Reading::of_each(runs, candidate, reduction)?;
            let has_none = readings.iter().all(|reading| reading.points == 0);
            let lacks_curve = is_of_curve && readings.iter().any(|reading| reading.points < 2);
            // A single evaluation at the end makes no curve.
            if has_none || lacks_curve && metric.is_none() && *candidate == EVALUATION {
                continue;
            }
            if lacks_curve {
                warn(format_args!("some runs logged `{candidate}` too seldom to have a curve"));
            }
            let steps = readings.iter().map(|reading| reading.run.steps as f64);
            if is_of_curve
                && steps.clone().fold(0.0, f64::max) > 1.1 * steps.fold(f64::MAX, f64::min)
            {
                warn("the runs differ in length, and each is measured along its own");
            }
            let score = |Reading { run, value, .. }| Score::new(run, value, candidate);
            let groups = groups(&Vec::from_iter(readings.into_iter().filter_map(score)), labels)?;
            let ranking = Self::new((*candidate).into(), groups, minimize || is_loss(candidate));
            return Ok(Self { reduction, ..ranking });
        }
        Err(curve::unknown_metric(runs, candidates[0]))
    }
}
