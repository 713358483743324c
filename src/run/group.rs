//! Runs that differ only by seed.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::{Overview, code, warn_once};
use crate::config::{Config, with_newer_keys};
use crate::{Error, Result, yaml};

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
const PARENT_WEIGHTS: &str = "parent_weights";
/// The same for the data that it learnt from, or for its controller's code.
const DATA_HASH: &str = "data_hash";

pub(crate) struct Group {
    /// What its user calls it.
    pub label: Option<String>,
    /// Indices into the runs that were grouped.
    pub members: Vec<usize>,
    /// The dotted keys on which the groups differ, with this one's values.
    pub differences: Map<String, Value>,
}

/// Groups in order of first appearance. The runs must have been read with their code, since runs
/// of an environment whose source has changed are not seeds of one experiment.
pub(crate) fn by_config<'a>(runs: impl IntoIterator<Item = &'a Overview>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let (mut known, mut seeds) = (HashMap::new(), HashSet::new());
    let runs = Vec::from_iter(runs);
    let aliases = runs.iter().flat_map(|run| hash_aliases(run)).collect();
    let mut run_settings = Vec::from_iter(runs.iter().map(|run| settings(run, &aliases)));
    drop_agreed_info(&mut run_settings);
    for (index, (run, settings)) in runs.into_iter().zip(run_settings).enumerate() {
        // What `init_from` names may have changed since, and one policy may go by several names.
        let mut identity = settings.clone();
        if identity.contains_key(PARENT_WEIGHTS) {
            identity.remove("init_from");
        }
        let group = *known.entry(identity).or_insert_with(|| {
            groups.push(Group { label: None, members: Vec::new(), differences: settings });
            groups.len() - 1
        });
        groups[group].members.push(index);
        if let Some(seed) = run.seed().filter(|seed| !seeds.insert((group, seed.to_string()))) {
            warn_once(format!(
                "seed {seed} is there more than once with the same config, which makes an interval look narrower than it is"
            ));
        }
    }
    let differences: Vec<_> = groups.iter().map(|group| &group.differences).collect();
    let mut varying = varying(&differences);
    for (name, hash) in [("init_from", PARENT_WEIGHTS), ("data.source", DATA_HASH)] {
        if names_tell_apart(&differences, name, hash) {
            varying.retain(|key| key != hash);
        }
    }
    for Group { differences, .. } in &mut groups {
        *differences =
            varying.iter().map(|key| (key.clone(), differences.get(key).cloned().into())).collect();
    }
    groups
}

/// Gives `labels` to the groups in turn, or to the runs if there is one for each, and merges those
/// that get the same. What a merged group's runs differ in is left out of its `differences`. `noun` is
/// what the user knows a group as.
pub(crate) fn labelled(
    mut groups: Vec<Group>,
    labels: &[String],
    noun: &str,
) -> Result<Vec<Group>> {
    let (count, runs) =
        (groups.len(), groups.iter().map(|group| group.members.len()).sum::<usize>());
    if labels.len() == runs {
        let apart = |Group { members, differences, .. }| {
            let alone = move |run| Group {
                label: None,
                members: vec![run],
                differences: differences.clone(),
            };
            members.into_iter().map(alone)
        };
        groups = groups.into_iter().flat_map(apart).collect();
        groups.sort_by_key(|group| group.members[0]);
    } else if labels.len() > count {
        return Err(Error::input(format!("{} labels for {count} {noun}(s) of {runs} run(s)", labels.len()))
            .hint(format!("runs that differ only by seed form one {noun}; give a --label for each {noun}, or for each run")));
    }
    let mut merged: Vec<Group> = Vec::new();
    for (index, group) in groups.into_iter().enumerate() {
        let label = labels.get(index).cloned();
        match label
            .is_some()
            .then(|| merged.iter_mut().find(|earlier| earlier.label == label))
            .flatten()
        {
            Some(first) => {
                first.members.extend(group.members);
                first.differences.retain(|key, value| group.differences.get(key) == Some(value));
            }
            None => merged.push(Group { label, ..group }),
        }
    }
    Ok(merged)
}

