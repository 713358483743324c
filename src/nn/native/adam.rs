//! The sum of the shards' gradients, Adam and the soft update, in one pass over the flat buffers.

use fearless_simd::prelude::*;

use super::math::sqrt;
use super::sharder::MOST_SHARDS;
use super::simd::{Isa, WithIsa, vectorized};
use crate::nn::executor::Adam;

/// A dead unit's moments decay towards zero. Below this they become zero at once, since some CPUs
/// take a hundred times as long over subnormal numbers.
const NEGLIGIBLE: f32 = 1e-30;

/// One step for a part of a network, which is whole cache lines long.
pub(super) struct AdamStep<'a, G> {
    pub weights: &'a mut [f32],
    pub first_moments: &'a mut [f32],
    pub second_moments: &'a mut [f32],
    /// The same part of each shard's, in the order in which they are added.
    pub gradients: G,
    /// That of the target network, and its share `tau`.
    pub target: Option<(&'a mut [f32], f32)>,
    /// What the gradient is multiplied by.
    pub clip: f32,
    /// As [`Adam::corrected`] gives them.
    pub rate: f32,
    pub epsilon: f32,
}

impl<'a, G: Iterator<Item = &'a [f32]>> WithIsa for AdamStep<'a, G> {
    type Output = ();

    fn run<I: Isa>(self, isa: I) {
        let Self {
            weights,
            first_moments,
            second_moments,
            gradients,
            mut target,
            clip,
            rate,
            epsilon,
        } = self;
        let ((beta1, beta2), size) = (Adam::BETAS, weights.len());
        let (mut shards, mut count) = ([&[][..]; MOST_SHARDS], 0);
        for gradient in gradients {
            (shards[count], count) = (&gradient[..size], count + 1);
        }
        vectorized!(isa, {
            let (zero, negligible) = (isa.splat(0.0), isa.splat(NEGLIGIBLE));
            let moments = first_moments
                .chunks_exact_mut(I::LANES)
                .zip(second_moments.chunks_exact_mut(I::LANES));
            for (index, (weight, (first, second))) in
                weights.chunks_exact_mut(I::LANES).zip(moments).enumerate()
            {
                let at = index * I::LANES;
                let mut g = isa.load(shards[0], at);
                for shard in &shards[1..count] {
                    g += isa.load(shard, at);
                }
                let m = isa.load(first, 0).mul_add(isa.splat(beta1), g * (clip * (1.0 - beta1)));
                let v = (g * (clip * clip * (1.0 - beta2))).mul_add(g, isa.load(second, 0) * beta2);
                isa.store(first, 0, m.abs().simd_lt(negligible).select(zero, m));
                let v = v.simd_lt(negligible).select(zero, v);
                isa.store(second, 0, v);
                let new =
                    (m / (sqrt(isa, v) + epsilon)).mul_add(isa.splat(-rate), isa.load(weight, 0));
                isa.store(weight, 0, new);
                match &mut target {
                    None => {}
                    Some((target, 1.0)) => isa.store(target, at, new),
                    Some((target, tau)) => {
                        let old = isa.load(target, at);
                        isa.store(target, at, (new - old).mul_add(isa.splat(*tau), old));
                    }
                }
            }
        });
    }
}

/// The Euclidean norm of whole vectors.
pub(super) struct Length<'a>(pub &'a [f32]);

impl WithIsa for Length<'_> {
    type Output = f32;

    fn run<I: Isa>(self, isa: I) -> f32 {
        let Self(values) = self;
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
}
