//! The payload in a PNG: an `eXIf` chunk before the pixels, and `rlKt` chunks after them.

use std::io::Read;

use super::{Metadata, continuations, is_pickle, tiff};
use crate::{Error, Result};

pub(super) const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
/// Ancillary, private and safe to copy, says the case of its letters.
const CONTINUATION: &[u8; 4] = b"rlKt";
/// libpng warns of a chunk of 8,000,000 bytes.
const MAX_CHUNK: usize = 7_900_000;
/// Room for a full `eXIf` chunk in hexadecimal.
const MAX_PROFILE_TEXT: u64 = 32 << 20;

struct Chunk<'a> {
    kind: &'a [u8; 4],
    data: &'a [u8],
    /// With its length and checksum. For `IEND`, with anything that follows it too.
    whole: &'a [u8],
}

impl Chunk<'_> {
    /// What follows the keyword, in a text chunk that says that it holds EXIF data.
    fn profile_text(&self) -> Option<&[u8]> {
        let (name, rest) = self.data.strip_prefix(b"Raw profile type ")?.split_at_checked(5)?;
        (name.eq_ignore_ascii_case(b"exif\0") || name.eq_ignore_ascii_case(b"app1\0"))
            .then_some(rest)
    }

    /// That data, as ImageMagick and exiv2 write it: a line with a name, one with a length, and
    /// hexadecimal digits.
    fn raw_profile(&self) -> Option<Vec<u8>> {
        let (compressed, body) = match (self.kind, self.profile_text()?) {
            (b"tEXt", body) => (false, body),
            (b"zTXt", [_, body @ ..]) => (true, body),
            (b"iTXt", [flag, _, rest @ ..]) => (*flag != 0, rest.splitn(3, |&b| b == 0).nth(2)?),
            _ => return None,
        };
        let source: Box<dyn Read> = if compressed {
            Box::new(flate2::read::ZlibDecoder::new(body))
        } else {
            Box::new(body)
        };
        let text = std::io::read_to_string(source.take(MAX_PROFILE_TEXT)).ok()?;
        let digits = text.split_ascii_whitespace().skip(2).flat_map(str::chars);
        let digits: Vec<u8> = digits.map(|c| Some(c.to_digit(16)? as u8)).collect::<Option<_>>()?;
        let bytes: Vec<u8> =
            digits.as_chunks().0.iter().map(|[high, low]| high << 4 | low).collect();
        let tiff = bytes.strip_prefix(b"Exif\0\0").unwrap_or(&bytes);
        tiff::payload(tiff).is_ok().then(|| tiff.into())
    }
}

/// The picture's first raw profile, and its chunk. Only a few are tried, since each may be a bomb.
fn raw_profile(picture: &[u8]) -> Result<Option<(&[u8], Vec<u8>)>> {
    let (mut found, mut tries) = (None, 0..4);
    walk(picture, |chunk| {
        if found.is_none() && chunk.profile_text().is_some() && tries.next().is_some() {
            found = chunk.raw_profile().map(|tiff| (chunk.whole, tiff));
        }
    })?;
    Ok(found)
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
            split().ok_or_else(|| Error::damaged("the PNG ends early"))?;
        if crc32fast::hash(checked).to_be_bytes() != *checksum {
            return Err(Error::damaged(format!(
                "its {} chunk fails its checksum",
                kind.escape_ascii()
            )));
        }
        has_pixels |= kind == b"IDAT";
        if kind == b"IEND" {
            visit(Chunk { kind, data, whole: rest });
            return if has_pixels { Ok(()) } else { Err(Error::damaged("the PNG has no pixels")) };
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
    if found.exif.is_empty() {
        found.exif = raw_profile(picture)?.map(|(_, tiff)| tiff).unwrap_or_default();
    }
    Ok(found)
}

pub(super) fn embed(picture: &[u8], archive: &[u8]) -> Result<Vec<u8>> {
    let (mut exif, mut outdated) = (metadata(picture)?.exif, None);
    if let Some((chunk, tiff)) = raw_profile(picture)? {
        // A converter may have moved an earlier payload there.
        outdated = (!tiff::payload(&tiff)?.is_empty()).then_some(chunk);
        // Readers take `eXIf` in place of a raw profile, so it has to say all that that does.
        if tiff::is_bare(&exif) {
            exif = tiff;
        }
    }
    let (exif, rest) = tiff::embed(exif, archive, MAX_CHUNK)?;
    let mut exif = Some(exif);
    let mut out = Vec::with_capacity(picture.len() + archive.len() + 4096);
    out.extend_from_slice(SIGNATURE);
    walk(picture, |chunk| {
        match chunk.kind {
            b"eXIf" | CONTINUATION => return,
            _ if outdated == Some(chunk.whole) => return,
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
