//! What to train: YAML plus overrides, resolved once into plain typed data.

#[macro_use]
mod declare;

mod algorithm;
mod check;
mod checkpoint;
mod compare;
mod data;
mod defaults;
mod earlier;
mod env;
mod eval;
mod log;
mod model;
mod normalize;
mod off_policy;
mod offline;
mod overrides;
mod ppo;
pub(crate) mod presets;
mod replay;
mod top;
mod typed;
mod workers;

use std::fmt::{self, Display};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

pub use algorithm::*;
pub use checkpoint::*;
pub(crate) use compare::{Difference, as_overrides};
pub use data::*;
pub(crate) use defaults::{Defaults, Keys, defaults_under, leading_settings, value_at};
pub(crate) use earlier::with_newer_keys;
pub use env::*;
pub use eval::*;
pub use log::*;
pub use model::*;
pub use normalize::*;
pub use off_policy::*;
pub use offline::*;
pub use ppo::*;
pub(crate) use presets::PRESETS;
pub use replay::*;
pub use top::*;
pub(crate) use typed::{count, key_for_flag};
pub use workers::*;

use crate::terminal::closest;
use crate::yaml::{self, Limits, Node, Place};
use crate::{Error, Result, secret};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// An entry of `devices`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Device {
    Cpu,
    Cuda(usize),
}

impl Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

/// Where a config's values were written, for errors that are found later.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct Origin {
    tree: Option<Arc<Node>>,
    /// The file as its user wrote it, if there was one.
    pub(crate) text: Option<Arc<str>>,
    /// That file's path. A preset has none.
    pub(crate) path: Option<PathBuf>,
    /// The `KEY=VALUE` arguments that were laid over it.
    pub(crate) overrides: Vec<String>,
    /// For the config of a run: where that run looked for its environment's files.
    pub(crate) folders: Vec<PathBuf>,
    /// The folder that it worked in, if its environment is to go back there.
    pub(crate) working_folder: Option<PathBuf>,
    /// While it trains: the code of `eval.env`, as it was found at the start.
    pub(crate) evaluation_code: Option<Arc<serde_json::Value>>,
    /// While it trains: the text of its environment's files as the workers read them, by name.
    pub(crate) pinned: Option<Arc<serde_json::Value>>,
    /// For a run that goes on with a trained policy: how that policy's observations are laid out.
    pub(crate) layout: Option<Arc<serde_json::Value>>,
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// A config before its overrides and checks.
#[derive(Clone)]
pub(crate) struct Draft {
    tree: Node,
    pub origin: Origin,
}

impl Draft {
    /// Nothing but defaults.
    pub fn empty() -> Self {
        let tree = Node::new(yaml::Value::Map(vec![]), Place::whole("the defaults"));
        Self { tree, origin: Origin::default() }
    }

    pub fn from_text(text: &str, source: &str) -> Result<Self> {
        let text: &str = &secret::reveal_text(text);
        let tree = yaml::parse(text, source, Limits::CONFIG)?;
        Ok(Self { tree, origin: Origin { text: Some(text.into()), ..Origin::default() } })
    }

    /// A config that was resolved before, such as a log's. No default of today reaches it.
    pub fn from_json(config: &Value, source: &str) -> Result<Self> {
        let tree = overrides::tree_of(&earlier::complete(config), source)?;
        Ok(Self { tree, origin: Origin::default() })
    }

