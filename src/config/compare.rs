//! Comparing configs, which may have been written before some of today's keys existed.

use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::{AlgorithmChoice, Config};

fn defaults(algorithm: AlgorithmChoice) -> &'static Value {
    static ALL: LazyLock<[Value; 4]> = LazyLock::new(|| {
        let config =
            |own: AlgorithmChoice| Config::from_yaml(&format!("algorithm: {}", own.name()));
        AlgorithmChoice::ALL.map(|own| config(own).expect("the defaults are valid").to_json())
    });
    &ALL[algorithm as usize]
}

pub(crate) struct Difference {
    pub key: String,
    /// Null on the side that has no such key.
    pub before: Value,
    pub after: Value,
}

impl Config {
    /// The dotted keys whose values differ.
    pub(crate) fn differences(&self, other: &Self) -> Vec<Difference> {
        differences(self.to_json(), other.to_json())
    }

    /// The shortest file that gives this config.
    pub(crate) fn without_defaults(&self) -> Value {
        fn drop_equal(own: &mut Value, defaults: &Value) {
            let Value::Object(own) = own else { return };
            own.retain(|key, value| defaults.get(key) != Some(value));
            own.iter_mut().for_each(|(key, value)| drop_equal(value, &defaults[key]));
        }
        let (mut own, mut defaults) = (self.to_json(), defaults(self.algorithm).clone());
        defaults["name"] = self.env.id.as_str().into();
        defaults["algorithm"] = AlgorithmChoice::Ppo.name().into();
        drop_equal(&mut own, &defaults);
        own
    }
}

fn differences(before: Value, after: Value) -> Vec<Difference> {
    let (before, after) = (flatten(before), flatten(after));
    let keys = before.keys().chain(after.keys().filter(|key| !before.contains_key(*key)));
    let difference = |key: &String| {
        let [before, after] =
            [&before, &after].map(|side| side.get(key).cloned().unwrap_or_default());
        (before != after).then(|| Difference { key: key.clone(), before, after })
    };
    keys.filter_map(difference).collect()
}

/// A log's config, with the default of each key that came after it was written: those defaults are
/// what rlkit did before. The config of another program's loop stays as it is.
pub(crate) fn with_newer_keys(logged: &Value) -> Value {
    let mut config = logged.clone();
    let is_trainers = ["env", "workers", "model", "normalize", "eval", "checkpoint", "log"]
        .iter()
        .all(|section| logged[section].is_object());
    let named = logged["algorithm"].as_str().unwrap_or(AlgorithmChoice::Ppo.name());
    let algorithm = AlgorithmChoice::ALL.into_iter().find(|known| known.name() == named);
    if let Some(algorithm) = algorithm.filter(|_| is_trainers) {
        add_missing(&mut config, defaults(algorithm));
    }
    config
}

fn add_missing(config: &mut Value, defaults: &Value) {
    let (Value::Object(config), Value::Object(defaults)) = (config, defaults) else { return };
    for (key, default) in defaults {
        match config.get_mut(key) {
            Some(value) => add_missing(value, default),
            None => drop(config.insert(key.clone(), default.clone())),
        }
    }
}

/// Sections become dotted keys. Mappings inside a section, such as `env.kwargs`, stay whole.
fn flatten(config: Value) -> Map<String, Value> {
    let Value::Object(top) = config else { return Map::new() };
    let mut flat = Map::new();
    for (name, value) in top {
        match value {
            Value::Object(section) => {
                flat.extend(
                    section.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)),
                );
            }
            value => drop(flat.insert(name, value)),
        }
    }
    flat
}

pub(super) fn dotted_keys(algorithm: AlgorithmChoice) -> Vec<String> {
    flatten(defaults(algorithm).clone()).into_iter().map(|(key, _)| key).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_are_matched_by_name_whatever_each_side_has() {
        let before = json!({"gone": {"a": 1}, "same": 2, "kept": {"a": 3, "b": 4}});
        let after = json!({"kept": {"b": 4, "a": 5}, "new": {"a": 6}, "same": 2});
        let found =
            differences(before, after).into_iter().map(|d| json!([d.key, d.before, d.after]));
        let expected = json!([["gone.a", 1, null], ["kept.a", 3, 5], ["new.a", null, 6]]);
        assert_eq!(found.collect::<Value>(), expected);
    }

    #[test]
    fn only_the_trainers_configs_get_newer_keys() {
        let whole = Config::from_yaml("{seed: 3, env: {id: X, kwargs: {a: 1}}}").unwrap().to_json();
        let mut older = whole.clone();
        older.as_object_mut().unwrap().remove("algorithm");
        older["model"].as_object_mut().unwrap().remove("lstm");
        assert_eq!(with_newer_keys(&older), whole);
        let own = json!({"seed": 3, "env": {"id": "X"}});
        assert_eq!(with_newer_keys(&own), own);
    }

    #[test]
    fn overrides_leave_defaults_as_defaults_and_keep_what_a_program_set() {
        let mut config = Config::from_yaml("env: {id: First, kwargs: {a.b: 1}}").unwrap();
        (config.steps, config.ppo.max_grad_norm) = (77, None);
        config.env.kwargs.insert("c".into(), "2".into());
        let changed = config.with(&["seed=1"]).unwrap().with(&["env.id=Second"]).unwrap();
        let keys: Vec<String> = config.differences(&changed).into_iter().map(|d| d.key).collect();
        assert_eq!(
            (keys, &*changed.name),
            (["name", "seed", "env.id"].map(String::from).into(), "Second")
        );
        config.name = "mine".into();
        assert_eq!(config.with(&["env.id=Second"]).unwrap().name, "mine");
    }
}
