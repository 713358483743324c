//! The CNN and the LSTM under PPO's loss.

use rand::RngExt;

use super::cases::Case;
use super::{ActorCritic, backends};
use crate::algorithm::ppo::loss::Objective;
use crate::algorithm::ppo::rollout::Rollout;
use crate::config::Config;
use crate::env::{ActionSpace, ObservationSpace, Observations, Spec};
use crate::math::random::{Purpose, stream};
use crate::nn::reference::Trial;
use crate::nn::tests::assert_close;
use crate::policy::Model;

const ENVS: usize = 2;
const STEPS: usize = 5;
const SAMPLES: usize = STEPS * ENVS;
const OBJECTIVE: Objective = Objective {
    clip: 0.5,
    value_clip: None,
    value_coef: 1.0,
    entropy_coef: 0.0,
    kl_coef: 0.0,
    advantage_mean: 0.0,
    advantage_scale: 1.0,
};

fn cases() -> [Case; 5] {
    let image = |channels, channels_first| ObservationSpace::Image {
        height: 45,
        width: 37,
        channels,
        channels_first,
    };
    let table = [
        ("{hidden: [6], lstm: 5}", ObservationSpace::Vector(3), 1),
        ("{hidden: [6], lstm: 3, shared: true}", ObservationSpace::Vector(2), 2),
        (
            "{hidden: [4], shared: true, cnn: {layers: [[5, 8, 4], [3, 4, 2]], features: 9}}",
            image(2, false),
            2,
        ),
        ("{hidden: [4], cnn: {layers: [[4, 9, 7]], features: 6}}", image(1, false), 1),
        (
            "{hidden: [4], shared: true, lstm: 2, cnn: {layers: [[3, 8, 8]], features: 5}}",
            image(2, true),
            2,
        ),
    ];
    table.map(|(keys, observation, context)| {
        let name = format!("{{model: {keys}, env: {{context: {context}}}}}");
        let config = Config::from_yaml(&name).unwrap();
        let model =
            Model::actor_critic(&config, &Spec::new(observation, ActionSpace::Discrete(3), false));
        let weights = Trial::new(&model.architecture, ENVS, 1, 0).weights;
        Case { name, config, model, weights, objective: OBJECTIVE, envs: ENVS, steps: STEPS }
    })
}

/// Each backend, when it has played and loaded the trial, whose last step gives the
/// bootstrap rows; the rollout; and its logits.
fn collect(case: &Case, trial: &Trial) -> Vec<(Box<dyn ActorCritic>, Rollout, Vec<f32>)> {
    let step = |step: usize| {
        let (mut seen, size) = (
            Observations::zeros(case.model.spec.observation, 0),
            ENVS * trial.architecture.inputs(),
        );
        seen.extend(&trial.inputs, step * size..(step + 1) * size);
        seen
    };
    let on = |mut backend: Box<dyn ActorCritic>| {
        let (mut rollout, mut logits) =
            (Rollout::new(case.model.spec.observation, ENVS), vec![0.0f32; SAMPLES * 3]);
        backend.network().set_weights(&case.weights).unwrap();
        // Leaves a recurrent state behind, which the first step must clear.
        backend.begin_rollout();
        backend.act(&step(STEPS), &[true; ENVS], &mut [0.0; ENVS * 3]).unwrap();
        backend.begin_rollout();
        for (index, (starts, logits)) in
            trial.starts.chunks(ENVS).zip(logits.chunks_mut(ENVS * 3)).enumerate()
        {
            backend.act(&step(index), starts, logits).unwrap();
            rollout.observations.extend(&step(index), 0..step(index).len());
            rollout.starts.extend(starts);
        }
        let log_prob = |row: &[f32]| row[0] - row.iter().map(|z| z.exp()).sum::<f32>().ln();
        rollout.log_probs = logits.chunks(3).map(log_prob).collect();
        (rollout.actions, rollout.returns) = (vec![0.0; SAMPLES], vec![0.0; SAMPLES]);
        rollout.advantages = vec![1.0; SAMPLES];
        (rollout.bootstraps, rollout.bootstrap_observations) = (vec![8, 9], step(STEPS));
        rollout.order = vec![1, 3, 5, 7, 9, 0, 2, 4, 6, 8];
        backend.load(&mut rollout).and_then(|()| backend.begin_epoch(&rollout)).unwrap();
        (backend, rollout, logits)
    };
    backends(case).into_iter().map(on).collect()
}

