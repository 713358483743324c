//! The one place that decides what is a secret. docs/secrets.md has the rules.
//!
//! To *redact* is to take secrets out for good. To *conceal* is to take them out and keep them for
//! this user, so that they can be *revealed* when a run needs them again.

mod name;
mod store;
mod text;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use serde_json::Value;

pub(crate) use name::is_secret_file;
pub(crate) use text::Syntax;

use crate::terminal::warn;
use name::{Suspicion, is_ordinary, looks_generated, suspicion};

pub(crate) const REDACTED: &str = "<redacted>";
/// How that starts, and every placeholder too.
const MARK: &str = "<redacted";

/// The secrets that this process has met. They are taken out wherever else they turn up, as in an
/// error's message.
fn known() -> MutexGuard<'static, BTreeSet<String>> {
    static KNOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remember(secret: &str) {
    if !is_ordinary(secret) && !secret.contains(MARK) {
        known().insert(secret.into());
    }
}

/// Remembers the secrets in `value`.
pub(crate) fn learn(value: &Value) {
    rewrite(value, None, &mut |_, text, ranges| {
        ranges.iter().for_each(|range| remember(&text[range.clone()]));
        Value::Null
    });
}

/// Remembers those in this process's environment variables.
pub(crate) fn learn_variables() {
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if !value.starts_with('/') {
            learn(&serde_json::json!({name: value}));
        }
    }
}

/// Remembers those in a source file. In one that `is_private`, any key counts, whatever its name.
pub(crate) fn learn_source(source: &str, is_private: bool) {
    let named = text::find(source, Syntax::Code).into_iter().map(|range| &source[range]);
    named.for_each(remember);
    source.split(['"', '\'']).filter(|part| is_private && looks_generated(part)).for_each(remember);
}

/// Where `text` has secrets, in order and apart. `suspicion` is that of the names that it is under.
fn ranges(text: &str, suspicion: Option<Suspicion>, syntax: Syntax) -> Vec<Range<usize>> {
    if suspicion.is_some_and(|suspicion| suspicion.holds_for(text)) && !is_concealed(text) {
        return Vec::from_iter(std::iter::once(0..text.len()));
    }
    let mut found = text::find(text, syntax);
    for secret in known().iter() {
        // A short one may by chance be part of a longer word or number.
        let is_alone = |Range { start, end }: &Range<usize>| {
            let is_joined = text[..*start].ends_with(char::is_alphanumeric)
                || text[*end..].starts_with(char::is_alphanumeric);
            secret.len() >= 12 || !is_joined
        };
        found.extend(
            text.match_indices(secret).map(|(at, _)| at..at + secret.len()).filter(is_alone),
        );
    }
    found.sort_by_key(|range| range.start);
    found.dedup_by(|next, last| {
        let overlaps = next.start <= last.end;
        last.end = if overlaps { last.end.max(next.end) } else { last.end };
        overlaps
    });
    found
}

fn replace(text: &str, ranges: &[Range<usize>], placeholder: &str) -> String {
    let (mut replaced, mut copied) = (String::new(), 0);
    for range in ranges {
        replaced.extend([&text[copied..range.start], placeholder]);
        copied = range.end;
    }
    replaced + &text[copied..]
}

/// Makes what stands in for a value, from its text and where that has secrets.
type Hide<'a> = &'a mut dyn FnMut(&Value, &str, &[Range<usize>]) -> Value;

/// `value` with what `hide` gives for each text or number that holds a secret.
fn rewrite(value: &Value, under: Option<Suspicion>, hide: Hide) -> Value {
    let text = match value {
        Value::Array(items) => {
            let mut flag = None;
            let each = |item: &Value| {
                let next =
                    item.as_str().filter(|word| word.starts_with("--") && !word.contains('='));
                let before = std::mem::replace(&mut flag, next.and_then(suspicion));
                rewrite(item, under.max(before.filter(|_| next.is_none())), hide)
            };
            return items.iter().map(each).collect();
        }
        Value::Object(entries) => {
            let each = |(key, item): (&String, _)| {
                let item = rewrite(item, under.max(suspicion(key)), hide);
                let shown = rewrite(&key.as_str().into(), None, hide);
                (shown.as_str().unwrap_or(key).to_owned(), item)
            };
            return entries.iter().map(each).collect();
        }
        Value::String(text) => text,
        Value::Number(number) if !number.is_f64() && under.is_some() => &number.to_string(),
        _ => return value.clone(),
    };
    match &ranges(text, under, Syntax::Text)[..] {
        [] => value.clone(),
        found => hide(value, text, found),
    }
}

/// Whether `text` is or holds a secret, as the value under these `names`.
pub(crate) fn is_in(names: &[impl AsRef<str>], text: &str, syntax: Syntax) -> bool {
    let under = names.iter().filter_map(|name| suspicion(name.as_ref())).max();
    !ranges(text, under, syntax).is_empty()
}

pub(crate) fn redact(value: &Value) -> Value {
    redact_under("", value)
}

/// The same for the value of `name`.
pub(crate) fn redact_under(name: &str, value: &Value) -> Value {
    rewrite(value, suspicion(name), &mut |_, text, ranges| replace(text, ranges, REDACTED).into())
}

