//! What an update may not do: allocate, or wait for a device. A projection does both, now and then.

use super::returns::filled_learner;
use super::*;
use crate::algorithm::tests::allocations;

fn learners(backend: &str) -> impl Iterator<Item = Learner> {
    let tasks = [
        ("sac", "{id: Pendulum-v1, context: 2}"),
        ("td3", "{id: Pendulum-v1}"),
        ("dqn", "{id: CartPole-v1}"),
        ("dqn", "{id: Catch-v0}"),
    ];
    tasks.into_iter().map(move |(algorithm, env)| {
        let text = format!(
            "{{algorithm: {algorithm}, {algorithm}: {{batch: 48}}, backend: {backend}, env: {env}, \
              replay: {{capacity: 1000}}, workers: {{count: 1, envs: 2, rollout: 20}}}}"
        );
        filled_learner(Config::from_yaml(&text).unwrap())
    })
}

fn update(learner: &mut Learner, times: usize) {
    (0..times).for_each(|_| learner.update().ok().unwrap());
}

#[test]
fn an_update_allocates_nothing() {
    for mut learner in learners("native") {
        update(&mut learner, 4);
        assert_eq!(allocations::during(|| update(&mut learner, 6)), 0);
    }
}

#[cfg(feature = "torch")]
#[test]
fn under_torch_an_update_uploads_its_batch_once_and_reads_nothing_back() {
    use crate::nn::torch::transfer::{TRANSFERS, Transfers};

    for mut learner in learners("torch") {
        update(&mut learner, 2);
        TRANSFERS.take();
        update(&mut learner, 10);
        assert_eq!(TRANSFERS.take(), Transfers { uploads: 10, downloads: 0 });
        // The TD errors, and the metrics of each loss.
        learner.read_results().ok().unwrap();
        let losses = if learner.updater.networks.0.len() > 2 { 2 } else { 1 };
        assert_eq!(TRANSFERS.take(), Transfers { uploads: 0, downloads: 1 + losses });
    }
}
