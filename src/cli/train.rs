//! `rlkit train`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use serde_json::Value;

use super::config::Choice;
use super::{Global, output};
use crate::run::{self, Status};
use crate::terminal::{figure, grouped, note, shell_word, warn};
use crate::train::gain::{Gain, Sample};
use crate::train::lineage::{find_environment, logged_config};
use crate::train::{Goal, Summary, Trainer};
use crate::{Error, Result, host};

#[derive(Args)]
#[command(
    group(ArgGroup::new("what").required(true).multiple(true).args(["config", "env", "overrides", "resume", "rerun"])),
    after_help = "Examples:\n  rlkit train --config pendulum.yaml\n  \
                  rlkit train --env CartPole-v1 steps=2e5 ppo.lr=3e-4\n  \
                  rlkit train --resume latest steps=2e6"
)]
pub(super) struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Go on with a stopped run, exactly where it stopped
    #[arg(long, value_name = "RUN", conflicts_with_all = ["config", "env", "rerun", "id"])]
    resume: Option<PathBuf>,
    /// Start a new run from an earlier run's config
    #[arg(long, value_name = "RUN", conflicts_with_all = ["config", "env"])]
    rerun: Option<PathBuf>,
    /// Name the run. The same command again resumes it, or does nothing if it has finished
    #[arg(long, value_name = "NAME")]
    id: Option<String>,
    /// Run the workers on your Ray cluster: `auto`, or HOST:PORT
    #[arg(long, value_name = "ADDRESS")]
    ray: Option<String>,
    /// Write each worker's phases to trace.json, for Perfetto or chrome://tracing
    #[arg(long)]
    trace: bool,
    /// Resume even though the run may be alive on another host
    #[arg(long)]
    force: bool,
    /// From a sweep: the run that `init_from` stood for when the sweep began
    #[arg(long, hide = true, requires = "parent_copy")]
    parent: Option<String>,
    /// The sweep's copy of that run's checkpoint
    #[arg(long, hide = true, requires = "parent")]
    parent_copy: Option<PathBuf>,
    /// From `tune`: evaluate and stop at this step
    #[arg(long, hide = true)]
    pause: Option<u64>,
    /// From a sweep that works for Python: stdin has what that has sent
    #[arg(long, hide = true)]
    relayed: bool,
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    if arguments.relayed { host::connect() } else { crate::sweep::stop_with_sweep() }?;
    let Arguments {
        choice, resume, rerun, id, ray, trace, force, parent, parent_copy, pause, ..
    } = arguments;
    let goal = match (resume, rerun) {
        (Some(run), _) => Goal::Resume(run, choice.overrides()),
        (_, Some(name)) => {
            let run = run::find(&global.runs_dir, name)?;
            let overview = run::Overview::read(&run)?;
            let mut config = logged_config(&overview)?.resolve(&choice.overrides())?;
            find_environment(&run, &mut config);
            let overridden = logged_config(&overview)?.resolve(&[""; 0])?.differences(&config);
            let stands = |change: &String| {
                !overridden
                    .iter()
                    .any(|difference| change.starts_with(&format!("{}:", difference.key)))
            };
            for change in overview.describe_changes().into_iter().filter(stands) {
                warn(format_args!("that run had {change}; this one starts with the latter"));
            }
            Goal::New(Box::new(config), Some(run))
        }
        _ => Goal::New(Box::new(choice.unchecked()?), None),
    };
    let mut trainer = Trainer::with_goal(goal).runs_dir(&global.runs_dir);
    let options = &mut trainer.options;
    (options.id, options.ray, options.trace, options.force) = (id, ray, trace, force);
    (options.parent, options.pause) = (parent.zip(parent_copy), pause);
    let Some(host) = host::listening() else { return report(trainer.attempt()?, global) };
    options.quiet = host.quiet;
    let summary = trainer.attempt()?;
    if !host.quiet {
        note(describe(&summary));
    }
    // Python says how to go on, in its own words.
    let mut value = to_json(&summary)?;
    value["saved"] = summary.saved.into();
    output::json(&value).map(|()| ExitCode::SUCCESS)
}

