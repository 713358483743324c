//! Starting a new run, or taking over an old one.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::lineage::{self, Parent, code_change, logged_config};
use super::mailbox::Mailbox;
use super::plan::{self, Plan, Ready};
use super::round::total_steps;
use super::rounds::Rounds;
use super::scribe::Scribe;
use super::signals::Listener;
use super::state::State;
use super::{Options, Summary};
use crate::backend::Kind;
use crate::config::{Config, Merge};
use crate::eval::check_fit;
use crate::run::checkpoints::Checkpoints;
use crate::run::{self, LOG_FILE, Logger, Run, Status};
use crate::terminal::{grouped, note, warn};
use crate::{Error, Result};

/// From this many workers on, averaging weights can learn clearly worse. See docs/scaling.md.
const CROWD: usize = 8;

/// `earlier` is the run whose config this one repeats, if any.
pub(super) fn fresh(options: &Options, config: Config, earlier: Option<&Run>) -> Result<Summary> {
    config.check()?;
    if let Some(id) = &options.id {
        run::check_id(id)?;
        let dir = options.runs_dir.join(id);
        // Before the log is looked for: a run that starts meanwhile writes its log first.
        let has_checkpoints = Checkpoints::of(&dir).steps().is_ok_and(|steps| !steps.is_empty());
        if dir.join(LOG_FILE).exists() {
            return requeue(options, id, &config);
        }
        if has_checkpoints {
            let problem = format!("{} has checkpoints, but no {LOG_FILE}", dir.display());
            return Err(Error::input(problem).hint("put its log back, or choose another --id"));
        }
    }
    let ready = assemble(options, config)?;
    let plan = &ready.0;
    let Plan { config, introduction, .. } = plan;
    let parent = lineage::parent_of_new(&options.runs_dir, plan, earlier)?;
    let mut log = (Logger::builder(&config.name).runs_dir(&options.runs_dir).config(config))
        .env_vars(&config.log.env_vars)
        .tensorboard(config.log.tensorboard);
    if let Some(id) = &options.id {
        log = log.id(id);
    }
    if let Some(Parent { id, step, policy }) = &parent {
        log = log
            .parent(id)
            .code("parent", json!({"step": step, "weights_sha256": policy.weights_sha256()}));
    }
    if let Some(text) = &config.origin.text {
        log = log.code("config", &**text);
    }
    if let Some(code) = &introduction.code {
        log = log.code("environment", code.clone());
    }
    let warning = earlier.and_then(|run| code_change(run, introduction.code.as_ref()));
    let state = State::initial(config, &plan.architecture, parent.map(|parent| parent.policy));
    let beaten =
        || Error::input("another process has just started this run, and is still running it");
    launch(options, ready, state, warning, || log.start_if_new()?.ok_or_else(beaten))
}

/// `--id` with a run that exists: a job that the scheduler has started again.
fn requeue(options: &Options, id: &str, asked: &Config) -> Result<Summary> {
    let run = Run::in_dir(&options.runs_dir.join(id));
    lineage::check_same(&run::Summary::read(&run)?, asked)?;
    resume(options, run.dir(), &[])
}

pub(super) fn resume(options: &Options, dir: &Path, overrides: &[String]) -> Result<Summary> {
    let (mut logger, summary) = Logger::resume(dir, options.force)?;
    let logged = logged_config(&summary)?.resolve(&[""; 0])?;
    let config = logged_config(&summary)?.resolve(overrides)?;
    let checkpoints = Checkpoints::of(dir);
    let last = checkpoints.last()?;
    let step = last.as_ref().map_or(0, |checkpoint| checkpoint.label.step);
    let changes = lineage::changes(&logged, &config, step)?;
    if let Some(last) =
        last.as_ref().filter(|_| summary.status == Status::Finished && step >= total_steps(&config))
    {
        if !options.quiet {
            let unused = if changes.is_empty() { "" } else { ", so nothing was changed" };
            note(format_args!(
                "run {} has finished already{unused}; to go on, resume it with a larger `steps=`",
                logger.id()
            ));
        }
        return Ok(Summary {
            id: logger.id().into(),
            dir: dir.into(),
            status: Status::Finished,
            steps: step,
            seconds: State::from_checkpoint(last)?.record.seconds,
            backend: Kind::for_training(&logged, &last.policy.architecture)?.name(),
            weights_sha256: last.policy.weights_sha256(),
            evaluation: None,
            error: None,
            signal: None,
            saved: Some(step),
        });
    }

    if last.is_none() && summary.steps > 0 {
        let problem = format!("run {} has no usable checkpoint", logger.id());
        if summary.status == Status::Finished && checkpoints.steps()?.is_empty() {
            return Err(Error::input(format!("{problem}, though it has finished"))
                .hint("--rerun trains it again as a new run"));
        }
        warn(format_args!(
            "{problem}, so it starts over and retraces its first {} steps",
            grouped(summary.steps)
        ));
    }

    let ready = assemble(options, config)?;
    let plan = &ready.0;
    let mut state = match last {
        Some(checkpoint) => {
            check_fit(&checkpoint.policy.architecture.spec, &plan.architecture.spec)?;
            State::from_checkpoint(&checkpoint)?
        }
        // Killed before its first checkpoint. The same seed gives the same run again.
        None => {
            let parent = summary
                .header
                .parent
                .as_ref()
                .map(|id| lineage::parent(&options.runs_dir, Path::new(id), plan));
            State::initial(
                &plan.config,
                &plan.architecture,
                parent.transpose()?.map(|parent| parent.policy),
            )
        }
    };
    state.record.best.take_if(|best| !checkpoints.path(best.step).exists());
    let code = plan.introduction.code.clone();
    let warning = code_change(&summary.run, code.as_ref());
    let unlogged =
        code.filter(|code| warning.is_some() && lineage::is_new_code(&summary.run, code));
    launch(options, ready, state, warning, || {
        logger.resumed(step, changes)?;
        unlogged.iter().try_for_each(|code| logger.event(run::NEW_CODE, step, code))?;
        Ok(logger)
    })
}

fn assemble(options: &Options, config: Config) -> Result<Ready> {
    config.require_env()?;
    match &options.ray {
        Some(address) => super::ray::assemble(config, address),
        None => plan::on_threads(config, options.source.clone()),
    }
}

/// Training begins at once; the log is opened meanwhile, since that waits for git and the disk.
fn launch(
    options: &Options,
    (plan, crew, pool): Ready,
    state: State,
    warning: Option<String>,
    open_log: impl FnOnce() -> Result<Logger>,
) -> Result<Summary> {
    let _listener = options.signals.then(Listener::start);
    let (plan, state, mailbox) = (Arc::new(plan), Arc::new(state), Arc::new(Mailbox::new()));
    let workers = &plan.config.workers;
    let crowded = (workers.merge == Merge::Weights && workers.count >= CROWD).then(|| {
        format!("averaging the weights of {} workers is known to learn badly on some tasks; consider workers.merge=gradients", workers.count)
    });
    mailbox.post(|mail| mail.warnings.extend(warning.into_iter().chain(crowded)));
    let rounds = Rounds {
        plan: plan.clone(),
        crew: Some(crew),
        mailbox: mailbox.clone(),
        state: state.clone(),
        trace: options.trace,
    };
    pool.spawn(|| rounds.run());
    let scribe = open_log()
        .and_then(|logger| Scribe::new(plan, logger, state, options.trace, options.quiet));
    Ok(scribe.inspect_err(|_| mailbox.stop())?.run(&mailbox))
}
