//! A search for good settings: trials, the best few again, and the winner on seeds that chose nothing.
//!
//! Its runs lie inside its folder. What is drawn or decided depends only on the seed and on trials
//! with lower numbers, never on which ran faster.

mod clock;
mod defaults;
mod findings;
mod journal;
mod plan;
mod repeats;
mod sampler;
mod schedule;
mod space;
mod train;
mod trial;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

pub(super) use findings::label_of;
pub(crate) use findings::{Findings, Tested, Tried};
pub(crate) use plan::{Budget, Plan, Request};
pub(crate) use space::{Dimension, Values};

use super::lock;
use crate::config::Config;
use crate::files::{self, Appender};
use crate::run::checkpoint::Checkpoints;
use crate::run::{self, Run, SEARCH_FILE};
use crate::{Error, Result};
use journal::{Event, Journal};
use trial::Order;

/// A search that this process holds the lock of.
pub(crate) struct Search {
    pub dir: PathBuf,
    pub plan: Plan,
    /// The user's config, which is trial 0.
    config: Config,
    journal: Journal,
    /// Why repeats have failed. Only this process knows, so a resume tries them again.
    failed_repeats: HashMap<(usize, u64), String>,
    /// When this process took over, and the search's seconds then.
    since: (Instant, f64),
    _lock: Appender,
}

/// One run of a search.
#[derive(Clone, Copy, PartialEq)]
enum Task {
    Trial(usize),
    /// A trial's settings on another seed.
    Repeat(usize, u64),
}

impl Task {
    fn id(self) -> String {
        match self {
            Self::Trial(trial) => format!("trial-{trial:03}"),
            Self::Repeat(trial, seed) => format!("trial-{trial:03}-seed-{seed}"),
        }
    }
}

impl Search {
    /// Starts a search, or takes over the one with this id if it has the same plan.
    pub fn start(
        runs_dir: &Path,
        id: Option<&str>,
        request: Request,
        output: Option<&Path>,
    ) -> Result<Self> {
        let has_log =
            |dir: &Path, trial| Run::in_dir(&dir.join(Task::Trial(trial).id())).log.exists();
        let has_begun = |dir: &PathBuf| has_log(dir, 0) || Journal::shows_a_score(dir);
        let begun = id.map(|id| runs_dir.join(id)).filter(has_begun);
        let begun = begun.and_then(|dir| Plan::read(&dir).ok());
        let mut plan = Plan::new(runs_dir, request, begun.as_ref())?;
        plan.id = match id {
            Some(id) => run::check_id(id)
                .and(run::check_free(runs_dir, id, SEARCH_FILE))
                .map(|()| id.into())?,
            None => run::claim_folder(runs_dir)?,
        };
        let dir = runs_dir.join(&plan.id);
        files::create_folder(&dir)?;
        let (lock, budget) = (lock(&dir, "search")?, plan.budget);
        let earlier = dir.join(SEARCH_FILE).exists().then(|| Plan::read(&dir)).transpose()?;
        let mut journal = Journal::open(&dir)?;
        if let Some(earlier) = earlier {
            // A search that never got a run going, for a missing GPU say, keeps no claim.
            if journal.has_no_score()
                && !(0..journal.trials.len()).any(|trial| has_log(&dir, trial))
            {
                journal = Journal::clear(&dir)?;
            } else {
                earlier.check_same(&plan)?;
                let first = Run::in_dir(&dir.join(Task::Trial(0).id()));
                earlier.base.check_same_code(&first, &[], &format!("search {}", plan.id))?;
                plan = earlier;
            }
        }
        plan.base.keep_parent(plan.base.resolve(&[])?, runs_dir, &dir, &[])?;
        Self::new(dir, lock, plan, journal)?.saved(budget, output)
    }

    /// Takes over a stopped search, or extends one with a larger `budget`.
    pub fn resume(
        runs_dir: &Path,
        name: &Path,
        budget: Option<Budget>,
        output: Option<&Path>,
    ) -> Result<Self> {
        let dir = run::find_plan(runs_dir, name, &[SEARCH_FILE])?;
        let (lock, plan, journal) =
            (lock(&dir, "search")?, Plan::read(&dir)?, Journal::open(&dir)?);
        let search = Self::new(dir, lock, plan, journal)?;
        let budget = budget.unwrap_or(search.plan.budget);
        // Without its environment, every trial that is left would get a bad score.
        if search.is_reopened_by(budget) || !search.is_done() {
            crate::data::spaces(&search.plan.base.resolve_beside(&[])?)
                .map_err(|error| error.hint("resume a search in the folder that it began in"))?;
        }
        search.saved(budget, output)
    }

    fn new(dir: PathBuf, _lock: Appender, plan: Plan, journal: Journal) -> Result<Self> {
        let (config, since) = (plan.own_config()?, (Instant::now(), journal.seconds));
        Ok(Self { dir, plan, config, journal, failed_repeats: HashMap::new(), since, _lock })
    }

    fn is_reopened_by(&self, budget: Budget) -> bool {
        budget != self.plan.budget || !self.journal.trials.is_empty() && self.journal.has_no_score()
    }

    fn saved(mut self, budget: Budget, output: Option<&Path>) -> Result<Self> {
        let drawn = self.journal.trials.len();
        if budget.trials.is_some_and(|trials| trials < drawn) {
            return Err(Error::input(format!(
                "--trials can only grow, and search {} has {drawn}",
                self.plan.id
            )));
        }
        if self.is_reopened_by(budget) {
            self.record(Event::Reopened)?;
        }
        self.plan.budget = budget;
        self.plan.output = output.map(|path| path.display().to_string()).or(self.plan.output);
        self.plan.write(&self.dir)?;
        Ok(self)
    }

    fn seconds(&self) -> f64 {
        self.since.1 + self.since.0.elapsed().as_secs_f64()
    }

    fn record(&mut self, event: Event) -> Result<()> {
        let task = match event {
            Event::Scored { trial, finished: true, .. } | Event::Stopped { trial } => {
                Some(Task::Trial(trial))
            }
            // Without any score, a resume tries the failed ones again.
            Event::Failed { trial, .. } => {
                (!self.journal.has_no_score()).then_some(Task::Trial(trial))
            }
            Event::Repeated { trial, seed, .. } => Some(Task::Repeat(trial, seed)),
            _ => None,
        };
        self.journal.add(event, self.seconds())?;
        // A run that has ended needs no buffer, and a search has many.
        task.map_or(Ok(()), |task| Checkpoints::of(self.run(task).dir()).remove_segments())
    }

    fn order(&self) -> Order {
        Order { minimize: self.plan.minimize }
    }

    fn run(&self, task: Task) -> Run {
        Run::in_dir(&self.dir.join(task.id()))
    }
}
