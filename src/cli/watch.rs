//! `rlkit watch`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde_json::{Value, json};

use super::logs::compare::Measure;
use super::{Global, output};
use crate::plot::curve::Style;
use crate::sweep::metric::is_of_evaluation;
use crate::sweep::study::Study;
use crate::watch::{self, Board, Outlook, Reader, View, Watched};
use crate::{Error, Result, terminal};

/// The height of a frame that goes to a file or a pipe, unless `LINES` says otherwise.
const ROWS: u16 = 40;

#[derive(Args)]
#[command(mut_arg("metric", |metric| metric.help("What to draw and rank by at first: a key of the progress lines, or eval/KEY [default: return, or else loss]")))]
pub(super) struct Arguments {
    /// Runs, sweeps or searches [default: all, with those that start later]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Print one frame, and end
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    measure: Measure,
    /// Only runs that have each of these words in their id, name, status or KEY=VALUE settings
    #[arg(long, value_name = "WORDS")]
    filter: Option<String>,
    /// A weight below 1 for an exponential average, or a number of points for a moving one
    #[arg(long, value_name = "AMOUNT", default_value_t = 0.0, allow_negative_numbers = true)]
    smooth: f64,
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    let Arguments { runs, once, measure, filter, smooth } = arguments;
    Style { smooth, ..Style::default() }.check()?;
    let mut reader = Reader::new(&global.runs_dir, &runs)?;
    let planned = Study::common_measure(reader.studies());
    let mut view = View::default();
    (view.filter, view.smooth) = (filter.unwrap_or_default(), smooth);
    view.minimized = planned.filter(|(_, minimize)| *minimize).map(|(metric, _)| metric.into());
    // An evaluation mostly comes only at the end, and so makes no live curve.
    let planned = planned.map(|(metric, _)| metric).filter(|metric| !is_of_evaluation(metric));
    view.metric = measure.metric.clone().or(planned.map(String::from));
    if measure.minimize {
        view.minimized = Some(view.metric.clone().unwrap_or("return".into()));
    }
    if !once && !global.json && watch::is_available() {
        let signal = watch::show(reader, view)?;
        return Ok(signal.map_or(ExitCode::SUCCESS, |signal| ExitCode::from(128 + signal as u8)));
    }
    let board = reader.read();
    if let ([], [_, ..], [problem, ..]) = (&board.runs[..], &runs[..], &board.problems[..]) {
        return Err(Error::input(problem));
    }
    if let Some(metric) = measure.metric.filter(|_| !board.runs.iter().any(Watched::is_running))
        && board.runs.iter().all(|run| run.summary.trace(&metric).is_none())
    {
        let runs = Vec::from_iter(board.runs.iter().map(|run| run.overview().run.clone()));
        return Err(crate::run::curve::unknown_metric(&runs, &metric));
    }
    if global.json {
        board.problems.iter().for_each(terminal::warn);
        output::json(&to_json(&view.of(&board), &board))?;
    } else {
        let asked = || std::env::var("LINES").ok()?.parse().ok();
        let rows = terminal::size().map(|(_, rows)| rows - 1).or_else(asked).unwrap_or(ROWS);
        output::line(watch::still(&mut view, &board, (terminal::width(), rows)))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn to_json(outlook: &Outlook, board: &Board) -> Value {
    let groups = outlook.ranking.iter().map(|ranked| {
        let estimate = ranked.estimate();
        json!({
            "name": ranked.group.full_name(),
            "overrides": ranked.group.differences,
            "runs": Vec::from_iter(ranked.runs.iter().map(|run| &*run.id)),
            "counted": ranked.values.len(),
            "provisional": ranked.is_provisional,
            "iqm": estimate.map(|estimate| estimate.iqm),
            "ci_low": estimate.map(|estimate| estimate.low),
            "ci_high": estimate.map(|estimate| estimate.high),
        })
    });
    let runs = outlook.runs.iter().map(|(run, _)| {
        json!({
            "id": run.id,
            "status": run.overview().status,
            "error": run.overview().error,
            "steps": run.overview().steps,
            "value": run.summary.trace(&outlook.metric).map(|trace| trace.last),
            "steps_per_second": run.speed,
            "seconds_left": run.seconds_left(),
            "usage": run.usage,
            "warnings": run.summary.warnings(),
        })
    });
    let (groups, runs) = (Value::from_iter(groups), Value::from_iter(runs));
    json!({"metric": outlook.metric, "groups": groups, "runs": runs, "waiting": board.waiting})
}
