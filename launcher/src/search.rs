//! Where libtorch is on this machine.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::cuda::{has_cuda_libraries, has_nvidia_driver};
use crate::interpreter::Interpreter;
use crate::version_in;

/// The first folder that has libtorch `version`, of `$LIBTORCH`, `built_with` and the PyTorch of
/// rlkit's Python. Python's comes before `built_with` if only it can use CUDA. The error says what
/// each of them had.
pub fn find(version: &str, built_with: &Path) -> Result<PathBuf, String> {
    let named = std::env::var_os("LIBTORCH").filter(|folder| !folder.is_empty());
    search(version, named.map(PathBuf::from), built_with, &Interpreter::find(), has_nvidia_driver)
}

fn search(
    version: &str,
    named: Option<PathBuf>,
    built_with: &Path,
    python: &Interpreter,
    has_driver: impl FnOnce() -> bool,
) -> Result<PathBuf, String> {
    let mut seen = String::new();
    let mut fitting = |place: &str, folder: Result<PathBuf, String>| {
        let finding = match folder.map(|folder| (version_in(&folder), folder)) {
            Ok((Some(found), folder)) if found == version => return Some(folder),
            Ok((found, folder)) => {
                format!("{folder:?} has {}", found.as_deref().unwrap_or("no libtorch"))
            }
            Err(why) => why,
        };
        seen += &format!("\n  {place}: {finding}");
        None
    };
    if let Some(named) = fitting("LIBTORCH", named.ok_or("not set".into())) {
        return Ok(named);
    }
    let built = fitting("where it was built", Ok(built_with.into()));
    let mut in_python =
        || fitting(&format!("Python, from {}", python.source), torch_of(&python.path));
    let found = match built {
        // Starting Python slows every launch, so it is asked only where that could gain a GPU.
        Some(built) if has_driver() && !has_cuda_libraries(&built) => {
            in_python().filter(|folder| has_cuda_libraries(folder)).or(Some(built))
        }
        Some(built) => Some(built),
        None => in_python(),
    };
    found.ok_or_else(|| {
        format!(
            "this rlkit was built for PyTorch {version}, and cannot find it{seen}\n  \
             activate a Python with torch=={version}, set LIBTORCH to its folder, or build again"
        )
    })
}

fn torch_of(python: &Path) -> Result<PathBuf, String> {
    let mut command = Command::new(python);
    command.args(["-c", include_str!("../../python/find_torch.py")]).stdin(Stdio::null());
    let output = command.output().map_err(|error| format!("{python:?} does not start: {error}"))?;
    // A site's start-up hooks may print too.
    let last_line = output.stdout.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    match last_line {
        _ if !output.status.success() => Err(format!("{python:?} failed: {}", output.status)),
        [] => Err(format!("{python:?} has no PyTorch")),
        folder => Ok(OsStr::from_bytes(folder).into()),
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests;
