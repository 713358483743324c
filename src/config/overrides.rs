//! `KEY=VALUE` arguments, laid over a config's tree.

use crate::yaml::{self, Limits, Node, Place, Value};
use crate::{Error, Result, secret};

/// Keys whose value is the user's text as typed, even where it looks like YAML (`name=a: b`).
const TEXT_KEYS: [&str; 2] = ["name", "env.id"];

pub(super) fn apply(root: &mut Node, argument: &str) -> Result<()> {
    let place = Place::whole(&format!("argument `{argument}`"));
    let Some((key, text)) = argument.split_once('=').filter(|(key, _)| !key.is_empty()) else {
        let error = Error::input("expected KEY=VALUE, such as ppo.lr=3e-4").at(&place);
        let file = argument.rsplit_once(':').map_or(argument, |(file, _class)| file);
        return Err(match file.rsplit_once('.').map(|(_, extension)| extension) {
            Some("yaml" | "yml") => error.hint("a config file goes after --config"),
            Some("py" | "c" | "so") => error.hint("an environment goes after --env"),
            _ => error,
        });
    };
    // A key of `log.info` may have dots of its own.
    let parts = if key.trim().starts_with("log.info.") { 3 } else { usize::MAX };
    let path: Vec<&str> = key.trim().splitn(parts, '.').collect();
    if path.len() > Limits::CONFIG.depth {
        let depth = Limits::CONFIG.depth;
        return Err(Error::input(format!("nested more than {depth} levels deep")).at(&place));
    }
    let parsed = yaml::parse(text, &place.source, Limits::CONFIG);
    let mut value = match parsed {
        Ok(quoted @ Node { value: Value::Text(_), .. }) if text.starts_with(['"', '\'']) => quoted,
        _ if TEXT_KEYS.contains(&key) => Node::new(Value::Text(text.into()), place.clone()),
        parsed => parsed?,
    };
    relocate(&mut value, &place);
    match value.value {
        // `workers={count: 4}` leaves the section's other keys alone.
        Value::Map(entries) if path.len() == 1 => {
            for (name, value) in entries {
                *slot(root, &[path[0], name.text().unwrap_or("")], &place)? = value;
            }
        }
        _ => *slot(root, &path, &place)? = value,
    }
    Ok(())
}

/// Gives a dotted key this value.
pub(super) fn set(root: &mut Node, key: &str, value: Node) -> Result<()> {
    let (path, place): (Vec<&str>, _) = (key.split('.').collect(), value.place.clone());
    slot(root, &path, &place).map(|slot| *slot = value)
}

/// Takes a dotted key out, if it is there.
pub(super) fn remove(root: &mut Node, key: &str) {
    let Value::Map(entries) = &mut root.value else { return };
    match key.split_once('.') {
        None => entries.retain(|(name, _)| name.text() != Some(key)),
        Some((section, rest)) => (entries.iter_mut())
            .filter(|(name, _)| name.text() == Some(section))
            .for_each(|(_, node)| remove(node, rest)),
    }
}

/// A value as if `source` had written it.
pub(super) fn tree_of(value: &serde_json::Value, source: &str) -> Result<Node> {
    let mut tree = yaml::parse(&yaml::flow(value), source, Limits::CONFIG)?;
    relocate(&mut tree, &Place::whole(source));
    Ok(tree)
}

/// Puts back the secrets that were concealed in a log or in a search's best config.
pub(super) fn reveal(node: &mut Node) -> Result<()> {
    if let Some(original) = node.text().and_then(secret::original) {
        node.value = tree_of(&original, &node.place.source)?.value;
    }
    match &mut node.value {
        Value::List(items) => items.iter_mut().try_for_each(reveal),
        Value::Map(entries) => {
            entries.iter_mut().try_for_each(|(key, value)| reveal(key).and_then(|()| reveal(value)))
        }
        _ => Ok(()),
    }
}

/// Lines and columns mean nothing inside one argument.
fn relocate(node: &mut Node, place: &Place) {
    node.place = place.clone();
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(|item| relocate(item, place)),
        Value::Map(entries) => entries.iter_mut().for_each(|(key, value)| {
            relocate(key, place);
            relocate(value, place);
        }),
        _ => {}
    }
}

/// The node at `path`, made if need be.
fn slot<'a>(node: &'a mut Node, path: &[&str], place: &Place) -> Result<&'a mut Node> {
    let Some((&name, rest)) = path.split_first() else { return Ok(node) };
    if node.is_null() {
        node.value = Value::Map(vec![]);
    }
    let Value::Map(entries) = &mut node.value else {
        let problem = format!("cannot set `{name}`: the value at {} is no mapping", node.place);
        return Err(Error::input(problem).at(place));
    };
    let index = entries.iter().position(|(key, _)| key.text() == Some(name)).unwrap_or_else(|| {
        let plain = |text: &str| Node::new(Value::Plain(text.into()), place.clone());
        entries.push((plain(name), plain("")));
        entries.len() - 1
    });
    slot(&mut entries[index].1, rest, place)
}
