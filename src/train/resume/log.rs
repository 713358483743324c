//! Bringing the log and the restored state into agreement.

use std::path::Path;

use serde_json::{Map, Value};

use crate::Result;
use crate::run::checkpoint::{Checkpoints, Which};
use crate::run::{self, LOG_FILE, Log, Logger, Overview};
use crate::terminal::warn;
use crate::train::lineage::code_warning;
use crate::train::state::State;
use crate::train::{Options, evaluation};
use crate::workers::Plan;

/// Gives a folder that has lost its log a new one, with what its last checkpoint knows.
pub(super) fn replace_log(dir: &Path) -> Result<()> {
    let last = Checkpoints::of(dir).load(Which::Last)?;
    let (config, step) = (&last.config, last.label.step);
    let log = Logger::builder(&config.name).config(config).env_vars(&config.log.env_vars);
    let Some(mut log) = log.start_in_place(dir, last.owner.as_ref())? else { return Ok(()) };
    let message = format!("{} had no {LOG_FILE}; the new one starts at step {step}", dir.display());
    warn(&message);
    log.warning(step, &message)?;
    log.interrupted(step)
}

/// What the log says of the step that the run resumes at.
#[derive(Default)]
pub(super) struct LogFindings<'a> {
    pub code_warning: Option<String>,
    /// The environment's code, unless it is the last that the log has.
    pub new_code: Option<&'a Value>,
    /// That step, if the evaluation that is due there is in the log and still holds.
    pub logged_evaluation: Option<u64>,
}

/// Reads the log, if anything depends on it, and drops from `state` the metrics that it has already.
pub(super) fn compare_with_log<'a>(
    options: &Options,
    overview: &Overview,
    plan: &'a Plan,
    changes: &Map<String, Value>,
    step: u64,
    state: &mut State,
) -> Result<LogFindings<'a>> {
    let mut findings = LogFindings::default();
    let code = plan.env_info.code.as_ref();
    let is_due = evaluation::is_due(&plan.config, state, options.pause);
    if code.is_none() && !is_due && state.record.unlogged.is_none() {
        return Ok(findings);
    }
    let log = Log::read(&overview.run)?;
    // A run that was stopped in good order, unlike one that was killed, logged them as it ended.
    if state.record.unlogged.is_some() && has_event(&log, "progress", step)? {
        state.record.unlogged = None;
    }
    if let Some(code) = code {
        findings.code_warning = code_warning(code, &log);
        let latest = log.overview.environment_hashes().last();
        findings.new_code =
            latest.is_none_or(|hash| !run::code::is_same(hash, code)).then_some(code);
    }
    // A kill can come between logging an evaluation and saving the state that has had it.
    let is_scored_anew =
        ["eval.episodes", "eval.env", "log.info"].iter().any(|key| changes.contains_key(*key));
    if is_due && findings.new_code.is_none() && !is_scored_anew {
        findings.logged_evaluation = has_event(&log, "eval", step)?.then_some(step);
    }
    Ok(findings)
}

fn has_event(log: &Log, name: &str, step: u64) -> Result<bool> {
    let mut found = false;
    log.events_named(name, |event| {
        found |= event.step() == Some(step);
        Ok(())
    })?;
    Ok(found)
}
