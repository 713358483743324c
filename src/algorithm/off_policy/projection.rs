//! Keeping the weights of hidden layers at one length (Lyle et al., 2024).
//!
//! Behind ReLU and a layer norm, a layer's scale changes no output. It grows all the same, and Adam's
//! steps then count for less and less.

use std::ops::Range;

use crate::config::{Activation, ModelConfig};
use crate::nn::graph::Network;

/// Updates between two projections. Each reads the weights from the device, and writes them back.
pub(super) const EVERY: u64 = 32;

/// The layers of the policy whose scale is free.
pub(super) struct Projection(Vec<Layer>);

struct Layer {
    /// Its weights, and then its bias.
    range: Range<usize>,
    units: usize,
}

impl Projection {
    pub fn of(model: &ModelConfig, network: &Network) -> Option<Self> {
        let tensor = |name: String| network.tensors.iter().find(|tensor| tensor.name == name);
        let layer = |index: usize| {
            let [weight, bias] =
                ["weight", "bias"].map(|part| tensor(format!("policy.hidden{index}.{part}")));
            Some(Layer { range: weight?.range.start..bias?.range.end, units: bias?.range.len() })
        };
        let is_free = model.layer_norm && model.activation == Activation::Relu;
        is_free.then(|| Self((0..).map_while(layer).collect()))
    }

    /// Scales each layer as a whole, so that the mean square of its units' lengths is 1.
    pub fn apply(&self, weights: &mut [f32]) {
        for Layer { range, units } in &self.0 {
            let layer = &mut weights[range.clone()];
            let squares: f32 = layer.chunks(*units).map(sum_of_squares).sum();
            let factor = (*units as f32 / squares.max(f32::MIN_POSITIVE)).sqrt();
            layer.iter_mut().for_each(|weight| *weight *= factor);
        }
    }
}

fn sum_of_squares(values: &[f32]) -> f32 {
    values.iter().map(|x| x * x).sum()
}
