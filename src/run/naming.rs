//! Short names for groups of runs.
//!
//! Two algorithms differ in dozens of keys, and so do two presets. So a run's name and its algorithm
//! stand for all that comes with them, and only the groups that share both are named by their keys.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use serde_json::Value;

use super::publish;
use super::settings::{ENVIRONMENT_KEYS, Settings, spell};
use crate::config::Keys;

/// Past this many keys, a name has only those that it needs to be the only one of its kind.
const MAX_KEYS: usize = 4;
/// On one environment, the keys that tell no two groups apart are named too, if no group has more of
/// them than this. On several, they would give one line several names.
const MAX_OTHERS: usize = 2;
/// Their values speak for themselves.
const LEADING: [&str; 2] = ["name", "algorithm"];

#[derive(Clone, Default)]
pub(crate) struct Name {
    /// Only where the groups have several.
    pub environment: Option<String>,
    pub settings: Keys,
    /// How many more keys differ from those of its namesakes.
    pub more: usize,
}

impl Name {
    /// With all of these.
    pub fn of_keys(mut settings: Keys) -> Self {
        let environment = settings.shift_remove(ENVIRONMENT_KEYS[0]).as_ref().map(spell);
        Self { environment, settings, more: 0 }
    }

    /// Such as `fast, lr=0.003`, without its environment.
    pub fn text(&self) -> String {
        self.spelt(|_, value| spell(value))
    }

    /// The same for all to see.
    pub fn published(&self) -> String {
        self.spelt(publish::setting)
    }

    fn spelt(&self, spell: impl Fn(&str, &Value) -> String) -> String {
        let title = self.settings.get("name").and_then(Value::as_str).unwrap_or_default();
        let is_in_title = |(key, value): &(&String, &Value)| {
            *key == "algorithm" && title.split(['-', '_', ' ']).any(|word| *value == word)
        };
        let part = |(key, value): (&String, &Value)| match LEADING.contains(&key.as_str()) {
            true => spell(key, value),
            false => format!("{}={}", publish::text(key), spell(key, value)),
        };
        let parts = self.settings.iter().filter(|setting| !is_in_title(setting)).map(part);
        let more = (self.more > 0).then(|| format!("+{} more", self.more));
        Vec::from_iter(parts.chain(more)).join(", ")
    }
}

