//! When a run is evaluated, and in which environment.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::check::MILLION;
use super::{Config, overrides};
use crate::Result;

section! {
    /// The `eval` keys.
    EvalConfig {
        /// Evaluate every so many steps, as well as at the end.
        every: Option<u64> = None,
        /// Episodes per evaluation; 0 for none.
        episodes: usize = 20,
        /// Where the environment of every evaluation differs from training's.
        env: EvalEnvConfig = EvalEnvConfig::default(),
    }
}

section! {
    /// The `eval.env` keys.
    #[derive(PartialEq)]
    EvalEnvConfig {
        /// In place of `env.id`.
        id: Option<String> = None,
        /// Merged into `env.kwargs`, also within mappings.
        kwargs: Map<String, Value> = Map::new(),
        /// In place of `env.wrappers`.
        wrappers: Option<Vec<Value>> = None,
        /// In place of `env.vector`.
        vector: Option<bool> = None,
    }
}

fn merge(into: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (name, value) in over {
        match (into.get_mut(name), value) {
            (Some(Value::Object(into)), Value::Object(over)) => merge(into, over),
            _ => drop(into.insert(name.clone(), value.clone())),
        }
    }
}

impl Config {
    /// Whether evaluation has an environment of its own.
    pub(crate) fn has_eval_env(&self) -> bool {
        self.eval.env != EvalEnvConfig::default()
    }

    /// This config with `eval.env` moved into `env`.
    pub(crate) fn for_evaluation(&self) -> Self {
        let mut config = self.clone();
        let EvalEnvConfig { id, kwargs, wrappers, vector } = std::mem::take(&mut config.eval.env);
        let moved = [
            ("id", id.is_some()),
            ("kwargs", !kwargs.is_empty()),
            ("wrappers", wrappers.is_some()),
            ("vector", vector.is_some()),
        ];
        config.env.id = id.unwrap_or(config.env.id);
        config.env.wrappers = wrappers.unwrap_or(config.env.wrappers);
        config.env.vector = vector.unwrap_or(config.env.vector);
        if config.env.vector {
            config.workers.processes = 1;
        }
        merge(&mut config.env.kwargs, &kwargs);
        if let Some(code) = config.origin.evaluation_code.take() {
            config.origin.pinned = Some(code["files"].clone().into());
        }
        // So that an error names the place where the value was written.
        if let Some(tree) = config.origin.tree.as_mut().map(Arc::make_mut) {
            for (key, _) in moved.into_iter().filter(|(_, is_moved)| *is_moved) {
                let written = tree.at(&format!("eval.env.{key}")).cloned();
                let _ = written.map(|node| overrides::set(tree, &format!("env.{key}"), node));
            }
        }
        config
    }
}

impl EvalConfig {
    pub(super) fn check(&self, config: &Config) -> Result<()> {
        config.check_count("eval.episodes", self.episodes, 0..=10 * MILLION)?;
        config.check_steps("eval.every", self.every)?;
        let is_named = self.env.id.as_ref().is_none_or(|id| !id.is_empty());
        config.require(is_named, "eval.env.id", "an environment or null", "no text")?;
        if self.every.is_some() && self.episodes == 0 {
            let problem =
                "`eval.every` is set, but `eval.episodes` is 0, which turns evaluation off";
            return Err(config.refuse(&["eval.every"], problem));
        }
        Ok(())
    }
}
