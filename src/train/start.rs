//! Starting a new run, or taking over an old one.

use std::path::Path;
use std::sync::Arc;

use super::lineage::{self, code_change, logged_config};
use super::mailbox::Mailbox;
use super::parent::Parent;
use super::plan::{self, Plan, Ready};
use super::rounds::{Rounds, evaluation_is_due};
use super::scribe::Scribe;
use super::signals::Listener;
use super::state::State;
use super::{Options, Summary};
use crate::backend::Kind;
use crate::config::{Config, Merge};
use crate::run::checkpoint::{Checkpoints, Which};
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
        let has_checkpoints = Checkpoints::of(&dir).any();
        if dir.join(LOG_FILE).exists() {
            return requeue(options, id, &config);
        }
        if has_checkpoints {
            return requeue_without_log(options, &dir, &config);
        }
    }
    let ready = assemble(options, config)?;
    let plan = &ready.0;
    let Plan { config, introduction, .. } = plan;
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
    if let Some(code) = &introduction.code {
        log = log.code("environment", code.clone());
    }
    let warning = earlier.and_then(|run| code_change(run, introduction.code.as_ref()));
    let policy = parent.map(|parent| parent.checkpoint.policy);
    let state = State::initial(config, &plan.architecture, policy);
    let beaten =
        || Error::input("another process has just started this run, and is still running it");
    launch(options, ready, state, warning, None, || log.start_if_new()?.ok_or_else(beaten))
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
    lineage::check_same(&run::Overview::read(&run)?, asked)?;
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

/// Gives a folder that has lost its log a new one, with what its last checkpoint knows.
fn replace_log(dir: &Path) -> Result<()> {
    let last = Checkpoints::of(dir).load(Which::Last)?;
    let (config, step) = (&last.config, last.label.step);
    let log = Logger::builder(&config.name).config(config).env_vars(&config.log.env_vars);
    let Some(mut log) = log.start_in_place(dir, last.owner.as_ref())? else { return Ok(()) };
    let message = format!("{} had no {LOG_FILE}; the new one starts at step {step}", dir.display());
    warn(&message);
    log.warning(step, &message)?;
    log.interrupted(step)
}

pub(super) fn resume(options: &Options, dir: &Path, overrides: &[String]) -> Result<Summary> {
    if !dir.join(LOG_FILE).exists() {
        replace_log(dir)?;
    }
    let (mut logger, overview) = Logger::resume(dir, options.force)?;
    let logged = logged_config(&overview)?.resolve(&[""; 0])?;
    let config = logged_config(&overview)?.resolve(overrides)?;
    let checkpoints = Checkpoints::of(dir);
    let last = checkpoints.last()?;
    let step = last.as_ref().map_or(0, |checkpoint| checkpoint.label.step);
    last.iter().try_for_each(|last| lineage::check_checkpoint(&overview, &logged, last))?;
    let changes = lineage::changes(&logged, &config, step)?;
    if let Some(last) = last
        .as_ref()
        .filter(|_| overview.status == Status::Finished && step >= config.total_steps())
    {
        if !options.quiet {
            let unused = if changes.is_empty() { "" } else { ", so nothing was changed" };
            note(format_args!(
                "run {} has finished already{unused}; to go on, resume it with a larger `steps=`",
                logger.id()
            ));
        }
        if logged.log.curve && !dir.join(run::curve::FILE).exists() {
            run::curve::write_or_warn(dir);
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

    if last.is_none() && overview.steps > 0 {
        let problem = format!("run {} has no usable checkpoint", logger.id());
        if overview.status == Status::Finished && checkpoints.steps()?.is_empty() {
            return Err(Error::input(format!("{problem}, though it has finished"))
                .hint("--rerun trains it again as a new run"));
        }
        warn(format_args!(
            "{problem}, so it starts over and retraces its first {} steps",
            grouped(overview.steps)
        ));
    }

    let ready = assemble(options, config)?;
    let plan = &ready.0;
    let mut state = match last {
        Some(checkpoint) => {
            lineage::check_spaces(&checkpoint.policy.architecture.spec, &plan.architecture.spec)?;
            State::from_checkpoint(&checkpoint)?
        }
        // Killed before its first checkpoint. The same seed gives the same run again.
        None => {
            let parent = plan.config.init_from.as_ref().map(|_| {
                Parent::of(&options.runs_dir, &overview.run).and_then(|parent| parent.fitting(plan))
            });
            let policy = parent.transpose()?.map(|parent| parent.checkpoint.policy);
            State::initial(&plan.config, &plan.architecture, policy)
        }
    };
    state.record.best.take_if(|best| !checkpoints.path(best.step).exists());
    let code = plan.introduction.code.clone();
    let warning = code_change(&overview.run, code.as_ref());
    let may_be_new = warning.is_some() || code.is_some() && !lineage::has_code(&overview.run);
    let unlogged = code.filter(|code| may_be_new && lineage::is_new_code(&overview.run, code));
    // A kill can come between logging an evaluation and saving the state that has had it.
    let repeats = unlogged.is_none() && !changes.contains_key("eval.episodes");
    let logged_evaluation = (repeats
        && evaluation_is_due(&plan.config, &state)
        && lineage::has_evaluation(&overview.run, step)?)
    .then_some(step);
    launch(options, ready, state, warning, logged_evaluation, || {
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
    logged_evaluation: Option<u64>,
    open_log: impl FnOnce() -> Result<Logger>,
) -> Result<Summary> {
    let listener = options.signals.then(Listener::start);
    let mailbox = Arc::new(Mailbox::new(listener.as_ref().map(|listener| listener.watch)));
    let (plan, state) = (Arc::new(plan), Arc::new(state));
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
        logged_evaluation,
    };
    pool.spawn(|| rounds.run());
    let scribe = open_log()
        .and_then(|logger| Scribe::new(plan.clone(), logger, state, options.trace, options.quiet));
    Ok(scribe.inspect_err(|_| mailbox.give_up(&plan.halt))?.run(&mailbox))
}
