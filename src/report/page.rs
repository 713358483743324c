//! The page: one file, with its style, its script and its data.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::search::Search;
use super::{Curves, Row, Table, commands, curves};
use crate::plot::curve::Line;
use crate::run::group::Group;
use crate::run::settings::spell;
use crate::run::{Run, publish};
use crate::sweep::ranking::Ranking;
use crate::sweep::study::{Kind, Study};
use crate::terminal::{figure, grouped, one_line, printable};
use crate::{Error, Result, plot};

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

pub(crate) struct Page<'a> {
    pub title: String,
    pub runs: &'a [Run],
    pub studies: &'a [Study],
    pub ranking: &'a Ranking,
    pub table: &'a Table,
    pub curves: &'a Curves,
    /// Those of the command that would give the same report.
    pub options: Vec<String>,
}

impl Page<'_> {
    pub fn render(&self) -> Result<Vec<u8>> {
        let Self { runs, ranking, table, curves: Curves { figure, thinned_to, configs }, .. } =
            *self;
        let mut payload = figure.to_payload()?.with_data("table.csv", table.to_csv()?);
        let (mut searches, mut commands) = (Vec::new(), Vec::new());
        for study in self.studies {
            let Kind::Search(plan) = &study.kind else { continue };
            let search = Search::read(study, plan)?;
            payload = payload.with_data("trials.csv", search.to_csv()?);
            commands.extend([
                format!("# The search {}", one_line(&publish::text(&study.id))),
                search.command(),
            ]);
            searches.push(search.to_json());
        }
        commands.extend(commands::of_groups(runs, configs, ranking, &self.options));
        let commands = commands.join("\n") + "\n";

        let lines = Vec::from_iter(figure.lines.iter().map(Line::caption));
        let counted: usize = ranking.groups.iter().map(|group| group.runs.len()).sum();
        let context = json!({
            "title": self.title,
            "version": env!("CARGO_PKG_VERSION"),
            "runs": runs.len(),
            "environment": configs[0].1.environment().filter(|_| table.parts.len() == 1).map(publish::text),
            "left_out": runs.len() - counted,
            "unfinished": ranking.unfinished,
            "measure": table.measure,
            "minimize": ranking.minimize,
            "parts": Vec::from_iter(table.parts.iter().map(|rows| part(rows))),
            "band": figure.style.band.meaning(),
            "smoothing": figure.style.smoothing(),
            "thinned_to": thinned_to.map(|points| grouped(points as u64)),
            "differences": self.differences(),
            "commands": commands,
            "has_gaps": commands.contains(publish::LEFT_OUT) || commands.contains(crate::secret::REDACTED),
            "data": {"lines": lines, "panels": curves::panels(figure), "searches": searches},
            "style": STYLE,
            "script": SCRIPT,
            "script_hash": BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
        });
        let context = minijinja::value::Serde(made_printable(context));
        let page = minijinja::Environment::new().render_named_str("page.html", TEMPLATE, context);
        let payload = payload.with_source("commands.sh", format!("set -e\n{commands}"));
        plot::embed(page.map_err(Error::failed)?.as_bytes(), &payload)
    }

    /// The keys that differ against the groups, as rows of cells with the headings first. The fewer of
    /// the two are the columns.
    fn differences(&self) -> Vec<Vec<String>> {
        let groups = Vec::from_iter(self.ranking.groups.iter().map(|group| &group.of));
        let mut seen = std::collections::HashSet::new();
        let keys =
            groups.iter().flat_map(|group| group.shown.keys()).filter(|key| seen.insert(*key));
        let keys = Vec::from_iter(keys);
        let cell = |group: &Group, key: &str| match group.shown.get(key) {
            None => "–".into(),
            // The legend has it too.
            Some(_)
                if group.label.is_none()
                    && let Some(value) = group.name.settings.get(key) =>
            {
                publish::setting(key, value)
            }
            Some(value) => spell(&publish::value(
                key,
                value,
                self.curves.configs[group.members[0]].1.is_of_training,
            )),
        };
        let headings =
            ["group".into()].into_iter().chain(keys.iter().map(|key| publish::text(key)));
        let row = |group: &&Group| {
            Vec::from_iter(
                [group.full_published_name()]
                    .into_iter()
                    .chain(keys.iter().map(|key| cell(group, key))),
            )
        };
        let rows = Vec::from_iter([headings.collect()].into_iter().chain(groups.iter().map(row)));
        match keys.len() {
            0 => Vec::new(),
            count if count <= groups.len() => rows,
            count => (0..=count)
                .map(|column| rows.iter().map(|row| row[column].clone()).collect())
                .collect(),
        }
    }
}

/// One environment's rows, each with where its score and interval lie among theirs, in percent.
fn part(rows: &[Row]) -> Value {
    let ends = rows.iter().filter_map(|row| row.estimate).flat_map(|e| [e.low, e.high]);
    let (low, high) = (ends.clone().fold(f64::MAX, f64::min), ends.fold(f64::MIN, f64::max));
    let place =
        |x: f64| format!("{:.1}", if high > low { 100.0 * (x - low) / (high - low) } else { 50.0 });
    let row = |row: &Row| {
        json!({
            "name": row.name,
            "figures": row.figures(|number| figure(number).replace('-', "−"), "–"),
            "is_reference": row.is_reference,
            "bar": row.estimate.map(|e| [e.low, e.iqm, e.high].map(place)),
        })
    };
    json!({"environment": rows[0].environment, "rows": Vec::from_iter(rows.iter().map(row))})
}

/// With the characters spelt out that would break or reorder the text around them. Line breaks stay.
fn made_printable(value: Value) -> Value {
    match value {
        Value::String(text) => printable(&text).into(),
        Value::Array(items) => items.into_iter().map(made_printable).collect(),
        Value::Object(entries) => {
            entries.into_iter().map(|(key, item)| (key, made_printable(item))).collect()
        }
        other => other,
    }
}
