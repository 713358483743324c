//! Figures that carry their own data and source.
//!
//! [`pack`] puts a [`Payload`] of files into a PNG, JPEG, SVG or PDF without touching its pixels,
//! and [`unpack`] gets it back. `docs/formats.md` specifies the format.
//!
//! ```
//! # let folder = tempfile::tempdir().unwrap();
//! # let figure = folder.path().join("figure.png");
//! # image::RgbImage::new(8, 8).save(&figure).unwrap();
//! use rlkit::plot::{Payload, pack, unpack};
//!
//! let payload = Payload::new().with_source("plot.py", "...").with_data("results.csv", "x,y\n1,2\n");
//! pack(&figure, &payload)?;
//! assert_eq!(unpack(&figure)?.data()[0].content(), b"x,y\n1,2\n");
//! # Ok::<(), rlkit::Error>(())
//! ```

mod archive;
pub(crate) mod cell;
mod container;
pub(crate) mod curve;
#[cfg(test)]
mod fuzz;
mod legacy;
mod payload;
pub(crate) mod script;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use container::Found;
pub(crate) use payload::{MAX_BYTES, Recipe};
pub use payload::{PackedFile, Payload};

use crate::files::{self, Written};
use crate::{Error, Result};

/// Room for the largest payload, in base64, and a large picture.
pub(crate) const MAX_PICTURE_BYTES: usize = 512 << 20;

/// Packs `payload` into the picture at `path`, in place of any earlier payload.
///
/// Pixels and other metadata stay byte for byte, though a PDF's objects are written anew. The file as
/// it was is kept as a version.
pub fn pack(path: impl AsRef<Path>, payload: &Payload) -> Result<Written> {
    let path = path.as_ref();
    let packed = embed(&read(path, MAX_PICTURE_BYTES)?, payload);
    files::write(path, packed.map_err(|error| error.at(path.display()))?)
}

/// Like [`pack`], for a picture in memory.
///
/// ```
/// use rlkit::plot::{Payload, embed, extract};
///
/// let picture = br#"<svg xmlns="http://www.w3.org/2000/svg"><circle r="4"/></svg>"#;
/// let packed = embed(picture, &Payload::new().with_data("radius.txt", "4"))?;
/// assert_eq!(extract(&packed)?.data()[0].content(), b"4");
/// # Ok::<(), rlkit::Error>(())
/// ```
pub fn embed(picture: &[u8], payload: &Payload) -> Result<Vec<u8>> {
    let packed = container::embed(picture, &archive::write(payload)?)?;
    if packed.len() > MAX_PICTURE_BYTES {
        return Err(Error::input("the packed picture would be past the limit of 512 MiB"));
    }
    Ok(packed)
}

/// The files in the picture at `path`, with their checksums verified. Nothing is executed.
///
/// Figures from the Python `@packplot` decorator open too.
pub fn unpack(path: impl AsRef<Path>) -> Result<Payload> {
    let path = path.as_ref();
    extract(&read(path, MAX_PICTURE_BYTES)?).map_err(|error| error.at(path.display()))
}

/// Like [`unpack`], for a picture in memory.
pub fn extract(picture: &[u8]) -> Result<Payload> {
    match container::extract(picture)? {
        Some(Found::Archive(zip)) => archive::read(&zip),
        Some(Found::Pickle(pickle)) => legacy::read(pickle),
        None => Err(Error::input("this picture has no payload")
            .hint("chat apps and image optimisers strip metadata, so ask for the original file")),
    }
}

/// A whole file, unless it has more than `limit` bytes.
pub(crate) fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        if length > limit as u64 {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(length as usize);
        // Pipes and devices do not tell their length.
        file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        std::io::Result::Ok(Some(bytes).filter(|bytes| bytes.len() <= limit))
    };
    let too_large = || Error::reading(path, format!("it is past the limit of {} MiB", limit >> 20));
    read().map_err(|error| Error::reading(path, error))?.ok_or_else(too_large)
}
