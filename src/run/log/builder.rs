//! Starting a run's log.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value};

use super::event::EventLine;
use super::header::FORMAT;
use super::write::to_value;
use super::{Header, Logger};
use crate::files::{self, Appender};
use crate::run::checkpoint::Owner;
use crate::run::{LOG_FILE, code, find, this_host, variables};
use crate::secret::{self, Syntax};
use crate::{Error, Result, yaml};

/// What a run's log starts with. Made by [`Logger::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LoggerBuilder {
    name: String,
    runs_dir: PathBuf,
    id: Option<String>,
    parent: Option<String>,
    config: Result<Value>,
    code: Map<String, Value>,
    env_vars: Vec<String>,
    tensorboard: bool,
}

impl LoggerBuilder {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            runs_dir: crate::run::default_runs_dir(),
            id: None,
            parent: None,
            config: Ok(Map::new().into()),
            code: Map::new(),
            env_vars: Vec::new(),
            tensorboard: false,
        }
    }

    /// Where the run's folder goes. The default is `$RLKIT_RUNS_DIR`, or else `runs`.
    pub fn runs_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { runs_dir: dir.into(), ..self }
    }

    /// The run's id and the name of its folder. The default is eight random hexadecimal digits.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// The run that this one starts from.
    pub fn parent(self, run: impl Into<String>) -> Self {
        Self { parent: Some(run.into()), ..self }
    }

    /// The run's settings. Runs whose settings differ only in `seed` are plotted as one. Secrets among
    /// them are left out of the log.
    pub fn config(self, config: &impl Serialize) -> Self {
        Self {
            config: to_value(config).map(|config| yaml::with_non_finite_as_text(&config)),
            ..self
        }
    }

    /// Adds to the code snapshot, which already has the working folder's git commit and diff.
    pub fn code(mut self, name: impl Into<String>, content: impl Into<Value>) -> Self {
        self.code.insert(name.into(), content.into());
        self
    }

    /// More environment variables to record; `MY_*` takes all with that prefix. One that looks like
    /// a secret is redacted all the same.
    pub fn env_vars(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.env_vars.extend(names.into_iter().map(Into::into));
        self
    }

    /// Whether to write TensorBoard event files too.
    pub fn tensorboard(self, tensorboard: bool) -> Self {
        Self { tensorboard, ..self }
    }

    /// Makes the run's folder and starts its log. An id that is taken is an error.
    pub fn start(self) -> Result<Logger> {
        let taken = self.runs_dir.join(self.id.as_deref().unwrap_or_default());
        self.start_if_new()?.ok_or_else(|| {
            Error::input(format!("{} already holds a run", taken.display()))
                .hint("choose another id")
        })
    }

    /// Like `start`, with `None` if a run has the id. Of many that try at once, one succeeds.
    pub(crate) fn start_if_new(mut self) -> Result<Option<Logger>> {
        let started = Some(crate::run::now());
        secret::learn_variables();
        secret::learn(self.config.as_ref().map_err(Error::clone)?);
        secret::learn(&command());
        if let Some(id) = &self.id {
            find::check_id(id)?;
            crate::run::check_free(&self.runs_dir, id, LOG_FILE)?;
            if self.runs_dir.join(id).join(LOG_FILE).exists() {
                return Ok(None);
            }
        }
        let code = code::take(std::mem::take(&mut self.code));
        let id = self.id.take().map_or_else(|| find::claim_folder(&self.runs_dir), Ok)?;
        let dir = self.runs_dir.join(&id);
        self.create(dir, Owner { id, started }, code)
    }

    /// Like `start_if_new`, in the folder of a run that has lost its log.
    pub(crate) fn start_in_place(self, dir: &Path, run: Option<&Owner>) -> Result<Option<Logger>> {
        let folder = dir.canonicalize().map_err(|error| Error::reading(dir, error))?;
        let id = folder.file_name().unwrap_or_default().to_string_lossy().into();
        let owner = run.cloned().unwrap_or(Owner { id, started: Some(crate::run::now()) });
        self.create(dir.into(), owner, code::take(Map::new()))
    }

    fn create(self, dir: PathBuf, owner: Owner, code: Value) -> Result<Option<Logger>> {
        files::create_folder(&dir)?;
        let header = Header {
            format: FORMAT,
            id: owner.id.clone(),
            name: secret::redact_text(&self.name, Syntax::Text),
            started: owner.started.clone(),
            pid: Some(std::process::id()),
            host: Some(this_host()),
            command: serde_json::from_value(secret::redact(&command())).map_err(Error::failed)?,
            parent: self.parent,
            config: secret::conceal(&self.config?),
            env_vars: variables::select(variables::current(), &self.env_vars),
            code,
        };
        let first = header.to_yaml()? + &EventLine::new("started", 0).finish();
        let created = Appender::create_locked(&dir.join(LOG_FILE), first.as_bytes());
        // Removing a folder fails unless it is empty.
        let Some(log) = created.inspect_err(|_| drop(std::fs::remove_dir(&dir)))? else {
            return Ok(None);
        };
        Logger::begin(owner, dir, log, self.tensorboard.then_some(&header.config)).map(Some)
    }
}

fn command() -> Value {
    std::env::args_os().map(|word| word.display().to_string()).collect()
}
