//! `rlkit logs compare`, and the table that a sweep ends with.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use crate::cli::table::{Align, Table};
use crate::cli::{Global, output};
use crate::math::interval::Estimate;
use crate::run::{self, group};
use crate::sweep::ranking::{Group, Ranking};
use crate::sweep::{Reduction, metric};
use crate::terminal::{figure, grouped, warn};
use crate::{Result, config, yaml};

#[derive(Args)]
pub(super) struct Arguments {
    /// Runs, sweeps or searches
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    measure: Measure,
    /// Rank by the mean over each run's end, such as 10% or 5e4 steps, rather than by its last value
    #[arg(long, value_name = "SHARE|STEPS", value_parser = window)]
    window: Option<Reduction>,
    /// Rank by the area under each run's curve, divided by its steps
    #[arg(long, conflicts_with = "window")]
    auc: bool,
    /// A group's name; repeat it for each group in the order of the runs given, not of the ranking, or for each run. Equal labels merge
    #[arg(long)]
    label: Vec<String>,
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

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<()> {
    let Arguments { runs, measure: Measure { metric, minimize }, window, auc, label } = arguments;
    let runs = run::find_many(&global.runs_dir, &runs)?;
    let reduction = window.unwrap_or(if auc { Reduction::Area } else { Reduction::Last });
    let ranking = Ranking::of_runs(&runs, metric.as_deref(), minimize, reduction, &label)?;
    if !label.is_empty() && ranking.groups.iter().any(|group| group.label.is_none()) {
        warn("some groups have no label; give one --label for each");
    }
    if global.json { output::json(&to_json(&ranking)) } else { output::line(table(&ranking)) }
}

pub(in crate::cli) fn to_json(ranking: &Ranking) -> Value {
    let describe = |Group { label, overrides, runs, values, estimate }: &Group| {
        let mut group = json!({
            "overrides": overrides,
            "runs": runs,
            "values": values,
            "iqm": estimate.map(|estimate| estimate.iqm),
            "ci_low": estimate.map(|estimate| estimate.low),
            "ci_high": estimate.map(|estimate| estimate.high),
        });
        label.iter().for_each(|label| group["label"] = label.as_str().into());
        group
    };
    json!({"metric": ranking.metric, "groups": ranking.groups.iter().map(describe).collect::<Value>()})
}

pub(in crate::cli) fn table(ranking: &Ranking) -> Table {
    let mut keys: Vec<&str> = Vec::new();
    // A label says it more briefly.
    let unlabelled = ranking.groups.iter().filter(|group| group.label.is_none());
    for key in unlabelled.flat_map(|group| group.overrides.keys()) {
        if !keys.contains(&key.as_str()) {
            keys.push(key);
        }
    }
    let over = match ranking.reduction {
        Reduction::Last => String::new(),
        Reduction::LastShare(share) => format!(", last {}%", (share * 1e8).round() / 1e6),
        Reduction::LastSteps(steps) => format!(", last {} steps", grouped(steps)),
        Reduction::Area => ", area per step".into(),
    };
    let heading = format!("{}{over} (IQM)", ranking.metric);
    let has_labels = ranking.groups.iter().any(|group| group.label.is_some());
    let names = has_labels.then_some("label").into_iter().chain(keys.iter().copied());
    let figures = ["runs", &heading, "95% interval"].map(|title| (title, Align::Right));
    let mut table = Table::new(names.map(|name| (name, Align::Left)).chain(figures));
    for Group { label, overrides, runs, estimate, .. } in &ranking.groups {
        let label = has_labels.then(|| label.clone().unwrap_or_default());
        let settings =
            keys.iter().map(|key| overrides.get(*key).map(group::spell).unwrap_or_default());
        table.row(label.into_iter().chain(settings).chain(estimate_cells(runs.len(), *estimate)));
    }
    table
}

/// The number of runs, their IQM and its interval.
pub(in crate::cli) fn estimate_cells(runs: usize, estimate: Option<Estimate>) -> [String; 3] {
    // One run says nothing about the spread.
    let interval =
        estimate.filter(|_| runs > 1).map(|e| format!("{} to {}", figure(e.low), figure(e.high)));
    [Some(runs.to_string()), estimate.map(|e| figure(e.iqm)), interval]
        .map(|cell| cell.unwrap_or("-".into()))
}
