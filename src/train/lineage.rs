//! What an earlier run's log says that it was trained with.

use std::path::PathBuf;

use serde_json::Value;

use crate::config::Draft;
use crate::run::{self, Log, Run};
use crate::{Error, Result};

/// A run's config as of its last resume, before any overrides.
pub(crate) fn logged_config(overview: &run::Overview) -> Result<Draft> {
    let source = overview.run.log.display().to_string();
    if overview.header.config.pointer("/env/id").is_none() || overview.header.format == 0 {
        return Err(Error::input(format!("{source} is not the log of `rlkit train`")));
    }
    let mut draft = Draft::from_json(&overview.header.config, &source)?;
    draft.origin.folders = environment_folders(&overview.run);
    Ok(draft)
}

/// Where `run` looked for its environment's files.
pub(crate) fn environment_folders(run: &Run) -> Vec<PathBuf> {
    let folders = run
        .first_header()
        .ok()
        .and_then(|header| header.code.pointer("/environment/folders").cloned());
    folders.and_then(|folders| serde_json::from_value(folders).ok()).unwrap_or_default()
}

/// A warning, if the environment's code is not what `run` was trained on.
pub(crate) fn code_change(run: &Run, now: Option<&Value>) -> Option<String> {
    code_warning(now?, &Log::read(run).ok()?)
}

pub(super) fn code_warning(now: &Value, Log { overview, .. }: &Log) -> Option<String> {
    let (now, id) = (now.get("hash")?, &overview.header.id);
    overview.environment_hashes().any(|hash| hash != now).then(|| {
        format!(
            "the environment's code has changed since run {id} began; \
             `rlkit logs show {id} --code` has it as it was"
        )
    })
}
