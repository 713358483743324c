//! `rlkit files`.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use chrono::{DateTime, Local, SecondsFormat};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::table::{Align, Table};
use super::{Global, output};
use crate::files::{self, Written};
use crate::terminal::{grouped, note};
use crate::{Error, Result};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Write stdin to a file, keeping its old content as a version
    Write {
        /// The file to write
        path: PathBuf,
    },
    /// List a file's versions, oldest first
    Versions {
        /// The file, which need not exist any more
        path: PathBuf,
    },
    /// Bring back an earlier version, keeping what it replaces
    Restore {
        /// The file to restore
        path: PathBuf,
        /// A version's path, name or id [default: the newest earlier one]
        version: Option<PathBuf>,
    },
    /// Run a Python script, keeping the old content of every file that it overwrites
    Guard {
        /// The command, such as `python train.py`
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
        words: Vec<OsString>,
    },
    /// Copy a file to a version; this is what a guarded Python calls
    #[command(hide = true)]
    Keep { path: PathBuf },
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    match arguments.action {
        Action::Write { path } => write(&path, global)?,
        Action::Versions { path } => versions(&path, global)?,
        Action::Restore { path, version } => restore(&path, version.as_deref(), global)?,
        Action::Guard { words } => {
            // Becoming the command passes its exit code, signals and terminal through untouched.
            let error = files::guard::command(&words[0], &words[1..])?.exec();
            return Err(Error::input(format!("cannot run {}: {error}", words[0].display())));
        }
        Action::Keep { path } => {
            let written = files::keep_copy(&path)?.map_or(Written::Unchanged, Written::Replaced);
            output::json(&report(&path, &written))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Tells the user where a replaced file's content went, and describes the write for `--json`.
pub(super) fn report(path: &Path, written: &Written) -> Value {
    let mut kept = None;
    if let Written::Replaced(version) = written {
        note(format_args!("kept the old {} as {}", path.display(), version.display()));
        kept = Some(version.to_string_lossy());
    }
    json!({"path": path.to_string_lossy(), "changed": *written != Written::Unchanged, "kept": kept})
}

fn write(path: &Path, global: &Global) -> Result<()> {
    let written =
        files::write_with(path, |file| io::copy(&mut io::stdin().lock(), file).map(drop))?;
    let report = report(path, &written);
    if global.json { output::json(&report) } else { Ok(()) }
}

fn versions(path: &Path, global: &Global) -> Result<()> {
    let versions = files::versions(path)?;
    if versions.is_empty() {
        return Err(Error::input(format!("found neither {} nor a version of it", path.display())));
    }
    let time = |version: &files::Version| DateTime::<Local>::from(version.modified);
    if global.json {
        let describe = |version: &files::Version| {
            let modified = time(version).to_rfc3339_opts(SecondsFormat::Micros, false);
            json!({"path": version.path.to_string_lossy(), "bytes": version.bytes, "modified": modified})
        };
        return output::json(&versions.iter().map(describe).collect::<Vec<_>>());
    }
    let mut table =
        Table::new([("modified", Align::Left), ("bytes", Align::Right), ("path", Align::Left)]);
    for version in &versions {
        let mark = if version.current { "  (current)" } else { "" };
        let modified = time(version).format("%Y-%m-%d %H:%M:%S").to_string();
        table.row([modified, grouped(version.bytes), format!("{}{mark}", version.path.display())]);
    }
    output::line(table)
}

fn restore(path: &Path, version: Option<&Path>, global: &Global) -> Result<()> {
    let (version, written) = files::restore(path, version)?;
    let mut report = report(path, &written);
    if global.json {
        report["restored"] = version.path.to_string_lossy().into();
        return output::json(&report);
    }
    output::line(format_args!("restored {} from {}", path.display(), version.path.display()))
}
