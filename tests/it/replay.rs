//! Resuming with a replay buffer, and what its checkpoints survive.

use std::collections::BTreeSet;
use std::process::Stdio;

use serde_json::Value;

use crate::gymnasium::{assert_says, project};
use crate::off_policy::{progress, small, train, words};
use crate::sandbox::{Sandbox, repository, rlkit, stderr, wait_until};

/// Gives the weights, and what it said.
fn resume(sandbox: &Sandbox, id: &str, more: &[&str]) -> (Value, String) {
    let output = sandbox.exits(0, &[&["train", "--json", "--resume", id], more].concat());
    (
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["weights_sha256"].take(),
        stderr(&output),
    )
}

fn label(sandbox: &Sandbox, id: &str, step: u64) -> Value {
    let file = std::fs::read(sandbox.path(&format!("runs/{id}/checkpoints/{step:09}.safetensors")))
        .unwrap();
    let header: Value =
        serde_json::Deserializer::from_slice(&file[8..]).into_iter().next().unwrap().unwrap();
    serde_json::from_str(header["__metadata__"]["label"].as_str().unwrap()).unwrap()
}

fn named(label: &Value) -> BTreeSet<String> {
    serde_json::from_value(label["segments"].clone()).unwrap_or_default()
}

fn on_disk(sandbox: &Sandbox, id: &str) -> BTreeSet<String> {
    let files = std::fs::read_dir(sandbox.path(&format!("runs/{id}/checkpoints/segments")));
    files
        .into_iter()
        .flatten()
        .map(|file| file.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn a_resumed_run_has_an_unbroken_ones_bits_on_any_number_of_cores() {
    let prioritized = ["replay={prioritized: true, capacity: 300}", "env.context=3"];
    for (algorithm, more) in [
        ("sac", &["sac.updates_per_step=0.3"][..]),
        ("sac", &[&prioritized[..], &["env.id=environments.py:Walk"]].concat()),
        ("td3", &["replay.capacity=300", "td3.exploration=ladder", "td3.policy_delay=3"]),
        ("dqn", &[&prioritized[..], &["dqn={exploration: ladder, target_every: 7}"]].concat()),
    ] {
        let sandbox = project();
        let part = small(algorithm, "part", &[more, &["steps=352"]].concat());
        assert!(
            sandbox
                .command(&words(&part))
                .env("RAYON_NUM_THREADS", "1")
                .output()
                .unwrap()
                .status
                .success()
        );
        let whole = small(algorithm, "whole", &[more, &["--json", "steps=704"]].concat());
        let whole = sandbox.command(&words(&whole)).env("RAYON_NUM_THREADS", "3").output().unwrap();
        let (weights, said) = resume(&sandbox, "part", &["steps=704"]);
        assert_eq!(
            weights,
            serde_json::from_slice::<Value>(&whole.stdout).unwrap()["weights_sha256"]
        );
        assert!(!said.contains("warning"), "{said}");
    }
}

#[test]
fn runs_killed_at_random_moments_resume_to_the_same_bits() {
    let script = repository("tests/python/kill_and_resume.py");
    let arguments = [
        script.to_str().unwrap(),
        &rlkit(),
        "6",
        "pendulum-sac",
        "steps=6000",
        "eval={every: 1000, episodes: 2}",
    ];
    let more = [
        "replay={prioritized: true, capacity: 2000}",
        "sac={batch: 32, updates_per_step: 0.25}",
        "model.critic.atoms=64",
        "log.curve=false",
    ];
    assert!(Sandbox::new().python(&[&arguments[..], &more].concat()).contains(" stops in "));
}

#[test]
fn only_the_newest_checkpoints_keep_a_buffer_and_a_best_one_is_never_resumed_from() {
    let sandbox = project();
    let whole = train(&sandbox, "td3", "run", &["env.id=known_values.py:Fading", "steps=1024"]);
    let best = label(&sandbox, "run", 1024)["best"]["step"].as_u64().unwrap();
    assert!(best < 1024 && named(&label(&sandbox, "run", best)).is_empty());
    std::fs::remove_file(sandbox.path("runs/run/checkpoints/000001024.safetensors")).unwrap();
    let (weights, said) = resume(&sandbox, "run", &[]);
    assert!(weights == whole["weights_sha256"] && said.contains("starts over"), "{said}");

    train(
        &sandbox,
        "sac",
        "kept",
        &["steps=1024", "replay.capacity=300", "checkpoint={every: 256, keep: 1}"],
    );
    assert_eq!(on_disk(&sandbox, "kept"), named(&label(&sandbox, "kept", 1024)));
    sandbox.json(&["eval", "kept", "--checkpoint=256", "--episodes=1"]);
}

#[test]
fn the_last_checkpoints_segments_are_written_while_it_trains() {
    let sandbox = project();
    let more = ["env.id=known_values.py:Stalls", "replay.capacity=2000", "checkpoint.seconds=1e6"];
    let (gate, arguments) = (sandbox.write("gate", ""), small("td3", "run", &more));
    let mut child = sandbox
        .command(&words(&arguments))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    // 384 steps in, it has 772 rows, and a segment holds 256.
    let whole = || on_disk(&sandbox, "run").into_iter().filter(|name| name.len() == 64);
    wait_until("three segments are written", || whole().count() == 3);
    let early: BTreeSet<String> = whole().collect();
    std::fs::remove_file(gate).unwrap();
    assert!(child.wait().unwrap().success());
    let last = named(&label(&sandbox, "run", 512));
    assert!(early.is_subset(&last) && on_disk(&sandbox, "run") == last);
}

#[test]
fn a_damaged_segment_gives_way_to_an_earlier_checkpoint_and_none_at_all_to_a_refill() {
    let sandbox = Sandbox::new();
    train(&sandbox, "sac", "run", &["checkpoint.every=256"]);
    let newer = &named(&label(&sandbox, "run", 512)) - &named(&label(&sandbox, "run", 256));
    sandbox.write(&format!("runs/run/checkpoints/segments/{}", newer.first().unwrap()), "damage");
    let (weights, said) = resume(&sandbox, "run", &["steps=768"]);
    assert_says(&said, &["does not match its checksum", "from step 256"]);
    assert_eq!(weights, train(&sandbox, "sac", "whole", &["steps=768"])["weights_sha256"]);

    std::fs::remove_dir_all(sandbox.path("runs/run/checkpoints/segments")).unwrap();
    assert_says(
        &resume(&sandbox, "run", &["steps=1024"]).1,
        &["from step 768", "refills it for 64 steps"],
    );
}

#[test]
fn without_saving_the_buffer_a_resume_refills_it_and_says_so() {
    let sandbox = Sandbox::new();
    train(&sandbox, "td3", "run", &["replay.save=false", "env.context=4"]);
    assert!(on_disk(&sandbox, "run").is_empty());
    assert_says(
        &resume(&sandbox, "run", &["steps=768"]).1,
        &["`replay.save` is false", "refills it"],
    );
    let last = progress(&sandbox, "run").pop().unwrap();
    assert_eq!(last["updates"], (768 - 2 * 64) / 4);
    assert_eq!(last["replay_size"], 256 + 4 * 4);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_loses_no_checkpoint() {
    let sandbox = Sandbox::new();
    train(&sandbox, "sac", "run", &["checkpoint={keep: 1, seconds: 0}", "replay.capacity=300"]);
    let before = on_disk(&sandbox, "run");
    let mut full = crate::system::faulty(
        &sandbox,
        ("FULL", "/segments/"),
        &["train", "--resume", "run", "steps=2048"],
    );
    let output = full.output().unwrap();
    assert!(output.status.code() == Some(1) && on_disk(&sandbox, "run") == before);
    assert_says(&stderr(&output), &["No space left", "saved up to step 512"]);
    let whole = train(&sandbox, "sac", "whole", &["steps=2048", "replay.capacity=300"]);
    assert_eq!(resume(&sandbox, "run", &[]).0, whole["weights_sha256"]);
}

#[test]
fn fine_tuning_takes_over_the_critics_and_acts_on_its_policy_from_the_start() {
    let sandbox = project();
    let aim = ["env.id=known_values.py:Aim", "normalize.rewards=false"];
    train(
        &sandbox,
        "td3",
        "parent",
        &[&aim[..], &["steps=3072", "replay.warmup=512", "td3.lr=0.01"]].concat(),
    );
    train(&sandbox, "td3", "child", &[&aim[..], &["init_from=parent", "td3.lr=1e-5"]].concat());
    let lines = progress(&sandbox, "child");
    // Random actions get -2.3.
    assert!(lines[0]["return"].as_f64().unwrap() > -0.5, "{}", lines[0]);
    let loss = |id: &str| progress(&sandbox, id).pop().unwrap()["q_loss"].as_f64().unwrap();
    train(&sandbox, "td3", "new", &[&aim[..], &["td3.lr=1e-5"]].concat());
    assert!(loss("child") < loss("new") / 20.0);

    let other = sandbox.refusal(&words(&small("sac", "other", &[aim[0], "init_from=parent"])));
    assert_says(&other, &["cannot change `algorithm`"]);
    train(&sandbox, "dqn", "dueling", &[]);
    for arguments in [
        small("dqn", "plain", &["init_from=dueling"]),
        vec!["train".into(), "--resume=dueling".into()],
    ] {
        let arguments = [&words(&arguments)[..], &["dqn.dueling=false"]].concat();
        assert_says(&sandbox.refusal(&arguments), &["cannot change `dqn.dueling`"]);
    }
}

#[test]
fn stored_runs_with_a_buffer_evaluate_and_resume() {
    for (id, rows) in [("sac", 516), ("td3", 516), ("dqn", 200)] {
        let sandbox = Sandbox::new();
        std::fs::create_dir(sandbox.path("runs")).unwrap();
        let stored = repository("tests/fixtures/off-policy-format-1").join(id);
        assert!(
            std::process::Command::new("cp")
                .arg("-r")
                .args([stored, sandbox.path("runs")])
                .status()
                .unwrap()
                .success()
        );
        let logged = sandbox.json(&["logs", "show", id])["events"].as_array().unwrap().clone();
        let logged = logged.iter().find(|event| event["event"] == "eval").unwrap()["return_mean"]
            .as_f64()
            .unwrap();
        let played = sandbox.json(&["eval", id, "--episodes=2"])["return_mean"].as_f64().unwrap();
        assert!((played - logged).abs() < 1e-3 * logged.abs(), "{played}, not {logged}");
        let said = resume(&sandbox, id, &["steps=512"]).1;
        assert!(said.contains("from step 256") && !said.contains("warning"), "{said}");
        assert_eq!(progress(&sandbox, id).pop().unwrap()["replay_size"], rows);
    }
}
