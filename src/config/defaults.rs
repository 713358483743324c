//! The defaults as a whole: today's, and those that a run, a sweep or a search began with.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{AlgorithmChoice, Config, Draft, Synchrony, earlier};
use crate::yaml::flow;

/// Values by dotted key.
pub(crate) type Keys = Map<String, Value>;

/// The config that writes nothing but its algorithm.
pub(super) fn bare(algorithm: AlgorithmChoice) -> &'static Value {
    static ALL: LazyLock<[Value; AlgorithmChoice::COUNT]> = LazyLock::new(|| {
        let config = |algorithm: AlgorithmChoice| {
            Config::from_yaml(&format!("algorithm: {}", algorithm.name()))
        };
        AlgorithmChoice::ALL
            .map(|algorithm| config(algorithm).expect("the defaults are valid").to_json())
    });
    &ALL[algorithm as usize]
}

/// Every key of `algorithm` that has a default of its own.
pub(super) fn todays(algorithm: AlgorithmChoice) -> &'static Keys {
    fn leaves(key: String, value: &Value, found: &mut Keys) {
        match value.as_object().filter(|section| !section.is_empty()) {
            Some(section) => section
                .iter()
                .for_each(|(name, child)| leaves(format!("{key}.{name}"), child, found)),
            None => drop(found.insert(key[1..].into(), value.clone())),
        }
    }
    static ALL: LazyLock<[Keys; AlgorithmChoice::COUNT]> = LazyLock::new(|| {
        AlgorithmChoice::ALL.map(|algorithm| {
            let mut keys = Keys::new();
            leaves(String::new(), bare(algorithm), &mut keys);
            keys.retain(|key, _| !["name", "algorithm", "env.id"].contains(&key.as_str()));
            keys
        })
    });
    &ALL[algorithm as usize]
}

/// What a config has under a dotted key.
pub(crate) fn value_at<'a>(config: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(config, |section, name| section.get(name))
}

/// The keys that the defaults of others follow.
const LEADING: [&str; 5] = ["algorithm", "env.id", "steps", "workers.sync", "data.source"];

/// `KEY=VALUE` for each of those that a log's config has. `None` for that of another program's loop.
pub(crate) fn leading_settings(logged: &Value) -> Option<Vec<String>> {
    let setting = |key: &&str| Some(format!("{key}={}", flow(value_at(logged, key)?)));
    earlier::is_trainers(logged).then(|| LEADING.iter().filter_map(setting).collect())
}

/// Today's default for every key, in a config with these [`leading_settings`]. An algorithm always
/// counts as chosen, and so has none.
pub(crate) fn defaults_under(leading: &[String]) -> Option<Value> {
    let config = Draft::empty().with(leading).and_then(Draft::unchecked).ok()?;
    let mut defaults = config.to_json();
    for pointer in LEADING.map(|key| format!("/{}", key.replace('.', "/"))) {
        let own = bare(config.algorithm).pointer(&pointer);
        if let Some((value, own)) = defaults.pointer_mut(&pointer).zip(own) {
            value.clone_from(own);
        }
    }
    defaults.as_object_mut()?.shift_remove("algorithm");
    Some(defaults)
}

/// The defaults of some release, as they are stored: for each algorithm, where they differ from the
/// [`earlier`] ones. So a file that says nothing of them has those.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Defaults(BTreeMap<String, Keys>);

impl Defaults {
    /// This release's, for these algorithms.
    pub fn now(algorithms: &[AlgorithmChoice]) -> Self {
        let changed = |&algorithm: &AlgorithmChoice| {
            let mut keys = todays(algorithm).clone();
            keys.retain(|key, value| earlier::of(algorithm).get(key) != Some(value));
            (!keys.is_empty()).then(|| (algorithm.name().into(), keys))
        };
        Self(algorithms.iter().filter_map(changed).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that would apply to `config`, and are not today's.
    pub fn superseded(&self, config: &Config) -> Keys {
        let algorithm = config.algorithm;
        let mut keys = earlier::of(algorithm).clone();
        keys.extend(self.0.get(algorithm.name()).cloned().unwrap_or_default());
        keys.retain(|key, value| todays(algorithm).get(key) != Some(value));
        if config.workers.sync == Synchrony::Async {
            // Only one way of merging has ever gone with that.
            keys.shift_remove("workers.merge");
        }
        keys
    }
}

impl Config {
    /// The values of those of its keys that are `wanted`.
    pub(crate) fn keys(&self, wanted: impl Fn(&str) -> bool) -> Keys {
        let (settings, keys) = (self.to_json(), todays(self.algorithm).keys());
        let with_value = |key: &String| Some((key.clone(), value_at(&settings, key)?.clone()));
        keys.filter(|key| wanted(key)).filter_map(with_value).collect()
    }

    /// A file that learns as this config does, whatever becomes of the defaults. It has the other
    /// keys only where they are not at theirs.
    pub(crate) fn pinned(&self) -> Value {
        fn drop_equal(key: &str, section: &mut Value, defaults: &Value) {
            let Value::Object(section) = section else { return };
            let full = |name: &str| format!("{key}{name}");
            let is_aside = |key: String| ASIDE.iter().any(|start| key.starts_with(start));
            section
                .retain(|name, value| !is_aside(full(name)) || defaults.get(name) != Some(value));
            for (name, value) in section {
                drop_equal(&(full(name) + "."), value, &defaults[name]);
            }
        }
        let (mut settings, mut defaults) = (self.to_json(), bare(self.algorithm).clone());
        defaults["name"] = self.env.id.as_str().into();
        drop_equal("", &mut settings, &defaults);
        settings
    }
}

/// The keys, and sections, that say where and on which seed a config runs and what is kept of it.
const ASIDE: [&str; 11] = [
    "name",
    "seed",
    "backend",
    "devices",
    "init_from",
    "env.timeout",
    "workers.processes",
    "replay.save",
    "eval",
    "checkpoint",
    "log",
];

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn stored_defaults_give_back_what_has_changed_since() {
        for algorithm in AlgorithmChoice::ALL {
            let config = Config::from_yaml(&format!("algorithm: {}", algorithm.name())).unwrap();
            let stored = json!(Defaults::now(&AlgorithmChoice::ALL));
            let read: Defaults = serde_json::from_value(stored).unwrap();
            assert_eq!(read.superseded(&config), Keys::new());
        }
        let stored: Defaults = serde_json::from_value(json!({"sac": {"sac.lr": 7.0}})).unwrap();
        let of = |text| stored.superseded(&Config::from_yaml(text).unwrap());
        assert_eq!(of("algorithm: sac")["sac.lr"], 7.0);
        assert!(!of("algorithm: td3").contains_key("sac.lr"));
        assert_eq!(of("algorithm: ppo")["workers.merge"], "weights");
    }

    #[test]
    fn a_pinned_config_has_every_key_that_learning_depends_on() {
        let config = Config::from_yaml("{env: {id: X}, eval: {episodes: 3}}").unwrap();
        let (pinned, whole) = (config.pinned(), config.to_json());
        for section in ["steps", "algorithm", "model", "ppo", "normalize"] {
            assert_eq!(pinned[section], whole[section]);
        }
        assert_eq!(pinned["workers"]["merge"], whole["workers"]["merge"]);
        assert_eq!(pinned["eval"], json!({"episodes": 3}));
        assert!(["name", "seed", "devices", "log"].iter().all(|key| pinned.get(key).is_none()));
        assert!(Config::from_yaml(&pinned.to_string()).unwrap().differences(&config).is_empty());
    }
}
