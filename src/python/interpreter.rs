//! Which Python to run. The launcher compiles this file too, so it uses only `std`.

use std::env;
use std::path::PathBuf;

pub(crate) struct Interpreter {
    pub path: PathBuf,
    /// What chose it.
    pub source: &'static str,
}

impl Interpreter {
    /// `RLKIT_PYTHON`, else the active virtual or conda environment, else the virtual environment
    /// that rlkit is installed in, else `python3`.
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
        active.or_else(Self::beside).unwrap_or(Self { path: "python3".into(), source: "PATH" })
    }

    fn beside() -> Option<Self> {
        let binary = env::current_exe().ok()?;
        let home = binary.parent()?.parent().filter(|home| home.join("pyvenv.cfg").exists())?;
        Some(Self { path: home.join("bin/python"), source: "rlkit's own virtual environment" })
    }
}