fn to_json(summary: &Summary) -> Result<Value> {
    let mut value = serde_json::to_value(summary).map_err(Error::failed)?;
    if let Some(error) = &summary.error {
        value["error"] = error.to_string().into();
    }
    Ok(value)
}

fn report(summary: Summary, global: &Global) -> Result<ExitCode> {
    // A folder that was moved or copied no longer goes by the id in its log.
    let run = match summary.dir == global.runs_dir.join(&summary.id) {
        true => naming(&summary.id, &global.runs_dir),
        false => path_word(&summary.dir),
    };
    let resume = match summary.saved {
        Some(step) => format!(
            "the run is saved up to step {step}; continue with `rlkit train --resume {run}`"
        ),
        None => {
            format!("no checkpoint could be written; start over with `rlkit train --resume {run}`")
        }
    };
    let printed = match global.json {
        true => output::json(&to_json(&summary)?),
        false => output::line(describe(&summary)),
    };
    if let Some(error) = summary.error {
        // Before the first round has ended there is nothing to go on from, and the config or the
        // environment is the likely cause.
        return Err(if summary.saved == Some(0) { error } else { error.hint(resume) });
    }
    if let Some(signal) = summary.signal.filter(|_| summary.status == Status::Interrupted) {
        // After a hangup there is no terminal to print to, which changes nothing about the run.
        note(resume);
        return Ok(ExitCode::from(128 + signal as u8));
    }
    let env = if summary.lacks_env { " --env ID" } else { "" };
    note(format_args!("next: rlkit eval {run}{env}\n      rlkit logs show {run}"));
    printed.map(|()| ExitCode::SUCCESS)
}

/// The words that name this run in a command typed into the same shell.
pub(super) fn naming(id: &str, runs_dir: &Path) -> String {
    match runs_dir == run::default_runs_dir() {
        true => shell_word(id),
        false => format!("{} --runs-dir {}", shell_word(id), path_word(runs_dir)),
    }
}

/// A path as a word that is not taken for a flag.
pub(super) fn path_word(path: &Path) -> String {
    match path.as_os_str().as_encoded_bytes() {
        [b'-', ..] => shell_word(Path::new(".").join(path)),
        _ => shell_word(path),
    }
}

fn describe(summary: &Summary) -> String {
    let Summary { status, steps, seconds, dir, .. } = summary;
    let mut text =
        format!("{status}: {} steps in {seconds:.2} s, in {}", grouped(*steps), dir.display());
    if let Some(evaluation) = &summary.evaluation {
        text += &format!("\n{}", super::eval::describe(evaluation));
    }
    if let Some(gain) = summary.gain.filter(|_| *status == Status::Finished) {
        text += &format!("\n{}", describe_gain(gain));
    }
    text
}

fn describe_gain(Gain { first, last, margin }: Gain) -> String {
    let spell = |which: &str, Sample { episodes, return_mean, .. }| match episodes {
        1 => format!("{} ({which} episode)", figure(return_mean)),
        _ => format!("{} ({which} {} episodes)", figure(return_mean), grouped(episodes)),
    };
    let began = format!("training began with a return of {}", spell("first", first));
    let Some(last) = last else { return format!("{began}; too few followed to show a gain") };
    let gain = last.return_mean - first.return_mean;
    let verdict = match margin {
        Some(margin) if gain > margin => String::new(),
        None if gain > 0.0 => "\nthose are too few to tell a gain from chance".into(),
        None => "\nit ended no better than it began, but those are few to go by".into(),
        Some(margin) if gain > 0.0 => format!(
            "\nthat gain may be chance, which can make a difference of {} between so few episodes",
            figure(margin)
        ),
        Some(0.0) if [first.return_mean, gain] == [0.0; 2] => {
            "\nit ended no better than it began: either no reward was found, or they cancel out, \
             as between the two sides of a game"
                .into()
        }
        Some(_) => "\nit ended no better than it began".into(),
    };
    format!("{began} and ended with {}{verdict}", spell("last", last))
}