    /// Looks in the working folder, then in configs/, then among the presets.
    pub fn find(name: &Path) -> Result<Self> {
        if name.parent().is_some_and(|folder| !folder.as_os_str().is_empty()) {
            return Self::from_file(name);
        }
        let mut spellings = vec![name.to_owned()];
        spellings.extend(name.extension().is_none().then(|| name.with_extension("yaml")));
        let in_configs = spellings.iter().map(|name| Path::new("configs").join(name));
        let mut candidates = spellings.iter().cloned().chain(in_configs);
        if let Some(path) =
            candidates.find(|path| path.symlink_metadata().is_ok() && !path.is_dir())
        {
            return Self::from_file(&path);
        }
        let name = name.to_string_lossy();
        if let Some((file, text)) = presets::find(&name) {
            return Self::from_text(text, &format!("preset {file}"));
        }
        let problem = format!("no config `{name}` here, in configs/ or among the presets");
        Err(Error::input(problem).hint(match closest(&name, PRESETS.iter().map(|p| p.0)) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "`rlkit config list` shows the presets".into(),
        }))
    }

    fn from_file(path: &Path) -> Result<Self> {
        let mut bytes = vec![];
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::reading(path, error))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::reading(path, "a config may be at most 1 MiB"));
        }
        let mut draft = Self::from_text(&yaml::decode(&bytes), &path.to_string_lossy())?;
        draft.origin.path = Some(path.to_owned());
        Ok(draft)
    }

    /// The file or preset that this came from.
    pub fn source(&self) -> &str {
        &self.tree.place.source
    }

    /// The file as its user wrote it.
    pub fn text(&self) -> Option<&str> {
        self.origin.text.as_deref()
    }

    pub fn with(mut self, overrides: &[impl AsRef<str>]) -> Result<Self> {
        for argument in overrides {
            overrides::apply(&mut self.tree, argument.as_ref())?;
            self.origin.overrides.push(argument.as_ref().into());
        }
        Ok(self)
    }

    /// `KEY=VALUE` for each of these keys that its algorithm has, and that is not written.
    pub fn unwritten(&self, keys: &Keys) -> Vec<String> {
        let algorithm_keys =
            defaults::todays(AlgorithmChoice::of(&self.tree).unwrap_or(AlgorithmChoice::Ppo));
        let left =
            keys.iter().filter(|(key, _)| algorithm_keys.contains_key(*key) && !self.sets(key));
        left.map(|(key, value)| format!("{key}={}", yaml::flow(value))).collect()
    }

    /// With these values in place of the defaults.
    pub fn or(self, keys: &Keys) -> Result<Self> {
        let overrides = self.unwritten(keys);
        self.with(&overrides)
    }

    /// Without the keys that its algorithm does not have.
    pub fn without_foreign_keys(mut self) -> Result<Self> {
        AlgorithmChoice::of(&self.tree)?
            .foreign_keys()
            .for_each(|key| overrides::remove(&mut self.tree, key));
        Ok(self)
    }

    /// Refuses a key that is written, but that none of these drafts' algorithms has.
    pub fn check_keys_of_any(drafts: &[Self]) -> Result<()> {
        let algorithms = drafts.iter().map(|draft| AlgorithmChoice::of(&draft.tree));
        let algorithms = algorithms.collect::<Result<Vec<_>>>()?;
        let check = |(draft, algorithm): (&Self, &AlgorithmChoice)| {
            algorithm.check_keys(&draft.tree, &algorithms)
        };
        drafts.iter().zip(&algorithms).try_for_each(check)
    }

    /// Whether this dotted key is written, rather than left to its default.
    pub fn sets(&self, key: &str) -> bool {
        self.tree.at(key).is_some()
    }

    pub fn resolve(self, overrides: &[impl AsRef<str>]) -> Result<Config> {
        let config = self.with(overrides)?.unchecked()?;
        config.check()?;
        Ok(config)
    }

    /// For a config whose unwritten keys may yet get other values, from a parent or an earlier run.
    pub fn unchecked(self) -> Result<Config> {
        let Self { mut tree, origin } = self;
        overrides::reveal(&mut tree)?;
        let mut config = with_defaults(&tree)?;
        config.origin = Origin { tree: Some(Arc::new(tree)), ..origin };
        Ok(config)
    }
}

