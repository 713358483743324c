//! From runs' logs to a figure.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use memchr::memmem;
use serde_json::Value;

use super::group::{self, Environments, Group};
use super::log::event::PROGRESS_PREFIX;
use super::settings::Settings;
use super::summary::Summary;
use super::{Log, Overview, Run, publish};
use crate::plot::curve::{Figure, Format, Line, Point, Series, Style};
use crate::terminal::{closest, one_line, warn};
use crate::{Error, Result, files, parallel};

/// The figure in a run's folder, and in a sweep's.
pub(crate) const FILE: &str = "curve.png";
const EVALUATED: &str = "eval/";
/// What is drawn unasked: the first of these that was logged.
pub(crate) const USUAL: [&str; 2] = ["return", "loss"];

/// A run with the values that it logged for one metric.
pub(crate) struct Curve {
    pub overview: Overview,
    pub points: Vec<Point>,
}

impl Curve {
    /// `metric` is a key of the progress events, or `eval/KEY` for one of the evaluations.
    pub fn read(run: &Run, metric: &str) -> Result<Self> {
        let (overview, mut points) = read(run, &[metric])?;
        Ok(Self { overview, points: points.swap_remove(0) })
    }
}

/// A run as a figure has it, and what it is grouped by.
pub(crate) struct Plotted {
    pub series: Series,
    pub settings: Settings,
}

impl Plotted {
    /// With the points of each of the `metrics`, or as many as `thin` leaves of them.
    pub fn of_each(
        runs: &[Run],
        metrics: &[impl AsRef<str> + Sync],
        thin: impl Fn(&mut [Vec<Point>]) + Sync,
    ) -> Result<Vec<Self>> {
        let plotted = |run: &Run| {
            let (overview, mut points) = read(run, metrics)?;
            thin(&mut points);
            Ok(Self { settings: Settings::of(&overview), series: series(&overview, points) })
        };
        parallel::map(runs, plotted).into_iter().collect()
    }

    /// How many points it has of the metric with this index.
    pub fn count(&self, metric: usize) -> usize {
        self.series.points[metric].len()
    }
}

fn read(run: &Run, metrics: &[impl AsRef<str>]) -> Result<(Overview, Vec<Vec<Point>>)> {
    let log = Log::read(run)?;
    let mut found = vec![[Vec::new(), Vec::new()]; metrics.len()];
    // A logger's progress may have such keys too, but mostly no line of it is worth parsing.
    let are_evaluated = metrics.iter().all(|metric| metric.as_ref().starts_with(EVALUATED));
    let finder = memmem::Finder::new(EVALUATED);
    let wanted = |line: &[u8]| {
        !are_evaluated || !line.starts_with(PROGRESS_PREFIX) || finder.find(line).is_some()
    };
    log.select(wanted, |event| {
        let kind = ["progress", "eval"].iter().position(|name| *name == event.name());
        let Some((kind, step)) = kind.zip(event.step()) else { return Ok(()) };
        for (metric, points) in metrics.iter().map(AsRef::as_ref).zip(&mut found) {
            let key = metric.strip_prefix(EVALUATED).filter(|_| kind == 1).unwrap_or(metric);
            let point =
                |value| Point { step: step as f64, seconds: event.number("seconds"), value };
            points[kind].extend(event.number(key).map(point));
        }
        Ok(())
    })?;
    let either = |[progress, evaluations]: [Vec<Point>; 2]| {
        if progress.is_empty() { evaluations } else { progress }
    };
    Ok((log.overview, found.into_iter().map(either).collect()))
}

/// Draws `curve.png` in a run's folder, from its log.
pub(crate) fn write_or_warn(dir: &Path) {
    let write = || {
        let runs = Plotted::of_each(&[Run::in_dir(dir)], &USUAL, |_| {})?;
        let has_only_loss = runs[0].count(0) == 0 && runs[0].count(1) > 0;
        let mut figure = of_one(runs, &USUAL, usize::from(has_only_loss))?;
        figure.style.size = [800, 500];
        let picture = figure.draw(Format::QuickPng)?;
        files::write_in_folder(&dir.join(FILE), |file| file.write_all(&picture))
    };
    if let Err(error) = write() {
        warn(format_args!("no {FILE}: {error}"));
    }
}

