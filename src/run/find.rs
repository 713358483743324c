//! From what a user calls a run to its folder.

use std::borrow::Cow;
use std::fs;
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use chrono::{DateTime, FixedOffset};

use super::checkpoint::Checkpoints;
use super::log::header::{Code, Head};
use super::study::{
    RESULT_FILE, SEARCH_FILE, SWEEP_FILE, has_many, is_search, is_sweep, members, read_plan,
    sweep_runs,
};
use super::{Header, LOG_FILE, Overview};
use crate::terminal::{closest, shell_word, warn};
use crate::{Error, Result, files, parallel};

/// Where a run is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub log: PathBuf,
}

impl Run {
    pub fn in_dir(dir: &Path) -> Self {
        Self { log: dir.join(LOG_FILE) }
    }

    pub fn dir(&self) -> &Path {
        files::folder_of(&self.log)
    }

    /// What commands know it by. A copied or renamed run has another id in its log.
    pub fn folder_name(&self) -> Cow<'_, str> {
        self.dir().file_name().unwrap_or_default().to_string_lossy()
    }

    /// The same, after that of its search if it has one, since all searches call their runs alike.
    pub fn full_id(&self) -> String {
        let search = self.dir().parent().filter(|dir| is_search(dir)).and_then(Path::file_name);
        match search {
            _ if !self.log.ends_with(LOG_FILE) => {
                self.log.file_name().unwrap_or_default().display().to_string()
            }
            Some(search) => format!("{}/{}", search.display(), self.folder_name()),
            None => self.folder_name().into(),
        }
    }

    /// The header as first written, without its code. `None` if it cannot be read.
    fn header(&self) -> Option<Box<Header>> {
        match Head::read(BufReader::new(self.open().ok()?), &self.log, Code::None).ok()? {
            Head::Versioned(header, _) => Some(header),
            Head::Foreign(_) => None,
        }
    }
}

/// An id names a folder, and is pasted into commands.
pub(crate) fn check_id(id: &str) -> Result<()> {
    let problem = if id.is_empty() || id.len() > 200 {
        "it must have 1 to 200 bytes"
    } else if id.contains(|c: char| c == '/' || c.is_control()) {
        "it names a folder, so it cannot have a `/` or a control character"
    } else if id.starts_with(['.', '-']) {
        "it cannot start with `.` or `-`"
    } else if id == "latest" {
        "that word stands for the run started last"
    } else {
        return Ok(());
    };
    Err(Error::input(format!("`{id}` cannot be an id: {problem}")))
}

/// Makes a folder under a new random id, which no other process can get too.
pub(crate) fn claim_folder(runs_dir: &Path) -> Result<String> {
    files::create_folder(runs_dir)?;
    loop {
        let id = files::random_id();
        // Spreadsheets and shells' YAML would take `12e45678` for a number.
        if id.parse::<f64>().is_ok() {
            continue;
        }
        match fs::create_dir(runs_dir.join(&id)) {
            Ok(()) => return Ok(id),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(Error::writing(runs_dir, error)),
        }
    }
}

/// Every run, oldest first. One that cannot be read is left out with a warning.
pub(crate) fn all(runs_dir: &Path) -> Result<Vec<Overview>> {
    let read = |dir: &PathBuf| (!has_many(dir)).then(|| Overview::read(&Run::in_dir(dir)));
    let read = parallel::map(&folders(runs_dir)?, read).into_iter().flatten();
    let mut runs: Vec<_> = read.filter_map(|run| run.map_err(warn).ok()).collect();
    runs.sort_by_cached_key(|run| started(&run.header));
    Ok(runs)
}

/// Where each folder in `dir` would have its log.
pub(crate) fn inside(dir: &Path) -> Result<Vec<Run>> {
    Ok(folders(dir)?.iter().map(|dir| Run::in_dir(dir)).collect())
}

/// The folders of the searches, which [`all`] does not look into.
pub(crate) fn searches(runs_dir: &Path) -> Result<Vec<PathBuf>> {
    Ok(folders(runs_dir)?.into_iter().filter(|dir| is_search(dir)).collect())
}

