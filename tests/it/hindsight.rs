//! Hindsight replay, on the environments of tests/python/goals.py.

use serde_json::Value;

use crate::gymnasium::{assert_says, project};
use crate::off_policy::{progress, small, train, words};
use crate::sandbox::{Sandbox, stderr, stdout};

/// With nothing said but these keys. Gives the share of the last evaluation's episodes that succeed.
fn success(sandbox: &Sandbox, env: &str, keys: &[&str]) -> f64 {
    let env = format!("--env=goals.py:{env}");
    let shared = ["train", "--json", &env, "eval.episodes=100", "log.curve=false"];
    let output = sandbox.exits(0, &[&shared, keys].concat());
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    summary["evaluation"]["info"]["is_success"].as_f64().unwrap()
}

#[test]
fn dqn_reaches_a_goal_that_chance_never_does() {
    let keys = ["algorithm=dqn", "steps=2e4", "env.kwargs.count=14"];
    let sandbox = project();
    assert!(success(&sandbox, "Switches", &[&keys[..], &["--id=run"]].concat()) >= 0.95);
    let logged = progress(&sandbox, "run");
    let logged = Vec::from_iter(logged.iter().filter_map(|line| line["info/is_success"].as_f64()));
    assert!(logged[0] == 0.0 && logged[logged.len() - 1] > 0.5, "{logged:?}");
    assert!(success(&sandbox, "Switches", &[&keys[..], &["replay.her=false"]].concat()) < 0.1);
    // Hovering beside the goal would seem to pay more than the goal that ends the episode.
    let paid = [&keys[..], &["env.kwargs.paid=[0, 1]"]].concat();
    assert!(success(&sandbox, "Switches", &paid) >= 0.95);
}

#[test]
fn sac_and_td3_reach_a_small_goal() {
    for (env, keys) in [
        ("Point", ["algorithm=sac", "replay.prioritized=true"]),
        ("Points", ["algorithm=td3", "env.vector=true"]),
    ] {
        let found = success(&project(), env, &[&keys[..], &["steps=16000"]].concat());
        assert!(found >= 0.9, "{keys:?}: {found}");
    }
}

#[test]
fn a_batch_of_copies_is_relabelled_in_each_way_of_resetting() {
    for kwargs in ["{mode: NextStep}", "{mode: SameStep}", "{mode: Disabled}"] {
        let kwargs = format!("env.kwargs={kwargs}");
        let keys =
            ["algorithm=dqn", "steps=8000", "replay.warmup=1000", "env.vector=true", &kwargs];
        assert!(success(&project(), "batch", &keys) >= 0.95, "{kwargs}");
    }
    let sandbox = project();
    let with = |key| weights(&sandbox, "batch", &["env.vector=true", key]);
    let (here, without) = (with("seed=0"), with("replay.her=false"));
    assert_ne!(here, without);
    assert_eq!(with("env.kwargs.remote=true"), here);
    assert_eq!(with("env.wrappers=[goals.py:ScaledBatch]"), here);
    let mixed = ["env.vector=true", "env.kwargs.last_is_plain=true"];
    assert_eq!(weights_warning(&sandbox, "batch", &mixed, &[NO_FUNCTION]), without);
}

const NO_FUNCTION: &str = "is off, since the environment has no `compute_reward(";

/// Of a short run, which may not warn.
fn weights(sandbox: &Sandbox, env: &str, more: &[&str]) -> Value {
    weights_warning(sandbox, env, more, &[])
}

/// Of one that gives just these `warnings`.
fn weights_warning(sandbox: &Sandbox, env: &str, more: &[&str], warnings: &[&str]) -> Value {
    let env = format!("env.id=goals.py:{env}");
    let arguments = small("dqn", "", &[&[&env, "--json"], more].concat());
    let output = sandbox.exits(0, &[&["train"], &words(&arguments)[2..]].concat());
    let said = stderr(&output);
    assert_eq!(said.matches("warning").count(), warnings.len(), "{env}: {said}");
    assert_says(&said, warnings);
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["weights_sha256"].take()
}

