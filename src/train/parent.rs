//! The policy that a fine-tuning run starts from.
//!
//! `init_from` is looked up once. Its run may train on, so whatever starts from that policy again
//! finds it by its weights.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::resume::checks::describe;
use crate::config::{Config, Difference, Keys};
use crate::policy::{Traced, check_fit};
use crate::run::checkpoint::Checkpoint;
use crate::run::checkpoint::{Checkpoints, Which, store};
use crate::run::{self, Run};
use crate::workers::Plan;
use crate::{Error, Result, yaml};

pub(crate) struct Parent {
    /// Its run.
    pub id: String,
    step: u64,
    /// Where the checkpoint was found.
    path: PathBuf,
    pub checkpoint: Checkpoint,
}

impl Parent {
    /// The last checkpoint of the run that `name` stands for now, or that checkpoint file.
    pub fn named(runs_dir: &Path, name: &Path) -> Result<Self> {
        let (run, checkpoint) = store::find(runs_dir, name, Which::Last)?;
        let step = checkpoint.label.step;
        let path = match store::is_file_name(name) {
            true => name.into(),
            false => Checkpoints::of(run.dir()).path(step),
        };
        let id = run.first_header().map_or_else(|_| name.display().to_string(), |header| header.id);
        Ok(Self { id, step, path, checkpoint })
    }

    /// A copy, at `path`, of a checkpoint of run `id`.
    pub fn copied(id: &str, path: &Path) -> Result<Self> {
        let checkpoint = store::read(path)?;
        Ok(Self { id: id.into(), step: checkpoint.label.step, path: path.into(), checkpoint })
    }

    /// The one that `run` started from: its own checkpoint 0, or else the file that that was made of.
    pub fn of(runs_dir: &Path, run: &Run) -> Result<Self> {
        let header = run.first_header()?;
        let (id, logged) = (header.parent.unwrap_or_default(), &header.code["parent"]);
        let step = logged["step"].as_u64().unwrap_or_default();
        let written = [&logged["checkpoint"], &header.config["init_from"]].map(Value::as_str);
        let in_its_run =
            || Some(Checkpoints::of(run::find_folder(runs_dir, &id).ok()?.dir()).path(step));
        let mut places = [Checkpoints::of(run.dir()).path(0)]
            .into_iter()
            .chain(written.into_iter().flatten().map(PathBuf::from))
            .chain(std::iter::once_with(in_its_run).flatten());
        let found = places.find_map(|path| {
            let checkpoint = Checkpoint::read(&path).ok()?;
            // A log that replaced a lost one does not know the weights.
            let is_it = match logged["weights_sha256"].as_str() {
                Some(weights) => weights == checkpoint.policy.weights_sha256(),
                None => path.starts_with(run.dir()),
            };
            is_it.then(|| Self { id: id.clone(), step, path, checkpoint })
        });
        found.ok_or_else(|| {
            let problem = format!(
                "run {} began with the policy of `{id}` at step {step}, and no checkpoint has that any more",
                header.id
            );
            Error::input(problem).hint("put that checkpoint back, or start a new run")
        })
    }

    /// Its checkpoint as a file of its own, with the step that it had in its run.
    pub fn copy_to(mut self, path: &Path) -> Result<()> {
        self.checkpoint.label.step = self.step;
        self.checkpoint.write(path).map(drop)
    }

    /// The log's `code.parent`.
    pub(super) fn to_json(&self) -> Value {
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        json!({
            "step": self.step,
            "weights_sha256": self.checkpoint.policy.weights_sha256(),
            "checkpoint": path.to_string_lossy(),
        })
    }

    /// Its modules and its units, which its weights belong to. A loss is the new run's own.
    pub(super) fn traced(&self) -> Traced {
        let Traced { modules, action_units, .. } =
            Traced::clone(&self.checkpoint.policy.model.traced);
        Traced { modules, action_units, ..Traced::default() }
    }

    /// Refuses a policy that `plan` cannot go on training.
    pub(super) fn fitting(self, plan: &Plan) -> Result<Self> {
        let Checkpoint { config, policy, .. } = &self.checkpoint;
        check_fit(&policy.model, &plan.model.spec)?;
        let shapes = |d: &Difference| is_fixed(config, &d.key);
        match config.differences(&plan.config).into_iter().find(shapes) {
            Some(_) if config.is_offline() && config.algorithm != plan.config.algorithm => {
                let problem = format!("only {} can go on from that run", config.algorithm.name());
                Err(Error::input(problem)
                    .hint("give `data.source` in its place; every algorithm can start from data"))
            }
            Some(change) => {
                let error =
                    Error::input(format!("fine-tuning cannot change {}", describe(&change)));
                Err(error.hint(format!("set {}={}", change.key, yaml::flow(&change.before))))
            }
            None => Ok(self),
        }
    }
}

/// The keys that shape a network, or what goes into it and comes out. Fine-tuning takes its parent's
/// values for those that it does not write.
pub(crate) fn shaping_keys(config: &Config) -> Keys {
    config.keys(|key| is_fixed(config, key) || key == REWARDS)
}

/// The one of those that fine-tuning may change, since the policy does not depend on it.
const REWARDS: &str = "normalize.rewards";

fn is_fixed(parent: &Config, key: &str) -> bool {
    key.starts_with("model.") && key != "model.precision"
        || key.starts_with("normalize.") && key != REWARDS
        || ["algorithm", "env.context"].contains(&key)
        || crate::algorithm::of(parent).shaping.contains(&key)
}
