//! Reading a log. Everything crosses as JSON.

use std::path::PathBuf;

use pyo3::prelude::*;
use rlkit::binding;

use crate::error::OrRaise;

/// The path of the run's log, and how it stands.
#[pyfunction]
pub fn describe_run(runs_dir: Option<PathBuf>, run: PathBuf) -> PyResult<(PathBuf, String)> {
    let (log, description) =
        binding::describe_run(&binding::runs_dir(runs_dir), &run).or_raise()?;
    Ok((log, description.to_string()))
}

#[pyfunction]
pub fn find_study(runs_dir: Option<PathBuf>, study: PathBuf) -> PyResult<PathBuf> {
    binding::find_study(&binding::runs_dir(runs_dir), &study).or_raise()
}

#[pyclass(module = "rlkit._native")]
pub struct Events(binding::Events);

#[pymethods]
impl Events {
    #[new]
    fn new(py: Python, log: PathBuf) -> PyResult<Self> {
        py.detach(|| binding::Events::open(log)).map(Self).or_raise()
    }

    fn take(&mut self, py: Python, name: &str) -> PyResult<Vec<u8>> {
        py.detach(|| self.0.take(name)).or_raise()
    }
}
