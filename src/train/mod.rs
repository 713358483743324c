//! One run: starting or resuming it, driving its rounds, and writing it down as it goes.

mod best;
mod driver;
mod evaluation;
pub(crate) mod gain;
mod launch;
pub(crate) mod lineage;
mod mailbox;
pub(crate) mod metrics;
pub(crate) mod parent;
mod progress;
mod requeue;
mod resume;
pub(crate) mod signals;
mod start;
mod state;
mod warnings;
mod writer;

use std::path::PathBuf;

use serde::Serialize;

pub(crate) use start::adopt;

use crate::env::source::FACTORY_PREFIX;
use crate::env::{Env, EnvError, Source};
use crate::run::{self, Run, Status};
use crate::{Config, Error, Evaluation, Result};

/// Trains one run, with its log and checkpoints, as `rlkit train` does.
///
/// ```
/// # let runs = tempfile::tempdir().unwrap();
/// let config = rlkit::Config::load("cartpole.yaml")?.with(&["steps=5000"])?;
/// let summary = rlkit::Trainer::new(config).runs_dir(runs.path()).run()?;
/// assert_eq!(summary.status, rlkit::Status::Finished);
/// # Ok::<(), rlkit::Error>(())
/// ```
#[must_use]
pub struct Trainer {
    pub(crate) goal: Goal,
    pub(crate) options: Options,
}

pub(crate) enum Goal {
    /// With the run whose config it repeats, if any.
    New(Box<Config>, Option<Run>),
    /// With `KEY=VALUE` overrides.
    Resume(PathBuf, Vec<String>),
}

#[derive(Default)]
pub(crate) struct Options {
    pub runs_dir: PathBuf,
    pub id: Option<String>,
    pub source: Source,
    /// The address of the Ray cluster that workers run on.
    pub ray: Option<String>,
    /// The run that `init_from` stood for, and a copy of its checkpoint, if a sweep has looked it up.
    pub parent: Option<(String, PathBuf)>,
    /// Evaluate and stop after the round that reaches this step, with the schedules of the whole run.
    pub pause: Option<u64>,
    pub trace: bool,
    pub force: bool,
    pub quiet: bool,
    pub signals: bool,
}

/// How a run ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The run's id.
    pub id: String,
    /// Its folder.
    #[serde(serialize_with = "lossy")]
    pub dir: PathBuf,
    /// Finished or interrupted. [`Trainer::run`] gives a failed run as an error.
    pub status: Status,
    /// Environment steps taken, over all resumes.
    pub steps: u64,
    /// Time spent training, over all resumes.
    pub seconds: f64,
    /// `native` or `torch`.
    pub backend: &'static str,
    /// The SHA-256 of the weights, the same whenever a run repeats exactly.
    pub weights_sha256: String,
    /// The last policy's evaluation, if this call made one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluation: Option<Evaluation>,
    #[serde(rename = "training", skip_serializing_if = "Option::is_none")]
    pub(crate) gain: Option<gain::Gain>,
    #[serde(skip)]
    pub(crate) error: Option<Error>,
    #[serde(skip)]
    pub(crate) signal: Option<i32>,
    /// The step of the newest checkpoint.
    #[serde(skip)]
    pub(crate) saved: Option<u64>,
    #[serde(skip)]
    pub(crate) lacks_env: bool,
}

fn lossy<S: serde::Serializer>(path: &std::path::Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Trainer {
    /// A new run.
    pub fn new(config: Config) -> Self {
        Self::with_goal(Goal::New(Box::new(config), None))
    }

    /// Goes on with a stopped run, named by its id, `latest` or its path. `overrides` are
    /// `KEY=VALUE` changes, such as `steps=2e6`.
    ///
    /// ```
    /// # let runs = tempfile::tempdir().unwrap();
    /// use rlkit::{Config, Trainer};
    ///
    /// let config = Config::from_yaml("{env: {id: CartPole-v1}, steps: 2048}")?;
    /// let first = Trainer::new(config).runs_dir(runs.path()).run()?;
    /// let longer = Trainer::resume(&first.dir, &["steps=4096"]).run()?;
    /// assert_eq!((longer.id, longer.steps), (first.id, 4096));
    /// # Ok::<(), rlkit::Error>(())
    /// ```
    pub fn resume(run: impl Into<PathBuf>, overrides: &[&str]) -> Self {
        Self::with_goal(Goal::Resume(
            run.into(),
            overrides.iter().map(|text| text.to_string()).collect(),
        ))
    }

    pub(crate) fn with_goal(goal: Goal) -> Self {
        let runs_dir = run::default_runs_dir();
        Self { goal, options: Options { runs_dir, signals: true, ..Options::default() } }
    }

    /// Trains on your own environment. `make` is called once for each copy that is needed.
    pub fn env<E: Env + 'static>(
        mut self,
        make: impl Fn() -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        self.options.source = Source::from_factory(make);
        if let Goal::New(config, _) = &mut self.goal
            && config.env.id.is_empty()
        {
            let path = std::any::type_name::<E>().split('<').next().unwrap_or_default();
            let name = path.rsplit("::").next().unwrap_or_default();
            config.env.id = format!("{FACTORY_PREFIX}{name}");
            if config.name.is_empty() {
                config.name = name.into();
            }
        }
        self
    }

    /// Where runs live. The default is `$RLKIT_RUNS_DIR`, or else `runs`.
    pub fn runs_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.options.runs_dir = dir.into();
        self
    }

    /// Names a new run. If that run exists with the same config, it is resumed instead.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.options.id = Some(id.into());
        self
    }

    /// Leaves out the progress on stderr. Warnings are still printed.
    pub fn quiet(mut self, quiet: bool) -> Self {
        self.options.quiet = quiet;
        self
    }

    /// Whether Ctrl+C, SIGTERM, SIGUSR1 and SIGHUP save the run and make [`run`](Self::run) return.
    /// They do by default. Your own handler for Ctrl+C is still called, one for the others takes
    /// the place of this, and after the run all are as they were.
    pub fn signals(mut self, listen: bool) -> Self {
        self.options.signals = listen;
        self
    }

    /// Trains until the last step, a signal or an error. The run is saved in each case.
    pub fn run(self) -> Result<Summary> {
        let mut summary = self.attempt()?;
        match summary.error.take() {
            Some(error) => Err(error.hint(format!("the run is in {}", summary.dir.display()))),
            None => Ok(summary),
        }
    }

    /// Like `run`, but a run that began has a summary even if it failed.
    pub(crate) fn attempt(self) -> Result<Summary> {
        match self.goal {
            Goal::New(config, earlier) => start::fresh(&self.options, *config, earlier.as_ref()),
            Goal::Resume(name, overrides) => resume::resume(
                &self.options,
                run::find_folder(&self.options.runs_dir, name)?.dir(),
                &overrides,
            ),
        }
    }
}
