//! Taking over a run that has stopped.

pub(super) mod checks;
mod finished;
mod log;
mod restore;

use std::path::Path;

use self::finished::{note_finished, summarise_finished};
use self::log::{compare_with_log, replace_log};
use self::restore::{check_starting_over, restore};
use super::launch::launch;
use super::lineage::{find_environment, logged_config, sent_code_warning};
use super::{Options, Summary};
use crate::Result;
use crate::run::checkpoint::Checkpoints;
use crate::run::{LOG_FILE, Logger, Status};
use crate::terminal::warn;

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
    last.iter().try_for_each(|last| checks::check_checkpoint(&overview, &logged, last))?;
    let changes = checks::changes(&logged, &config, step)?;
    let is_finished = overview.status == Status::Finished && step >= config.total_steps();
    match &last {
        Some(last) if is_finished => {
            if !options.quiet {
                note_finished(logger.id(), &changes);
            }
            sent_code_warning(&overview, &config).into_iter().for_each(warn);
            return summarise_finished(logger.id(), dir, &logged, last);
        }
        Some(_) => {}
        None => check_starting_over(logger.id(), &overview, &checkpoints)?,
    }

    let (mut started, mut state) = restore(options, &overview, config, last)?;
    state.record.best.take_if(|best| !checkpoints.path(best.step).exists());
    let plan = started.plan.clone();
    let findings = compare_with_log(options, &overview, &plan, &changes, step, &mut state)?;
    started.warnings.extend(findings.code_warning);
    launch(options, started, state, findings.logged_evaluation, || {
        logger.resumed(step, changes)?;
        findings.new_code.into_iter().try_for_each(|code| logger.new_code(step, code.clone()))?;
        Ok(logger)
    })
}
