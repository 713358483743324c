//! Many runs, and their statistics.
//!
//! A sweep is a folder with a plan. Its runs are ordinary runs in folders beside it, each trained
//! by a child process, so that one that crashes takes no other with it.

mod base;
mod child;
mod display;
mod launch;
pub(crate) mod metric;
mod plan;
mod pool;
pub(crate) mod ranking;
mod reduction;
mod rescore;
pub(crate) mod study;
pub(crate) mod tune;

use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use child::stop_with_sweep;
pub(crate) use launch::Failure;
pub(crate) use plan::{Plan, Request};
pub(crate) use pool::Resources;
pub(crate) use reduction::Reduction;
pub(crate) use rescore::Finished;

use crate::config::Difference;
use crate::files::{self, Appender};
use crate::plot::curve::Format;
use crate::run::curve::{self, Plotted};
use crate::run::{self, LOG_FILE, Overview, Run, SWEEP_FILE, Status};
use crate::{Error, Result, secret};
use ranking::Ranking;

const LOCK_FILE: &str = ".lock";

/// A sweep that this process holds the lock of.
pub(crate) struct Sweep {
    pub dir: PathBuf,
    pub plan: Plan,
    _lock: Appender,
}

impl Sweep {
    /// Starts a sweep, or takes over the one with this id if it has the same plan.
    pub fn start(runs_dir: &Path, id: Option<&str>, request: Request) -> Result<Self> {
        let has_log = |id: &String| runs_dir.join(id).join(LOG_FILE).exists();
        // A sweep that never got a run going, for a missing GPU say, keeps no claim.
        let has_begun = |plan: &Plan| plan.runs.keys().any(has_log);
        let begun = id.and_then(|id| Plan::read(&runs_dir.join(id)).ok()).filter(has_begun);
        let mut plan = Plan::new(runs_dir, request, begun.as_ref())?;
        let id = match id {
            Some(id) => {
                run::check_id(&format!("{id}-9999")).and(run::check_id(id)).map(|()| id.into())?
            }
            None => run::claim_folder(runs_dir)?,
        };
        let dir = runs_dir.join(&id);
        plan.name_runs(id);
        if !dir.join(SWEEP_FILE).exists() {
            let mut ids = [&plan.id].into_iter().chain(plan.runs.keys());
            ids.try_for_each(|id| run::check_free(runs_dir, id, SWEEP_FILE))?;
        }
        files::create_folder(&dir)?;
        let _lock = lock(&dir, "sweep")?;
        if dir.join(SWEEP_FILE).exists() {
            let earlier = Plan::read(&dir)?;
            if has_begun(&earlier) {
                earlier.check_same(&plan)?;
                earlier.check_same_code(runs_dir)?;
                plan = Plan { metric: plan.metric, minimize: plan.minimize, ..earlier };
            }
        }
        Self { dir, plan, _lock }.saved()
    }

    /// Takes over a stopped sweep. `overrides` may extend its runs, with `steps=N`.
    pub fn resume(
        runs_dir: &Path,
        name: &Path,
        overrides: &[String],
        metric: Option<&str>,
    ) -> Result<Self> {
        let dir = run::find_plan(runs_dir, name, &[SWEEP_FILE])?;
        // Its runs are found beside it, so its folder needs a name.
        let dir = if dir.file_name().is_some() {
            dir
        } else {
            dir.canonicalize().map_err(|e| Error::reading(&dir, e))?
        };
        let _lock = lock(&dir, "sweep")?;
        let mut sweep = Self { plan: Plan::read(&dir)?, dir, _lock };
        metric.iter().try_for_each(|metric| sweep.plan.check_metric(metric))?;
        if !overrides.is_empty() {
            let longest = sweep
                .runs()
                .filter_map(|run| Overview::read(&run).ok())
                .filter_map(|run| run.header.config["steps"].as_u64())
                .max();
            sweep.plan.extend(overrides, longest.unwrap_or(0))?;
        }
        sweep.saved()
    }

