//! What SAC, TD3 and DQN learn, and what they refuse.

use serde_json::Value;

use crate::export::assert_same_actions_in_onnx;
use crate::gymnasium::{assert_says, project};
use crate::resume::start;
use crate::sandbox::{Sandbox, stderr, wait_until};

/// The arguments that train a small network, in rounds of 32 steps.
pub fn small(algorithm: &str, id: &str, more: &[&str]) -> Vec<String> {
    let env = if algorithm == "dqn" { "CartPole-v1" } else { "Pendulum-v1" };
    let critic = if algorithm == "dqn" { "" } else { "critic: {hidden: [16]}" };
    let settings = format!(
        "train;--id={id};algorithm={algorithm};--env={env};steps=512;replay.warmup=64;eval.episodes=0;\
         workers={{count: 2, envs: 2, rollout: 8}};model={{hidden: [16], {critic}}};log.curve=false;\
         {algorithm}={{batch: 32, schedule: constant}}"
    );
    settings.split(';').chain(more.iter().copied()).map(String::from).collect()
}

pub fn words(arguments: &[String]) -> Vec<&str> {
    arguments.iter().map(String::as_str).collect()
}

pub fn train(sandbox: &Sandbox, algorithm: &str, id: &str, more: &[&str]) -> Value {
    sandbox.json(&words(&small(algorithm, id, more)))
}

pub fn progress(sandbox: &Sandbox, id: &str) -> Vec<Value> {
    serde_json::from_value(sandbox.json(&["logs", "show", id])["progress"].take()).unwrap()
}

/// `q_mean` over the last tenth of a run, at a discount of 0.75.
fn learnt_value(algorithm: &str, more: &[&str]) -> f64 {
    let specific = match algorithm {
        "sac" => "alpha: 1e-9, tau: 0.2",
        "td3" => "tau: 0.4",
        _ => "target_every: 5, epsilon: 1",
    };
    let section = format!(
        "{algorithm}={{gamma: 0.75, lr: 0.02, schedule: linear, updates_per_step: 0.5, {specific}}}"
    );
    let (sandbox, shared) = (project(), [&section, "steps=2048", "workers.count=1"]);
    train(&sandbox, algorithm, "run", &[&shared, more].concat());
    let lines = progress(&sandbox, "run");
    let last = &lines[lines.len() * 9 / 10..];
    last.iter().map(|line| line["q_mean"].as_f64().unwrap()).sum::<f64>() / last.len() as f64
}

#[test]
fn values_stop_at_termination_and_go_on_through_truncation() {
    for (algorithm, more) in
        [("sac", "replay.n_step=1"), ("td3", "normalize.rewards=false"), ("dqn", "env.context=2")]
    {
        // With k steps to go, Q is (1 - 0.75^k) / 0.25.
        for (terminates, expected) in [(true, (1.0 + 1.75 + 2.3125 + 2.734375) / 4.0), (false, 4.0)]
        {
            let kwargs = format!(
                "env.kwargs={{terminates: {terminates}, continuous: {}}}",
                algorithm != "dqn"
            );
            let found = learnt_value(algorithm, &["env.id=known_values.py:Steady", &kwargs, more]);
            assert!((found - expected).abs() < 0.08, "{algorithm}, {kwargs}: {found}");
        }
    }
}

#[test]
fn a_value_scale_undoes_a_scale_on_the_rewards() {
    for algorithm in ["sac", "dqn"] {
        let sandbox = project();
        let weights = |id: &str, more: &[&str]| {
            let more = [&["normalize.rewards=false"], more].concat();
            train(&sandbox, algorithm, id, &more)["weights_sha256"].take()
        };
        let plain =
            weights("plain", &["env.wrappers=[gymnasium.wrappers:RecordEpisodeStatistics]"]);
        let doubled = "env.wrappers=[environments.py:Doubled]";
        assert_ne!(weights("doubled", &[doubled]), plain);
        assert_eq!(weights("undone", &[doubled, "model.value_scale=2"]), plain);
    }
}

#[test]
fn a_truncated_episode_bootstraps_from_what_its_last_mask_allows() {
    let found = learnt_value("dqn", &["env.id=known_values.py:TwoRooms", "dqn.dueling=false"]);
    assert!((found - (-1.0 - 0.75) / 2.0).abs() < 0.03, "{found}");
}

#[test]
fn the_best_action_is_found_within_bounds_that_are_not_centred() {
    // On the default networks, and with nothing to observe: their only input is the action.
    for algorithm in ["algorithm=sac", "algorithm=td3"] {
        let more = ["steps=4096", "replay.warmup=512", "eval.episodes=1", "log.curve=false"];
        let summary = project()
            .json(&[&["train", "--env=known_values.py:Aim", algorithm], &more[..]].concat());
        assert!(summary["evaluation"]["return_mean"].as_f64().unwrap() > -0.02, "{summary}");
    }
}

