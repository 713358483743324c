//! `@packplot`, whose function writes its picture in place.

use std::path::{Path, PathBuf};

use crate::plot::{self, Payload, Recipe};
use crate::terminal::{note, warn};
use crate::{Error, Result, files};

/// The folder that puts the guard into a Python, with `binary` to keep what it would overwrite.
pub fn guard_folder(binary: &Path) -> Result<PathBuf> {
    files::guard::install(binary)
}

/// Copies a picture that is about to be drawn over to a version, unless there is nothing to lose.
pub fn keep(path: &Path) -> Result<Option<PathBuf>> {
    match path.canonicalize() {
        Ok(real) if real.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) => {
            files::keep_copy(&real)
        }
        _ => Ok(None),
    }
}

/// Packs a call of `function` into the picture that it has just saved. `kept` is from [`keep`].
pub fn pack_call(
    path: &Path,
    kept: Option<PathBuf>,
    function: String,
    mut payload: Payload,
) -> Result<()> {
    payload.recipe = Recipe::Function { function };
    let picture = plot::read(path, plot::MAX_PICTURE_BYTES)?;
    let packed = plot::embed(&picture, &payload.for_picture(path))?;
    files::complete(path, &packed)?;
    match kept {
        // Drawing the same figure again changes nothing, as any other write of the same content.
        Some(kept) if std::fs::read(&kept).is_ok_and(|old| old == packed) => files::discard(&kept)?,
        Some(kept) => note(format_args!("kept the old {} as {}", path.display(), kept.display())),
        None => {}
    }
    Ok(())
}

/// A picture's `recipe.kind` and its files.
pub fn unpack(path: &Path) -> Result<(String, Payload)> {
    let payload = plot::unpack(path)?;
    payload.warnings.iter().for_each(warn);
    let recipe = serde_json::to_value(&payload.recipe).map_err(Error::failed)?;
    Ok((recipe["kind"].as_str().unwrap_or_default().into(), payload))
}
