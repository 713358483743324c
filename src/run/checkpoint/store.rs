//! A run's checkpoints/ folder: which to read, and which to keep.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

use super::format::Unusable;
use super::segment::Segments;
use super::{Checkpoint, Label};
use crate::files::Written;
use crate::replay::Segment;
use crate::run::{Overview, Run, Status, find_folder};
use crate::terminal::warn;
use crate::{Error, Result, files};

/// How long to wait for that of a run that has only just begun.
const FIRST_CHECKPOINT: Duration = Duration::from_secs(5);

/// `--checkpoint`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Which {
    #[default]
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
        self.whole().next().transpose()
    }

    /// The newest one whose segments are whole too, with them. If there is none, the newest that
    /// has lost some, without any.
    pub fn last_with_segments(&self) -> Result<Option<Checkpoint>> {
        let mut without = None;
        for checkpoint in self.whole() {
            let mut checkpoint = checkpoint?;
            let Label { step, segments, policy_only, .. } = &checkpoint.label;
            // One from before its run had any segments is no better than a newer one without.
            if *policy_only || segments.is_empty() && without.is_some() {
                continue;
            }
            let segments = segments.iter().map(|name| self.segments().read(name)).collect();
            match self.usable(*step, segments).transpose()? {
                Some(segments) => {
                    checkpoint.snapshot.segments = segments;
                    return Ok(Some(checkpoint));
                }
                None => without = without.or(Some(checkpoint)),
            }
        }
        Ok(without)
    }

    /// For a run that will not go on. Its policies stay.
    pub fn remove_segments(&self) -> Result<()> {
        self.segments().prune(|_| false)
    }

    /// Only for the process that holds the run's lock.
    pub fn remove_dead_drafts(&self) {
        let segments = self.segments();
        let folders = [files::folder_of(&self.dir), &self.dir, segments.folder()];
        folders.into_iter().for_each(files::remove_dead_drafts);
    }

    fn segments(&self) -> Segments {
        Segments::beside(&self.dir)
    }

    /// Those that are whole, newest first.
    fn whole(&self) -> impl Iterator<Item = Result<Checkpoint>> {
        let (steps, error) =
            self.steps().map_or_else(|error| (vec![], Some(error)), |steps| (steps, None));
        let read = |step| self.usable(step, Checkpoint::read(&self.path(step)));
        error.map(Err).into_iter().chain(steps.into_iter().rev().filter_map(read))
    }

    /// Damage is only a warning.
    fn usable<T>(&self, step: u64, read: Result<T, Unusable>) -> Option<Result<T>> {
        match read {
            Ok(whole) => Some(Ok(whole)),
            Err(Unusable::Refused(error)) => Some(Err(error)),
            Err(Unusable::Damaged(why)) => {
                let path = self.path(step);
                warn(format_args!("{} is damaged: {why}; trying the one before", path.display()));
                None
            }
        }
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
    let (checkpoints, began) = (Checkpoints::of(run.dir()), Instant::now());
    let is_alive = || Overview::read(&run).is_ok_and(|run| run.status == Status::Running);
    while !checkpoints.any() && began.elapsed() < FIRST_CHECKPOINT && is_alive() {
        std::thread::sleep(FIRST_CHECKPOINT / 100);
    }
    let checkpoint = checkpoints.load(which)?;
    Ok((run, checkpoint))
}

/// Whether `name` stands for one checkpoint rather than for a run.
pub(crate) fn is_file_name(name: &Path) -> bool {
    name.extension().is_some_and(|extension| extension == "safetensors")
}

pub(crate) fn read(path: &Path) -> Result<Checkpoint> {
    Checkpoint::read(path).map_err(|unusable| unusable.into_error(path))
}

/// Writes a live run's checkpoints and prunes the routine ones.
pub(crate) struct Keeper {
    folder: Checkpoints,
    keep: usize,
    labels: BTreeMap<u64, Label>,
    /// The segments that the newest checkpoint names, and those written since. Any other file in
    /// their folder may be one that a resume found damaged.
    trusted: HashSet<String>,
}