/// A name for each of the `groups`, which differ in these `keys`.
pub(super) fn names(groups: &[Settings], keys: &[String]) -> Vec<Name> {
    let everyone = Vec::from_iter(0..groups.len());
    let titles = Vec::from_iter(groups.iter().map(|group| {
        group.trial.as_deref().map(Value::from).or(group.get("name").cloned()).unwrap_or_default()
    }));
    let algorithm = |index: usize| groups[index].get("algorithm");
    let by_environment = partition(&everyone, |index| groups[index].environment());
    let has_several = by_environment.len() > 1;
    // Presets such as `hopper-sac` have a name for each environment, and one line should have one name.
    let is_told_by_algorithm = has_several
        && partition(&everyone, |index| &titles[index])
            .iter()
            .all(|namesakes| !differ(namesakes, |index| groups[index].environment()))
        && by_environment.iter().all(|peers| partition(peers, algorithm).len() == peers.len());
    let has_titles = !is_told_by_algorithm
        && by_environment.iter().any(|peers| differ(peers, |index| &titles[index]));
    let has_algorithms = differ(&everyone, algorithm);

    let mut names = vec![Name::default(); groups.len()];
    for (index, name) in names.iter_mut().enumerate() {
        name.environment = groups[index].environment().filter(|_| has_several).map(String::from);
        // A run that was given no name has that of its environment.
        let is_titled = groups[index].trial.is_some() || groups[index].set.contains_key("name");
        name.settings
            .extend((has_titles && is_titled).then(|| ("name".into(), titles[index].clone())));
        let algorithm = algorithm(index).filter(|_| has_algorithms);
        name.settings.extend(algorithm.map(|value| ("algorithm".into(), value.clone())));
    }
    let varying = |among: &[usize]| {
        let is_spoken_for = |key: &str| {
            let names_environment = |&index: &usize| {
                groups[index].get(key).and_then(Value::as_str) == groups[index].environment()
            };
            LEADING.contains(&key)
                || ENVIRONMENT_KEYS.contains(&key)
                    && among.iter().all(|index| groups[*index].environment().is_some())
                    && among.iter().all(names_environment)
        };
        let varies = |key: &&String| {
            among.iter().any(|&index| groups[index].set.contains_key(*key))
                && differ(among, |index| groups[index].get(key))
        };
        Vec::from_iter(keys.iter().filter(varies).filter(|key| !is_spoken_for(key)))
    };
    let mut others = Vec::new();
    for peers in &by_environment {
        let all = varying(peers);
        for namesakes in partition(peers, |index| (&titles[index], algorithm(index))) {
            let own = if namesakes.len() > 1 { varying(&namesakes) } else { Vec::new() };
            let shown =
                if own.len() > MAX_KEYS { telling(groups, &namesakes, &own) } else { own.clone() };
            for index in namesakes {
                let setting = |key: &&String| setting(&groups[index], key);
                names[index].settings.extend(shown.iter().filter_map(setting));
                names[index].more = own.len() - shown.len();
                let rest = all.iter().filter(|key| !own.contains(key)).filter_map(setting);
                others.push((index, Vec::from_iter(rest.take(MAX_OTHERS + 1))));
            }
        }
    }
    // A user's own text gets into a legend only where nothing else tells two lines apart.
    let is_brief = |(index, rest): &(usize, Vec<(String, Value)>)| {
        let is_public = |(key, value): &(String, Value)| {
            publish::value(key, value, groups[*index].is_of_training) == *value
        };
        rest.len() <= MAX_OTHERS && rest.iter().all(is_public)
    };
    if !has_several && others.iter().all(is_brief) {
        others.into_iter().for_each(|(index, rest)| names[index].settings.extend(rest));
    }
    for (index, name) in names.iter_mut().enumerate().filter(|(_, name)| name.settings.is_empty()) {
        match algorithm(index).filter(|_| has_several) {
            Some(value) => name.settings.insert("algorithm".into(), value.clone()),
            None => name.settings.insert("name".into(), titles[index].clone()),
        };
    }
    names
}

/// `None` for a key that the group does not have. A default of null often stands for a value that
/// follows from the task, so it is called what it is.
pub(crate) fn setting(group: &Settings, key: &str) -> Option<(String, Value)> {
    let value = group.get(key)?;
    let is_unset = value.is_null() && !group.set.contains_key(key);
    Some((key.into(), if is_unset { "default".into() } else { value.clone() }))
}

/// The first of the `keys` that are enough to tell these groups apart.
fn telling<'a>(groups: &[Settings], among: &[usize], keys: &[&'a String]) -> Vec<&'a String> {
    let (mut alike, mut telling) = (vec![among.to_vec()], Vec::new());
    for key in keys {
        let split = |some: &Vec<usize>| partition(some, |index| groups[index].get(key));
        let mut parts = Vec::from_iter(alike.iter().flat_map(split));
        telling.extend((parts.len() > alike.len()).then_some(*key));
        parts.retain(|some| some.len() > 1);
        alike = parts;
    }
    telling
}

/// Those of `indices` together that have the same `key`, in order of first appearance.
pub(crate) fn partition<K: Eq + Hash>(
    indices: &[usize],
    key: impl Fn(usize) -> K,
) -> Vec<Vec<usize>> {
    let (mut parts, mut places) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for &index in indices {
        let place = *places.entry(key(index)).or_insert(parts.len());
        parts.resize_with(parts.len().max(place + 1), Vec::new);
        parts[place].push(index);
    }
    parts
}

fn differ<K: PartialEq>(indices: &[usize], key: impl Fn(usize) -> K) -> bool {
    indices.iter().any(|&index| key(index) != key(indices[0]))
}

/// The keys that any of these has set, and on which they do not all agree.
pub(crate) fn varying(all: &[&Settings]) -> Vec<String> {
    let mut seen = HashSet::new();
    let keys = all.iter().flat_map(|one| one.set.keys()).filter(|key| seen.insert(*key));
    let varies = |key: &&String| all.iter().any(|one| one.get(key) != all[0].get(key));
    keys.filter(varies).cloned().collect()
}
