//! The CNN and the LSTM under PPO's loss.

use rand::RngExt;

use super::{Case, Minibatches, differentiate};
use crate::algorithm::ppo::rollout::ESTIMATED;
use crate::config::Device;
use crate::env::{ActionSpace, ObservationSpace, Spec};
use crate::math::random::{Purpose, stream};
use crate::nn::tests::assert_close;

/// Each has two environments and five steps.
pub fn cases() -> [Case; 5] {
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
        let keys = format!("{{model: {keys}, env: {{context: {context}}}}}");
        Case::new(&keys, &Spec::new(observation, ActionSpace::Discrete(3), false), (2, 5), 0)
    })
}

#[test]
fn gradients_match_the_naive_network() {
    let samples = [1, 3, 5, 7, 9, 0, 2, 4, 6, 8];
    for case in &cases() {
        for mut learner in case.learners() {
            case.collect(&mut learner);
            case.begin_epoch(&mut learner);
            // A finite difference for each tensor, along a random direction.
            let (gradient, mut random) =
                (differentiate(&mut learner, &samples), stream(2, 0, Purpose::Weights));
            let loss = case.reference().loss(&learner.rollout, &samples).0;
            for tensor in &case.model.network.tensors {
                let (mut moved, mut derivative) = (case.reference(), 0.0);
                for index in tensor.range.clone() {
                    let direction = random.random_range(-1.0..1.0);
                    moved.weights[index] += 1e-9 * direction;
                    derivative += f64::from(gradient[index]) * direction;
                }
                let difference = (moved.loss(&learner.rollout, &samples).0 - loss) / 1e-9;
                let close = (derivative - difference).abs() < 1e-4 * (1.0 + difference.abs());
                assert!(close, "{} of {}: {derivative}, not {difference}", tensor.name, case.name);
            }
        }
    }
}

#[test]
fn any_cut_of_the_sequences_repeats_what_was_computed_while_acting() {
    for case in &cases()[..2] {
        for placement in Case::placements() {
            let (mut learner, device) = (case.learner(placement), placement.device);
            case.collect(&mut learner);
            learner.rollout.returns = learner.rollout.values.clone();
            learner.runner.executor.upload(&learner.rollout.fields(), ESTIMATED).unwrap();
            differentiate(&mut learner, &[4, 6, 8, 1]);
            differentiate(&mut learner, &[3, 0, 2, 5, 7, 9]);
            let losses = learner.losses().unwrap();
            // A GPU's `exp` may be off in its last bit, which is then all of a sample's divergence.
            let most_kl = if device == Device::Cpu { 1e-10 } else { 10.0 * f32::EPSILON };
            assert!(
                losses.samples == 10 && losses.sums[1] < 1e-10 && losses.sums[3] < most_kl.into(),
                "{losses:?}"
            );
        }
    }
}

#[test]
fn more_sequences_than_go_abreast_give_the_sum_of_their_gradients() {
    let ((envs, steps), spec) =
        ((50, 8), Spec::new(ObservationSpace::Vector(3), ActionSpace::Discrete(3), false));
    let case = Case::new("model: {hidden: [6], lstm: 5}", &spec, (envs, steps), 0);
    for mut learner in case.learners() {
        case.collect(&mut learner);
        case.begin_epoch(&mut learner);
        let order = Vec::from_iter(
            (0..envs).flat_map(|env| (0..steps).map(move |t| (t * envs + env) as u32)),
        );
        let mut sum = vec![0.0; case.weights.len()];
        for gradient in order.chunks(steps).map(|sequence| differentiate(&mut learner, sequence)) {
            sum.iter_mut().zip(gradient).for_each(|(sum, g)| *sum += f64::from(g) / envs as f64);
        }
        assert_close(&differentiate(&mut learner, &order), &sum, &case.name);
    }
}
