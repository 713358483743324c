//! Runs that a released rlkit stored, and the bits that it computed from them.
//!
//! tests/fixtures/released/make.py made both. A failure here means a broken promise, or else new
//! bits, which are a decision: see "Invariants" in docs/architecture.md.

use serde_json::Value;

use crate::sandbox::{Sandbox, repository, stderr};

/// A folder with the stored run `name`, and what the release made of it.
pub fn stored(name: &str) -> (Sandbox, Value) {
    let (sandbox, fixtures) = (Sandbox::new(), repository("tests/fixtures/released"));
    let read = |file: &str| std::fs::read(fixtures.join(file)).unwrap();
    let all: Value = serde_json::from_slice(&read("expected.json")).unwrap();
    let step = all[name]["steps"].as_u64().unwrap();
    sandbox.write("stored.py", read("stored.py"));
    for file in ["log.yaml".into(), format!("checkpoints/{step:09}.safetensors")] {
        sandbox.write(&format!("runs/{name}/{file}"), read(&format!("{name}/{file}")));
    }
    (sandbox, all[name].clone())
}

#[track_caller]
fn assert_close(found: &Value, expected: &Value) {
    let (found, expected) = (found.as_f64().unwrap(), expected.as_f64().unwrap());
    assert!((found - expected).abs() <= 1e-4 * expected.abs().max(1.0), "{found}, not {expected}");
}

pub fn assert_opens_evaluates_exports_and_resumes(name: &str) {
    let (sandbox, expected) = stored(name);
    let shown = sandbox.json(&["logs", "show", name]);
    assert_eq!((&shown["status"], &shown["steps"]), (&expected["status"], &expected["steps"]));
    let lines = sandbox.read(&format!("runs/{name}/log.yaml")).matches("event: progress").count();
    assert_eq!(shown["progress"].as_array().unwrap().len(), lines);

    let played = sandbox.json(&["eval", name, "--episodes=40"]);
    assert_close(&played["return_mean"], &expected["return_mean"]);

    sandbox.json(&["export", name, "--onnx", "policy.onnx"]);
    let model = std::fs::read(sandbox.path("policy.onnx")).unwrap();
    let weights = expected["weights_sha256"].as_str().unwrap();
    assert!(memchr::memmem::find(&model, weights.as_bytes()).is_some());
    let script = repository("tests/python/play_onnx.py");
    let actions = sandbox.python(&[script.to_str().unwrap(), "probe", "policy.onnx"]);
    let (actions, wanted): (Vec<Value>, _) =
        (serde_json::from_str(&actions).unwrap(), expected["onnx_actions"].as_array().unwrap());
    assert_eq!(actions.len(), wanted.len());
    actions.iter().zip(wanted).for_each(|(found, wanted)| assert_close(found, wanted));

    let output = sandbox.exits(0, &["train", "--json", "--resume", name, "steps=512"]);
    let (said, resumed) = (stderr(&output), serde_json::from_slice::<Value>(&output.stdout));
    let from = format!("from step {}", expected["steps"]);
    assert!(said.contains(&from) && !said.contains("warning"), "{name}: {said}");
    let resumed = resumed.unwrap();
    let backend =
        expected["backend"].as_str().filter(|_| cfg!(feature = "torch")).unwrap_or("native");
    assert!(resumed["steps"] == 512 && resumed["backend"] == backend, "{resumed}");
}

#[test]
fn stored_runs_open_evaluate_export_and_resume() {
    for name in ["box", "discrete", "context", "shared", "masks", "stopped", "actions", "async"] {
        assert_opens_evaluates_exports_and_resumes(name);
    }
}

/// They were trained on torch, where a build that has it goes on with them.
#[test]
fn a_stored_cnn_and_lstm_open_evaluate_export_and_resume() {
    ["cnn", "lstm"].into_iter().for_each(assert_opens_evaluates_exports_and_resumes);
}

#[test]
fn a_stored_run_pools_with_a_new_seed_though_keys_have_been_added_since() {
    let (sandbox, expected) = stored("discrete");
    assert!(!sandbox.read("runs/discrete/log.yaml").contains("algorithm"));
    let steps = format!("steps={}", expected["steps"]);
    sandbox.json(&["train", "--rerun=discrete", "--id=new", "seed=77", &steps]);
    assert!(sandbox.read("runs/new/log.yaml").contains("algorithm: ppo"));
    let groups =
        &sandbox.json(&["logs", "compare", "discrete", "new", "--metric=return"])["groups"];
    assert_eq!(
        (groups.as_array().unwrap().len(), &groups[0]["runs"]),
        (1, &serde_json::json!(["discrete", "new"]))
    );
}

/// Sines and logarithms come from the system's C library, so the bits are pinned for one system.
#[cfg(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu"))]
#[test]
fn new_and_resumed_runs_give_the_released_bits_on_each_instruction_set() {
    let best = Sandbox::new().json(&["devices"])["simd"].clone();
    let sets = ["avx512", "avx2", "portable"];
    for simd in &sets[sets.iter().position(|set| best == *set).unwrap()..] {
        for name in ["box", "discrete", "context", "shared", "masks", "stopped", "actions"] {
            let (sandbox, expected) = stored(name);
            let fresh = expected["arguments"].as_array().unwrap().iter();
            for (kind, arguments) in [
                ("fresh", fresh.map(|word| word.as_str().unwrap()).collect()),
                ("resumed", vec!["--resume", name, "steps=512"]),
            ] {
                let mut command = sandbox.command(&[&["train", "--json"], &arguments[..]].concat());
                let output = command.env("RLKIT_SIMD", simd).output().unwrap();
                assert!(output.status.success(), "{}", stderr(&output));
                let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
                assert_eq!(summary["weights_sha256"], expected[kind][simd], "{name} {kind} {simd}");
            }
        }
    }
}

/// With no hidden layer, a trunk each and a shared one are the same layers, but not the same bits.
#[cfg(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu"))]
#[test]
fn linear_policies_give_the_released_bits() {
    let sandbox = Sandbox::new();
    let best = sandbox.json(&["devices"])["simd"].clone();
    let set = ["avx512", "avx2", "portable"].iter().position(|set| best == *set).unwrap();
    for (shared, released) in [
        ("model.shared=false", ["e0d1ba686870", "79bdcb0f842d", "58a00cb96ef9"]),
        ("model.shared=true", ["030d09c7969e", "eb788173b395", "d3e8b8ceb859"]),
    ] {
        let run =
            sandbox.json(&["train", "--env=CartPole-v1", "steps=4096", "model.hidden=[]", shared]);
        assert_eq!(&run["weights_sha256"].as_str().unwrap()[..12], released[set], "{shared}");
    }
}
