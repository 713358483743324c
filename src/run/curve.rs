//! From runs' logs to a figure.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use serde_json::Value;

use super::publish;
use super::{Log, Overview, Run, group};
use crate::plot::curve::{Figure, Format, Line, Point, Series, Style};
use crate::terminal::{closest, one_line, warn};
use crate::{Error, Result, files, parallel};

/// The figure in a run's folder, and in a sweep's.
pub(crate) const FILE: &str = "curve.png";

/// A run with the values that it logged for one metric.
pub(crate) struct Curve {
    pub overview: Overview,
    pub points: Vec<Point>,
}

impl Curve {
    pub fn of_each(runs: &[Run], metric: &str) -> Result<Vec<Self>> {
        parallel::map(runs, |run| Self::read(run, metric)).into_iter().collect()
    }

    /// `metric` is a key of the progress events, or `eval/KEY` for one of the evaluations.
    pub fn read(run: &Run, metric: &str) -> Result<Self> {
        let log = Log::read(run)?;
        let read = |event: &str, key: &str| {
            let mut points = Vec::new();
            log.events_named(event, |event| {
                let point = |(step, value)| Point {
                    step: step as f64,
                    seconds: event.number("seconds"),
                    value,
                };
                points.extend(event.step().zip(event.number(key)).map(point));
                Ok(())
            })?;
            Result::Ok(points)
        };
        let mut points = read("progress", metric)?;
        if points.is_empty() {
            points = read("eval", metric.strip_prefix("eval/").unwrap_or(metric))?;
        }
        Ok(Self { overview: log.overview, points })
    }
}

/// Draws `curve.png` in a run's folder, from its log.
pub(crate) fn write_or_warn(dir: &Path) {
    let write = || {
        let (mut metric, mut curve) = ("return", Curve::read(&Run::in_dir(dir), "return")?);
        if curve.points.is_empty() && curve.overview.latest.contains_key("loss") {
            (metric, curve) = ("loss", Curve::read(&Run::in_dir(dir), "loss")?);
        }
        let style = Style { size: [800, 500], ..Style::default() };
        let picture = figure(vec![curve], metric, style, &[])?.draw(Format::QuickPng)?;
        files::write_in_folder(&dir.join(FILE), |file| file.write_all(&picture))
    };
    if let Err(error) = write() {
        warn(format_args!("no {FILE}: {error}"));
    }
}

/// Each run's curve, with runs that lack the metric left out. Without a metric given, it is
/// `return`, or else `loss`. Also returns which it is.
pub(crate) fn read_all(runs: &[Run], metric: Option<&str>) -> Result<(Vec<Curve>, String)> {
    let candidates = metric.map_or(vec!["return", "loss"], |metric| vec![metric]);
    for metric in &candidates {
        let curves = Curve::of_each(runs, metric)?;
        let (with, without): (Vec<_>, Vec<_>) =
            curves.into_iter().partition(|curve| !curve.points.is_empty());
        if !with.is_empty() {
            without.iter().for_each(|curve| {
                warn(format_args!(
                    "run {} has no `{metric}` and is left out",
                    curve.overview.header.id
                ))
            });
            return Ok((with, (*metric).into()));
        }
    }
    Err(unknown_metric(runs, candidates[0]))
}

/// Says what the runs do have.
pub(crate) fn unknown_metric(runs: &[Run], metric: &str) -> Error {
    let mut known = BTreeSet::new();
    for log in runs.iter().take(5).filter_map(|run| Log::read(run).ok()) {
        let _ = log.events(|event| {
            let prefix = match event.name() {
                "progress" => "",
                "eval" => "eval/",
                _ => return Ok(()),
            };
            let figures = event
                .fields
                .iter()
                .filter(|(key, field)| key != "step" && field.number().is_some());
            known.extend(figures.map(|(key, _)| format!("{prefix}{}", one_line(key))));
            Ok(())
        });
    }
    let error = Error::input(format!("no run has logged `{metric}`"));
    match closest(metric, known.iter().map(String::as_str)) {
        _ if known.is_empty() => error,
        Some(meant) => error.hint(format!("did you mean `{meant}`?")),
        None => error,
    }
    .hint(format!(
        "there is: {}",
        if known.is_empty() { "nothing yet".into() } else { Vec::from_iter(known).join(", ") }
    ))
}

/// One line for each group of seeds. Those that get none of the [`labels`](group::labelled) are called
/// by what sets them apart.
pub(crate) fn figure(
    curves: Vec<Curve>,
    y: &str,
    style: Style,
    labels: &[String],
) -> Result<Figure> {
    let groups = group::by_config(curves.iter().map(|curve| &curve.overview));
    let groups = group::labelled(groups, labels, "line")?;
    let mut curves: Vec<Option<Curve>> = curves.into_iter().map(Some).collect();
    // Among runs of one name only what differs between those is worth the room.
    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    for group in &groups {
        by_name.entry(group.differences.get("name")).or_default().push(&group.differences);
    }
    let by_name: HashMap<_, _> = (by_name.into_iter())
        .map(|(name, namesakes)| (name, (namesakes.len(), group::varying(&namesakes))))
        .collect();
    let line = |group: &group::Group| {
        let members: Vec<Curve> =
            group.members.iter().filter_map(|&index| curves[index].take()).collect();
        let name = &members[0].overview.header.name;
        let (namesakes, varying) = &by_name[&group.differences.get("name")];
        let spell = |key: &String| publish::setting(key, &group.differences[key]);
        let settings = varying.iter().filter(|_| group.label.is_none()).map(spell);
        let name = (*namesakes == 1 || *namesakes < groups.len()).then(|| name.clone());
        let label = publish::text(&name.into_iter().chain(settings).collect::<Vec<_>>().join(", "));
        let label = group.label.clone().unwrap_or(label);
        Line { label, dots: false, runs: members.into_iter().map(series).collect() }
    };
    Ok(Figure { x: "step".into(), y: y.into(), style, lines: groups.iter().map(line).collect() })
}

/// Gives a figure that has been drawn before new [`labels`](group::labelled).
pub(crate) fn relabel(figure: &mut Figure, labels: &[String]) -> Result<()> {
    if labels.is_empty() {
        return Ok(());
    }
    let (mut groups, mut runs) = (Vec::new(), Vec::new());
    for line in &figure.lines {
        let members = Vec::from_iter(runs.len()..runs.len() + line.runs.len());
        groups.push(group::Group { label: None, members, differences: Default::default() });
        runs.extend(line.runs.iter().map(|run| (line, run)));
    }
    let line = |group::Group { label, members, .. }| {
        let (first, _) = runs[*members.first()?];
        let runs = members.iter().map(|&index| runs[index].1.clone()).collect();
        Some(Line { label: label.unwrap_or(first.label.clone()), dots: first.dots, runs })
    };
    figure.lines = group::labelled(groups, labels, "line")?.into_iter().filter_map(line).collect();
    Ok(())
}

/// Only what may be published: no host, command, variables, diff, secret or absolute path.
pub(crate) fn series(Curve { overview, points }: Curve) -> Series {
    let code = |pointer| overview.header.code.pointer(pointer).cloned().unwrap_or_default();
    let mut config = overview.header.config.clone();
    for (key, value) in overview.began_with() {
        if config.is_object() && config.get("began_with").is_none_or(Value::is_object) {
            config["began_with"][key] = value.clone();
        }
    }
    let config = publish::config(&config, overview.is_of_training());
    let (id, seed) = (overview.header.id.clone(), config["seed"].clone());
    Series { id, seed, config, rlkit: code("/rlkit"), git_commit: code("/git/commit"), points }
}
