//! Starting a new run, unless its `--id` turns out to name an old one.

use std::path::Path;

use serde_json::{Value, json};

use super::launch::{launch, prepare};
use super::lineage::{code_change, model_change};
use super::parent::{Parent, shaping_keys};
use super::state::State;
use super::{Options, Summary, requeue};
use crate::config::{Config, Defaults};
use crate::run::checkpoint::Checkpoints;
use crate::run::{self, LOG_FILE, Logger, Run};
use crate::workers::Plan;
use crate::{Error, Result};

/// `earlier` is the run whose config this one repeats, if any.
pub(super) fn fresh(
    options: &Options,
    mut config: Config,
    earlier: Option<&Run>,
) -> Result<Summary> {
    if let Some(id) = &options.id {
        run::check_id(id)?;
        let dir = options.runs_dir.join(id);
        // Before the log is looked for: a run that starts meanwhile writes its log first.
        let has_checkpoints = Checkpoints::of(&dir).any();
        if dir.join(LOG_FILE).exists() {
            return requeue::with_log(options, &dir, &config);
        }
        if has_checkpoints {
            return requeue::without_log(options, &dir, &config);
        }
    }
    let parent = config.init_from.as_ref().map(|name| parent_of_new(options, name, earlier));
    let parent = parent.transpose().map_err(|error| at_init_from(&config, error))?;
    // A sweep has given its runs what they take from their parent.
    if let Some(parent) = parent.as_ref().filter(|_| options.parent.is_none()) {
        config = config.draft()?.or(&shaping_keys(&parent.checkpoint.config))?.unchecked()?;
    }
    config.origin.layout =
        parent.as_ref().map(|parent| parent.checkpoint.policy.model.spec.layout().into());
    config.check()?;
    let mut started = prepare(options, config, parent.as_ref().map(Parent::traced).unwrap_or_default())?;
    let plan = &*started.plan;
    let Plan { config, env_info, .. } = plan;
    let parent = parent.map(|parent| parent.fitting(plan)).transpose();
    let parent = parent.map_err(|error| at_init_from(config, error))?;
    let mut log = (Logger::builder(&config.name).runs_dir(&options.runs_dir).config(config))
        .env_vars(&config.log.env_vars)
        .tensorboard(config.log.tensorboard);
    if let Some(id) = &options.id {
        log = log.id(id);
    }
    if let Some(parent) = &parent {
        log = log.parent(&parent.id).code("parent", parent.to_json());
    }
    if let Some(text) = &config.origin.text {
        log = log.code("config", &**text);
    }
    let defaults = Defaults::now(&[config.algorithm]);
    if !defaults.is_empty() {
        log = log.code("defaults", json!(defaults));
    }
    if let Some(code) = &env_info.code {
        log = log.code("environment", code.clone());
    }
    if let Some(code) = &config.origin.evaluation_code {
        log = log.code("eval_environment", Value::clone(code));
    }
    if let Some(code) = &plan.model.traced.code {
        log = log.code("model", code.clone());
        started.warnings.extend(earlier.and_then(|run| model_change(run, code)));
    }
    started.warnings.extend(earlier.and_then(|run| code_change(run, env_info.code.as_ref())));
    let state = State::initial(&mut *started.algorithm, parent.map(|parent| parent.checkpoint))?;
    let beaten =
        || Error::input("another process has just started this run, and is still running it");
    launch(options, started, state, None, || log.start_if_new()?.ok_or_else(beaten))
}

/// A rerun starts from what the `earlier` run started from, whatever has become of its parent since.
fn parent_of_new(options: &Options, name: &str, earlier: Option<&Run>) -> Result<Parent> {
    let had_it = |run: &&Run| run.first_header().is_ok_and(|log| log.config["init_from"] == name);
    match (&options.parent, earlier.filter(had_it)) {
        (Some((id, copy)), _) => Parent::copied(id, copy),
        (_, Some(run)) => Parent::of(&options.runs_dir, run),
        _ => Parent::named(&options.runs_dir, Path::new(name)),
    }
}

fn at_init_from(config: &Config, error: Error) -> Error {
    config.locate(&["init_from"], error.at("`init_from`"))
}
