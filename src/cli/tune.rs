//! `rlkit tune`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use serde_json::json;

use super::config::Choice;
use super::logs::compare::{self, Measure, estimate_cells};
use super::sweep::{Spread, announce, for_people, say_how_to_go_on};
use super::table::{Align, Table};
use super::train::{naming, path_word};
use super::{Global, output};
use crate::math::interval;
use crate::run::Status;
use crate::run::settings::spell;
use crate::sweep::tune::{Budget, Findings, Plan, Request, Search, Tested};
use crate::terminal::{figure, grouped, warn};
use crate::{Error, Result, config, files, host};

#[derive(Args)]
#[command(
    group(ArgGroup::new("what").required(true).multiple(true).args(["config", "env", "overrides", "resume"])),
    group(ArgGroup::new("budget").required(true).multiple(true).args(["trials", "time", "resume"])),
    after_help = "A key that is set by KEY=VALUE is not searched, unless --search names it.\n\n\
                  Examples:\n  rlkit tune --env Pendulum-v1 steps=5e4 --trials 60 -o best.yaml\n  \
                  rlkit tune --env my_env.py:Maze steps=2e5 --time 10m\n  \
                  rlkit tune --config cartpole.yaml --trials 20 --only --search ppo.lr=1e-4..1e-2:log"
)]
pub(super) struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Add a key to the algorithm's search space, or give it other values: KEY=LOW..HIGH,
    /// KEY=LOW..HIGH:log or KEY=A,B,C
    #[arg(long, value_name = "KEY=VALUES")]
    search: Vec<String>,
    /// Search only the keys of --search
    #[arg(long, requires = "search")]
    only: bool,
    /// How many settings to try. The first is your config as it is
    #[arg(long, value_name = "N", value_parser = trials)]
    trials: Option<usize>,
    /// Aim to end after this long, such as 90s, 10m or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    time: Option<f64>,
    /// How many fresh seeds the reported figures come from
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    seeds: u16,
    /// Write the best config here too, besides the search's folder
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    measure: Measure,
    /// Name the search. The same command again resumes it, or only reports if it has finished
    #[arg(long, value_name = "NAME")]
    id: Option<String>,
    /// Go on with a stopped search; a larger --trials or --time extends it
    #[arg(
        long,
        value_name = "SEARCH",
        conflicts_with_all = ["config", "env", "seed", "overrides", "search", "seeds", "metric", "minimize", "id"]
    )]
    resume: Option<PathBuf>,
    #[command(flatten)]
    spread: Spread,
}

fn trials(text: &str) -> Result<usize, &'static str> {
    let count = config::count(text).and_then(|count| NonZeroUsize::new(count as usize));
    count.map(usize::from).ok_or("expected a whole number from 1")
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    // To the library, `10M` is months.
    let seconds = humantime::parse_duration(&text.to_lowercase()).map(|time| time.as_secs_f64());
    seconds
        .ok()
        .filter(|&seconds| seconds > 0.0)
        .ok_or("expected a time above zero with its unit, such as 90s, 10m or 1h30m")
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    let Arguments {
        choice,
        search,
        only,
        trials,
        time,
        seeds,
        output,
        measure,
        id,
        resume,
        spread,
    } = arguments;
    if let Some(folder) = output.as_ref().filter(|path| path.is_dir()) {
        return Err(Error::input(format!("-o needs a file, and {} is a folder", folder.display())));
    }
    let (budget, output) = (Budget::new(trials, time)?, output.as_deref());
    let cluster = spread.cluster()?;
    let mut search = match resume {
        Some(name) => {
            let budget = (trials.is_some() || time.is_some()).then_some(budget);
            Search::resume(&global.runs_dir, &name, budget, output)?
        }
        None => {
            let (overrides, minimize, seeds) = (choice.overrides(), measure.minimize, seeds.into());
            let (config, metric) = (choice.config, measure.metric);
            let request =
                Request { config, overrides, search, only, budget, seeds, metric, minimize };
            Search::start(&global.runs_dir, id.as_deref(), request, output)?
        }
    };
    let Plan { id, space, .. } = &search.plan;
    let resources = spread.resources(cluster.map(|cpus| search.plan.room_on_cluster(cpus)));
    host::routine(format_args!("search {id}: up to {} at a time, over", resources.jobs));
    space.iter().for_each(|dimension| host::routine(format_args!("  {dimension}")));
    announce(&search.dir);
    search.plan.unfair_ranking().into_iter().for_each(warn);
    let signal = search.train(&resources)?;
    report(&search, signal, global)
}

