//! Environments: the trait for your own, and the ones that are built in.

mod action;
pub(crate) mod check;
mod classic;
pub(crate) mod compiled;
pub(crate) mod context;
pub(crate) mod episode;
pub(crate) mod flat;
pub(crate) mod goals;
pub(crate) mod gym;
mod kwargs;
pub(crate) mod local;
mod observations;
mod place;
pub(crate) mod source;
mod space;
pub(crate) mod vec_env;

pub use action::{Action, ActionSpace};
pub(crate) use action::{ActionEntry, Key};
pub(crate) use observations::{Observations, each_type};
pub(crate) use place::split_file;
pub(crate) use source::Source;
pub use space::ObservationSpace;
pub(crate) use space::{Entry, Form, Image, Spec, le_floats};

use crate::{Config, Result};
use kwargs::check_has_secrets;
pub(crate) use place::folders;
use vec_env::{Request, VecEnv};

/// Whatever an environment fails with. `?` and `"text".into()` both make one.
pub type EnvError = Box<dyn std::error::Error + Send + Sync>;

/// One environment. rlkit makes as many as it needs, and resets each when its episode ends.
///
/// ```
/// # let runs = tempfile::tempdir().unwrap();
/// use rlkit::env::{Action, ActionSpace, Env, EnvError, ObservationSpace, Step};
///
/// /// Shows one of three numbers, and pays 1 for naming it.
/// #[derive(Default)]
/// struct Echo(usize);
///
/// impl Env for Echo {
///     type Observation = f32;
///
///     fn observation_space(&self) -> ObservationSpace {
///         ObservationSpace::Vector(1)
///     }
///
///     fn action_space(&self) -> ActionSpace {
///         ActionSpace::Discrete(3)
///     }
///
///     fn reset(&mut self, seed: u64, observation: &mut [f32]) -> Result<(), EnvError> {
///         self.0 = (seed % 3) as usize;
///         observation[0] = self.0 as f32;
///         Ok(())
///     }
///
///     fn step(&mut self, action: Action, observation: &mut [f32]) -> Result<Step, EnvError> {
///         observation[0] = self.0 as f32;
///         Ok(Step::new(f64::from(action.index() == self.0), true, false))
///     }
/// }
///
/// let config = rlkit::Config::from_yaml("steps: 20_000")?;
/// let trainer = rlkit::Trainer::new(config).env(|| Ok(Echo::default()));
/// let summary = trainer.runs_dir(runs.path()).run()?;
/// assert_eq!(summary.evaluation.unwrap().return_mean, 1.0);
/// # Ok::<(), rlkit::Error>(())
/// ```
pub trait Env: Send {
    /// `f32`, or `u8` for pixels.
    type Observation: Element;

    /// The shape of an observation. It must never change.
    fn observation_space(&self) -> ObservationSpace;

    /// The actions that [`step`](Self::step) takes. They must never change.
    fn action_space(&self) -> ActionSpace;

    /// Starts an episode and writes its first observation. Runs repeat only if all of the
    /// episode's randomness comes from `seed`.
    fn reset(&mut self, seed: u64, observation: &mut [Self::Observation]) -> Result<(), EnvError>;

    /// Takes an action and writes the whole next observation.
    fn step(
        &mut self,
        action: Action,
        observation: &mut [Self::Observation],
    ) -> Result<Step, EnvError>;

    /// Called before each [`reset`](Self::reset), with the run's `step` at the start of the round and
    /// its `total` steps; in an evaluation, with the policy's step. A curriculum follows this.
    fn progress(&mut self, _step: u64, _total: u64) {}

    /// The current state, for [`restore`](Self::restore). Without it, a resumed run starts new
    /// episodes and so differs from an unbroken one. An evaluation restores it before its first
    /// reset, and so plays the level that a curriculum has reached.
    fn save(&self) -> Option<Vec<u8>> {
        None
    }

