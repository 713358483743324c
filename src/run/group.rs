//! Runs that differ only by seed.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::naming::{self, Name};
use super::settings::{DATA_HASH, PARENT_WEIGHTS, Settings};
use super::{publish, warn_once};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct Group {
    /// What its user calls it.
    pub label: Option<String>,
    pub name: Name,
    /// Indices into the runs that were grouped.
    pub members: Vec<usize>,
    /// The dotted keys that some group has set and on which the groups differ, with this one's values.
    pub differences: Map<String, Value>,
    /// The same as people are shown them, without the keys that this one does not have.
    pub shown: Map<String, Value>,
}

impl Group {
    /// What its own user is shown, with its environment if the groups have several.
    pub fn full_name(&self) -> String {
        let name = self.label.clone().unwrap_or_else(|| self.name.text());
        let parts = self.name.environment.iter().chain([&name]).filter(|part| !part.is_empty());
        Vec::from_iter(parts.map(String::as_str)).join(", ")
    }

    /// What a report calls it, without its environment.
    pub fn published_name(&self) -> String {
        self.label.clone().unwrap_or_else(|| self.name.published())
    }

    /// The same with it, if the groups have several.
    pub fn full_published_name(&self) -> String {
        let environment = self.name.environment.as_deref().map(publish::text);
        Vec::from_iter(environment.into_iter().chain([self.published_name()])).join(", ")
    }

    /// What a legend calls it, which is without its environment.
    pub fn legend_name(&self) -> String {
        let mut name = self.name.clone();
        name.settings.retain(|key, _| key != "steps" || self.name.needs_steps);
        self.label.clone().unwrap_or_else(|| name.published())
    }
}

/// Groups in order of first appearance.
pub(crate) fn by_config(runs: &[&Settings]) -> Vec<Group> {
    let aliases = runs.iter().flat_map(|run| &run.aliases);
    let aliases = aliases.map(|(text_hash, hash)| (text_hash.as_str(), hash.as_str())).collect();
    let mut runs = Vec::from_iter(runs.iter().map(|run| run.with_hashes(&aliases)));
    drop_agreed_info(&mut runs);
    let identity = |index: usize| {
        // What `init_from` names may have changed since, and one policy may go by several names.
        let mut identity = runs[index].set.clone();
        if identity.contains_key(PARENT_WEIGHTS) {
            identity.remove("init_from");
        }
        identity
    };
    let members = naming::partition(&Vec::from_iter(0..runs.len()), identity);
    for members in members.iter().filter(|members| members.len() > 1) {
        let mut seen = HashSet::new();
        let seeds = members.iter().filter_map(|&index| runs[index].seed.as_ref());
        for seed in seeds.filter(|seed| !seen.insert(*seed)) {
            warn_once(format!(
                "seed {seed} is there more than once with the same config, which makes an interval look narrower than it is"
            ));
        }
    }
    let settings = Vec::from_iter(members.iter().map(|members| runs[members[0]].clone()));
    let mut varying = naming::varying(&Vec::from_iter(&settings));
    for (name, hash) in [("init_from", PARENT_WEIGHTS), ("data.source", DATA_HASH)] {
        if names_tell_apart(&settings, name, hash) {
            varying.retain(|key| key != hash);
        }
    }
    let group = |((members, name), settings): ((_, _), &Settings)| Group {
        label: None,
        name,
        members,
        differences: (varying.iter())
            .map(|key| (key.clone(), settings.get(key).cloned().into()))
            .collect(),
        shown: varying.iter().filter_map(|key| naming::setting(settings, key)).collect(),
    };
    members.into_iter().zip(naming::names(&settings, &varying)).zip(&settings).map(group).collect()
}

/// Whether equal labels pool the runs of different environments too.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Environments {
    Pooled,
    Apart,
}

/// Gives `labels` to the groups in turn, or to the runs if there is one for each, and merges those
/// that get the same. What a merged group's runs differ in is left out of its `differences`. `noun` is
/// what the user knows a group as.
pub(crate) fn labelled(
    mut groups: Vec<Group>,
    labels: &[String],
    noun: &str,
    environments: Environments,
) -> Result<Vec<Group>> {
    let (count, runs) =
        (groups.len(), groups.iter().map(|group| group.members.len()).sum::<usize>());
    if labels.len() == runs {
        let apart = |mut group: Group| {
            let members = std::mem::take(&mut group.members);
            members.into_iter().map(move |run| Group { members: vec![run], ..group.clone() })
        };
        groups = groups.into_iter().flat_map(apart).collect();
        groups.sort_by_key(|group| group.members[0]);
    } else if labels.len() > count {
        return Err(Error::input(format!("{} labels for {count} {noun}(s) of {runs} run(s)", labels.len()))
            .hint(format!("runs that differ only by seed form one {noun}; give a --label for each {noun}, or for each run")));
    }
    warn_of_swapped(&groups, labels);
    let mut merged: Vec<Group> = Vec::new();
    for (index, group) in groups.into_iter().enumerate() {
        let label = labels.get(index).cloned();
        let is_same = |earlier: &&mut Group| {
            earlier.label == label
                && (environments == Environments::Pooled
                    || earlier.name.environment == group.name.environment)
        };
        match label.is_some().then(|| merged.iter_mut().find(is_same)).flatten() {
            Some(first) => {
                first.members.extend(group.members);
                first.differences.retain(|key, value| group.differences.get(key) == Some(value));
                first.shown.retain(|key, value| group.shown.get(key) == Some(value));
                first.name.environment.take_if(|own| group.name.environment.as_ref() != Some(own));
            }
            None => merged.push(Group { label, ..group }),
        }
    }
    Ok(merged)
}

/// Labels go by the order of the runs, and people tend to give them in that of the ranking.
fn warn_of_swapped(groups: &[Group], labels: &[String]) {
    let algorithms =
        Vec::from_iter(groups.iter().map(|group| group.shown.get("algorithm")?.as_str()));
    for (label, own) in labels.iter().zip(&algorithms) {
        let names = |algorithm: &&str| {
            label
                .split(|c: char| !c.is_alphanumeric())
                .any(|word| word.eq_ignore_ascii_case(algorithm))
        };
        if let Some(own) = own.filter(|own| !names(own) && algorithms.iter().flatten().any(names)) {
            warn_once(format!(
                "--label {label} goes to runs of {own}; labels follow the order of the runs, not of the ranking"
            ));
        }
    }
}

/// A `log.info` key changes no weight. It only tells runs apart that reduce it in different ways,
/// since their `info/KEY` are different things.
fn drop_agreed_info(runs: &mut [Settings]) {
    let mut ways: HashMap<String, HashSet<Value>> = HashMap::new();
    let all = runs.iter().flat_map(|run| &run.set);
    for (key, way) in all.filter(|(key, _)| key.starts_with("log.info.")) {
        ways.entry(key.clone()).or_default().insert(way.clone());
    }
    for run in runs.iter_mut().filter(|_| !ways.is_empty()) {
        run.set.retain(|key, _| ways.get(key).is_none_or(|ways| ways.len() > 1));
    }
}

/// Whether groups that agree in the setting `name` also agree in `hash`.
fn names_tell_apart(groups: &[Settings], name: &str, hash: &str) -> bool {
    let mut named = HashMap::new();
    groups.iter().all(|group| {
        let content = group.get(hash);
        *named.entry(group.get(name)).or_insert(content) == content
    })
}
