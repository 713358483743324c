//! `rlkit logs export`.

use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::Args;
use serde_json::{Map, Value};

use crate::cli::{Global, files::report, output};
use crate::plot::cell::{escape, of_json};
use crate::run::log::event::Field;
use crate::run::{self, Log};
use crate::terminal::{grouped, note, warn};
use crate::{Error, Result, files};

#[derive(Args)]
pub(super) struct Arguments {
    /// Runs, sweeps or searches
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The file to write [default: stdout]
    #[arg(short, long, value_name = "FILE.csv")]
    output: Option<PathBuf>,
    /// The events to export, such as `eval`
    #[arg(long, value_name = "NAME", default_value = "progress")]
    event: String,
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<()> {
    let runs = run::find_many(&global.runs_dir, &arguments.runs)?;
    // One at a time and again later, since a sweep may have more runs than a process has files.
    let logs = || runs.iter().map(Log::read);
    let event = &arguments.event;
    let rows = match &arguments.output {
        None if global.json => {
            let records = records(logs(), event)?;
            output::json(&records)?;
            records.len() as u64
        }
        // What a program reads stays as it was logged.
        None if io::stdout().is_terminal() => {
            let mut csv = Vec::new();
            let rows = write(logs(), event, &columns(logs(), event)?, &mut csv)?;
            output::line(String::from_utf8_lossy(csv.trim_ascii_end()))?;
            rows
        }
        None => write(logs(), event, &columns(logs(), event)?, Stdout)?,
        Some(path) => {
            let columns = columns(logs(), event)?;
            let mut rows = 0;
            let written = files::write_with(path, |file| {
                rows = write(logs(), event, &columns, file).map_err(io::Error::other)?;
                Ok(())
            })?;
            let mut report = report(path, &written);
            report["rows"] = rows.into();
            note(format_args!("wrote {} rows to {}", grouped(rows), path.display()));
            if global.json {
                output::json(&report)?;
            }
            rows
        }
    };
    if rows == 0 {
        warn(format_args!("no `{event}` event is logged; figures are in `progress` and `eval`"));
    }
    Ok(())
}

fn records(logs: impl Iterator<Item = Result<Log>>, name: &str) -> Result<Vec<Map<String, Value>>> {
    let mut records = Vec::new();
    for log in logs {
        let log = log?;
        let (id, seed) = (log.overview.header.id.as_str(), log.overview.seed().cloned());
        log.events_named(name, |event| {
            let mut record =
                Map::from_iter([("run".into(), id.into()), ("seed".into(), seed.clone().into())]);
            let fields = event.to_json().into_iter().filter(|(key, _)| key != "event");
            record.extend(fields.map(|(key, value)| (heading(&key), value)));
            records.push(record);
            Ok(())
        })?;
    }
    Ok(records)
}

/// Every key that the events have, in the order of first appearance.
fn columns(logs: impl Iterator<Item = Result<Log>>, name: &str) -> Result<Vec<String>> {
    let mut columns = vec!["step".to_owned()];
    let mut seen: HashSet<String> = ["event", "step"].map(String::from).into();
    for log in logs {
        log?.events_named(name, |event| {
            for (at, (key, _)) in event.fields.iter().enumerate() {
                if !is_usual(&columns, at, key) && !seen.contains(&**key) {
                    seen.insert(key.to_string());
                    columns.push(key.to_string());
                }
            }
            Ok(())
        })?;
    }
    Ok(columns)
}

/// Whether an event's field `at` is the column that it mostly is, which spares looking its key up.
fn is_usual(columns: &[String], at: usize, key: &str) -> bool {
    columns.get(at.wrapping_sub(1)).is_some_and(|column| column == key)
}

/// A logged figure must not be mistaken for the run's own columns.
fn heading(key: &str) -> String {
    if key == "run" || key == "seed" { format!("logged/{key}") } else { key.into() }
}

/// Returns the number of rows.
fn write(
    logs: impl Iterator<Item = Result<Log>>,
    name: &str,
    columns: &[String],
    out: impl Write,
) -> Result<u64> {
    let mut csv = csv::WriterBuilder::new().buffer_capacity(64 << 10).from_writer(out);
    let headings = columns.iter().map(|column| escape(&heading(column)).into_owned());
    csv.write_record(["run".into(), "seed".into()].into_iter().chain(headings))
        .map_err(Error::failed)?;
    let places: HashMap<&str, usize> = columns.iter().map(String::as_str).zip(0..).collect();
    let mut rows = 0;
    for log in logs {
        let log = log?;
        let (id, seed) =
            (escape(&log.overview.header.id), log.overview.seed().map(of_json).unwrap_or_default());
        log.events_named(name, |event| {
            let mut fields = vec![None; columns.len()];
            for (at, (key, field)) in event.fields.iter().enumerate() {
                let usual = is_usual(columns, at, key).then(|| at - 1);
                if let Some(place) = usual.or_else(|| places.get(&**key).copied()) {
                    fields[place].get_or_insert(field);
                }
            }
            let cells = fields.into_iter().map(|field| match field {
                None => "".as_bytes().into(),
                Some(Field::Number(".nan")) => "nan".as_bytes().into(),
                Some(Field::Number(".inf")) => "inf".as_bytes().into(),
                Some(Field::Number("-.inf")) => "-inf".as_bytes().into(),
                Some(Field::Number(text)) => text.as_bytes().into(),
                Some(other) => {
                    std::borrow::Cow::<[u8]>::Owned(of_json(&other.to_json()).into_bytes())
                }
            });
            rows += 1;
            csv.write_record(
                [id.as_bytes().into(), seed.as_bytes().into()].into_iter().chain(cells),
            )
            .map_err(Error::failed)
        })?;
    }
    csv.flush().map_err(Error::failed)?;
    Ok(rows)
}

/// Stdout, where a closed pipe is no error.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        output::bytes(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
