//! Results, on stdout.

use std::fmt::Display;
use std::io::ErrorKind;

use serde::Serialize;

use crate::terminal::{is_unsafe, printable};
use crate::{Error, Result};

/// Writes bytes as they are. A closed pipe is no error.
pub(super) fn bytes(content: &[u8]) -> Result<()> {
    match crate::terminal::result(content) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes text and a line break, with control characters spelt out.
pub(super) fn line(text: impl Display) -> Result<()> {
    bytes(format!("{}\n", printable(&text.to_string())).as_bytes())
}

/// Writes one JSON value.
pub(super) fn json(value: &impl Serialize) -> Result<()> {
    let mut text = serde_json::to_vec(value).map_err(Error::failed)?;
    text.push(b'\n');
    json_text(&text)
}

/// Writes JSON, or a part of it. Characters that a terminal would act on become escapes, which
/// mean the same.
pub(super) fn json_text(json: &[u8]) -> Result<()> {
    if json.iter().all(|&byte| byte < 0x7f) {
        return bytes(json);
    }
    let mut safe = String::with_capacity(json.len());
    for c in String::from_utf8_lossy(json).chars() {
        match c > '~' && is_unsafe(c) {
            true => safe += &format!("\\u{:04x}", c as u32),
            false => safe.push(c),
        }
    }
    bytes(safe.as_bytes())
}
