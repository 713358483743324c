//! YAML that YAML 1.1 readers (PyYAML) and YAML 1.2 readers take the same way.
//!
//! The layout matters too, which is why this is not serde-saphyr's writer: a log's event must be
//! exactly one line, and no text may put a line break into a header.

use std::fmt::Write;

use serde_json::Value;

use crate::terminal::is_unsafe;

/// One line, without a line break: `{a: 1, b: [x, "no"]}`.
pub(crate) fn flow(value: &Value) -> String {
    let mut out = String::new();
    write_flow(&mut out, value);
    out
}

/// A mapping with a line for each key, ending in a line break. Lists stay on their key's line.
pub(crate) fn block(value: &Value) -> String {
    let mut out = String::new();
    write_block(&mut out, value, 0);
    out
}

fn write_block(out: &mut String, value: &Value, indent: usize) {
    let Some(entries) = value.as_object().filter(|entries| !entries.is_empty()) else {
        write_flow(out, value);
        return out.push('\n');
    };
    let margin = " ".repeat(indent);
    for (key, value) in entries {
        out.push_str(&margin);
        if write_key(out, key) {
            out.push('\n');
            out.push_str(&margin);
        }
        let nested = value.as_object().is_some_and(|entries| !entries.is_empty());
        out.push_str(if nested { ":\n" } else { ": " });
        write_block(out, value, indent + 2);
    }
}

/// Says whether the key needed `? `, which YAML demands of one past 1,024 characters.
fn write_key(out: &mut String, key: &str) -> bool {
    let start = out.len();
    write_text(out, key);
    let explicit = out.len() - start > 1000;
    if explicit {
        out.insert_str(start, "? ");
    }
    explicit
}

fn write_flow(out: &mut String, value: &Value) {
    match value {
        _ if let Some(which) = super::non_finite(value) => out.push_str(super::NON_FINITE[which]),
        Value::String(text) => write_text(out, text),
        Value::Number(number) if number.is_f64() => {
            write_float(out, number.as_f64().unwrap_or(f64::NAN));
        }
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_flow(out, item);
            }
            out.push(']');
        }
        Value::Object(entries) => {
            out.push('{');
            for (index, (key, value)) in entries.iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_key(out, key);
                out.push_str(": ");
                write_flow(out, value);
            }
            out.push('}');
        }
        other => out.push_str(&other.to_string()),
    }
}

/// PyYAML takes a float for one only if it has a point and its exponent has a sign.
pub(crate) fn write_float(out: &mut String, number: f64) {
    if number.is_nan() {
        return out.push_str(".nan");
    }
    if number.is_infinite() {
        return out.push_str(if number > 0.0 { ".inf" } else { "-.inf" });
    }
    let shortest = format!("{number:?}");
    let Some((mantissa, exponent)) = shortest.split_once('e') else {
        return out.push_str(&shortest);
    };
    let point = if mantissa.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with('-') { "" } else { "+" };
    let _ = write!(out, "{mantissa}{point}e{sign}{exponent}");
}

/// Bare only where no reader could take it for anything but this text.
pub(crate) fn write_text(out: &mut String, text: &str) {
    let reserved = ["null", "none", "y", "n", "nan", "inf", "infinity"];
    let bare = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && super::boolean(text).is_none()
        && !reserved.iter().any(|word| word.eq_ignore_ascii_case(text));
    if bare {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            _ if is_unsafe(c) || matches!(c, '\u{a0}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') => {
                let _ = write!(out, "\\u{:04x}", c as u32);
            }
            _ => out.push(c),
        }
    }
    out.push('"');
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::super::{Limits, parse};
    use super::*;

    #[test]
    fn floats_and_lookalikes_are_spelt_for_pyyaml() {
        let value = json!([1e-7, 1e21, 0.5, 3.0, 7, "no", "12e45678", "a: b", "Pendulum-v1"]);
        let expected = r#"[1.0e-7, 1.0e+21, 0.5, 3.0, 7, "no", "12e45678", "a: b", Pendulum-v1]"#;
        assert_eq!(flow(&value), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_and_number_come_back(text: String, copies in 1..80usize, x in -1e30..1e30f64) {
            let value = json!({text.repeat(copies): {"list": [text, x, 1.0 / x], "empty": {}}});
            for written in [flow(&value), block(&value)] {
                prop_assert_eq!(&parse(&written, "test", Limits::CONFIG).unwrap().to_json(), &value);
            }
        }
    }
}
