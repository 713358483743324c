//! Starting a new run, unless its `--id` turns out to name an old one.

use std::path::Path;

use serde_json::Value;

use super::launch::{launch, prepare};
use super::lineage::code_change;
use super::parent::Parent;
use super::resume::resume;
use super::resume_checks::check_same;
use super::state::State;
use super::{Options, Summary};
use crate::config::Config;
use crate::run::checkpoint::Checkpoints;
use crate::run::{self, LOG_FILE, Logger, Run};
use crate::workers::Plan;
use crate::{Error, Result};

/// `earlier` is the run whose config this one repeats, if any.
pub(super) fn fresh(options: &Options, config: Config, earlier: Option<&Run>) -> Result<Summary> {
    config.check()?;
    if let Some(id) = &options.id {
        run::check_id(id)?;
        let dir = options.runs_dir.join(id);
        // Before the log is looked for: a run that starts meanwhile writes its log first.
        let has_checkpoints = Checkpoints::of(&dir).any();
        if dir.join(LOG_FILE).exists() {
            return requeue(options, id, &config);
        }
        if has_checkpoints {
            return requeue_without_log(options, &dir, &config);
        }
    }
    let mut started = prepare(options, config)?;
    let plan = &*started.plan;
    let Plan { config, env_info, .. } = plan;
    let parent = parent_of_new(options, plan, earlier)?;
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
    if let Some(code) = &env_info.code {
        log = log.code("environment", code.clone());
    }
    if let Some(code) = &config.origin.evaluation_code {
        log = log.code("eval_environment", Value::clone(code));
    }
    started.warnings.extend(earlier.and_then(|run| code_change(run, env_info.code.as_ref())));
    let state = State::initial(&mut *started.algorithm, parent.map(|parent| parent.checkpoint))?;
    let beaten =
        || Error::input("another process has just started this run, and is still running it");
    launch(options, started, (state, None), || log.start_if_new()?.ok_or_else(beaten))
}

/// A rerun starts from what the `earlier` run started from, whatever has become of its parent since.
fn parent_of_new(options: &Options, plan: &Plan, earlier: Option<&Run>) -> Result<Option<Parent>> {
    let Some(name) = &plan.config.init_from else { return Ok(None) };
    let had_it = |run: &&Run| run.first_header().is_ok_and(|log| log.config["init_from"] == **name);
    let parent = match (&options.parent, earlier.filter(had_it)) {
        (Some((id, copy)), _) => Parent::copied(id, copy),
        (_, Some(run)) => Parent::of(&options.runs_dir, run),
        _ => Parent::named(&options.runs_dir, Path::new(name)),
    };
    let parent = parent.and_then(|parent| parent.fitting(plan));
    parent.map(Some).map_err(|error| plan.config.locate(&["init_from"], error.at("`init_from`")))
}

/// `--id` with a run that exists: a job that the scheduler has started again.
fn requeue(options: &Options, id: &str, asked: &Config) -> Result<Summary> {
    let run = Run::in_dir(&options.runs_dir.join(id));
    check_same(&run::Overview::read(&run)?, asked)?;
    resume(options, run.dir(), &[])
}

/// The same, where only its checkpoints are left.
fn requeue_without_log(options: &Options, dir: &Path, asked: &Config) -> Result<Summary> {
    let saved = Checkpoints::of(dir).last()?;
    if saved.is_some_and(|saved| saved.config.differences(asked).is_empty()) {
        return resume(options, dir, &[]);
    }
    let problem = format!("{} has checkpoints of another config, but no {LOG_FILE}", dir.display());
    Err(Error::input(problem).hint("choose another --id, or go on with that run by --resume"))
}