pub(crate) fn redact_text(text: &str, syntax: Syntax) -> String {
    replace(text, &ranges(text, None, syntax), REDACTED)
}

/// An environment variable is never needed again, so any suspect name will do.
pub(crate) fn redact_variable(name: &str, value: &str) -> String {
    let is_secret = suspicion(name).is_some() || is_in(&[name], value, Syntax::Text);
    if is_secret { REDACTED } else { value }.into()
}

/// The changes to the file at `path`, as git prints them.
pub(crate) fn redact_diff(path: &Path, diff: &str) -> String {
    let code = ["py", "rs", "c", "cc", "cpp", "h", "hpp", "cu", "js", "ts", "jl"];
    let is_code =
        path.extension().is_some_and(|extension| code.iter().any(|known| extension == *known));
    let unmarked = |line: &str| match line.strip_prefix(['+', '-']) {
        Some(rest) => format!(" {rest}"),
        None => line.into(),
    };
    let lines: String = diff.split_inclusive('\n').map(unmarked).collect();
    replace(
        diff,
        &ranges(&lines, None, if is_code { Syntax::Code } else { Syntax::Text }),
        REDACTED,
    )
}

pub(crate) fn conceal(value: &Value) -> Value {
    static WARNED: Once = Once::new();
    learn(value);
    rewrite(value, None, &mut |whole, text, ranges| {
        let kept = store::keep(whole, |placeholder| replace(text, ranges, placeholder));
        Value::from(kept.unwrap_or_else(|error| {
            WARNED
                .call_once(|| warn(format_args!("a resume will need its secrets again: {error}")));
            replace(text, ranges, REDACTED)
        }))
    })
}

/// The same for a text that is under `name`.
pub(crate) fn conceal_text(name: &str, text: &str) -> String {
    let concealed = conceal(&serde_json::json!({name: text}));
    let only = concealed.as_object().and_then(|entries| entries.values().next()?.as_str());
    only.unwrap_or(REDACTED).into()
}

/// Whether a secret has been taken out of it.
pub(crate) fn is_concealed(text: &str) -> bool {
    text.contains(MARK)
}

/// What `shown` stands for, if it was concealed by this user.
pub(crate) fn original(shown: &str) -> Option<Value> {
    is_concealed(shown).then(|| store::fetch(shown))?
}

pub(crate) fn reveal_text(shown: &str) -> String {
    original(shown).as_ref().and_then(Value::as_str).unwrap_or(shown).into()
}

/// What this user does not have stays concealed.
pub(crate) fn reveal(value: &Value) -> Value {
    match value {
        Value::String(shown) => original(shown).unwrap_or_else(|| value.clone()),
        Value::Array(items) => items.iter().map(reveal).collect(),
        Value::Object(entries) => {
            entries.iter().map(|(key, item)| (reveal_text(key), reveal(item))).collect()
        }
        other => other.clone(),
    }
}

/// The dotted key, under `key`, of the first value that is still concealed.
pub(crate) fn first_concealed(key: &str, value: &Value) -> Option<String> {
    match value {
        Value::String(text) => is_concealed(text).then(|| key.into()),
        Value::Array(items) => {
            items.iter().find_map(|item| first_concealed("", item)).map(|_| key.into())
        }
        Value::Object(entries) => {
            entries.iter().find_map(|(name, item)| first_concealed(&format!("{key}.{name}"), item))
        }
        _ => None,
    }
}

/// Whether two values are the same wherever the first is not concealed.
pub(crate) fn fills_in(concealed: &Value, given: &Value) -> bool {
    match (concealed, given) {
        (Value::String(text), _) if is_concealed(text) => true,
        (Value::Array(items), Value::Array(others)) => {
            items.len() == others.len() && items.iter().zip(others).all(|(a, b)| fills_in(a, b))
        }
        (Value::Object(entries), Value::Object(others)) => {
            let fits = |(key, item)| others.get(key).is_some_and(|other| fills_in(item, other));
            entries.len() == others.len() && entries.iter().all(fits)
        }
        _ => concealed == given,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_go_by_any_name_above_them_and_the_rest_stays() {
        let given = json!({
            "api_keys": ["a"], "credentials": {"value": "b"}, "password": 12345678,
            "args": ["--password", "c", "--map", "d"], "url": "redis://bob:e@host",
            "map_key": "8x8", "num_keys": 3, "secret": 7, "token": "the", "use_auth": true,
        });
        let mut expected = given.clone();
        for place in ["/api_keys/0", "/credentials/value", "/password", "/args/1"] {
            *expected.pointer_mut(place).unwrap() = REDACTED.into();
        }
        expected["url"] = "redis://bob:<redacted>@host".into();
        assert_eq!(redact(&given), expected);
        assert!(fills_in(&expected, &given) && !fills_in(&given, &expected));
        assert_eq!(first_concealed("env", &expected).unwrap(), "env.api_keys");
    }

    #[test]
    fn a_secret_that_has_been_met_is_taken_out_of_any_text() {
        learn(&json!({"password": "tulip-4711"}));
        let redacted = redact_text("refused tulip-4711, not tulip-47112", Syntax::Text);
        assert_eq!(redacted, "refused <redacted>, not tulip-47112");
    }
}
