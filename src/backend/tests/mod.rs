//! One suite for every backend, with a naive f64 network and finite differences as its answers.

mod cases;
mod reference;

use super::{ADAM_BETAS, ADAM_EPSILON, Backend};
use cases::{Case, cases};
use reference::Reference;

/// Every backend that can run here, fresh.
fn backends(case: &Case) -> Vec<Box<dyn Backend>> {
    let native = super::native::tests::backends(&case.architecture).into_iter();
    #[cfg(feature = "torch")]
    let native = native.chain(super::torch::tests::backends(&case.architecture, case.envs));
    native.collect()
}

fn reference(case: &Case) -> Reference<'_> {
    Reference {
        architecture: &case.architecture,
        weights: case.weights.iter().map(|&w| w.into()).collect(),
    }
}

#[track_caller]
fn assert_close(case: &Case, got: &[f32], expected: &[f64]) {
    assert_eq!(got.len(), expected.len(), "{}", case.name);
    for (index, (&got, expected)) in got.iter().zip(expected).enumerate() {
        let close = (f64::from(got) - expected).abs() <= 2e-5 * (1.0 + expected.abs());
        assert!(close, "{}: entry {index} is {got}, not {expected}", case.name);
    }
}

#[test]
fn outputs_and_values_match_the_naive_network() {
    for case in cases() {
        let (reference, inputs) = (reference(&case), case.architecture.inputs());
        for mut backend in backends(&case) {
            let (rollout, outputs) = case.collect(&mut *backend);
            let seen = rollout.observations.floats().chunks(inputs);
            assert_close(
                &case,
                &outputs,
                &seen.flat_map(|row| reference.policy(row)).collect::<Vec<_>>(),
            );
            for (seen, values) in [
                (rollout.observations, rollout.values),
                (rollout.bootstrap_observations, rollout.bootstrap_values),
            ] {
                let expected: Vec<f64> =
                    seen.floats().chunks(inputs).map(|row| reference.value(row)).collect();
                assert_close(&case, &values, &expected);
            }
            assert_eq!(backend.weights().unwrap(), case.weights);
        }
    }
}

#[test]
fn losses_match_their_definition_and_gradients_finite_differences() {
    for case in cases() {
        let mut answers = None;
        for mut backend in backends(&case) {
            let (mut rollout, _) = case.collect(&mut *backend);
            case.begin_epoch(&mut *backend, &mut rollout);
            // A first minibatch of another size must leave nothing behind.
            backend.compute_gradient(&rollout, 0..rollout.samples(), &case.objective).unwrap();
            backend.take_losses().unwrap();
            let minibatch = rollout.samples() / 8..rollout.samples();
            backend.compute_gradient(&rollout, minibatch.clone(), &case.objective).unwrap();

            let (losses, differences) = answers.get_or_insert_with(|| {
                let mut reference = reference(&case);
                let loss = |reference: &Reference| {
                    reference.loss(&rollout, &rollout.order[minibatch.clone()], &case.objective)
                };
                let losses = loss(&reference).1;
                let difference = |index: usize| {
                    let [above, below, _] = [1e-7, -1e-7, 0.0].map(|nudge| {
                        reference.weights[index] = f64::from(case.weights[index]) + nudge;
                        if nudge == 0.0 { 0.0 } else { loss(&reference).0 }
                    });
                    (above - below) / 2e-7
                };
                (losses, (0..case.weights.len()).map(difference).collect::<Vec<_>>())
            });
            let got = backend.take_losses().unwrap().means().map(|(_, mean)| mean as f32);
            assert_close(&case, &got, &losses.means().map(|(_, mean)| mean));
            assert_close(&case, &backend.gradient().unwrap(), differences);
        }
    }
}

#[test]
fn steps_follow_adam_with_clipping_also_after_a_restore() {
    let (beta1, beta2) = (f64::from(ADAM_BETAS.0), f64::from(ADAM_BETAS.1));
    for case in cases() {
        for (mut backend, mut spare) in backends(&case).into_iter().zip(backends(&case)) {
            let (mut rollout, _) = case.collect(&mut *backend);
            case.begin_epoch(&mut *backend, &mut rollout);
            let mut weights = reference(&case).weights;
            let mut moments = vec![(0.0, 0.0); weights.len()];
            for (step, max_norm) in [(1, Some(0.05)), (2, None), (3, Some(1e3))] {
                backend.compute_gradient(&rollout, 0..rollout.samples(), &case.objective).unwrap();
                let gradient = backend.gradient().unwrap();
                spare.set_weights(&backend.weights().unwrap()).unwrap();
                spare.set_state(&backend.state().unwrap()).unwrap();
                spare.set_gradient(&gradient).unwrap();
                backend.step(0.01, max_norm).unwrap();
                spare.step(0.01, max_norm).unwrap();

                let norm = gradient.iter().map(|&g| f64::from(g).powi(2)).sum::<f64>().sqrt();
                let scale = max_norm.map_or(1.0, |max| (f64::from(max) / (norm + 1e-6)).min(1.0));
                for ((weight, (m, v)), &g) in weights.iter_mut().zip(&mut moments).zip(&gradient) {
                    let g = f64::from(g) * scale;
                    (*m, *v) = (beta1 * *m + (1.0 - beta1) * g, beta2 * *v + (1.0 - beta2) * g * g);
                    let (m, v) = (*m / (1.0 - beta1.powi(step)), *v / (1.0 - beta2.powi(step)));
                    *weight -= 0.01 * m / (v.sqrt() + f64::from(ADAM_EPSILON));
                }
                assert_close(&case, &backend.weights().unwrap(), &weights);
                // Equal bits also show that no gradient hides in padding, where a restore loses it.
                assert_eq!(spare.weights().unwrap(), backend.weights().unwrap(), "{}", case.name);
            }
        }
    }
}
