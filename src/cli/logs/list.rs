//! `rlkit logs list`.

use super::{describe, started};
use crate::Result;
use crate::cli::table::{Align, Table, figure};
use crate::cli::{Global, output};
use crate::run::{self, Overview};
use crate::terminal::{grouped, note};

pub(super) fn run(global: &Global) -> Result<()> {
    let runs = run::all(&global.runs_dir)?;
    if global.json {
        return output::json(&runs.iter().map(describe).collect::<Vec<_>>());
    }
    if runs.is_empty() {
        note(format_args!("there is no run in {} yet", global.runs_dir.display()));
        return Ok(());
    }
    let mut table = Table::new([
        ("id", Align::Left),
        ("name", Align::Left),
        ("status", Align::Left),
        ("started", Align::Left),
        ("seed", Align::Right),
        ("steps", Align::Right),
        ("return", Align::Right),
    ]);
    runs.iter().for_each(|run| table.row(row(run)));
    output::line(table)
}

fn row(run: &Overview) -> [String; 7] {
    [
        // A copied or renamed run goes by its folder's name, whatever its log says.
        run.run.dir().file_name().unwrap_or_default().to_string_lossy().into(),
        run.header.name.clone(),
        run.status.to_string(),
        started(run),
        run.seed().map(ToString::to_string).unwrap_or_default(),
        grouped(run.steps),
        run.last_return.map(figure).unwrap_or_default(),
    ]
}
