//! Errors become exceptions here and nowhere else.

use std::fmt::Display;

use pyo3::PyResult;
use pyo3::exceptions::PyException;

pyo3::create_exception!(rlkit, Error, PyException, "What went wrong, and what to do about it.");

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Display> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| Error::new_err(error.to_string()))
    }
}