fn report(search: &Search, signal: Option<i32>, global: &Global) -> Result<ExitCode> {
    let findings = search.findings(signal.is_none());
    let (plan, Findings { best, baseline, .. }) = (&search.plan, &findings);
    let written = best.as_ref().map(|best| search.write(best, baseline.as_ref())).transpose()?;
    let picture = best.as_ref().and_then(|_| search.draw(&findings).map_err(warn).ok());
    let copied = written.as_ref().zip(plan.output.as_ref()).map(|((_, text), path)| {
        files::write(path, text).map(|written| (Path::new(path), written))
    });
    let config = match &copied {
        Some(Ok((path, _))) => Some(*path),
        _ => written.as_ref().map(|(path, _)| path.as_path()),
    };
    if global.json {
        let status = match (signal, best) {
            (Some(_), _) => Status::Interrupted,
            (None, Some(_)) => Status::Finished,
            (None, None) => Status::Failed,
        };
        let mut result = json!({
            "id": plan.id,
            "dir": search.dir.to_string_lossy(),
            "status": status,
            "metric": plan.metric,
            "space": Vec::from_iter(plan.space.iter().map(ToString::to_string)),
            "config": config.map(Path::to_string_lossy),
            "figure": picture.as_ref().map(|path| path.to_string_lossy()),
        });
        for (key, value) in json!(findings).as_object().into_iter().flatten() {
            result[key] = value.clone();
        }
        output::json(&result)?;
    }
    best.iter().try_for_each(|best| for_people(describe(search, &findings, best), global))?;

    let resume =
        format!("`rlkit tune --resume {}`", naming(&plan.id, files::folder_of(&search.dir)));
    if let Some(signal) = signal {
        say_how_to_go_on(format_args!("the search is saved; continue with {resume}"));
        return Ok(ExitCode::from(128 + signal as u8));
    }
    let Some(config) = config else {
        let of_trials = findings.trials.iter().find_map(|trial| trial.error.as_deref());
        let error = match findings.failed.last().map(|failure| &failure.error) {
            Some(error) => format!("the best trial failed on every fresh seed: {error}"),
            None => format!("no trial finished: {}", of_trials.unwrap_or_default()),
        };
        return Err(
            Error::failed(error).hint(format!("once the cause is mended, go on with {resume}"))
        );
    };
    picture.inspect(|path| host::routine(format_args!("drew {}", path.display())));
    let copied = copied
        .transpose()
        .map_err(|error| error.hint(format!("the config is in {}", config.display())))?;
    copied.inspect(|(path, written)| drop(super::files::report(path, written)));
    match clear_gain(&findings, plan.minimize) {
        Some(..0.0) => host::routine(format_args!("wrote {}", config.display())),
        _ => say_how_to_go_on(format_args!("next: rlkit train --config {}", path_word(config))),
    }
    Ok(ExitCode::SUCCESS)
}

/// How much better the winner is than the user's config, or how much worse, if the interval of their
/// differences seed by seed leaves out zero.
fn clear_gain(Findings { best, baseline, .. }: &Findings, minimize: bool) -> Option<f64> {
    let (tuned, untuned) = (best.as_ref()?, baseline.as_ref()?);
    let difference = |(seed, value): (&u64, &f64)| {
        Some(value - untuned.values[untuned.seeds.iter().position(|other| other == seed)?])
    };
    let differences = Vec::from_iter(tuned.seeds.iter().zip(&tuned.values).filter_map(difference));
    let paired = interval::estimate(&differences).filter(|_| differences.len() > 1)?;
    let rise = tuned.estimate.iqm - untuned.estimate.iqm;
    let is_clear = if rise > 0.0 { paired.low > 0.0 } else { paired.high < 0.0 };
    is_clear.then_some(if minimize { -rise } else { rise })
}

fn describe(search: &Search, findings: &Findings, best: &Tested) -> String {
    let Findings { trials, baseline, failed, steps, steps_per_run, seconds, .. } = findings;
    let count = |status: &str| trials.iter().filter(|trial| trial.status == status).count();
    let mut text = format!(
        "{} trials: {} finished, {} stopped early, {} failed\n{} steps in all, as for {:.0} whole runs, in {seconds:.1} s\n\n",
        trials.len(),
        count("finished"),
        count("stopped"),
        count("failed"),
        grouped(*steps),
        *steps as f64 / *steps_per_run as f64,
    );
    if best.trial > 0 {
        let mut changes =
            Table::new([("key", Align::Left), ("yours", Align::Left), ("tuned", Align::Left)]);
        for (key, before, after) in search.changes(best) {
            changes.row([key, &spell(&before), &spell(after)]);
        }
        text += &format!("{changes}\n\n");
    }
    let mut scores = compare::scores(&search.plan.metric, "fresh seeds", &["config"]);
    let tuned = Some(best)
        .filter(|best| best.trial > 0)
        .map(|best| (format!("tuned (trial {})", best.trial), best));
    for (name, tested) in
        tuned.into_iter().chain(baseline.iter().map(|untuned| ("yours".into(), untuned)))
    {
        scores.row(
            estimate_cells(tested.values.len(), Some(tested.estimate)).into_iter().chain([name]),
        );
    }
    text += &scores.to_string();
    text += &match (baseline, clear_gain(findings, search.plan.minimize)) {
        _ if best.trial == 0 => "\n\nno trial did better than your config".into(),
        (None, _) => "\n\nyour own config failed".into(),
        (_, None) => "\n\nthese seeds show no clear gain over your config".to_owned(),
        (_, Some(gain)) if gain > 0.0 => format!("\n\ntuning gained {}", figure(gain)),
        (_, Some(gain)) => {
            format!("\n\nthe tuned config did worse by {}, so keep yours", figure(-gain))
        }
    };
    if !failed.is_empty() {
        text += &format!("\n{} runs on fresh seeds failed, and are left out", failed.len());
    }
    text
}
