//! The config that all runs of a sweep or a search start from, as it was when they began.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::{AlgorithmChoice, Config, Defaults, Draft, Keys, presets, value_at};
use crate::run::{self, Run};
use crate::train::lineage;
use crate::train::parent::{Parent, shaping_keys};
use crate::{Error, Result, files, host, secret};

const CONFIG_COPY: &str = "config.yaml";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Base {
    /// What `--config` named, and its text.
    config: Option<(String, String)>,
    /// `KEY=VALUE` for every run.
    pub(super) overrides: Vec<String>,
    /// For the keys that neither of those writes.
    #[serde(default, skip_serializing_if = "Defaults::is_empty")]
    defaults: Defaults,
    /// By their `init_from`. With these copies the last run starts from the same weights as the
    /// first, whatever has become of their run meanwhile.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    parents: BTreeMap<String, Kept>,
}

/// What one value of `init_from` stood for.
#[derive(Clone, Serialize, Deserialize)]
struct Kept {
    id: String,
    /// In the plan's folder.
    file: String,
    /// What its runs take from it, unless they write those keys.
    #[serde(default, skip_serializing_if = "Keys::is_empty")]
    keys: Keys,
}

impl Base {
    /// If the same command has `begun` a plan already, it is read as it was then: with that plan's
    /// defaults and parents, and the text that its preset had.
    pub(super) fn new(
        file: Option<&Path>,
        overrides: Vec<String>,
        begun: Option<&Self>,
    ) -> Result<Self> {
        let mut config = None;
        if let Some(file) = file {
            let draft = Draft::find(file)?;
            host::routine(format_args!("config: {}", draft.source()));
            config = draft.text().map(|text| (file.display().to_string(), text.to_owned()));
        }
        let Some(begun) = begun else {
            let defaults = Defaults::now(&AlgorithmChoice::ALL);
            return Ok(Self { config, overrides, defaults, parents: BTreeMap::new() });
        };
        let both = config.as_ref().zip(begun.config.as_ref());
        if both.is_some_and(|((_, text), (name, _))| presets::is_named(text, name)) {
            config.clone_from(&begun.config);
        }
        Ok(Self { config, overrides, ..begun.clone() })
    }

    /// `latest` would soon be another run. `first` is the first run's config.
    pub(super) fn name_parent(&mut self, runs_dir: &Path, first: &Config) -> Result<()> {
        if first.init_from.as_deref() == Some("latest") {
            let parent = run::Overview::read(&run::find(runs_dir, "latest")?)?.header.id;
            self.overrides.push(format!("init_from={}", Value::from(parent)));
        }
        Ok(())
    }

    pub(super) fn copy_config(&self, dir: &Path) -> Result<()> {
        let copy = |(_, text): &(_, String)| {
            files::write(dir.join(CONFIG_COPY), secret::conceal_text("", text)).map(drop)
        };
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
        let keys = shaping_keys(&parent.checkpoint.config);
        parent.copy_to(&dir.join(&file))?;
        self.parents.insert(name, Kept { id, file, keys });
        Ok(())
    }

    /// All that is written for a run with `run_overrides`, also for other algorithms than its own.
    fn written(&self, run_overrides: &[String]) -> Result<Draft> {
        let read = |(name, text): &(String, String)| Draft::from_text(text, name);
        let draft = self.config.as_ref().map_or(Ok(Draft::empty()), read)?;
        draft.with(&self.overrides)?.with(run_overrides)
    }

    /// The points of a grid, each without the keys that its algorithm does not have, and none twice
    /// for lack of those. Refuses a key that none of the grid's algorithms has.
    pub(super) fn applying(&self, points: Vec<Vec<String>>) -> Result<Vec<Vec<String>>> {
        if !points.iter().any(|point| chooses_algorithm(point)) {
            return Ok(points);
        }
        let drafts = points.iter().map(|point| self.written(point)).collect::<Result<Vec<_>>>()?;
        Draft::check_keys_of_any(&drafts)?;
        let (mut applying, mut narrowed) = (Vec::new(), HashSet::new());
        for (mut point, draft) in points.into_iter().zip(drafts) {
            let (own, keys) = (draft.clone().without_foreign_keys()?, point.len());
            point.retain(|setting| {
                let key = setting.split('=').next().unwrap_or_default();
                own.sets(key) || !draft.sets(key)
            });
            if point.len() == keys || narrowed.insert(point.clone()) {
                applying.push(point);
            }
        }
        Ok(applying)
    }

