//! Starting a new run, unless its `--id` turns out to name an old one.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::launch::{launch, prepare};
use super::lineage::{code_change, data_change, model_change};
use super::parent::{Parent, shaping_keys};
use super::state::State;
use super::{Options, Summary, requeue};
use crate::algorithm::Started;
use crate::config::{Config, Defaults};
use crate::policy::{Policy, Traced};
use crate::run::checkpoint::Checkpoints;
use crate::run::checkpoint::store::Keeper;
use crate::run::{self, LOG_FILE, Logger, LoggerBuilder, Run};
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
    let mut started =
        prepare(options, config, parent.as_ref().map(Parent::traced).unwrap_or_default(), None)?;
    let plan = &*started.plan;
    let Plan { config, env_info, .. } = plan;
    let parent = parent.map(|parent| parent.fitting(plan)).transpose();
    let parent = parent.map_err(|error| at_init_from(config, error))?;
    let mut log = new_log(options, plan);
    if let Some(parent) = &parent {
        log = log.parent(&parent.id).code("parent", parent.to_json());
    }
    let traced = plan.model.traced.code.as_ref();
    started.warnings.extend(earlier.zip(traced).and_then(|(run, code)| model_change(run, code)));
    started
        .warnings
        .extend(earlier.zip(plan.data.as_ref()).and_then(|(run, data)| data_change(run, data)));
    started.warnings.extend(earlier.and_then(|run| code_change(run, env_info.code.as_ref())));
    let state =
        State::initial(&mut *started.algorithm, plan, parent.map(|parent| parent.checkpoint))?;
    let beaten =
        || Error::input("another process has just started this run, and is still running it");
    launch(options, started, state, None, || log.start_if_new()?.ok_or_else(beaten))
}

/// Makes a run of a policy that was trained elsewhere, whose weights are among the `traced`. It is over
/// at step 0, and the log's code has this `origin`. Gives its id and its folder.
pub(crate) fn adopt(
    options: &Options,
    config: Config,
    traced: Traced,
    (name, origin): (&str, Value),
    finish: impl FnOnce(Policy) -> Policy,
) -> Result<(String, PathBuf)> {
    options.id.iter().try_for_each(|id| run::check_id(id))?;
    let exists = || Error::input("a run with that id exists").hint("choose another --id");
    if options.id.iter().any(|id| Checkpoints::of(&options.runs_dir.join(id)).any()) {
        return Err(exists());
    }
    let Started { mut algorithm, plan, .. } = prepare(options, config, traced, None)?;
    let state = State::initial(&mut *algorithm, &plan, None)?;
    let log = new_log(options, &plan).code(name, origin).start_if_new()?.ok_or_else(exists)?;
    let mut checkpoint =
        State { policy: finish(state.policy), ..state }.to_checkpoint(&plan.config, log.owner());
    checkpoint.label.milestone = true;
    Keeper::new(log.dir(), plan.config.checkpoint.keep, 0)?.save(checkpoint)?;
    let made = (log.id().into(), log.dir().into());
    log.finished(0).map(|()| made)
}

fn new_log(options: &Options, plan @ Plan { config, env_info, .. }: &Plan) -> LoggerBuilder {
    let mut log = (Logger::builder(&config.name).runs_dir(&options.runs_dir).config(config))
        .env_vars(&config.log.env_vars)
        .tensorboard(config.log.tensorboard);
    if let Some(id) = &options.id {
        log = log.id(id);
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
    if let Some(data) = &plan.data {
        log = log.code("data", data.code.clone());
    }
    if let Some(code) = &plan.model.traced.code {
        log = log.code("model", code.clone());
    }
    log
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
