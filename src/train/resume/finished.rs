//! Resuming a run that has nothing left to train.

use std::path::Path;

use serde_json::{Map, Value};

use crate::Result;
use crate::config::Config;
use crate::nn::Backend;
use crate::run::checkpoint::Checkpoint;
use crate::run::{self, Status};
use crate::terminal::note;
use crate::train::Summary;
use crate::train::gain::Gain;

pub(super) fn note_finished(id: &str, changes: &Map<String, Value>) {
    let unused = if changes.is_empty() { "" } else { ", so nothing was changed" };
    note(format_args!(
        "run {id} has finished already{unused}; to go on, resume it with a larger `steps=`"
    ));
}

/// The summary of a run that has nothing left to train. Its curve is drawn if that is missing.
pub(super) fn summarise_finished(
    id: &str,
    dir: &Path,
    logged: &Config,
    last: &Checkpoint,
) -> Result<Summary> {
    if logged.log.curve && !dir.join(run::curve::FILE).exists() {
        run::curve::write_or_warn(dir);
    }
    Ok(Summary {
        id: id.into(),
        dir: dir.into(),
        status: Status::Finished,
        steps: last.label.step,
        seconds: last.record.seconds,
        backend: Backend::for_training(logged)?.name(),
        weights_sha256: last.policy.weights_sha256(),
        evaluation: None,
        gain: Gain::of(&last.record),
        error: None,
        signal: None,
        saved: Some(last.label.step),
        lacks_env: logged.lacks_env(),
    })
}
