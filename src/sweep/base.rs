//! The config that all runs of a sweep or a search start from, as it was when they began.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::{Config, Draft};
use crate::run::{self, Run};
use crate::terminal::note;
use crate::train::parent::Parent;
use crate::{Result, files};

const CONFIG_COPY: &str = "config.yaml";

#[derive(Serialize, Deserialize)]
pub(crate) struct Base {
    /// What `--config` named, and its text.
    config: Option<(String, String)>,
    /// `KEY=VALUE` for every run.
    pub(super) overrides: Vec<String>,
    /// By their `init_from`. With these copies the last run starts from the same weights as the
    /// first, whatever has become of their run meanwhile.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    parents: BTreeMap<String, Kept>,
}

/// What one value of `init_from` stood for.
#[derive(Serialize, Deserialize)]
struct Kept {
    id: String,
    /// In the plan's folder.
    file: String,
}

impl Base {
    /// `draft` is what `file` was read as, and `first` what it makes of the first run.
    pub(super) fn new(
        runs_dir: &Path,
        (file, draft): (Option<PathBuf>, &Draft),
        mut overrides: Vec<String>,
        first: &Config,
    ) -> Result<Self> {
        if file.is_some() {
            note(format_args!("config: {}", draft.source()));
        }
        // `latest` would soon be another run.
        if first.init_from.as_deref() == Some("latest") {
            let parent = run::Overview::read(&run::find(runs_dir, "latest")?)?.header.id;
            overrides.push(format!("init_from={}", Value::from(parent)));
        }
        let config = file.map(|file| file.display().to_string()).zip(draft.text().map(Into::into));
        Ok(Self { config, overrides, parents: BTreeMap::new() })
    }

    pub(super) fn copy_config(&self, dir: &Path) -> Result<()> {
        let copy = |(_, text): &(_, String)| files::write(dir.join(CONFIG_COPY), text).map(drop);
        self.config.iter().try_for_each(copy)
    }

    /// Copies the parent that `config` names into `dir`, unless it is there. One that cannot be found
    /// is left for its runs to report. `begun` may have started from it without a copy.
    pub(super) fn keep_parent(
        &mut self,
        config: Config,
        runs_dir: &Path,
        dir: &Path,
        begun: &[Run],
    ) -> Result<()> {
        let Some(name) = config.init_from.filter(|name| !self.parents.contains_key(name)) else {
            return Ok(());
        };
        let begun = begun.iter().find_map(|run| Parent::of(runs_dir, run).ok());
        let Ok(parent) = begun.map_or_else(|| Parent::named(runs_dir, name.as_ref()), Ok) else {
            return Ok(());
        };
        let (id, file) = (parent.id.clone(), format!("parent-{}.safetensors", self.parents.len()));
        parent.copy_to(&dir.join(&file))?;
        self.parents.insert(name, Kept { id, file });
        Ok(())
    }

    /// With a run's `own` overrides.
    pub(super) fn resolve(&self, own: &[String]) -> Result<Config> {
        let read = |(name, text): &(String, String)| Draft::from_text(text, name);
        let draft = self.config.as_ref().map_or(Ok(Draft::empty()), read)?;
        draft.resolve(&[&self.overrides, own].concat())
    }

    /// With the types that the config gives them: `steps=1e5` is the integer 100000.
    pub(super) fn settings(&self, own: &[String]) -> Map<String, Value> {
        let config = self.resolve(own).map(|config| config.to_json()).unwrap_or_default();
        let setting = |(key, text): (&str, &str)| {
            (key.into(), value_at(&config, key).cloned().unwrap_or(text.into()))
        };
        own.iter().filter_map(|argument| argument.split_once('=')).map(setting).collect()
    }

    /// Where `--config` leads now, if that is a file. An environment's source may lie beside it.
    pub(super) fn path(&self) -> Option<PathBuf> {
        Draft::find(self.config.as_ref()?.0.as_ref()).ok()?.origin.path
    }

    /// The user's own file, beside which an environment's source may lie, unless it has been
    /// edited since the plan in `dir` was made.
    fn config_file(&self, dir: &Path) -> Option<PathBuf> {
        let (name, text) = self.config.as_ref()?;
        let is_unchanged = Draft::find(name.as_ref()).is_ok_and(|draft| draft.text() == Some(text));
        Some(if is_unchanged { name.into() } else { dir.join(CONFIG_COPY) })
    }

    /// What has `rlkit` start `run` with its `own` overrides, or go on with it. The plan is in `dir`.
    pub(super) fn arguments(&self, dir: &Path, run: &Run, own: &[String]) -> Vec<OsString> {
        let option = |name: &str, value: &OsStr| OsString::from_iter([name.as_ref(), value]);
        let (runs_dir, id) =
            (files::folder_of(run.dir()), run.dir().file_name().unwrap_or_default());
        let mut arguments =
            vec!["train".into(), "--json".into(), option("--runs-dir=", runs_dir.as_ref())];
        if run.log.exists() {
            arguments.push(option("--resume=", id));
            return arguments;
        }
        let (env, parent) =
            self.resolve(own).map(|all| (all.env.id, all.init_from)).unwrap_or_default();
        arguments.push(option("--id=", id));
        arguments.push(match self.config_file(dir) {
            Some(file) => option("--config=", file.as_ref()),
            None => option("--env=", env.as_ref()),
        });
        if let Some(Kept { id, file }) = parent.and_then(|name| self.parents.get(&name)) {
            arguments.push(option("--parent=", id.as_ref()));
            arguments.push(option("--parent-copy=", dir.join(file).as_ref()));
        }
        arguments.extend(self.overrides.iter().chain(own).map(OsString::from));
        arguments
    }
}

/// What a config has under a dotted key.
pub(super) fn value_at<'a>(config: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(config, |section, name| section.get(name))
}
