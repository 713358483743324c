//! `rlkit logs compare`, and the table that a sweep ends with.

use std::collections::HashSet;
use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use crate::cli::table::{Align, Table, mention_keys};
use crate::cli::{Global, output};
use crate::math::interval::Estimate;
use crate::run;
use crate::run::group::Environments;
use crate::run::settings::{ENVIRONMENT_KEYS, spell};
use crate::sweep::ranking::{Criterion, Group, Ranking};
use crate::sweep::{Reduction, metric};
use crate::terminal::{self, figure, warn};
use crate::{Result, config, yaml};

#[derive(Args)]
pub(super) struct Arguments {
    /// Runs, sweeps or searches
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    scoring: Scoring,
}

/// How any runs are grouped and ranked.
#[derive(Args)]
pub(in crate::cli) struct Scoring {
    #[command(flatten)]
    pub measure: Measure,
    /// Rank by the mean over each run's end, such as 10% or 5e4 steps, rather than by its last value
    #[arg(long, value_name = "SHARE|STEPS", value_parser = window)]
    window: Option<Reduction>,
    /// Rank by the area under each run's curve, divided by its steps
    #[arg(long, conflicts_with = "window")]
    auc: bool,
    /// A group's name; repeat it for each group in the order of the runs given, not of the ranking, or for each run. Equal labels merge
    #[arg(long, allow_hyphen_values = true)]
    label: Vec<String>,
}

impl Scoring {
    /// Those that give this `ranking` again, but for the labels.
    pub fn options(&self, ranking: &Ranking) -> Vec<String> {
        let reduction = match ranking.reduction {
            Reduction::Last => None,
            Reduction::LastShare(share) => {
                Some(format!("--window={}%", (share * 1e8).round() / 1e6))
            }
            Reduction::LastSteps(steps) => Some(format!("--window={steps}")),
            Reduction::Area => Some("--auc".into()),
        };
        let options = [Some(format!("--metric={}", ranking.metric)), reduction];
        options
            .into_iter()
            .chain([self.measure.minimize.then(|| "--minimize".into())])
            .flatten()
            .collect()
    }

    pub fn rank(&self, runs: &[run::Run], environments: Environments) -> Result<Ranking> {
        let criterion = Criterion {
            metric: self.measure.metric.as_deref(),
            minimize: self.measure.minimize,
            reduction: self.window.unwrap_or(if self.auc {
                Reduction::Area
            } else {
                Reduction::Last
            }),
            labels: &self.label,
            environments,
        };
        let ranking = Ranking::of_runs(runs, &criterion)?;
        if !self.label.is_empty() && ranking.groups.iter().any(|group| group.of.label.is_none()) {
            warn("some groups have no label; give one --label for each");
        }
        Ok(ranking)
    }
}

fn window(text: &str) -> Result<Reduction, &'static str> {
    let percent = text.strip_suffix('%').and_then(|text| yaml::number(text.trim()));
    let share = percent.map(|percent| percent / 100.0).or(yaml::number(text).filter(|&x| x < 1.0));
    let steps = config::count(text).filter(|&steps| steps > 0).map(Reduction::LastSteps);
    let share = share.filter(|&share| share > 0.0 && share <= 1.0).map(Reduction::LastShare);
    share.or(steps).ok_or("expected a share of the run, such as 10%, or a number of steps")
}

/// What runs are ranked by.
#[derive(Args)]
pub(in crate::cli) struct Measure {
    /// What to rank by: a key of the progress lines, or eval/KEY [default: eval/return_mean, or else return]
    #[arg(long, value_name = "NAME")]
    pub metric: Option<String>,
    /// Lower is better, as it is anyway for a metric whose name ends in `loss`
    #[arg(long)]
    pub minimize: bool,
}

impl Measure {
    pub fn minimizes(&self) -> bool {
        self.minimize || self.metric.as_deref().is_some_and(metric::is_loss)
    }
}

