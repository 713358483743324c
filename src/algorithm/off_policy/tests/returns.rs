//! Returns of several steps, and the priorities that steps begin with.

use super::*;
use crate::algorithm::off_policy::learner::fill;
use crate::algorithm::off_policy::round::report_of;
use crate::env::Source;
use crate::replay::Stop;

/// Two samples of three steps each, corrected under a policy that gives these outputs everywhere.
fn corrected(algorithm: &str, action: ActionSpace, outputs: &[f32], taken: [f32; 4]) -> Minibatch {
    let config = Config::from_yaml(&format!("{{{algorithm}, model: {{hidden: []}}}}")).unwrap();
    let spec = Spec::new(ObservationSpace::Vector(1), action, false);
    let (model, placement) =
        ((method(&config).model)(&config, &spec), Placement::new(Backend::Native, Device::Cpu, 1));
    let mut networks = Networks::new(&config, &model, placement, true).unwrap();
    networks.policy.set_weights(&[&vec![0.0; outputs.len()], outputs].concat()).unwrap();
    let stop = |at: usize| {
        let (reward, discount) = [(1.0, 0.5), (2.0, 0.25)][at % 2];
        Stop { sample: at / 2, reward, discount, action: taken[at] }
    };
    let mut batch = Minibatch {
        steps: vec![0; 2],
        rewards: vec![3.0; 2],
        discounts: vec![0.125; 2],
        next_observations: Observations::Floats(vec![30.0, 60.0]),
        stops: (0..4).map(stop).collect(),
        stop_observations: Observations::Floats(vec![10.0, 20.0, 40.0, 50.0]),
        ..Minibatch::new(spec.observation)
    };
    let mut rule = (method(&config).rule)(&config, &model).unwrap();
    rule.correct(&mut networks, &mut batch, 0.5, &mut stream(0, 0, Purpose::Replay)).unwrap();
    batch
}

#[test]
fn dqns_return_ends_before_the_first_action_that_is_clearly_worse() {
    let dqn = "algorithm: dqn, dqn: {dueling: false}";
    for (taken, rewards, discounts, next) in [
        ([1.0, 2.0, 2.0, 0.0], [3.0, 2.0], [0.125, 0.25], [30.0, 50.0]),
        ([0.0, 1.0, 0.0, 0.0], [1.0, 1.0], [0.5, 0.5], [10.0, 40.0]),
    ] {
        let batch = corrected(dqn, ActionSpace::Discrete(3), &[0.0, 1.0, 0.6], taken);
        assert_eq!((&batch.rewards[..], &batch.discounts[..]), (&rewards[..], &discounts[..]));
        assert_eq!(batch.next_observations.floats(), next);
    }
}

#[test]
fn sacs_return_has_the_entropy_of_the_steps_between() {
    // The mean is 0, and the deviation 1.
    let sac = "algorithm: sac, sac: {alpha: 0.3}";
    let batch = corrected(sac, ActionSpace::symmetric(1, 1.0), &[0.0, 0.0], [0.0; 4]);
    let mut same = stream(0, 0, Purpose::Replay);
    let surprises = [(); 4].map(|()| {
        let u = f64::from(same.sample::<f32, _>(StandardNormal));
        let density =
            (-u * u / 2.0).exp() / std::f64::consts::TAU.sqrt() / (1.0 - u.tanh().powi(2));
        -density.ln()
    });
    let expected = [0, 2].map(|at| 3.0 + ALPHA * (0.5 * surprises[at] + 0.25 * surprises[at + 1]));
    assert_close(&widened(&batch.rewards), &expected);
}

#[test]
fn each_steps_first_priority_is_its_own_error() {
    // Episodes end within the round, and without a discount no error depends on noise.
    let config = Config::from_yaml(
        "{algorithm: td3, td3: {gamma: 0}, replay: {prioritized: true, alpha: 1, capacity: 1000},
          env: {id: Pendulum-v1, context: 2, kwargs: {max_episode_steps: 5}},
          workers: {count: 2, envs: 3, rollout: 8}, normalize: {observations: false, rewards: false}}",
    );
    let order = Order { config: config.unwrap(), source: Source::default(), ray: None };
    let (plan, mut transport, pool) = workers::assemble::<Worker>(order).unwrap();
    let (plan, layout) = (Arc::new(plan), |plan: &Plan| Layout::new(&plan.model.spec, false));
    let shape =
        Shape { layout: layout(&plan), capacity: 1000, envs: 6, context: 2, alpha: Some(1.0) };
    let mut learner = Learner::new(plan.clone(), shape).unwrap();
    let shared = learner.shared().unwrap();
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

    let (mut batch, mut random) =
        (Minibatch::new(plan.model.spec.observation), stream(0, 0, Purpose::Replay));
    learner.replay.sample(500, 1.0, &mut random, &mut batch);
    fill(&learner.replay, &plan.config, (None, 1.0), &mut batch);
    let (mut rule, mut errors) = ((td3::METHOD.rule)(&plan.config, &plan.model).unwrap(), vec![]);
    rule.judge(&mut learner.networks, &batch, &mut random, &mut errors).unwrap();
    // A weight is the least priority over its step's own.
    let least = errors.iter().fold(f32::INFINITY, |least, error| least.min(error + 1e-4));
    let priorities =
        Vec::from_iter(batch.weights.iter().map(|weight| f64::from(least / weight) - 1e-4));
    assert_close(&priorities, &widened(&errors));
    assert!(errors.iter().any(|error| *error > 5.0 * least));
}
