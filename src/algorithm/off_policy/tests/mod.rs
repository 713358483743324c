//! One update of each algorithm, held to its textbook losses: by finite differences here, and by
//! PyTorch's autograd in `autograd.rs`.

#[cfg(feature = "torch")]
mod autograd;
mod case;
mod costs;
mod returns;

use rand::RngExt;
use rand_distr::StandardNormal;

use self::case::*;
use super::method::{exploration_rates, method};
use super::scales::Scales;
use super::updater::Updater;
use super::*;
use crate::config::PolicyQ;
use crate::env::{ActionSpace, ObservationSpace, Observations, Spec};
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::graph::Network;
use crate::nn::reference::widened;
use crate::nn::tests::placements;
use crate::nn::{Adam, Placement};
use crate::replay::Minibatch;

/// Atoms go through a narrow head, a matrix with padding, or one without.
const ATOMS: [usize; 3] = [20, 35, 48];

fn sac_cases(atoms: usize) -> impl Iterator<Item = Case> {
    let keys = match atoms {
        1 | 20 => "alpha: 0.3, tau: 0.25, target_entropy: -2, policy_q: min",
        _ => "alpha: 0.3, tau: 0.25, target_entropy: -2",
    };
    Case::all("sac", keys, atoms)
}

fn td3_cases(atoms: usize) -> impl Iterator<Item = Case> {
    Case::all(
        "td3",
        "tau: 0.25, target_noise: 0.5, noise_clip: 0.6, preactivation_penalty: 0.8",
        atoms,
    )
}

fn dqn_cases() -> impl Iterator<Item = Case> {
    let variants = [
        "tau: 0.25",
        "tau: 0.25, target_every: 2, double: true",
        "tau: 1, target_every: 2, munchausen: 0",
        "target_every: 3, dueling: false, munchausen: 0.5",
    ];
    variants.into_iter().flat_map(|keys| Case::all("dqn", keys, 1))
}

#[test]
fn sac_goes_down_its_losses() {
    for case in sac_cases(1).chain(ATOMS.into_iter().flat_map(sac_cases)) {
        // An action, and the logarithm of its density.
        let draw = |weights: &[f64], observation: &[f64], noise: [f64; SIZE]| {
            let (outputs, mut density) = (case.outputs(weights, observation), 1.0);
            let action = [0, 1].map(|at| {
                let deviation = 2.0 / (1.0 + (-outputs[SIZE + at]).exp());
                let action = (outputs[at] + deviation * noise[at]).tanh();
                let normal = (-noise[at].powi(2) / 2.0).exp() / std::f64::consts::TAU.sqrt();
                density *= normal / deviation / (1.0 - action * action);
                action
            });
            (action, density.ln())
        };
        let policy = &case.before.learnt[0];
        case.assert_critics_learn(&case.targets(|row| {
            let [_, next] = case.observations(row);
            let (action, log_prob) = draw(policy, &next, case.noise[0][row]);
            case.least_q(&case.before.targets, &next, &action) - ALPHA * log_prob
        }));
        let loss = |weights: &[f64]| {
            case.mean(|row| {
                let [observation, _] = case.observations(row);
                let (action, log_prob) = draw(weights, &observation, case.noise[1][row]);
                let q = match case.config.sac.policy_q {
                    PolicyQ::First => case.q(&case.after.learnt[1], &observation, &action),
                    PolicyQ::Min => case.least_q(&case.after.learnt[1..], &observation, &action),
                };
                ALPHA * log_prob - q
            })
        };
        case.assert_descends(0, loss);
        case.assert_reports("policy_loss", loss(policy));
        case.assert_targets_follow(TAU);

        let entropy =
            -case.mean(|row| draw(policy, &case.observations(row)[0], case.noise[1][row]).1);
        case.assert_reports("entropy", entropy);
        assert!(entropy > -2.0 * SIZE as f64);
        assert_close(&[(f64::from(case.temperature) / ALPHA).ln()], &[-f64::from(LR)]);
    }
}

#[test]
fn td3_goes_down_its_losses() {
    for case in td3_cases(1).chain(td3_cases(ATOMS[0])) {
        case.assert_critics_learn(&case.targets(|row| {
            let [_, next] = case.observations(row);
            let means = case.outputs(&case.before.targets[0], &next);
            let noisy =
                |at: usize| means[at].tanh() + (0.5 * case.noise[0][row][at]).clamp(-0.6, 0.6);
            let action = [0, 1].map(|at| noisy(at).clamp(-1.0, 1.0));
            case.least_q(&case.before.targets[1..], &next, &action)
        }));
        case.assert_descends(0, |weights| {
            case.mean(|row| {
                let [observation, _] = case.observations(row);
                let outputs = case.outputs(weights, &observation);
                let action = [0, 1].map(|at| outputs[at].tanh());
                // An eighth of the learning rate is left, and so half of the penalty.
                let penalty = 0.4 * (outputs[0].powi(2) + outputs[1].powi(2)) / 2.0;
                penalty - case.q(&case.after.learnt[1], &observation, &action)
            })
        });
        case.assert_targets_follow(TAU);
    }
}

