//! `--id` with a run that exists: a job that the scheduler has started again.

use std::path::Path;

use serde_json::Value;

use super::lineage::{has_other_code, has_other_data, logged_config, other_model};
use super::parent::shaping_keys;
use super::resume::checks::{describe, may_change};
use super::resume::resume;
use super::{Options, Summary};
use crate::config::{Config, Defaults, Difference, Draft, presets};
use crate::run::checkpoint::Checkpoints;
use crate::run::{LOG_FILE, Overview, Run, Status};
use crate::terminal::note;
use crate::{Error, Result, secret, yaml};

/// Refuses a run that is not the one asked for. What resumes have changed on purpose since then does
/// not count, nor does what has become of the defaults and the presets.
pub(super) fn with_log(options: &Options, dir: &Path, asked: &Config) -> Result<Summary> {
    let run = Run::in_dir(dir);
    let (overview, header) = (Overview::read(&run)?, run.first_header()?);
    let current = logged_config(&overview)?.resolve(&[""; 0])?;
    let original = Draft::from_json(&header.config, "the log")?.resolve(&[""; 0])?;
    let id = &overview.header.id;
    let is_it = |asked: &Config| {
        [&current, &original].into_iter().find_map(|config| secrets(config, asked))
    };
    let go_on = |secrets: Vec<String>| {
        let mut config = logged_config(&overview)?.resolve(&secrets)?;
        config.origin.path.clone_from(&asked.origin.path);
        // A live run is refused as such, and may hold what its environment has only one of.
        let is_live = overview.status == Status::Running && !options.force;
        if let Some(change) =
            (!is_live).then(|| other_model(&run, config.clone(), &options.source)).flatten()
        {
            return Err(Error::input(format!("run {id} exists with another config: {change}"))
                .hint("choose another --id, or go on with the old code by --resume"));
        }
        if !is_live && has_other_data(&run, config.clone()) {
            let problem =
                format!("run {id} exists with another config: its `data.source` has changed");
            return Err(Error::input(problem).hint("choose another --id"));
        }
        if !is_live && !options.source.has_factory() && has_other_code(&run, config)? {
            let problem =
                format!("run {id} exists with another config: its environment's code has changed");
            return Err(Error::input(problem)
                .hint("choose another --id, or go on under the new code with --resume")
                .hint(format!("`rlkit logs show {id} --code` has it as it was")));
        }
        resume(options, dir, &secrets)
    };
    if let Some(secrets) = is_it(asked) {
        return go_on(secrets);
    }

    let defaults = serde_json::from_value(header.code["defaults"].clone()).unwrap_or_default();
    let draft = with_its_preset(asked, &header.command, &header.code["config"]);
    let then = as_begun(draft.map_or_else(|| asked.draft(), Ok)?, &defaults, &original)?;
    if let Some(secrets) = is_it(&then) {
        if !options.quiet {
            note(format_args!("run {id} keeps the settings that it began with"));
        }
        return go_on(secrets);
    }
    then.check()?;
    let differences = current.differences(&then);
    let listed = Vec::from_iter(differences.iter().map(describe)).join(", ");
    let problem = format!("run {id} exists with another config; this one would change {listed}");
    let can_resume = differences.iter().all(|difference| may_change(&current, &then, difference));
    let other_way = if can_resume { ", or change that run with --resume" } else { "" };
    Err(Error::input(problem).hint(format!("choose another --id{other_way}")))
}

/// The same, where only its checkpoints are left. They do not say which defaults it had.
pub(super) fn without_log(options: &Options, dir: &Path, asked: &Config) -> Result<Summary> {
    if let Some(saved) = Checkpoints::of(dir).last()? {
        for defaults in [Defaults::now(&[asked.algorithm]), Defaults::default()] {
            let then = as_begun(asked.draft()?, &defaults, &saved.config)?;
            if let Some(secrets) = secrets(&saved.config, &then) {
                return resume(options, dir, &secrets);
            }
        }
    }
    let problem = format!("{} has checkpoints of another config, but no {LOG_FILE}", dir.display());
    Err(Error::input(problem).hint("choose another --id, or go on with that run by --resume"))
}

/// If `asked` is the `logged` config: `KEY=VALUE` for the secrets that it brings and this user lacks.
fn secrets(logged: &Config, asked: &Config) -> Option<Vec<String>> {
    let given = |Difference { key, before, after }| {
        secret::fills_in(&before, &after).then(|| format!("{key}={}", yaml::flow(&after)))
    };
    logged.differences(asked).into_iter().map(given).collect()
}

/// If `asked` is a preset that the run's `command` named too: its overrides on the `text` that the
/// preset had then.
fn with_its_preset(asked: &Config, command: &[String], text: &Value) -> Option<Draft> {
    let preset = asked.origin.text.as_deref()?;
    let after_flag = command.windows(2).filter(|pair| pair[0] == "--config").map(|pair| &*pair[1]);
    let mut named =
        command.iter().filter_map(|word| word.strip_prefix("--config=")).chain(after_flag);
    named.find(|name| presets::is_named(preset, name))?;
    let on =
        |text: &str| Draft::from_text(text, "the log").ok()?.with(&asked.origin.overrides).ok();
    // A program may have set fields besides.
    let is_whole = on(preset)?.unchecked().ok()?.differences(asked).is_empty();
    on(text.as_str()?).filter(|_| is_whole)
}

/// What `draft` stood for when the run with this `original` config began.
fn as_begun(draft: Draft, defaults: &Defaults, original: &Config) -> Result<Config> {
    let today = draft.clone().unchecked()?;
    let mut unwritten = defaults.superseded(&today);
    // An unwritten warm-up followed the steps that the run began with, not those it has now.
    let at_first = draft.clone().with(&[format!("steps={}", original.steps)])?.unchecked()?;
    unwritten.entry("replay.warmup").or_insert(at_first.replay.warmup.into());
    if today.init_from.is_some() {
        unwritten.extend(shaping_keys(original));
    }
    let mut config = draft.or(&unwritten)?.unchecked()?;
    // ALE's batch once clipped rewards unasked.
    if original.env.kwargs.get("reward_clipping") == Some(&true.into()) {
        config.env.kwargs.entry("reward_clipping").or_insert(true.into());
    }
    Ok(config)
}
