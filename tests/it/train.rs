//! Training and evaluating from the command line.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, stderr};

const SHORT: [&str; 6] =
    ["train", "--config", "pendulum.yaml", "steps=6000", "eval.episodes=0", "log.curve=false"];

fn short(sandbox: &Sandbox, overrides: &[&str]) -> Value {
    sandbox.json(&[&SHORT[..], overrides].concat())
}

fn progress(sandbox: &Sandbox, key: &str) -> Vec<f64> {
    let shown = sandbox.json(&["logs", "show", "latest"]);
    shown["progress"].as_array().unwrap().iter().map(|line| line[key].as_f64().unwrap()).collect()
}

#[test]
fn the_pendulum_preset_learns_and_says_what_to_do_next() {
    let sandbox = Sandbox::new();
    let said =
        stderr(&sandbox.exits(0, &["train", "--config", "pendulum.yaml", "--id", "p", "--trace"]));
    assert!(said.contains("8,963 parameters") && said.contains("next: rlkit eval p"), "{said}");
    let mean = sandbox.json(&["eval", "p", "--episodes", "200"]);
    assert_eq!((&mean["episodes"], &mean["length_mean"]), (&json!(200), &json!(200.0)));
    // A random policy gets about -1,200.
    assert!(mean["return_mean"].as_f64().unwrap() > -200.0, "{mean}");
    assert_eq!(sandbox.json(&["eval", "p", "--episodes", "200"]), mean);
    for change in [&["--stochastic"][..], &["--seed", "1"], &["env.kwargs.g=3"]] {
        assert_ne!(sandbox.json(&[&["eval", "p", "--episodes", "200"], change].concat()), mean);
    }
    assert!(
        sandbox
            .refusal(&["eval", "p", "model.hidden=[3]"])
            .contains("cannot change `model.hidden`")
    );
    assert!(sandbox.refusal(&["eval", "p", "--env", "CartPole-v1"]).contains("observations are"));

    let trace: Value = serde_json::from_str(&sandbox.read("runs/p/trace.json")).unwrap();
    let spans = |name: &str| {
        trace["traceEvents"].as_array().unwrap().iter().filter(|span| span["name"] == name).count()
    };
    assert_eq!([spans("collect"), spans("learn")], [2 * spans("merge"); 2]);
    assert!(spans("merge") > 0 && sandbox.path("runs/p/curve.png").exists());
}

#[test]
fn the_same_seed_gives_the_same_bits_on_any_number_of_threads() {
    let sandbox = Sandbox::new();
    for merge in ["workers.merge=weights", "workers.merge=gradients"] {
        let hash = |threads: &str, seed: &str| {
            let mut command = sandbox
                .command(&[&SHORT[..], &["--json", "workers.count=3", merge, seed]].concat());
            let output = command.env("RAYON_NUM_THREADS", threads).output().unwrap();
            serde_json::from_slice::<Value>(&output.stdout).unwrap()["weights_sha256"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let first = hash("1", "seed=0");
        assert_eq!([hash("2", "seed=0"), hash("3", "seed=0")], [first.clone(), first.clone()]);
        assert_ne!(hash("2", "seed=1"), first);
    }
}

#[test]
fn with_one_worker_both_merges_are_one_algorithm() {
    let sandbox = Sandbox::new();
    for kl in ["ppo.target_kl=null", "ppo.target_kl=0.001"] {
        let [weights, gradients] = ["workers.merge=weights", "workers.merge=gradients"]
            .map(|merge| short(&sandbox, &["workers.count=1", "ppo.minibatch=300", kl, merge]));
        assert_eq!(weights["weights_sha256"], gradients["weights_sha256"]);
    }
}

#[test]
fn a_crowd_of_workers_is_warned_of_and_every_mode_takes_its_steps() {
    let sandbox = Sandbox::new();
    for (mode, warned) in [
        ("workers.sync=async", true),
        ("workers.sync=lockstep", true),
        ("workers.merge=gradients", false),
    ] {
        let output = sandbox.exits(
            0,
            &[&SHORT[..], &["--json", "workers={count: 16, envs: 1, rollout: 50}", mode]].concat(),
        );
        assert_eq!(stderr(&output).contains("known to learn badly"), warned);
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["steps"], 6400);
    }
}

#[test]
fn the_schedule_and_both_kl_modes_do_what_they_say() {
    let sandbox = Sandbox::new();
    let steady = ["workers={envs: 16, rollout: 64}", "steps=8192", "ppo.lr=0.01", "ppo.clip=10"];
    short(&sandbox, &steady);
    assert_eq!(progress(&sandbox, "lr"), [0.01, 0.0075, 0.005, 0.0025]);
    let free = progress(&sandbox, "kl")[0];
    short(&sandbox, &[&steady[..], &["ppo.target_kl=1e-4"]].concat());
    assert!(progress(&sandbox, "kl")[0] < free / 2.0);
    short(&sandbox, &[&steady[..], &["ppo.target_kl=1e-6", "ppo.kl_mode=penalty"]].concat());
    assert!(progress(&sandbox, "kl")[0] < free / 2.0);
    assert_eq!(progress(&sandbox, "kl_coef"), [1.5, 2.25, 3.375, 5.0625]);
}

#[test]
fn a_diverging_run_fails_with_its_last_good_state() {
    let sandbox = Sandbox::new();
    let wild =
        ["--json", "--id", "wild", "ppo.lr=1e9", "ppo.max_grad_norm=null", "model.activation=relu"];
    let output = sandbox.exits(1, &[&SHORT[..], &wild].concat());
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["status"], "failed");
    assert!(
        stderr(&output).contains("error: worker 0 (Pendulum-v1), step 2048: "),
        "{}",
        stderr(&output)
    );
    assert_eq!(sandbox.json(&["train", "--resume", "wild", "ppo.lr=1e-3"])["status"], "finished");
}

#[test]
fn fifty_runs_at_once_get_fifty_folders() {
    let sandbox = Sandbox::new();
    let start = |_| {
        sandbox
            .command(&[&SHORT[..], &["steps=1"]].concat())
            .stderr(std::process::Stdio::null())
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap()
    };
    let children: Vec<_> = (0..50).map(start).collect();
    assert!(children.into_iter().all(|mut child| child.wait().unwrap().success()));
    assert_eq!(sandbox.json(&["logs", "list"]).as_array().unwrap().len(), 50);
}
