//! Taking over a run that has stopped.

use std::path::Path;

use super::gain::Gain;
use super::launch::{launch, prepare};
use super::lineage::{code_warning, find_environment, logged_config, sent_code_warning};
use super::parent::Parent;
use super::state::State;
use super::{Options, Summary, evaluation, resume_checks};
use crate::nn::Backend;
use crate::policy::Policy;
use crate::run::checkpoint::{Checkpoint, Checkpoints, Which};
use crate::run::{self, LOG_FILE, Log, Logger, Status};
use crate::terminal::{grouped, note, warn};
use crate::{Error, Result};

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
    let mut config = logged_config(&overview)?.resolve(overrides)?;
    find_environment(&overview.run, &mut config);
    let checkpoints = Checkpoints::of(dir);
    checkpoints.remove_dead_drafts();
    let last = checkpoints.last_with_segments()?;
    let step = last.as_ref().map_or(0, |checkpoint| checkpoint.label.step);
    last.iter().try_for_each(|last| resume_checks::check_checkpoint(&overview, &logged, last))?;
    let changes = resume_checks::changes(&logged, &config, step)?;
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
        sent_code_warning(&overview, &config).into_iter().for_each(warn);
        if logged.log.curve && !dir.join(run::curve::FILE).exists() {
            run::curve::write_or_warn(dir);
        }
        return Ok(Summary {
            id: logger.id().into(),
            dir: dir.into(),
            status: Status::Finished,
            steps: step,
            seconds: last.record.seconds,
            backend: Backend::for_training(&logged)?.name(),
            weights_sha256: last.policy.weights_sha256(),
            evaluation: None,
            gain: Gain::of(&last.record),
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

    let parent = config.init_from.as_ref().filter(|_| last.is_none());
    let parent = parent.map(|_| Parent::of(&options.runs_dir, &overview.run)).transpose()?;
    let trained = last.as_ref().or(parent.as_ref().map(|parent| &parent.checkpoint));
    config.origin.layout = trained.map(|own| own.policy.model.spec.layout().into());
    let mut started = prepare(options, config)?;
    let plan = started.plan.clone();
    let mut state = match last {
        Some(Checkpoint { policy, snapshot, mut record, config: saved, label, .. }) => {
            // A score on another task is nothing to beat.
            record.best.take_if(|_| saved.eval.env != plan.config.eval.env);
            resume_checks::check_spaces(&policy.model, &plan.model.spec)?;
            let before = step.saturating_sub(if label.milestone { plan.round() as u64 } else { 0 });
            State {
                policy: Policy { model: plan.model.clone(), ..policy },
                snapshot,
                record,
                before,
            }
        }
        // Killed before its first checkpoint. The same seed gives the same run again.
        None => {
            let parent = parent.map(|parent| parent.fitting(&plan));
            let parent = parent.transpose()?.map(|parent| parent.checkpoint);
            State::initial(&mut *started.algorithm, parent)?
        }
    };
    state.record.best.take_if(|best| !checkpoints.path(best.step).exists());

    let code = plan.env_info.code.as_ref();
    let is_due = evaluation::is_due(&plan.config, &state, options.pause);
    let needs_log = code.is_some() || is_due || state.record.unlogged.is_some();
    let log = needs_log.then(|| Log::read(&overview.run)).transpose()?;
    // A run that was stopped in good order, unlike one that was killed, logged them as it ended.
    if let Some(log) = log.as_ref().filter(|_| state.record.unlogged.is_some()) {
        log.events_named("progress", |event| {
            state.record.unlogged.take_if(|_| event.step() == Some(step));
            Ok(())
        })?;
    }
    let mut unlogged = None;
    if let Some((code, log)) = code.zip(log.as_ref()) {
        started.warnings.extend(code_warning(code, log));
        let latest = log.overview.environment_hashes().last();
        unlogged = latest.is_none_or(|hash| !run::code::is_same(hash, code)).then_some(code);
    }
    // A kill can come between logging an evaluation and saving the state that has had it.
    let mut logged_evaluation = None;
    let is_scored_anew =
        ["eval.episodes", "eval.env", "log.info"].iter().any(|key| changes.contains_key(*key));
    if let Some(log) = log.filter(|_| is_due && unlogged.is_none() && !is_scored_anew) {
        log.events_named("eval", |event| {
            logged_evaluation = event.step().filter(|&at| at == step).or(logged_evaluation);
            Ok(())
        })?;
    }
    launch(options, started, (state, logged_evaluation), || {
        logger.resumed(step, changes)?;
        unlogged.into_iter().try_for_each(|code| logger.new_code(step, code.clone()))?;
        Ok(logger)
    })
}
