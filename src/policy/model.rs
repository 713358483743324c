//! A policy without its numbers, and the layers that the `model` keys stand for.

use std::f32::consts::SQRT_2;

use super::{ActionRule, Deviation, Visible};
use crate::config::{Activation, CnnConfig, Config, ModelConfig, PLAIN_PIXELS, StdKind};
use crate::env::{ActionSpace, Spec};
use crate::math::distribution::Distribution;
use crate::nn::{Architecture, Operation};

#[derive(Clone, Debug)]
pub(crate) struct Model {
    /// Its first head is the policy's. Any others are its algorithm's own.
    pub architecture: Architecture,
    pub spec: Spec,
    pub rule: ActionRule,
}

impl Model {
    /// A policy head and a value head, on a trunk each or on one; then any free log deviations.
    /// It is also the model of every checkpoint that does not describe its own.
    pub fn actor_critic(Config { model, env, normalize, .. }: &Config, spec: &Spec) -> Self {
        let mut layers = Architecture::new(spec, env.context);
        let (name, visible) = (
            if model.shared { "shared" } else { "policy" },
            Visible::of_policy(&layers, spec, model),
        );
        let mut tops = vec![add_trunk(&mut layers, name, model, visible, SQRT_2)];
        if !model.shared {
            let visible = Visible::whole(&layers);
            tops.push(add_trunk(&mut layers, "value", &model.of_critic(), visible, SQRT_2));
        }
        let (width, deviation) = match (spec.action.distribution(), model.std) {
            (Distribution::Gaussian(size), StdKind::Free) => {
                (size, Deviation::Log { column: size + 1 })
            }
            (Distribution::Gaussian(size), StdKind::State) => {
                (2 * size, Deviation::Sigmoid { log_max: (2.0 * model.init_std).ln() })
            }
            (choices, _) => (choices.outputs(), Deviation::None),
        };
        layers.push("policy.head", tops[0], Operation::Head { width, shared: false }, 0.01);
        let value = Operation::Head { width: 1, shared: model.shared };
        let gain = 1.0 / model.value_scale.max(1.0) as f32;
        layers.push("value.head", tops[tops.len() - 1], value, gain);
        if let Deviation::Log { .. } = deviation {
            layers.push(
                "policy.log_std",
                None,
                Operation::Constant { width },
                model.init_std.ln() as f32,
            );
        }
        let (mut squash, mut units) = (squash(&spec.action, model.squash), vec![]);
        if normalize.actions {
            units = self::units(&spec.action);
            squash.iter_mut().flatten().for_each(|bounds| *bounds = (0.0, 1.0));
        }
        let rule = ActionRule { squash, deviation, units };
        Self { architecture: layers, spec: spec.clone(), rule }
    }
}

/// Returns the last of its layers.
fn add_cnn(layers: &mut Architecture, name: &str, cnn: &CnnConfig, image: usize) -> usize {
    let mut top = None;
    layers.pixels = cnn.fixed_pixels().unwrap_or(PLAIN_PIXELS);
    for (index, [filters, kernel, stride]) in cnn.convolutions().enumerate() {
        let convolution = Operation::Convolution { filters, kernel, stride, image };
        top = layers.push(&format!("{name}.conv{index}"), top, convolution, SQRT_2);
    }
    let features = Operation::Dense { width: cnn.features, activation: Activation::Relu };
    layers.push(&format!("{name}.features"), top, features, SQRT_2).expect("it is a source")
}

/// A CNN for each image in `visible`, beside its numbers; then the hidden layers, then the LSTM. Returns
/// the last of them. `gain` is that of the hidden layers' initial weights.
pub(crate) fn add_trunk(
    layers: &mut Architecture,
    trunk: &str,
    model: &ModelConfig,
    Visible { images, numbers }: Visible,
    gain: f32,
) -> Option<usize> {
    let is_alone = layers.images.len() == 1;
    let name = |image| if is_alone { trunk.into() } else { format!("{trunk}.image{image}") };
    let tops: Vec<usize> =
        images.into_iter().map(|image| add_cnn(layers, &name(image), &model.cnn, image)).collect();
    let mut top = match (&tops[..], &numbers[..]) {
        ([], [all]) if all.len() == layers.numbers() => None,
        (&[top], []) => Some(top),
        _ => layers.push(&format!("{trunk}.inputs"), None, Operation::Join { tops, numbers }, 0.0),
    };
    let mut add = |name: &str, operation, scale| {
        top = layers.push(&format!("{trunk}.{name}"), top, operation, scale);
    };
    for (index, &width) in model.hidden.iter().enumerate() {
        add(
            &format!("hidden{index}"),
            Operation::Dense { width, activation: model.activation },
            gain,
        );
        if model.layer_norm {
            add(&format!("norm{index}"), Operation::Norm, 1.0);
        }
    }
    if model.lstm > 0 {
        add("lstm", Operation::Lstm { units: model.lstm }, 1.0);
    }
    top
}

/// A dimension with an infinite bound is never squashed.
pub(crate) fn squash(space: &ActionSpace, wanted: bool) -> Vec<Option<(f32, f32)>> {
    let ActionSpace::Continuous { low, high } = space else { return vec![] };
    let squash = |(&low, &high): (&f32, &f32)| {
        // Gymnasium users also write the largest float for "no bound".
        let bounded = low > f32::MIN && high < f32::MAX;
        (wanted && bounded).then(|| (low / 2.0 + high / 2.0, high / 2.0 - low / 2.0))
    };
    low.iter().zip(high).map(squash).collect()
}

/// Those in which each dimension's bounds are -1 and 1. A lone bound is at 0, and says nothing of the scale.
fn units(space: &ActionSpace) -> Vec<(f32, f32)> {
    let ActionSpace::Continuous { low, high } = space else { return vec![] };
    let lone = |(&low, &high): (&f32, &f32)| {
        ([low, high].into_iter().find(|bound| bound.abs() < f32::MAX).unwrap_or(0.0), 1.0)
    };
    let each = squash(space, true).into_iter().zip(low.iter().zip(high).map(lone));
    each.map(|(both, lone)| both.unwrap_or(lone)).collect()
}
