//! Reading and checking `env.kwargs`.

use serde_json::{Value, json};

use crate::config::Config;
use crate::{Result, secret};

/// For an environment in this process. It remembers what was asked for, so that anything else can be refused.
pub(super) struct Kwargs<'a> {
    config: &'a Config,
    known: Vec<String>,
}

impl<'a> Kwargs<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, known: vec![] }
    }

    /// `what` describes the values that `read` takes.
    pub fn get<T>(
        &mut self,
        name: &str,
        default: T,
        what: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<T> {
        if !self.known.iter().any(|known| known == name) {
            self.known.push(name.into());
        }
        let Some(value) = self.config.env.kwargs.get(name) else { return Ok(default) };
        let key = format!("env.kwargs.{name}");
        read(value).ok_or_else(|| {
            self.config.refuse(&[&key], format!("`{key}` must be {what}, found {value}"))
        })
    }

    pub fn number(&mut self, name: &str, default: f64) -> Result<f64> {
        self.get(name, default, "a number", Value::as_f64)
    }

    pub fn count(&mut self, name: &str, default: u64) -> Result<u64> {
        self.get(name, default, "a whole number from 1", whole)
    }

    /// As `gymnasium.make` takes it. No limit is `u64::MAX`.
    pub fn step_limit(&mut self, default: u64) -> Result<u64> {
        let limit = |value: &Value| match value.as_f64() {
            Some(-1.0) => Some(u64::MAX),
            _ => whole(value).or(value.is_null().then_some(default)),
        };
        self.get("max_episode_steps", default, "a whole number from 1, or -1 for no limit", limit)
    }

    /// `who` names the environment.
    pub fn refuse_the_rest(self, who: &str) -> Result<()> {
        let Some(name) = self.config.env.kwargs.keys().find(|name| !self.known.contains(name))
        else {
            return Ok(());
        };
        let key = format!("env.kwargs.{name}");
        let takes = format!("{who} takes {}", self.known.join(", "));
        Err(self.config.refuse(&[&key], format!("unknown key `{key}`")).hint(takes))
    }
}

fn whole(value: &Value) -> Option<u64> {
    value.as_f64().filter(|n| *n >= 1.0 && n.fract() == 0.0).map(|n| n as u64)
}

/// A placeholder must not reach an environment as if it were the secret.
pub(super) fn check_has_secrets(config: &Config) -> Result<()> {
    let settings = json!(config.env);
    secret::learn(&settings);
    let Some(key) = secret::first_concealed("env", &settings) else { return Ok(()) };
    let problem = format!("`{key}` holds a secret, which is kept only for the user who gave it");
    Err(config.refuse(&[&key], problem).hint(format!("give it again, as {key}=VALUE")))
}
