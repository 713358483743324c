//! The ranking, as every kind of report has it.

use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use super::markup::{latex, markdown};
use crate::math::interval::Estimate;
use crate::plot::cell;
use crate::run::publish;
use crate::sweep::ranking::{Group, Ranking};
use crate::terminal::figure;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Row {
    pub environment: Option<String>,
    pub name: String,
    pub estimate: Option<Estimate>,
    /// How many values that comes from. A number that the user gave has none.
    pub runs: usize,
    pub is_reference: bool,
}

pub(crate) struct Table {
    pub(super) measure: String,
    /// The rows of each environment, best first and then its references.
    pub(super) parts: Vec<Vec<Row>>,
}

impl Row {
    /// One run says nothing about the spread.
    pub(super) fn interval(&self) -> Option<[f64; 2]> {
        self.estimate.filter(|_| self.runs > 1).map(|estimate| [estimate.low, estimate.high])
    }

    /// Its score, interval and runs, with `number` to spell the figures and `none` for those it lacks.
    pub(super) fn figures(&self, number: fn(f64) -> String, none: &str) -> [String; 3] {
        [
            self.estimate.map(|estimate| number(estimate.iqm)),
            self.interval().map(|ends| ends.map(number).join(" to ")),
            (self.runs > 0 || !self.is_reference).then(|| self.runs.to_string()),
        ]
        .map(|cell| cell.unwrap_or(none.into()))
    }
}

impl Table {
    /// `ranking` must be [by environment](Ranking::by_environment).
    pub fn new(ranking: &Ranking, references: &[Row]) -> Self {
        let parts = ranking.groups.chunk_by(|a, b| a.of.name.environment == b.of.name.environment);
        let part = |groups: &[Group]| {
            let environment = groups[0].of.name.environment.as_deref().map(publish::text);
            let own = groups.iter().map(|group| Row {
                environment: environment.clone(),
                name: group.of.published_name(),
                estimate: group.estimate,
                runs: group.runs.len(),
                is_reference: false,
            });
            let applies = |row: &&Row| {
                environment.is_none() || row.environment.is_none() || row.environment == environment
            };
            let placed = |row: &Row| Row { environment: environment.clone(), ..row.clone() };
            own.chain(references.iter().filter(applies).map(placed)).collect()
        };
        Self { measure: publish::text(&ranking.measure()), parts: parts.map(part).collect() }
    }

    fn has_environments(&self) -> bool {
        self.parts.len() > 1
    }

    /// The headings, and then each part's rows. All but the last three columns are text.
    fn cells(
        &self,
        text: fn(&str) -> String,
        number: fn(f64) -> String,
        none: &str,
    ) -> Vec<Vec<Vec<String>>> {
        let skipped = usize::from(!self.has_environments());
        let headings =
            ["environment", "group", &format!("{} (IQM)", self.measure), "95% interval", "runs"]
                .map(text);
        let cells = |row: &Row| {
            let words = [row.environment.as_deref().unwrap_or_default(), &row.name].map(text);
            Vec::from_iter(words.into_iter().chain(row.figures(number, none)).skip(skipped))
        };
        let parts = self.parts.iter().map(|part| part.iter().map(cells).collect());
        [vec![headings[skipped..].into()]].into_iter().chain(parts).collect()
    }

    pub fn to_markdown(&self) -> String {
        let mut rows = self.cells(markdown, figure, "-").concat();
        let words = rows[0].len() - 3;
        let widths = widths(&rows);
        let rule = |(column, width): (usize, &usize)| {
            "-".repeat(width - 1) + if column < words { "-" } else { ":" }
        };
        rows.insert(1, widths.iter().enumerate().map(rule).collect());
        rows.iter().map(|row| format!("| {} |\n", padded(row, &widths).join(" | "))).collect()
    }

    /// A `tabular` that needs no package.
    pub fn to_latex(&self) -> String {
        let number = |number: f64| {
            format!(
                "${}$",
                figure(number)
                    .replace(',', "{,}")
                    .replace('e', r"\mathrm{e}")
                    .replace("}-", "}{-}")
            )
        };
        let parts = self.cells(latex, number, "--");
        let widths = widths(&parts.concat());
        let mut text =
            format!("\\begin{{tabular}}{{{}rrr}}\n\\hline\n", "l".repeat(widths.len() - 3));
        for part in parts {
            for row in part {
                let _ = writeln!(text, r"{} \\", padded(&row, &widths).join(" & "));
            }
            text += "\\hline\n";
        }
        text + "\\end{tabular}\n"
    }

    /// With every digit.
    pub(super) fn to_csv(&self) -> Result<Vec<u8>> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(["environment", "group", "iqm", "ci_low", "ci_high", "runs"])
            .map_err(Error::failed)?;
        for row in self.parts.iter().flatten() {
            let words = [row.environment.as_deref().unwrap_or_default(), &row.name]
                .map(|text| cell::escape(text).into_owned());
            let [low, high] = row.interval().map_or([None; 2], |ends| ends.map(Some));
            let figures =
                [row.estimate.map(|estimate| estimate.iqm), low, high, Some(row.runs as f64)];
            let figures = figures.map(|number| number.map(|x| x.to_string()).unwrap_or_default());
            csv.write_record(words.into_iter().chain(figures)).map_err(Error::failed)?;
        }
        csv.into_inner().map_err(Error::failed)
    }
}

/// So that the columns line up in the source too, unless a cell is very long.
fn widths(rows: &[Vec<String>]) -> Vec<usize> {
    let widest =
        |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0).clamp(3, 60);
    (0..rows[0].len()).map(widest).collect()
}

fn padded(row: &[String], widths: &[usize]) -> Vec<String> {
    let pad = |(column, cell): (usize, &String)| {
        let padding = " ".repeat(widths[column].saturating_sub(cell.width()));
        if column + 3 < row.len() { format!("{cell}{padding}") } else { padding + cell }
    };
    row.iter().enumerate().map(pad).collect()
}
