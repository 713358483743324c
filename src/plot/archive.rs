//! A payload as a ZIP file with a manifest.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{Cursor, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::payload::{MAX_BYTES, MAX_FILES, is_safe};
use super::{PackedFile, Payload, Recipe};
use crate::digest::sha256;
use crate::terminal::grouped;
use crate::{Error, Result};

const FORMAT: u64 = 1;
const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u64,
    #[serde(default)]
    recipe: Recipe,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    picture: Option<String>,
    sources: Vec<Listed>,
    data: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    name: String,
    /// The name's exact bytes, where they are not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name_base64: Option<String>,
    /// Where the content is in the ZIP.
    entry: String,
    bytes: u64,
    sha256: String,
}

pub(super) fn write(payload: &Payload) -> Result<Vec<u8>> {
    check_limits(payload.files().map(|file| file.content.len() as u64))?;
    let mut entries = HashSet::new();
    let mut list = |folder: &str, files: &[PackedFile]| -> Vec<Listed> {
        let describe = |(index, file): (usize, &PackedFile)| {
            let name = file.name.display().to_string();
            let mut entry =
                format!("{folder}/{}", name.replace(|c: char| c == '\\' || c.is_control(), "_"));
            while !entries.insert(entry.clone()) {
                entry += &format!("~{index}");
            }
            let exact = || BASE64_STANDARD.encode(file.name.as_os_str().as_bytes());
            let name_base64 = file.name.to_str().is_none().then(exact);
            Listed {
                name,
                name_base64,
                entry,
                bytes: file.content.len() as u64,
                sha256: sha256(&file.content),
            }
        };
        files.iter().enumerate().map(describe).collect()
    };
    let manifest = Manifest {
        format: FORMAT,
        recipe: payload.recipe.clone(),
        picture: payload.picture.clone(),
        sources: list("sources", &payload.sources),
        data: list("data", &payload.data),
    };
    let text = serde_json::to_vec_pretty(&manifest).map_err(Error::failed)?;
    let listed = manifest.sources.iter().chain(&manifest.data).map(|listed| listed.entry.as_str());
    let contents = listed.zip(payload.files().map(PackedFile::content));

    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    // With no time stamps, the same files always give the same bytes.
    let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Deflated);
    for (entry, content) in [(MANIFEST, &text[..])].into_iter().chain(contents) {
        zip.start_file(entry, options.unix_permissions(0o644)).map_err(Error::failed)?;
        zip.write_all(content).map_err(Error::failed)?;
    }
    Ok(zip.finish().map_err(Error::failed)?.into_inner())
}

pub(super) fn read(bytes: &[u8]) -> Result<Payload> {
    if !bytes.starts_with(b"PK") {
        return Err(Error::damaged("the start of its payload is missing"));
    }
    let mut zip = open(bytes)?;
    let text = entry(&mut zip, MANIFEST, MAX_MANIFEST_BYTES)?;
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    let unreadable = |error| Error::damaged(format!("its manifest is unreadable: {error}"));
    let Versioned { format } = serde_json::from_slice(&text).map_err(unreadable)?;
    if format > FORMAT {
        return Err(Error::input(format!(
            "payload format {format} needs a newer rlkit; this one reads {FORMAT}"
        )));
    }
    let manifest: Manifest = serde_json::from_slice(&text).map_err(unreadable)?;
    check_limits(manifest.sources.iter().chain(&manifest.data).map(|listed| listed.bytes))?;

    let mut payload = Payload::new();
    for listed in &manifest.sources {
        payload = payload.with_source(name(listed)?, verified(&mut zip, listed)?);
    }
    for listed in &manifest.data {
        payload = payload.with_data(name(listed)?, verified(&mut zip, listed)?);
    }
    payload.recipe = manifest.recipe;
    payload.picture = manifest.picture.filter(|name| is_safe(name.as_ref()));
    Ok(payload)
}

/// The zip crate searches a whole file for its directory and believes the count that it finds. A
/// payload has no comment, so the directory's record is the last thing in it.
fn open(bytes: &[u8]) -> Result<ZipArchive<Cursor<&[u8]>>> {
    let Some([b'P', b'K', 5, 6, _, _, _, _, _, _, low, high, ..]) = bytes.last_chunk::<22>() else {
        return Err(Error::damaged("the end of its payload is missing"));
    };
    check_limits((1..u16::from_le_bytes([*low, *high])).map(|_| 0))?;
    ZipArchive::new(Cursor::new(bytes)).map_err(Error::damaged)
}

fn check_limits(sizes: impl Iterator<Item = u64>) -> Result<()> {
    let (count, total) =
        sizes.fold((0, 0u64), |(count, total), size| (count + 1, total.saturating_add(size)));
    let problem = if count > MAX_FILES {
        format!("{} files, past the limit of {}", grouped(count as u64), grouped(MAX_FILES as u64))
    } else if total > MAX_BYTES as u64 {
        format!("{} bytes, past the limit of {} MiB", grouped(total), MAX_BYTES >> 20)
    } else {
        return Ok(());
    };
    Err(Error::input(format!("the payload has {problem}")))
}

fn name(listed: &Listed) -> Result<PathBuf> {
    let bytes = match &listed.name_base64 {
        Some(exact) => BASE64_STANDARD.decode(exact).map_err(Error::damaged)?,
        None => listed.name.clone().into_bytes(),
    };
    let name = PathBuf::from(OsString::from_vec(bytes));
    if !is_safe(&name) {
        let shown: String = name.to_string_lossy().chars().take(200).collect();
        return Err(Error::input(format!("the packed name `{shown}` is no path inside a folder")));
    }
    Ok(name)
}

fn verified(zip: &mut ZipArchive<Cursor<&[u8]>>, listed: &Listed) -> Result<Vec<u8>> {
    let content = entry(zip, &listed.entry, listed.bytes)?;
    if content.len() as u64 != listed.bytes
        || !sha256(&content).eq_ignore_ascii_case(&listed.sha256)
    {
        return Err(Error::damaged(format!("`{}` does not match its checksum", listed.name)));
    }
    Ok(content)
}

/// Stops at `limit`, whatever size the entry claims to have.
fn entry(zip: &mut ZipArchive<Cursor<&[u8]>>, name: &str, limit: u64) -> Result<Vec<u8>> {
    let failed = |error: &dyn std::fmt::Display| Error::damaged(format!("`{name}`: {error}"));
    let file = zip.by_name(name).map_err(|error| failed(&error))?;
    let mut content = Vec::new();
    let claimed = file.size();
    if claimed <= limit {
        file.take(claimed + 1).read_to_end(&mut content).map_err(|error| failed(&error))?;
    }
    if claimed > limit || content.len() as u64 > claimed {
        return Err(failed(&"it inflates past its stated size, like a decompression bomb"));
    }
    Ok(content)
}
