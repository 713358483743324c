//! The payload in an SVG: base64 in `<rlkit:payload>` elements of a `<metadata>` element.

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;

use super::damaged;
use crate::Result;

const OPEN: &str = "<metadata id=\"rlkit-payload\" xmlns:rlkit=\"urn:rlkit:payload\">\n";
const CLOSE: &str = "</metadata>\n";
/// libxml2 refuses a text of more than ten million characters.
const MAX_PART: usize = 3 << 20;

pub(super) fn is_svg(picture: &[u8]) -> bool {
    let text = picture.strip_prefix("\u{feff}".as_bytes()).unwrap_or(picture);
    text.trim_ascii_start().starts_with(b"<") && memmem::find(text, b"<svg").is_some()
}

/// What comes before the closing tag, and the rest.
fn body(picture: &[u8]) -> Result<(&[u8], &[u8])> {
    let end = memmem::rfind(picture, b"</svg").ok_or_else(|| damaged("the SVG ends early"))?;
    Ok(picture.split_at(end))
}

/// What comes before the first payload element, its text, and what comes after it. Editors may
/// have added attributes.
fn next_part(text: &[u8]) -> Result<Option<[&[u8]; 3]>> {
    let Some(start) = memmem::find(text, b"<rlkit:payload") else { return Ok(None) };
    let split = || {
        let inside = &text[start + memchr::memchr(b'>', &text[start..])? + 1..];
        let (part, after) = inside.split_at(memchr::memchr(b'<', inside)?);
        Some([&text[..start], part, after.strip_prefix(b"</rlkit:payload>")?.trim_ascii_start()])
    };
    split().map(Some).ok_or_else(|| damaged("its payload element is not closed"))
}

pub(super) fn extract(picture: &[u8]) -> Result<Option<Vec<u8>>> {
    let (mut rest, mut archive) = (body(picture)?.0, None);
    while let Some([_, part, after]) = next_part(rest)? {
        let letters: Vec<u8> =
            part.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
        BASE64_STANDARD.decode_vec(letters, archive.get_or_insert_default()).map_err(damaged)?;
        rest = after;
    }
    Ok(archive)
}

pub(super) fn embed(picture: &[u8], archive: &[u8]) -> Result<Vec<u8>> {
    let (mut rest, closing) = body(picture)?;
    let mut out = Vec::new();
    while let Some([before, _, after]) = next_part(rest)? {
        out.extend_from_slice(before);
        rest = after;
    }
    out.extend_from_slice(rest);
    let emptied = [OPEN, CLOSE].concat();
    if let Some(start) = memmem::rfind(&out, emptied.as_bytes()) {
        out.drain(start..start + emptied.len());
    }
    out.extend(OPEN.bytes());
    for part in archive.chunks(MAX_PART) {
        out.extend(
            format!("<rlkit:payload>{}</rlkit:payload>\n", BASE64_STANDARD.encode(part)).bytes(),
        );
    }
    out.extend([CLOSE.as_bytes(), closing].concat());
    Ok(out)
}
