//! The rules of docs/architecture.md, held against the source.

use std::path::{Path, PathBuf};

use crate::sandbox::repository;

/// Each Rust file at or under `path`, with its text.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => {
            vec![(path.into(), std::fs::read_to_string(path).unwrap())]
        }
        Err(_) => vec![],
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first name of each path that starts with `crate::`, also within braces.
fn imports(text: &str) -> Vec<String> {
    let code: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut names = vec![];
    for rest in code.split("crate::").skip(1) {
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            let starts_a_path = at == 0 || depth == 1 && c == ',';
            names.extend(words(&rest[at..]).next().filter(|_| starts_a_path).map(String::from));
            if depth == 0 {
                break;
            }
        }
    }
    names
}

#[test]
fn imports_are_found_however_they_are_written() {
    let text =
        "use crate::a::b;\n// crate::c\nuse crate::{d::{e, f},\n G};\nlet x = crate::h::i(j, k);";
    assert_eq!(imports(text), ["a", "d", "G", "h"]);
}

#[test]
fn imports_point_down_the_documented_list() {
    let page = std::fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let rows: Vec<Vec<&str>> = (page.lines().filter(|line| line.starts_with("| `src/")))
        .map(|row| words(row.split('|').nth(1).unwrap()).collect())
        .collect();
    let level = |module: &str| rows.iter().position(|row| row.contains(&module));
    // What lib.rs re-exports counts as its own module's.
    let root = std::fs::read_to_string(repository("src/lib.rs")).unwrap();
    let home = |name: &str| {
        let mut exports = root.lines().filter_map(|line| line.strip_prefix("pub use "));
        exports
            .find(|line| words(line).any(|word| word == name))
            .and_then(|line| words(line).next())
    };
    let mut checked = 0;
    for (path, text) in sources(&repository("src")) {
        let within = path.strip_prefix(repository("src")).unwrap().to_str().unwrap();
        let module = words(within).next().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let importer_level = level(module).unwrap_or_else(|| panic!("the list lacks {module}"));
        let is_top = [format!("{module}.rs"), format!("{module}/mod.rs")].contains(&within.into());
        assert!(!is_top || !text.contains("\nuse super::"), "{within} hides an import");
        for name in imports(&text) {
            let imported_level = level(&name).or_else(|| level(home(&name)?));
            assert!(
                imported_level >= Some(importer_level),
                "{within} imports {name}, which is not below it"
            );
            checked += 1;
        }
    }
    assert!(checked > 300, "{checked}");
}

#[test]
fn the_core_names_no_algorithm() {
    for folder in ["train", "workers", "eval", "run", "nn", "policy"] {
        let files = sources(&repository("src").join(folder));
        assert!(!files.is_empty());
        for (path, text) in files {
            let text = text.to_lowercase().replace('_', " ");
            let names = ["ppo", "ppoconfig", "sac", "td3", "dqn", "bc", "iql"];
            let is_name = |word: &&str| names.contains(word);
            assert_eq!(words(&text).find(is_name), None, "{}", path.display());
        }
    }
}

#[test]
fn the_files_of_an_algorithm_or_a_backend_import_each_other_in_no_circle() {
    for folder in
        ["algorithm/ppo", "algorithm/off_policy", "nn", "nn/graph", "nn/native", "nn/torch"]
    {
        let folder = repository("src").join(folder);
        let files = sources(&folder)
            .into_iter()
            .filter(|(path, _)| path.parent() == Some(&folder) && !path.ends_with("mod.rs"));
        let named = |(path, text): (PathBuf, String)| {
            let siblings = imports(&text.replace("crate::", "").replace("super::", "crate::"));
            (path.file_stem().unwrap().to_string_lossy().into_owned(), siblings)
        };
        let mut left = Vec::from_iter(files.map(named));
        assert!(left.iter().any(|(_, siblings)| !siblings.is_empty()));
        let is_free = |left: &[(String, Vec<String>)], siblings: &[String]| {
            !left.iter().any(|(name, _)| siblings.contains(name))
        };
        while let Some(free) = left.iter().position(|(_, siblings)| is_free(&left, siblings)) {
            left.remove(free);
        }
        assert!(left.is_empty(), "{}: {left:?}", folder.display());
    }
}