#[test]
fn td3s_penalty_does_not_keep_its_last_policy_from_a_bound() {
    let edge = ["train", "--env=known_values.py:Edge", "algorithm=td3", "steps=4e4"];
    let summary = project().json(&[&edge[..], &["eval.episodes=1", "log.curve=false"]].concat());
    // The best is 200, and a penalty that stayed would hold it at 188.
    assert!(summary["evaluation"]["return_mean"].as_f64().unwrap() > 194.0, "{summary}");
}

#[test]
fn presets_learn() {
    for (preset, steps, least) in [
        ("pendulum-sac", 8000, -250.0),
        // At its whole length, since an asynchronous run does not repeat, and a rare one is slow.
        ("pendulum-apex", 40_960, -400.0),
        ("cartpole-dqn", 100_000, 400.0),
    ] {
        let steps = format!("steps={steps}");
        let summary = Sandbox::new().json(&[
            "train",
            "--config",
            preset,
            &steps,
            "eval.episodes=100",
            "log.curve=false",
        ]);
        assert!(
            summary["evaluation"]["return_mean"].as_f64().unwrap() > least,
            "{preset}: {summary}"
        );
    }
}

#[test]
fn the_log_has_each_algorithms_metrics_and_a_sweep_can_rank_by_them() {
    let sandbox = Sandbox::new();
    let shared = ["q_loss", "q_mean", "lr", "collect_seconds", "learn_seconds"];
    for (algorithm, specific) in [
        ("sac", &["policy_loss", "entropy", "temperature"][..]),
        ("td3", &["policy_loss", "exploration"]),
        ("dqn", &["exploration"]),
    ] {
        train(&sandbox, algorithm, algorithm, &[]);
        let last = progress(&sandbox, algorithm).pop().unwrap();
        assert!(shared.iter().chain(specific).all(|name| last[name].is_number()), "{last}");
        assert_eq!(last["updates"], (512 - 64) / 4);
    }
    let sweep =
        ["sweep", "--env=Pendulum-v1", "--seeds=2", "--vary=algorithm=sac,td3", "--metric=q_mean"];
    let ranked = sandbox
        .json(&[&sweep[..], &["steps=256", "replay.warmup=200", "log.curve=false"]].concat());
    assert_eq!(ranked["groups"].as_array().unwrap().len(), 2);
}

#[test]
fn each_policy_exports_and_plays_with_its_own_noise() {
    for (algorithm, env) in [
        ("sac", &["env.context=2"][..]),
        ("td3", &["model.layer_norm=true"]),
        (
            "dqn",
            &["env.id=environments.py:Nested", "env.kwargs.actions=discrete", "replay.warmup=480"],
        ),
    ] {
        let sandbox = project();
        train(&sandbox, algorithm, "run", env);
        assert_same_actions_in_onnx(&sandbox, algorithm);
        let [plain, noisy] = [&[][..], &["--stochastic"]]
            .map(|flag| sandbox.json(&[&["eval", "run", "--episodes=40"], flag].concat()));
        assert_ne!(plain["return_mean"], noisy["return_mean"]);
    }
}

#[test]
fn forbidden_actions_are_never_taken() {
    train(
        &project(),
        "dqn",
        "run",
        &["env.id=environments.py:Masked", "eval.episodes=5", "replay.prioritized=true"],
    );
}

