//! `rlkit report`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;

use super::eval::reference::{self, Against, Level};
use super::logs::compare::{self, Scoring};
use super::{Global, output};
use crate::plot::curve::Style;
use crate::report::{Curves, Page, Row, Table};
use crate::run::group::Environments;
use crate::run::{self, publish};
use crate::sweep::metric::EVALUATION;
use crate::sweep::study::Study;
use crate::terminal::{grouped, note};
use crate::{Error, Result, files};

/// A title names up to so many of the runs and studies that it is of.
const MAX_NAMED: usize = 4;

#[derive(Args)]
pub(super) struct Arguments {
    /// Runs, sweeps or searches
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The page to write, as .html; or the table alone, as .md or .tex
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    scoring: Scoring,
    #[command(flatten)]
    against: Against,
    /// A metric to draw; repeat it for more [default: up to eight of those that show how the runs learnt]
    #[arg(long, value_name = "METRIC")]
    y: Vec<String>,
    /// A weight below 1 for an exponential average, or a number of points for a moving one
    #[arg(long, value_name = "AMOUNT", default_value_t = 0.0, allow_negative_numbers = true)]
    smooth: f64,
    /// The page's title
    #[arg(long, allow_hyphen_values = true)]
    title: Option<String>,
}

enum Format {
    Html,
    Markdown,
    Latex,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("html" | "htm") => Ok(Self::Html),
            Some("md" | "markdown") => Ok(Self::Markdown),
            Some("tex") => Ok(Self::Latex),
            _ => Err(Error::input(format!(
                "cannot write {}: a report is .html, .md or .tex",
                path.display()
            ))
            .hint("`rlkit plot curve` draws .png, .svg and .pdf")),
        }
    }
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    let Arguments { runs: names, output: path, mut scoring, against, y, smooth, title } = arguments;
    let format = Format::of(&path)?;
    Style { smooth, ..Style::default() }.check()?;
    let (runs, studies) =
        (run::find_many(&global.runs_dir, &names)?, Study::named(&global.runs_dir, &names)?);
    // The usual metric is left unsaid, so that runs which lack it so far are ranked by another.
    let planned = Study::common_measure(&studies).filter(|planned| *planned != (EVALUATION, false));
    if let Some((metric, minimize)) = planned.filter(|_| scoring.measure.metric.is_none()) {
        scoring.measure.metric = Some(metric.into());
        scoring.measure.minimize |= minimize;
    }
    let ranking = scoring.rank(&runs, Environments::Apart)?.by_environment();
    let levels = against.levels(&runs, std::slice::from_ref(&ranking.metric), &global.runs_dir)?;
    let row = |level: &Level| {
        let (estimate, runs) = level.score(&ranking.metric, &ranking.metric)?;
        let (environment, name) = (level.environment.clone(), level.label.clone());
        Some(Row { environment, name, estimate: Some(estimate), runs, is_reference: true })
    };
    let table = Table::new(&ranking, &Vec::from_iter(levels.iter().filter_map(row)));
    let content = match format {
        Format::Markdown => table.to_markdown().into_bytes(),
        Format::Latex => table.to_latex().into_bytes(),
        Format::Html => {
            let mut curves = Curves::read(&runs, &ranking, &y)?;
            curves.figure.style.smooth = smooth;
            curves.figure.references = reference::lines(&levels, &curves.figure.y, &ranking.metric);
            if let Some(points) = curves.thinned_to.map(|points| grouped(points as u64)) {
                note(format_args!("the page has up to {points} points of each run, to stay small"));
            }
            let mut options = [scoring.options(&ranking), against.options()].concat();
            options.extend(y.iter().map(|metric| format!("--y={metric}")));
            options.extend((smooth > 0.0).then(|| format!("--smooth={smooth}")));
            let title = title.unwrap_or_else(|| title_of(&names, &studies));
            let (runs, studies, ranking, table, curves) =
                (&runs[..], &studies[..], &ranking, &table, &curves);
            Page { title, runs, studies, ranking, table, curves, options }.render()?
        }
    };
    let mut result = super::files::report(&path, &files::write(&path, content)?);
    note(format_args!("wrote {}", path.display()));
    if global.json {
        let ranking = compare::to_json(&ranking);
        (result["metric"], result["groups"]) =
            (ranking["metric"].clone(), ranking["groups"].clone());
        output::json(&result)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn title_of(names: &[PathBuf], studies: &[Study]) -> String {
    let last_part =
        |name: &PathBuf| name.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut named = match studies.len() == names.len() {
        true => Vec::from_iter(studies.iter().map(|study| study.id.clone())),
        false => Vec::from_iter(names.iter().map(last_part)),
    };
    let more = named.split_off(named.len().min(MAX_NAMED)).len();
    publish::text(
        &(named.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }),
    )
}
