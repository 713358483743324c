//! What must agree when a run is taken up again, and what may change.

use serde_json::{Map, Value};

use crate::algorithm::Definition;
use crate::config::{Config, Difference};
use crate::env::{Spec, is_built_in};
use crate::policy::{Model, check_fit};
use crate::run::checkpoint::{Checkpoint, Checkpoints};
use crate::{Error, Result, algorithm, run, secret, tracing};

/// The keys that may be edited in a log, since no checkpoint depends on them.
const LABELS: [&str; 4] = ["name", "log.curve", "log.tensorboard", "log.env_vars"];

pub(in crate::train) fn describe(difference: &Difference) -> String {
    let (key, [before, after]) = difference.shown();
    format!("`{key}` from {before} to {after}")
}

pub(in crate::train) fn may_change(logged: &Config, wanted: &Config, change: &Difference) -> bool {
    let key = change.key.as_str();
    let Definition { changeable, shaping, .. } = algorithm::of(logged);
    let is_changeable = changeable.iter().any(|prefix| key.starts_with(prefix))
        && !shaping.contains(&key)
        && !tracing::names_code(key);
    // A built-in environment moves to Gymnasium for its `info`, and its episodes cannot follow.
    let moves = key == "log.info" && is_built_in(logged) != is_built_in(wanted);
    // What had no name may have got one since.
    let is_named = key == "env.id" && logged.env.id.starts_with(crate::host::PREFIX);
    // A secret may have been renewed, or be missing on this machine.
    let is_secret = secret::fills_in(&secret::redact(&change.before), &change.after);
    // Data may have been moved. Its hash says whether it is the same.
    let is_stored =
        |config: &Config| config.data.source.is_some() && config.data.controller().is_none();
    let is_moved = key == "data.source" && is_stored(logged) && is_stored(wanted);
    let is_of_fading = ["data.warmup", "data.hold", "data.share"].contains(&key);
    is_changeable
        || is_moved
        || is_of_fading
        || is_named
        || is_secret
        || Config::is_adjustable(key) && !moves
}

/// The changes that a resume from `step` makes, if all of them can apply.
pub(super) fn changes(logged: &Config, wanted: &Config, step: u64) -> Result<Map<String, Value>> {
    let differences = logged.differences(wanted);
    if let Some(fixed) =
        differences.iter().find(|difference| !may_change(logged, wanted, difference))
    {
        let problem = format!("a resumed run cannot change {}", describe(fixed));
        return Err(wanted
            .refuse(&[&fixed.key], problem)
            .hint("start a new run with --rerun, or fine-tune with init_from=RUN"));
    }
    // A round of uneven size may have ended past the total.
    if wanted.total_steps() < step.min(logged.total_steps()) {
        return Err(wanted.refuse(
            &["steps"],
            format!("`steps` is {}, but the run is at step {step} already", wanted.steps),
        ));
    }
    Ok(differences.into_iter().map(|difference| (difference.key, difference.after)).collect())
}

/// Refuses a checkpoint that the run which this log describes did not write.
pub(super) fn check_checkpoint(
    overview: &run::Overview,
    logged: &Config,
    checkpoint: &Checkpoint,
) -> Result<()> {
    let mut differences = checkpoint.config.differences(logged);
    // A resume logs its changes before any checkpoint has them.
    differences.retain(|d| !LABELS.contains(&&*d.key) && !overview.changes.contains_key(&d.key));
    differences.retain(|d| !secret::fills_in(&d.before, &d.after));
    let spell = |difference: &Difference| {
        let (key, [before, after]) = difference.shown();
        format!("`{key}` is {before} there, and {after} in the log")
    };
    let stranger = checkpoint.owner.as_ref().filter(|run| run.started != overview.header.started);
    let why = match stranger {
        _ if !differences.is_empty() => Vec::from_iter(differences.iter().map(spell)).join("; "),
        Some(run) => {
            format!("it is of run {}, started {}", run.id, run.started.as_deref().unwrap_or("-"))
        }
        None => return Ok(()),
    };
    let path = Checkpoints::of(overview.run.dir()).path(checkpoint.label.step);
    Err(Error::input(format!("{} does not belong to its log: {why}", path.display()))
        .hint("undo the edit, or move that checkpoint away")
        .hint(
            "KEY=VALUE changes a run as it resumes, and init_from=FILE starts from any checkpoint",
        ))
}

/// Refuses an environment that is not the one that a run's saved episodes were played in.
pub(super) fn check_spaces(
    model @ Model { spec: saved, .. }: &Model,
    offered: &Spec,
) -> Result<()> {
    check_fit(model, offered)?;
    let facts = |spec: &Spec| {
        let whether = |holds: bool| if holds { "an" } else { "no" };
        [
            format!("{} action mask", whether(spec.masked)),
            format!("{} agent{}", spec.agents, if spec.agents == 1 { "" } else { "s" }),
            format!("the actions {:?}", spec.action),
            format!("actions of shape {:?}", spec.action_shape),
            format!("actions that start at {:?}", spec.action_start),
            format!("the action entries {:?}", spec.action_entries),
            format!("{} integer type of action", whether(spec.action_whole)),
        ]
    };
    let mut pairs = facts(saved).into_iter().zip(facts(offered));
    let Some((then, now)) = pairs.find(|(then, now)| then != now) else { return Ok(()) };
    Err(Error::input(format!("the run's environment had {then}, but this one has {now}"))
        .hint("change it back, or start a new run from this policy with init_from=RUN"))
}
