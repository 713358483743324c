//! The CNN and the LSTM against a naive f64 network. The shared suite covers all the rest.

use rand::RngExt;

use super::{Architecture, Backend, Device, Placement};
use crate::backend::Kind;
use crate::backend::reference::{ENVS, Naive, OBJECTIVE, collect, noisy_weights, random_rows};
use crate::config::Config;
use crate::env::{ActionSpace, ObservationSpace, Spec};
use crate::math::random::{Purpose, stream};

/// The backend on the CPU and on every GPU that there is.
pub(in crate::backend) fn backends(
    architecture: &Architecture,
    envs: usize,
) -> Vec<Box<dyn Backend>> {
    let gpus = super::survey().gpus().map(|gpu| gpu.device);
    let open = |device| {
        super::open(
            architecture,
            Placement { kind: Kind::Torch, device, envs, beside_python: false },
        )
        .unwrap()
    };
    [Device::Cpu].into_iter().chain(gpus).map(open).collect()
}

fn architectures() -> Vec<Architecture> {
    let image = |channels, channels_first| ObservationSpace::Image {
        height: 45,
        width: 37,
        channels,
        channels_first,
    };
    let table = [
        ("{hidden: [6], lstm: 5}", ObservationSpace::Vector(3), 1),
        ("{hidden: [6], lstm: 3, shared: true}", ObservationSpace::Vector(2), 2),
        ("{hidden: [4], shared: true}", image(2, false), 2),
        ("{hidden: [4]}", image(1, false), 1),
        ("{hidden: [4], shared: true, lstm: 2}", image(2, true), 2),
    ];
    let architecture = |(model, observation, context)| {
        let config = Config::default().with(&[format!("model={model}")]).unwrap();
        Architecture::new(
            &config.model,
            &Spec::new(observation, ActionSpace::Discrete(3), false),
            context,
        )
    };
    table.map(architecture).into()
}

#[track_caller]
fn assert_close(got: &[f32], expected: &[f64], what: &str) {
    let close = |(&got, expected): (&f32, &f64)| {
        (f64::from(got) - expected).abs() < 1e-4 * (1.0 + expected.abs())
    };
    assert!(
        got.len() == expected.len() && got.iter().zip(expected).all(close),
        "{what}: {got:?}, not {expected:?}"
    );
}

#[test]
fn outputs_values_and_gradients_match_the_naive_network() {
    for architecture in &architectures() {
        let weights = noisy_weights(architecture);
        let naive = Naive { architecture, weights: weights.iter().map(|&w| w.into()).collect() };
        for mut backend in backends(architecture, ENVS) {
            backend.set_weights(&weights).unwrap();
            let (rollout, rows, logits) = collect(architecture, &mut *backend).unwrap();
            let samples = &rows[..rollout.samples()];
            assert_close(&logits, &naive.head("policy", samples).concat(), "logits");
            let values = [&rollout.values[..], &rollout.bootstrap_values].concat();
            assert_close(&values, &naive.head("value", &rows).concat(), "values");

            // A finite difference for each tensor, along a random direction.
            backend.compute_gradient(&rollout, 0..samples.len(), &OBJECTIVE).unwrap();
            let (gradient, mut random) =
                (backend.gradient().unwrap(), stream(2, 0, Purpose::Weights));
            let loss = naive.loss(samples, &rollout.log_probs);
            for tensor in &architecture.tensors {
                let (mut moved, mut slope) =
                    (Naive { architecture, weights: naive.weights.clone() }, 0.0);
                for index in tensor.range.clone() {
                    let direction: f32 = random.random_range(-1.0..1.0);
                    moved.weights[index] += 1e-9 * f64::from(direction);
                    slope += gradient[index] * direction;
                }
                let difference = (moved.loss(samples, &rollout.log_probs) - loss) / 1e-9;
                assert_close(&[slope], &[difference], &tensor.name);
            }
        }
    }
}

#[test]
fn any_cut_of_the_sequences_repeats_what_was_computed_while_acting() {
    for architecture in &architectures()[..2] {
        for mut backend in backends(architecture, ENVS) {
            backend.set_weights(&noisy_weights(architecture)).unwrap();
            let (mut rollout, ..) = collect(architecture, &mut *backend).unwrap();
            rollout.order = vec![4, 6, 8, 1, 3, 0, 2, 5, 7, 9];
            rollout.returns = rollout.values.clone();
            backend.begin_epoch(&rollout).unwrap();
            for minibatch in [0..4, 4..10] {
                backend.compute_gradient(&rollout, minibatch, &OBJECTIVE).unwrap();
            }
            let losses = backend.take_losses().unwrap();
            assert!(
                losses.samples == 10 && losses.value < 1e-10 && losses.kl < 1e-10,
                "{losses:?}"
            );
        }
    }
}

#[test]
fn the_recurrent_state_survives_a_restore() {
    let architecture = &architectures()[0];
    for (mut first, mut second) in
        backends(architecture, ENVS).into_iter().zip(backends(architecture, ENVS))
    {
        let seen = random_rows(architecture, &mut stream(3, 0, Purpose::Environments));
        let next = |backend: &mut dyn Backend| {
            let mut logits = [0.0; ENVS * 3];
            backend.act(&seen, &[false; ENVS], &mut logits).unwrap();
            logits
        };
        first.set_weights(&noisy_weights(architecture)).unwrap();
        second.set_weights(&noisy_weights(architecture)).unwrap();
        collect(architecture, &mut *first).unwrap();
        let forgetful = next(&mut *second);
        second.set_state(&first.state().unwrap()).unwrap();
        let expected = next(&mut *first);
        assert!(next(&mut *second) == expected && forgetful != expected);
    }
}
