//! `rlkit env`: writes an environment to start from, and runs one by itself to debug it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, Subcommand};

use super::config::Choice;
use super::eval::coverage;
use super::train::path_word;
use super::{Global, output};
use crate::config::Config;
use crate::env::check::{Report, check};
use crate::env::compiled::{self, HEADER};
use crate::env::gym::Session;
use crate::env::{Source, is_in_process};
use crate::eval::try_environment;
use crate::terminal::{figure, grouped, note, one_line, warn};
use crate::{Error, Result, files};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a small environment that trains as it is, in Python or in C
    New {
        /// A new file, FILE.py or FILE.c
        file: PathBuf,
    },
    /// Print rlkit.h, the interface of an environment in C or in a shared library
    Header,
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
    match arguments.command {
        Command::New { file } => new(&file, global),
        Command::Header if global.json => output::json(&HEADER),
        Command::Header => output::bytes(HEADER.as_bytes()),
        Command::Check { choice, pdb } => return try_out(choice, pdb, global),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn new(file: &Path, global: &Global) -> Result<()> {
    let template = match file.extension().and_then(|end| end.to_str()) {
        Some("py") => include_str!("../../templates/env.py"),
        Some("c") => include_str!("../../templates/env.c"),
        _ => return Err(Error::input(format!("{} must end in .py or .c", file.display()))),
    };
    if file.symlink_metadata().is_ok() {
        let problem = format!("{} is there already", file.display());
        return Err(Error::input(problem).hint("choose another name"));
    }
    files::write(file, template)?;
    if global.json {
        return output::json(&serde_json::json!({"file": file.to_string_lossy()}));
    }
    output::line(format_args!("wrote {}", file.display()))?;
    let word = path_word(file);
    note(format_args!("next: rlkit env check --env {word}\n      rlkit train --env {word}"));
    Ok(())
}

fn try_out(choice: Choice, pdb: bool, global: &Global) -> Result<ExitCode> {
    let mut config = choice.resolve()?;
    config.require_env()?;
    try_environment(&mut config, &Source::default())?;

    // Ctrl+C is Python's to answer first: its traceback shows where a step is stuck.
    let interrupted = Arc::new(AtomicBool::new(false));
    if !is_in_process(&config) {
        signal_hook::flag::register_conditional_shutdown(libc::SIGINT, 130, interrupted.clone())
            .and_then(|_| signal_hook::flag::register(libc::SIGINT, interrupted.clone()))
            .map_err(Error::failed)?;
    }
    let report = check(&config, if pdb { Session::PostMortem } else { Session::Attached });
    if interrupted.load(Ordering::Relaxed) {
        report.err().into_iter().for_each(crate::terminal::note);
        return Ok(ExitCode::from(130));
    }
    let report = report?;
    report.warnings.iter().for_each(warn);
    if global.json { output::json(&report) } else { output::line(describe(&report, &config)) }?;
    Ok(ExitCode::SUCCESS)
}

fn describe(report: &Report, config: &Config) -> String {
    let repeats = match report.seed_repeats {
        true => "yes",
        false if compiled::is_named_by(&report.id) => {
            "no, so runs will not repeat or resume exactly; draw from `rlkit_reset`'s seed, not from a library's `rand`"
        }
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
                Some(true) if compiled::is_named_by(&report.id) => "would not be exact",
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
    rows.extend(report.hindsight.map(|works| {
        let untried = "no, as PPO has none; add algorithm=sac or algorithm=dqn to try it";
        ("hindsight", if config.learning().is_some() { answer(works) } else { untried.into() })
    }));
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