#[test]
fn an_algorithm_that_does_not_fit_names_one_that_does() {
    let sandbox = project();
    for (algorithm, env, says) in [
        ("dqn", &["env.id=Pendulum-v1"][..], ["continuous actions", "algorithm=sac"]),
        ("sac", &["env.id=CartPole-v1"], ["discrete actions", "algorithm=dqn"]),
        ("td3", &["env.id=known_values.py:Unbounded"], ["lack a bound", "algorithm=ppo"]),
        (
            "dqn",
            &["env.id=environments.py:Nested", "env.kwargs.actions=multi"],
            ["several choices", "algorithm=ppo"],
        ),
    ] {
        assert_says(&sandbox.refusal(&words(&small(algorithm, "run", env))), &says);
    }
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_config_shows_and_accepts_only_its_algorithms_keys() {
    let sandbox = Sandbox::new();
    let sections = |algorithm: &str| {
        let shown = sandbox
            .exits(0, &["config", "show", "--env=X", &format!("algorithm={algorithm}")])
            .stdout;
        sandbox.write("shown.yaml", shown);
        let again = sandbox.json(&["config", "show", "--config=shown.yaml"]);
        ["ppo", "replay", "sac", "td3", "dqn"].map(|name| u8::from(again[name].is_object()))
    };
    assert_eq!(
        ["ppo", "sac", "dqn"].map(sections),
        [[1, 0, 0, 0, 0], [0, 1, 1, 0, 0], [0, 1, 0, 0, 1]]
    );
    let shown = sandbox.json(&[
        "config",
        "show",
        "algorithm=td3",
        "workers.envs=3",
        "model.critic.hidden=null",
    ]);
    assert_eq!(
        (&shown["workers"]["envs"], &shown["model"]["activation"]),
        (&3.into(), &"relu".into())
    );
    assert!(
        shown["model"]["critic"]["hidden"].is_null()
            && shown["model"]["critic"]["layer_norm"] == true
    );
    for (settings, says) in [
        (["algorithm=sac", "ppo.lr=0.001"], "`sac.lr`"),
        (["algorithm=dqn", "ppo.minibatch=64"], "`dqn.batch`"),
        (["seed=0", "sac.lr=0.001"], "algorithm=sac"),
        (["algorithm=dqn", "model.lstm=8"], "`env.context`"),
        (["algorithm=td3", "learning_rate=1"], "`td3.lr`"),
        (["algorithm=td3", "buffer_size=1"], "`replay.capacity`"),
        (["algorithm=sac", "sac.target_entropy=1"], "ln 2"),
        (["algorithm=sac", "workers=3"], "must be a mapping"),
        (["algorithm=sac", "replay.capacity=10"], "one round can bring"),
        (["algorithm=ddpg", "seed=0"], "one of ppo, sac, td3, dqn"),
    ] {
        assert_says(&sandbox.refusal(&[&["config", "show"], &settings[..]].concat()), &[says]);
    }
}

#[test]
fn what_cannot_fit_in_memory_is_refused_with_what_would() {
    let sandbox = Sandbox::new();
    let said = sandbox.refusal(&words(&small("sac", "run", &["replay.capacity=1e12"])));
    assert_says(&said, &["1,000,000,000,000 observations cannot fit"]);
    let said_critic =
        sandbox.refusal(&words(&small("sac", "run", &["model.critic.hidden=[1e6, 1e6]"])));
    assert_says(&said_critic, &["cannot fit in memory", "`model.critic.hidden`"]);
    assert!(!sandbox.path("runs").exists());
    let fitting = said.lines().last().unwrap().trim().strip_suffix(" would fit").unwrap();
    train(&sandbox, "sac", "run", &[fitting]);
}

#[test]
fn a_failure_leaves_its_samples_and_a_run_that_resumes() {
    let sandbox = project();
    sandbox.write("armed", "");
    let shapes = |id: &str| {
        let script = format!(
            "import glob, json; data = open(*glob.glob('runs/{id}/failed-batch-*'), 'rb').read()\n\
             header = json.loads(data[8 : 8 + int.from_bytes(data[:8], 'little')])\n\
             print(header['observations']['shape'], header['rewards']['shape'])"
        );
        sandbox.python(&["-c", &script])
    };
    let fails = |id, more: &[&str]| stderr(&sandbox.exits(1, &words(&small("sac", id, more))));
    let walk = ["env.id=environments.py:Walk", "env.kwargs={fault: nan, at: 43}"];
    assert_says(&fails("env", &walk), &["worker 0, environment 0", "a NaN in observation[1]"]);
    assert_eq!(shapes("env"), "[3, 2, 2] [3, 2, 1]\n");
    std::fs::remove_file(sandbox.path("armed")).unwrap();
    let resumed = sandbox.json(&["train", "--resume", "env"]);
    assert_eq!(resumed["weights_sha256"], train(&sandbox, "sac", "whole", &walk)["weights_sha256"]);

    let diverging = ["sac.lr=1e9", "model.critic={hidden: [16, 16, 16], layer_norm: false}"];
    assert_says(&fails("loss", &diverging), &["the learner, step 96", "`sac.lr`"]);
    assert_eq!(shapes("loss"), "[32, 3] [32, 1]\n");
    assert_says(
        &fails("byte", &["env.id=known_values.py:NoByte"]),
        &["0.5 in observation[0]", "float32"],
    );
}

#[test]
fn async_waits_for_no_actor_and_keeps_the_rate_of_updates() {
    let sandbox = project();
    let gate = sandbox.write("gate", "");
    let arguments = small(
        "td3",
        "",
        &["env.id=known_values.py:OneIsHeld", "workers.sync=async", "replay.prioritized=true"],
    );
    let command = sandbox.command(&[&["train"], &words(&arguments)[2..]].concat());
    let mut child = start(&sandbox, command, "run", "event: progress, step: 512");
    std::fs::remove_file(gate).unwrap();
    wait_until("it ends", || child.try_wait().unwrap().is_some());
    assert!(child.wait().unwrap().success());
    assert_eq!(progress(&sandbox, "run").pop().unwrap()["updates"], (512 - 64) / 4);
}

#[test]
fn an_actor_that_dies_is_replaced_and_the_buffer_kept() {
    let sandbox = project();
    train(&sandbox, "td3", "run", &["env.id=known_values.py:CrashesOnce", "workers.sync=async"]);
    assert_says(&sandbox.read("runs/run/log.yaml"), &["lost worker", "redoing the round"]);
    // Two observations for each episode of one step, and one that each environment begins with.
    assert_eq!(progress(&sandbox, "run").pop().unwrap()["replay_size"], 2 * 512 + 4);
}
