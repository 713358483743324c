//! Gradient clipping and Adam, on one flat tensor. tch's own optimisers cannot save their moments,
//! and its clipping waits for the device.

use tch::Tensor;

use super::Result;
use crate::nn::Adam;

pub(super) struct AdamState {
    pub steps: u64,
    pub first: Tensor,
    pub second: Tensor,
}

impl AdamState {
    pub fn new(weights: &Tensor) -> Result<Self> {
        Ok(Self { steps: 0, first: weights.f_zeros_like()?, second: weights.f_zeros_like()? })
    }

    pub fn step(
        &mut self,
        weights: &mut Tensor,
        gradient: &Tensor,
        &Adam { lr, epsilon, max_grad_norm }: &Adam,
    ) -> Result<()> {
        let clipped = max_grad_norm.map(|max_norm| clip(gradient, max_norm.into())).transpose()?;
        let gradient = clipped.as_ref().unwrap_or(gradient);
        let (beta1, beta2) = (f64::from(Adam::BETAS.0), f64::from(Adam::BETAS.1));
        self.steps += 1;
        let first = self.first.f_lerp_(gradient, 1.0 - beta1)?;
        let second = self.second.f_lerp_(&gradient.f_mul(gradient)?, 1.0 - beta2)?;

        // Both bias corrections are folded into the two scalars.
        let [first_bias, second_bias] =
            [beta1, beta2].map(|beta| 1.0 - beta.powf(self.steps as f64));
        let epsilon = f64::from(epsilon) * second_bias.sqrt();
        let rate = f64::from(lr) * second_bias.sqrt() / first_bias;
        let denominator = second.f_sqrt()?.f_add_scalar_(epsilon)?;
        weights.f_addcdiv_(&first.f_mul_scalar(-rate)?, &denominator).map(drop)
    }
}

fn clip(gradient: &Tensor, max_norm: f64) -> Result<Tensor> {
    let mut norm =
        gradient.f_dot(gradient)?.f_sqrt_()?.f_add_scalar_(f64::from(Adam::CLIP_EPSILON))?;
    gradient.f_div(&norm.f_div_scalar_(max_norm)?.f_clamp_min_(1.0)?)
}
