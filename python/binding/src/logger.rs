//! Writing a log.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use serde_json::{Map, Value};

use crate::error::{Error, OrRaise};

#[pyclass(frozen, module = "rlkit._native")]
pub struct Logger {
    #[pyo3(get)]
    id: String,
    #[pyo3(get)]
    dir: PathBuf,
    /// `None` once the run has ended.
    open: Mutex<Option<rlkit::Logger>>,
    /// A fork has a copy of the logger, but not its thread, and must leave the run alone.
    process: u32,
}

impl Logger {
    fn write(&self, to: impl FnOnce(&mut rlkit::Logger) -> rlkit::Result<()>) -> PyResult<()> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let ended = || Error::new_err(format!("run {} has ended, and takes no more", self.id));
        to(open.as_mut().ok_or_else(ended)?).or_raise()
    }

    fn take(&self) -> Option<rlkit::Logger> {
        let logger = self.open.lock().unwrap_or_else(PoisonError::into_inner).take();
        if self.process != std::process::id() {
            std::mem::forget(logger);
            return None;
        }
        logger
    }
}

#[pymethods]
impl Logger {
    /// `config` and `code` are JSON.
    #[new]
    fn new(
        py: Python,
        place: (String, Option<String>, Option<PathBuf>),
        config: &str,
        code: &str,
        env_vars: Vec<String>,
        tensorboard: bool,
    ) -> PyResult<Self> {
        let (name, id, runs_dir) = place;
        let config: Value = serde_json::from_str(config).or_raise()?;
        let code: Map<String, Value> = serde_json::from_str(code).or_raise()?;
        let log = rlkit::Logger::builder(name).config(&config).env_vars(env_vars);
        let log = code.into_iter().fold(log, |log, (name, content)| log.code(name, content));
        let log = id.into_iter().fold(log, rlkit::LoggerBuilder::id);
        // The program may change its working folder while it logs.
        let runs_dir = std::path::absolute(rlkit::binding::runs_dir(runs_dir)).or_raise()?;
        let log = py.detach(|| log.runs_dir(runs_dir).tensorboard(tensorboard).start());
        let log = log.or_raise()?;
        let (id, dir) = (log.id().into(), log.dir().into());
        Ok(Self { id, dir, open: Mutex::new(Some(log)), process: std::process::id() })
    }

    fn figures(&self, name: &str, step: u64, figures: Vec<(PyBackedStr, f64)>) -> PyResult<()> {
        let figures = Vec::from_iter(figures.iter().map(|(key, number)| (&**key, *number)));
        self.write(|log| log.figures(name, step, &figures))
    }

    /// `fields` is JSON.
    fn event(&self, name: &str, step: u64, fields: &str) -> PyResult<()> {
        let fields: Value = serde_json::from_str(fields).or_raise()?;
        self.write(|log| log.event(name, step, &fields))
    }

    fn finished(&self, step: u64) -> PyResult<()> {
        self.take().map_or(Ok(()), |log| log.finished(step)).or_raise()
    }

    /// As the process's exit status says, where that can be known; `error` is the likely cause of a
    /// failure.
    fn end_with_process(&self, step: u64, error: Option<String>) -> PyResult<()> {
        self.take().map_or(Ok(()), |log| crate::exit::end_with_process(log, step, error)).or_raise()
    }

    fn leave_lock_to_parent(&self) {
        let open = self.open.try_lock();
        open.iter().flat_map(|log| log.iter()).for_each(rlkit::binding::leave_lock_to_parent);
    }

    fn interrupted(&self, step: u64) -> PyResult<()> {
        self.take().map_or(Ok(()), |log| log.interrupted(step)).or_raise()
    }

    fn failed(&self, step: u64, error: &str) -> PyResult<()> {
        self.take().map_or(Ok(()), |log| log.failed(step, error)).or_raise()
    }
}

impl Drop for Logger {
    fn drop(&mut self) {
        self.take();
    }
}
