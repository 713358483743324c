//! Layer normalisation: `out = gain (y - mean) / sqrt(variance + ε) + shift`, row by row. RMS
//! normalisation is the same with a mean of 0.

use fearless_simd::prelude::*;

use super::buffer::{Buffer, Shape, padded};
use super::product::Finish;
use super::simd::{Isa, vectorized};

#[derive(Clone)]
pub(super) struct Norm {
    /// 1 for each real column, 0 for padding.
    real: Buffer,
    epsilon: f32,
    /// What a row's sum is multiplied by to give that mean.
    centring: f32,
}

impl Norm {
    pub fn new(width: usize, epsilon: f32, is_centred: bool) -> Self {
        let mut real = Buffer::zeros(padded(width));
        real[..width].fill(1.0);
        Self { real, epsilon, centring: f32::from(is_centred) / width as f32 }
    }

    /// `parameters` is a padded row of gains, then one of shifts. `statistics` get each row's mean
    /// and the reciprocal of its deviation.
    pub fn forward<I: Isa>(
        &self,
        isa: I,
        inputs: &[f32],
        shape: Shape,
        parameters: &[f32],
        (outputs, statistics): (&mut [f32], &mut [f32]),
    ) {
        let (columns, stride) = (shape.columns(), shape.stride());
        let (gain, shift, real) =
            (&parameters[..columns], &parameters[columns..][..columns], &self.real[..columns]);
        let statistics = &mut statistics.as_chunks_mut::<2>().0[..shape.rows];
        let share = 1.0 / shape.width as f32;
        vectorized!(isa, {
            // A pass of its own for each stage: rows then overlap in the CPU's pipeline.
            for (row, [mean, _]) in inputs.chunks_exact(stride).zip(&mut *statistics) {
                let mut sum = isa.splat(0.0);
                for y in row[..columns].chunks_exact(I::LANES) {
                    sum += isa.load(y, 0);
                }
                *mean = sum.reduce_sum() * self.centring;
            }
            for (row, [mean, scale]) in inputs.chunks_exact(stride).zip(&mut *statistics) {
                let mut squares = isa.splat(0.0);
                for (y, real) in row.chunks_exact(I::LANES).zip(real.chunks_exact(I::LANES)) {
                    let centred = isa.load(real, 0).mul_sub(isa.splat(*mean), isa.load(y, 0));
                    squares = centred.mul_add(centred, squares);
                }
                *scale = (squares.reduce_sum() * share + self.epsilon).sqrt().recip();
            }
            let rows = inputs.chunks_exact(stride).zip(outputs.chunks_exact_mut(stride));
            for ((row, out), &[mean, scale]) in rows.zip(&*statistics) {
                for at in (0..columns).step_by(I::LANES) {
                    let unit = (isa.load(row, at) - mean) * scale;
                    isa.store(out, at, unit.mul_add(isa.load(gain, at), isa.load(shift, at)));
                }
            }
        });
    }

    /// Turns `deltas` from the gradient at the outputs into the one at `inputs`, or before the
    /// `activation` that gave those, and adds to the gradient of the parameters, if there is one.
    pub fn backward<I: Isa>(
        &self,
        isa: I,
        (inputs, statistics): (&[f32], &[f32]),
        shape: Shape,
        (parameters, gradient): (&[f32], Option<&mut [f32]>),
        (deltas, activation): (&mut [f32], Finish),
    ) {
        let (columns, stride) = (shape.columns(), shape.stride());
        let (gain, real) = (&parameters[..columns], &self.real[..columns]);
        let mut gradient = gradient.map(|all| all[..2 * columns].split_at_mut(columns));
        let (statistics, share) =
            (&statistics.as_chunks::<2>().0[..shape.rows], 1.0 / shape.width as f32);
        let leak = if let Finish::LeakyDerivative(_, leak) = activation { leak } else { 0.0 };
        vectorized!(isa, {
            let rows = inputs.chunks_exact(stride).zip(deltas.chunks_exact_mut(stride));
            for (index, ((row, deltas), &[mean, scale])) in rows.zip(statistics).enumerate() {
                let (mut sum, mut along) = (isa.splat(0.0), isa.splat(0.0));
                for at in (0..columns).step_by(I::LANES) {
                    let (delta, unit) = (isa.load(deltas, at), (isa.load(row, at) - mean) * scale);
                    if let Some((by_gain, by_shift)) = &mut gradient {
                        isa.store(by_gain, at, delta.mul_add(unit, isa.load(by_gain, at)));
                        isa.store(by_shift, at, delta + isa.load(by_shift, at));
                    }
                    let scaled = delta * isa.load(gain, at);
                    sum += scaled;
                    along = scaled.mul_add(unit, along);
                }
                let (sum, along) =
                    (sum.reduce_sum() * self.centring, along.reduce_sum() * share * scale);
                for at in (0..columns).step_by(I::LANES) {
                    let y = isa.load(row, at);
                    let removed = (y - mean).mul_add(isa.splat(along), isa.splat(sum));
                    let delta = isa.load(deltas, at).mul_sub(isa.load(gain, at), removed) * scale;
                    let derivative = match activation {
                        Finish::Nothing => isa.load(real, at),
                        Finish::TanhDerivative(_) => (-y).mul_add(y, isa.load(real, at)),
                        Finish::Times(derivatives) => {
                            isa.load(derivatives, index * stride + at) * isa.load(real, at)
                        }
                        _ => y
                            .simd_gt(isa.splat(0.0))
                            .select(isa.splat(1.0), isa.load(real, at) * leak),
                    };
                    isa.store(deltas, at, delta * derivative);
                }
            }
        });
    }
}
