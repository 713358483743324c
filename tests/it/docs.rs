//! The manual, held against itself and the binary. tests/package/test_docs.py runs its examples.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::sandbox::{Sandbox, repository, stdout};

fn manual() -> Vec<PathBuf> {
    let entries = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn links(page: &Path) -> Vec<String> {
    let prose = prose(page);
    prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap().to_owned()).collect()
}

/// As GitHub makes them of the headings.
fn anchors(page: &Path) -> Vec<String> {
    let prose = prose(page);
    let headings = prose.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let mut text = heading.trim_start_matches('#').trim().to_lowercase();
        text.retain(|it| it.is_alphanumeric() || " -_".contains(it));
        text.replace(' ', "-")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_resolves() {
    let others = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(repository);
    let (mut checked, mut broken) = (0, vec![]);
    for page in manual().into_iter().chain(others) {
        for link in links(&page).into_iter().filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || anchors(&target).iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.display()));
            }
            checked += 1;
        }
    }
    assert!(checked > 100 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_leads_to_every_page() {
    let links = links(&repository("README.md"));
    for page in manual() {
        assert!(links.iter().any(|link| repository(link) == page), "{}", page.display());
    }
}

/// Each dotted key of any algorithm, with its default under each algorithm that has it.
fn defaults() -> BTreeMap<String, Vec<Value>> {
    let show = |name| Sandbox::new().json(&["config", "show", &format!("algorithm={name}")]);
    let algorithms = ["ppo", "sac", "td3", "dqn", "bc", "iql"];
    let mut left = algorithms.map(|name| (String::new(), show(name))).to_vec();
    let mut defaults = BTreeMap::<_, Vec<_>>::new();
    while let Some((path, value)) = left.pop() {
        match value.as_object().filter(|section| !section.is_empty()) {
            Some(section) => left.extend(
                section.iter().map(|(key, child)| (format!("{path}.{key}"), child.clone())),
            ),
            None => defaults.entry(path[1..].to_owned()).or_default().push(value),
        }
    }
    defaults
}

fn says(cell: &str, default: &Value) -> bool {
    let cell = cell.replace(['`', ' '], "");
    let number = |text: &str| text.replace(',', "").parse::<f64>().ok();
    match default.as_f64() {
        Some(default) => number(&cell) == Some(default),
        None => cell == default.to_string().replace('"', ""),
    }
}

#[test]
fn the_reference_lists_every_key_with_its_default_and_no_other() {
    let (defaults, mut listed) = (defaults(), vec![]);
    for row in prose(&repository("docs/config.md")).lines().filter(|line| line.starts_with("| `")) {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let keys = Vec::from_iter(cells[1].split('`').skip(1).step_by(2));
        // A row gives one default for all its keys, or one for each.
        let mut depth = 0;
        let is_between = |it| {
            depth += i32::from(it == '[') - i32::from(it == ']');
            it == ' ' && depth == 0
        };
        let values = Vec::from_iter(cells[2].split(is_between).map(|it| it.trim_end_matches(',')));
        for (key, value) in keys.into_iter().zip(values.iter().cycle()) {
            let real = defaults.get(key).unwrap_or_else(|| panic!("there is no key `{key}`"));
            // The default of `name` is another key.
            let is_right = key == "name" || real.iter().any(|default| says(value, default));
            assert!(is_right, "`{key}` is {real:?}, not {value}");
            listed.push(key.to_owned());
        }
    }
    let missing = Vec::from_iter(defaults.keys().filter(|key| !listed.contains(key)));
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn the_manual_names_every_option_of_every_command() {
    let manual: String = manual().iter().map(|page| fs::read_to_string(page).unwrap()).collect();
    let (mut left, mut checked) = (vec![vec![]], 0);
    while let Some(command) = left.pop() {
        let words = Vec::from_iter(command.iter().map(String::as_str).chain(["-h"]));
        let help = stdout(&Sandbox::new().exits(0, &words));
        let section = |title: &'static str| {
            let lines = help.lines().skip_while(move |line| *line != title).skip(1);
            lines.map_while(|line| line.split_whitespace().next())
        };
        for name in section("Commands:").filter(|name| *name != "help") {
            left.push([&command[..], &[name.to_owned()]].concat());
        }
        // Where an option has a short form, that comes first, and the manual may use either.
        for option in section("Options:").filter(|option| option.starts_with("--")) {
            assert!(manual.contains(option), "rlkit {} {option}", command.join(" "));
            checked += 1;
        }
    }
    assert!(checked > 50);
}
