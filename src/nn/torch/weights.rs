//! One network's weights, gradient and optimiser, each a flat tensor. tch's own optimisers cannot
//! save their moments, and its clipping waits for the device.

use tch::{Device, Kind, Tensor};

use super::library::Result;
use crate::nn::executor::{Adam, AdamState};
use crate::nn::graph::Network;

pub(super) struct Weights {
    pub flat: Tensor,
    /// Each tensor, as a view of `flat`; and the same as a leaf that autograd follows.
    pub constants: Vec<Tensor>,
    pub leaves: Vec<Tensor>,
    pub gradient: Tensor,
    pub optimiser: AdamState<Tensor>,
}

impl Weights {
    pub fn zeros(network: &Network, device: Device) -> Result<Self> {
        let zeros = || Tensor::f_zeros([network.parameters() as i64], (Kind::Float, device));
        let (flat, mut constants, mut leaves) = (zeros()?, vec![], vec![]);
        for tensor in &network.tensors {
            let shape: Vec<i64> = tensor.shape.iter().map(|&side| side as i64).collect();
            let view = flat
                .f_narrow(0, tensor.range.start as i64, tensor.range.len() as i64)?
                .f_view(&shape[..])?;
            leaves.push(view.f_detach()?.f_set_requires_grad(!tensor.is_frozen)?);
            constants.push(view);
        }
        let optimiser = AdamState { steps: 0, first_moments: zeros()?, second_moments: zeros()? };
        Ok(Self { flat, constants, leaves, gradient: zeros()?, optimiser })
    }

    pub fn step(&mut self, adam: &Adam) -> Result<()> {
        let clipped =
            adam.max_grad_norm.map(|max_norm| clip(&self.gradient, max_norm.into())).transpose()?;
        let (gradient, optimiser) =
            (clipped.as_ref().unwrap_or(&self.gradient), &mut self.optimiser);
        optimiser.steps += 1;
        let first = optimiser.first_moments.f_lerp_(gradient, 1.0 - f64::from(Adam::BETAS.0))?;
        let second = optimiser
            .second_moments
            .f_lerp_(&gradient.f_mul(gradient)?, 1.0 - f64::from(Adam::BETAS.1))?;
        let (rate, epsilon) = adam.corrected(optimiser.steps);
        let denominator = second.f_sqrt()?.f_add_scalar_(epsilon)?;
        self.flat.f_addcdiv_(&first.f_mul_scalar(-rate)?, &denominator).map(drop)
    }
}

fn clip(gradient: &Tensor, max_norm: f64) -> Result<Tensor> {
    let mut norm =
        gradient.f_dot(gradient)?.f_sqrt_()?.f_add_scalar_(f64::from(Adam::CLIP_EPSILON))?;
    gradient.f_div(&norm.f_div_scalar_(max_norm)?.f_clamp_min_(1.0)?)
}
