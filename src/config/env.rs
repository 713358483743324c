//! Which environment to train on.

use serde_json::{Map, Value};

use super::Config;
use crate::Result;

choice! {
    /// When a batch begins an environment's next episode.
    Autoreset {
        /// In the step after the end, which ignores its action.
        NextStep,
        /// In the step that ends the episode.
        SameStep,
        /// When it is reset with a `reset_mask`.
        Disabled,
    }
}

section! {
    /// The `env` keys.
    EnvConfig {
        /// A built-in environment, a Gymnasium id, `module:ID`, `file.py:Class`, a C file or a shared library.
        id: String = String::new(),
        /// Keyword arguments for the environment.
        kwargs: Map<String, Value> = Map::new(),
        /// Gymnasium wrappers, innermost first.
        wrappers: Vec<Value> = vec![],
        /// How many recent observations the policy sees.
        context: usize = 1,
        /// Seconds that one step of a Python environment may take.
        timeout: f64 = 300.0,
        /// A keyword argument that gets each copy's number: training's from 0, then evaluation's.
        index_kwarg: Option<String> = None,
        /// Whether the environment is itself a batch, of `workers.envs`.
        vector: bool = false,
        /// For a batch that neither declares its mode nor shows it.
        autoreset: Option<Autoreset> = None,
    }
}

impl EnvConfig {
    pub(super) fn check(&self, config: &Config) -> Result<()> {
        config.check_count("env.context", self.context, 1..=10_000)?;
        let given = [("env", &self.kwargs), ("eval.env", &config.eval.env.kwargs)];
        if let Some(name) = &self.index_kwarg {
            config.require(!name.is_empty(), "env.index_kwarg", "a name or null", "no text")?;
            if let Some((section, _)) = given.iter().find(|(_, kwargs)| kwargs.contains_key(name)) {
                let problem =
                    format!("`{name}` is both `env.index_kwarg` and in `{section}.kwargs`");
                let hint = "give the number an argument of its own, and add it to this one";
                return Err(config.refuse(&["env.index_kwarg"], problem).hint(hint));
            }
        }
        if let Some((section, _)) =
            given.iter().find(|(_, kwargs)| kwargs.contains_key("num_envs")).filter(|_| self.vector)
        {
            let problem = format!("`num_envs` is in `{section}.kwargs`, but rlkit sizes a batch");
            return Err(config
                .refuse(&[&format!("{section}.kwargs")], problem)
                .hint("set `workers.envs` instead"));
        }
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
