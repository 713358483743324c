//! `rlkit logs list`.

use std::collections::HashMap;

use clap::Args;
use serde_json::{Map, Value};

use super::{describe, started};
use crate::cli::table::{Align, Table, mention_keys, shortened};
use crate::cli::train::path_word;
use crate::cli::{Global, output};
use crate::run::settings::{self, Settings};
use crate::run::{self, Overview, naming};
use crate::terminal::{self, closest, figure, grouped, note};
use crate::{Error, Result, parallel, yaml};

/// How many of the keys that vary get a column unasked, and the most that a value shows of itself.
const COLUMNS: usize = 4;
const VALUE_WIDTH: usize = 24;
pub(super) const STATUSES: [&str; 5] = ["running", "finished", "interrupted", "failed", "killed"];

#[derive(Args)]
#[command(after_help = "Examples:\n  rlkit logs list --name hopper --status finished\n  \
                        rlkit logs list algorithm=sac sac.lr=1e-3 --keys sac.tau,model.hidden")]
pub(super) struct Arguments {
    /// Only runs whose config has this value, or one of A,B,C
    #[arg(value_name = "KEY=VALUE")]
    filters: Vec<String>,
    /// Only runs whose name contains this, in any case
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Only runs with one of these statuses
    #[arg(long, value_delimiter = ',', value_parser = STATUSES)]
    status: Vec<String>,
    /// The config keys to show [default: up to four of those that vary]
    #[arg(long, value_name = "KEY,KEY", value_delimiter = ',')]
    keys: Vec<String>,
}

/// A run, and its config by dotted key.
type Listed = (Overview, Map<String, Value>);

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<()> {
    let every_run = with_settings(run::all(&global.runs_dir)?);
    let (total, runs) = (every_run.len(), arguments.filter(every_run)?);
    let asked = Some(arguments.keys.clone()).filter(|keys| !keys.is_empty());
    if global.json {
        return output::json(&to_json(&runs, asked));
    }
    let mut keys = asked.unwrap_or_else(|| varying(&runs));
    let mut shown = if arguments.keys.is_empty() { keys.len().min(COLUMNS) } else { keys.len() };
    // What a program reads is not cut to a width.
    let width = terminal::size().map(|(columns, _)| usize::from(columns));
    let width = width.filter(|&width| table(&runs, &keys[..shown], true).width() > width);
    if let Some(width) = width.filter(|_| arguments.keys.is_empty()) {
        shown = fitting(&runs, &keys, width);
    }
    let (hidden, has_start) = (keys.split_off(shown), width.is_none());
    match (&runs[..], total) {
        ([], 0) => note(format_args!("there is no run in {} yet", global.runs_dir.display())),
        ([], _) => {
            note(format_args!("none of the {total} runs in {} matches", global.runs_dir.display()))
        }
        _ => output::line(table(&runs, &keys, has_start))?,
    }
    if !hidden.is_empty() {
        mention_keys("vary, for --keys", &hidden);
    }
    if let [.., last] = &run::searches(&global.runs_dir)?[..] {
        note(format_args!(
            "a search keeps its runs apart: `rlkit logs list --runs-dir {}`",
            path_word(last)
        ));
    }
    Ok(())
}

pub(super) fn with_settings(runs: Vec<Overview>) -> Vec<Listed> {
    let settings = parallel::map(&runs, settings::dotted);
    runs.into_iter().zip(settings).collect()
}

/// With these `keys`, or else those that vary.
pub(super) fn to_json(runs: &[Listed], keys: Option<Vec<String>>) -> Value {
    let keys = keys.unwrap_or_else(|| varying(runs));
    let entry = |(run, settings): &Listed| {
        let mut entry = describe(run);
        entry["varying"] = keys.iter().map(|key| (key, settings.get(key).cloned())).collect();
        entry
    };
    runs.iter().map(entry).collect()
}

/// Of a sweep's runs, with as many of the keys that vary as fit.
pub(super) fn brief(runs: Vec<Overview>) -> Table {
    let runs = with_settings(runs);
    let keys = varying(&runs);
    table(&runs, &keys[..fitting(&runs, &keys, terminal::width().into())], false)
}

/// How many of the `keys` get a column unasked, in a table without the time of the start.
fn fitting(runs: &[Listed], keys: &[String], width: usize) -> usize {
    let fits = |count: &usize| table(runs, &keys[..*count], false).width() <= width;
    (1..=keys.len().min(COLUMNS)).rfind(fits).unwrap_or(0)
}

