//! Comparing configs, key by key.

use serde_json::{Map, Value};

use super::defaults::{bare, defaults_under, leading_settings};
use super::{AlgorithmChoice, Config, with_newer_keys};
use crate::secret;
use crate::yaml::flow;

pub(crate) struct Difference {
    pub key: String,
    /// Null on the side that has no such key.
    pub before: Value,
    pub after: Value,
}

impl Difference {
    /// For people: the first key within it that differs, and its two values without their secrets.
    pub fn shown(&self) -> (String, [String; 2]) {
        let (mut key, mut values) = (self.key.clone(), [&self.before, &self.after]);
        while let [Value::Object(before), Value::Object(after)] = values
            && let Some(name) =
                before.keys().chain(after.keys()).find(|k| before.get(*k) != after.get(*k))
        {
            (key, values) = (format!("{key}.{name}"), values.map(|value| &value[name]));
        }
        let [before, after] = values.map(|value| flow(&secret::redact_under(&key, value)));
        let is_alike = before == after;
        (key, [before, if is_alike { "another secret".into() } else { after }])
    }
}

impl Config {
    /// The dotted keys whose values differ.
    pub(crate) fn differences(&self, other: &Self) -> Vec<Difference> {
        differences(self.to_json(), other.to_json())
    }
}

/// `KEY=VALUE` for each key of a log's config that is not at today's default. `None` for the config of
/// another program's loop.
pub(crate) fn as_overrides(logged: &Value) -> Option<Vec<String>> {
    let config = with_newer_keys(logged);
    let defaults = defaults_under(&leading_settings(&config)?)?;
    let setting = |Difference { key, before: own, .. }| format!("{key}={}", flow(&own));
    Some(differences(config, defaults).into_iter().map(setting).collect())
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
    flatten(bare(algorithm).clone()).into_iter().map(|(key, _)| key).collect()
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
    fn overrides_leave_defaults_as_defaults_and_keep_what_a_program_set() {
        let mut config = Config::from_yaml("env: {id: First, kwargs: {a.b: 1}}").unwrap();
        (config.steps, config.ppo.max_grad_norm) = (77, Some(7.0));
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
