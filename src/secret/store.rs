//! Where secrets wait for the runs that need them: in the user's own folder, and never in a run's.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::MARK;
use crate::digest::{sha256, sha256_of};
use crate::{Error, Result, files};

fn folder() -> Result<PathBuf> {
    let state = files::user_folder("XDG_STATE_HOME", ".local/state");
    state.map(|state| state.join("rlkit/secrets")).ok_or(Error::failed("HOME is not set"))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::reading(path, error))
}

/// Keeps `value`, and gives the text that `spell` makes of its placeholder.
///
/// One value always gets the same placeholder from one user, so that runs can still be told apart
/// and grouped. It is salted, so that nobody else can try passwords against it.
pub(super) fn keep(value: &Value, spell: impl Fn(&str) -> String) -> Result<String> {
    let (folder, json) = (folder()?, value.to_string());
    files::create_private(&folder.join("salt"), uuid::Uuid::new_v4().as_bytes())?;
    let id = sha256_of([&read(&folder.join("salt"))?[..], json.as_bytes()]);
    let shown = spell(&format!("{MARK}-{}>", &id[..12]));
    files::create_private(&folder.join(sha256(shown.as_bytes())), json.as_bytes())?;
    Ok(shown)
}

/// The value that [`keep`] gave exactly this text for.
pub(super) fn fetch(shown: &str) -> Option<Value> {
    serde_json::from_slice(&read(&folder().ok()?.join(sha256(shown.as_bytes()))).ok()?).ok()
}
