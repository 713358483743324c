//! Running a command so that every Python under it keeps what it would overwrite.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Error, Result};

const SITECUSTOMIZE: &str = include_str!("../../python/guard/sitecustomize.py");

/// `program` with the guard first on its PYTHONPATH.
pub(crate) fn command(program: &OsString, arguments: &[OsString]) -> Result<Command> {
    if let Some(flag) = disabling_flag(program.as_ref(), arguments) {
        return Err(Error::input(format!("Python's -{flag} would switch the guard off"))
            .hint("leave it out"));
    }
    let inherited = env::var_os("PYTHONPATH").filter(|folders| !folders.is_empty());
    let rlkit =
        env::current_exe().map_err(|error| Error::failed(error).at("cannot find rlkit itself"))?;
    let folders = [install(&rlkit)?].into_iter().chain(inherited.iter().flat_map(env::split_paths));
    let mut command = Command::new(program);
    command.args(arguments).env("PYTHONPATH", env::join_paths(folders).map_err(Error::failed)?);
    Ok(command)
}

/// The guard's folder is never removed, since children may outlive the command that started them.
pub(crate) fn install(rlkit: &Path) -> Result<PathBuf> {
    let rlkit = rlkit.as_os_str().as_bytes();
    let fill = |folder: PathBuf| {
        super::write(folder.join("rlkit-path"), rlkit)?;
        super::write(folder.join("sitecustomize.py"), SITECUSTOMIZE)?;
        Ok(folder)
    };
    let cache = super::user_folder("XDG_CACHE_HOME", ".cache");
    let name =
        format!("rlkit/guard-{:08x}", crc32fast::hash(&[rlkit, SITECUSTOMIZE.as_bytes()].concat()));
    cache.and_then(|cache| fill(cache.join(name)).ok()).map(Ok).unwrap_or_else(|| {
        let scratch =
            tempfile::tempdir().map_err(|error| Error::writing(&env::temp_dir(), error))?;
        fill(scratch.keep())
    })
}

/// `-E` and `-I` ignore PYTHONPATH, and `-S` skips `sitecustomize`.
fn disabling_flag(program: &Path, arguments: &[OsString]) -> Option<char> {
    program.file_name().filter(|name| name.as_bytes().starts_with(b"python"))?;
    let mut words = arguments.iter().map(|word| word.to_string_lossy());
    while let Some(flags) = words.next()?.strip_prefix('-').filter(|flags| !flags.starts_with('-'))
    {
        match flags.char_indices().find(|(_, flag)| "EIScmWX".contains(*flag)) {
            Some((_, 'c' | 'm')) => return None,
            // Their value is the rest of the word, or else the next word.
            Some((at, 'W' | 'X')) if at + 1 == flags.len() => drop(words.next()),
            Some((_, 'W' | 'X')) | None => {}
            Some((_, flag)) => return Some(flag),
        }
    }
    None
}
