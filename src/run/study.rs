//! The folder of a sweep or a search: what marks it, and which runs it stands for.

use std::fs;
use std::path::{Path, PathBuf};

use super::{LOG_FILE, Run};
use crate::terminal::shell_word;
use crate::yaml::{self, Limits};
use crate::{Error, Result};

/// What makes a folder a sweep's. It lists the sweep's runs, which are folders beside it.
pub(crate) const SWEEP_FILE: &str = "sweep.yaml";
/// The same for a search, whose runs are folders inside it.
pub(crate) const SEARCH_FILE: &str = "tune.yaml";
/// What a search has found. It lists the runs behind its figures, and the search stands for those.
pub(crate) const RESULT_FILE: &str = "result.yaml";

/// The runs that the sweep or search in `dir` stands for, started or not.
pub(crate) fn members(dir: &Path) -> Result<Vec<Run>> {
    let (folder, ids) = if is_sweep(dir) {
        let beside =
            if dir.file_name().is_some() { dir.with_file_name("") } else { dir.join("..") };
        (beside, sweep_runs(dir)?)
    } else if dir.join(RESULT_FILE).exists() {
        (dir.into(), listed_runs(&dir.join(RESULT_FILE))?)
    } else {
        return Err(Error::input(format!("the search in {} has no result yet", dir.display()))
            .hint(format!("`rlkit logs list --runs-dir {}` shows its trials", shell_word(dir))));
    };
    Ok(ids.iter().map(|id| Run::in_dir(&folder.join(id))).collect())
}

pub(super) fn is_sweep(dir: &Path) -> bool {
    dir.join(SWEEP_FILE).exists()
}

pub(super) fn is_search(dir: &Path) -> bool {
    dir.join(SEARCH_FILE).exists()
}

pub(super) fn has_many(dir: &Path) -> bool {
    plan_in(dir).is_some()
}

/// The file that makes `dir` a sweep's or a search's.
pub(crate) fn plan_in(dir: &Path) -> Option<PathBuf> {
    [SWEEP_FILE, SEARCH_FILE].into_iter().map(|file| dir.join(file)).find(|plan| plan.exists())
}

/// Refuses an id that a run, or a plan other than `file`, has taken.
pub(crate) fn check_free(runs_dir: &Path, id: &str, file: &str) -> Result<()> {
    let kinds = [(LOG_FILE, "run"), (SWEEP_FILE, "sweep"), (SEARCH_FILE, "search")];
    match kinds
        .iter()
        .find(|(plan_file, _)| *plan_file != file && runs_dir.join(id).join(plan_file).exists())
    {
        Some((_, kind)) => {
            Err(Error::input(format!("`{id}` is already a {kind}'s id"))
                .hint("choose another --id"))
        }
        None => Ok(()),
    }
}

/// The content of one of the files of a sweep or a search.
pub(crate) fn read_plan(path: &Path) -> Result<yaml::Node> {
    let bytes = fs::read(path).map_err(|error| Error::reading(path, error))?;
    let limits = Limits { nodes: 250_000 + bytes.len(), bytes: 64 << 20, depth: 64 };
    yaml::parse(&yaml::decode(&bytes), &path.to_string_lossy(), limits)
}

pub(super) fn sweep_runs(dir: &Path) -> Result<Vec<String>> {
    listed_runs(&dir.join(SWEEP_FILE))
}

/// The keys of its `runs`.
fn listed_runs(path: &Path) -> Result<Vec<String>> {
    let plan = read_plan(path)?;
    let Some(yaml::Value::Map(runs)) = plan.get("runs").map(|runs| &runs.value) else {
        return Err(Error::input("it lists no `runs`").at(path.display()));
    };
    Ok(runs.iter().filter_map(|(id, _)| id.text()).map(String::from).collect())
}

/// For a run in a search's folder, such as `3fa9c2d1 trial 7`. Its repeats on other seeds have the same.
pub(super) fn trial_name(run: &Run) -> Option<String> {
    let folder = run.folder_name();
    let trial: usize = folder.strip_prefix("trial-")?.split('-').next()?.parse().ok()?;
    let search = run.dir().parent().filter(|dir| is_search(dir))?;
    let name = format!("{} trial {trial}", search.file_name().unwrap_or_default().display());
    Some(format!("{}{}", name.trim_start(), if trial == 0 { " (yours)" } else { "" }))
}