/// What is written, and a default for each key that is not. A key that another's default follows belongs
/// among those of [`leading_settings`].
fn with_defaults(written: &Node) -> Result<Config> {
    let algorithm = AlgorithmChoice::of(written)?;
    algorithm.check_keys(written, &[])?;
    let mut config: Config = typed::from_node(&algorithm.add_defaults(written)?, "", algorithm)?;
    if config.name.is_empty() {
        let data = config.data.source.as_ref().filter(|_| config.env.id.is_empty());
        config.name = data.unwrap_or(&config.env.id).trim_start_matches(crate::host::PREFIX).into();
    }
    if config.workers.sync == Synchrony::Async && written.at("workers.merge").is_none() {
        config.workers.merge = Merge::Weights;
    }
    if config.data.source.is_some() && written.at("model.activation").is_none() {
        // It clones a rule's corners far better.
        config.model.activation = Activation::Relu;
    }
    let has_critics = matches!(algorithm, AlgorithmChoice::Sac | AlgorithmChoice::Td3);
    if has_critics && config.data.source.is_none() && written.at("replay.warmup").is_none() {
        config.replay.lengthen_warmup(config.steps);
    }
    Ok(config)
}

impl Config {
    /// Reads a config from YAML text. Keys that it leaves out keep their defaults.
    ///
    /// ```
    /// let config = rlkit::Config::from_yaml("{env: {id: Acrobot-v1}, steps: 2e5}")?;
    /// assert_eq!((config.steps, config.workers.count), (200_000, 2));
    /// # Ok::<(), rlkit::Error>(())
    /// ```
    pub fn from_yaml(text: &str) -> Result<Self> {
        Draft::from_text(text, "config")?.resolve(&[""; 0])
    }

    /// Reads a config file or preset, found as `rlkit train --config` finds it.
    pub fn load(name: impl AsRef<Path>) -> Result<Self> {
        Draft::find(name.as_ref())?.resolve(&[""; 0])
    }

    /// This config with `KEY=VALUE` overrides, such as `ppo.lr=3e-4`. A key that was left to its
    /// default still is, so a default that follows another key goes on following it.
    ///
    /// ```
    /// let config = rlkit::Config::load("pendulum.yaml")?.with(&["seed=3", "model.hidden=32,32"])?;
    /// assert_eq!(config.env.id, "Pendulum-v1");
    /// assert_eq!((config.seed, config.model.hidden), (3, vec![32, 32]));
    /// # Ok::<(), rlkit::Error>(())
    /// ```
    pub fn with(&self, overrides: &[impl AsRef<str>]) -> Result<Self> {
        self.draft()?.resolve(overrides)
    }

    /// What was written for it, and what a program has set since.
    pub(crate) fn draft(&self) -> Result<Draft> {
        let unwritten = || Node::new(yaml::Value::Map(vec![]), Place::whole("config"));
        let mut tree = self.origin.tree.as_deref().cloned().unwrap_or_else(unwritten);
        // A program may have set fields since this was read, `algorithm` among them.
        if AlgorithmChoice::of(&tree)? != self.algorithm {
            tree = overrides::tree_of(&self.to_json(), "config")?;
        }
        for Difference { key, after, .. } in with_defaults(&tree)?.differences(self) {
            overrides::set(&mut tree, &key, overrides::tree_of(&after, "config")?)?;
        }
        Ok(Draft { tree, origin: self.origin.clone() })
    }

    /// An input error at the place where one of `keys` was written: the first that was given as an
    /// argument, else the first in the file.
    pub(crate) fn refuse(&self, keys: &[&str], problem: impl Display) -> Error {
        self.locate(keys, Error::input(problem))
    }

    /// Puts that same place in front of `error`.
    pub(crate) fn locate(&self, keys: &[&str], error: Error) -> Error {
        let Some(tree) = &self.origin.tree else { return error };
        let places = keys.iter().filter_map(|key| tree.at(key)).map(|node| &node.place);
        match places.min_by_key(|place| place.source == tree.place.source) {
            Some(place) => error.at(place),
            None => error.at(&tree.place.source),
        }
    }
}
