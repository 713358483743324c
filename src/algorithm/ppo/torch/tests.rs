//! The CNN and the LSTM under PPO's loss. The shared suite covers all the rest.

use rand::RngExt;

use super::{ActorCritic, Objective, Observations, Rollout};
use crate::algorithm::ppo::tests::cases::Case;
use crate::config::Config;
use crate::env::{ActionSpace, ObservationSpace, Spec};
use crate::math::random::{Purpose, stream};
use crate::nn::reference::Trial;
use crate::nn::tests::{assert_close, torch_placements};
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
        ("{hidden: [4], shared: true}", image(2, false), 2),
        ("{hidden: [4]}", image(1, false), 1),
        ("{hidden: [4], shared: true, lstm: 2}", image(2, true), 2),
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

/// On each device: a backend that has played and loaded the trial, whose last step gives the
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
    let on = |placement| {
        let mut backend = super::open(&case.model, 1.0, placement).unwrap();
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
    torch_placements(ENVS).into_iter().map(on).collect()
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