impl Keeper {
    /// Files past `step`, which a resume found damaged, count for nothing and are left alone.
    pub fn new(run_dir: &Path, keep: usize, step: u64) -> Result<Self> {
        let folder = Checkpoints::of(run_dir);
        let label = |step| Some((step, Label::read(&folder.path(step))?));
        let labels = folder.steps()?.into_iter().filter(|&s| s <= step).filter_map(label).collect();
        let mut store = Self { folder, keep, labels, trusted: HashSet::new() };
        store.trusted = store.segments_of_newest(1).into_iter().map(Into::into).collect();
        Ok(store)
    }

    pub fn move_to(&mut self, run_dir: &Path) {
        self.folder = Checkpoints::of(run_dir);
        self.folder.remove_dead_drafts();
    }

    pub fn newest(&self) -> Option<u64> {
        self.newest_labels(1).next().map(|label| label.step)
    }

    /// Whether the next checkpoint to name this segment would have to write it.
    pub fn lacks(&self, segment: &Segment) -> bool {
        !self.trusted.contains(segment.name())
    }

    /// Writes a segment now, for a later checkpoint to name. If the next does not, it is pruned.
    pub fn save_early(&mut self, segment: &Segment) -> Result<()> {
        self.folder.segments().write(&[segment])?;
        self.trusted.insert(segment.name().clone());
        Ok(())
    }

    /// The best one that its label names must be saved first.
    pub fn save(&mut self, mut checkpoint: Checkpoint) -> Result<()> {
        if checkpoint.label.policy_only && self.labels.contains_key(&checkpoint.label.step) {
            return Ok(());
        }
        let (segments, folder) = (&checkpoint.snapshot.segments, self.folder.segments());
        let is_new = |segment: &&Segment| self.lacks(segment) || !folder.has(segment.name());
        folder.write(&segments.iter().filter(is_new).collect::<Vec<_>>())?;
        checkpoint.label.segments = segments.iter().map(|segment| segment.name().clone()).collect();
        let label = checkpoint.label.clone();
        files::create_subfolder(&self.folder.dir)?;
        let written = checkpoint.write(&self.folder.path(label.step))?;
        if !label.policy_only {
            self.trusted = label.segments.iter().cloned().collect();
        }
        match (self.labels.insert(label.step, label), written) {
            // The same policy, saved before its evaluation was known.
            (Some(_), Written::Replaced(earlier)) => files::discard(&earlier),
            _ => Ok(()),
        }
    }

    /// Keeps the milestones, the newest few, and what each of those few calls the best. Only
    /// the newest few keep their segments.
    pub fn prune(&mut self) -> Result<()> {
        let newest = self.newest_labels(self.keep);
        let wanted: Vec<u64> = newest
            .flat_map(|label| [label.step, label.best.map_or(label.step, |best| best.step)])
            .collect();
        let is_kept = |label: &Label| label.milestone || wanted.contains(&label.step);
        let routine = self.labels.values().filter(|label| !is_kept(label));
        files::prune(&routine.map(|label| self.folder.path(label.step)).collect::<Vec<_>>())?;
        // In a folder that has just been moved, they are left for the next time.
        if self.folder.dir.exists() {
            self.labels.retain(|_, label| is_kept(label));
        }
        let wanted = self.segments_of_newest(self.keep);
        self.folder.segments().prune(|name| wanted.contains(name))
    }

    fn segments_of_newest(&self, count: usize) -> HashSet<&str> {
        self.newest_labels(count).flat_map(|label| &label.segments).map(String::as_str).collect()
    }

