//! Returns of several steps, and the priorities that steps begin with.

use super::*;
use crate::algorithm::off_policy::round::report_of;
use crate::env::Source;

/// Two samples of three steps each, at whose stops these actions were taken. The policy's network has these
/// weights and biases, and any critic gives zero. Gives the samples' TD errors.
fn td_errors(
    algorithm: &str,
    action: ActionSpace,
    policy: [&[f32]; 2],
    taken: [f32; 4],
) -> Vec<f32> {
    let config = Config::from_yaml(&format!(
        "{{{algorithm}, model: {{hidden: []}}, replay: {{n_step: 3}}}}"
    ))
    .unwrap();
    let spec = Spec::new(ObservationSpace::Vector(1), action, false);
    let mut updater = Updater::new(
        &config,
        &(method(&config).model)(&config, &spec, &Default::default()),
        placements()[0],
    )
    .unwrap();
    updater.set_weights(0, &policy.concat()).unwrap();
    if config.algorithm.name() == "sac" {
        updater.set_weights(1, &vec![0.0; updater.networks.0[1].network.parameters()]).unwrap();
    }
    let batch = &mut updater.batch;
    (batch.steps, batch.weights, batch.actions) = (vec![0; 2], vec![1.0; 2], vec![0.0; 2]);
    (batch.rewards, batch.discounts) = ([1.0, 2.0, 3.0].repeat(2), [0.5, 0.25, 0.125].repeat(2));
    batch.observations = Observations::Floats(vec![0.0; 2]);
    batch.next_observations = Observations::Floats(vec![10.0, 20.0, 30.0, 40.0, 50.0, 60.0]);
    batch.next_actions = vec![taken[0], taken[1], 0.0, taken[2], taken[3], 0.0];
    batch.goes_on = [true, true, false].repeat(2);
    updater
        .upload(
            Scales { leeway: 0.5, support: (-1.0, 1.0), origin: 0.0, ..SCALES },
            &mut stream(0, 0, Purpose::Replay),
        )
        .unwrap();
    updater.td_errors().unwrap().to_vec()
}

#[test]
fn dqns_return_ends_before_the_first_action_that_is_clearly_worse() {
    for double in [true, false] {
        // Q is the observation plus 0, 1 or 0.6, so the best is worth one more than the observation.
        let dqn =
            format!("algorithm: dqn, dqn: {{dueling: false, munchausen: 0, double: {double}}}");
        for (taken, expected) in [
            ([1.0, 2.0, 2.0, 0.0], [3.0 + 0.125 * 31.0, 2.0 + 0.25 * 51.0]),
            ([0.0, 1.0, 0.0, 0.0], [1.0 + 0.5 * 11.0, 1.0 + 0.5 * 41.0]),
        ] {
            assert_eq!(
                td_errors(&dqn, ActionSpace::Discrete(3), [&[1.0; 3], &[0.0, 1.0, 0.6]], taken),
                expected
            );
        }
    }
}

#[test]
fn sacs_return_has_the_entropy_of_the_steps_between() {
    // The mean is 0, and the deviation 1.
    let sac = "algorithm: sac, sac: {alpha: 0.3}";
    let errors = td_errors(sac, ActionSpace::symmetric(1, 1.0), [&[0.0; 2]; 2], [0.0; 4]);
    let mut same = stream(0, 0, Purpose::Replay);
    // Each sample draws for its observation, for its end, and for its two stops.
    let surprises = [(); 8].map(|()| {
        let u = f64::from(same.sample::<f32, _>(StandardNormal));
        let density =
            (-u * u / 2.0).exp() / std::f64::consts::TAU.sqrt() / (1.0 - u.tanh().powi(2));
        -density.ln()
    });
    let expected = [0, 4].map(|at| {
        3.0 + ALPHA
            * (0.5 * surprises[at + 2] + 0.25 * surprises[at + 3] + 0.125 * surprises[at + 1])
    });
    assert_close(&widened(&errors), &expected);
}

/// With two rounds of its workers' steps in its buffer.
pub(super) fn filled_learner(config: Config) -> Learner {
    let order = Order {
        config,
        source: Source::default(),
        traced: Default::default(),
        data: None,
        ray: None,
    };
    let (plan, mut transport, pool) = workers::assemble::<Worker>(order).unwrap();
    let shape = replay_shape(&plan);
    let mut learner = Learner::new(Arc::new(plan), shape).unwrap();
    let shared = learner.shared().ok().unwrap();
    for round in 0..3 {
        let command = |_| match round {
            0 => Command::Restore(0, None, vec![]),
            _ => Command::Collect { shared: shared.clone(), with_state: false },
        };
        let replies = pool.install(|| transport.call(&command).ok()).unwrap();
        for (worker, reply) in replies.into_iter().enumerate() {
            learner.append(worker, &report_of(reply).ok().unwrap());
        }
    }
    learner
}

#[test]
fn each_steps_first_priority_is_its_own_error() {
    // Episodes end within the round, and without a discount no error depends on noise.
    let config = Config::from_yaml(
        "{algorithm: td3, td3: {gamma: 0}, replay: {prioritized: true, alpha: 1, capacity: 1000},
          env: {id: Pendulum-v1, context: 2, kwargs: {max_episode_steps: 5}},
          workers: {count: 2, envs: 3, rollout: 8}, normalize: {observations: false, rewards: false}}",
    );
    let (mut learner, mut random) =
        (filled_learner(config.unwrap()), stream(0, 0, Purpose::Replay));
    let scales = Scales { support: (-1.0, 1.0), ..SCALES };
    let Learner { replay, updater, .. } = &mut learner;
    replay.sample(500, 1.0, &mut random, &mut updater.batch);
    updater.load(replay, scales, &mut random).unwrap();
    let (errors, batch) = (updater.td_errors().unwrap().to_vec(), &updater.batch);
    // A weight is the least priority over its step's own.
    let least = errors.iter().fold(f32::INFINITY, |least, error| least.min(error + 1e-4));
    let priorities =
        Vec::from_iter(batch.weights.iter().map(|weight| f64::from(least / weight) - 1e-4));
    assert_close(&priorities, &widened(&errors));
    assert!(errors.iter().any(|error| *error > 5.0 * least));
}
