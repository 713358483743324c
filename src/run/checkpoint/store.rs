//! A run's checkpoints/ folder: which to read, and which to keep.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::format::{Checkpoint, Label, Unusable};
use crate::files::Written;
use crate::run::{Run, find_folder};
use crate::terminal::warn;
use crate::{Error, Result, files};

/// `--checkpoint`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Which {
    Last,
    Best,
    Step(u64),
}

impl FromStr for Which {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "last" => Ok(Self::Last),
            "best" => Ok(Self::Best),
            _ => crate::config::count(text)
                .map(Self::Step)
                .ok_or("expected last, best or a step".into()),
        }
    }
}

pub(crate) struct Checkpoints {
    dir: PathBuf,
}

impl Checkpoints {
    pub fn of(run_dir: &Path) -> Self {
        Self { dir: run_dir.join("checkpoints") }
    }

    pub fn path(&self, step: u64) -> PathBuf {
        self.dir.join(format!("{step:09}.safetensors"))
    }

    pub fn any(&self) -> bool {
        self.steps().is_ok_and(|steps| !steps.is_empty())
    }

    /// In rising order. Files that rlkit would not have named so are not its own.
    pub fn steps(&self) -> Result<Vec<u64>> {
        let entries = match std::fs::read_dir(&self.dir) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(vec![]),
            entries => entries.map_err(|error| Error::reading(&self.dir, error))?,
        };
        let step = |path: PathBuf| {
            path.file_stem()?.to_str()?.parse().ok().filter(|&step| self.path(step) == path)
        };
        let mut steps: Vec<u64> =
            entries.flatten().filter_map(|entry| step(entry.path())).collect();
        steps.sort_unstable();
        Ok(steps)
    }

    /// The newest one that is whole, with a warning for each that is not.
    pub fn last(&self) -> Result<Option<Checkpoint>> {
        for step in self.steps()?.into_iter().rev() {
            match Checkpoint::read(&self.path(step)) {
                Ok(checkpoint) => return Ok(Some(checkpoint)),
                Err(Unusable::Refused(error)) => return Err(error),
                Err(Unusable::Damaged(why)) => {
                    warn(format_args!(
                        "{} is damaged: {why}; trying the one before",
                        self.path(step).display()
                    ));
                }
            }
        }
        Ok(None)
    }

    pub fn load(&self, which: Which) -> Result<Checkpoint> {
        let none = || {
            Error::input(format!(
                "{} has no usable checkpoint",
                files::folder_of(&self.dir).display()
            ))
            .hint("`rlkit train` saves one every `checkpoint.seconds`, and when it stops")
        };
        let step = match which {
            Which::Step(step) => step,
            Which::Last | Which::Best => {
                let last = self.last()?.ok_or_else(none)?;
                match last.label.best {
                    Some(best) if which == Which::Best && best.step != last.label.step => best.step,
                    _ => return Ok(last),
                }
            }
        };
        let steps = self.steps()?;
        if !steps.contains(&step) {
            let kept: Vec<String> = steps.iter().map(u64::to_string).collect();
            let problem = format!("{} has no checkpoint at step {step}", self.dir.display());
            return Err(if kept.is_empty() {
                none()
            } else {
                Error::input(problem).hint(format!("it has {}", kept.join(", ")))
            });
        }
        read(&self.path(step))
    }
}

/// The run that `name` stands for and its `which` checkpoint, or else the one at the path `name`.
pub(crate) fn find(runs_dir: &Path, name: &Path, which: Which) -> Result<(Run, Checkpoint)> {
    if is_file_name(name) {
        let run = Run::in_dir(&files::folder_of(name).join(".."));
        return Ok((run, read(name)?));
    }
    let run = find_folder(runs_dir, name)?;
    let checkpoint = Checkpoints::of(run.dir()).load(which)?;
    Ok((run, checkpoint))
}

/// Whether `name` stands for one checkpoint rather than for a run.
pub(crate) fn is_file_name(name: &Path) -> bool {
    name.extension().is_some_and(|extension| extension == "safetensors")
}

pub(crate) fn read(path: &Path) -> Result<Checkpoint> {
    Checkpoint::read(path).map_err(|unusable| match unusable {
        Unusable::Refused(error) => error,
        Unusable::Damaged(why) => Error::input(format!("{} is damaged: {why}", path.display())),
    })
}

/// Writes a live run's checkpoints and prunes the routine ones.
pub(crate) struct Keeper {
    folder: Checkpoints,
    keep: usize,
    labels: BTreeMap<u64, Label>,
}

impl Keeper {
    /// Files past `step`, which a resume found damaged, count for nothing and are left alone.
    pub fn new(run_dir: &Path, keep: usize, step: u64) -> Result<Self> {
        let folder = Checkpoints::of(run_dir);
        let label = |step| Some((step, Label::read(&folder.path(step))?));
        let labels = folder.steps()?.into_iter().filter(|&s| s <= step).filter_map(label).collect();
        Ok(Self { folder, keep, labels })
    }

    pub fn move_to(&mut self, run_dir: &Path) {
        self.folder = Checkpoints::of(run_dir);
    }

    pub fn newest(&self) -> Option<u64> {
        self.labels.keys().next_back().copied()
    }

    /// The best one that its label names must be saved first.
    pub fn save(&mut self, checkpoint: Checkpoint) -> Result<()> {
        let label = checkpoint.label;
        let written = checkpoint.write(&self.folder.path(label.step))?;
        match (self.labels.insert(label.step, label), written) {
            // The same policy, saved before its evaluation was known.
            (Some(_), Written::Replaced(earlier)) => files::prune(&[earlier]),
            _ => Ok(()),
        }
    }

    /// Keeps the milestones, the newest few, and what each of those few calls the best.
    pub fn prune(&mut self) -> Result<()> {
        let newest = self.labels.values().rev().take(self.keep);
        let wanted: Vec<u64> = newest
            .flat_map(|label| [label.step, label.best.map_or(label.step, |best| best.step)])
            .collect();
        let routine =
            self.labels.extract_if(.., |step, label| !label.milestone && !wanted.contains(step));
        files::prune(&routine.map(|(step, _)| self.folder.path(step)).collect::<Vec<_>>())
    }
}
