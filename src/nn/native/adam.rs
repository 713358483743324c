//! Gradient clipping and Adam, in one pass over the flat buffers.

use fearless_simd::prelude::*;

use super::buffer::Buffer;
use super::math::sqrt;
use super::simd::{Isa, vectorized};
use crate::nn::Adam;

/// A dead unit's moments decay towards zero. Below this they become zero at once, since some CPUs
/// take a hundred times as long over subnormal numbers.
const NEGLIGIBLE: f32 = 1e-30;

pub(super) struct AdamState {
    pub steps: u64,
    pub first: Buffer,
    pub second: Buffer,
}

impl AdamState {
    pub fn new(size: usize) -> Self {
        Self { steps: 0, first: Buffer::zeros(size), second: Buffer::zeros(size) }
    }

    pub fn step<I: Isa>(
        &mut self,
        isa: I,
        weights: &mut [f32],
        gradient: &[f32],
        &Adam { lr, epsilon, max_grad_norm }: &Adam,
    ) {
        let clip = max_grad_norm
            .map_or(1.0, |max| (max / (norm(isa, gradient) + Adam::CLIP_EPSILON)).min(1.0));
        self.steps += 1;
        let (beta1, beta2) = Adam::BETAS;
        let correction = |beta: f32| 1.0 - f64::from(beta).powf(self.steps as f64);
        // lr m̂ / (sqrt(v̂) + ε), with both corrections moved out of the loop.
        let root = correction(beta2).sqrt();
        let (rate, epsilon) =
            ((f64::from(lr) * root / correction(beta1)) as f32, epsilon * root as f32);
        let (first, second) = (&mut *self.first, &mut *self.second);
        vectorized!(isa, {
            let (zero, negligible) = (isa.splat(0.0), isa.splat(NEGLIGIBLE));
            let moments = first.chunks_exact_mut(I::LANES).zip(second.chunks_exact_mut(I::LANES));
            let values = weights.chunks_exact_mut(I::LANES).zip(gradient.chunks_exact(I::LANES));
            for ((first, second), (weight, gradient)) in moments.zip(values) {
                let g = isa.load(gradient, 0);
                let m = isa.load(first, 0).mul_add(isa.splat(beta1), g * (clip * (1.0 - beta1)));
                let v = (g * (clip * clip * (1.0 - beta2))).mul_add(g, isa.load(second, 0) * beta2);
                isa.store(first, 0, m.abs().simd_lt(negligible).select(zero, m));
                let v = v.simd_lt(negligible).select(zero, v);
                isa.store(second, 0, v);
                isa.store(
                    weight,
                    0,
                    (m / (sqrt(isa, v) + epsilon)).mul_add(isa.splat(-rate), isa.load(weight, 0)),
                );
            }
        });
    }
}

fn norm<I: Isa>(isa: I, values: &[f32]) -> f32 {
    vectorized!(isa, {
        let mut sums = [isa.splat(0.0); 4];
        let mut fours = values.chunks_exact(4 * I::LANES);
        for four in &mut fours {
            for (index, sum) in sums.iter_mut().enumerate() {
                let x = isa.load(four, index * I::LANES);
                *sum = x.mul_add(x, *sum);
            }
        }
        for one in fours.remainder().chunks_exact(I::LANES) {
            sums[0] = isa.load(one, 0).mul_add(isa.load(one, 0), sums[0]);
        }
        (sums[0] + sums[1] + (sums[2] + sums[3])).reduce_sum().sqrt()
    })
}
