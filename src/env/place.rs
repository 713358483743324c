//! Where an environment's files are.

use std::path::{Path, PathBuf};

use super::compiled;
use crate::config::Config;
use crate::host;

/// Where the user's files are looked for: the working folder, then the config's, then a host's, then
/// wherever the run looked when it began. While it trains those count even if they are gone: it has
/// their files.
pub(crate) fn folders(config: &Config) -> Vec<String> {
    let beside_config = config.origin.path.as_deref().map(crate::files::folder_of);
    let earlier = config.origin.folders.iter().map(PathBuf::as_path);
    let hosts = host::get().into_iter().flat_map(|host| host.folders.iter().map(PathBuf::as_path));
    let mut folders = vec![];
    for folder in [Path::new(".")].into_iter().chain(beside_config).chain(hosts).chain(earlier) {
        let is_pinned = config.origin.pinned.is_some() && folder.is_absolute();
        let found = folder.canonicalize().ok().or(is_pinned.then(|| folder.into()));
        let found = found.map(|path| path.to_string_lossy().into_owned());
        folders.extend(found.filter(|folder| !folders.contains(folder)));
    }
    folders
}

/// The file that a name such as `maze.py:Maze`, `maze.py` or `maze.c` starts with, and the rest. The
/// file is empty if the name has none.
pub(crate) fn split_file(name: &str) -> (&str, &str) {
    let is_file = |path: &&str| path.to_lowercase().ends_with(".py") || compiled::is_named_by(path);
    let before_colon = name.rsplit_once(':').map(|(path, _)| path);
    name.split_at([name].into_iter().chain(before_colon).find(is_file).map_or(0, str::len))
}
