//! The code that a run ran, as its log has it.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::git;
use crate::secret::{self, Syntax};

/// rlkit's version and commit, then `extra`, then the state of the working folder's repository.
pub(super) fn take(extra: Map<String, Value>) -> Value {
    let commit = Some(env!("RLKIT_COMMIT")).filter(|commit| !commit.is_empty());
    let rlkit = json!({"version": env!("CARGO_PKG_VERSION"), "commit": commit});
    let mut code = Map::from_iter([("rlkit".into(), rlkit)]);
    // A secret that one part names is to be known in all the others.
    let extra = Vec::from_iter(extra.into_iter().map(|(name, part)| (name, without_private(part))));
    code.extend(extra.into_iter().map(|(name, part)| (name, redacted(part))));
    code.extend(git::state().map(|state| ("git".into(), state)));
    code.into()
}

/// One environment's code, as the log may have it.
pub(crate) fn for_log(snapshot: Value) -> Value {
    redacted(without_private(snapshot))
}

/// Moves the `files` of a snapshot to its `left_out` if git ignores them or they are named for
/// secrets. Their `paths` serve only that.
fn without_private(mut snapshot: Value) -> Value {
    let keys = snapshot.as_object_mut().filter(|keys| keys.contains_key("text_hash"));
    let Some(paths) = keys.and_then(|keys| keys.shift_remove("paths")) else {
        return snapshot;
    };
    let path_of = |name: &String| paths[name].as_str().map(PathBuf::from);
    let mut left_out = snapshot["left_out"].as_array().cloned().unwrap_or_default();
    let Some(files) = snapshot["files"].as_object_mut() else { return snapshot };
    let ignored = git::ignored(&Vec::from_iter(files.keys().filter_map(path_of)));
    files.retain(|name, text| {
        let is_private = secret::is_secret_file(name.as_ref())
            || path_of(name).is_some_and(|path| ignored.contains(&path));
        secret::learn_source(text.as_str().unwrap_or_default(), is_private);
        left_out.extend(is_private.then(|| name.as_str().into()));
        !is_private
    });
    if !left_out.is_empty() {
        snapshot["left_out"] = left_out.into();
    }
    snapshot
}

fn redacted(part: Value) -> Value {
    let source = |(name, text): (String, Value)| match text {
        Value::String(text) => (name, secret::redact_text(&text, Syntax::Code).into()),
        other => (name, secret::redact(&other)),
    };
    let entry = |(key, value): (String, Value)| match value {
        Value::Object(files) if key == "files" => (key, files.into_iter().map(source).collect()),
        Value::Object(_) if key == "packages" => (key, value),
        _ => (key.clone(), secret::redact_under(&key, &value)),
    };
    match part {
        Value::Object(entries) => entries.into_iter().map(entry).collect(),
        other => secret::redact(&other),
    }
}

/// Whether `now` is the environment's code that was `logged`, but for comments and docstrings.
///
/// A log without a `text_hash` has that as its `hash`.
pub(crate) fn is_same(logged: &str, now: &Value) -> bool {
    now["hash"] == logged || now["text_hash"] == logged
}

/// The hash of an environment that has no code of the user's, and so is as good as a built-in one.
pub(crate) fn is_empty(hash: &str) -> bool {
    hash.starts_with("e3b0c44298fc")
}
