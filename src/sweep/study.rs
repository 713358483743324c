//! A sweep or a search as its folder has it, read without its lock.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::{LOCK_FILE, Plan, tune};
use crate::Result;
use crate::run::{self, RESULT_FILE, Run, SWEEP_FILE};

pub(crate) struct Study {
    pub dir: PathBuf,
    pub id: String,
    pub started: String,
    /// What it ranks by.
    pub metric: String,
    pub minimize: bool,
    pub kind: Kind,
}

pub(crate) enum Kind {
    /// With each of its runs, started or not.
    Sweep(Plan, Vec<Run>),
    Search(tune::Plan),
}

impl Study {
    pub fn open(dir: &Path) -> Result<Self> {
        let kind = match dir.join(SWEEP_FILE).exists() {
            true => Kind::Sweep(Plan::read(dir)?, run::members(dir)?),
            false => Kind::Search(tune::Plan::read(dir)?),
        };
        let (Kind::Sweep(Plan { id, started, metric, minimize, .. }, _)
        | Kind::Search(tune::Plan { id, started, metric, minimize, .. })) = &kind;
        let ([id, started, metric], minimize) =
            ([id, started, metric].map(String::clone), *minimize);
        Ok(Self { dir: dir.into(), id, started, metric, minimize, kind })
    }

    /// Those among these `names`.
    pub fn named(runs_dir: &Path, names: &[PathBuf]) -> Result<Vec<Self>> {
        let dirs = names.iter().filter_map(|name| run::find_study(runs_dir, name));
        dirs.map(|dir| Self::open(&dir)).collect()
    }

    /// The metric and the direction that all of these rank by, if they agree.
    pub fn common_measure(studies: &[Self]) -> Option<(&str, bool)> {
        let mut measures = studies.iter().map(|study| (study.metric.as_str(), study.minimize));
        measures.next().filter(|first| measures.all(|other| other == *first))
    }

    pub fn noun(&self) -> &'static str {
        if matches!(self.kind, Kind::Sweep(..)) { "sweep" } else { "search" }
    }

    /// All that a sweep has planned, or that a search has started.
    pub fn runs(&self) -> Result<Vec<Run>> {
        match &self.kind {
            Kind::Sweep(_, runs) => Ok(runs.clone()),
            Kind::Search(_) => run::inside(&self.dir),
        }
    }

    /// Whether a search has reported a winner.
    pub fn has_result(&self) -> bool {
        self.dir.join(RESULT_FILE).exists()
    }

    /// Whether another process holds its lock. Its holder must not ask, since closing the file would
    /// let go of that.
    pub fn is_running(&self) -> bool {
        let holder = |file: File| fcntl_getlk(file, &Flock::from(FlockType::ReadLock)).ok()?;
        File::open(self.dir.join(LOCK_FILE)).ok().and_then(holder).is_some()
    }
}