pub(super) fn run(Arguments { runs, scoring }: Arguments, global: &Global) -> Result<()> {
    let runs = run::find_many(&global.runs_dir, &runs)?;
    let mut ranking = scoring.rank(&runs, Environments::Pooled)?;
    ranking.groups.retain(|group| !group.runs.is_empty());
    if global.json {
        return output::json(&to_json(&ranking));
    }
    output::line(table(&ranking))?;
    let shown = columns(&ranking);
    let unlabelled = ranking.groups.iter().filter(|group| group.of.label.is_none());
    let mut hidden =
        Vec::from_iter(unlabelled.take(1).flat_map(|group| group.of.differences.keys()));
    hidden
        .retain(|key| !shown.contains(&key.as_str()) && !ENVIRONMENT_KEYS.contains(&key.as_str()));
    if ranking.groups.len() > 1 && !hidden.is_empty() {
        mention_keys("differ, as `rlkit report` shows", &hidden);
    }
    Ok(())
}

pub(in crate::cli) fn to_json(ranking: &Ranking) -> Value {
    let describe = |Group { of, runs, values, estimate }: &Group| {
        let mut group = json!({
            "name": of.full_name(),
            "overrides": of.differences,
            "runs": runs,
            "values": values,
            "iqm": estimate.map(|estimate| estimate.iqm),
            "ci_low": estimate.map(|estimate| estimate.low),
            "ci_high": estimate.map(|estimate| estimate.high),
        });
        of.label.iter().for_each(|label| group["label"] = label.as_str().into());
        group
    };
    json!({"metric": ranking.metric, "groups": ranking.groups.iter().map(describe).collect::<Value>()})
}

/// The keys in the groups' names. A label says it more briefly.
fn columns(ranking: &Ranking) -> Vec<&str> {
    let mut seen = HashSet::new();
    let unlabelled = ranking.groups.iter().filter(|group| group.of.label.is_none());
    let keys = unlabelled.flat_map(|group| group.of.name.settings.keys());
    keys.map(String::as_str).filter(|key| seen.insert(*key)).collect()
}

/// With a column for each key if the terminal has room for those, and else with one for the names.
pub(in crate::cli) fn table(ranking: &Ranking) -> Table {
    let (groups, width) = (&ranking.groups, terminal::width().into());
    let with = |titles: &[&str], cells: &dyn Fn(&Group) -> Vec<String>| {
        let mut table = scores(&ranking.measure(), "runs", titles);
        for group @ Group { runs, estimate, .. } in groups {
            table.row(estimate_cells(runs.len(), *estimate).into_iter().chain(cells(group)));
        }
        table
    };
    let has_environments = groups.iter().any(|group| group.of.name.environment.is_some());
    let has_labels = groups.iter().any(|group| group.of.label.is_some());
    let keys = columns(ranking);
    let titles = [has_environments.then_some("environment"), has_labels.then_some("label")];
    let titles = Vec::from_iter(titles.into_iter().flatten().chain(keys.iter().copied()));
    let by_key = with(&titles, &|Group { of, .. }| {
        let leading = [(has_environments, &of.name.environment), (has_labels, &of.label)];
        let leading =
            leading.into_iter().filter(|(is_shown, _)| *is_shown).map(|(_, text)| text.clone());
        let value = |key: &&str| of.name.settings.get(*key).or(of.shown.get(*key)).map(spell);
        leading.chain(keys.iter().map(value)).map(Option::unwrap_or_default).collect()
    });
    match by_key.width() <= width || titles.is_empty() {
        true => by_key,
        false => with(&["group"], &|group| vec![group.of.full_name()]).wrapping(width),
    }
}

/// A table whose rows start with [`estimate_cells`].
pub(in crate::cli) fn scores(measure: &str, counted: &str, titles: &[&str]) -> Table {
    let heading = format!("{measure} (IQM)");
    let figures = [&heading, "95% interval", counted].map(|title| (title, Align::Right));
    Table::new(figures.into_iter().chain(titles.iter().map(|title| (*title, Align::Left))))
}

/// The runs' IQM, its interval, and their number.
pub(in crate::cli) fn estimate_cells(runs: usize, estimate: Option<Estimate>) -> [String; 3] {
    // One run says nothing about the spread.
    let interval =
        estimate.filter(|_| runs > 1).map(|e| format!("{} to {}", figure(e.low), figure(e.high)));
    [estimate.map(|e| figure(e.iqm)), interval, Some(runs.to_string())]
        .map(|cell| cell.unwrap_or("-".into()))
}
