//! The ranges that sections hold their keys to.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::Config;
use crate::Result;
use crate::terminal::grouped;

pub(super) const MILLION: usize = 1_000_000;
const MAX_STEPS: u64 = 1_000_000_000_000_000;
/// The network computes in f32, where larger settings only overflow.
const MAX_SETTING: f64 = 1e9;

impl Config {
    pub(super) fn require(
        &self,
        holds: bool,
        key: &str,
        what: impl Display,
        found: impl Display,
    ) -> Result<()> {
        match holds {
            true => Ok(()),
            false => Err(self.refuse(&[key], format!("`{key}` must be {what}, found {found}"))),
        }
    }

    fn within(&self, key: &str, value: u64, range: RangeInclusive<u64>) -> Result<()> {
        let what = format!("from {} to {}", range.start(), grouped(*range.end()));
        self.require(range.contains(&value), key, what, value)
    }

    pub(super) fn check_count(
        &self,
        key: &str,
        value: usize,
        range: RangeInclusive<usize>,
    ) -> Result<()> {
        self.within(key, value as u64, *range.start() as u64..=*range.end() as u64)
    }

    pub(super) fn check_steps(&self, key: &str, value: Option<u64>) -> Result<()> {
        self.within(key, value.unwrap_or(1), 1..=MAX_STEPS)
    }

    pub(super) fn check_fraction(&self, key: &str, value: f64) -> Result<()> {
        self.require((0.0..=1.0).contains(&value), key, "from 0 to 1", format_args!("{value:?}"))
    }

    pub(super) fn check_share(&self, key: &str, value: f64) -> Result<()> {
        let holds = value as f32 > 0.0 && value <= 1.0;
        self.require(holds, key, "above 0 and at most 1", format_args!("{value:?}"))
    }

    pub(super) fn check_not_negative(&self, key: &str, value: f64) -> Result<()> {
        let holds = (0.0..=MAX_SETTING).contains(&value);
        self.require(holds, key, "from 0 to 1e9", format_args!("{value:?}"))
    }

    pub(super) fn check_positive(&self, key: &str, value: impl Into<Option<f64>>) -> Result<()> {
        let Some(value) = value.into() else { return Ok(()) };
        let holds = value as f32 > 0.0 && value <= MAX_SETTING;
        self.require(holds, key, "above 0 and at most 1e9", format_args!("{value:?}"))
    }

    /// A key that names some `kind` of thing in Python.
    pub(super) fn check_code(&self, key: &str, name: Option<&str>, kind: &str) -> Result<()> {
        let Some(name) = name else { return Ok(()) };
        let is_whole = name
            .rsplit_once(':')
            .is_some_and(|(place, name)| !place.is_empty() && !name.is_empty());
        let what = format!("FILE.py:{kind} or module:{kind}");
        self.require(is_whole, key, what, format_args!("`{}`", crate::terminal::one_line(name)))
    }
}
