//! What an environment accepts.
//!
//! Inside rlkit an action is a row of floats: any numbers, and then any choices, counted from 0.

use std::fmt::{self, Display};

use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::math::distribution::{Distribution, mask};
use crate::math::random::Stream;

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
    /// A Python environment's Dict or Tuple that has both numbers and choices.
    #[doc(hidden)]
    #[non_exhaustive]
    Mixed { low: Vec<f32>, high: Vec<f32>, counts: Vec<usize> },
}

impl ActionSpace {
    /// `size` numbers, each from `-limit` to `limit`.
    pub fn symmetric(size: usize, limit: f32) -> Self {
        Self::Continuous { low: vec![-limit; size], high: vec![limit; size] }
    }

    pub(crate) fn distribution(&self) -> Distribution {
        let choices = match self {
            Self::Continuous { .. } => vec![],
            Self::Discrete(count) => vec![*count],
            Self::MultiDiscrete(counts) | Self::Mixed { counts, .. } => counts.clone(),
            Self::MultiBinary(count) => vec![2; *count],
        };
        Distribution { numbers: self.bounds().0.len(), choices }
    }

    /// The lower and the upper ones of its numbers.
    #[inline]
    pub(crate) fn bounds(&self) -> (&[f32], &[f32]) {
        match self {
            Self::Continuous { low, high } | Self::Mixed { low, high, .. } => (low, high),
            _ => (&[], &[]),
        }
    }

    /// Clips an action's numbers to their bounds.
    #[inline]
    pub(crate) fn clip(&self, action: &mut [f32]) {
        let (low, high) = self.bounds();
        for (number, (low, high)) in action.iter_mut().zip(low.iter().zip(high)) {
            *number = number.max(*low).min(*high);
        }
    }

    /// Any action that is `allowed`. A number is uniform between its bounds, or else standard normal.
    pub(crate) fn sample(&self, allowed: &[bool], random: &mut Stream, action: &mut [f32]) {
        let (distribution, (low, high)) = (self.distribution(), self.bounds());
        let mut outputs = vec![0.0; distribution.outputs()];
        mask(&mut outputs, allowed);
        distribution.sample(&outputs, random, action);
        for (number, (low, high)) in action.iter_mut().zip(low.iter().zip(high)) {
            if (high - low).is_finite() {
                *number = low + (high - low) * random.random::<f32>();
            }
        }
        self.clip(action);
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        let (distribution, (low, high)) = (self.distribution(), self.bounds());
        if distribution.width() == 0 {
            Some("has no dimensions")
        } else if low.len() != high.len() || !low.iter().zip(high).all(|(low, high)| low <= high) {
            Some("needs a lower bound at or below each upper bound")
        } else {
            // An index travels as an f32.
            let is_unfit = distribution.choices.iter().any(|&count| count == 0 || count > 1 << 24);
            is_unfit.then_some("needs from 1 to 16,777,216 options for each choice")
        }
    }
}

/// One action, as [`Env::step`](super::Env::step) receives it. Read it with the method that fits
/// your [`ActionSpace`].
///
/// ```
/// use rlkit::env::Action;
///
/// assert_eq!(Action::new(&[0.5, -1.0]).values(), [0.5, -1.0]); // Continuous
/// assert_eq!(Action::new(&[2.0]).index(), 2); // Discrete
/// assert_eq!(Action::new(&[2.0, 4.0]).choice(1), 4); // MultiDiscrete
/// assert!(Action::new(&[0.0, 1.0]).is_on(1)); // MultiBinary
/// ```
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

/// One array of an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ActionEntry {
    /// Empty if it is the whole action.
    pub path: Vec<Key>,
    pub shape: Vec<usize>,
    /// NumPy's name for its type.
    pub dtype: String,
    /// If it is made of choices: how many options each has, and what it calls the first.
    pub counts: Vec<usize>,
    pub starts: Vec<i64>,
    /// Whether it is a MultiBinary, which has a form of mask of its own.
    pub are_switches: bool,
}

/// A step into a Tuple, or into a Dict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Key {
    Index(usize),
    Name(String),
    Number(i64),
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Name(name) => name.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl ActionEntry {
    /// Its keys, with dots between them.
    pub fn name(&self) -> String {
        Vec::from_iter(self.path.iter().map(Key::to_string)).join(".")
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }
}
