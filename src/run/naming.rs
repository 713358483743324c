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
use crate::secret;

/// Past this many keys, a name has only those that it needs to be the only one of its kind.
const MAX_KEYS: usize = 4;
/// On one environment, the keys that tell no two groups apart are named too, if no group has more of
/// them than this. On several, they would give one line several names.
const MAX_OTHERS: usize = 2;
/// What the keys start with that make a task another. Nobody should rank those against each other unawares.
const TASK_KEYS: [&str; 5] =
    ["env.kwargs.", "env.wrappers", "eval.env.", "environment_hash", "eval_environment_hash"];
/// Their values speak for themselves.
const LEADING: [&str; 2] = ["name", "algorithm"];

#[derive(Clone, Default)]
pub(crate) struct Name {
    /// Only where the groups have several.
    pub environment: Option<String>,
    pub settings: Keys,
    /// How many more keys differ from those of its namesakes.
    pub more: usize,
    /// Whether `steps` tells it from those. Otherwise a chart's axis says enough of them.
    pub needs_steps: bool,
}

impl Name {
    /// With all of these.
    pub fn of_keys(mut settings: Keys) -> Self {
        let environment = settings.shift_remove(ENVIRONMENT_KEYS[0]).as_ref().map(spell);
        Self { environment, settings, ..Self::default() }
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
    let by_environment =
        partition(&Vec::from_iter(0..groups.len()), |index| groups[index].environment());
    let has_several = by_environment.len() > 1;
    let mut names = leading(groups, &by_environment);
    let mut others = Vec::new();
    for peers in &by_environment {
        let all = differing(groups, peers, keys);
        let trained = Vec::from_iter(peers.iter().copied().filter(|&at| groups[at].is_of_training));
        let mut conditions = differing(groups, &trained, keys);
        conditions
            .retain(|key| *key == "steps" || TASK_KEYS.iter().any(|start| key.starts_with(start)));
        for namesakes in partition(peers, |at| (groups[at].title(), groups[at].get("algorithm"))) {
            let own =
                if namesakes.len() > 1 { differing(groups, &namesakes, keys) } else { vec![] };
            let shown =
                if own.len() > MAX_KEYS { telling(groups, &namesakes, &own) } else { own.clone() };
            let revealed = revealed(groups, &namesakes, &shown);
            for index in namesakes {
                let (group, name) = (&groups[index], &mut names[index]);
                let spelt = |key: &&String| shown_as(group, key, revealed.contains(key));
                let unsaid =
                    conditions.iter().filter(|key| group.is_of_training && !shown.contains(key));
                name.settings.extend(shown.iter().filter_map(spelt));
                name.settings.extend(unsaid.filter_map(spelt).take(MAX_KEYS));
                name.needs_steps = shown.iter().any(|key| *key == "steps");
                let is_missing =
                    |key: &&&String| group.get(key).is_some() && !name.settings.contains_key(**key);
                name.more =
                    HashSet::<_>::from_iter(own.iter().chain(&conditions).filter(is_missing)).len();
                let rest = all.iter().filter(|key| !own.contains(key) && !conditions.contains(key));
                others.push((index, Vec::from_iter(rest.filter_map(spelt).take(MAX_OTHERS + 1))));
            }
        }
    }
    if !has_several && others.iter().all(|(_, rest)| rest.len() <= MAX_OTHERS) {
        others.into_iter().for_each(|(index, rest)| names[index].settings.extend(rest));
    }
    for (group, name) in groups.iter().zip(&mut names).filter(|(_, name)| name.settings.is_empty())
    {
        match group.get("algorithm").filter(|_| has_several) {
            Some(value) => name.settings.insert("algorithm".into(), value.clone()),
            None => name.settings.insert("name".into(), group.title()),
        };
    }
    names
}

/// With each group's environment, title and algorithm, as far as those vary.
fn leading(groups: &[Settings], by_environment: &[Vec<usize>]) -> Vec<Name> {
    let (everyone, has_several) = (Vec::from_iter(0..groups.len()), by_environment.len() > 1);
    let (title, algorithm) =
        (|at: usize| groups[at].title(), |at: usize| groups[at].get("algorithm"));
    // Presets have another name on each environment, and one line should have one name.
    let is_local = |namesakes: &Vec<usize>| !differ(namesakes, |at| groups[at].environment());
    let is_told_by_algorithm = has_several
        && partition(&everyone, title).iter().all(is_local)
        && by_environment.iter().all(|peers| partition(peers, algorithm).len() == peers.len());
    let has_titles =
        !is_told_by_algorithm && by_environment.iter().any(|peers| differ(peers, title));
    let has_algorithms = differ(&everyone, algorithm);
    let name = |group: &Settings| {
        // A run that was given no name has that of its environment.
        let is_titled = group.trial.is_some() || group.set.contains_key("name");
        let title = (has_titles && is_titled).then(|| ("name".into(), group.title()));
        let algorithm = group.get("algorithm").filter(|_| has_algorithms);
        Name {
            environment: group.environment().filter(|_| has_several).map(String::from),
            settings: title
                .into_iter()
                .chain(algorithm.map(|it| ("algorithm".into(), it.clone())))
                .collect(),
            ..Name::default()
        }
    };
    groups.iter().map(name).collect()
}

/// Those of the `keys` that some of these groups have set and that they differ in, but for the
/// [`leading`] ones.
fn differing<'a>(groups: &[Settings], among: &[usize], keys: &'a [String]) -> Vec<&'a String> {
    let names_environment = |key: &str| {
        let holds_it = |group: &Settings| {
            group.get(key).is_none_or(|value| value.as_str() == group.environment())
        };
        ENVIRONMENT_KEYS.contains(&key) && among.iter().all(|&at| holds_it(&groups[at]))
    };
    let is_news = |key: &&String| {
        among.iter().any(|&at| groups[at].set.contains_key(*key))
            && differ(among, |at| groups[at].get(key))
            && !LEADING.contains(&key.as_str())
            && !names_environment(key)
    };
    keys.iter().filter(is_news).collect()
}

