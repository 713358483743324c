//! Runs that differ only by seed.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::{Summary, warn_once};
use crate::config::yaml;

/// The seed, and the keys that cannot change what a run learns.
const IMMATERIAL: [&str; 8] = [
    "seed",
    "env.timeout",
    "checkpoint.seconds",
    "checkpoint.keep",
    "checkpoint.every",
    "log.curve",
    "log.tensorboard",
    "log.env_vars",
];

pub(crate) struct Group {
    /// Indices into the runs that were grouped.
    pub members: Vec<usize>,
    /// The dotted keys on which the groups differ, with this one's values.
    pub differences: Map<String, Value>,
}

/// Groups in order of first appearance. The runs must have been read with their code, since runs
/// of an environment whose source has changed are not seeds of one experiment.
pub(crate) fn by_config<'a>(runs: impl IntoIterator<Item = &'a Summary>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut seeds = HashSet::new();
    for (index, run) in runs.into_iter().enumerate() {
        let settings = settings(run);
        let group =
            groups.iter().position(|group| group.differences == settings).unwrap_or_else(|| {
                groups.push(Group { members: Vec::new(), differences: settings });
                groups.len() - 1
            });
        groups[group].members.push(index);
        if let Some(seed) = run.seed().filter(|seed| !seeds.insert((group, seed.to_string()))) {
            warn_once(format!(
                "seed {seed} is there more than once with the same config, which makes an interval look narrower than it is"
            ));
        }
    }
    let mut varying: Vec<String> = Vec::new();
    for key in groups.iter().flat_map(|group| group.differences.keys()) {
        let first = groups[0].differences.get(key);
        if !varying.contains(key) && groups.iter().any(|group| group.differences.get(key) != first)
        {
            varying.push(key.clone());
        }
    }
    for Group { differences, .. } in &mut groups {
        *differences =
            varying.iter().map(|key| (key.clone(), differences.get(key).cloned().into())).collect();
    }
    groups
}

/// A value as one would type it after `KEY=`.
pub(crate) fn spell(value: &Value) -> String {
    value.as_str().map_or_else(|| yaml::flow(value), String::from)
}

fn settings(run: &Summary) -> Map<String, Value> {
    let mut settings = Map::from_iter([("name".into(), run.header.name.as_str().into())]);
    flatten("", &run.header.config, &mut settings);
    settings.retain(|key, _| !IMMATERIAL.contains(&key.as_str()));
    let retuned = run.began_with().filter(|(key, _)| key.starts_with("ppo."));
    settings.extend(retuned.map(|(key, value)| (format!("began_with.{key}"), value.clone())));
    let hashes: Vec<String> =
        run.environment_hashes().map(|hash| hash.chars().take(12).collect()).collect();
    if !hashes.is_empty() {
        settings.insert("environment_hash".into(), hashes.join("+").into());
    }
    settings
}

fn flatten(key: &str, value: &Value, flat: &mut Map<String, Value>) {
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
