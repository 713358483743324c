//! `rlkit sweep`.

use std::fmt::Display;
use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use serde_json::json;

use super::config::Choice;
use super::logs::compare::{self, Measure};
use super::train::naming;
use super::{Global, output};
use crate::run::Status;
use crate::sweep::{Failure, Request, Resources, Sweep};
use crate::terminal::{note, warn};
use crate::{Error, Result, host};

#[derive(Args)]
#[command(
    group(ArgGroup::new("what").required(true).multiple(true).args(["config", "env", "overrides", "resume"])),
    after_help = "Examples:\n  rlkit sweep --config pendulum.yaml --seeds 10\n  \
                  rlkit sweep --config cartpole.yaml --seeds 5 --vary ppo.lr=3e-4,1e-3 --vary 'model.hidden=[32],[64,64]'"
)]
pub(super) struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// How many seeds each point of the grid gets, counting up from the config's `seed`; needed unless --resume
    #[arg(long, value_name = "N", required_unless_present = "resume")]
    seeds: Option<NonZeroUsize>,
    /// A key and the values to try; repeat it for a grid
    #[arg(long, value_name = "KEY=A,B,C")]
    vary: Vec<String>,
    #[command(flatten)]
    measure: Measure,
    /// Name the sweep. The same command again resumes it, or only reports if it has finished
    #[arg(long, value_name = "NAME")]
    id: Option<String>,
    /// Go on with a stopped sweep, and try its failed runs again
    #[arg(long, value_name = "SWEEP", conflicts_with_all = ["config", "env", "seeds", "vary", "id"])]
    resume: Option<PathBuf>,
    #[command(flatten)]
    spread: Spread,
    /// Resume runs even though they may be alive on another host
    #[arg(long)]
    force: bool,
}

/// Where many runs go.
#[derive(Args)]
pub(super) struct Spread {
    /// Spread the runs over your Ray cluster: `auto`, or HOST:PORT
    #[arg(long, value_name = "ADDRESS")]
    ray: Option<String>,
    /// How many runs go at once [default: one for each core, or as many as the cluster holds]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Spread {
    /// Its CPUs.
    pub fn cluster(&self) -> Result<Option<usize>> {
        self.ray.as_deref().map(crate::workers::ray::capacity).transpose()
    }

    /// `room` is how many runs the cluster holds.
    pub fn resources(self, room: Option<usize>) -> Resources {
        let cores = crate::parallel::cores();
        let flags = self.ray.iter().map(|address| format!("--ray={address}")).collect();
        Resources { jobs: self.jobs.map(usize::from).or(room).unwrap_or(cores), cores, flags }
    }
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    let Arguments { choice, seeds, vary, measure, id, resume, spread, force } = arguments;
    let (minimize, metric) = (measure.minimizes(), measure.metric);
    let cluster = spread.cluster()?;
    let sweep = match resume {
        Some(name) => {
            let mut sweep =
                Sweep::resume(&global.runs_dir, &name, &choice.overrides(), metric.as_deref())?;
            sweep.plan.minimize = minimize || metric.is_none() && sweep.plan.minimize;
            sweep.plan.metric = metric.unwrap_or(sweep.plan.metric);
            sweep
        }
        None => {
            let overrides = choice.overrides();
            let seeds = seeds.map_or(1, usize::from);
            let request =
                Request { config: choice.config, overrides, vary, seeds, metric, minimize };
            Sweep::start(&global.runs_dir, id.as_deref(), request)?
        }
    };
    let room = cluster.map(|cpus| sweep.plan.room_on_cluster(cpus)).transpose()?;
    let mut resources = spread.resources(room);
    resources.flags.extend(force.then(|| "--force".into()));
    let total = sweep.plan.runs.len();
    host::routine(format_args!(
        "sweep {}: {total} run{}, {} at a time",
        sweep.plan.id,
        if total == 1 { "" } else { "s" },
        resources.jobs.min(total)
    ));
    announce(&sweep.dir);
    sweep.plan.unfair_ranking().into_iter().for_each(warn);
    let outcome = sweep.train(&resources)?;
    report(&sweep, &outcome.failures, outcome.signal, global)
}

/// Tells Python where the study is, and anyone else how to follow it.
pub(super) fn announce(dir: &Path) {
    host::tell(json!({"began": {"dir": dir.to_string_lossy()}}));
    if host::get().is_none() && std::io::stderr().is_terminal() {
        let id = dir.file_name().unwrap_or_default().to_string_lossy();
        note(format_args!(
            "`rlkit watch {}` shows it live",
            naming(&id, crate::files::folder_of(dir))
        ));
    }
}

/// Prints a study's result, which Python takes as JSON, but shows too.
pub(super) fn for_people(text: impl Display, global: &Global) -> Result<()> {
    host::get().into_iter().for_each(|_| host::routine(&text));
    if global.json { Ok(()) } else { output::line(text) }
}

/// Python says that in its own words.
pub(super) fn say_how_to_go_on(text: impl Display) {
    if host::get().is_none() {
        note(text);
    }
}

fn report(
    sweep: &Sweep,
    failures: &[Failure],
    signal: Option<i32>,
    global: &Global,
) -> Result<ExitCode> {
    let ranking = sweep.ranking()?;
    let figure = signal.is_none().then(|| sweep.draw().map_err(warn).ok()?).flatten();
    let status = match (signal, failures) {
        (Some(_), _) => Status::Interrupted,
        (None, []) => Status::Finished,
        _ => Status::Failed,
    };
    let printed = if global.json {
        let mut result = compare::to_json(&ranking);
        (result["id"], result["status"]) = (json!(sweep.plan.id), json!(status));
        result["dir"] = sweep.dir.to_string_lossy().into();
        result["figure"] = figure.as_ref().map(|path| path.to_string_lossy()).into();
        result["failed"] = json!(failures);
        output::json(&result)
    } else {
        Ok(())
    };
    let has_scores = ranking.groups.iter().any(|group| !group.runs.is_empty());
    let printed = if has_scores {
        printed.and(for_people(compare::table(&ranking), global))
    } else {
        printed
    };
    figure.inspect(|path| host::routine(format_args!("drew {}", path.display())));

    let resume = format!(
        "`rlkit sweep --resume {}`",
        naming(&sweep.plan.id, crate::files::folder_of(&sweep.dir))
    );
    if let Some(signal) = signal {
        say_how_to_go_on(format_args!("the sweep is saved; continue with {resume}"));
        return Ok(ExitCode::from(128 + signal as u8));
    }
    let total = sweep.plan.runs.len();
    match failures {
        [] => printed.map(|()| ExitCode::SUCCESS),
        [first, ..] if failures.iter().filter(|failure| failure.refused).count() == total => {
            Err(Error::input(format!("no run could start: {}", first.error)))
        }
        _ => Err(Error::failed(format!("{} of {total} runs failed", failures.len())).hint(
            match failures.iter().all(|failure| failure.refused) {
                true => "they were refused as bad input, for the reasons above".into(),
                false => format!("{resume} tries them again"),
            },
        )),
    }
}
