//! One bar for many runs on a terminal, and lines elsewhere.

use std::collections::HashSet;
use std::fmt;
use std::io::IsTerminal;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::host;
use crate::terminal::{note, warn};

pub(super) struct Display {
    bar: Option<ProgressBar>,
    /// Runs of one config all give the same warnings, but for their figures.
    warned: HashSet<String>,
}

impl Display {
    pub fn new(position: u64, length: u64) -> Self {
        // Off a terminal it draws nothing itself, and Python is told how it stands.
        let is_drawn = host::listening()
            .map_or(std::io::stderr().is_terminal(), |host| host.draws && !host.quiet);
        let bar = (is_drawn && position < length).then(|| {
            let style = ProgressStyle::with_template(
                "{wide_bar:.cyan/blue} {percent:>3}%  {msg}  {eta} left",
            );
            ProgressBar::new(length)
                .with_style(style.expect("the template is valid").progress_chars("━╸─"))
                .with_position(position)
        });
        Self { bar, warned: HashSet::new() }
    }

    pub fn has_bar(&self) -> bool {
        self.bar.is_some()
    }

    pub fn show(&self, position: u64, message: String) {
        let Some(bar) = &self.bar else { return };
        host::tell(json!({"bar": [position as f64 / bar.length().unwrap_or(1) as f64, message]}));
        bar.set_position(position);
        bar.set_message(message);
    }

    pub fn warn_once(&mut self, mut warnings: Vec<String>) {
        warnings.retain(|warning| self.warned.insert(without_figures(warning)));
        warnings.iter().for_each(|warning| self.above_bar(|| warn(warning)));
    }

    pub fn note(&self, line: impl fmt::Display) {
        self.above_bar(|| note(&line));
    }

    /// What the bar makes needless.
    pub fn routine(&self, line: impl fmt::Display) {
        if self.bar.is_none() {
            host::routine(line);
        }
    }

    fn above_bar(&self, print: impl Fn()) {
        self.bar.as_ref().map_or_else(&print, |bar| bar.suspend(&print));
    }
}

/// A path is no figure, whatever digits it has.
fn without_figures(text: &str) -> String {
    text.split(' ').filter(|word| word.contains('/') || !word.contains(char::is_numeric)).collect()
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
