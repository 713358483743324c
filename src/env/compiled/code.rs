//! What the log records of a compiled environment, in the form that `VecEnv::code` has.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::compile::{Built, HEADER, Sources};
use crate::digest::{sha256, sha256_of};
use crate::env::vec_env::Warnings;
use crate::{Error, Result, files};

/// Files past this total are hashed, but their text is left out.
const MAX_TEXT_BYTES: usize = 4 << 20;

pub(super) fn of_sources(built: &Built, folders: &[String]) -> Value {
    let Built { sources, program, user_flags, .. } = built;
    let (mut texts, mut paths, mut left_out) = (Map::new(), Map::new(), vec![]);
    // The flags stand in a comment, but are as much the task as the rest.
    let (mut whole, mut bare, mut room) = (vec![], vec![user_flags.join(" ")], MAX_TEXT_BYTES);
    let root = root_of(sources, folders);
    for (path, content) in sources {
        let text = encoding_rs::UTF_8.decode_with_bom_removal(content).0.replace("\r\n", "\n");
        whole.push(sha256(text.as_bytes()));
        bare.push(sha256(without_comments(&text).as_bytes()));
        let name = path.strip_prefix(&root).unwrap_or(path).to_string_lossy().into_owned();
        paths.insert(name.clone(), path.to_string_lossy().into());
        match room.checked_sub(text.len()) {
            Some(left) => (room, _) = (left, texts.insert(name, text.into())),
            None => left_out.push(name),
        }
    }
    let [hash, text_hash] =
        [bare, whole].map(|parts| sha256_of(parts.iter().map(String::as_bytes)));
    let mut code = json!({
        "hash": hash,
        "text_hash": text_hash,
        "compiler": ([&program[..], user_flags].concat().join(" ")),
        "folders": folders,
        "files": texts,
        "paths": paths,
    });
    if !left_out.is_empty() {
        code["left_out"] = left_out.into();
    }
    code
}

pub(super) fn of_library(path: &Path, folders: &[String]) -> Result<Value> {
    let hash = sha256(&std::fs::read(path).map_err(|error| Error::reading(path, error))?);
    Ok(json!({"hash": hash, "library": path.to_string_lossy(), "folders": folders, "files": {}}))
}

/// A warning for each function in `code` that is named as if rlkit were to call it.
pub(super) fn unknown_functions(code: &Value) -> Warnings {
    let texts =
        code["files"].as_object().into_iter().flatten().filter_map(|(_, text)| text.as_str());
    let bare = String::from_iter(texts.map(without_comments));
    let called = bare.split('(').filter_map(|before| {
        before.trim_end().rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()
    });
    let is_unknown =
        |name: &&str| name.starts_with("rlkit_") && !HEADER.contains(&format!("{name}("));
    let warning =
        |name| format!("`{name}` is never called; `rlkit env header` prints those that are");
    called.filter(is_unknown).map(|name| (name.into(), warning(name))).collect()
}

/// The first of `folders` that holds all the files, or else the innermost folder that does.
fn root_of(sources: &Sources, folders: &[String]) -> PathBuf {
    let around = files::folder_of(&sources[0].0).ancestors();
    let mut candidates = folders.iter().map(Path::new).chain(around);
    let holds_all = |folder: &&Path| sources.iter().all(|(path, _)| path.starts_with(folder));
    candidates.find(holds_all).unwrap_or(Path::new("/")).into()
}

/// C without its comments, blank lines and indentation.
fn without_comments(text: &str) -> String {
    let text = text.replace("\\\n", "");
    let (mut rest, mut bare) = (text.as_str(), String::new());
    while let Some(first) = rest.chars().next() {
        let end_of = |end: &str| rest[2..].find(end).map_or(rest.len(), |at| 2 + at + end.len());
        let (length, gap) = match first {
            '/' if rest.starts_with("//") => (end_of("\n"), Some('\n')),
            '/' if rest.starts_with("/*") => (end_of("*/"), Some(' ')),
            '"' | '\'' => (literal_length(rest, first), None),
            '\n' => (1, Some('\n')),
            _ => (first.len_utf8(), first.is_ascii_whitespace().then_some(' ')),
        };
        match gap {
            None => bare += &rest[..length],
            Some(_) if bare.is_empty() || bare.ends_with('\n') => {}
            Some(gap) => {
                bare.truncate(bare.strip_suffix(' ').map_or(bare.len(), str::len));
                bare.push(gap);
            }
        }
        rest = &rest[length..];
    }
    bare.trim_end().into()
}

/// Of the literal that `text` starts with. One that is never closed ends with its line.
fn literal_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    let ends = |c: char| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = c == '\\' && !was_escaped;
        !was_escaped && (c == quote || c == '\n')
    };
    text[1..].find(ends).map_or(text.len(), |at| at + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_layout_go_but_literals_stay() {
        let text = "/* é */\n#define A \\\n 1 // one\n\n  int/**/x =  '\"'; s = \"a\\\" // b\\\\\"; // \"\n";
        assert_eq!(without_comments(text), "#define A 1\nint x = '\"'; s = \"a\\\" // b\\\\\";");
    }

    #[test]
    fn only_a_misspelt_function_is_unknown() {
        let text = "void rlkit_rendr (void *x) { rlkit_uniform(a); /* rlkit_b() */ my_rlkit_c(); }";
        let found = unknown_functions(&json!({"files": {"a.c": text}}));
        assert_eq!(Vec::from_iter(found.keys()), ["rlkit_rendr"]);
    }
}