#[test]
fn dqn_goes_down_its_loss() {
    for case in dqn_cases() {
        let values = |weights: &[f64], observation: &[f64]| -> Vec<f64> {
            let outputs = case.outputs(weights, observation);
            let (advantages, value) = outputs.split_at(CHOICES);
            let shift = value
                .first()
                .map_or(0.0, |value| value - advantages.iter().sum::<f64>() / CHOICES as f64);
            advantages
                .iter()
                .map(|advantage| advantage + shift + f64::from(SCALES.origin))
                .collect()
        };
        let (online, target) = (&case.before.learnt[0], &case.before.targets[0]);
        let mut targets = case.targets(|row| {
            let [_, next] = case.observations(row);
            let ranking = values(if case.config.dqn.double { online } else { target }, &next);
            let allowed =
                (0..CHOICES).filter(|action| case.batch.next_masks[row * CHOICES + action]);
            values(target, &next)
                [allowed.max_by(|&a, &b| ranking[a].total_cmp(&ranking[b])).unwrap()]
        });
        let plain_q = case.mean(|row| {
            values(online, &case.observations(row)[0])[case.batch.actions[row] as usize]
        });
        let mut penalties = 0.0;
        for (row, target) in targets.iter_mut().enumerate() {
            let q = values(online, &case.observations(row)[0]);
            let allowed = (0..CHOICES).filter(|action| case.batch.masks[row * CHOICES + action]);
            let best = allowed.map(|action| q[action]).fold(f64::MIN, f64::max);
            let gap = best - q[case.batch.actions[row] as usize];
            let penalty = case.config.dqn.munchausen * gap.min(3.0);
            (*target, penalties) = (*target - penalty, penalties + penalty);
        }
        case.assert_reports("q_mean", plain_q + penalties / targets.len() as f64);
        let error = |weights: &[f64], row: usize| {
            (values(weights, &case.observations(row)[0])[case.batch.actions[row] as usize]
                - targets[row])
                .abs()
        };
        let loss = |weights: &[f64]| {
            case.mean(|row| f64::from(case.batch.weights[row]) * error(weights, row).powi(2) / 2.0)
        };
        case.assert_descends(0, loss);
        case.assert_reports("q_loss", loss(online));
        assert_close(
            &widened(&case.errors),
            &(0..targets.len()).map(|row| error(online, row)).collect::<Vec<_>>(),
        );
        case.assert_targets_follow(match (case.config.dqn.target_every, case.config.dqn.tau) {
            (1, _) => TAU,
            (2, TAU) => 2.0 * TAU,
            (2, _) => 1.0,
            _ => 0.0,
        });
    }
}

#[test]
fn dqns_hidden_layers_go_back_to_unit_length_and_give_what_they_gave() {
    let spec = Spec::new(ObservationSpace::Vector(NUMBERS), ActionSpace::Discrete(CHOICES), true);
    let after_an_update = |keys: &str, number: u64, placement| {
        let config = Config::from_yaml(&format!("{{algorithm: dqn, {keys}}}")).unwrap();
        let model = (method(&config).model)(&config, &spec, &Default::default());
        let mut updater = Updater::new(&config, &model, placement).unwrap();
        let mut random = stream(5, 0, Purpose::Shuffle);
        let weights = (0..model.network.parameters()).map(|_| random.random_range(-0.8..0.8));
        updater.set_weights(0, &Vec::from_iter(weights)).unwrap();
        updater.batch = made_up_batch(7, true, &mut random);
        updater.upload(SCALES, &mut random).unwrap();
        updater.update(number, &Adam { lr: 0.0, epsilon: 1e-8, max_grad_norm: None }).unwrap();
        let before = widened(updater.take_results(|_, _, _| {}).unwrap());
        assert_close(&widened(updater.td_errors().unwrap()), &before);
        let weights = updater.executor.weights(0).unwrap();
        let layers = model.network.tensors.chunks(2).filter(|pair| pair[0].name.contains("hidden"));
        Vec::from_iter(layers.map(|pair| {
            let layer = &weights[pair[0].range.start..pair[1].range.end];
            layer.iter().map(|&x| f64::from(x * x)).sum::<f64>() / pair[1].range.len() as f64
        }))
    };
    for placement in placements() {
        assert_close(&after_an_update("", 64, placement), &[1.0, 1.0]);
        let untouched = after_an_update("", 63, placement);
        assert!(untouched[1] > 20.0);
        assert_eq!(after_an_update("dqn: {unit_weights: false}", 64, placement), untouched);
        assert_eq!(after_an_update("model: {activation: tanh}", 64, placement), untouched);
    }
}

#[test]
fn exploration_is_annealed_or_on_a_ladder_over_all_environments() {
    let of = |text: &str, step, first| {
        let config =
            Config::from_yaml(&format!("{{steps: 6000, workers: {{count: 3, envs: 1}}, {text}}}"));
        exploration_rates(&config.unwrap(), step, first).collect::<Vec<_>>()
    };
    assert_close(
        &of("algorithm: dqn, dqn: {exploration: ladder}", 0, 0),
        &[0.4, 0.016_190_9, 0.000_655_36],
    );
    assert_close(&of("algorithm: td3, td3: {exploration: ladder}", 0, 1), &[0.1, 0.025]);
    let annealed = [0, 300, 600, 5000]
        .map(|step| of("algorithm: dqn, dqn: {epsilon: 0.2, anneal: 0.1}", step, 2)[0]);
    assert_close(&annealed, &[1.0, 0.6, 0.2, 0.2]);
}
