//! Many runs, and their statistics.
//!
//! A sweep is a folder with a plan. Its runs are ordinary runs in folders beside it, each trained
//! by a child process, so that one that crashes takes no other with it.

mod child;
mod launch;
mod parents;
mod plan;
pub(crate) mod ranking;
mod statistics;

use std::fs::TryLockError;
use std::path::{Path, PathBuf};

pub(crate) use child::stop_with_sweep;
pub(crate) use launch::{Failure, Resources};
pub(crate) use plan::{Plan, Request};

use crate::files::{self, Appender};
use crate::plot::curve::{Format, Style};
use crate::run::{self, LOG_FILE, Overview, Run, SWEEP_FILE, Status};
use crate::{Error, Result};
use ranking::{Ranking, Score};

/// A sweep that this process holds the lock of.
pub(crate) struct Sweep {
    pub dir: PathBuf,
    pub plan: Plan,
    _lock: Appender,
}

impl Sweep {
    /// Starts a sweep, or takes over the one with this id if it has the same plan.
    pub fn start(runs_dir: &Path, id: Option<&str>, mut plan: Plan) -> Result<Self> {
        let id = match id {
            Some(id) => {
                run::check_id(&format!("{id}-9999")).and(run::check_id(id)).map(|()| id.into())?
            }
            None => run::claim_folder(runs_dir)?,
        };
        let dir = runs_dir.join(&id);
        plan.name_runs(id);
        let has_log = |id: &&String| runs_dir.join(id).join(LOG_FILE).exists();
        let is_new = !dir.join(SWEEP_FILE).exists();
        if let Some(taken) =
            [&plan.id].into_iter().chain(plan.runs.keys()).find(has_log).filter(|_| is_new)
        {
            return Err(Error::input(format!("`{taken}` is already a run's id"))
                .hint("choose another --id"));
        }
        files::create_folder(&dir)?;
        let _lock = lock(&dir)?;
        if dir.join(SWEEP_FILE).exists() {
            let earlier = Plan::read(&dir)?;
            // A sweep that never got a run going, for a missing GPU say, keeps no claim.
            if earlier.runs.keys().any(|id| has_log(&id)) {
                earlier.check_same(&plan)?;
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
        let dir = run::find_sweep(runs_dir, name)?;
        // Its runs are found beside it, so its folder needs a name.
        let dir = if dir.file_name().is_some() {
            dir
        } else {
            dir.canonicalize().map_err(|e| Error::reading(&dir, e))?
        };
        let _lock = lock(&dir)?;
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
        self.keep_parents()?;
        self.plan.write(&self.dir)?;
        Ok(self)
    }

    fn runs_dir(&self) -> &Path {
        files::folder_of(&self.dir)
    }

    fn run(&self, id: &str) -> Run {
        Run::in_dir(&self.dir.with_file_name(id))
    }

    fn runs(&self) -> impl Iterator<Item = Run> {
        self.plan.runs.keys().map(|id| self.run(id))
    }

    fn finished(&self, id: &str) -> Option<Run> {
        Some(self.run(id))
            .filter(|run| Overview::read(run).is_ok_and(|run| run.status == Status::Finished))
    }

    /// The finished runs of each point of the grid, best first.
    pub fn ranking(&self) -> Result<Ranking> {
        let metric = self.plan.metric.clone();
        let mut groups = Vec::new();
        for (point, ids) in self.plan.points() {
            let runs: Vec<Run> = ids.iter().filter_map(|id| self.finished(id)).collect();
            let scores = Score::of_each(&runs, &metric)?;
            let first = groups.len();
            // More than one only if the environment's source changed while the sweep ran.
            groups.extend(ranking::groups(&scores));
            groups.extend(scores.is_empty().then(ranking::Group::default));
            for group in &mut groups[first..] {
                group.overrides =
                    point.clone().into_iter().chain(std::mem::take(&mut group.overrides)).collect();
            }
        }
        Ok(Ranking::new(metric, groups, self.plan.minimize))
    }

    /// Draws the finished runs' learning curves. `None` if they have none.
    pub fn draw(&self) -> Result<Option<PathBuf>> {
        let runs: Vec<Run> = self.plan.runs.keys().filter_map(|id| self.finished(id)).collect();
        for metric in [self.plan.metric.as_str(), "return"] {
            let mut curves = run::curve::Curve::of_each(&runs, metric)?;
            curves.retain(|curve| !curve.points.is_empty());
            // A single evaluation at the end makes no curve.
            if curves.iter().any(|curve| curve.points.len() > usize::from(metric != "return")) {
                let path = self.dir.join(run::curve::FILE);
                files::write(
                    &path,
                    run::curve::figure(curves, "step", metric, Style::default())
                        .draw(Format::Png)?,
                )?;
                return Ok(Some(path));
            }
        }
        Ok(None)
    }
}

fn lock(dir: &Path) -> Result<Appender> {
    let lock = Appender::open(&dir.join(".lock"))?;
    match lock.file().try_lock() {
        Err(TryLockError::WouldBlock) => {
            Err(Error::input(format!("the sweep in {} is still running", dir.display())))
        }
        // Without locks, each run still refuses to be trained twice at once.
        _ => Ok(lock),
    }
}
