//! `rlkit env check`: runs one environment by itself, to debug it before training on it.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, Subcommand};

use super::config::Choice;
use super::eval::coverage;
use super::{Global, output};
use crate::env::Source;
use crate::env::check::{Report, check};
use crate::env::gym::Session;
use crate::eval::try_environment;
use crate::terminal::{figure, grouped, one_line, warn};
use crate::{Error, Result};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run one environment with random actions, with the terminal attached and no timeout
    Check {
        #[command(flatten)]
        choice: Choice,
        /// Open Python's debugger where the environment raises an exception
        #[arg(long)]
        pdb: bool,
    },
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    let Command::Check { choice, pdb } = arguments.command;
    let mut config = choice.resolve()?;
    config.require_env()?;
    try_environment(&mut config, &Source::default())?;

    // Ctrl+C is Python's to answer first: its traceback shows where a step is stuck.
    let interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_shutdown(libc::SIGINT, 130, interrupted.clone())
        .and_then(|_| signal_hook::flag::register(libc::SIGINT, interrupted.clone()))
        .map_err(Error::failed)?;
    let report = check(&config, if pdb { Session::PostMortem } else { Session::Attached });
    if interrupted.load(Ordering::Relaxed) {
        report.err().into_iter().for_each(crate::terminal::note);
        return Ok(ExitCode::from(130));
    }
    let report = report?;
    report.warnings.iter().for_each(warn);
    if global.json { output::json(&report) } else { output::line(describe(&report)) }?;
    Ok(ExitCode::SUCCESS)
}

fn describe(report: &Report) -> String {
    let repeats = match report.seed_repeats {
        true => "yes",
        false => "no, so runs will not repeat or resume exactly; draw from `self.np_random`",
    };
    let random = match (report.return_mean, report.length_mean) {
        (Some(mean), Some(length)) => {
            let [mean, length] = [mean, length].map(figure);
            format!("{mean} over {} episodes of {length} steps", report.episodes)
        }
        _ => "unknown: no episode ended; `env.kwargs.max_episode_steps` sets a limit".into(),
    };
    let answer = |holds: bool| if holds { "yes" } else { "no" }.into();
    let mut rows = vec![
        ("environment", report.id.clone()),
        ("runs in", report.runs_in.clone()),
        ("observations", report.observation_space.clone()),
        ("policy input", report.policy_input.clone()),
        ("actions", report.action_space.clone()),
        ("action mask", answer(report.masked)),
        ("within space", answer(report.within_space)),
        ("seed repeats", repeats.into()),
        (
            "copies",
            match report.copies_interfere {
                Some(true) => "interfere",
                Some(false) => "independent",
                None => "unknown",
            }
            .into(),
        ),
        (
            "a resume",
            match report.carries_state {
                Some(true) => "would lose state that outlasts an episode",
                Some(false) => "loses nothing",
                None => "unknown",
            }
            .into(),
        ),
        ("speed", format!("{} steps/s", grouped(report.steps_per_second as u64))),
        ("random return", random),
    ];
    if let Some(mode) = &report.autoreset {
        let when = match mode.as_str() {
            "nextstep" => "on the step after its end",
            "samestep" => "in the step of its end",
            "disabled" => "when rlkit resets it",
            _ => "in a way that only an episode's end can show",
        };
        rows.insert(2, ("batch", format!("an episode is followed by the next {when}")));
    }
    if report.agents > 1 {
        rows.insert(2, ("agents", format!("up to {}, with one policy", report.agents)));
    }
    rows.extend(report.info.iter().map(|(key, mean)| match mean {
        Some(mean) => (
            "info",
            format!(
                "{key}: {}{}",
                figure(*mean),
                coverage(report.info_episodes[key], report.episodes)
            ),
        ),
        None => ("info", format!("{key}: never reported; check its spelling in `log.info`")),
    }));
    let row = |(name, value): &(&str, String)| format!("{name:<15}{}", one_line(value));
    rows.iter().map(row).collect::<Vec<_>>().join("\n")
}
