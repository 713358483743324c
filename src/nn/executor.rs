//! What every backend does: hold some networks' weights, run programs, and take optimiser steps.

use std::ops::Range;

use super::graph::{PixelScale, Program};
use crate::Result;
use crate::env::Observations;

/// A program that an executor has compiled.
#[derive(Clone, Copy)]
pub(crate) struct ProgramId(pub(super) usize);

/// Networks are known by their index. Weights, gradients and moments cross this boundary as flat
/// buffers in the order of a network's tensors, whatever a backend does inside.
pub(crate) trait Executor: Send {
    fn compile(&mut self, program: &Program) -> Result<ProgramId>;

    /// Puts these of the `fields` on the device, for the feeds that are [resident](Feed::is_resident).
    /// The earlier ones are there already, and any later ones are dropped.
    fn upload(&mut self, fields: &[Field], which: Range<usize>) -> Result<()>;

    /// If it has a loss, its networks' gradients become that loss's. Nothing is read back.
    fn run(&mut self, program: ProgramId, feed: &Feed) -> Result<()>;

    /// The program's output, for the rows of every run since this was last called.
    fn take_output(&mut self, program: ProgramId) -> Result<&[f32]>;

    /// Its sums, over the rows of every run since this was last called.
    fn take_sums(&mut self, program: ProgramId) -> Result<&[f64]>;

    /// One step down the network's gradient, and then any soft update of its target.
    fn step(&mut self, network: usize, adam: &Adam, target: Option<SoftUpdate>) -> Result<()>;

    fn weights(&mut self, network: usize) -> Result<Vec<f32>>;
    fn set_weights(&mut self, network: usize, weights: &[f32]) -> Result<()>;
    fn gradient(&mut self, network: usize) -> Result<Vec<f32>>;
    fn set_gradient(&mut self, network: usize, gradient: &[f32]) -> Result<()>;
    fn optimiser(&mut self, network: usize) -> Result<AdamState<Vec<f32>>>;
    fn set_optimiser(&mut self, network: usize, state: &AdamState<Vec<f32>>) -> Result<()>;

    /// One for each image.
    fn set_pixel_scales(&mut self, scales: &[PixelScale]) -> Result<()>;
}

/// One array of a batch, with a row for each sample.
#[derive(Clone, Copy)]
pub(crate) enum Field<'a> {
    Floats(&'a [f32]),
    /// Read as 1 and 0.
    Flags(&'a [bool]),
    /// Observations that have images.
    Bytes(&'a [u8]),
}

impl<'a> From<&'a Observations> for Field<'a> {
    #[inline]
    fn from(observations: &'a Observations) -> Self {
        match observations {
            Observations::Floats(values) => Self::Floats(values),
            Observations::Bytes(values) => Self::Bytes(values),
        }
    }
}

/// What one run reads.
#[derive(Clone)]
pub(crate) struct Feed<'a> {
    pub fields: &'a [Field<'a>],
    pub rows: Rows<'a>,
    pub scalars: &'a [f32],
    /// Whether the fields have been [uploaded](Executor::upload) as they are now.
    #[cfg_attr(
        not(feature = "torch"),
        expect(dead_code, reason = "the native backend reads them in place")
    )]
    pub is_resident: bool,
}

impl<'a> Feed<'a> {
    /// The first `rows` of fields that are yet to be uploaded.
    #[inline]
    pub fn new(fields: &'a [Field<'a>], rows: usize) -> Self {
        Self { fields, rows: Rows::Range(0..rows), scalars: &[], is_resident: false }
    }

    /// The same of fields that have been uploaded.
    pub fn resident(fields: &'a [Field<'a>], rows: usize) -> Self {
        Self { is_resident: true, ..Self::new(fields, rows) }
    }
}

/// Which rows of the fields a run takes. There is at least one.
#[derive(Clone)]
pub(crate) enum Rows<'a> {
    Range(Range<usize>),
    Chosen(&'a [u32]),
    /// Parts of `rows`, longest first, through each of which an LSTM carries its state. In the other
    /// two cases every row begins a sequence. No output can be taken from such a run.
    Sequences {
        rows: &'a [u32],
        parts: &'a [Range<usize>],
    },
}

impl Rows<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Chosen(chosen) => chosen.len(),
            Self::Sequences { parts, .. } => parts.iter().map(Range::len).sum(),
        }
    }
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

    /// The rate and the epsilon of this step, from 1, with both bias corrections folded into them.
    pub(super) fn corrected(&self, step: u64) -> (f64, f64) {
        let correction = |beta: f32| 1.0 - f64::from(beta).powf(step as f64);
        let root = correction(Self::BETAS.1).sqrt();
        (f64::from(self.lr) * root / correction(Self::BETAS.0), f64::from(self.epsilon) * root)
    }
}

#[derive(Clone, Default)]
pub(crate) struct AdamState<Moments> {
    pub steps: u64,
    pub first_moments: Moments,
    pub second_moments: Moments,
}

/// `target += tau (weights - target)`, for a network of the same shape. A `tau` of 1 makes an exact copy.
#[derive(Clone, Copy)]
pub(crate) struct SoftUpdate {
    pub target: usize,
    pub tau: f32,
}
