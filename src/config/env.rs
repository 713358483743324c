//! Which environment to train on.

use serde_json::{Map, Value};

use super::Config;
use crate::Result;

section! {
    /// The `env` keys.
    EnvConfig {
        /// A built-in environment, a Gymnasium id, `module:ID` or `file.py:Class`.
        id: String = String::new(),
        /// Keyword arguments for the environment.
        kwargs: Map<String, Value> = Map::new(),
        /// Gymnasium wrappers, innermost first.
        wrappers: Vec<Value> = vec![],
        /// How many recent observations the policy sees.
        context: usize = 1,
        /// Seconds that one step of a Python environment may take.
        timeout: f64 = 300.0,
    }
}

impl EnvConfig {
    pub(super) fn check(&self, config: &Config) -> Result<()> {
        config.check_count("env.context", self.context, 1..=10_000)?;
        config.check_positive("env.timeout", self.timeout)
    }
}

impl Config {
    /// `env.id` is the one key with no default, unless a program brings its own environment.
    pub(crate) fn require_env(&self) -> Result<()> {
        let missing = || {
            self.refuse(&["env"], "`env.id` is missing")
                .hint("add `env: {id: Pendulum-v1}`, or give --env ID")
        };
        if self.env.id.is_empty() { Err(missing()) } else { Ok(()) }
    }
}
