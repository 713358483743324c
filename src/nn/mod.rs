//! Networks, as a list of layers on a backend. Losses are the algorithms' business.
//!
//! Weights, gradients and Adam's moments cross this boundary as flat buffers in the layout of
//! [`Architecture`], whatever a backend does inside.

pub(crate) mod architecture;
mod backend;
mod columns;
mod init;
pub(crate) mod native;
pub(crate) mod reference;
mod sequences;
mod survey;
#[cfg(test)]
pub(crate) mod tests;
#[cfg(feature = "torch")]
pub(crate) mod torch;

use std::any::Any;
use std::ops::Range;

pub(crate) use architecture::{Architecture, Layer, Operation, Reading};
pub(crate) use backend::{Backend, Placement, open};
pub(crate) use columns::{Columns, TILE};
pub(crate) use init::initial_weights;
pub(crate) use sequences::Sequences;
pub(crate) use survey::{Gpu, TorchSurvey, survey_torch};

use crate::Result;
use crate::env::Observations;

/// One copy of a network, with its gradient and its optimiser.
pub(crate) trait Network: Any + Send {
    /// The most rows that one pass takes. A larger batch goes through in parts.
    fn max_rows(&self) -> usize;

    /// Gives a column for each output. Those of a trunk that did not run are stale.
    fn forward(&mut self, input: Input) -> Result<&Columns>;

    /// Takes a loss's slope at each output of the last pass, which was for [`Pass::Learn`]. Gives
    /// the slope at each wanted input.
    fn backward(&mut self, slopes: &Columns, wanted: Wanted) -> Result<&Columns>;

    fn clear_gradient(&mut self) -> Result<()>;

    /// Clips the gradient and takes one step.
    fn step(&mut self, adam: &Adam) -> Result<()>;

    /// Adds the gradient of another of the same architecture and placement to its own.
    fn add_gradient(&mut self, other: &dyn Network) -> Result<()>;

    /// `w += share (w_other - w)`, for such another. A share of 1 makes an exact copy.
    fn blend_towards(&mut self, other: &dyn Network, share: f32) -> Result<()>;

    fn weights(&mut self) -> Result<Vec<f32>>;
    fn set_weights(&mut self, weights: &[f32]) -> Result<()>;
    /// One for each image.
    fn set_readings(&mut self, readings: &[Reading]) -> Result<()>;
    fn gradient(&mut self) -> Result<Vec<f32>>;
    fn set_gradient(&mut self, gradient: &[f32]) -> Result<()>;
    /// As [`NetworkState::recurrent`].
    fn memory(&mut self) -> Result<Vec<f32>>;
    fn set_memory(&mut self, memory: &[f32]) -> Result<()>;
    fn state(&mut self) -> Result<NetworkState>;
    fn set_state(&mut self, state: &NetworkState) -> Result<()>;
}

/// What one pass runs on.
pub(crate) struct Input<'a> {
    pub values: &'a Observations,
    pub rows: Rows<'a>,
    /// Only for an LSTM: whether each row begins an episode, which clears the state. May be empty.
    pub starts: &'a [bool],
    /// Without it, an LSTM's rows are whole steps of every environment, and go on from the state that
    /// the network holds.
    pub memory: Option<Memory<'a>>,
    pub pass: Pass,
}

impl<'a> Input<'a> {
    /// For a network without an LSTM.
    #[inline]
    pub fn new(values: &'a Observations, rows: Rows<'a>, pass: Pass) -> Self {
        Self { values, rows, starts: &[], memory: None, pass }
    }
}

/// Rows that are [`Sequences`].
pub(crate) struct Memory<'a> {
    pub widths: &'a [usize],
    /// What each begins with: as [`NetworkState::recurrent`], with sequences for environments.
    pub states: &'a [f32],
}

/// Which rows of [`Input::values`].
pub(crate) enum Rows<'a> {
    Range(Range<usize>),
    Chosen(&'a [u32]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    /// This trunk, between two steps of the environments. Only this moves an LSTM's state on.
    Act(usize),
    /// This trunk.
    Estimate(usize),
    /// Every trunk, keeping what a backward pass needs.
    Learn,
}

/// What a backward pass is for.
pub(crate) struct Wanted {
    /// Whether to add to the weights' gradient.
    pub weights: bool,
    /// The numbers of an input row to find the slopes at. Images have none.
    pub inputs: Range<usize>,
}

impl Wanted {
    pub const WEIGHTS: Self = Self { weights: true, inputs: 0..0 };
}

/// Adam as PyTorch defines it: `w -= lr m̂ / (sqrt(v̂) + epsilon)`, with bias-corrected moments.
pub(crate) struct Adam {
    pub lr: f32,
    pub epsilon: f32,
    /// The gradient is first scaled by `min(1, max_grad_norm / (norm + CLIP_EPSILON))`.
    pub max_grad_norm: Option<f32>,
}

impl Adam {
    pub const BETAS: (f32, f32) = (0.9, 0.999);
    pub const CLIP_EPSILON: f32 = 1e-6;
}

/// What a network carries from round to round, apart from its weights.
pub(crate) struct NetworkState {
    pub adam_steps: u64,
    pub first_moments: Vec<f32>,
    pub second_moments: Vec<f32>,
    /// For each trunk, the LSTM's hidden and then its cell state, `[envs, units]` each.
    pub recurrent: Vec<f32>,
}

impl Rows<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Chosen(chosen) => chosen.len(),
        }
    }
}