#[test]
fn the_same_rewards_give_the_same_weights_however_they_are_written() {
    // As many switches as there are goals in a batch.
    let (sandbox, count) = (project(), "env.kwargs.count=11");
    let plain = weights(&sandbox, "Switches", &[count]);
    for env in ["OneAtATime", "WrongAxis", "OnlyBatches", "Remembers", "LeftAbstract"] {
        assert_eq!(weights(&sandbox, env, &[count]), plain, "{env}");
    }
    for key in ["env.wrappers=[goals.py:Scaled]", "replay.her=yes", "workers.processes=2"] {
        assert_eq!(weights(&sandbox, "Switches", &[count, key]), plain, "{key}");
    }
    let without = weights(&sandbox, "Switches", &[count, "replay.her=false"]);
    assert_ne!(without, plain);
    assert_eq!(weights_warning(&sandbox, "NoFunction", &[count], &[NO_FUNCTION]), without);
}

#[test]
fn values_under_other_goals_are_those_of_the_environments_rules() {
    // Each place that was reached is a goal as often as any other. Its eight steps are spread over the
    // places before it as evenly as they can be.
    let mean = |last: i32, value: &dyn Fn(i32, i32) -> f64| {
        let of_goal = |goal| (0..8).map(|at| value(at * goal / 8, goal)).sum::<f64>() / 8.0;
        (1..=last).map(of_goal).sum::<f64>() / f64::from(last)
    };
    let reward = |at: i32, goal: i32| 0.5f64.powi(goal - at - 1);
    // Under the real goal of 0 nothing is earned, and 25 of the 32 samples have another.
    let share = 25.0 / 32.0;
    let costs = |at: i32, end: i32| 2.0 - 2.0 * 0.5f64.powi(end - at);
    let real_costs = (0..4).map(|at| costs(at, 4)).sum::<f64>() / 4.0;
    let with_costs = share * mean(4, &|at, goal| reward(at, goal) - costs(at, goal));
    let to_three = (0..3).map(|at| reward(at, 3)).sum::<f64>() / 3.0;
    for (env, kwargs, expected) in [
        ("ToldCorridor", "{stops: true}", share * mean(4, &reward)),
        ("ToldCorridor", "{stops: true, cost: 1}", with_costs - (1.0 - share) * real_costs),
        ("Corridor", "{stops: true, goal: 3}", share * mean(3, &reward) + (1.0 - share) * to_three),
    ] {
        let (sandbox, env) = (project(), format!("env.id=goals.py:{env}"));
        let section = "dqn={gamma: 0.5, lr: 0.01, schedule: linear, updates_per_step: 0.5}";
        let kwargs = format!("env.kwargs={kwargs}");
        train(&sandbox, "dqn", "run", &[&env, &kwargs, section, "steps=3072", "replay.n_step=1"]);
        let lines = progress(&sandbox, "run");
        let last = lines[lines.len() * 3 / 4..].iter().map(|line| line["q_mean"].as_f64().unwrap());
        let found = last.clone().sum::<f64>() / last.count() as f64;
        assert!((found - expected).abs() < 0.02, "{kwargs}: {found}, not {expected}");
        let warns = sandbox.read("runs/run/log.yaml").contains("where `compute_reward` gives");
        assert_eq!(warns, kwargs.contains("cost"));
    }
}

