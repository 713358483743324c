//! YAML as a tree that keeps each scalar's spelling and position.
//!
//! Scalars stay text until something asks for a type, so that `name: no` is a name and
//! `steps: 1e6` a count.

mod non_finite;
mod read;
mod write;

use std::fmt;
use std::sync::Arc;

use serde_json::Value as Json;

pub(crate) use non_finite::{
    NON_FINITE, non_finite, replace_non_finite, to_value, with_non_finite_as_text,
};
pub(crate) use read::{Limits, decode, parse};
pub(crate) use write::{block, flow, write_float, write_text};

/// Where a node was written: `pendulum.yaml:14:3`, or a command-line argument (line 0).
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub source: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl Place {
    pub fn whole(source: &str) -> Self {
        Self { source: source.into(), line: 0, column: 0 }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", self.source),
            line => write!(f, "{}:{line}:{}", self.source, self.column),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    /// Unquoted, so possibly a number, a boolean or null.
    Plain(String),
    /// Quoted, a block or tagged `!!str`: text for certain.
    Text(String),
    List(Vec<Node>),
    /// In the order written, with `<<` merges applied.
    Map(Vec<(Node, Node)>),
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub value: Value,
    /// As written, such as `!!binary` or `!!python/tuple`.
    pub tag: Option<Arc<str>>,
    pub place: Place,
}

impl Node {
    pub fn new(value: Value, place: Place) -> Self {
        Self { value, tag: None, place }
    }

    /// A scalar's text, whatever it looks like.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Text(text) => Some(text),
            _ => None,
        }
    }

    fn plain(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) => Some(text),
            _ => None,
        }
    }

    /// A mapping's value for `key`.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    /// The node under a dotted key.
    pub fn at(&self, key: &str) -> Option<&Node> {
        key.split('.').try_fold(self, |node, name| node.get(name))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// The tree with each plain scalar read as what it looks like. JSON has no NaN or infinity, so
    /// those stay text.
    pub fn to_json(&self) -> Json {
        self.to_json_with(|_| None)
    }

    /// The same, where [`non_finite`] tells those from text.
    pub fn to_exact_json(&self) -> Json {
        self.to_json_with(non_finite::of_word)
    }

    fn to_json_with(&self, special: fn(&str) -> Option<Json>) -> Json {
        match &self.value {
            _ if self.is_null() => Json::Null,
            Value::Text(text) => text.as_str().into(),
            Value::Plain(text) => boolean(text)
                .map(Json::from)
                .or_else(|| integer(text))
                .or_else(|| number(text).filter(|x| x.is_finite()).map(Json::from))
                .or_else(|| special(text))
                .unwrap_or_else(|| text.as_str().into()),
            Value::List(items) => items.iter().map(|item| item.to_json_with(special)).collect(),
            Value::Map(entries) => {
                let name = |key: &Node| key.text().map_or_else(|| flow(&key.to_json()), Into::into);
                entries
                    .iter()
                    .map(|(key, value)| (name(key), value.to_json_with(special)))
                    .collect()
            }
        }
    }
}

/// At the commas between values, and not those inside one, such as `[64, 64]`.
pub(crate) fn split(text: &str) -> Vec<&str> {
    let is_whole = |value: &str| {
        !value.starts_with(['[', '{', '"', '\'']) || parse(value, "", Limits::CONFIG).is_ok()
    };
    let (mut values, mut start) = (Vec::new(), 0);
    for (comma, _) in text.match_indices(',') {
        if is_whole(text[start..comma].trim()) {
            values.push(text[start..comma].trim());
            start = comma + 1;
        }
    }
    values.push(text[start..].trim());
    values
}

/// Whether `KEY=text` stands for `value`, as `1e3` does for 1000 and `64,64` for a list.
pub(crate) fn spells(text: &str, value: &Json) -> bool {
    fn same(node: &Node, value: &Json) -> bool {
        match (&node.value, value) {
            (Value::List(items), Json::Array(expected)) => {
                items.len() == expected.len() && items.iter().zip(expected).all(|(a, b)| same(a, b))
            }
            (_, Json::String(expected)) => node.text() == Some(expected),
            (_, Json::Number(expected)) if expected.is_f64() => {
                node.plain().and_then(number) == expected.as_f64()
            }
            _ => {
                let typed = node.to_json();
                typed == *value || typed.is_f64() && typed.as_f64() == value.as_f64()
            }
        }
    }
    let is_it = |text: &str| parse(text, "", Limits::CONFIG).is_ok_and(|node| same(&node, value));
    value == text || is_it(text) || value.is_array() && is_it(&format!("[{text}]"))
}

/// YAML 1.1's booleans, which are what PyYAML users write.
pub(crate) fn boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(["true", "yes", "on"]) {
        Some(true)
    } else {
        among(["false", "no", "off"]).then_some(false)
    }
}

/// The text without the underscores that group digits, if it starts like a number.
pub(crate) fn digits(text: &str) -> Option<String> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.').then(|| text.replace('_', ""))
}

fn integer(text: &str) -> Option<Json> {
    let digits = digits(text)?;
    digits.parse::<i64>().map(Json::from).or_else(|_| digits.parse::<u64>().map(Json::from)).ok()
}

/// Reads `3e-4`, `1_000`, `.5`, `.inf` and `.nan`.
pub(crate) fn number(text: &str) -> Option<f64> {
    match digits(text)?.to_ascii_lowercase().as_str() {
        ".inf" | "+.inf" => Some(f64::INFINITY),
        "-.inf" => Some(f64::NEG_INFINITY),
        ".nan" => Some(f64::NAN),
        digits => digits.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn commas_inside_a_value_do_not_split_it() {
        let values = super::split(r#"1e-3, [64,64],{a: 1, b: [2, 3]},"x,y",it's,null"#);
        assert_eq!(values, ["1e-3", "[64,64]", "{a: 1, b: [2, 3]}", r#""x,y""#, "it's", "null"]);
    }
}