    /// Goes back to a state from [`save`](Self::save).
    fn restore(&mut self, _state: &[u8]) -> Result<(), EnvError> {
        Err("it does not implement `Env::restore`".into())
    }

    /// Which actions are allowed now: an entry for each option of each choice, two for each
    /// switch. Give `Some` always, even before the first reset, or never.
    fn action_mask(&self) -> Option<&[bool]> {
        None
    }

    /// A picture of the current state, for videos.
    fn render(&self) -> Option<Frame> {
        None
    }

    /// Steps per second in a video. Without it, there are 30.
    fn frame_rate(&self) -> Option<f64> {
        None
    }
}

/// What observations are made of: `f32` or `u8`.
pub trait Element: sealed::Element {}
impl Element for f32 {}
impl Element for u8 {}

mod sealed {
    /// Each method gives its slice back if that is of this type.
    pub trait Element: Copy + Default + Send + Into<f32> + 'static {
        fn from_floats(_: &mut [f32]) -> Option<&mut [Self]> {
            None
        }

        fn from_bytes(_: &mut [u8]) -> Option<&mut [Self]> {
            None
        }
    }

    impl Element for f32 {
        fn from_floats(floats: &mut [f32]) -> Option<&mut [Self]> {
            Some(floats)
        }
    }

    impl Element for u8 {
        fn from_bytes(bytes: &mut [u8]) -> Option<&mut [Self]> {
            Some(bytes)
        }
    }
}

/// How a step ended. One that both terminates and hits a time limit is `Terminated`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The episode goes on.
    Running,
    /// The episode reached an end of its own; nothing more could have been earned.
    Terminated,
    /// The episode was cut short, so learning adds the value of its last observation.
    Truncated,
}

/// What came of an action.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// The reward.
    pub reward: f64,
    /// Whether the episode goes on.
    pub outcome: Outcome,
}

impl Step {
    /// From Gymnasium's two flags. Termination wins where both are set.
    ///
    /// ```
    /// use rlkit::env::{Outcome, Step};
    ///
    /// assert_eq!(Step::new(1.0, false, true).outcome, Outcome::Truncated);
    /// assert_eq!(Step::new(1.0, true, true).outcome, Outcome::Terminated);
    /// ```
    pub fn new(reward: f64, terminated: bool, truncated: bool) -> Self {
        let outcome = match (terminated, truncated) {
            (true, _) => Outcome::Terminated,
            (false, true) => Outcome::Truncated,
            (false, false) => Outcome::Running,
        };
        Self { reward, outcome }
    }
}

/// A picture of an environment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frame {
    /// Pixels in a row.
    pub width: usize,
    /// Rows.
    pub height: usize,
    /// Red, green and blue for each pixel, from the top left.
    pub rgb: Vec<u8>,
}

impl Frame {
    /// A picture from `3 * width * height` bytes.
    pub fn new(width: usize, height: usize, rgb: Vec<u8>) -> Self {
        Self { width, height, rgb }
    }
}

/// Whether the environment is rlkit's own. For wrappers, batches and `info`, it is Gymnasium's.
pub(crate) fn is_built_in(config: &Config) -> bool {
    built_in(config).is_some()
}

/// Whether the environment runs without Python.
pub(crate) fn is_in_process(config: &Config) -> bool {
    is_built_in(config) || compiled::is_named_by(&config.env.id)
}

fn built_in(config: &Config) -> Option<classic::Constructor> {
    let needs_python =
        config.env.vector || !config.env.wrappers.is_empty() || !config.log.info.is_empty();
    let found = classic::ALL.iter().find(|(name, _)| *name == config.env.id && !needs_python);
    found.map(|(_, open)| *open)
}

/// Makes the environments that `env.id` names.
pub(crate) fn open(request: &Request) -> Result<Box<dyn VecEnv>> {
    match built_in(request.config) {
        Some(open) => open(request),
        None if compiled::is_named_by(&request.config.env.id) => compiled::open(request),
        None => Ok(Box::new(gym::Bridge::start(request, gym::Session::Background)?)),
    }
}
