//! Finding the runs, and keeping up with their logs.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use chrono::DateTime;

use crate::run::group::{self, Group};
use crate::run::settings::Settings;
use crate::run::summary::Summary;
use crate::run::{self, Meter, Overview, Run, Status, Usage};
use crate::sweep::study::Study;
use crate::{Result, config, parallel};

/// Where rlkit's configs say how long a run is, and where those of other programs tend to.
const LENGTH_KEYS: [&str; 4] = ["steps", "total_timesteps", "total_steps", "max_steps"];

/// How all the runs stand at one moment.
#[derive(Clone, Default)]
pub(crate) struct Board {
    /// Oldest first.
    pub runs: Vec<Watched>,
    pub groups: Arc<[Group]>,
    /// How many runs the sweeps that are going have yet to start.
    pub waiting: usize,
    /// What cannot be read, and why.
    pub problems: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Watched {
    pub summary: Arc<Summary>,
    pub settings: Arc<Settings>,
    /// Its folder's name, after that of its search if it has one.
    pub id: Arc<str>,
    pub usage: Option<Usage>,
    /// Each frame goes through all runs, and these spare it most visits to their summaries: the status,
    /// whether it has an error or a warning, and a hash of its metrics' names.
    pub status: Status,
    pub(super) is_troubled: bool,
    pub(super) metrics: u64,
    /// Steps a second, while it runs.
    pub speed: Option<f64>,
    pub(super) started: Option<SystemTime>,
    /// When it was first seen running, and its steps then.
    first_seen: (Instant, u64),
}

pub(crate) struct Reader {
    /// The folder whose runs are all watched, unless some were named.
    runs_dir: Option<PathBuf>,
    named: Vec<Run>,
    studies: Vec<Study>,
    /// The logs and plans that could not be read, with their length then, and the error.
    unreadable: HashMap<PathBuf, (u64, String)>,
    meter: Meter,
    board: Board,
}

impl Watched {
    fn read(run: &Run) -> Result<Self> {
        let summary = Summary::read(run)?;
        let overview = summary.overview();
        let started = overview.header.started.as_deref().map(DateTime::parse_from_rfc3339);
        let mut watched = Self {
            status: overview.status,
            is_troubled: false,
            metrics: 0,
            settings: Settings::of(overview).into(),
            id: run.full_id().into(),
            usage: None,
            speed: None,
            started: started.and_then(|time| Some(time.ok()?.into())),
            first_seen: (Instant::now(), overview.steps),
            summary: summary.into(),
        };
        watched.take_stock();
        Ok(watched)
    }

    fn take_stock(&mut self) {
        let mut hasher = DefaultHasher::new();
        self.summary.traces().for_each(|(name, _)| name.hash(&mut hasher));
        (self.status, self.metrics) = (self.overview().status, hasher.finish());
        self.is_troubled = self.overview().error.is_some() || !self.summary.warnings().is_empty();
    }

    pub fn overview(&self) -> &Overview {
        self.summary.overview()
    }

    pub fn log(&self) -> &Path {
        &self.overview().run.log
    }

    pub fn is_running(&self) -> bool {
        self.status == Status::Running
    }

    /// The steps that it is to take, if its config says.
    pub fn goal(&self) -> Option<u64> {
        let count =
            |key: &&str| config::count(&self.overview().header.config.get(key)?.to_string());
        LENGTH_KEYS.iter().find_map(count).filter(|&steps| steps > 0)
    }

    pub fn seconds_left(&self) -> Option<f64> {
        Some(self.goal()?.saturating_sub(self.overview().steps) as f64 / self.speed?)
    }

    /// Says whether it may belong to another group now.
    fn update(&mut self) -> Result<bool> {
        let identity = |run: &Overview| {
            (run.header.started.clone(), run.changes.clone(), run.environment_hashes().count())
        };
        let (before, was_running) = (identity(self.overview()), self.is_running());
        Arc::make_mut(&mut self.summary).update()?;
        self.take_stock();
        if !was_running || self.overview().steps < self.first_seen.1 {
            self.first_seen = (Instant::now(), self.overview().steps);
        }
        let has_changed = identity(self.overview()) != before;
        if has_changed {
            self.settings = Settings::of(self.overview()).into();
        }
        Ok(has_changed)
    }

