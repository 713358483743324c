//! `rlkit logs`.

mod chart;
pub(super) mod compare;
mod export;
mod follow;
mod list;
mod show;
mod study;

use std::process::ExitCode;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::Global;
use crate::Result;
use crate::run::Overview;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the runs, oldest first, with the keys that vary among them
    List(list::Arguments),
    /// Show a run's status, config, latest figures and curve, or how a sweep or a search stands
    Show(show::Arguments),
    /// Write runs' progress as CSV
    Export(export::Arguments),
    /// Rank runs, grouped by config, by their interquartile mean
    Compare(compare::Arguments),
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    match arguments.action {
        Action::List(arguments) => list::run(arguments, global)?,
        Action::Show(arguments) => show::run(arguments, global)?,
        Action::Export(arguments) => export::run(arguments, global)?,
        Action::Compare(arguments) => compare::run(arguments, global)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// What `--json` says of every run.
fn describe(overview: &Overview) -> Value {
    let header = &overview.header;
    json!({
        "id": header.id,
        "name": header.name,
        "dir": overview.run.dir().to_string_lossy(),
        "status": overview.status,
        "error": overview.error,
        "pid": header.pid,
        "host": header.host,
        "started": header.started,
        "command": header.command,
        "parent": header.parent,
        "config": header.config,
        "began_with": Value::from_iter(overview.began_with().map(|(key, was)| (key, was.clone()))),
        "env_vars": header.env_vars,
        "steps": overview.steps,
    })
}

/// `2026-03-01 10:00:00`, in the zone where the run started.
fn started(overview: &Overview) -> String {
    to_the_second(overview.header.started.as_deref().unwrap_or_default())
}

fn to_the_second(time: &str) -> String {
    time.chars().take(19).collect::<String>().replace('T', " ")
}