/// The figure of just one of the `metrics` that `runs` were read with.
pub(crate) fn of_one(mut runs: Vec<Plotted>, metrics: &[&str], chosen: usize) -> Result<Figure> {
    keep_only(&mut runs, chosen);
    let groups = groups(&runs, &[], Environments::Apart)?;
    Ok(figure(runs, &groups, vec![metrics[chosen].into()], Environments::Apart))
}

fn keep_only(runs: &mut [Plotted], metric: usize) {
    for Plotted { series, .. } in runs {
        series.points = vec![series.points.swap_remove(metric)];
    }
}

/// The figure of these `metrics`, or without any, of the first [usual](USUAL) one that was logged. Lines
/// that get none of the [`labels`](group::labelled) are called by what sets them apart.
pub(crate) fn of_runs(
    runs: &[Run],
    metrics: &[String],
    labels: &[String],
    environments: Environments,
) -> Result<Figure> {
    let is_usual = metrics.is_empty();
    let mut metrics = if is_usual { USUAL.map(String::from).into() } else { metrics.to_vec() };
    let mut plotted = Plotted::of_each(runs, &metrics, |_| {})?;
    if is_usual {
        let is_logged = |&metric: &usize| plotted.iter().any(|run| run.count(metric) > 0);
        let chosen = (0..metrics.len()).find(is_logged).unwrap_or(0);
        keep_only(&mut plotted, chosen);
        metrics = vec![metrics.swap_remove(chosen)];
    }
    check_logged(runs, &plotted, &metrics)?;
    let mut groups = groups(&plotted, labels, environments)?;
    for Group { members, .. } in &mut groups {
        members.retain(|&index| {
            let Series { id, points, .. } = &plotted[index].series;
            let has_none = points.iter().all(Vec::is_empty);
            if has_none {
                warn(format_args!("run {id} has no `{}` and is left out", metrics.join("` or `")));
            }
            !has_none
        });
    }
    Ok(figure(plotted, &groups, metrics, environments))
}

/// Refuses one of the `metrics` that none of the `runs` has.
pub(crate) fn check_logged(runs: &[Run], plotted: &[Plotted], metrics: &[String]) -> Result<()> {
    match (0..metrics.len()).find(|&metric| plotted.iter().all(|run| run.count(metric) == 0)) {
        Some(metric) => Err(unknown_metric(runs, &metrics[metric])),
        None => Ok(()),
    }
}

/// The name of each figure in these runs' progress and evaluations, in order of first appearance, with
/// whether any run has it more than once.
pub(crate) fn logged_metrics(runs: &[Run]) -> Vec<(String, bool)> {
    let of_run = |run: &Run| {
        let summary = Summary::read(run).ok();
        let traces = summary.iter().flat_map(Summary::traces);
        Vec::from_iter(traces.map(|(name, trace)| (name.to_owned(), trace.is_curve())))
    };
    let (mut metrics, mut places) = (Vec::new(), HashMap::new());
    for (name, is_curve) in parallel::map(runs, of_run).into_iter().flatten() {
        let place = *places.entry(name.clone()).or_insert(metrics.len());
        metrics.extend((place == metrics.len()).then_some((name, false)));
        metrics[place].1 |= is_curve;
    }
    metrics
}

/// Says what the runs do have.
pub(crate) fn unknown_metric(runs: &[Run], metric: &str) -> Error {
    let logged = logged_metrics(&runs[..runs.len().min(100)]);
    let mut known = Vec::from_iter(logged.iter().map(|(name, _)| one_line(name)));
    known.sort();
    let error = Error::input(format!("no run has logged `{metric}`"));
    match closest(metric, known.iter().map(AsRef::as_ref)) {
        Some(meant) => error.hint(format!("did you mean `{meant}`?")),
        None => error,
    }
    .hint(format!(
        "there is: {}",
        if known.is_empty() { "nothing yet".into() } else { known.join(", ") }
    ))
}

