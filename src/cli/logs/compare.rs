//! `rlkit logs compare`, and the table that a sweep ends with.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use crate::Result;
use crate::cli::table::{Align, Table, figure};
use crate::cli::{Global, output};
use crate::run::{self, group};
use crate::sweep::ranking::{Group, Ranking};

#[derive(Args)]
pub(super) struct Arguments {
    /// Runs or sweeps
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    measure: Measure,
}

/// What runs are ranked by.
#[derive(Args)]
pub(in crate::cli) struct Measure {
    /// Rank by the final value of this progress key, or eval/KEY [default: eval/return_mean]
    #[arg(long, value_name = "NAME")]
    pub metric: Option<String>,
    /// Lower is better, as it is anyway for a metric whose name ends in `loss`
    #[arg(long)]
    pub minimize: bool,
}

pub(super) fn run(Arguments { runs, measure }: Arguments, global: &Global) -> Result<()> {
    let runs = run::find_many(&global.runs_dir, &runs)?;
    let ranking = Ranking::of_runs(&runs, measure.metric.as_deref(), measure.minimize)?;
    if global.json { output::json(&to_json(&ranking)) } else { output::line(table(&ranking)) }
}

pub(in crate::cli) fn to_json(ranking: &Ranking) -> Value {
    let describe = |Group { overrides, runs, values, estimate }: &Group| {
        json!({
            "overrides": overrides,
            "runs": runs,
            "values": values,
            "iqm": estimate.map(|estimate| estimate.iqm),
            "ci_low": estimate.map(|estimate| estimate.low),
            "ci_high": estimate.map(|estimate| estimate.high),
        })
    };
    json!({"metric": ranking.metric, "groups": ranking.groups.iter().map(describe).collect::<Value>()})
}

pub(in crate::cli) fn table(ranking: &Ranking) -> Table {
    let mut keys: Vec<&str> = Vec::new();
    for key in ranking.groups.iter().flat_map(|group| group.overrides.keys()) {
        if !keys.contains(&key.as_str()) {
            keys.push(key);
        }
    }
    let heading = format!("{} (IQM)", ranking.metric);
    let figures =
        [("runs", Align::Right), (heading.as_str(), Align::Right), ("95% interval", Align::Right)];
    let mut table = Table::new(keys.iter().map(|key| (*key, Align::Left)).chain(figures));
    for Group { overrides, runs, estimate, .. } in &ranking.groups {
        let settings =
            keys.iter().map(|key| overrides.get(*key).map(group::spell).unwrap_or_default());
        // One run says nothing about the spread.
        let interval = estimate
            .filter(|_| runs.len() > 1)
            .map(|e| format!("{} to {}", figure(e.low), figure(e.high)));
        let figures = [Some(runs.len().to_string()), estimate.map(|e| figure(e.iqm)), interval];
        table.row(settings.chain(figures.map(|cell| cell.unwrap_or("-".into()))));
    }
    table
}
