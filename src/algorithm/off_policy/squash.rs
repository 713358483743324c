//! Actions from -1 to 1 out of a policy's outputs, with a sample in each SIMD lane.

use std::f32::consts::LN_2;

use fearless_simd::prelude::*;
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::Result;
use crate::math::distribution::LOG_SQRT_TAU;
use crate::math::random::Stream;
use crate::nn::Columns;
use crate::nn::native::math::{exp, ln, tanh};
use crate::nn::native::simd::{InstructionSet, Isa, WithIsa, vectorized};

pub(super) struct Squash {
    set: InstructionSet,
    /// Numbers in an action.
    pub size: usize,
    pub actions: Columns,
    /// What [`draw`](Self::draw) leaves: one column of `ln π(action)`; each `σ ε`; and each slope of
    /// `ln σ` at its output.
    pub log_probs: Columns,
    pub noise: Columns,
    pub spread_slopes: Columns,
}

impl Squash {
    pub fn new(size: usize) -> Result<Self> {
        let [actions, log_probs, noise, spread_slopes] = [(); 4].map(|()| Columns::zeros(0, 0));
        Ok(Self { set: InstructionSet::chosen()?, size, actions, log_probs, noise, spread_slopes })
    }

    /// `a = tanh(z)`.
    pub fn means(&mut self, outputs: &Columns, rows: usize) {
        self.set.dispatch(Job { own: self, outputs, rows, log_max: None });
    }

    /// `a = tanh(z + σ ε)`, with `ε` normal and `σ = exp(log_max) sigmoid(s)`. The outputs are each
    /// `z`, and then each `s`.
    pub fn draw(&mut self, outputs: &Columns, rows: usize, log_max: f32, random: &mut Stream) {
        for columns in [&mut self.noise, &mut self.spread_slopes] {
            columns.reshape(self.size, rows);
        }
        for column in 0..self.size {
            self.noise.column_mut(column).fill(0.0);
            self.noise.column_mut(column)[..rows].fill_with(|| random.sample(StandardNormal));
        }
        self.log_probs.reshape(1, rows);
        self.log_probs.fill(0.0);
        self.set.dispatch(Job { own: self, outputs, rows, log_max: Some(log_max) });
    }
}

struct Job<'a> {
    own: &'a mut Squash,
    outputs: &'a Columns,
    rows: usize,
    log_max: Option<f32>,
}

impl WithIsa for Job<'_> {
    type Output = ();

    fn run<I: Isa>(self, isa: I) {
        let Self {
            own: Squash { size, actions, log_probs, noise, spread_slopes, .. },
            outputs,
            rows,
            log_max,
        } = self;
        actions.reshape(*size, rows);
        vectorized!(isa, {
            for column in 0..*size {
                for at in (0..rows).step_by(I::LANES) {
                    let mut u = isa.load(outputs.column(column), at);
                    if let Some(log_max) = log_max {
                        let (s, epsilon) = (
                            isa.load(outputs.column(*size + column), at),
                            isa.load(noise.column(column), at),
                        );
                        let log_sigmoid = s.min(isa.splat(0.0)) - ln(isa, exp(isa, -s.abs()) + 1.0);
                        let sigmoid = exp(isa, log_sigmoid);
                        let offset = sigmoid * log_max.exp() * epsilon;
                        u += offset;
                        // ln(1 - tanh² u), in a form that holds for large u.
                        let log_slope =
                            (isa.splat(LN_2) - u.abs() - ln(isa, exp(isa, u.abs() * -2.0) + 1.0))
                                * 2.0;
                        let surprise = epsilon * epsilon * 0.5
                            + log_sigmoid
                            + (log_max + LOG_SQRT_TAU)
                            + log_slope;
                        let sum = isa.load(log_probs, at) - surprise;
                        isa.store(log_probs, at, sum);
                        isa.store(noise.column_mut(column), at, offset);
                        isa.store(spread_slopes.column_mut(column), at, isa.splat(1.0) - sigmoid);
                    }
                    isa.store(actions.column_mut(column), at, tanh(isa, u));
                }
            }
        });
    }
}
