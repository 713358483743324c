//! A forward pass, its gradients and an Adam step, against answers that the CPU works out.

use rand::RngExt;

use super::{Check, Model, Subject, norm, relative_error, widened};
use crate::backend::reference::{ENVS, Naive, OBJECTIVE, collect, noisy_weights};
use crate::backend::{self, ADAM_EPSILON, Architecture, Placement, Rollout};
use crate::config::Device;
use crate::env::{ActionSpace, ObservationSpace, Spec};
use crate::math::random::{Purpose, stream};
use crate::{Config, Result};

const LR: f32 = 0.01;

/// What a device computed.
struct Answers {
    rollout: Rollout,
    rows: Vec<Vec<f64>>,
    outputs: Vec<f32>,
    gradient: Vec<f32>,
    stepped: Vec<f32>,
}

pub(super) fn checks(subject: Subject) -> Vec<Check> {
    let errors = errors(subject);
    let check = |(index, (what, limit)): (usize, (&str, f64))| {
        let outcome = errors.as_ref().map_err(ToString::to_string).and_then(|errors| {
            let text = format!("relative error {:.1e}, limit {limit:.1e}", errors[index]);
            if errors[index] <= limit { Ok(text) } else { Err(text) }
        });
        subject.check(what, outcome)
    };
    ["forward", "gradients", "adam"]
        .into_iter()
        .zip(limits(subject))
        .enumerate()
        .map(check)
        .collect()
}

/// A GPU may round a product's inputs to TF32's ten bits, and cuDNN does. That also flips the few
/// ReLUs that are close to zero, and with them their whole part of the gradient.
fn limits(Subject { model, device, .. }: Subject) -> [f64; 3] {
    match (device, model) {
        (Device::Cpu, _) => [1e-4, 1e-3, 1e-3],
        (_, Model::Cnn) => [1e-2, 0.15, 1e-3],
        _ => [1e-2, 1e-2, 1e-3],
    }
}

fn errors(subject: Subject) -> Result<[f64; 3]> {
    let image =
        ObservationSpace::Image { height: 45, width: 37, channels: 4, channels_first: true };
    let (model, observation) = match subject.model {
        Model::Mlp => ("model={hidden: [70]}", ObservationSpace::Vector(19)),
        Model::Cnn => ("model={hidden: [16], shared: true}", image),
        Model::Lstm => ("model={hidden: [24], lstm: 16}", ObservationSpace::Vector(5)),
    };
    let spec = Spec::new(observation, ActionSpace::Discrete(3), false);
    let architecture = &Architecture::new(&Config::default().with(&[model])?.model, &spec, 1);
    let weights = noisy_weights(architecture);
    let Answers { rollout, rows, outputs, gradient, stepped } =
        answers(subject, architecture, &weights)?;

    let naive = Naive { architecture, weights: widened(&weights) };
    let samples = &rows[..rollout.samples()];
    let expected = [naive.head("policy", samples).concat(), naive.head("value", samples).concat()];
    let tensors = architecture.tensors.iter().map(|tensor| tensor.range.clone());
    let gradient_errors: Vec<f64> = if subject.device == Device::Cpu {
        let (loss, mut random) =
            (naive.loss(samples, &rollout.log_probs), stream(2, 0, Purpose::Weights));
        let error = |range: std::ops::Range<usize>| {
            let (mut moved, mut slope) =
                (Naive { architecture, weights: naive.weights.clone() }, 0.0);
            for index in range.clone() {
                let direction = if random.random() { 1.0 } else { -1.0 };
                moved.weights[index] += 1e-9 * direction;
                slope += f64::from(gradient[index]) * direction;
            }
            let difference = (moved.loss(samples, &rollout.log_probs) - loss) / 1e-9;
            (slope - difference).abs() / norm(widened(&gradient[range]).into_iter())
        };
        tensors.map(error).collect()
    } else {
        let cpu = answers(Subject { device: Device::Cpu, ..subject }, architecture, &weights)?;
        tensors
            .map(|range| relative_error(&gradient[range.clone()], &widened(&cpu.gradient[range])))
            .collect()
    };
    let step = |&g: &f32| f64::from(-LR * g / (g.abs() + ADAM_EPSILON));
    let change: Vec<f32> =
        stepped.iter().zip(&weights).map(|(after, before)| after - before).collect();
    Ok([
        relative_error(&outputs, &expected.concat()),
        gradient_errors.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(f64::NAN),
        relative_error(&change, &gradient.iter().map(step).collect::<Vec<_>>()),
    ])
}

fn answers(subject: Subject, architecture: &Architecture, weights: &[f32]) -> Result<Answers> {
    let Subject { kind, device, .. } = subject;
    let placement = Placement { kind, device, envs: ENVS, beside_python: false };
    let mut backend = backend::open(architecture, placement)?;
    backend.set_weights(weights)?;
    let (rollout, rows, logits) = collect(architecture, &mut *backend)?;
    backend.compute_gradient(&rollout, 0..rollout.samples(), &OBJECTIVE)?;
    let (outputs, gradient) = ([&logits[..], &rollout.values].concat(), backend.gradient()?);
    backend.step(LR, None)?;
    Ok(Answers { rollout, rows, outputs, gradient, stepped: backend.weights()? })
}
