//! The network's shape, and where each tensor lies in the flat parameter buffer.
//!
//! A trunk is: for images the Nature CNN (on pixels / 255, frames stacked as channels, oldest
//! first; ReLU throughout; flattened as channel, row, column); then each hidden layer as linear,
//! activation, layer norm; then the LSTM. Linear weights are `[inputs, outputs]`: `y = x W + b`.

use std::ops::Range;

use crate::config::{ModelConfig, StdKind};
use crate::env::{ActionSpace, ObservationSpace, Spec};
use crate::math::distribution::Distribution;

pub(crate) const LEAKY_SLOPE: f32 = 0.01;
pub(crate) const LAYER_NORM_EPSILON: f32 = 1e-5;
/// Output channels, kernel size and stride.
pub(crate) const NATURE_CNN: [(usize, usize, usize); 3] = [(32, 8, 4), (64, 4, 2), (64, 3, 1)];
pub(crate) const CNN_FEATURES: usize = 512;
/// The least height and width that leave the last convolution a pixel.
pub(crate) const MIN_IMAGE_SIDE: usize = 36;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Init {
    /// With this gain.
    Orthogonal(f32),
    Constant(f32),
}

#[derive(Clone, Debug)]
pub(crate) struct TensorInfo {
    /// Its name in checkpoints.
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Range<usize>,
    pub init: Init,
}

#[derive(Clone, Debug)]
pub(crate) struct Architecture {
    pub model: ModelConfig,
    pub spec: Spec,
    pub context: usize,
    pub distribution: Distribution,
    pub tensors: Vec<TensorInfo>,
}

impl Architecture {
    pub fn new(model: &ModelConfig, spec: &Spec, context: usize) -> Self {
        let distribution = spec.action.distribution();
        let mut this = Self {
            model: model.clone(),
            spec: spec.clone(),
            context,
            distribution,
            tensors: vec![],
        };
        let mut features = 0;
        for trunk in this.trunks() {
            features = this.add_trunk(trunk);
        }
        this.add_linear("policy.head", features, this.head_outputs(), 0.01);
        this.add_linear("value.head", features, 1, 1.0 / model.value_scale.max(1.0) as f32);
        if let (Distribution::Gaussian(size), StdKind::Free) = (&this.distribution, model.std) {
            this.add(
                "policy.log_std".into(),
                vec![*size],
                Init::Constant(model.init_std.ln() as f32),
            );
        }
        this
    }

    /// The prefix of each trunk's tensors. The policy head sits on the first, the value head on
    /// the last.
    pub fn trunks(&self) -> &'static [&'static str] {
        if self.model.shared { &["shared"] } else { &["policy", "value"] }
    }

    /// Numbers in one row of input.
    pub fn inputs(&self) -> usize {
        self.spec.observation.size() * self.context
    }

    /// The policy head gives logits, or means. With `std: state` the means are followed by as many
    /// numbers `z`, for `std = 2 init_std sigmoid(z)`.
    pub fn head_outputs(&self) -> usize {
        match (&self.distribution, self.model.std) {
            (Distribution::Gaussian(size), StdKind::Free) => *size,
            (distribution, _) => distribution.outputs(),
        }
    }

    /// For each continuous dimension, `(centre, radius)` if its mean is `centre + radius tanh(z)`.
    /// A dimension with an infinite bound is never squashed.
    pub fn squash(&self) -> Vec<Option<(f32, f32)>> {
        let ActionSpace::Continuous { low, high } = &self.spec.action else { return vec![] };
        let squash = |(&low, &high): (&f32, &f32)| {
            // Gymnasium users also write the largest float for "no bound".
            let bounded = low > f32::MIN && high < f32::MAX;
            (self.model.squash && bounded).then(|| (low / 2.0 + high / 2.0, high / 2.0 - low / 2.0))
        };
        low.iter().zip(high).map(squash).collect()
    }

    pub fn parameters(&self) -> usize {
        self.tensors.last().map_or(0, |tensor| tensor.range.end)
    }

    /// # Panics
    /// If this architecture has no such tensor.
    pub fn tensor(&self, name: &str) -> &TensorInfo {
        let found = self.tensors.iter().find(|tensor| tensor.name == name);
        found.unwrap_or_else(|| panic!("no tensor is called {name}"))
    }

    /// Whether the native backend lacks a part of this.
    pub fn needs_torch(&self) -> bool {
        self.model.lstm > 0 || self.spec.observation.is_image()
    }

    fn add(&mut self, name: String, shape: Vec<usize>, init: Init) {
        let start = self.parameters();
        let size = shape.iter().fold(1usize, |size, &side| size.saturating_mul(side));
        self.tensors.push(TensorInfo {
            name,
            shape,
            range: start..start.saturating_add(size),
            init,
        });
    }

    fn add_linear(&mut self, name: &str, inputs: usize, outputs: usize, gain: f32) {
        self.add(format!("{name}.weight"), vec![inputs, outputs], Init::Orthogonal(gain));
        self.add(format!("{name}.bias"), vec![outputs], Init::Constant(0.0));
    }

    /// Returns the trunk's output width.
    fn add_trunk(&mut self, trunk: &str) -> usize {
        let gain = std::f32::consts::SQRT_2;
        let mut features = self.inputs();
        if let ObservationSpace::Image { mut height, mut width, channels, .. } =
            self.spec.observation
        {
            let mut channels = channels * self.context;
            for (index, (outputs, kernel, stride)) in NATURE_CNN.into_iter().enumerate() {
                let shape = vec![outputs, channels, kernel, kernel];
                self.add(format!("{trunk}.conv{index}.weight"), shape, Init::Orthogonal(gain));
                self.add(format!("{trunk}.conv{index}.bias"), vec![outputs], Init::Constant(0.0));
                let shrink = |side: usize| side.saturating_sub(kernel) / stride + 1;
                (channels, height, width) = (outputs, shrink(height), shrink(width));
            }
            self.add_linear(
                &format!("{trunk}.features"),
                channels * height * width,
                CNN_FEATURES,
                gain,
            );
            features = CNN_FEATURES;
        }
        for (index, width) in self.model.hidden.clone().into_iter().enumerate() {
            self.add_linear(&format!("{trunk}.hidden{index}"), features, width, gain);
            if self.model.layer_norm {
                self.add(format!("{trunk}.norm{index}.weight"), vec![width], Init::Constant(1.0));
                self.add(format!("{trunk}.norm{index}.bias"), vec![width], Init::Constant(0.0));
            }
            features = width;
        }
        let units = self.model.lstm;
        if units > 0 {
            // The gates are in PyTorch's order: input, forget, cell, output.
            self.add_linear(&format!("{trunk}.lstm"), features, 4 * units, 1.0);
            self.add(
                format!("{trunk}.lstm.recurrent"),
                vec![units, 4 * units],
                Init::Orthogonal(1.0),
            );
            features = units;
        }
        features
    }
}
