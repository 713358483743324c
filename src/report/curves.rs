//! The curves of a page: which metrics it has, and how many of their points.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::Result;
use crate::plot::curve::panel::Panel;
use crate::plot::curve::statistics::Aggregate;
use crate::plot::curve::{Figure, MAX_PANELS, Point};
use crate::run::curve::{self, Plotted, USUAL};
use crate::run::group::Environments;
use crate::run::naming::partition;
use crate::run::settings::Settings;
use crate::run::{Overview, Run};
use crate::sweep::metric::is_loss;
use crate::sweep::ranking::Ranking;

/// How many metrics a page has unasked.
const MAX_METRICS: usize = 8;
/// About how many numbers a page carries, and how many it draws from. Together they stay under 5 MB.
const CARRIED: usize = 320_000;
const DRAWN: usize = 120_000;

pub(crate) struct Curves {
    pub figure: Figure,
    /// The most points that it has of a run, if any run has logged more.
    pub thinned_to: Option<usize>,
    /// Of each run that was given, in that order.
    pub(super) configs: Vec<(Value, Settings)>,
}

impl Curves {
    /// With a line for each group of the `ranking` of these `runs`.
    pub fn read(runs: &[Run], ranking: &Ranking, asked: &[String]) -> Result<Self> {
        let metrics = if asked.is_empty() { usual_metrics(runs, ranking) } else { asked.into() };
        let most = (CARRIED / runs.len() / (metrics.len() + 2)).max(20);
        let is_thinned = AtomicBool::new(false);
        let plotted = Plotted::of_each(runs, &metrics, |curves| {
            is_thinned.fetch_or(thin(curves, most), Relaxed);
        })?;
        curve::check_logged(runs, &plotted, asked)?;
        let configs =
            plotted.iter().map(|run| (run.series.config.clone(), run.settings.clone())).collect();
        let groups = ranking.groups.iter().map(|group| &group.of);
        let figure = curve::figure(plotted, groups, metrics, Environments::Apart);
        Ok(Self { figure, thinned_to: is_thinned.into_inner().then_some(most), configs })
    }
}

/// What the runs are ranked by, and what tells how they learnt. Never none.
fn usual_metrics(runs: &[Run], ranking: &Ranking) -> Vec<String> {
    let is_own_loop = Overview::read(&runs[0]).is_ok_and(|run| !run.is_of_training());
    let place = |name: &str| match name {
        _ if name == ranking.metric => Some(0),
        _ if USUAL.contains(&name) => Some(1),
        _ if name.contains("info/") || name == "eval/return_mean" => Some(2),
        _ if is_own_loop => (!name.ends_with("seconds")).then_some(3),
        _ => (is_loss(name) || ["length", "entropy"].contains(&name)).then_some(3),
    };
    let logged = curve::logged_metrics(runs).into_iter().filter(|(_, is_curve)| *is_curve);
    let mut metrics = Vec::from_iter(logged.filter_map(|(name, _)| Some((place(&name)?, name))));
    metrics.sort_by_key(|(place, _)| *place);
    let groups = Vec::from_iter(0..ranking.groups.len());
    let environments = partition(&groups, |at| &ranking.groups[at].of.name.environment).len();
    metrics.truncate((MAX_PANELS / environments).clamp(1, MAX_METRICS));
    metrics.extend(metrics.is_empty().then(|| (0, ranking.metric.clone())));
    metrics.into_iter().map(|(_, name)| name).collect()
}

/// Of a curve with more than `most` points, keeps the last and the first in each stretch of steps, so that
/// a run's metrics keep the same lines of its log. Says whether any had more.
fn thin(curves: &mut [Vec<Point>], most: usize) -> bool {
    let steps = curves.iter().flatten().map(|point| point.step);
    let (first, last) = (steps.clone().fold(f64::MAX, f64::min), steps.fold(0.0, f64::max));
    let stretch =
        |point: &Point| ((point.step - first) / (last - first) * (most - 2) as f64) as usize;
    let mut has_thinned = false;
    for points in curves.iter_mut().filter(|points| points.len() > most) {
        let end = points.pop();
        points.sort_by(|a, b| a.step.total_cmp(&b.step));
        points.dedup_by_key(|point| stretch(point));
        points.extend(end);
        points.shrink_to_fit();
        has_thinned = true;
    }
    has_thinned
}

/// What the page's script draws.
pub(super) fn panels(figure: &Figure) -> Value {
    let panels = figure.panels();
    let aggregates = panels.iter().flat_map(|panel| &panel.aggregates);
    let columns = |aggregate: &Aggregate| match aggregate.mean.len() {
        0 => 2 * aggregate.overhangs.len(),
        _ => 2 * aggregate.overhangs.len() + 2 + usize::from(!aggregate.spread.is_empty()),
    };
    let most = (DRAWN / aggregates.map(columns).sum::<usize>().max(1)).clamp(10, 600);
    let curve = |points: &[(f64, f64)], spread: &[f64]| {
        let count = points.len().min(most);
        let kept = (0..count).map(|place| place * (points.len() - 1) / (count - 1).max(1));
        let rounded = |x: f64| format!("{x:.5e}").parse::<f64>().ok();
        json!({
            "x": Vec::from_iter(kept.clone().map(|at| points[at].0 as u64)),
            "y": Vec::from_iter(kept.clone().map(|at| rounded(points[at].1))),
            "spread": Vec::from_iter(kept.filter_map(|at| rounded(*spread.get(at)?))),
        })
    };
    let line = |(index, Aggregate { mean, spread, overhangs, .. }): (usize, &Aggregate)| {
        let singles = Vec::from_iter(overhangs.iter().map(|points| curve(points, &[])));
        let has_any = !mean.is_empty() || !singles.is_empty();
        has_any.then(|| json!({"line": index, "mean": curve(mean, spread), "singles": singles}))
    };
    let panel = |Panel { y, environment, aggregates, references, .. }: &Panel| {
        let lines = Vec::from_iter(aggregates.iter().enumerate().filter_map(line));
        let panel =
            json!({"y": y, "environment": environment, "lines": lines, "references": references});
        (!lines.is_empty()).then_some(panel)
    };
    panels.iter().filter_map(panel).collect()
}