    /// What it has logged, or else what has been seen of it, or else its mean since it started.
    fn find_speed(&self) -> Option<f64> {
        let (steps, (since, steps_then)) = (self.overview().steps, self.first_seen);
        let logged = self.summary.trace("steps_per_second").map(|trace| trace.last);
        let seen = (steps > steps_then)
            .then(|| (steps - steps_then) as f64 / since.elapsed().as_secs_f64());
        let overall = || {
            let lasted = self.summary.modified()?.duration_since(self.started?).ok()?;
            Some(steps as f64 / lasted.as_secs_f64())
        };
        logged.or(seen).or_else(overall).filter(|speed| speed.is_normal() && *speed > 0.0)
    }
}

impl Reader {
    /// Of these runs, sweeps and searches, or without any `names`, of all that are or come into `runs_dir`.
    pub fn new(runs_dir: &Path, names: &[PathBuf]) -> Result<Self> {
        let single = names.iter().filter(|name| run::find_study(runs_dir, name).is_none());
        Ok(Self {
            runs_dir: names.is_empty().then(|| runs_dir.into()),
            named: single.map(|name| run::find(runs_dir, name)).collect::<Result<_>>()?,
            studies: Study::named(runs_dir, names)?,
            unreadable: HashMap::new(),
            meter: Meter::start(),
            board: Board::default(),
        })
    }

    /// Until the first [`read`](Self::read), those that were named.
    pub fn studies(&self) -> &[Study] {
        &self.studies
    }

    /// Reads what is new.
    pub fn read(&mut self) -> Board {
        let length = |path: &Path| path.metadata().map(|file| file.len()).ok();
        self.unreadable.retain(|path, (then, _)| length(path) == Some(*then));
        let mut has_changed = false;
        self.board.runs.retain_mut(|run| {
            let updated = if run.summary.is_stale() { run.update() } else { Ok(false) };
            has_changed |= !matches!(updated, Ok(false));
            updated.is_ok()
        });
        let (new, mut problems) = self.find_new();
        for (run, read) in new.iter().zip(parallel::map(&new, Watched::read)) {
            match read {
                Ok(run) => {
                    self.board.runs.push(run);
                    has_changed = true;
                }
                Err(error) => {
                    let problem = (length(&run.log).unwrap_or(0), error.to_string());
                    self.unreadable.insert(run.log.clone(), problem);
                }
            }
        }
        let runs = &mut self.board.runs;
        if has_changed {
            runs.sort_by(|a, b| (a.started, a.log()).cmp(&(b.started, b.log())));
            let settings = Vec::from_iter(runs.iter().map(|run| &*run.settings));
            self.board.groups = group::by_config(&settings).into();
        }
        let usages = self.meter.measure(&Vec::from_iter(runs.iter().map(Watched::overview)));
        for (run, usage) in runs.iter_mut().zip(usages) {
            (run.usage, run.speed) = (usage, run.is_running().then(|| run.find_speed()).flatten());
        }
        problems.extend(self.unreadable.values().map(|(_, problem)| problem.clone()));
        problems.sort();
        Board { problems, ..self.board.clone() }
    }

    /// The runs that have a log and are not on the board, and what went wrong in looking for them.
    fn find_new(&mut self) -> (Vec<Run>, Vec<String>) {
        let mut problems = Vec::new();
        let mut listed = |runs: Result<Vec<Run>>| {
            runs.map_err(|error| problems.push(error.to_string())).unwrap_or_default()
        };
        let mut seen =
            HashSet::<PathBuf>::from_iter(self.board.runs.iter().map(|run| run.log().into()));
        let mut found = self.named.clone();
        if let Some(runs_dir) = &self.runs_dir {
            found = listed(run::inside(runs_dir));
            self.studies.retain(|study| study.dir.exists());
            let open =
                HashSet::<PathBuf>::from_iter(self.studies.iter().map(|study| study.dir.clone()));
            let others = found.iter().filter(|run| !seen.contains(&run.log)).map(Run::dir);
            for dir in others.filter(|dir| !open.contains(*dir)) {
                let plan = run::plan_in(dir).filter(|plan| !self.unreadable.contains_key(plan));
                let Some(plan) = plan else { continue };
                match Study::open(dir) {
                    Ok(study) => self.studies.push(study),
                    Err(error) => {
                        let length = plan.metadata().map_or(0, |file| file.len());
                        self.unreadable.insert(plan, (length, error.to_string()));
                    }
                }
            }
        }
        self.board.waiting = 0;
        for study in &self.studies {
            let runs = listed(study.runs());
            if study.is_running() {
                let is_waiting = |run: &&Run| !seen.contains(&run.log) && !run.log.exists();
                self.board.waiting += runs.iter().filter(is_waiting).count();
            }
            found.extend(runs);
        }
        found.retain(|run| {
            seen.insert(run.log.clone())
                && !self.unreadable.contains_key(&run.log)
                && run.log.exists()
        });
        (found, problems)
    }
}
