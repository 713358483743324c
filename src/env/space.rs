//! What an environment shows, and what it accepts.

use serde::{Deserialize, Serialize};

use crate::math::distribution::Distribution;

/// The shape of one observation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ObservationSpace {
    /// This many numbers.
    Vector(usize),
    /// Pixels, a byte for each channel. They get a CNN, which needs the `torch` feature.
    Image {
        /// Rows of pixels.
        height: usize,
        /// Pixels in a row.
        width: usize,
        /// Bytes for each pixel.
        channels: usize,
        /// Whether the order is channel, row, column rather than row, column, channel.
        channels_first: bool,
    },
}

impl ObservationSpace {
    /// Numbers in one observation.
    pub fn size(&self) -> usize {
        match *self {
            Self::Vector(size) => size,
            Self::Image { height, width, channels, .. } => height * width * channels,
        }
    }

    pub(crate) fn is_image(&self) -> bool {
        matches!(self, Self::Image { .. })
    }
}

/// The actions that an environment takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ActionSpace {
    /// Numbers, each clipped to its bounds before the environment sees it.
    Continuous {
        /// The lower bounds, which may be infinite.
        low: Vec<f32>,
        /// The upper bounds, which may be infinite.
        high: Vec<f32>,
    },
    /// One of this many choices.
    Discrete(usize),
    /// Several choices at once, each among this many.
    MultiDiscrete(Vec<usize>),
    /// This many switches.
    MultiBinary(usize),
}

impl ActionSpace {
    /// `size` numbers, each from `-limit` to `limit`.
    pub fn symmetric(size: usize, limit: f32) -> Self {
        Self::Continuous { low: vec![-limit; size], high: vec![limit; size] }
    }

    pub(crate) fn distribution(&self) -> Distribution {
        match self {
            Self::Continuous { low, .. } => Distribution::Gaussian(low.len()),
            Self::Discrete(count) => Distribution::Categorical(vec![*count]),
            Self::MultiDiscrete(counts) => Distribution::Categorical(counts.clone()),
            Self::MultiBinary(count) => Distribution::Categorical(vec![2; *count]),
        }
    }

    /// Copies rows of actions, clipped to the bounds.
    #[inline]
    pub(crate) fn clip(&self, actions: &[f32], clipped: &mut [f32]) {
        let Self::Continuous { low, high } = self else { return clipped.copy_from_slice(actions) };
        let bounds = low.iter().zip(high).cycle();
        for ((clipped, action), (low, high)) in clipped.iter_mut().zip(actions).zip(bounds) {
            *clipped = action.max(*low).min(*high);
        }
    }

    fn problem(&self) -> Option<&'static str> {
        match (self, self.distribution()) {
            (_, distribution) if distribution.width() == 0 => Some("has no dimensions"),
            (Self::Continuous { low, high }, _) => {
                let ordered = low.len() == high.len() && low.iter().zip(high).all(|(l, h)| l <= h);
                (!ordered).then_some("needs a lower bound at or below each upper bound")
            }
            // An index travels as an f32.
            (_, Distribution::Categorical(counts))
                if counts.iter().any(|&n| n == 0 || n > 1 << 24) =>
            {
                Some("needs from 1 to 16,777,216 options for each choice")
            }
            _ => None,
        }
    }
}

/// One action, as [`Env::step`](super::Env::step) receives it.
#[derive(Clone, Copy, Debug)]
pub struct Action<'a>(&'a [f32]);

impl<'a> Action<'a> {
    /// An action made of these numbers, or of these choices counted from 0.
    pub fn new(values: &'a [f32]) -> Self {
        Self(values)
    }

    /// The numbers of a continuous action.
    pub fn values(self) -> &'a [f32] {
        self.0
    }

    /// The choice of a discrete action, from 0.
    pub fn index(self) -> usize {
        self.choice(0)
    }

    /// One choice of a multi-discrete action, from 0.
    pub fn choice(self, dimension: usize) -> usize {
        self.0[dimension] as usize
    }

    /// One switch of a multi-binary action.
    pub fn is_on(self, dimension: usize) -> bool {
        self.0[dimension] != 0.0
    }
}

/// Everything that a policy must know of its environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub observation: ObservationSpace,
    pub action: ActionSpace,
    /// The shape that the environment's `step` wants; empty for a single choice.
    pub action_shape: Vec<usize>,
    /// What the environment calls choice 0, for each dimension; empty if that is 0 throughout.
    pub action_start: Vec<i64>,
    /// Whether continuous actions are rounded to whole numbers on their way to the environment.
    pub action_whole: bool,
    /// Whether there is an action mask, with an entry for each logit.
    pub masked: bool,
    /// The most agents that an environment can have. Each has a row of its own in a batch.
    pub agents: usize,
}

impl Spec {
    pub fn new(observation: ObservationSpace, action: ActionSpace, masked: bool) -> Self {
        let action_shape = match &action {
            ActionSpace::Discrete(_) => vec![],
            other => vec![other.distribution().width()],
        };
        Self {
            observation,
            action,
            action_shape,
            action_start: vec![],
            action_whole: false,
            masked,
            agents: 1,
        }
    }

    /// Entries in one environment's mask.
    pub fn mask_width(&self) -> usize {
        if self.masked { self.action.distribution().outputs() } else { 0 }
    }

    pub fn check(&self) -> crate::Result<()> {
        let continuous = matches!(self.action, ActionSpace::Continuous { .. });
        let problem = match self.action.problem() {
            Some(problem) => format!("the action space {problem}"),
            None if self.observation.size() == 0 => "the observation space is empty".into(),
            None if self.masked && continuous => "continuous actions cannot be masked".into(),
            None => return Ok(()),
        };
        Err(crate::Error::input(problem))
    }
}