fn groups(runs: &[Plotted], labels: &[String], environments: Environments) -> Result<Vec<Group>> {
    let groups = group::by_config(&Vec::from_iter(runs.iter().map(|run| &run.settings)));
    group::labelled(groups, labels, "line", environments)
}

/// One line for each of the `groups`, and one for those that have one name on different environments.
pub(crate) fn figure<'a>(
    runs: Vec<Plotted>,
    groups: impl IntoIterator<Item = &'a Group>,
    y: Vec<String>,
    environments: Environments,
) -> Figure {
    let mut runs = Vec::from_iter(runs.into_iter().map(|run| Some(run.series)));
    let (mut lines, mut places, mut taken) = (Vec::<Line>::new(), HashMap::new(), HashSet::new());
    for group in groups.into_iter().filter(|group| !group.members.is_empty()) {
        let (mut environment, mut label) =
            (group.name.environment.as_deref().map(publish::text), group.legend_name());
        if environments == Environments::Pooled {
            let named = environment.take().filter(|_| group.label.is_none());
            label = Vec::from_iter(named.into_iter().chain([label])).join(", ");
        }
        // Names may have become equal by what was left out of them, and those groups must not pool.
        let numbered = (2..).map(|number| format!("{label} ({number})"));
        let is_free = |label: &String| taken.insert((label.clone(), environment.clone()));
        let label = [label.clone()].into_iter().chain(numbered).find(is_free).unwrap_or_default();
        let place = *places.entry(label.clone()).or_insert(lines.len());
        lines.extend((place == lines.len()).then_some(Line { label, dots: false, runs: vec![] }));
        let members = group.members.iter().filter_map(|&index| runs[index].take());
        lines[place]
            .runs
            .extend(members.map(|run| Series { environment: environment.clone(), ..run }));
    }
    let mut figure =
        Figure { x: "step".into(), y, style: Style::default(), lines, references: Vec::new() };
    figure.style.size = figure.natural_size();
    figure
}

/// Gives a figure that has been drawn before new [`labels`](group::labelled).
pub(crate) fn relabel(figure: &mut Figure, labels: &[String]) -> Result<()> {
    if labels.is_empty() {
        return Ok(());
    }
    let (mut groups, mut runs) = (Vec::new(), Vec::new());
    for line in &figure.lines {
        let members = Vec::from_iter(runs.len()..runs.len() + line.runs.len());
        groups.push(Group { members, ..Group::default() });
        runs.extend(line.runs.iter().map(|run| (line, run)));
    }
    let line = |Group { label, members, .. }| {
        let (first, _) = runs[*members.first()?];
        let runs = members.iter().map(|&index| runs[index].1.clone()).collect();
        Some(Line { label: label.unwrap_or(first.label.clone()), dots: first.dots, runs })
    };
    let groups = group::labelled(groups, labels, "line", Environments::Pooled)?;
    figure.lines = groups.into_iter().filter_map(line).collect();
    Ok(())
}

/// Only what may be published: no host, command, variables, diff, secret or absolute path.
pub(crate) fn series(overview: &Overview, points: Vec<Vec<Point>>) -> Series {
    let code = |pointer| overview.header.code.pointer(pointer).cloned().unwrap_or_default();
    let mut config = overview.header.config.clone();
    for (key, value) in overview.began_with() {
        if config.is_object() && config.get("began_with").is_none_or(Value::is_object) {
            config["began_with"][key] = value.clone();
        }
    }
    let config = publish::config(&config, overview.is_of_training());
    let (id, seed) = (overview.header.id.clone(), config["seed"].clone());
    let (rlkit, git_commit) = (code("/rlkit"), code("/git/commit"));
    Series { id, seed, config, rlkit, git_commit, environment: None, points }
}
