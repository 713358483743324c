//! Python environments that draw random numbers from wherever people take them.

use std::collections::HashSet;

use crate::gymnasium::{assert_says, project, small};
use crate::sandbox::stderr;

/// Two unbroken runs must agree, and so must one that is stopped and resumed, without a warning.
pub fn assert_repeats_and_resumes(settings: &[&str], [stop, end]: [&str; 2]) {
    let sandbox = project();
    let train = |id, more: &[&str]| {
        let arguments = [&["workers={count: 1, envs: 4}"], settings, more].concat();
        sandbox.json(&small(id, &arguments))["weights_sha256"].clone()
    };
    let whole = train("whole", &[end]);
    assert_ne!(train("part", &[stop]), whole);
    let output = sandbox.exits(0, &["train", "--json", "--resume", "part", end]);
    assert!(!stderr(&output).contains("warning"), "{settings:?}: {}", stderr(&output));
    let resumed: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(resumed["weights_sha256"], whole, "{settings:?}");
}

fn assert_noise_is_kept(sources: &str) {
    let sources = format!("env.kwargs.sources=[{sources}]");
    // In the first episode, and in a later one.
    for (rollout, stop) in [("workers.rollout=8", "steps=32"), ("workers.rollout=16", "steps=128")]
    {
        let settings = ["env.id=noisy.py:Noisy", &sources, rollout];
        assert_repeats_and_resumes(&settings, [stop, "steps=320"]);
    }
}

#[test]
fn global_generators_and_spaces_repeat_and_resume() {
    assert_noise_is_kept("numpy, python, class_space, new_space");
    assert_noise_is_kept("scipy");
}

#[test]
fn a_copy_that_seeds_the_global_generators_gets_their_numbers_whatever_the_others_draw() {
    for by in ["seed", "set_state"] {
        let settings = ["env.id=noisy.py:Classic", &format!("env.kwargs.by={by}")];
        assert_eq!(project().json(&small("run", &settings))["status"], "finished");
    }
}

#[test]
fn generators_that_an_environment_keeps_repeat_and_resume() {
    assert_noise_is_kept("seeded_space, unseeded_generator, seeded_legacy, unseeded_python");
    assert_noise_is_kept("lazy_np_random");
}

#[test]
fn a_generator_that_each_reset_replaces_repeats_and_resumes() {
    let settings = ["env.id=environments.py:Pixels", "env.kwargs.shape=[3]", "workers.rollout=10"];
    assert_repeats_and_resumes(&settings, ["steps=200", "steps=320"]);
}

#[test]
fn global_noise_resumes_where_no_episode_is_unfinished() {
    for rollout in ["workers.rollout=10", "workers.rollout=15"] {
        let settings = ["env.id=as_written.py:GlobalNoise", rollout];
        assert_repeats_and_resumes(&settings, ["steps=120", "steps=360"]);
    }
}

#[test]
fn a_generator_that_copies_share_resumes_between_episodes_and_warns_within_them() {
    let shared = ["env.id=noisy.py:Noisy", "env.kwargs={sources: [module], hidden: true}"];
    let between = [&shared[..], &["workers.rollout=13"]].concat();
    assert_repeats_and_resumes(&between, ["steps=104", "steps=260"]);

    let sandbox = project();
    sandbox.json(&small("run", &shared));
    let resumed = sandbox.exits(0, &["train", "--resume", "run", "steps=320"]);
    assert_says(&stderr(&resumed), &["will differ", "one generator, `noisy.MODULE`"]);
}

#[test]
fn no_two_episodes_copies_generators_or_seeds_share_their_numbers() {
    let sandbox = project();
    for seed in ["seed=0", "seed=1"] {
        sandbox.json(&small(&seed[5..], &["env.id=noisy.py:Telling", "steps=64", seed]));
    }
    // Each of two processes has a reset that looks at `info`, two first ones, and one a step.
    let numbers = sandbox.read("numbers");
    assert_eq!(numbers.lines().collect::<HashSet<_>>().len(), 2 * 2 * (1 + 2 + 32) * 3);
}

#[test]
fn the_processes_that_an_environment_forks_have_numbers_of_their_own() {
    let sandbox = project();
    let tiny = ["env.id=noisy.py:Forking", "workers={count: 1, envs: 1, rollout: 4}", "steps=4"];
    sandbox.json(&small("run", &[&tiny[..], &["ppo.minibatch=4"]].concat()));
    let numbers = sandbox.read("forked");
    assert_eq!(numbers.split_whitespace().collect::<HashSet<_>>().len(), (2 + 4) * 2 * 2);
}
