//! One line of a log: `- {event: progress, step: 2048, return: -1204.5}`.
//!
//! A YAML parser would take a minute over a long log. So lines in the form that the logger writes
//! are split in place, with numbers left as text until asked for, and only other lines go to YAML.

use std::borrow::Cow;
use std::fmt::Write;

use serde_json::{Map, Value};

use crate::yaml::{self, Limits, NON_FINITE};

/// How the logger starts every progress line.
pub(in crate::run) const PROGRESS_PREFIX: &[u8] = b"- {event: progress, ";

/// Whether a line is blank or a comment.
pub(super) fn is_remark(line: &[u8]) -> bool {
    line.trim_ascii_start().first().is_none_or(|&first| first == b'#')
}

#[derive(Debug)]
pub(crate) enum Field<'a> {
    /// Spelt as JSON would, or as one of [`NON_FINITE`].
    Number(&'a str),
    /// Needs no escapes in JSON.
    Text(&'a str),
    Other(Box<Value>),
}

impl Field<'_> {
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Number(text) => text.parse().ok().or_else(|| yaml::number(text)),
            Self::Text(_) => None,
            Self::Other(value) => value.as_f64(),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Number(_) => None,
            Self::Text(text) => Some(text),
            Self::Other(value) => value.as_str(),
        }
    }

    /// JSON has no NaN or infinity, so those are null.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Number(text) => text.parse().map_or(Value::Null, Value::Number),
            Self::Text(text) => (*text).into(),
            Self::Other(value) => yaml::replace_non_finite(value, &|_| Value::Null),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Event<'a> {
    pub fields: Vec<(Cow<'a, str>, Field<'a>)>,
}

impl<'a> Event<'a> {
    /// Reads a line without its line break. `None` if it is no event.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?;
        let event = Self::split(line).or_else(|| Self::from_yaml(line))?;
        event.get("event").and_then(Field::text).is_some().then_some(event)
    }

    pub fn get(&self, key: &str) -> Option<&Field<'a>> {
        self.fields.iter().find(|(name, _)| name == key).map(|(_, field)| field)
    }

    /// `progress`, `finished` and so on.
    pub fn name(&self) -> &str {
        self.text("event").unwrap_or_default()
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.number()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    pub fn step(&self) -> Option<u64> {
        match self.get("step")? {
            Field::Number(text) if let Ok(step) = text.parse() => Some(step),
            other => other.number().filter(|step| *step >= 0.0).map(|step| step as u64),
        }
    }

    pub fn to_json(&self) -> Map<String, Value> {
        self.fields.iter().map(|(key, field)| (key.to_string(), field.to_json())).collect()
    }

    /// Appends what `to_json` would give, without building it.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        self.write_json_with(out, ["null"; 3]);
    }

    /// With these words for NaN, infinity and minus infinity.
    pub fn write_json_with(&self, out: &mut Vec<u8>, non_finite: [&str; 3]) {
        let quoted = |out: &mut Vec<u8>, text: &str| {
            out.push(b'"');
            out.extend_from_slice(text.as_bytes());
            out.push(b'"');
        };
        for (index, (key, field)) in self.fields.iter().enumerate() {
            out.push(if index == 0 { b'{' } else { b',' });
            match key {
                Cow::Borrowed(key) => quoted(out, key),
                Cow::Owned(key) => out.extend(Value::from(key.as_str()).to_string().bytes()),
            }
            out.push(b':');
            match field {
                Field::Number(text) => {
                    let special = NON_FINITE.iter().position(|word| word == text);
                    out.extend_from_slice(special.map_or(*text, |at| non_finite[at]).as_bytes())
                }
                Field::Text(text) => quoted(out, text),
                Field::Other(value) => write_nested(out, value, non_finite),
            }
        }
        out.push(b'}');
    }

    fn split(line: &'a str) -> Option<Self> {
        let mut rest = line.strip_prefix("- {")?;
        let mut fields = Vec::with_capacity(20);
        loop {
            let (key, after) = word(rest).or_else(|| quoted(rest))?;
            let (field, after) = value(after.strip_prefix(": ")?, key == "event")?;
            fields.push((key.into(), field));
            match after.strip_prefix(", ") {
                Some(next) => rest = next,
                None => return (after == "}").then_some(Self { fields }),
            }
        }
    }

    fn from_yaml(line: &str) -> Option<Self> {
        let limits = Limits { nodes: line.len(), bytes: line.len(), depth: 128 };
        let yaml::Value::List(items) = yaml::parse(line, "", limits).ok()?.value else {
            return None;
        };
        let yaml::Value::Map(entries) = &items.first()?.value else { return None };
        let field = |(key, node): &(yaml::Node, yaml::Node)| {
            let value = node.to_exact_json();
            let number = yaml::non_finite(&value).map(|which| Field::Number(NON_FINITE[which]));
            let field = number.unwrap_or(Field::Other(value.into()));
            Some((key.text()?.to_owned().into(), field))
        };
        Some(Self { fields: entries.iter().map(field).collect::<Option<_>>()? })
    }
}

