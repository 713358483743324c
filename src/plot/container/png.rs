//! The payload in a PNG: an `eXIf` chunk before the pixels, and `rlKt` chunks after them.

use super::{Metadata, continuations, damaged, is_pickle, tiff};
use crate::Result;

pub(super) const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
/// Ancillary, private and safe to copy, says the case of its letters.
const CONTINUATION: &[u8; 4] = b"rlKt";
/// libpng warns of a chunk of 8,000,000 bytes.
const MAX_CHUNK: usize = 7_900_000;

struct Chunk<'a> {
    kind: &'a [u8; 4],
    data: &'a [u8],
    /// With its length and checksum. For `IEND`, with anything that follows it too.
    whole: &'a [u8],
}

/// Visits every chunk up to `IEND`.
fn walk<'a>(picture: &'a [u8], mut visit: impl FnMut(Chunk<'a>)) -> Result<()> {
    let mut rest = &picture[SIGNATURE.len()..];
    let mut has_pixels = false;
    loop {
        let split = || {
            let (length, body) = rest.split_first_chunk()?;
            let (checked, after) =
                body.split_at_checked(4 + u32::from_be_bytes(*length) as usize)?;
            Some((checked, checked.split_first_chunk()?, after.first_chunk()?))
        };
        let (checked, (kind, data), checksum) =
            split().ok_or_else(|| damaged("the PNG ends early"))?;
        if crc32fast::hash(checked).to_be_bytes() != *checksum {
            return Err(damaged(format!("its {} chunk fails its checksum", kind.escape_ascii())));
        }
        has_pixels |= kind == b"IDAT";
        if kind == b"IEND" {
            visit(Chunk { kind, data, whole: rest });
            return if has_pixels { Ok(()) } else { Err(damaged("the PNG has no pixels")) };
        }
        let (whole, after) = rest.split_at(data.len() + 12);
        visit(Chunk { kind, data, whole });
        rest = after;
    }
}

pub(super) fn metadata(picture: &[u8]) -> Result<Metadata<'_>> {
    let mut found = Metadata::default();
    walk(picture, |Chunk { kind, data, .. }| match kind {
        b"eXIf" if is_pickle(data) => found.pickle = Some(data),
        b"eXIf" if found.exif.is_empty() => {
            found.exif = data.strip_prefix(b"Exif\0\0").unwrap_or(data).into();
        }
        CONTINUATION => found.continuations.push(data),
        _ => {}
    })?;
    Ok(found)
}

pub(super) fn embed(picture: &[u8], archive: &[u8]) -> Result<Vec<u8>> {
    let (exif, rest) = tiff::embed(metadata(picture)?.exif, archive, MAX_CHUNK)?;
    let mut exif = Some(exif);
    let mut out = Vec::with_capacity(picture.len() + archive.len() + 4096);
    out.extend_from_slice(SIGNATURE);
    walk(picture, |chunk| {
        match chunk.kind {
            b"eXIf" | CONTINUATION => return,
            // An animation's first frame control has to stay next to its pixels.
            b"IDAT" | b"fcTL" if let Some(exif) = exif.take() => {
                write_chunk(&mut out, b"eXIf", &[&exif])
            }
            b"IEND" => continuations(rest, MAX_CHUNK)
                .for_each(|(index, part)| write_chunk(&mut out, CONTINUATION, &[&index, part])),
            _ => {}
        }
        out.extend_from_slice(chunk.whole);
    })?;
    Ok(out)
}

fn write_chunk(out: &mut Vec<u8>, kind: &[u8; 4], parts: &[&[u8]]) {
    out.extend((parts.iter().map(|part| part.len()).sum::<usize>() as u32).to_be_bytes());
    let start = out.len();
    out.extend(kind);
    parts.iter().for_each(|part| out.extend_from_slice(part));
    out.extend(crc32fast::hash(&out[start..]).to_be_bytes());
}
