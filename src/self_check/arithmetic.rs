//! A forward pass, its gradients and an Adam step, against answers that the CPU works out.

use super::{Check, Family, Subject, relative_error};
use crate::config::Device;
use crate::env::{ActionSpace, ObservationSpace, Spec};
use crate::math::random::{Purpose, stream};
use crate::nn::reference::{Answers, Trial, widened};
use crate::nn::{self, Adam, Architecture, Placement};
use crate::{Config, Result, policy};

const ADAM: Adam = Adam { lr: 0.01, epsilon: 1e-5, max_grad_norm: None };
const ENVS: usize = 2;
const STEPS: usize = 5;

pub(super) fn checks(subject: Subject) -> Vec<Check> {
    let errors = architecture(subject.family).and_then(|network| errors(subject, &network));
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
fn limits(Subject { family, device, .. }: Subject) -> [f64; 3] {
    match (device, family) {
        (Device::Cpu, _) => [1e-4, 1e-3, 1e-3],
        (_, Family::Cnn) => [1e-2, 0.15, 1e-3],
        _ => [1e-2, 1e-2, 1e-3],
    }
}

fn architecture(family: Family) -> Result<Architecture> {
    let image =
        ObservationSpace::Image { height: 45, width: 37, channels: 4, channels_first: true };
    let (keys, observation) = match family {
        Family::Mlp => {
            ("model: {hidden: [70, 33], layer_norm: true}", ObservationSpace::Vector(19))
        }
        Family::Cnn => ("model: {hidden: [16], shared: true}", image),
        Family::Lstm => ("model: {hidden: [24], lstm: 16}", ObservationSpace::Vector(5)),
    };
    let spec = Spec::new(observation, ActionSpace::symmetric(3, 1.0), false);
    Ok(policy::Model::actor_critic(&Config::from_yaml(keys)?, &spec).architecture)
}

fn errors(subject: Subject, architecture: &Architecture) -> Result<[f64; 3]> {
    let trial = Trial::new(architecture, ENVS, STEPS, 0);
    let (Answers { outputs, gradient }, stepped) = run(subject, &trial)?;
    let gradient_error = if subject.device == Device::Cpu {
        let mut random = stream(0, 0, Purpose::Weights);
        worst(trial.parts().into_iter().map(|part| trial.slope_error(&gradient, part, &mut random)))
    } else {
        distance(
            &trial,
            &gradient,
            &run(Subject { device: Device::Cpu, ..subject }, &trial)?.0.gradient,
        )
    };
    // Adam's first step is the same size whatever the gradient's, but for epsilon.
    let step = |&g: &f32| f64::from(-ADAM.lr * g / (g.abs() + ADAM.epsilon));
    let steps: Vec<f64> = gradient[..stepped.len()].iter().map(step).collect();
    let changes: Vec<f32> =
        stepped.iter().zip(&trial.weights).map(|(new, old)| new - old).collect();
    let right = trial.outputs(0, &[]).concat();
    Ok([relative_error(&outputs, &right), gradient_error, relative_error(&changes, &steps)])
}

/// Also gives the weights after one step.
fn run(Subject { backend, device, .. }: Subject, trial: &Trial) -> Result<(Answers, Vec<f32>)> {
    let placement = Placement::new(backend, device, ENVS);
    let mut network = nn::open(trial.architecture, placement)?;
    network.set_weights(&trial.weights)?;
    let answers = trial.run(&mut *network)?;
    network.step(&ADAM)?;
    Ok((answers, network.weights()?))
}

/// Of two gradients, in the tensor where it is the largest.
fn distance(trial: &Trial, got: &[f32], expected: &[f32]) -> f64 {
    let parts = trial.parts().into_iter();
    worst(parts.map(|part| relative_error(&got[part.clone()], &widened(&expected[part]))))
}

/// A NaN is the worst of all.
fn worst(errors: impl Iterator<Item = f64>) -> f64 {
    errors.map(f64::abs).max_by(f64::total_cmp).unwrap_or(f64::NAN)
}

#[cfg(all(test, feature = "torch"))]
mod tests {
    use super::*;
    use crate::nn::Backend;

    #[test]
    fn a_gpus_limits_allow_tf32_but_not_much_worse() {
        nn::survey_torch();
        for family in [Family::Mlp, Family::Cnn, Family::Lstm] {
            let subject = Subject { family, backend: Backend::Torch, device: Device::Cpu };
            let [outputs, gradients, _] = limits(Subject { device: Device::Cuda(0), ..subject });
            let architecture = architecture(family).unwrap();
            let mut trial = Trial::new(&architecture, ENVS, STEPS, 0);
            let (exact, weights) = (run(subject, &trial).unwrap().0, trial.weights.clone());
            // TF32 keeps ten bits of both factors, which is less harm than nine bits of one.
            for (bits, passes) in [(9, true), (2, false)] {
                let round = |w: &f32| {
                    f32::from_bits((w.to_bits() + (1 << (22 - bits))) & !0 << (23 - bits))
                };
                trial.weights = weights.iter().map(round).collect();
                let rough = run(subject, &trial).unwrap().0;
                let errors = [
                    relative_error(&rough.outputs, &widened(&exact.outputs)),
                    distance(&trial, &rough.gradient, &exact.gradient),
                ];
                assert_eq!([errors[0] < outputs, errors[1] < gradients], [passes; 2], "{errors:?}");
            }
        }
    }
}
