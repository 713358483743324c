//! Where libtorch is on this machine.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::interpreter::Interpreter;
use crate::version_in;

/// The first folder that has libtorch `version`, of `$LIBTORCH`, `built_with` and the PyTorch of
/// rlkit's Python. The error says what each of them had.
pub fn find(version: &str, built_with: &Path) -> Result<PathBuf, String> {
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
    let named = std::env::var_os("LIBTORCH").filter(|folder| !folder.is_empty());
    let python = Interpreter::find();
    fitting("LIBTORCH", named.map(PathBuf::from).ok_or("not set".into()))
        .or_else(|| fitting("where it was built", Ok(built_with.into())))
        .or_else(|| fitting(&format!("Python, from {}", python.source), torch_of(&python.path)))
        .ok_or_else(|| {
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
