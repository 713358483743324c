//! The files that a figure carries, and their names.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::{self, Written};
use crate::{Error, Result};

/// The most that a payload's files may hold together.
pub(crate) const MAX_BYTES: usize = 256 << 20;
pub(super) const MAX_FILES: usize = 10_000;

/// One file in a figure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackedFile {
    pub(super) name: PathBuf,
    pub(super) content: Vec<u8>,
}

impl PackedFile {
    /// A relative path without `..`.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// The file's bytes.
    pub fn content(&self) -> &[u8] {
        &self.content
    }
}

/// How to draw a figure again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(crate) enum Recipe {
    /// rlkit draws it, from `plot.json` and `data.csv`.
    Curve,
    /// Call this function of `source.py` on the pickled arguments.
    Packplot { function: String },
    /// Call this function of `source.py` on what `arguments.json` describes.
    Function { function: String },
    /// Run the first source that is a script.
    #[default]
    #[serde(other)]
    Script,
}

/// The code that drew a figure, and the data that it shows.
///
/// A relative name is kept as it is. An absolute one, or one with `..`, is cut to its last part,
/// since figures get published. A name that is taken gets a number: `results-2.csv`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Payload {
    pub(super) sources: Vec<PackedFile>,
    pub(super) data: Vec<PackedFile>,
    pub(crate) recipe: Recipe,
    /// What the picture was called when it was packed, which is likely what its script saves.
    pub(super) picture: Option<String>,
    /// What could not be read.
    pub(crate) warnings: Vec<String>,
    names: HashSet<PathBuf>,
    folders: HashSet<PathBuf>,
}

impl Payload {
    /// A payload with no files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file of code.
    #[must_use]
    pub fn with_source(mut self, name: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> Self {
        let name = self.claim(name.as_ref());
        self.sources.push(PackedFile { name, content: content.into() });
        self
    }

    /// Adds a file of data.
    #[must_use]
    pub fn with_data(mut self, name: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> Self {
        let name = self.claim(name.as_ref());
        self.data.push(PackedFile { name, content: content.into() });
        self
    }

    pub(crate) fn for_picture(self, path: &Path) -> Self {
        Self { picture: Some(publishable(path).display().to_string()), ..self }
    }

    /// The files of code.
    pub fn sources(&self) -> &[PackedFile] {
        &self.sources
    }

    /// The files of data.
    pub fn data(&self) -> &[PackedFile] {
        &self.data
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &PackedFile> {
        self.sources.iter().chain(&self.data)
    }

    /// Writes every file into `dir`, keeping any different content there as a version.
    pub fn write_to(&self, dir: impl AsRef<Path>) -> Result<Vec<(PathBuf, Written)>> {
        let dir = dir.as_ref();
        if dir.exists() && !dir.is_dir() {
            return Err(Error::input(format!("{} is not a folder", dir.display()))
                .hint("choose one with -o"));
        }
        for part in self.names.iter().chain(&self.folders).map(|part| dir.join(part)) {
            let kind = fs::symlink_metadata(&part).map(|found| found.file_type());
            if kind.is_ok_and(|kind| {
                kind.is_symlink()
                    || kind.is_fifo()
                    || kind.is_char_device()
                    || kind.is_block_device()
            }) {
                return Err(Error::input(format!(
                    "{} leads out of the output folder",
                    part.display()
                ))
                .hint("unpack into another folder"));
            }
        }
        let write = |file: &PackedFile| {
            let path = dir.join(&file.name);
            files::write(&path, &file.content).map(|written| (path, written))
        };
        self.files().map(write).collect()
    }

    /// A name near `wanted` that is neither a file nor a folder yet, and is inside no file.
    fn claim(&mut self, wanted: &Path) -> PathBuf {
        let mut name = publishable(wanted);
        if name.ancestors().skip(1).any(|folder| self.names.contains(folder)) {
            name = name.file_name().unwrap_or_default().into();
        }
        let is_free = |name: &PathBuf| !self.names.contains(name) && !self.folders.contains(name);
        // Counting up from 2 every time would take quadratic time for many files of one name.
        let numbers = (2..10).chain(self.names.len().max(10)..);
        let candidates =
            [name.clone()].into_iter().chain(numbers.map(|number| numbered(&name, number)));
        let name = candidates.into_iter().find(is_free).unwrap_or_default();
        self.folders
            .extend(name.ancestors().skip(1).filter(|f| *f != Path::new("")).map(PathBuf::from));
        self.names.insert(name.clone());
        name
    }
}

/// Whether a name stays inside whatever folder it is joined to, and file systems take it.
pub(super) fn is_safe(name: &Path) -> bool {
    let bytes = name.as_os_str().as_bytes();
    let is_plain = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && part.len() <= 255;
    bytes.len() <= 1024 && !bytes.contains(&0) && bytes.split(|&byte| byte == b'/').all(is_plain)
}

fn publishable(path: &Path) -> PathBuf {
    let tidy: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    let candidates = [tidy, path.file_name().unwrap_or_default().into()];
    candidates.into_iter().find(|name| is_safe(name)).unwrap_or("file".into())
}

fn numbered(name: &Path, number: usize) -> PathBuf {
    let mut file: OsString = name.file_stem().unwrap_or_default().into();
    file.push(format!("-{number}"));
    if let Some(extension) = name.extension() {
        file.extend([".".as_ref(), extension]);
    }
    Some(name.with_file_name(file))
        .filter(|name| is_safe(name))
        .unwrap_or(format!("file-{number}").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_relative_and_never_collide() {
        let given = ["./a/r.csv", "/home/ada/r.csv", "../r.csv", "a", "r.csv/x", "..", "a/r.csv"];
        let payload =
            given.iter().fold(Payload::new(), |payload, name| payload.with_data(name, ""));
        let names: Vec<_> = payload.files().map(|file| file.name.to_str().unwrap()).collect();
        assert_eq!(names, ["a/r.csv", "r.csv", "r-2.csv", "a-2", "x", "file", "a/r-2.csv"]);
    }
}
