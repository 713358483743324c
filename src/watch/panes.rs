//! The lines of each pane beside the chart.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

use super::text::{Column, brief, duration, fitted, span, table};
use super::view::{Focus, Ranked};
use super::{Board, Outlook, View, Watched};
use crate::run::Status;
use crate::run::settings::spell;
use crate::terminal::{broken, figure, grouped, one_line};

/// For a key that a group does not have.
const ABSENT: &str = "-";

/// Of the groups that have a curve, by their place in the ranking.
pub(super) type Colours = HashMap<usize, Color>;

/// So many rows of `count` as fit under a heading, with the `selected` one among them.
fn window(count: usize, selected: Option<usize>, area: Rect) -> Range<usize> {
    let room = usize::from(area.height).saturating_sub(1).min(count);
    let start = selected.unwrap_or(0).saturating_sub(room / 2).min(count - room);
    start..start + room
}

/// A heading that says which rows are shown, if some are not.
fn counting(noun: &str, rows: &Range<usize>, count: usize) -> String {
    match rows.len() < count {
        true => format!("{noun} {}-{} of {}", rows.start + 1, rows.end, grouped(count as u64)),
        false => noun.into(),
    }
}

fn rank(outlook: &Outlook, at: usize, colours: &Colours) -> Span<'static> {
    let number = outlook.ranking[at].rank;
    match colours.get(&at) {
        Some(colour) => span(&format!("━{number}")).fg(*colour),
        None => span(&number.to_string()),
    }
}

pub(super) fn ranking(
    view: &View,
    outlook: &Outlook,
    colours: &Colours,
    area: Rect,
) -> Vec<Line<'static>> {
    let (selected, count) = (outlook.selected_group(), outlook.ranking.len());
    let rows = window(count, selected, area);
    let row = |at: usize| {
        let ranked @ Ranked { group, runs, values, is_provisional, .. } = &outlook.ranking[at];
        let (estimate, counted) = (ranked.estimate(), values.len());
        let score = estimate
            .map(|e| format!("{}{}", if *is_provisional { "~" } else { "" }, figure(e.iqm)));
        let interval = estimate
            .filter(|_| counted > 1)
            .map(|e| format!("{} to {}", figure(e.low), figure(e.high)));
        let seeds = if counted == runs.len() {
            counted.to_string()
        } else {
            format!("{counted}/{}", runs.len())
        };
        // The heading names the selected one's environment.
        let is_peer = selected.is_some_and(|own| {
            outlook.ranking[own].environment() == outlook.ranking[at].environment()
        });
        let name = if is_peer { group.name.text() } else { group.full_name() };
        let cells =
            [score.as_deref().unwrap_or("-"), interval.as_deref().unwrap_or("-"), &seeds, &name];
        [rank(outlook, at, colours)].into_iter().chain(cells.map(span)).collect()
    };
    let score = format!(
        "{} {}",
        fitted(&span(&outlook.metric).content, 20),
        if outlook.minimize { "↓" } else { "↑" }
    );
    let figures = ["#", &score, "95% interval", "runs"].map(|title| (title, Column::Figure));
    let name = counting("group", &rows, count);
    let selected = selected.map(|at| (at - rows.start, view.focus == Focus::Ranking));
    table(
        &[&figures[..], &[(&name, Column::Text)]].concat(),
        rows.map(row).collect(),
        area.width,
        selected,
    )
}

fn status(run: &Watched) -> Span<'static> {
    let status = run.overview().status;
    let text =
        span(&format!("{status}{}", if run.summary.warnings().is_empty() { "" } else { " !" }));
    match status {
        Status::Running => text.green(),
        Status::Failed | Status::Killed => text.red(),
        Status::Interrupted => text.yellow(),
        Status::Finished => text,
    }
}

/// Its steps, speed, time left, CPU and memory.
fn progress(run: &Watched) -> [Option<String>; 5] {
    let steps = run.overview().steps;
    let goal = run.goal().filter(|_| run.overview().status != Status::Finished);
    let share =
        goal.map(|goal| format!(" {:2}%", (100.0 * steps as f64 / goal as f64).min(100.0) as u8));
    [
        Some(brief(steps as f64) + &share.unwrap_or_default()),
        run.speed.map(brief),
        run.seconds_left().map(duration),
        run.usage.map(|usage| format!("{}%", usage.cpu_percent)),
        run.usage.map(|usage| match usage.memory_bytes as f64 / 1e6 {
            megabytes @ ..999.5 => format!("{megabytes:.0} MB"),
            megabytes => format!("{:.1} GB", megabytes / 1e3),
        }),
    ]
}

pub(super) fn runs(
    view: &View,
    outlook: &Outlook,
    colours: &Colours,
    area: Rect,
) -> Vec<Line<'static>> {
    let rows = window(
        outlook.runs.len(),
        outlook.selected.filter(|_| view.selected.is_some() || view.focus == Focus::Runs),
        area,
    );
    let has_groups = area.width >= 100;
    let row = |&(run, at): &(&Watched, usize)| {
        let value = run.summary.trace(&outlook.metric).map(|trace| figure(trace.last));
        let figures =
            [value].into_iter().chain(progress(run)).map(|cell| span(&cell.unwrap_or_default()));
        let leading = [rank(outlook, at, colours), span(&run.id), status(run)];
        let group = has_groups.then(|| span(&outlook.ranking[at].group.name.text()));
        leading.into_iter().chain(figures).chain(group).collect()
    };
    let name = counting("run", &rows, outlook.runs.len());
    let leading = [("#", Column::Figure), (&name, Column::Text), ("status", Column::Word)];
    let figures = ["latest", "steps", "steps/s", "left", "CPU", "memory"]
        .map(|title| (title, Column::Figure));
    let selected = outlook.selected.filter(|at| rows.contains(at));
    let selected = selected.map(|at| (at - rows.start, view.focus == Focus::Runs));
    table(
        &Vec::from_iter(
            leading.into_iter().chain(figures).chain(has_groups.then_some(("group", Column::Text))),
        ),
        outlook.runs[rows].iter().map(row).collect(),
        area.width,
        selected,
    )
}

