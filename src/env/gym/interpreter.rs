//! Which Python to run.

use std::env;
use std::path::PathBuf;

pub(crate) struct Interpreter {
    pub path: PathBuf,
    /// What chose it.
    pub source: &'static str,
}

impl Interpreter {
    /// `RLKIT_PYTHON`, else the active virtual or conda environment, else `python3`.
    pub fn find() -> Self {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        if let Some(path) = set("RLKIT_PYTHON") {
            let path = if path.is_dir() { path.join("bin/python") } else { path };
            return Self { path, source: "RLKIT_PYTHON" };
        }
        let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().find_map(|source| {
            let path = set(source)?.join("bin/python");
            path.exists().then_some(Self { path, source })
        });
        active.unwrap_or(Self { path: "python3".into(), source: "PATH" })
    }
}

/// A script for `python -c` that does not import from the working folder, where a user's
/// `signal.py` would otherwise stand in for Python's own.
pub(crate) fn isolated(script: &str) -> String {
    // A JSON string is a Python string too.
    format!(
        "import sys; sys.path[:] = filter(None, sys.path); exec({})",
        serde_json::Value::from(script)
    )
}
