//! The payload in an SVG: base64 in `<rlkit:payload>` elements of a `<metadata>` element.
//!
//! The XML is only searched. Every byte that is not the payload's stays as it is.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::{Error, Result};

const NAMESPACE: &str = "urn:rlkit:payload";
const ID: &str = "rlkit-payload";
/// libxml2 refuses a text of more than ten million characters.
const MAX_PART: usize = 3 << 20;

/// Where things are in the file.
struct Outline<'a> {
    /// The root element's name, with its prefix.
    root: &'a [u8],
    /// Where its closing tag starts, or its `/>`.
    end: usize,
    /// The text of each payload element.
    parts: Vec<Range<usize>>,
    /// Those elements, or whole the one around them if it holds nothing else.
    payload_spans: Vec<Range<usize>>,
}

pub(super) fn is_svg(picture: &[u8]) -> bool {
    let text = picture.strip_prefix("\u{feff}".as_bytes()).unwrap_or(picture);
    let has = |tag: &[u8]| memchr::memmem::find(text, tag).is_some();
    text.trim_ascii_start().starts_with(b"<") && (has(b"<svg") || has(b":svg"))
}

/// The name of the attribute that has this value.
fn attribute<'a>(tag: &'a BytesStart, value: &str) -> Option<&'a str> {
    let mut attributes = tag.attributes();
    let mut attributes = attributes.with_checks(false).map_while(Result::ok);
    attributes.find(|found| found.value == value).map(|found| found.key.0)
}

fn outline(picture: &[u8]) -> Result<Outline<'_>> {
    // Only the markup matters, so the text may have any encoding and any entities.
    let markup = |&byte: &u8| if byte.is_ascii() && byte != b'&' { byte } else { b'_' };
    let text: Vec<u8> = picture.iter().map(markup).collect();
    let mut reader = Reader::from_reader(&text[..]);
    reader.config_mut().check_end_names = false;
    reader.config_mut().allow_unmatched_ends = true;
    let position = |reader: &Reader<_>| reader.buffer_position() as usize;
    let with_space = |end: usize| picture.len() - picture[end..].trim_ascii_start().len();
    let (mut parts, mut payload_spans, mut opened, mut closing) = (vec![], vec![], false, None);
    // The payload element's name; and where rlkit's `<metadata>` starts, after how many of `payload_spans`.
    let (mut payload, mut holder) = ("rlkit:payload".to_owned(), None);
    while let (start, Ok(event)) = (position(&reader), reader.read_event()) {
        // A program that writes the file again may choose another prefix, and declare it anywhere.
        if let Event::Start(tag) = &event
            && let Some(prefix) =
                attribute(tag, NAMESPACE).and_then(|key| key.strip_prefix("xmlns:"))
        {
            payload = format!("{prefix}:payload");
        }
        match event {
            Event::Start(tag) if tag.name().0 == payload => {
                let inside = reader.read_to_end(tag.name());
                let inside =
                    inside.map_err(|_| Error::damaged("its payload element is not closed"))?;
                parts.push(inside.start as usize..inside.end as usize);
                payload_spans.push(start..with_space(position(&reader)));
            }
            Event::Start(tag) if tag.local_name().as_ref() == "svg" => {
                (opened, holder) = (true, None)
            }
            Event::Start(tag) => {
                holder =
                    (attribute(&tag, ID) == Some("id")).then_some((start, payload_spans.len()));
            }
            Event::End(tag) if tag.local_name().as_ref() == "svg" && opened => {
                (closing, holder) =
                    (Some((&picture[start + 2..][..tag.name().0.len()], start)), None);
            }
            Event::End(_) if let Some((start, before)) = holder.take() => {
                payload_spans.truncate(before);
                payload_spans.push(start..with_space(position(&reader)));
            }
            Event::Empty(tag)
                if tag.local_name().as_ref() == "svg" && !opened && closing.is_none() =>
            {
                let name = &picture[start + 1..][..tag.name().0.len()];
                (closing, holder) = (Some((name, position(&reader) - 2)), None);
            }
            Event::Text(text) if text.trim_ascii().is_empty() => {}
            Event::Eof => break,
            _ => holder = None,
        }
    }
    let closing =
        closing.filter(|(_, end)| payload_spans.last().is_none_or(|last| last.end <= *end));
    let (root, end) = closing.ok_or_else(|| Error::damaged("the SVG ends early"))?;
    Ok(Outline { root, end, parts, payload_spans })
}

pub(super) fn extract(picture: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut archive = None;
    for part in outline(picture)?.parts {
        let letters: Vec<u8> =
            picture[part].iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
        BASE64_STANDARD
            .decode_vec(letters, archive.get_or_insert_default())
            .map_err(Error::damaged)?;
    }
    Ok(archive)
}

pub(super) fn embed(picture: &[u8], archive: &[u8]) -> Result<Vec<u8>> {
    let Outline { root, end, payload_spans, .. } = outline(picture)?;
    let (mut out, mut copied) = (Vec::new(), 0);
    for old in payload_spans.into_iter().chain(std::iter::once(end..end)) {
        out.extend_from_slice(&picture[copied..old.start]);
        copied = old.end;
    }
    let after_empty_root = picture[end..].strip_prefix(b"/>");
    out.extend(after_empty_root.map(|_| b'>'));
    let prefix = &root[..root.len() - "svg".len()];
    let opening = format!("metadata id=\"{ID}\" xmlns:rlkit=\"{NAMESPACE}\">\n");
    out.extend([b"<", prefix, opening.as_bytes()].concat());
    for part in archive.chunks(MAX_PART) {
        out.extend(
            format!("<rlkit:payload>{}</rlkit:payload>\n", BASE64_STANDARD.encode(part)).bytes(),
        );
    }
    out.extend([b"</", prefix, b"metadata>\n"].concat());
    match after_empty_root {
        Some(rest) => out.extend([b"</", root, b">", rest].concat()),
        None => out.extend_from_slice(&picture[end..]),
    }
    Ok(out)
}