fn write_nested(out: &mut Vec<u8>, value: &Value, non_finite: [&str; 3]) {
    let (brackets, items): (_, Vec<_>) = match value {
        _ if let Some(which) = yaml::non_finite(value) => {
            return out.extend(non_finite[which].bytes());
        }
        Value::Array(items) => (b"[]", items.iter().map(|item| (None, item)).collect()),
        Value::Object(entries) => (b"{}", entries.iter().map(|(key, x)| (Some(key), x)).collect()),
        other => return out.extend(other.to_string().bytes()),
    };
    out.push(brackets[0]);
    for (index, (key, item)) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend(
            key.iter().flat_map(|key| format!("{}:", Value::from(key.as_str())).into_bytes()),
        );
        write_nested(out, item, non_finite);
    }
    out.push(brackets[1]);
}

fn value(text: &str, is_name: bool) -> Option<(Field<'_>, &str)> {
    if let Some((number, rest)) = number(text) {
        return Some((Field::Number(number), rest));
    }
    // Any other bare word might be a boolean or null.
    let (text, rest) = if is_name { word(text) } else { None }.or_else(|| quoted(text))?;
    Some((Field::Text(text), rest))
}

fn word(text: &str) -> Option<(&str, &str)> {
    static IN_WORD: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte < 128 {
            table[byte as usize] =
                byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'..=b'/');
            byte += 1;
        }
        table
    };
    let end = text.bytes().position(|byte| !IN_WORD[byte as usize])?;
    text.as_bytes()[0].is_ascii_alphabetic().then(|| text.split_at(end))
}

fn quoted(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('"')?;
    let (inside, rest) = text.split_at(text.find(|c| matches!(c, '"' | '\\' | ..' '))?);
    Some((inside, rest.strip_prefix('"')?))
}

fn number(text: &str) -> Option<(&str, &str)> {
    let bytes = text.as_bytes();
    let digits_from = |start: usize| {
        let count = bytes.get(start..)?.iter().position(|byte| !byte.is_ascii_digit())?;
        (count > 0).then_some(start + count)
    };
    let start = usize::from(bytes.first() == Some(&b'-'));
    let Some(mut end) = digits_from(start) else {
        return NON_FINITE
            .iter()
            .find(|word| text.starts_with(**word))
            .map(|w| text.split_at(w.len()));
    };
    if bytes[start] == b'0' && end > start + 1 {
        return None;
    }
    if bytes[end] == b'.' {
        end = digits_from(end + 1)?;
    }
    if bytes[end] == b'e' {
        end = digits_from(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(text.split_at(end))
}

/// A line being written.
pub(super) struct EventLine(String);

impl EventLine {
    pub fn new(name: &str, step: u64) -> Self {
        let mut line = String::with_capacity(512) + "- {event: ";
        yaml::write_text(&mut line, name);
        let _ = write!(line, ", step: {step}");
        Self(line)
    }

    /// Whole numbers are written as integers, since many figures are counts.
    pub fn figure(&mut self, key: &str, number: f64) {
        self.key(key);
        if number.fract() == 0.0 && number.abs() < 1e15 {
            let _ = write!(self.0, "{}", number as i64);
        } else {
            yaml::write_float(&mut self.0, number);
        }
    }

    pub fn field(&mut self, key: &str, value: &Value) {
        self.key(key);
        self.0.push_str(&yaml::flow(value));
    }

    fn key(&mut self, key: &str) {
        self.0.push_str(", ");
        yaml::write_text(&mut self.0, key);
        self.0.push_str(": ");
    }

    pub fn finish(self) -> String {
        self.0 + "}\n"
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_quick_reader_agrees_with_yaml(key in "[a-z_/ 中]{1,3}", bits: u64, step: u64) {
            let mut line = EventLine::new("progress", step);
            line.figure(&key, f64::from_bits(bits));
            line.figure("small", (bits % 2001) as f64 / 8.0 - 125.0);
            line.figure("lost", f64::NEG_INFINITY);
            let line = line.finish();
            let quick = Event::split(line.trim_end()).unwrap();
            let expected = Event::from_yaml(&line).unwrap().to_json();
            prop_assert_eq!(&quick.to_json(), &expected);
            prop_assert_eq!(quick.step(), Some(step));
            let mut json = Vec::new();
            quick.write_json(&mut json);
            prop_assert_eq!(serde_json::from_slice::<Value>(&json).unwrap(), Value::Object(expected));
        }
    }

    #[test]
    fn no_part_of_a_line_is_an_event() {
        let line = br#"- {event: progress, step: 10, a: -1.5e-7, b: .nan, c: "x}", d: {e: 1}}"#;
        assert!(Event::parse(line).is_some());
        assert!((0..line.len()).all(|end| Event::parse(&line[..end]).is_none()));
    }
}
