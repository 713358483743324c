//! What an earlier run's log says that it was trained with.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::{Config, Draft};
use crate::run::{self, Log, Run};
use crate::{Error, Result};

/// A run's config as of its last resume, before any overrides.
pub(crate) fn logged_config(overview: &run::Overview) -> Result<Draft> {
    let source = overview.run.log.display().to_string();
    if overview.header.config.pointer("/env/id").is_none() || overview.header.format == 0 {
        return Err(Error::input(format!("{source} is not the log of `rlkit train`")));
    }
    Draft::from_json(&overview.header.config, &source)
}

/// Has `config`'s environment look for its files where `run` did, and work where `run` did.
///
/// It stays in this folder if the project has been copied here, or if a changed setting is a path
/// from here.
pub(crate) fn find_environment(run: &Run, config: &mut Config) {
    let Ok(header) = run.first_header() else { return };
    let code = &header.code["environment"];
    let code = if code.is_null() { &header.code["eval_environment"] } else { code };
    let folders: Vec<PathBuf> = serde_json::from_value(code["folders"].clone()).unwrap_or_default();
    let theirs = code["working_folder"].as_str().map(PathBuf::from).or(folders.first().cloned());
    let mut files = code["files"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let (logged, mut named) = (header.config.to_string(), vec![]);
    let given = config.to_json();
    [&given["env"], &given["eval"]].into_iter().for_each(|section| texts(section, &mut named));
    named.retain(|text| !logged.contains(&Value::from(*text).to_string()));
    let is_file = |text: &&str| is_here(text.rsplit_once(':').map_or(text, |(file, _)| file));
    let stays = files.any(is_here) || named.iter().any(is_file);
    let is_other = |theirs: &PathBuf| {
        theirs.is_dir() && Path::new(".").canonicalize().ok().as_ref() != Some(theirs)
    };
    config.origin.working_folder = theirs.filter(|theirs| !stays && is_other(theirs));
    config.origin.folders = folders;
}

fn is_here(name: &str) -> bool {
    Path::new(name).is_relative() && Path::new(name).exists()
}

fn texts<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| texts(item, found)),
        Value::Object(entries) => entries.values().for_each(|item| texts(item, found)),
        _ => {}
    }
}

/// A warning, if the environment's code is not what `run` was trained on.
pub(crate) fn code_change(run: &Run, now: Option<&Value>) -> Option<String> {
    code_warning(now?, &Log::read(run).ok()?)
}

pub(super) fn code_warning(now: &Value, Log { overview, .. }: &Log) -> Option<String> {
    let (now, id) = (now.get("hash")?, &overview.header.id);
    overview.environment_hashes().any(|hash| hash != now).then(|| code_has_changed(id))
}

/// The same without starting the environment, if Python has sent it: a notebook's cell is soon
/// edited and run again.
pub(super) fn sent_code_warning(overview: &run::Overview, config: &Config) -> Option<String> {
    let now = &crate::host::get()?.environments.get(&config.env.id)?["digest"];
    let header = overview.run.first_header().ok()?;
    (header.code["environment"].get("digest")? != now).then(|| code_has_changed(&header.id))
}

fn code_has_changed(id: &str) -> String {
    format!(
        "the environment's code has changed since run {id} began; \
         `rlkit logs show {id} --code` has it as it was"
    )
}