    /// Of those that a run can be resumed from.
    fn newest_labels(&self, count: usize) -> impl Iterator<Item = &Label> {
        self.labels.values().rev().filter(|label| !label.policy_only).take(count)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;
    use std::sync::Arc;

    use super::*;
    use crate::config::Config;
    use crate::env::{ActionSpace, ObservationSpace, Spec};
    use crate::policy::{Model, Policy};
    use crate::run::checkpoint::Snapshot;

    /// Its model is not the one that its config would give.
    fn checkpoint(step: u64, segments: &[Segment]) -> Checkpoint {
        let spec = Spec::new(ObservationSpace::Vector(2), ActionSpace::Discrete(2), false);
        let model = Model::actor_critic(
            &Config::from_yaml("model: {hidden: [3]}").unwrap(),
            &spec,
            &Default::default(),
        );
        let (config, state) = (Config::default(), Arc::new(serde_json::json!({"own": step})));
        Checkpoint {
            label: Label {
                step,
                best: None,
                milestone: step == 1,
                segments: vec![],
                policy_only: false,
            },
            owner: None,
            policy: Policy::initial(model.into(), &config),
            config,
            snapshot: Snapshot {
                step,
                state,
                actions: vec![],
                segments: segments.into(),
                lasting: 0..0,
            },
            record: Default::default(),
        }
    }

    #[test]
    fn a_segment_is_written_once_and_kept_while_a_recent_checkpoint_names_it() {
        let run = tempfile::tempdir().unwrap();
        let segments = [1, 2, 3, 4].map(|byte| Segment::new([byte; 100_000][..].into()));
        let path = |i: usize| run.path().join("checkpoints/segments").join(segments[i].name());
        let inode = |i| path(i).metadata().ok().map(|file| (file.ino(), file.ctime_nsec()));
        let save = |step: u64, held: &[Segment]| {
            let mut keeper = Keeper::new(run.path(), 2, step).unwrap();
            keeper.save(checkpoint(step, held)).and_then(|()| keeper.prune()).unwrap();
        };
        save(1, &segments[..2]);
        let written = inode(1);
        save(2, &segments[1..3]);
        assert!(inode(0).is_some());
        save(3, &segments[1..]);
        assert!(inode(0).is_none() && written.is_some() && inode(1) == written);

        let folder = Checkpoints::of(run.path());
        assert!(folder.path(3).metadata().unwrap().len() < 10_000);
        let resumed = || {
            let snapshot = folder.last_with_segments().unwrap().unwrap().snapshot;
            let firsts: Vec<u8> =
                snapshot.segments.iter().map(|segment| segment.bytes().to_vec()[0]).collect();
            (snapshot.decode::<serde_json::Value>().unwrap().to_string(), firsts)
        };
        assert_eq!(resumed(), (r#"{"own":3}"#.into(), vec![2, 3, 4]));
        files::write(path(3), "damage").unwrap();
        assert_eq!(resumed(), (r#"{"own":2}"#.into(), vec![2, 3]));
        // A policy needs no segments, and no algorithm to say what its layers are.
        let first = folder.load(Which::Step(1)).unwrap().policy;
        assert_eq!(first.weights, checkpoint(1, &[]).policy.weights);
        assert_eq!(folder.last().unwrap().unwrap().label.step, 3);
    }

    #[test]
    fn an_early_segment_is_written_again_only_if_it_is_gone_and_kept_only_if_it_is_named() {
        let run = tempfile::tempdir().unwrap();
        let segments = [1, 2, 3].map(|byte| Segment::new([byte; 1000][..].into()));
        let path = |i: usize| run.path().join("checkpoints/segments").join(segments[i].name());
        let mut keeper = Keeper::new(run.path(), 1, 0).unwrap();
        segments.iter().try_for_each(|segment| keeper.save_early(segment)).unwrap();
        files::write(path(0), "a mark, which writing it again would remove").unwrap();
        std::fs::remove_file(path(1)).unwrap();

        keeper.save(checkpoint(2, &segments).policy_only()).unwrap();
        keeper.save(checkpoint(3, &segments[..2])).and_then(|()| keeper.prune()).unwrap();
        assert!(std::fs::read(path(0)).unwrap().starts_with(b"a mark"));
        assert_eq!(std::fs::read(path(1)).unwrap(), [2; 1000]);
        assert!(!path(2).exists() && keeper.lacks(&segments[2]));
    }
}