impl Arguments {
    /// Refuses a key that no run has, which is more likely misspelt than meant.
    fn filter(&self, mut runs: Vec<Listed>) -> Result<Vec<Listed>> {
        let mut wanted: HashMap<&str, Vec<&str>> = HashMap::new();
        for filter in &self.filters {
            let (key, value) = filter.split_once('=').ok_or_else(|| {
                Error::input(format!("`{filter}`: expected KEY=VALUE, such as ppo.lr=3e-4"))
                    .hint("--name and --status filter by those")
            })?;
            wanted.entry(key.trim()).or_default().push(value.trim());
        }
        let is_unknown = |key: &&str| {
            !runs.is_empty() && runs.iter().all(|(_, settings)| !settings.contains_key(*key))
        };
        if let Some(key) =
            wanted.keys().copied().chain(self.keys.iter().map(String::as_str)).find(is_unknown)
        {
            let error = Error::input(format!("no run's config has the key `{key}`"));
            let known = runs.iter().flat_map(|(_, settings)| settings.keys()).map(String::as_str);
            let in_section =
                known.clone().find(|known_key| known_key.rsplit('.').next() == Some(key));
            return Err(match in_section.or_else(|| closest(key, known)) {
                _ if key == "status" => error.hint("did you mean --status?"),
                Some(meant) => error.hint(format!("did you mean `{meant}`?")),
                None => error,
            });
        }
        let name = self.name.as_deref().unwrap_or_default().to_lowercase();
        runs.retain(|(run, settings)| {
            let holds = |(key, texts): (&&str, &Vec<&str>)| {
                settings
                    .get(*key)
                    .is_some_and(|value| texts.iter().any(|text| is_among(value, text)))
            };
            run.header.name.to_lowercase().contains(&name)
                && (self.status.is_empty() || self.status.contains(&run.status.to_string()))
                && wanted.iter().all(holds)
        });
        Ok(runs)
    }
}

/// `A,B` is either of two values, but where the key takes a list it is that list.
fn is_among(value: &Value, text: &str) -> bool {
    let either =
        yaml::split(text).into_iter().filter(|_| !value.is_array() || text.starts_with('['));
    either.chain([text]).any(|text| yaml::spells(text, value))
}

/// The keys that were set, that matter to learning and that no column shows already. Those come first
/// that tell runs of one name apart, since between presets nearly everything differs.
fn varying(runs: &[Listed]) -> Vec<String> {
    let all = parallel::map(runs, |(run, _)| Settings::of(run));
    let mut namesakes: HashMap<_, Vec<_>> = HashMap::new();
    for settings in &all {
        namesakes
            .entry(["name", "algorithm"].map(|key| settings.get(key)))
            .or_default()
            .push(settings)
    }
    let within: Vec<String> = namesakes.values().flat_map(|some| naming::varying(some)).collect();
    let is_name = |key: &str| all.iter().all(|settings| settings.get(key) == settings.get("name"));
    let mut keys = naming::varying(&Vec::from_iter(&all));
    keys.retain(|key| key != "steps" && !key.starts_with("began_with.") && !is_name(key));
    keys.sort_by_cached_key(|key| key != "algorithm" && !within.contains(key));
    keys
}

fn table(runs: &[Listed], keys: &[String], has_start: bool) -> Table {
    let words = ["id", "name", "status"].into_iter().chain(has_start.then_some("started"));
    let words = words.map(|title| (title, Align::Left));
    let figures = ["seed", "steps", "return"].map(|title| (title, Align::Right));
    let settings = keys.iter().map(|key| (key.as_str(), Align::Left));
    let mut table = Table::new(words.chain(figures).chain(settings));
    for (run, settings) in runs {
        let words = [run.run.folder_name().into(), run.header.name.clone(), run.status.to_string()];
        let figures = [
            run.seed().map(ToString::to_string).unwrap_or_default(),
            grouped(run.steps),
            run.last_return.map(figure).unwrap_or_default(),
        ];
        let value = |key| {
            settings
                .get(key)
                .map_or("-".into(), |value| shortened(&settings::spell(value), VALUE_WIDTH))
        };
        let fixed_cells = words.into_iter().chain(has_start.then(|| started(run))).chain(figures);
        table.row(fixed_cells.chain(keys.iter().map(value)));
    }
    table
}