/// The run that `name` stands for: an id, a unique prefix of one, `latest`, or a path.
pub(crate) fn find(runs_dir: &Path, name: impl AsRef<Path>) -> Result<Run> {
    let found = locate(runs_dir, name.as_ref())?;
    if is_search(&found) {
        let dir = shell_word(&found);
        return Err(Error::input(format!("`{}` is a search", name.as_ref().display()))
            .hint(format!("name one of its runs; `rlkit logs list --runs-dir {dir}` shows them")));
    }
    if is_sweep(&found) {
        let ids = sweep_runs(&found)?;
        return Err(Error::input(format!("`{}` is a sweep", name.as_ref().display()))
            .hint(format!("name one of its runs: {}", some_of(ids.iter().map(String::as_str)))));
    }
    Ok(as_run(found))
}

/// Like [`find`], for a run whose checkpoints are needed: a log by itself will not do.
pub(crate) fn find_folder(runs_dir: &Path, name: impl AsRef<Path>) -> Result<Run> {
    let run = find(runs_dir, name)?;
    if !run.log.ends_with(LOG_FILE) {
        return Err(Error::input(format!("{} is not a run's {LOG_FILE}", run.log.display()))
            .hint("this needs a run of `rlkit train`, with its checkpoints"));
    }
    Ok(run)
}

/// Like [`find`] for each name, with a sweep or a search standing for its started runs, and no run twice.
/// Once a search has a result, it stands only for the runs behind that.
pub(crate) fn find_many(runs_dir: &Path, names: &[impl AsRef<Path>]) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for name in names {
        let found = locate(runs_dir, name.as_ref())?;
        if !has_many(&found) {
            runs.push(as_run(found));
            continue;
        }
        let before = runs.len();
        let is_unfinished = is_search(&found) && !found.join(RESULT_FILE).exists();
        let members = if is_unfinished { inside(&found)? } else { members(&found)? };
        runs.extend(members.into_iter().filter(|run| run.log.exists()));
        if runs.len() == before {
            return Err(Error::input(format!("sweep `{}` has no runs", name.as_ref().display())));
        }
    }
    let mut seen = std::collections::HashSet::new();
    runs.retain(|run| seen.insert(run.log.canonicalize().unwrap_or_else(|_| run.log.clone())));
    Ok(runs)
}

/// The folder that `name` stands for, if that is a sweep's or a search's.
pub(crate) fn find_study(runs_dir: &Path, name: &Path) -> Option<PathBuf> {
    locate(runs_dir, name).ok().filter(|dir| has_many(dir))
}

/// The folder that `name` stands for, which must have one of these `plans`. Here `latest` is the one
/// with such a plan that was started last.
pub(crate) fn find_plan(runs_dir: &Path, name: &Path, plans: &[&str]) -> Result<PathBuf> {
    let kinds = plans.iter().map(|&file| if file == SWEEP_FILE { "sweep" } else { "search" });
    let kind = Vec::from_iter(kinds).join(" or ");
    let plan_in = |dir: &Path| plans.iter().map(|file| dir.join(file)).find(|plan| plan.exists());
    let error = Error::input(format!("`{}` names no {kind}", name.display()));
    if name == "latest" {
        let dated = |dir: PathBuf| {
            let plan = read_plan(&plan_in(&dir)?).ok()?;
            Some((DateTime::parse_from_rfc3339(plan.get("started")?.text()?).ok(), dir))
        };
        return Ok(folders(runs_dir)?.into_iter().filter_map(dated).max().ok_or(error)?.1);
    }
    match locate(runs_dir, name)? {
        dir if plan_in(&dir).is_some() => Ok(dir),
        dir if is_search(&dir) => Err(error.hint("it is a search, for `rlkit tune --resume`")),
        dir if is_sweep(&dir) => Err(error.hint("it is a sweep, for `rlkit sweep --resume`")),
        _ => Err(error),
    }
}

