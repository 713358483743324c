//! A forward pass, its gradients and an Adam step, against answers that the CPU works out.

use super::{Check, Family, Subject, relative_error};
use crate::config::Device;
use crate::env::{ActionSpace, ObservationSpace, Spec};
use crate::nn::graph::{Goals, Graph, Value};
use crate::nn::reference::widened;
use crate::nn::trial::{Answers, Trial};
use crate::nn::{self, Adam, Placement};
use crate::policy::{MEMORY, Model, OBSERVATION, STARTS};
use crate::{Config, Result};

const ADAM: Adam = Adam { lr: 0.01, epsilon: 1e-5, max_grad_norm: None };
const ROWS: usize = 10;

pub(super) fn checks(subject: Subject) -> Vec<Check> {
    let Some(trial) = trial(subject.family).transpose() else { return vec![] };
    let errors = trial.and_then(|trial| errors(subject, &trial));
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

/// Its loss is a random weighted sum of the outputs, and it sums each of those over the rows.
fn trial(family: Family) -> Result<Option<Trial>> {
    let image =
        ObservationSpace::Image { height: 45, width: 37, channels: 4, channels_first: true };
    let (keys, observation) = match family {
        Family::Mlp => {
            ("model: {hidden: [70, 33], layer_norm: true}", ObservationSpace::Vector(19))
        }
        Family::Cnn => ("model: {hidden: [16], shared: true}", image),
        Family::Lstm => ("model: {hidden: [24], lstm: 16}", ObservationSpace::Vector(5)),
        Family::Sac | Family::Dqn => return Ok(None),
    };
    let spec = Spec::new(observation, ActionSpace::symmetric(3, 1.0), false);
    let model = Model::actor_critic(&Config::from_yaml(keys)?, &spec, &Default::default());
    let graph = Graph::new(model.network.frame_stack.clone());
    let (starts, memory) = (graph.input(STARTS, 1), graph.input(MEMORY, model.memory_width(true)));
    let network = model.call(&graph, graph.observation(OBSERVATION), starts, memory);
    let outputs = Value::concat(&["head", "value", "log_std"].map(|name| network.output(name)));
    let terms = outputs * graph.input(MEMORY + 1, outputs.width());
    let sums = (0..terms.width()).map(|column| terms.column(column)).collect();
    let program =
        graph.program(Goals { sums, loss: Some((terms.sum(), vec![0])), ..Goals::default() });
    Ok(Some(Trial::new(vec![model.network.clone()], program, ROWS, 0)))
}

fn errors(subject: Subject, trial: &Trial) -> Result<[f64; 3]> {
    let (Answers { results, gradients }, stepped) = run(subject, trial)?;
    // Adam's first step is the same size whatever the gradient's, but for epsilon.
    let step = |&g: &f32| f64::from(-ADAM.lr * g / (g.abs() + ADAM.epsilon));
    let steps: Vec<f64> = gradients[0].iter().map(step).collect();
    let changes: Vec<f32> =
        stepped.iter().zip(&trial.weights[0]).map(|(new, old)| new - old).collect();
    let gradient_error = match subject.device {
        Device::Cpu => {
            worst(trial.differences().iter().map(|difference| difference.error(&gradients)))
        }
        _ => distance(
            trial,
            &gradients[0],
            &run(Subject { device: Device::Cpu, ..subject }, trial)?.0.gradients[0],
        ),
    };
    Ok([
        relative_error(&results, &trial.results()),
        gradient_error,
        relative_error(&changes, &steps),
    ])
}

/// Also gives the weights after one step.
fn run(Subject { backend, device, .. }: Subject, trial: &Trial) -> Result<(Answers, Vec<f32>)> {
    let mut executor = nn::open(&[&trial.networks[0]], Placement::new(backend, device))?;
    trial.load(&mut *executor)?;
    let answers = trial.run(&mut *executor)?;
    executor.step(0, &ADAM, None)?;
    Ok((answers, executor.weights(0)?))
}

/// Of two gradients, in the tensor where it is the largest.
fn distance(trial: &Trial, got: &[f32], expected: &[f32]) -> f64 {
    worst(
        trial
            .tensors()
            .map(|(_, range)| relative_error(&got[range.clone()], &widened(&expected[range]))),
    )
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
            let mut trial = trial(family).unwrap().unwrap();
            let (exact, weights) = (run(subject, &trial).unwrap().0, trial.weights[0].clone());
            // TF32 keeps ten bits of both factors, which is less harm than nine bits of one.
            for (bits, passes) in [(9, true), (2, false)] {
                let round = |w: &f32| {
                    f32::from_bits((w.to_bits() + (1 << (22 - bits))) & !0 << (23 - bits))
                };
                trial.weights[0] = weights.iter().map(round).collect();
                let rough = run(subject, &trial).unwrap().0;
                let errors = [
                    relative_error(&rough.results, &widened(&exact.results)),
                    distance(&trial, &rough.gradients[0], &exact.gradients[0]),
                ];
                assert_eq!([errors[0] < outputs, errors[1] < gradients], [passes; 2], "{errors:?}");
            }
        }
    }
}