/// `None` for a key that the group does not have. A default of null often stands for a value that
/// follows from the task, so it is called what it is.
pub(crate) fn setting(group: &Settings, key: &str) -> Option<(String, Value)> {
    let value = group.get(key)?;
    let is_unset = value.is_null() && !group.set.contains_key(key);
    Some((key.into(), if is_unset { "default".into() } else { value.clone() }))
}

/// Unless it `is_revealed`, without the text that a figure leaves out.
fn shown_as(group: &Settings, key: &str, is_revealed: bool) -> Option<(String, Value)> {
    let (key, value) = setting(group, key)?;
    let value =
        if is_revealed { value } else { publish::value(&key, &value, group.is_of_training) };
    Some((key, value))
}

/// Those of the `keys` whose text is needed to tell these groups apart. A secret's placeholder gives
/// nothing away, and so is tried first.
fn revealed<'a>(groups: &[Settings], among: &[usize], keys: &[&'a String]) -> Vec<&'a String> {
    let has_text = |key: &&String| {
        among.iter().any(|&at| shown_as(&groups[at], key, false) != setting(&groups[at], key))
    };
    let mut candidates = Vec::from_iter(keys.iter().copied().filter(has_text));
    candidates.sort_by_key(|key| {
        !among.iter().filter_map(|&at| groups[at].get(key)?.as_str()).all(secret::is_concealed)
    });
    let told_apart = |revealed: &[&String]| {
        let name = |at: usize| {
            Vec::from_iter(
                keys.iter().map(|key| shown_as(&groups[at], key, revealed.contains(key))),
            )
        };
        partition(among, name).len()
    };
    let mut revealed = Vec::new();
    for key in candidates {
        let with_it = [&revealed[..], &[key]].concat();
        if told_apart(&with_it) > told_apart(&revealed) {
            revealed = with_it;
        }
    }
    revealed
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
