//! Text for people: messages on stderr, and users' text made safe to show and to paste.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether `c` could move the cursor, retitle the window, break the line or reorder the text
/// around it: the control characters, and Unicode's separators and controls of direction.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out [such characters](is_unsafe). Line breaks and tabs stay.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |c| is_unsafe(c) && c != '\n' && c != '\t')
}

/// Like [`printable`], for a table cell: line breaks and tabs are spelt out too.
pub(crate) fn one_line(text: &str) -> Cow<'_, str> {
    escape(text, is_unsafe)
}

fn escape(text: &str, unsafe_char: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.chars().any(&unsafe_char) {
        return text.into();
    }
    let spell = |c: char| if unsafe_char(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect::<String>().into()
}

/// `text` in at least one line, none wider than `room`. It breaks after a comma where it can.
pub(crate) fn broken(text: &str, room: usize) -> Vec<String> {
    let mut lines = vec![String::new()];
    let words = text.split_inclusive(", ").flat_map(|part| {
        part.split_inclusive(move |c| " =/".contains(c) && part.trim_end().width() > room)
    });
    for word in words {
        let used = lines[lines.len() - 1].width();
        lines.extend((used > 0 && used + word.trim_end().width() > room).then(String::new));
        for c in word.chars() {
            let is_full = lines[lines.len() - 1].width() + c.width().unwrap_or(0) > room;
            lines.extend((is_full && c != ' ').then(String::new));
            lines.last_mut().into_iter().for_each(|line| line.push(c));
        }
    }
    lines.iter().map(|line| line.trim_end().into()).collect()
}

/// Quotes one word of a command that the user may paste into a POSIX shell. What cannot be shown
/// is left for `printf` to make.
pub(crate) fn shell_word(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let plain = |c: char| c.is_alphanumeric() || "_-./:=+,@%".contains(c);
    if let Some(text) = word.to_str().filter(|text| !text.is_empty() && text.chars().all(plain)) {
        return text.into();
    }
    let made = |bytes: &[u8]| {
        let octal: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
        format!("'\"$(printf '{octal}')\"'")
    };
    let mut quoted = String::from("'");
    for chunk in word.as_encoded_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\'' => quoted += r"'\''",
                // The shell would drop a line break that `printf` made.
                c if is_unsafe(c) && c != '\n' => quoted += &made(c.to_string().as_bytes()),
                c => quoted.push(c),
            }
        }
        quoted.extend(Some(chunk.invalid()).filter(|bytes| !bytes.is_empty()).map(made));
    }
    quoted + "'"
}

/// `1234567` as `1,234,567`.
pub(crate) fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// A number for people: four significant digits, and a whole number in full.
pub(crate) fn figure(number: f64) -> String {
    significant(number, 4)
}

/// The same with at least so many `digits`.
pub(crate) fn significant(number: f64, digits: usize) -> String {
    let (size, decimals) = (number.abs(), digits - 1);
    if !number.is_finite() {
        number.to_string()
    } else if size >= 1e12 || size < 1e-4 && size > 0.0 {
        format!("{number:.decimals$e}")
    } else if size >= 1000.0 || size.fract() == 0.0 {
        format!("{}{}", if number < 0.0 { "-" } else { "" }, grouped(size.round() as u64))
    } else {
        format!("{number:.*}", (decimals as f64 - size.log10().floor()) as usize)
    }
}

/// The columns and rows of the terminal that stdout leads to, if it is one that knows them.
pub(crate) fn size() -> Option<(u16, u16)> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    (size.ws_col > 0 && size.ws_row > 0).then_some((size.ws_col, size.ws_row))
}

/// The columns that stdout's lines should fit: the terminal's, or else `COLUMNS`, or else 80.
pub(crate) fn width() -> u16 {
    let asked = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|&columns| columns > 0);
    size().map(|(columns, _)| columns).or_else(asked).unwrap_or(80)
}

/// Whether this process is the `rlkit` command, whose stdout is for its results alone.
static OWNS_STDOUT: AtomicBool = AtomicBool::new(false);
/// Where stdout led, once it has been diverted.
static RESULTS: Mutex<Option<File>> = Mutex::new(None);

pub(crate) fn own_stdout() {
    OWNS_STDOUT.store(true, Ordering::Relaxed);
}

/// From now on, what other code in the command's process prints goes to stderr.
pub(crate) fn divert_stdout() {
    let mut results = RESULTS.lock().unwrap_or_else(PoisonError::into_inner);
    if OWNS_STDOUT.load(Ordering::Relaxed) && results.is_none() {
        *results = io::stdout().as_fd().try_clone_to_owned().ok().map(File::from);
        let _ = results.as_ref().map(|_| rustix::stdio::dup2_stdout(io::stderr()));
    }
}

/// Writes to the real stdout.
pub(crate) fn result(bytes: &[u8]) -> io::Result<()> {
    match &mut *RESULTS.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(file) => file.write_all(bytes),
        None => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
    }
}

/// Prints a line on stderr. A closed stderr must not end a run, so failures are ignored.
pub(crate) fn note(message: impl Display) {
    let line = format!("{}\n", printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Once a full screen is up, the warnings that would have torn it.
static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

/// Prints `warning: ...` on stderr.
pub(crate) fn warn(message: impl Display) {
    let message = message.to_string();
    match &mut *HELD.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(held) => held.push(message),
        None => note(format_args!("warning: {message}")),
    }
}

/// From now on, warnings are kept for [`held_warnings`] in place of being printed.
pub(crate) fn hold_warnings() {
    HELD.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default();
}

pub(crate) fn held_warnings() -> Vec<String> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner).clone().unwrap_or_default()
}

/// Whether someone who has waited this long for a line should get one: soon, and then regularly.
pub(crate) fn is_time_to_remind(seconds: u64) -> bool {
    seconds == 3 || seconds > 0 && seconds.is_multiple_of(10)
}

/// Prints how far something has come, each time that [is due](is_time_to_remind).
pub(crate) struct Reminder {
    began: Instant,
    /// The seconds since then that have been dealt with.
    passed: u64,
}

impl Reminder {
    pub fn new() -> Self {
        Self { began: Instant::now(), passed: 0 }
    }

    pub fn offer(&mut self, line: impl Display) {
        let now = self.began.elapsed().as_secs();
        if (std::mem::replace(&mut self.passed, now) + 1..=now).any(is_time_to_remind) {
            note(line);
        }
    }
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
        assert_eq!(printable("a\u{202e}b\u{2066}שלום"), "a\\u{202e}b\\u{2066}שלום");
    }

    #[test]
    fn quoted_words_survive_a_shell() {
        let texts = ["plain", "", "a b", "it's", "$(date)", "*", "中文", "a\x1b\u{202e}\t\n"];
        for word in texts.map(str::as_bytes).into_iter().chain([&b"caf\xe9"[..]]) {
            let quoted = shell_word(<OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(word));
            let script = format!("printf %s {}", printable(&quoted));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, word);
        }
    }
}
