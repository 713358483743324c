//! Keeping secrets out of what Python environments save: an attribute may hold a session's token.

use serde_json::Value;

use super::journal::Journal;
use crate::secret;

/// A longer text is data.
const MAX_BYTES: usize = 8 << 10;
/// A shorter one is a label or a kind, which another user's evaluation must still find.
const MIN_BYTES: usize = 8;

/// A worker's saved environments with their secrets concealed. `None` if they have none.
pub(crate) fn conceal(state: &[u8]) -> Option<Vec<u8>> {
    with_texts(state, secret::conceal_text)
}

pub(crate) fn reveal(state: &[u8]) -> Option<Vec<u8>> {
    with_texts(state, |_, text| secret::reveal_text(text))
}

/// `change` gets each text of the environments' own data, after the name that it most likely has.
fn with_texts(state: &[u8], change: fn(&str, &str) -> String) -> Option<Vec<u8>> {
    let mut journals: Vec<Journal> = rmp_serde::from_slice(state).ok()?;
    let mut has_changed = false;
    for json in journals.iter_mut().flat_map(|journal| journal.marks.users_data()) {
        let changed = with_strings(json, change);
        has_changed |= changed != *json;
        *json = changed;
    }
    has_changed.then(|| rmp_serde::to_vec_named(&journals).ok())?
}

/// Python's JSON has NaN and integers of any size, so only its strings are parsed.
fn with_strings(mut json: &str, change: fn(&str, &str) -> String) -> String {
    let (mut changed, mut name) = (String::new(), String::new());
    while let Some(start) = json.find('"') {
        let mut strings = serde_json::Deserializer::from_str(&json[start..]).into_iter::<String>();
        let Some(Ok(text)) = strings.next() else { break };
        let (whole, rest) = json.split_at(start + strings.byte_offset());
        // Bytes follow their kind or their dtype, and may by chance look like anything.
        let is_bytes = name == "bytes" || name.starts_with(['<', '>', '|']);
        let new = (!is_bytes && (MIN_BYTES..MAX_BYTES).contains(&text.len()))
            .then(|| change(&name, &text));
        match new.filter(|new| *new != text) {
            Some(new) => changed.extend([&whole[..start], &Value::from(new).to_string()]),
            None => {
                changed += whole;
                if !["list", "tuple"].contains(&&*text) && text.len() < MAX_BYTES {
                    name = text;
                }
            }
        }
        json = rest;
    }
    changed + json
}
