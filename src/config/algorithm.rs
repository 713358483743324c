//! What follows from `algorithm`: which keys there are, and the defaults of some.

use serde_json::{Value, json};

use super::compare::dotted_keys;
use super::{Config, overrides, typed};
use crate::yaml::Node;
use crate::{Error, Result};

choice! {
    /// `algorithm`.
    AlgorithmChoice {
        /// Proximal policy optimisation.
        Ppo,
        /// Soft actor-critic, for continuous actions.
        Sac,
        /// Twin delayed deep deterministic policy gradients, for continuous actions.
        Td3,
        /// Deep Q-learning, for one discrete choice.
        Dqn,
    }
}

choice! {
    /// An algorithm's `schedule`.
    Schedule {
        /// From `lr` at the first step to zero at the last.
        Linear,
        /// `lr` throughout.
        Constant,
    }
}

use AlgorithmChoice::{Dqn, Ppo, Sac, Td3};

/// The sections and keys that only some algorithms have.
const OWNERS: [(&str, &[AlgorithmChoice]); 14] = [
    ("ppo", &[Ppo]),
    ("sac", &[Sac]),
    ("td3", &[Td3]),
    ("dqn", &[Dqn]),
    ("replay", &[Sac, Td3, Dqn]),
    ("workers.merge", &[Ppo]),
    ("model.shared", &[Ppo]),
    ("model.squash", &[Ppo]),
    ("model.std", &[Ppo]),
    ("model.init_std", &[Ppo]),
    ("model.lstm", &[Ppo]),
    ("normalize.actions", &[Ppo]),
    ("model.critic", &[Ppo, Sac, Td3]),
    ("model.critic.action_scale", &[Sac, Td3]),
];

/// Keys of different algorithms that do the same job.
const ALIKE: [(&str, &str); 5] = [
    ("minibatch", "batch"),
    ("batch", "minibatch"),
    ("epochs", "updates_per_step"),
    ("updates_per_step", "epochs"),
    ("lstm", "context"),
];

impl AlgorithmChoice {
    pub(crate) const ALL: [Self; 4] = [Ppo, Sac, Td3, Dqn];

    /// As a config spells it, which is also the name of its section.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Ppo => "ppo",
            Sac => "sac",
            Td3 => "td3",
            Dqn => "dqn",
        }
    }

    /// The one that a config's tree names.
    pub(super) fn of(written: &Node) -> Result<Self> {
        written.get("algorithm").map_or(Ok(Ppo), |node| typed::from_node(node, "algorithm", Ppo))
    }

    /// Where its defaults are not those that the sections declare.
    fn defaults(self) -> Vec<(&'static str, Value)> {
        let mut values = vec![("workers.rollout", json!(8)), ("model.activation", json!("relu"))];
        match self {
            Ppo => values.clear(),
            Sac | Td3 => values.extend([
                ("model.critic.hidden", json!([128, 128])),
                ("model.critic.layer_norm", json!(true)),
                ("replay.n_step", json!(1)),
            ]),
            Dqn => values
                .extend([("model.hidden", json!([128, 128])), ("model.layer_norm", json!(true))]),
        }
        values
    }

    /// What is written, with its own default for each key that is not.
    pub(super) fn add_defaults(self, written: &Node) -> Result<Node> {
        let mut tree = written.clone();
        for (key, value) in self.defaults().into_iter().filter(|(key, _)| written.at(key).is_none())
        {
            // Only a section that is no mapping refuses, and reading it says so better.
            let _ = overrides::set(&mut tree, key, overrides::tree_of(&value, "the defaults")?);
        }
        Ok(tree)
    }

    /// The sections and keys that it does not have.
    pub(super) fn foreign_keys(self) -> impl Iterator<Item = &'static str> {
        OWNERS.iter().filter(move |(_, owners)| !owners.contains(&self)).map(|(key, _)| *key)
    }

    /// Refuses another algorithm's keys, which would have no effect.
    pub(super) fn check_keys(self, written: &Node) -> Result<()> {
        for (key, owners) in OWNERS.iter().filter(|(_, owners)| !owners.contains(&self)) {
            let Some(node) = written.at(key) else { continue };
            let (key, place) = match &node.value {
                crate::yaml::Value::Map(entries) if !entries.is_empty() => {
                    let (name, _) = &entries[0];
                    (format!("{key}.{}", name.text().unwrap_or("?")), &name.place)
                }
                _ => (key.to_string(), &node.place),
            };
            let owners: Vec<&str> = owners.iter().map(|owner| owner.name()).collect();
            let problem = format!(
                "`{key}` is a key of {}, but `algorithm` is {}",
                owners.join(", "),
                self.name()
            );
            let hint = match self.counterpart(&key) {
                Some(meant) => format!("did you mean `{meant}`, or algorithm={}?", owners[0]),
                None => format!(
                    "remove it; `rlkit config show algorithm={}` has the keys that apply",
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
    /// What `schedule` makes of `lr` at `step`.
    pub(crate) fn scheduled(&self, lr: f64, schedule: Schedule, step: u64) -> f64 {
        match schedule {
            Schedule::Linear => lr * (1.0 - step as f64 / self.total_steps() as f64),
            Schedule::Constant => lr,
        }
    }

    pub(super) fn check_algorithm(&self) -> Result<()> {
        self.learning().iter().try_for_each(|learning| learning.check(self))?;
        match self.algorithm {
            Ppo => self.ppo.check(self),
            Sac => self.sac.check(self),
            Td3 => self.td3.check(self),
            Dqn => self.dqn.check(self),
        }
    }
}
