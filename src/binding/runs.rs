//! `rlkit.open_run` and `open_study`, and following a run for `on_progress`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::run::{self, Log, Overview, Run, SEARCH_FILE, SWEEP_FILE};
use crate::{Error, Result};

/// The absolute path of a run's log, and how it stands. The config is as of the last resume.
pub fn describe_run(runs_dir: &Path, name: &Path) -> Result<(PathBuf, Value)> {
    let Overview { run, header, status, steps, error, .. } =
        Overview::read(&run::find(runs_dir, name)?)?;
    let log = std::path::absolute(&run.log).map_err(|error| Error::reading(&run.log, error))?;
    let description = json!({
        "id": header.id,
        "name": header.name,
        "status": status,
        "steps": steps,
        "error": error,
        "config": header.config,
    });
    Ok((log, description))
}

/// The absolute path of a sweep's or a search's folder.
pub fn find_study(runs_dir: &Path, name: &Path) -> Result<PathBuf> {
    let dir = run::find_plan(runs_dir, name, &[SWEEP_FILE, SEARCH_FILE])?;
    std::path::absolute(&dir).map_err(|error| Error::reading(&dir, error))
}

/// A log's events, as they come.
pub struct Events {
    log: Log,
    is_fresh: bool,
}

impl Events {
    /// From the start of the log at this path.
    pub fn open(log: PathBuf) -> Result<Self> {
        Ok(Self { log: Log::read(&Run { log })?, is_fresh: true })
    }

    /// Those called `name` since the last call, as a list in Python's JSON, which has NaN.
    pub fn take(&mut self, name: &str) -> Result<Vec<u8>> {
        if !std::mem::take(&mut self.is_fresh) {
            self.log.advance()?;
        }
        let mut json = b"[".to_vec();
        self.log.events_named(name, |event| {
            json.extend((json.len() > 1).then_some(b','));
            event.write_json_with(&mut json, ["NaN", "Infinity", "-Infinity"]);
            Ok(())
        })?;
        json.push(b']');
        Ok(json)
    }
}
