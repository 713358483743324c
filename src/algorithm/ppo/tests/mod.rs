//! PPO's loss on every backend, with a naive f64 version and finite differences as its answers.

pub mod cases;
pub mod reference;
mod sequences;

use super::epochs::{Minibatch, Minibatches};
use super::learn::Learner;
use super::loss::Losses;
use crate::algorithm::tests::allocations;
use crate::nn::tests::{assert_close, placements};
use cases::{ADVANTAGES, Case, cases};

/// Gives the gradient of the loss of these samples.
fn differentiate(learner: &mut Learner, samples: &[u32]) -> Vec<f32> {
    // The second of two minibatches, since the first would deal them anew.
    learner.rollout.order = samples.repeat(2);
    learner.differentiate(Minibatch { index: 1, count: 2, advantages: ADVANTAGES }).unwrap();
    learner.runner.executor.gradient(0).unwrap()
}

#[test]
fn outputs_and_values_match_the_naive_network() {
    for case in cases().into_iter().chain(sequences::cases()) {
        for mut learner in case.learners() {
            let (parameters, rollout) = (case.collect(&mut learner), &learner.rollout);
            let (distributions, values): (Vec<_>, Vec<_>) =
                case.reference().play(rollout).into_iter().unzip();
            assert_close(&parameters, &distributions[..rollout.samples()].concat(), &case.name);
            assert_close(
                &[&rollout.values[..], &rollout.bootstrap_values].concat(),
                &values,
                &case.name,
            );
            assert_eq!(learner.runner.executor.weights(0).unwrap(), case.weights);
        }
    }
}

#[test]
fn losses_match_their_definition_and_gradients_finite_differences() {
    for case in cases() {
        let mut answers = None;
        for mut learner in case.learners() {
            case.collect(&mut learner);
            case.begin_epoch(&mut learner);
            // A first minibatch of another size must leave nothing behind.
            let order = learner.rollout.order.clone();
            differentiate(&mut learner, &order);
            learner.losses().unwrap();
            let samples = &order[order.len() / 8..];
            let gradient = differentiate(&mut learner, samples);

            let (losses, differences) = answers.get_or_insert_with(|| {
                let mut reference = case.reference();
                let losses = reference.loss(&learner.rollout, samples).1;
                let difference = |index: usize| {
                    let [above, below, _] = [1e-7, -1e-7, 0.0].map(|nudge| {
                        reference.weights[index] = f64::from(case.weights[index]) + nudge;
                        if nudge == 0.0 { 0.0 } else { reference.loss(&learner.rollout, samples).0 }
                    });
                    (above - below) / 2e-7
                };
                (losses, (0..case.weights.len()).map(difference).collect::<Vec<_>>())
            });
            let means = |losses: &Losses| losses.sums.map(|sum| sum / losses.samples as f64);
            assert_close(
                &means(&learner.losses().unwrap()).map(|mean| mean as f32),
                &means(losses),
                &case.name,
            );
            assert_close(&gradient, differences, &case.name);
        }
    }
}

/// Two epochs of three minibatches.
fn learn(learner: &mut Learner) {
    for index in [0, 1, 2, 0, 1, 2] {
        learner.differentiate(Minibatch { index, count: 3, advantages: ADVANTAGES }).unwrap();
        learner.step(1e-3).unwrap();
    }
}

#[test]
fn learning_allocates_nothing() {
    for case in cases().into_iter().skip(1).chain(sequences::cases()) {
        let mut learner = case.learner(placements()[0]);
        case.collect(&mut learner);
        let shuffle = learner.shuffle.clone();
        learn(&mut learner);
        learner.shuffle = shuffle;
        assert_eq!(allocations::during(|| learn(&mut learner)), 0, "{}", case.name);
    }
}

#[cfg(feature = "torch")]
#[test]
fn under_torch_learning_uploads_only_indices_and_reads_nothing_back() {
    use crate::nn::torch::transfer::{TRANSFERS, Transfers};

    for case in cases().into_iter().skip(1).chain(sequences::cases()) {
        let mut learner = case.learner(placements()[1]);
        case.collect(&mut learner);
        TRANSFERS.take();
        learn(&mut learner);
        assert_eq!(TRANSFERS.take(), Transfers { uploads: 6, downloads: 0 }, "{}", case.name);
    }
}
