//! Text in a CSV cell, which a spreadsheet must not run as a formula.

use std::borrow::Cow;

use serde_json::Value;

/// Puts `'` before text that starts like a formula.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

/// Null is an empty cell, and a list or map is its JSON.
pub(crate) fn of_json(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => escape(text).into(),
        other => other.to_string(),
    }
}
