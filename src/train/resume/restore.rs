//! Rebuilding a run from its last checkpoint, or from its start if it has none.

use super::checks;
use crate::algorithm::Started;
use crate::config::Config;
use crate::policy::{Policy, Traced};
use crate::run::checkpoint::{Checkpoint, Checkpoints};
use crate::run::{Overview, Status};
use crate::terminal::{grouped, warn};
use crate::train::Options;
use crate::train::launch::{Earlier, prepare};
use crate::train::lineage::model_change;
use crate::train::parent::Parent;
use crate::train::state::State;
use crate::workers::Plan;
use crate::{Error, Result};

/// Warns that a run without a usable checkpoint loses its steps, or refuses if it had finished.
pub(super) fn check_starting_over(
    id: &str,
    overview: &Overview,
    checkpoints: &Checkpoints,
) -> Result<()> {
    if overview.steps == 0 {
        return Ok(());
    }
    let problem = format!("run {id} has no usable checkpoint");
    if overview.status == Status::Finished && checkpoints.steps()?.is_empty() {
        return Err(Error::input(format!("{problem}, though it has finished"))
            .hint("--rerun trains it again as a new run"));
    }
    warn(format_args!(
        "{problem}, so it starts over and retraces its first {} steps",
        grouped(overview.steps)
    ));
    Ok(())
}

/// Makes the algorithm and its workers, and the state that they go on from.
pub(super) fn restore(
    options: &Options,
    overview: &Overview,
    mut config: Config,
    last: Option<Checkpoint>,
) -> Result<(Started, State)> {
    let parent = config.init_from.as_ref().filter(|_| last.is_none());
    let parent = parent.map(|_| Parent::of(&options.runs_dir, &overview.run)).transpose()?;
    let trained = last.as_ref().or(parent.as_ref().map(|parent| &parent.checkpoint));
    config.origin.layout = trained.map(|checkpoint| checkpoint.policy.model.spec.layout().into());
    let traced = last.as_ref().map(|last| Traced::clone(&last.policy.model.traced));
    let traced = traced.or(parent.as_ref().map(Parent::traced)).unwrap_or_default();
    let logged = overview.run.first_header()?.code["data"]["sha256"].take();
    let saved = last.as_ref().and_then(|last| last.record.data.as_ref());
    let sha256 = saved.map(|data| &*data.sha256).or(logged.as_str());
    let mut started =
        prepare(options, config, traced, Some(Earlier { dir: overview.run.dir(), sha256 }))?;
    let code = started.plan.model.traced.code.as_ref();
    if let Some(change) = code.and_then(|code| model_change(&overview.run, code)) {
        return Err(
            Error::input(change).hint("it has no checkpoint with the old graph; start a new run")
        );
    }
    let state = match last {
        Some(last) => state_of(last, &started.plan)?,
        // Killed before its first checkpoint. The same seed gives the same run again.
        None => {
            let parent = parent.map(|parent| parent.fitting(&started.plan));
            let parent = parent.transpose()?.map(|parent| parent.checkpoint);
            State::initial(&mut *started.algorithm, &started.plan, parent)?
        }
    };
    Ok((started, state))
}

fn state_of(checkpoint: Checkpoint, plan: &Plan) -> Result<State> {
    let Checkpoint { policy, snapshot, mut record, config: saved, label, .. } = checkpoint;
    // A score on another task is nothing to beat.
    record.best.take_if(|_| saved.eval.env != plan.config.eval.env);
    checks::check_spaces(&policy.model, &plan.model.spec)?;
    if policy.weights.len() != plan.model.network.parameters() {
        return Err(Error::input("the checkpoint's weights do not fit this run's model"));
    }
    let before = label.step.saturating_sub(if label.milestone { plan.round() as u64 } else { 0 });
    Ok(State { policy: Policy { model: plan.model.clone(), ..policy }, snapshot, record, before })
}
