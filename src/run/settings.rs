//! What a run's user has set, of all that can change what it learns.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use serde_json::{Map, Value};

use super::{Overview, code, study};
use crate::config::{self, Config, Keys, with_newer_keys};
use crate::yaml;

/// The seed, and the keys that cannot change what a run learns.
const IMMATERIAL: [&str; 12] = [
    "seed",
    "env.timeout",
    "workers.processes",
    "eval.every",
    "eval.episodes",
    "checkpoint.seconds",
    "checkpoint.keep",
    "checkpoint.every",
    "replay.save",
    "log.curve",
    "log.tensorboard",
    "log.env_vars",
];

/// The setting that stands for the weights that a fine-tuning run began with.
pub(super) const PARENT_WEIGHTS: &str = "parent_weights";
/// The same for the data that it learnt from, or for its controller's code.
pub(super) const DATA_HASH: &str = "data_hash";
/// Where rlkit's configs name their environment, and where those of other programs tend to.
pub(crate) const ENVIRONMENT_KEYS: [&str; 3] = ["env.id", "env_id", "env"];

#[derive(Clone)]
pub(crate) struct Settings {
    /// The dotted keys that are not at their defaults. A logger's config has no defaults.
    pub set: Keys,
    defaults: Arc<Keys>,
    /// For each part of the user's code, the hash of each version that the run has used.
    hashes: Vec<(&'static str, Vec<String>)>,
    /// The `hash` for each `text_hash`, since a log without the latter has it as its `hash`.
    pub(super) aliases: Vec<(String, String)>,
    pub seed: Option<Value>,
    pub is_of_training: bool,
    /// What a search's run is called, in place of all the keys that the search has drawn.
    pub(super) trial: Option<String>,
}

impl Settings {
    /// Only a run that was read with its code has hashes, and without those, runs of an environment
    /// whose source has changed would pass for seeds of one experiment.
    pub fn of(run: &Overview) -> Self {
        let (code, defaults) = (&run.header.code, defaults(&run.header.config));
        let mut set = dotted(run);
        set.retain(|key, value| is_material(key) && defaults.get(key) != Some(value));
        let retuned = run.began_with().filter(|(key, _)| !Config::is_adjustable(key));
        set.extend(retuned.map(|(key, value)| (format!("began_with.{key}"), value.clone())));
        if let Some(weights) = code["parent"]["weights_sha256"].as_str() {
            set.insert(PARENT_WEIGHTS.into(), short(weights).into());
        }
        let single = |hash: Option<&str>| Vec::from_iter(hash.map(String::from));
        let hashes = vec![
            ("environment_hash", run.environment_hashes().map(String::from).collect()),
            ("eval_environment_hash", single(code["eval_environment"]["hash"].as_str())),
            ("model_hash", single(code["model"]["hash"].as_str())),
            // Each seed records other episodes of one controller.
            (DATA_HASH, single(code["data"]["hash"].as_str().or(code["data"]["sha256"].as_str()))),
        ];
        let alias = |part: &Value| {
            Some((part["text_hash"].as_str()?.to_owned(), part["hash"].as_str()?.to_owned()))
        };
        Self {
            set: set.into_iter().collect(),
            defaults,
            hashes,
            aliases: code.as_object().into_iter().flat_map(Map::values).filter_map(alias).collect(),
            seed: run.seed().cloned(),
            is_of_training: run.is_of_training(),
            trial: study::trial_name(&run.run),
        }
    }

    /// With its hashes among what is set, each under the name that `aliases` has for it.
    pub(super) fn with_hashes(&self, aliases: &HashMap<&str, &str>) -> Self {
        let mut whole = self.clone();
        for (key, hashes) in &self.hashes {
            let known_as = |hash: &String| short(aliases.get(hash.as_str()).unwrap_or(&&**hash));
            let hashes = Vec::from_iter(hashes.iter().map(known_as));
            if hashes.iter().any(|hash| !code::is_empty(hash)) {
                whole.set.insert((*key).into(), hashes.join("+").into());
            }
        }
        whole
    }

    /// Whether it is set or left to its default. `None` for a key that the run does not have.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.set.get(key).or_else(|| self.defaults.get(key))
    }

    /// Its name, or its trial's.
    pub(super) fn title(&self) -> Value {
        self.trial.as_deref().map(Value::from).or(self.get("name").cloned()).unwrap_or_default()
    }

    pub fn environment(&self) -> Option<&str> {
        ENVIRONMENT_KEYS.iter().find_map(|key| self.set.get(*key)?.as_str())
    }
}

fn short(hash: &str) -> String {
    hash.chars().take(12).collect()
}

/// By dotted key. Runs are many, and nearly all of them have one of a few.
fn defaults(logged: &Value) -> Arc<Keys> {
    static KNOWN: LazyLock<Mutex<HashMap<Vec<String>, Arc<Keys>>>> = LazyLock::new(Mutex::default);
    let Some(leading) = config::leading_settings(logged) else { return Arc::default() };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let find = |leading: &Vec<String>| {
        let mut keys = Keys::new();
        config::defaults_under(leading).iter().for_each(|config| flatten("", config, &mut keys));
        Arc::new(keys)
    };
    known.entry(leading).or_insert_with_key(find).clone()
}

/// A value as one would type it after `KEY=`.
pub(crate) fn spell(value: &Value) -> String {
    value.as_str().map_or_else(|| yaml::flow(value), String::from)
}

/// A run's name and config, by dotted key.
pub(crate) fn dotted(run: &Overview) -> Keys {
    let mut settings = Keys::from_iter([("name".into(), run.header.name.as_str().into())]);
    flatten("", &with_newer_keys(&run.header.config), &mut settings);
    settings
}

fn is_material(key: &str) -> bool {
    !IMMATERIAL.contains(&key)
}

pub(super) fn flatten(key: &str, value: &Value, flat: &mut Keys) {
    match value {
        Value::Object(entries) => {
            let dot = if key.is_empty() { "" } else { "." };
            entries
                .iter()
                .for_each(|(name, value)| flatten(&format!("{key}{dot}{name}"), value, flat));
        }
        _ => drop(flat.insert(if key.is_empty() { "config" } else { key }.into(), value.clone())),
    }
}
