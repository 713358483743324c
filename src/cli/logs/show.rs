//! `rlkit logs show`.

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use indicatif::HumanBytes;
use serde_json::{Map, Value};

use super::follow::{self, pairs};
use super::{chart, describe, started, study};
use crate::cli::table::{phrases, wrapped};
use crate::cli::{Global, output};
use crate::run::{self, Log, Meter, Overview, Status, Usage};
use crate::terminal::{figure, grouped, one_line, shell_word};
use crate::yaml;
use crate::{Error, Result};

#[derive(Args)]
pub(super) struct Arguments {
    /// A run, a sweep or a search: its id, a unique prefix of that, `latest`, or its path
    run: PathBuf,
    /// Keep printing events until the run stops, with as many figures as fit 80 columns
    #[arg(long, short, conflicts_with = "code")]
    follow: bool,
    /// Print the code snapshot
    #[arg(long)]
    code: bool,
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<()> {
    if let Some(dir) = run::find_study(&global.runs_dir, &arguments.run) {
        if arguments.follow || arguments.code {
            return Err(Error::input("--follow and --code are for one run").hint(format!(
                "name one of its runs, or follow them all with `rlkit watch {}`",
                shell_word(&arguments.run)
            )));
        }
        return study::show(&dir, global);
    }
    let run = run::find(&global.runs_dir, &arguments.run)?;
    let mut log = Log::read(&run)?;
    if global.json {
        if arguments.follow {
            follow::events(&mut log, |_| Ok(()))?;
            log = Log::read(&run)?;
        }
        return json(&log, arguments.code);
    }
    if arguments.code {
        return output::line(snapshot("", &log.overview.header.code).trim_end());
    }
    output::line(overview(&log.overview) + &figures(&log)?)?;
    if arguments.follow && log.overview.status == Status::Running {
        output::line("")?;
        let mut lines = follow::Lines::default();
        follow::events(&mut log, |event| output::line(lines.of(event)))?;
        let Overview { header, status, steps, .. } = &log.overview;
        output::line(format_args!("run {}: {status} at step {}", header.id, grouped(*steps)))?;
    }
    Ok(())
}

fn usage(overview: &Overview) -> Option<Usage> {
    (overview.status == Status::Running).then(|| Meter::start().measure(&[overview])[0])?
}

/// Streamed, since the progress of a long run is larger than is worth holding.
fn json(log: &Log, with_code: bool) -> Result<()> {
    let mut description = describe(&log.overview);
    description["usage"] = serde_json::to_value(usage(&log.overview)).map_err(Error::failed)?;
    if with_code {
        description["code"] = log.overview.header.code.clone();
    }
    let mut out = description.to_string().into_bytes();
    out.pop();
    out.extend(br#","progress":["#);
    let (mut separator, mut others) = ("", Vec::new());
    log.events(|event| {
        if event.name() != "progress" {
            event.write_json(&mut others);
            others.push(b',');
            return Ok(());
        }
        out.extend(std::mem::replace(&mut separator, ",").bytes());
        event.write_json(&mut out);
        if out.len() > 64 << 10 {
            output::json_text(&out)?;
            out.clear();
        }
        Ok(())
    })?;
    others.pop();
    output::json_text(&[&out[..], br#"],"events":["#, &others, b"]}\n"].concat())
}

fn overview(overview: &Overview) -> String {
    let header = &overview.header;
    let mut text = String::new();
    let mut row = |label: &str, value: &str| {
        if !value.is_empty() {
            let _ = writeln!(text, "{label:<9}{}", value.replace('\n', "\n         "));
        }
    };
    row("run", &one_line(&format!("{}  {}", header.id, header.name)));
    row("status", &format!("{} at step {}", overview.status, grouped(overview.steps)));
    row("error", overview.error.as_deref().unwrap_or_default());
    if let Some(Usage { cpu_percent, memory_bytes }) = usage(overview) {
        row("using", &format!("{cpu_percent}% CPU, {} of memory", HumanBytes(memory_bytes)));
    }
    row("started", &started(overview));
    let host = header.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
    row("pid", &header.pid.map(|pid| format!("{pid}{host}")).unwrap_or_default());
    // The margin and a backslash take eleven columns.
    let words = header.command.iter().map(|word| shell_word(word) + " ");
    let lines = wrapped(&" ".repeat(11), 11, words);
    row("command", &Vec::from_iter(lines.iter().map(|line| line.trim_start())).join(" \\\n"));
    row("parent", header.parent.as_deref().unwrap_or_default());
    row("log", &overview.run.log.to_string_lossy());
    let setting = |(key, value): (&String, &Value)| format!("{key}: {}", yaml::flow(value));
    match &header.config {
        Value::Object(config) => text += &section("config", config.iter().map(setting), true),
        other => text += &section("config", [yaml::flow(other)], true),
    }
    text += &section("changed on resuming", overview.describe_changes(), true);
    text + &section("environment", header.env_vars.iter().map(setting), true)
}

/// The latest figures, the last evaluation, any warnings, and a curve.
fn figures(log: &Log) -> Result<String> {
    let is_figure = |key: &&String| !["event", "step", "seconds"].contains(&key.as_str());
    let latest = &log.overview.latest;
    let fallback = if latest.contains_key("loss") {
        Some("loss")
    } else {
        latest.keys().find(is_figure).map(String::as_str)
    };
    let mut curves: Vec<_> =
        ["return"].into_iter().chain(fallback).map(|key| (key, Vec::new())).collect();
    let (mut evaluation, mut warnings) = (Vec::new(), Vec::new());
    log.events(|event| {
        match event.name() {
            "progress" => {
                // Once there are returns, no other curve is needed.
                let needed = if curves[0].1.is_empty() { curves.len() } else { 1 };
                for (key, points) in &mut curves[..needed] {
                    let value = event.number(key).filter(|value| value.is_finite());
                    points.extend(event.step().map(|step| step as f64).zip(value));
                }
            }
            "eval" => evaluation = pairs(event),
            "warning" => warnings.push(pairs(event).join("  ")),
            _ => {}
        }
        Ok(())
    })?;
    let mut text = section("latest", latest_pairs(latest), false);
    text += &section("evaluation", evaluation, false);
    text += &section("warnings", warnings.split_off(warnings.len().saturating_sub(10)), true);
    if let Some((key, points)) = curves.iter().find(|(_, points)| !points.is_empty()) {
        let last = figure(points[points.len() - 1].1);
        let _ = writeln!(text, "\n{} by step, last {last}\n{}", one_line(key), chart::draw(points));
    }
    Ok(text.trim_end().to_owned())
}

fn latest_pairs(latest: &Map<String, Value>) -> impl Iterator<Item = String> {
    latest.iter().filter(|(key, _)| *key != "event").map(|(key, value)| match value {
        Value::Null => format!("{key} not finite"),
        _ => format!("{key} {}", value.as_f64().map_or_else(|| yaml::flow(value), figure)),
    })
}

/// A title and its items, one to a line or as many as fit. Nothing if there are none.
fn section(title: &str, items: impl IntoIterator<Item = String>, one_each: bool) -> String {
    let items = Vec::from_iter(items);
    let lines = match one_each || items.is_empty() {
        true => items.iter().flat_map(|item| wrapped("  ", 4, phrases(item, ", "))).collect(),
        false => wrapped("  ", 2, items.iter().map(|item| format!("{item}   "))),
    };
    if lines.is_empty() { String::new() } else { format!("\n{title}\n{}\n", lines.join("\n")) }
}

/// Short entries as `key: value`, and files' texts as they are under a heading.
fn snapshot(key: &str, value: &Value) -> String {
    match value {
        Value::Object(entries) => {
            let dot = if key.is_empty() { "" } else { "." };
            entries
                .iter()
                .map(|(name, value)| snapshot(&format!("{key}{dot}{name}"), value))
                .collect()
        }
        Value::String(text) if text.contains('\n') => {
            format!("\n==> {} <==\n{}\n\n", one_line(key), text.replace("\r\n", "\n").trim_end())
        }
        other => format!("{}: {}\n", one_line(key), yaml::flow(other)),
    }
}
