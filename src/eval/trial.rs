//! Tries `eval.env` out, so that a fault in it does not wait for a run's end.

use super::play::request;
use crate::config::Config;
use crate::env::check::take_a_step;
use crate::env::{Source, Spec};
use crate::{Error, Result};

/// Gives its spaces if it is in use, and keeps its code in `config`.
pub(crate) fn try_environment(config: &mut Config, source: &Source) -> Result<Option<Spec>> {
    if !config.has_eval_env() || !config.evaluates() {
        return Ok(None);
    }
    config.require_task()?;
    let (source, eval_config) = (source.for_evaluation(config)?, config.for_evaluation());
    let placed =
        |error: Error| error.hint("that is `eval.env`, which is laid over the keys of `env`");
    let batch = source.open(&request(&eval_config, &[0], 0)).map_err(placed)?;
    config.origin.evaluation_code = batch.code().map(Into::into);
    let spec = batch.spec().clone();
    take_a_step(batch, &eval_config)
        .map_err(|fault| placed(Error::input(fault.error.at(&eval_config.env.id))))?;
    Ok(Some(spec))
}
