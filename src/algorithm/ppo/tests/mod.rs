//! PPO's loss on every backend, with a naive f64 version and finite differences as its answers.

pub mod cases;
pub mod reference;
mod sequences;

use super::actor_critic::{ActorCritic, Build};
use crate::nn::Network;
use crate::nn::native::simd::{InstructionSet, Isa, WithIsa, on_each};
use crate::nn::tests::{assert_close, native_build};
use cases::{Case, cases};
use reference::Reference;

#[derive(Clone)]
struct Native<'a>(&'a Case);

impl WithIsa for Native<'_> {
    type Output = Box<dyn ActorCritic>;

    fn run<I: Isa>(self, isa: I) -> Self::Output {
        on_host(self.0, native_build(&self.0.model.architecture, self.0.envs).run(isa)).run(isa)
    }
}

fn on_host(case: &Case, network: Box<dyn Network>) -> Build<'_> {
    Build { model: &case.model, value_scale: case.config.model.value_scale, network }
}

/// Every backend that can run here, fresh.
fn backends(case: &Case) -> Vec<Box<dyn ActorCritic>> {
    let (architecture, best) = (&case.model.architecture, InstructionSet::available()[0]);
    let mut all = on_each(Native(case));
    let beside_python = crate::nn::native::Build {
        acting: best.gentler(),
        ..native_build(architecture, case.envs)
    };
    all.push(best.dispatch(on_host(case, best.dispatch(beside_python))));
    #[cfg(feature = "torch")]
    for placement in crate::nn::tests::torch_placements(case.envs) {
        all.push(
            super::torch::open(&case.model, case.config.model.value_scale, placement).unwrap(),
        );
        // The loss that is written for the CPU drives a torch network too.
        all.push(best.dispatch(on_host(case, crate::nn::open(architecture, placement).unwrap())));
    }
    all
}

#[test]
fn outputs_and_values_match_the_naive_network() {
    for case in cases() {
        let play =
            |rows| -> (Vec<_>, Vec<_>) { case.reference().play(&rows, &[], 1).into_iter().unzip() };
        for mut backend in backends(&case) {
            let (rollout, outputs) = case.collect(&mut *backend);
            let (distributions, values) = play(rollout.observations);
            assert_close(&outputs, &distributions.concat(), &case.name);
            assert_close(&rollout.values, &values, &case.name);
            assert_close(
                &rollout.bootstrap_values,
                &play(rollout.bootstrap_observations).1,
                &case.name,
            );
            assert_eq!(backend.network().weights().unwrap(), case.weights);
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
            backend.differentiate(&rollout, 0..rollout.samples(), &case.objective).unwrap();
            backend.take_losses().unwrap();
            let minibatch = rollout.samples() / 8..rollout.samples();
            backend.differentiate(&rollout, minibatch.clone(), &case.objective).unwrap();

            let (losses, differences) = answers.get_or_insert_with(|| {
                let mut reference = case.reference();
                let loss = |reference: &Reference| {
                    reference.loss(&rollout, &rollout.order[minibatch.clone()], &case.objective)
                };
                let losses = loss(&reference).1;
                let difference = |index: usize| {
                    let [above, below, _] = [1e-7, -1e-7, 0.0].map(|nudge| {
                        reference.network.weights[index] = f64::from(case.weights[index]) + nudge;
                        if nudge == 0.0 { 0.0 } else { loss(&reference).0 }
                    });
                    (above - below) / 2e-7
                };
                (losses, (0..case.weights.len()).map(difference).collect::<Vec<_>>())
            });
            let means = |losses: &super::loss::Losses| {
                losses.sums().map(|(_, sum)| sum / losses.samples as f64)
            };
            let got = means(&backend.take_losses().unwrap()).map(|mean| mean as f32);
            assert_close(&got, &means(losses), &case.name);
            assert_close(&backend.network().gradient().unwrap(), differences, &case.name);
        }
    }
}