    /// What applies to a run with `run_overrides`, and the values of its other keys that are not
    /// today's defaults.
    fn draft(&self, run_overrides: &[String]) -> Result<(Draft, Keys)> {
        let mut draft = self.written(run_overrides)?;
        if chooses_algorithm(run_overrides) {
            draft = draft.without_foreign_keys()?;
        }
        let today = draft.clone().unchecked()?;
        // So that they are known in the config's text, too.
        secret::learn(&serde_json::json!([today.env, today.eval.env]));
        let mut unwritten = self.defaults.superseded(&today);
        if let Some(Kept { keys, .. }) =
            today.init_from.as_ref().and_then(|name| self.parents.get(name))
        {
            unwritten.extend(keys.clone());
            let usual = today.keys(|_| true);
            unwritten.retain(|key, value| usual.get(key) != Some(value));
        }
        Ok((draft, unwritten))
    }

    /// With one run's overrides on top.
    pub(super) fn resolve(&self, run_overrides: &[String]) -> Result<Config> {
        self.draft(run_overrides)
            .and_then(|(draft, unwritten)| draft.or(&unwritten)?.resolve(&[""; 0]))
    }

    /// The same, for opening its environment, whose source may lie beside the user's file.
    pub(super) fn resolve_beside(&self, run_overrides: &[String]) -> Result<Config> {
        let mut config = self.resolve(run_overrides)?;
        config.origin.path = self.path();
        Ok(config)
    }

    /// Refuses to go on with a `study` whose `run`, with `run_overrides`, had other environment code.
    pub(super) fn check_same_code(
        &self,
        run: &Run,
        run_overrides: &[String],
        study: &str,
    ) -> Result<()> {
        if lineage::has_other_data(run, self.resolve_beside(run_overrides)?) {
            return Err(
                Error::input(format!("{study} exists with other data")).hint("choose another --id")
            );
        }
        match lineage::has_other_code(run, self.resolve_beside(run_overrides)?)? {
            true => Err(Error::input(format!("{study} exists with other environment code"))
                .hint("choose another --id, or go on under the new code with --resume")),
            false => Ok(()),
        }
    }

    /// Whether a `KEY=VALUE` for every run sets this key.
    pub(super) fn holds(&self, key: &str) -> bool {
        Draft::empty().with(&self.overrides).is_ok_and(|typed| typed.sets(key))
    }

    /// With the types that the config gives them: `steps=1e5` is the integer 100000.
    pub(super) fn settings(&self, run_overrides: &[String]) -> Map<String, Value> {
        let config = self.resolve(run_overrides).map(|config| config.to_json()).unwrap_or_default();
        let setting = |(key, text): (&str, &str)| {
            (key.into(), value_at(&config, key).cloned().unwrap_or(text.into()))
        };
        run_overrides.iter().filter_map(|argument| argument.split_once('=')).map(setting).collect()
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

    /// What has `rlkit` start `run` with `run_overrides`, or go on with it. The plan is in `dir`.
    pub(super) fn arguments(
        &self,
        dir: &Path,
        run: &Run,
        run_overrides: &[String],
    ) -> Vec<OsString> {
        let option = |name: &str, value: &OsStr| OsString::from_iter([name.as_ref(), value]);
        let (runs_dir, id) =
            (files::folder_of(run.dir()), run.dir().file_name().unwrap_or_default());
        let mut arguments =
            vec!["train".into(), "--json".into(), option("--runs-dir=", runs_dir.as_ref())];
        if run.log.exists() {
            arguments.push(option("--resume=", id));
            return arguments;
        }
        let (env, parent) = self
            .resolve(run_overrides)
            .map(|config| (config.env.id, config.init_from))
            .unwrap_or_default();
        arguments.push(option("--id=", id));
        arguments.extend(chooses_algorithm(run_overrides).then(|| "--own-keys".into()));
        arguments.push(match self.config_file(dir) {
            Some(file) => option("--config=", file.as_ref()),
            None => option("--env=", env.as_ref()),
        });
        if let Some(Kept { id, file, .. }) = parent.and_then(|name| self.parents.get(&name)) {
            arguments.push(option("--parent=", id.as_ref()));
            arguments.push(option("--parent-copy=", dir.join(file).as_ref()));
        }
        let pins = self
            .draft(run_overrides)
            .map(|(draft, keys)| draft.unwritten(&keys))
            .unwrap_or_default();
        arguments
            .extend(self.overrides.iter().chain(run_overrides).chain(&pins).map(OsString::from));
        arguments
    }
}

/// Such a run takes only its own algorithm's keys from the base.
fn chooses_algorithm(run_overrides: &[String]) -> bool {
    run_overrides.iter().any(|setting| setting.starts_with("algorithm="))
}
