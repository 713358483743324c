//! The payload in a page: base64 in a `<script>` element, which browsers neither run nor show.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;

use crate::{Error, Result};

const ID: &str = "id=\"rlkit-payload\"";
const DOCTYPE: &[u8] = b"<!doctype html";

pub(super) fn is_html(file: &[u8]) -> bool {
    let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii_start();
    text.get(..DOCTYPE.len()).is_some_and(|start| start.eq_ignore_ascii_case(DOCTYPE))
}

/// Where the element's text is, if there is such an element.
fn place(page: &[u8]) -> Result<Option<Range<usize>>> {
    let Some(id) = memmem::rfind(page, ID.as_bytes()) else { return Ok(None) };
    let after = |from: usize, byte| memchr::memchr(byte, &page[from..]).map(|at| from + at);
    let text = after(id, b'>').and_then(|end| Some(end + 1..after(end, b'<')?));
    text.map(Some).ok_or_else(|| Error::damaged("the page ends early"))
}

pub(super) fn extract(page: &[u8]) -> Result<Option<Vec<u8>>> {
    let decode = |text: Range<usize>| BASE64_STANDARD.decode(page[text].trim_ascii());
    place(page)?.map(decode).transpose().map_err(Error::damaged)
}

pub(super) fn embed(page: &[u8], archive: &[u8]) -> Result<Vec<u8>> {
    let letters = BASE64_STANDARD.encode(archive);
    let (replaced, new) = match place(page)? {
        Some(text) => (text, letters),
        None => {
            let end = memmem::rfind(page, b"</body>").unwrap_or(page.len());
            (end..end, format!("<script type=\"application/zip\" {ID}>{letters}</script>\n"))
        }
    };
    Ok([&page[..replaced.start], new.as_bytes(), &page[replaced.end..]].concat())
}
