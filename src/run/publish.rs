//! What a figure may carry of a run's config.
//!
//! A secret can hide under any name, and a figure needs little text. So of what users hand to their
//! own code, it has only numbers and short words.

use serde_json::{Value, json};

use super::settings::{flatten, spell};
use crate::secret::{self, REDACTED, Syntax};
use crate::yaml;

pub(crate) const LEFT_OUT: &str = "<left out>";
const MAX_WORD: usize = 12;

/// In the config of a run that `is_of_training`, only the arguments of environments and wrappers are
/// the user's own. In a logger's, all is.
pub(crate) fn config(config: &Value, is_of_training: bool) -> Value {
    let mut config = reduce(&secret::redact(config), !is_of_training, false);
    if let Some(names) = config.pointer_mut("/log/env_vars") {
        *names = json!([]);
    }
    config
}

fn reduce(value: &Value, is_users: bool, is_item: bool) -> Value {
    match value {
        Value::String(whole) if secret::is_concealed(whole) => REDACTED.into(),
        Value::String(whole) => {
            let short = without_paths(whole);
            let word = short.strip_prefix("…/").unwrap_or(&short);
            let is_word = word.chars().count() <= MAX_WORD
                && word.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c));
            if !is_users || is_word && !is_item { short.into() } else { LEFT_OUT.into() }
        }
        Value::Array(items) => items.iter().map(|item| reduce(item, is_users, true)).collect(),
        Value::Object(entries) => {
            // The only mappings in rlkit's own lists are wrappers with their arguments.
            let entry = |(key, item): (&String, _)| {
                let is_users = is_users || is_item || key.ends_with("kwargs");
                (without_paths(key), reduce(item, is_users, false))
            };
            entries.iter().map(entry).collect()
        }
        other => other.clone(),
    }
}

/// The same for the value of one dotted key.
pub(crate) fn value(key: &str, value: &Value, is_of_training: bool) -> Value {
    let is_own = is_of_training || key == "name" || key.ends_with("_hash");
    reduce(&secret::redact_under(key, value), !is_own || key.contains("kwargs."), false)
}

/// Of another program's command: its files' names, its flags, and those values that are in its
/// published `config` too.
pub(crate) fn command(words: &[String], config: &Value) -> Vec<String> {
    let mut public = serde_json::Map::new();
    flatten("", config, &mut public);
    let shown = |text: &str| {
        let is_public =
            public.values().any(|value| spell(value) == text || yaml::spells(text, value));
        if is_public { text } else { LEFT_OUT }.to_owned()
    };
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let word = |(index, word): (usize, &String)| match word.split_once('=') {
        Some((name, value)) if is_name(name) => format!("{name}={}", shown(value)),
        _ if index == 0 || word.ends_with(".py") => {
            word.rsplit('/').next().unwrap_or_default().into()
        }
        _ if is_name(word)
            && (word.starts_with("--") || word.len() == 2 && word.starts_with('-')) =>
        {
            word.clone()
        }
        _ => shown(word),
    };
    words.iter().enumerate().map(word).map(|word| text(&word)).collect()
}

/// A key's value for a legend, where it sets a line apart for all to see.
pub(crate) fn setting(key: &str, value: &Value) -> String {
    text(&spell(&secret::redact_under(key, value)))
}

pub(crate) fn text(text: &str) -> String {
    without_paths(&secret::redact_text(text, Syntax::Text))
}

/// Cuts each absolute path or URL in `text` to its last part.
fn without_paths(text: &str) -> String {
    const SLASHES: [char; 2] = ['/', '\\'];
    let is_boundary = |c: char| c.is_whitespace() || "=:,;'\"([{".contains(c);
    let starts_path = |(at, _): &(usize, char)| {
        let start = &text.as_bytes()[*at..];
        matches!(start, [b'/', ..] | [b'~', b'/', ..] | [b'A'..=b'Z', b':', b'\\', ..])
            && text[..*at].chars().next_back().is_none_or(is_boundary)
            && !text[at + 1..].starts_with(' ')
    };
    let Some((start, _)) = text.char_indices().find(starts_path) else { return text.into() };
    // Folders may have spaces and commas in their names, so a path lasts to the last slash.
    let last = text.trim_end_matches(SLASHES).rfind(SLASHES).map_or(text.len(), |slash| slash + 1);
    format!("{}…/{}", &text[..start], &text[last.max(start)..])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_numbers_and_short_words_of_the_users_are_published() {
        let kwargs = json!({
            "api_key": "sk-1", "num_keys": 3, "map_key": "8x8", "file": "/home/ada/a.csv",
            "account": "anything that is longer", "args": ["-p", "hunter2", 5], "pin": {"password": 1234},
        });
        let published = json!({
            "api_key": "<redacted>", "num_keys": 3, "map_key": "8x8", "file": "…/a.csv",
            "account": "<left out>", "args": ["<left out>", "<left out>", 5], "pin": {"password": "<redacted>"},
        });
        let config = |kwargs| {
            let wrappers = json!(["FlattenObservation", {"FrameStackObservation": kwargs}]);
            json!({"env": {"id": "MountainCarContinuous-v0", "kwargs": kwargs, "wrappers": wrappers}})
        };
        assert_eq!(super::config(&config(&kwargs), true), config(&published));
        assert_eq!(super::config(&kwargs, false), published);
    }

    #[test]
    fn absolute_paths_lose_their_folders() {
        for (text, expected) in [
            ("/home/ada/My Work/maze.py:Maze", "…/maze.py:Maze"),
            ("gym:~/envs/maze.py", "gym:…/maze.py"),
            ("--data=/scratch/ada/set/", "--data=…/set/"),
            ("https://node-17/bucket/a.npz", "https:…/a.npz"),
            (r"C:\Users\ada\a.csv", "…/a.csv"),
            ("ALE/Pong-v5", "ALE/Pong-v5"),
            ("reward / step", "reward / step"),
        ] {
            assert_eq!(super::without_paths(text), expected);
        }
    }
}
