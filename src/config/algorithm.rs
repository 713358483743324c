//! What follows from `algorithm`: which keys there are, and the defaults of some.

use super::compare::dotted_keys;
use super::{
    BcConfig, Config, DqnConfig, IqlConfig, Learning, PpoConfig, SacConfig, Td3Config, overrides,
    typed,
};
use crate::yaml::{self, Limits, Node};
use crate::{Error, Result};

/// The section that has an algorithm's own keys, and all else that a config has to know of it.
pub(super) trait Section {
    /// Whether it learns from data alone.
    const IS_OFFLINE: bool = false;
    /// Its keys and sections outside of this one, among those that only some algorithms have.
    const SHARED_KEYS: &[&str];
    /// Dotted keys with its defaults, in YAML, where those are not what their sections declare.
    const DEFAULTS: &str;
    /// What a search tries for these keys, as `--search` takes it.
    const SEARCH: &[&str];

    /// `None` for an algorithm that has no replay buffer.
    fn learning(&self) -> Option<Learning>;
    fn check(&self, config: &Config) -> Result<()>;
}

/// Declares each algorithm with its field of [`Config`], whose name is also its own.
macro_rules! algorithms {
    ($($(#[$doc:meta])* $variant:ident => $field:ident: $section:ty,)*) => {
        choice! {
            /// `algorithm`.
            AlgorithmChoice { $($(#[$doc])* $variant,)* }
        }

        impl AlgorithmChoice {
            pub(crate) const COUNT: usize = [$(Self::$variant),*].len();
            pub(crate) const ALL: [Self; Self::COUNT] = [$(Self::$variant),*];

            /// As a config spells it, which is also the name of its section.
            pub(crate) fn name(self) -> &'static str {
                [$(stringify!($field)),*][self as usize]
            }

            pub(crate) fn search(self) -> &'static [&'static str] {
                [$(<$section>::SEARCH),*][self as usize]
            }

            fn is_offline(self) -> bool {
                [$(<$section>::IS_OFFLINE),*][self as usize]
            }

            fn shared_keys(self) -> &'static [&'static str] {
                [$(<$section>::SHARED_KEYS),*][self as usize]
            }

            fn defaults(self) -> &'static str {
                [$(<$section>::DEFAULTS),*][self as usize]
            }
        }

        impl Config {
            /// `None` for an algorithm that has no replay buffer.
            pub(crate) fn learning(&self) -> Option<Learning> {
                match self.algorithm { $(AlgorithmChoice::$variant => self.$field.learning(),)* }
            }

            pub(super) fn check_algorithm(&self) -> Result<()> {
                self.learning().iter().try_for_each(|learning| learning.check(self))?;
                match self.algorithm { $(AlgorithmChoice::$variant => self.$field.check(self),)* }
            }
        }
    };
}

algorithms! {
    /// Proximal policy optimisation.
    Ppo => ppo: PpoConfig,
    /// Soft actor-critic, for continuous actions.
    Sac => sac: SacConfig,
    /// Twin delayed deep deterministic policy gradients, for continuous actions.
    Td3 => td3: Td3Config,
    /// Deep Q-learning, for one discrete choice.
    Dqn => dqn: DqnConfig,
    /// Behaviour cloning, from data alone.
    Bc => bc: BcConfig,
    /// Implicit Q-learning, from data alone.
    Iql => iql: IqlConfig,
}

/// The keys of all that learn from an environment.
const ONLINE_KEYS: [&str; 6] = [
    "workers.rollout",
    "workers.sync",
    "data.clone_updates",
    "data.noise",
    "data.warmup",
    "data.hold",
];

choice! {
    /// An algorithm's `schedule`.
    Schedule {
        /// From `lr` at the first step to zero at the last.
        Linear,
        /// `lr` throughout.
        Constant,
    }
}

/// Keys of different algorithms that do the same job.
const ALIKE: [(&str, &str); 5] = [
    ("minibatch", "batch"),
    ("batch", "minibatch"),
    ("epochs", "updates_per_step"),
    ("updates_per_step", "epochs"),
    ("lstm", "context"),
];

impl AlgorithmChoice {
    /// The one that a config's tree names.
    pub(super) fn of(written: &Node) -> Result<Self> {
        written
            .get("algorithm")
            .map_or(Ok(Self::Ppo), |node| typed::from_node(node, "algorithm", Self::Ppo))
    }

    /// What is written, with its own default for each key that is not.
    pub(super) fn add_defaults(self, written: &Node) -> Result<Node> {
        let mut tree = written.clone();
        let defaults = yaml::parse(self.defaults(), "the defaults", Limits::CONFIG)?.to_json();
        for (key, value) in
            defaults.as_object().into_iter().flatten().filter(|(key, _)| written.at(key).is_none())
        {
            // Only a section that is no mapping refuses, and reading it says so better.
            let _ = overrides::set(&mut tree, key, overrides::tree_of(value, "the defaults")?);
        }
        Ok(tree)
    }

    /// Its own section, and the others' keys that it has.
    fn keys(self) -> impl Iterator<Item = &'static str> {
        let online = ONLINE_KEYS.into_iter().filter(move |_| !self.is_offline());
        [self.name()].into_iter().chain(self.shared_keys().iter().copied()).chain(online)
    }

    fn has(self, key: &str) -> bool {
        self.keys().any(|known| known == key)
    }

    /// The sections and keys that it does not have. Some come more than once.
    pub(super) fn foreign_keys(self) -> impl Iterator<Item = &'static str> {
        Self::ALL.into_iter().flat_map(Self::keys).filter(move |key| !self.has(key))
    }

    /// Refuses another algorithm's keys, which would have no effect, unless they are for one of its `rivals`.
    pub(super) fn check_keys(self, written: &Node, rivals: &[Self]) -> Result<()> {
        let is_stray =
            |key: &&str| !Self::ALL.iter().any(|owner| owner.has(key) && rivals.contains(owner));
        for key in self.foreign_keys().filter(|key| written.at(key).is_some()).filter(is_stray) {
            let owners = Vec::from_iter(
                Self::ALL.into_iter().filter(|owner| owner.has(key)).map(Self::name),
            );
            let Some(node) = written.at(key) else { continue };
            let (key, place) = match &node.value {
                yaml::Value::Map(entries) if !entries.is_empty() => {
                    let (name, _) = &entries[0];
                    (format!("{key}.{}", name.text().unwrap_or("?")), &name.place)
                }
                _ => (key.to_string(), &node.place),
            };
            let chosen = Self::ALL.into_iter().filter(|one| *one == self || rivals.contains(one));
            let problem = format!(
                "`{key}` is a key of {}, but `algorithm` is {}",
                owners.join(", "),
                Vec::from_iter(chosen.map(Self::name)).join(" or ")
            );
            let hint = match self.counterpart(&key) {
                Some(meant) => format!("did you mean `{meant}`, or algorithm={}?", owners[0]),
                None => format!(
                    "remove it, or set algorithm={}; `rlkit config show algorithm={}` has the keys that apply",
                    owners[0],
                    self.name()
                ),
            };
            return Err(Error::input(problem).at(place).hint(hint));
        }
        Ok(())
    }

    fn counterpart(self, key: &str) -> Option<String> {
        let name = key.rsplit('.').next()?;
        let name =
            ALIKE.iter().find(|(foreign, _)| *foreign == name).map_or(name, |(_, native)| native);
        let mut known = dotted_keys(self);
        known.sort_by_key(|candidate| !candidate.starts_with(self.name()));
        known.into_iter().find(|candidate| {
            candidate.split_once('.').is_some_and(|(_, candidate)| candidate == name)
        })
    }
}

impl Config {
    /// Whether it learns from data alone.
    pub(crate) fn is_offline(&self) -> bool {
        self.algorithm.is_offline()
    }

    /// What `schedule` makes of `lr` at `step`.
    pub(crate) fn scheduled(&self, lr: f64, schedule: Schedule, step: u64) -> f64 {
        match schedule {
            Schedule::Linear => lr * (1.0 - step as f64 / self.total_steps() as f64),
            Schedule::Constant => lr,
        }
    }
}
