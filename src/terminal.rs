//! Text for people: messages on stderr, and users' text made safe to show and to paste.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;

/// Spells out control characters, which could otherwise move the cursor or retitle the window.
/// Line breaks and tabs stay.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |c| c.is_control() && c != '\n' && c != '\t')
}

/// Like [`printable`], for a table cell: line breaks and tabs are spelt out too.
pub(crate) fn one_line(text: &str) -> Cow<'_, str> {
    escape(text, char::is_control)
}

fn escape(text: &str, unsafe_char: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.chars().any(&unsafe_char) {
        return text.into();
    }
    let spell = |c: char| if unsafe_char(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect::<String>().into()
}

/// Quotes one word of a command that the user may paste into a POSIX shell.
pub(crate) fn shell_word(word: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_alphanumeric() || "_-./:=+,@%".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// `1234567` as `1,234,567`.
pub(crate) fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Prints a line on stderr. A closed stderr must not end a run, so failures are ignored.
pub(crate) fn note(message: impl Display) {
    let line = format!("{}\n", printable(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Prints `warning: ...` on stderr.
pub(crate) fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// The candidate that `typed` is most likely a misspelling of, if any is close.
pub(crate) fn closest<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed: String = typed.to_lowercase().chars().take(100).collect();
    let scored = |name: &'a str| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name);
    let best = candidates.into_iter().map(scored).max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(score, _)| *score > 0.8).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(printable("a\x1b[2J\n中"), "a\\u{1b}[2J\n中");
        assert_eq!(one_line("a\nb"), "a\\nb");
    }

    #[test]
    fn quoted_words_survive_a_shell() {
        for word in ["plain", "", "a b", "it's", "$(date)", "*", "中文"] {
            let script = format!("printf %s {}", shell_word(word));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), word);
        }
    }
}
