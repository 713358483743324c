//! The payload in a JPEG: the EXIF segment, then APP9 segments.

use super::{Metadata, continuations, is_pickle, tiff};
use crate::{Error, Result};

pub(super) const SIGNATURE: &[u8] = b"\xFF\xD8";
const APP0: u8 = 0xE0;
const APP1: u8 = 0xE1;
const APP9: u8 = 0xE9;
const START_OF_SCAN: u8 = 0xDA;
const END_OF_IMAGE: &[u8] = b"\xFF\xD9";
const JFIF: &[u8] = b"JFIF\0";
const EXIF: &[u8] = b"Exif\0\0";
const CONTINUATION: &[u8] = b"rlkit\0";
/// What a segment holds after its length and its identifier.
const MAX_SEGMENT: usize = 65_535 - 2 - 6;

enum Segment<'a> {
    Exif(&'a [u8]),
    Pickle(&'a [u8]),
    Continuation(&'a [u8]),
    /// Its marker and all its bytes. The start of the scan comes with the rest of the file.
    Other(u8, &'a [u8]),
}

fn walk<'a>(picture: &'a [u8], mut visit: impl FnMut(Segment<'a>)) -> Result<()> {
    let mut rest = &picture[SIGNATURE.len()..];
    let mut has_exif = false;
    loop {
        let split = || {
            // Any number of 0xFF may pad a marker.
            let at = rest.iter().position(|&byte| byte != 0xFF).filter(|&at| at > 0)?;
            let end = at + 1 + usize::from(u16::from_be_bytes(*rest[at + 1..].first_chunk()?));
            Some((rest[at], rest.get(at + 3..end)?, rest.split_at(end)))
        };
        let (marker, data, (whole, after)) =
            split().ok_or_else(|| Error::damaged("the JPEG ends early"))?;
        visit(match marker {
            START_OF_SCAN => {
                memchr::memmem::find(after, END_OF_IMAGE)
                    .ok_or_else(|| Error::damaged("the JPEG ends early"))?;
                visit(Segment::Other(marker, rest));
                return Ok(());
            }
            // exiftool spreads a long block over several segments. One with a TIFF header of its
            // own is a second block, and is left alone.
            APP1 if let Some(tiff) = data.strip_prefix(EXIF)
                && !(has_exif && matches!(tiff.first_chunk(), Some(b"MM\0*" | b"II*\0"))) =>
            {
                has_exif = true;
                Segment::Exif(tiff)
            }
            APP1 if is_pickle(data) => Segment::Pickle(data),
            APP9 if let Some(part) = data.strip_prefix(CONTINUATION) => Segment::Continuation(part),
            _ => Segment::Other(marker, whole),
        });
        rest = after;
    }
}

pub(super) fn metadata(picture: &[u8]) -> Result<Metadata<'_>> {
    let mut found = Metadata::default();
    walk(picture, |segment| match segment {
        Segment::Exif(tiff) => found.exif.extend_from_slice(tiff),
        Segment::Pickle(pickle) => found.pickle = Some(pickle),
        Segment::Continuation(part) => found.continuations.push(part),
        Segment::Other(..) => {}
    })?;
    Ok(found)
}

pub(super) fn embed(picture: &[u8], archive: &[u8]) -> Result<Vec<u8>> {
    // In a JPEG, EXIF data that gives no resolution stands for 72 dpi, unless JFIF's header has one.
    let exif = metadata(picture)?.exif;
    let (exif, rest) = match tiff::is_bare(&exif) && !has_density(picture)? {
        true => (vec![], archive),
        false => tiff::embed(exif, archive, MAX_SEGMENT)?,
    };
    let mut exif = Some(exif);
    let mut out = Vec::with_capacity(picture.len() + archive.len() + archive.len() / 1000 + 4096);
    out.extend_from_slice(SIGNATURE);
    walk(picture, |segment| {
        let Segment::Other(marker, whole) = segment else { return };
        // JFIF's APP0 has to come first, and EXIF straight after it.
        if let Some(exif) = exif.take_if(|_| marker != APP0) {
            exif.chunks(MAX_SEGMENT).for_each(|part| write_segment(&mut out, APP1, &[EXIF, part]));
            for (index, part) in continuations(rest, MAX_SEGMENT - 4) {
                write_segment(&mut out, APP9, &[CONTINUATION, &index, part]);
            }
        }
        out.extend_from_slice(whole);
    })?;
    Ok(out)
}

/// Whether a JFIF header gives pixels to the inch or centimetre, and not only their shape.
fn has_density(picture: &[u8]) -> Result<bool> {
    let mut found = false;
    walk(picture, |segment| {
        if let Segment::Other(APP0, whole) = segment {
            let header = memchr::memmem::find(whole, JFIF).map(|at| &whole[at + JFIF.len()..]);
            found |= matches!(header, Some([_major, _minor, 1 | 2, ..]));
        }
    })?;
    Ok(found)
}

fn write_segment(out: &mut Vec<u8>, marker: u8, parts: &[&[u8]]) {
    out.extend([0xFF, marker]);
    out.extend((2 + parts.iter().map(|part| part.len()).sum::<usize>() as u16).to_be_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}
