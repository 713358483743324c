//! Acting. Arrays cross as bytes, since Python 3.10's stable ABI has no buffers.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use rlkit::binding::{self, Loaded, Question};

use crate::error::OrRaise;

type Bytes<'py> = Bound<'py, PyByteArray>;

#[pyclass(frozen, module = "rlkit._native")]
pub struct Predictor {
    /// JSON.
    #[pyo3(get)]
    description: String,
    inner: Mutex<binding::Predictor>,
    loaded: Loaded,
}

impl Predictor {
    fn of(loaded: Loaded) -> Self {
        let (predictor, description) = loaded.predictor();
        Self { description: description.to_string(), inner: Mutex::new(predictor), loaded }
    }

    fn lock(&self) -> MutexGuard<'_, binding::Predictor> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Predictor {
    #[new]
    fn new(py: Python, runs: Option<PathBuf>, run: PathBuf, checkpoint: &str) -> PyResult<Self> {
        let loaded = py.detach(|| Loaded::find(&binding::runs_dir(runs), &run, checkpoint));
        loaded.map(Self::of).or_raise()
    }

    #[staticmethod]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        Loaded::from_bytes(bytes.into()).map(Self::of).or_raise()
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.loaded.to_bytes().or_raise()
    }

    fn seed(&self, seed: u64) {
        self.lock().seed(seed);
    }

    /// Gives the actions, and the next frame stacks and memory.
    fn predict<'py>(
        &self,
        py: Python<'py>,
        observations: &[u8],
        state: (&[u8], &[u8]),
        starts: &[u8],
        masks: &[u8],
        deterministic: bool,
    ) -> PyResult<(Bytes<'py>, Bytes<'py>, Bytes<'py>)> {
        let (frame_stacks, memory) = state;
        let question =
            Question { observations, frame_stacks, memory, starts, masks, deterministic };
        let answer = py.detach(|| self.lock().predict(&question)).or_raise()?;
        let array = |bytes: &[u8]| PyByteArray::new(py, bytes);
        Ok((array(&answer.actions), array(&answer.frame_stacks), array(&answer.memory)))
    }
}