/// A run's folder or log, or the folder of a sweep or a search.
fn locate(runs_dir: &Path, name: &Path) -> Result<PathBuf> {
    let text = name.to_string_lossy();
    let is_rlkit_folder =
        |dir: &Path| dir.join(LOG_FILE).exists() || has_many(dir) || Checkpoints::of(dir).any();
    if text == "latest" {
        let dated = |dir: &PathBuf| Some((started(&*Run::in_dir(dir).header()?), dir.clone()));
        let latest = parallel::map(&folders(runs_dir)?, dated).into_iter().flatten().max();
        return latest.map(|(_, dir)| dir).ok_or_else(|| no_run(runs_dir, "there is no run"));
    }
    if text.is_empty() {
        return Err(no_run(runs_dir, "an empty name stands for no run"));
    }
    if !text.contains('/') && is_rlkit_folder(&runs_dir.join(name)) {
        return Ok(runs_dir.join(name));
    }
    if name.is_file() || is_rlkit_folder(name) {
        let is_plan =
            name.file_name().is_some_and(|file| file == SWEEP_FILE || file == SEARCH_FILE);
        return Ok(if is_plan { files::folder_of(name) } else { name }.into());
    }
    if is_rlkit_folder(&runs_dir.join(name)) {
        return Ok(runs_dir.join(name));
    }
    if text.contains('/') {
        return Err(Error::input(format!(
            "`{text}` is neither a log nor a folder with a {LOG_FILE}"
        )));
    }

    let mut folders = folders(runs_dir)?;
    folders.retain(|dir| is_rlkit_folder(dir));
    let ids: Vec<&str> = folders.iter().filter_map(|dir| dir.file_name()?.to_str()).collect();
    let matching: Vec<&str> = ids.iter().copied().filter(|id| id.starts_with(&*text)).collect();
    match matching[..] {
        [only] => Ok(runs_dir.join(only)),
        // A sweep's runs start with its id, and must not make a prefix of it ambiguous.
        [first, ..]
            if sweep_runs(&runs_dir.join(first)).is_ok_and(|runs| {
                matching[1..].iter().all(|id| runs.iter().any(|run| run == id))
            }) =>
        {
            Ok(runs_dir.join(first))
        }
        [_, ..] => {
            Err(Error::input(format!("`{text}` could be {}", some_of(matching.into_iter())))
                .hint("give more of the id"))
        }
        [] => {
            let was_renamed =
                |dir: &&PathBuf| Run::in_dir(dir).header().is_some_and(|h| h.id == text);
            folders.iter().find(was_renamed).cloned().ok_or_else(|| {
                let error = no_run(runs_dir, &format!("there is no run `{text}`"));
                match closest(&text, ids.iter().copied()) {
                    Some(id) => error.hint(format!("did you mean `{id}`?")),
                    None => error,
                }
            })
        }
    }
}

fn no_run(runs_dir: &Path, problem: &str) -> Error {
    Error::input(format!("{problem} in {}", runs_dir.display()))
        .hint("`rlkit logs list` shows the runs, and --runs-dir says where they live")
}

fn some_of<'a>(ids: impl ExactSizeIterator<Item = &'a str>) -> String {
    let more = if ids.len() > 5 { format!(" or {} more", ids.len() - 5) } else { String::new() };
    ids.take(5).collect::<Vec<_>>().join(", ") + &more
}

fn as_run(found: PathBuf) -> Run {
    if found.is_dir() { Run::in_dir(&found) } else { Run { log: found } }
}

fn started(header: &Header) -> Option<DateTime<FixedOffset>> {
    DateTime::parse_from_rfc3339(header.started.as_ref()?).ok()
}

/// The visible folders in `runs_dir`, by name.
fn folders(runs_dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(runs_dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|error| Error::reading(runs_dir, error))?,
    };
    let visible =
        entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut folders: Vec<_> =
        visible.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    folders.sort();
    Ok(folders)
}
