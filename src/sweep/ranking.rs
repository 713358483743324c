//! Groups of seeds, ranked by a metric.

use std::collections::HashMap;

use super::metric::{EVALUATION, is_loss};
use super::reduction::Reduction;
use crate::math::interval::{self, Estimate};
use crate::run::curve::{self, Curve};
use crate::run::group::{self, Environments};
use crate::run::settings::Settings;
use crate::run::{Overview, Run, Status};
use crate::terminal::{grouped, warn};
use crate::{Result, parallel};

/// A run, and what it counts with.
pub(super) struct Score {
    pub run: Run,
    id: String,
    settings: Settings,
    /// `None` for one that is left out.
    value: Option<f64>,
}

#[derive(Default)]
pub(crate) struct Group {
    /// Its members include those that are left out.
    pub of: group::Group,
    /// The ids of those that count, and each one's value.
    pub runs: Vec<String>,
    pub values: Vec<f64>,
    /// `None` without runs.
    pub estimate: Option<Estimate>,
}

/// How to rank any runs.
pub(crate) struct Criterion<'a> {
    /// If none is given, it is the evaluation's return, or else the training's, or else the loss.
    pub metric: Option<&'a str>,
    pub minimize: bool,
    pub reduction: Reduction,
    pub labels: &'a [String],
    pub environments: Environments,
}

pub(crate) struct Ranking {
    pub metric: String,
    pub reduction: Reduction,
    pub minimize: bool,
    /// How many runs count with a value that is not their last word.
    pub unfinished: usize,
    /// Best first.
    pub groups: Vec<Group>,
}

impl Score {
    /// `run` must have been read with its code.
    pub fn new(run: &Overview, value: Option<f64>) -> Self {
        Self { run: run.run.clone(), id: run.header.id.clone(), settings: Settings::of(run), value }
    }

    /// By each run's last value.
    pub fn of_each(runs: &[Run], metric: &str) -> Result<Vec<Self>> {
        let readings = Reading::of_each(runs, metric, Reduction::Last)?;
        Ok(readings.into_iter().map(|reading| reading.counted(metric)).collect())
    }
}

/// What is kept of a run's curve, since there may be thousands of long ones.
struct Reading {
    score: Score,
    status: Status,
    steps: u64,
    points: usize,
}

impl Reading {
    fn of_each(runs: &[Run], metric: &str, reduction: Reduction) -> Result<Vec<Self>> {
        let reduce = |Curve { overview, points }| Self {
            score: Score::new(&overview, reduction.of(&points)),
            status: overview.status,
            steps: overview.steps,
            points: points.len(),
        };
        parallel::map(runs, |run| Curve::read(run, metric).map(reduce)).into_iter().collect()
    }

    /// Leaves out, with a warning, a run that failed or whose value is missing or not finite.
    fn counted(self, metric: &str) -> Score {
        let (id, has_failed) = (&self.score.id, self.status == Status::Failed);
        let value = self.score.value.filter(|value| value.is_finite() && !has_failed);
        match value {
            None if has_failed => warn(format_args!("run {id} failed and is left out")),
            None => warn(format_args!("run {id} has no final `{metric}` and is left out")),
            Some(_) if self.status != Status::Finished => {
                warn(format_args!("run {id} is not finished; its latest `{metric}` is used"))
            }
            Some(_) => {}
        }
        Score { value, ..self.score }
    }
}

/// Runs that are left out keep their places, so that no label goes to another group than was meant.
pub(super) fn groups(
    scores: &[Score],
    labels: &[String],
    environments: Environments,
) -> Result<Vec<Group>> {
    let group = |of: group::Group| {
        let members = of.members.iter().map(|&index| &scores[index]);
        let (runs, values): (_, Vec<f64>) =
            members.filter_map(|score| Some((score.id.clone(), score.value?))).unzip();
        Group { of, runs, estimate: interval::estimate(&values), values }
    };
    let by_config = group::by_config(&Vec::from_iter(scores.iter().map(|score| &score.settings)));
    Ok(group::labelled(by_config, labels, "group", environments)?.into_iter().map(group).collect())
}

impl Ranking {
    pub(super) fn new(metric: String, mut groups: Vec<Group>, minimize: bool) -> Self {
        let cost = |group: &Group| {
            group.estimate.map_or(f64::INFINITY, |e| if minimize { e.iqm } else { -e.iqm })
        };
        groups.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        Self { metric, reduction: Reduction::Last, minimize, unfinished: 0, groups }
    }

    /// With the groups of each environment together, and those in the order of their first runs.
    pub fn by_environment(mut self) -> Self {
        let mut first = HashMap::new();
        for Group { of, .. } in &self.groups {
            let run = first.entry(of.name.environment.clone()).or_insert(usize::MAX);
            *run = of.members[0].min(*run);
        }
        self.groups.sort_by_key(|group| first[&group.of.name.environment]);
        self
    }

    /// What each run counts with, for a heading.
    pub fn measure(&self) -> String {
        let over = match self.reduction {
            Reduction::Last => String::new(),
            Reduction::LastShare(share) => format!(", last {}%", (share * 1e8).round() / 1e6),
            Reduction::LastSteps(steps) => format!(", last {} steps", grouped(steps)),
            Reduction::Area => ", area per step".into(),
        };
        format!("{}{over}", self.metric)
    }

    /// Ranks any runs, grouped by config and by their [`labels`](group::labelled).
    pub fn of_runs(runs: &[Run], criterion: &Criterion) -> Result<Self> {
        let &Criterion { metric, minimize, reduction, labels, environments } = criterion;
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
            let steps = readings.iter().map(|reading| reading.steps as f64);
            if is_of_curve
                && steps.clone().fold(0.0, f64::max) > 1.1 * steps.fold(f64::MAX, f64::min)
            {
                warn("the runs differ in length, and each is measured along its own");
            }
            let is_unfinished = |reading: &&Reading| {
                reading.score.value.is_some_and(f64::is_finite)
                    && ![Status::Finished, Status::Failed].contains(&reading.status)
            };
            let unfinished = readings.iter().filter(is_unfinished).count();
            let scores = readings.into_iter().map(|reading| reading.counted(candidate));
            let groups = groups(&Vec::from_iter(scores), labels, environments)?;
            let ranking = Self::new((*candidate).into(), groups, minimize || is_loss(candidate));
            return Ok(Self { reduction, unfinished, ..ranking });
        }
        Err(curve::unknown_metric(runs, candidates[0]))
    }
}