#[test]
fn outputs_values_and_gradients_match_the_naive_network() {
    for case in &cases() {
        let (trial, naive) =
            (Trial::new(&case.model.architecture, ENVS, STEPS + 1, 0), case.reference());
        let (distributions, values): (Vec<_>, Vec<_>) =
            naive.play(&trial.inputs, &trial.starts, ENVS).into_iter().unzip();
        for (mut backend, rollout, logits) in collect(case, &trial) {
            assert_close(&logits, &distributions[..SAMPLES].concat(), &case.name);
            assert_close(
                &[&rollout.values[..], &rollout.bootstrap_values].concat(),
                &values,
                &case.name,
            );

            // A finite difference for each tensor, along a random direction.
            backend.differentiate(&rollout, 0..SAMPLES, &OBJECTIVE).unwrap();
            let (gradient, mut random) =
                (backend.network().gradient().unwrap(), stream(2, 0, Purpose::Weights));
            let loss = naive.loss(&rollout, &rollout.order, &OBJECTIVE).0;
            for tensor in case.model.architecture.tensors() {
                let (mut moved, mut slope) = (case.reference(), 0.0);
                for index in tensor.range.clone() {
                    let direction = random.random_range(-1.0..1.0);
                    moved.network.weights[index] += 1e-9 * direction;
                    slope += f64::from(gradient[index]) * direction;
                }
                let difference = (moved.loss(&rollout, &rollout.order, &OBJECTIVE).0 - loss) / 1e-9;
                let close = (slope - difference).abs() < 1e-4 * (1.0 + difference.abs());
                assert!(close, "{} of {}: {slope}, not {difference}", tensor.name, case.name);
            }
        }
    }
}

#[test]
fn any_cut_of_the_sequences_repeats_what_was_computed_while_acting() {
    for case in &cases()[..2] {
        let trial = Trial::new(&case.model.architecture, ENVS, STEPS + 1, 0);
        for (mut backend, mut rollout, _) in collect(case, &trial) {
            rollout.order = vec![4, 6, 8, 1, 3, 0, 2, 5, 7, 9];
            rollout.returns = rollout.values.clone();
            backend.begin_epoch(&rollout).unwrap();
            for minibatch in [0..4, 4..10] {
                backend.differentiate(&rollout, minibatch, &OBJECTIVE).unwrap();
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
fn more_sequences_than_go_abreast_give_the_sum_of_their_gradients() {
    let (envs, steps) = (50, 8);
    let case = Case { envs, steps, ..cases().into_iter().next().unwrap() };
    for mut backend in backends(&case) {
        let (mut rollout, _) = case.collect(&mut *backend);
        case.begin_epoch(&mut *backend, &mut rollout);
        rollout.order =
            (0..envs).flat_map(|env| (0..steps).map(move |t| (t * envs + env) as u32)).collect();
        backend.begin_epoch(&rollout).unwrap();
        let mut gradient = |minibatch| {
            backend.differentiate(&rollout, minibatch, &OBJECTIVE).unwrap();
            backend.network().gradient().unwrap()
        };
        let mut sum = vec![0.0; case.weights.len()];
        for own in (0..envs).map(|env| gradient(env * steps..(env + 1) * steps)) {
            sum.iter_mut().zip(own).for_each(|(sum, own)| *sum += f64::from(own) / envs as f64);
        }
        assert_close(&gradient(0..envs * steps), &sum, &case.name);
    }
}