    fn saved(mut self) -> Result<Self> {
        let points = self.plan.points().into_iter().map(|(_, ids)| {
            let runs: Vec<Run> = ids.iter().map(|id| self.run(id)).collect();
            Ok((self.plan.config_of(&self.plan.runs[ids[0]])?, runs))
        });
        let runs_dir = files::folder_of(&self.dir);
        for (config, runs) in points.collect::<Result<Vec<_>>>()? {
            // In a sweep that was stored without copies, runs may have begun already.
            self.plan.base.keep_parent(config, runs_dir, &self.dir, &runs)?;
        }
        self.plan.write(&self.dir)?;
        Ok(self)
    }

    fn run(&self, id: &str) -> Run {
        Run::in_dir(&self.dir.with_file_name(id))
    }

    fn runs(&self) -> impl Iterator<Item = Run> {
        self.plan.runs.keys().map(|id| self.run(id))
    }

    pub fn ranking(&self) -> Result<Ranking> {
        self.plan.ranking(&Vec::from_iter(self.runs()))
    }

    /// Draws the finished runs' learning curves. `None` if they have none.
    pub fn draw(&self) -> Result<Option<PathBuf>> {
        let metrics = [self.plan.metric.as_str(), "return", "loss"];
        let mut runs = Plotted::of_each(&finished(&Vec::from_iter(self.runs())), &metrics, |_| {})?;
        // A single evaluation at the end makes no curve.
        let is_curve = |&metric: &usize| {
            runs.iter().any(|run| run.count(metric) > usize::from(metrics[metric] != "return"))
        };
        let Some(metric) = (0..metrics.len()).find(is_curve) else { return Ok(None) };
        runs.retain(|run| run.count(metric) > 0);
        let path = self.dir.join(curve::FILE);
        files::write(&path, curve::of_one(runs, &metrics, metric)?.draw(Format::Png)?)?;
        Ok(Some(path))
    }
}

fn finished(runs: &[Run]) -> Vec<Run> {
    let is_finished =
        |run: &&Run| Overview::read(run).is_ok_and(|run| run.status == Status::Finished);
    runs.iter().filter(is_finished).cloned().collect()
}

/// The plan of a `kind` of study, unless its format is past `newest`.
fn read_plan<T: DeserializeOwned>(path: &Path, kind: &str, newest: u64) -> Result<T> {
    let plan = secret::reveal(&run::read_plan(path)?.to_json());
    if let Some(format) = plan["format"].as_u64().filter(|format| *format > newest) {
        let problem =
            format!("{kind} format {format} needs a newer rlkit; this one reads {newest}");
        return Err(Error::input(problem).at(path.display()));
    }
    serde_json::from_value(plan).map_err(|error| Error::reading(path, error))
}

/// What a study stores is shared with its runs, and so holds no secret either.
fn to_stored(data: &impl Serialize) -> Result<Value> {
    Ok(secret::conceal(&serde_json::to_value(data).map_err(Error::failed)?))
}

/// How a plan that exists differs from the one that was asked for.
fn describe(difference: &Difference) -> String {
    let (key, [before, after]) = difference.shown();
    format!("`{key}` is {before}, not {after}")
}

/// The lock is the process's own, unlike `flock`'s, which a run that is being started would keep for
/// a moment after its study was killed.
fn lock(dir: &Path, kind: &str) -> Result<Appender> {
    let lock = Appender::open(&dir.join(LOCK_FILE))?;
    match fcntl_lock(lock.file(), FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::AGAIN | Errno::ACCESS) => {
            Err(Error::input(format!("the {kind} in {} is still running", dir.display())))
        }
        // Without locks, each run still refuses to be trained twice at once.
        _ => {
            files::remove_dead_drafts(dir);
            Ok(lock)
        }
    }
}