/// Each key in which the selected group differs from others on its environment, with its own value,
/// and some of theirs.
fn differences(outlook: &Outlook) -> Vec<[String; 3]> {
    let Some(own) = outlook.selected_group().map(|at| outlook.ranking[at].group) else {
        return vec![];
    };
    let peers = outlook.peers();
    let difference = |key: &String| {
        let (value, mut seen) = (own.shown.get(key), HashSet::new());
        let theirs = peers.iter().map(|&at| outlook.ranking[at].group.shown.get(key));
        let theirs = theirs.filter(|other| *other != value && seen.insert(*other)).take(8);
        let theirs = Vec::from_iter(theirs.map(|other| other.map_or(ABSENT.into(), spell)));
        let value = value.map_or(ABSENT.into(), spell);
        (!theirs.is_empty()).then_some([key.clone(), value, theirs.join(", ")])
    };
    let mut found =
        Vec::from_iter(own.differences.keys().filter(|key| *key != "name").filter_map(difference));
    found.sort_by_key(|[key, ..]| {
        (!own.name.settings.contains_key(key), !own.shown.contains_key(key))
    });
    found
}

/// As a table, or in a single row, as a list.
pub(super) fn keys(outlook: &Outlook, width: u16, is_single_row: bool) -> Vec<Line<'static>> {
    let differences = differences(outlook);
    let Some(rank) = outlook.selected_group().map(|at| outlook.ranking[at].rank) else {
        return vec![];
    };
    if differences.is_empty() {
        return vec![];
    } else if is_single_row {
        let own = differences.iter().filter(|[_, value, _]| value != ABSENT);
        let all = Vec::from_iter(own.map(|[key, value, _]| format!("{key}={value}")));
        return vec![Line::from(vec![
            span(&format!(" #{rank} differs in ")).dim(),
            span(&all.join(", ")),
        ])];
    }
    let own = format!("#{rank}");
    let columns = ["keys that differ", &own, "others"].map(|title| (title, Column::Text));
    let row = |cells: &[String; 3]| cells.iter().map(|cell| span(cell)).collect();
    table(&columns, differences.iter().map(row).collect(), width, None)
}

/// A run's error, and then its warnings from the latest on.
fn troubles(run: &Watched) -> impl Iterator<Item = &str> {
    run.overview().error.iter().chain(run.summary.warnings().iter().rev()).map(String::as_str)
}

/// The selected run's first. Seeds tend to give the same ones, which are shown once.
pub(super) fn warnings(board: &Board, outlook: &Outlook, most: usize) -> Vec<Line<'static>> {
    let runs = outlook.selected_run().into_iter().chain(outlook.runs.iter().map(|(run, _)| *run));
    let runs = runs.filter(|run| run.is_troubled);
    let of_runs = runs.flat_map(|run| troubles(run).map(|text| (format!("{}: ", run.id), text)));
    let all = of_runs.chain(board.problems.iter().map(|text| (String::new(), text.as_str())));
    let mut seen = HashSet::new();
    let line = |(who, text): (String, &str)| {
        // A traceback names its cause last.
        let mut lines = text.lines();
        let gist = if text.starts_with("Traceback") { lines.next_back() } else { lines.next() };
        Line::from(vec![span(&format!(" ! {who}")).yellow(), span(gist.unwrap_or_default())])
    };
    all.filter(|(_, text)| seen.insert(*text)).take(most).map(line).collect()
}

/// All that is known of one run.
pub(super) fn details(run: &Watched, width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    let mut add = |title: &str, text: &str| {
        let room = usize::from(width).saturating_sub(11).max(10);
        let wrapped = text.lines().take(200).flat_map(|line| broken(&one_line(line), room));
        for (index, line) in wrapped.enumerate() {
            let title = format!(" {:<9}", if index == 0 { title } else { "" });
            lines.push(Line::from(vec![span(&title).bold(), span(&line)]));
        }
    };
    let units = ["steps", "steps/s", "left", "CPU", "of memory"];
    let figures = progress(run)
        .into_iter()
        .zip(units)
        .filter_map(|(cell, unit)| Some(format!("{} {unit}", cell?)));
    add(
        "status",
        &Vec::from_iter([run.overview().status.to_string()].into_iter().chain(figures)).join(", "),
    );
    add("error", run.overview().error.as_deref().unwrap_or_default());
    run.summary.warnings().iter().rev().for_each(|warning| add("warning", warning));
    let seed = run.settings.seed.iter().map(|seed| format!("seed={}", spell(seed)));
    let settings = run.settings.set.iter().map(|(key, value)| format!("{key}={}", spell(value)));
    add("set", &Vec::from_iter(seed.chain(settings)).join(", "));
    let latest = run.summary.traces().map(|(name, trace)| format!("{name}={}", figure(trace.last)));
    add("latest", &Vec::from_iter(latest).join(", "));
    add("log", &run.log().to_string_lossy());
    lines
}