#[test]
fn it_resumes_bit_for_bit_in_the_middle_of_episodes() {
    let tight = ["replay={prioritized: true, capacity: 300}", "env.context=2"];
    let pictures = ["env.kwargs={goal: 3, stops: true, pictures: true}", "model.cnn.features=8"];
    for (algorithm, env, more) in [
        ("sac", "Point", &tight[..]),
        ("td3", "Points", &["env.vector=true"]),
        ("dqn", "Switches", &["env.kwargs.count=3", "dqn.exploration=ladder"]),
        ("dqn", "Corridor", &[&pictures[..], &["dqn.exploration=ladder"]].concat()),
    ] {
        let (sandbox, env) = (project(), format!("env.id=goals.py:{env}"));
        let more = [&[&env, "replay.her=true"], more].concat();
        train(&sandbox, algorithm, "part", &[&more[..], &["steps=352"]].concat());
        let whole = train(&sandbox, algorithm, "whole", &more);
        let output = sandbox.exits(0, &["train", "--json", "--resume=part", "steps=512"]);
        let resumed: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(resumed["weights_sha256"], whole["weights_sha256"], "{env}");
        assert!(!stderr(&output).contains("warning"), "{}", stderr(&output));
    }
}

#[test]
fn what_hindsight_lacks_is_named() {
    let sandbox = project();
    for (env, says) in [
        ("CartPole-v1", "only a Python environment"),
        ("gym:CartPole-v1", "no Dict with `achieved_goal` and `desired_goal`"),
        ("goals.py:NoFunction", "has no `compute_reward("),
        ("goals.py:Unlike", "differ in shape"),
    ] {
        let arguments = small("dqn", "run", &[&format!("env.id={env}"), "replay.her=true"]);
        assert_says(&sandbox.refusal(&words(&arguments)), &["`replay.her` is true", says]);
    }
    let said = sandbox.refusal(&["config", "show", "algorithm=dqn", "replay.her=future"]);
    assert_says(&said, &["one of auto, true, false"]);
    let said = stderr(&sandbox.exits(1, &words(&small("dqn", "run", &["env.id=goals.py:Broken"]))));
    assert_says(&said, &["`compute_reward` failed", "KeyError: 'distance'", "replay.her=false"]);
}

#[test]
fn training_and_env_check_say_whether_hindsight_works() {
    for (class, works, warning) in [
        ("Switches", Some(true), None),
        ("Blind", Some(true), Some("use its `desired_goal` argument")),
        ("NoFunction", Some(false), Some(NO_FUNCTION)),
        ("Misnamed", None, Some("is off, since the observation is no Dict with `achieved_goal`")),
        ("NoGoals", None, None),
    ] {
        let (sandbox, env) = (project(), format!("--env=goals.py:{class}"));
        let report = sandbox.json(&["env", "check", &env, "algorithm=dqn"]);
        assert_eq!(report["hindsight"].as_bool(), works, "{class}");
        let train = ["train", &env, "algorithm=dqn", "steps=600", "replay.warmup=500"];
        let few = ["workers.count=1", "workers.envs=2", "log.curve=false"];
        let said = stderr(&sandbox.exits(0, &[&train[..], &few].concat()));
        assert_eq!(said.contains("hindsight replay is on"), works == Some(true), "{said}");
        match warning {
            Some(warning) => {
                assert_says(&said, &[warning]);
                assert_says(&report["warnings"].to_string(), &[warning]);
            }
            None => assert!(!said.contains("warning") && report["warnings"][0].is_null(), "{said}"),
        }
    }
}

#[test]
fn env_check_under_ppo_asks_nothing_of_compute_reward() {
    let checked = project().exits(0, &["env", "check", "--env=goals.py:Broken"]);
    assert_says(&stdout(&checked), &["hindsight      no, as PPO has none; add algorithm=sac"]);
    assert!(!stderr(&checked).contains("warning"));
}

#[test]
fn success_is_logged_beside_other_keys_under_any_algorithm() {
    let keys = ["--env=goals.py:Switches", "env.kwargs.count=1", "log.info={a: sum, t: max}"];
    let summary = project().json(&[&["train", "steps=1"], &keys[..]].concat());
    let evaluation = &summary["evaluation"];
    // Its one step pays 0 for success, and -1 otherwise.
    let expected = 1.0 + evaluation["return_mean"].as_f64().unwrap();
    assert!((evaluation["info"]["is_success"].as_f64().unwrap() - expected).abs() < 1e-9);
    assert!(evaluation["info"]["t"] == 1.0 && 0.0 < expected && expected < 1.0);
}
