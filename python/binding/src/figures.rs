//! Payloads, and versions of files.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::PyBytes;
use rlkit::binding;
use rlkit::plot::{PackedFile, Payload};

use crate::error::OrRaise;

type Files<T> = Vec<(PathBuf, T)>;
type Unpacked<'py> = (String, Files<Bound<'py, PyBytes>>, Files<Bound<'py, PyBytes>>);

#[pyfunction]
pub fn guard_folder(binary: PathBuf) -> PyResult<PathBuf> {
    binding::guard_folder(&binary).or_raise()
}

#[pyfunction]
pub fn keep(py: Python, path: PathBuf) -> PyResult<Option<PathBuf>> {
    py.detach(|| binding::keep(&path)).or_raise()
}

#[pyfunction]
pub fn pack_call(
    py: Python,
    path: PathBuf,
    kept: Option<PathBuf>,
    function: String,
    sources: Files<PyBackedBytes>,
    data: Files<PyBackedBytes>,
) -> PyResult<()> {
    py.detach(|| {
        let payload = (sources.iter())
            .fold(Payload::new(), |payload, (name, bytes)| payload.with_source(name, &**bytes));
        let payload =
            data.iter().fold(payload, |payload, (name, bytes)| payload.with_data(name, &**bytes));
        binding::pack_call(&path, kept, function, payload)
    })
    .or_raise()
}

#[pyfunction]
pub fn unpack(py: Python<'_>, path: PathBuf) -> PyResult<Unpacked<'_>> {
    let (kind, payload) = py.detach(|| binding::unpack(&path)).or_raise()?;
    let each = |file: &PackedFile| (file.name().into(), PyBytes::new(py, file.content()));
    let [sources, data] =
        [payload.sources(), payload.data()].map(|files| files.iter().map(each).collect());
    Ok((kind, sources, data))
}

#[pyfunction]
pub fn is_secret(names: Vec<PyBackedStr>, text: &[u8], is_code: bool) -> bool {
    binding::is_secret(&names, &String::from_utf8_lossy(text), is_code)
}

#[pyfunction]
pub fn learn_secrets() {
    binding::learn_secrets();
}