/// A `log.info` key changes no weight. It only tells runs apart that reduce it in different ways,
/// since their `info/KEY` are different things.
fn drop_agreed_info(run_settings: &mut [Map<String, Value>]) {
    let mut ways: HashMap<String, HashSet<Value>> = HashMap::new();
    for (key, way) in run_settings.iter().flatten().filter(|(key, _)| key.starts_with("log.info."))
    {
        ways.entry(key.clone()).or_default().insert(way.clone());
    }
    for settings in run_settings {
        settings.retain(|key, _| ways.get(key).is_none_or(|ways| ways.len() > 1));
    }
}

/// The keys on which `settings` do not all agree, in order of first appearance.
pub(crate) fn varying(settings: &[&Map<String, Value>]) -> Vec<String> {
    let mut seen = HashSet::new();
    let keys = settings.iter().flat_map(|of_run| of_run.keys()).filter(|key| seen.insert(*key));
    let varies =
        |key: &&String| settings.iter().any(|of_run| of_run.get(*key) != settings[0].get(*key));
    keys.filter(varies).cloned().collect()
}

/// Whether runs that agree in the setting `name` also agree in `hash`.
fn names_tell_apart(settings: &[&Map<String, Value>], name: &str, hash: &str) -> bool {
    let mut named = HashMap::new();
    settings.iter().all(|of_run| {
        let content = of_run.get(hash);
        *named.entry(of_run.get(name)).or_insert(content) == content
    })
}

/// A value as one would type it after `KEY=`.
pub(crate) fn spell(value: &Value) -> String {
    value.as_str().map_or_else(|| yaml::flow(value), String::from)
}

/// A run's name and config, by dotted key.
pub(crate) fn dotted(run: &Overview) -> Map<String, Value> {
    let mut settings = Map::from_iter([("name".into(), run.header.name.as_str().into())]);
    flatten("", &with_newer_keys(&run.header.config), &mut settings);
    settings
}

pub(crate) fn is_material(key: &str) -> bool {
    !IMMATERIAL.contains(&key)
}

/// The `hash` for each `text_hash`, since a log without the latter has it as its `hash`.
fn hash_aliases(run: &Overview) -> impl Iterator<Item = (&str, &str)> {
    let parts = run.header.code.as_object().into_iter().flat_map(Map::values);
    parts.filter_map(|code| code["text_hash"].as_str().zip(code["hash"].as_str()))
}

fn settings(run: &Overview, aliases: &HashMap<&str, &str>) -> Map<String, Value> {
    let mut settings = dotted(run);
    settings.retain(|key, _| is_material(key));
    let retuned = run.began_with().filter(|(key, _)| !Config::is_adjustable(key));
    settings.extend(retuned.map(|(key, value)| (format!("began_with.{key}"), value.clone())));
    let evaluated = Vec::from_iter(run.header.code["eval_environment"]["hash"].as_str());
    let trained = run.environment_hashes().collect();
    let traced = Vec::from_iter(run.header.code["model"]["hash"].as_str());
    // Each seed records other episodes of one controller.
    let data = &run.header.code["data"];
    let data = Vec::from_iter(data["hash"].as_str().or(data["sha256"].as_str()));
    for (key, hashes) in [
        ("environment_hash", trained),
        ("eval_environment_hash", evaluated),
        ("model_hash", traced),
        (DATA_HASH, data),
    ] {
        let hashes = hashes.iter().map(|hash| aliases.get(hash).unwrap_or(hash));
        let short: Vec<String> = hashes.map(|hash| hash.chars().take(12).collect()).collect();
        if short.iter().any(|hash| !code::is_empty(hash)) {
            settings.insert(key.into(), short.join("+").into());
        }
    }
    if let Some(weights) = run.header.code["parent"]["weights_sha256"].as_str() {
        settings.insert(PARENT_WEIGHTS.into(), weights.chars().take(12).collect::<String>().into());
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
