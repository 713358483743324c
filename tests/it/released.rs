//! What a released rlkit stored opens whole, and goes on with its own settings.
//!
//! tests/fixtures/released/make.py made the samples, and noted what that release made of them. A
//! failure here means a broken promise.

use std::path::Path;

use serde_json::{Value, json};

use sha2::Digest;

use crate::gymnasium::assert_says;
use crate::sandbox::{Sandbox, repository, stderr};

fn copy(from: &Path, sandbox: &Sandbox, to: &str) {
    let Ok(entries) = std::fs::read_dir(from) else {
        return drop(sandbox.write(to, std::fs::read(from).unwrap()));
    };
    for name in entries.map(|entry| entry.unwrap().file_name()) {
        copy(&from.join(&name), sandbox, &format!("{to}/{}", name.display()));
    }
}

/// A folder with these stored runs, and what the release made of the first.
fn stored(names: &[&str]) -> (Sandbox, Value) {
    let (sandbox, fixtures) = (Sandbox::new(), repository("tests/fixtures/released"));
    ["stored.py", "entries.py"].iter().for_each(|name| copy(&fixtures.join(name), &sandbox, name));
    names.iter().for_each(|name| copy(&fixtures.join(name), &sandbox, &format!("runs/{name}")));
    let bytes = std::fs::read(fixtures.join("expected.json")).unwrap();
    (sandbox, serde_json::from_slice::<Value>(&bytes).unwrap()[names[0]].clone())
}

/// The arguments that it was started with.
fn arguments(expected: &Value) -> Vec<&str> {
    expected["arguments"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect()
}

/// Each key of `then` has its value in `now`, which may have more.
#[track_caller]
fn assert_keeps(now: &Value, then: &Value, key: &str) {
    match then.as_object().filter(|section| !section.is_empty()) {
        Some(section) => {
            section.iter().for_each(|(key, child)| assert_keeps(&now[key], child, key))
        }
        None => assert_eq!(now, then, "{key}"),
    }
}

/// As the newest checkpoint of a run has it, which is what it was trained with.
fn trained_with(sandbox: &Sandbox, id: &str) -> Value {
    let folder = std::fs::read_dir(sandbox.path(&format!("runs/{id}/checkpoints"))).unwrap();
    let newest = folder.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).max();
    let file = std::fs::read(newest.unwrap()).unwrap();
    let (_, header) = safetensors::SafeTensors::read_metadata(&file).unwrap();
    serde_json::from_str(&header.metadata().as_ref().unwrap()["config"]).unwrap()
}

#[track_caller]
fn assert_close(found: &Value, expected: &Value) {
    let (found, expected) = (found.as_f64().unwrap(), expected.as_f64().unwrap());
    assert!((found - expected).abs() <= 1e-4 * expected.abs().max(1.0), "{found}, not {expected}");
}

fn assert_opens_evaluates_and_exports(sandbox: &Sandbox, name: &str, expected: &Value) {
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
}

fn assert_goes_on(sandbox: &Sandbox, name: &str, expected: &Value, backend: &str) {
    let mut before = sandbox.json(&["logs", "show", name]);
    let backend = format!("backend={backend}");
    let output = sandbox.exits(0, &["train", "--json", "--resume", name, "steps=512", &backend]);
    let (said, resumed) = (stderr(&output), serde_json::from_slice::<Value>(&output.stdout));
    let from = format!("from step {}", expected["steps"]);
    // That a picture is read as numbers is worth saying again.
    let warns = said.lines().any(|line| line.contains("warning") && !line.contains("gets no CNN"));
    assert!(said.contains(&from) && !warns, "{name}: {said}");
    let resumed = resumed.unwrap();
    assert!(resumed["steps"] == 512 && resumed["weights_sha256"] != expected["weights_sha256"]);

    let after = sandbox.json(&["logs", "show", name]);
    let known = before["progress"].as_array().unwrap().len();
    let later = &after["progress"].as_array().unwrap()[known..];
    // The stored policy plays the next round, from the stored episodes and random streams.
    if let Some(wanted) = expected.get("next_return") {
        assert_close(&later[0]["return"], wanted);
    }
    assert_eq!(later.last().unwrap().get("replay_size"), expected.get("replay_size"), "{name}");
    before["config"]["steps"] = 512.into();
    before["config"]["backend"] = backend["backend=".len()..].into();
    assert_keeps(&trained_with(sandbox, name), &before["config"], name);

    // What it saves now opens as well, and the job that began it is still its own.
    let played = sandbox.json(&["eval", name]);
    assert_close(&played["return_mean"], &resumed["evaluation"]["return_mean"]);
    let again = sandbox.json(&[&["train", "--id", name], &arguments(expected)[..]].concat());
    assert_eq!(again["weights_sha256"], resumed["weights_sha256"]);
}

pub fn assert_whole(names: &[&str], backend: &str) {
    for name in names {
        let (sandbox, expected) = stored(&[name]);
        assert_opens_evaluates_and_exports(&sandbox, name, &expected);
        assert_goes_on(&sandbox, name, &expected, backend);
    }
}

#[test]
fn stored_runs_open_evaluate_export_and_resume() {
    let names = ["box", "discrete", "context", "shared", "masks", "stopped", "actions", "async"];
    assert_whole(&names, "auto");
}

#[test]
fn a_stored_cnn_and_lstm_open_evaluate_export_and_resume() {
    assert_whole(&["cnn", "lstm"], "auto");
}

#[test]
fn stored_policies_keep_the_units_of_their_actions() {
    assert_whole(&["bounds", "squashed"], "auto");
}

#[test]
fn stored_policies_read_their_observations_as_they_did() {
    assert_whole(&["images", "flat-image", "flat-frames", "groups", "mask-entry"], "auto");
}

#[test]
fn stored_buffers_come_back() {
    assert_whole(&["sac", "td3", "dqn", "dqn-images"], "auto");
}

#[test]
fn fine_tuning_takes_a_stored_policy_with_nothing_else_said() {
    for name in ["bounds", "images", "flat-image", "flat-frames", "groups", "mask-entry", "dqn"] {
        let (sandbox, expected) = stored(&[name]);
        let (parent, mut child) = (format!("init_from={name}"), arguments(&expected));
        child.retain(|word| !word.starts_with("model"));
        sandbox.json(&[&["train", "--id=child", &parent, "steps=64"], &child[..]].concat());
        let played = sandbox.json(&["eval", "child", "--checkpoint=0", "--episodes=40"]);
        assert_close(&played["return_mean"], &expected["return_mean"]);
    }
}

#[test]
fn a_stopped_sweep_goes_on_as_it_began() {
    for is_requeued in [false, true] {
        let (sandbox, expected) = stored(&["sweep", "sweep-0", "sweep-1"]);
        let finished = sandbox.read("runs/sweep-0/log.yaml");
        let result = sandbox.json(&match is_requeued {
            true => [&arguments(&expected)[..], &["--id=sweep"]].concat(),
            false => vec!["sweep", "--resume=sweep"],
        });
        assert_eq!(sandbox.read("runs/sweep-0/log.yaml"), finished);
        assert_says(&sandbox.read("runs/sweep-1/log.yaml"), &["event: resumed, step: 2048"]);
        assert_keeps(&trained_with(&sandbox, "sweep-2"), &expected["config"], "");
        // Runs that differed in any setting would form groups of their own.
        assert_eq!(result["groups"][0]["runs"], json!(["sweep-0", "sweep-1", "sweep-2"]));
        let other = [&arguments(&expected)[..], &["--id=sweep", "ppo.epochs=10"]].concat();
        assert_says(&sandbox.refusal(&other), &["`ppo.epochs` is 4, not 10"]);
    }
}

#[test]
fn a_stopped_search_goes_on_as_it_began_and_its_winner_keeps_those_settings() {
    for is_requeued in [false, true] {
        let (sandbox, expected) = stored(&["search"]);
        let result = sandbox.json(&match is_requeued {
            true => [&arguments(&expected)[..], &["--id=search"]].concat(),
            false => vec!["tune", "--resume=search"],
        });
        assert_keeps(&trained_with(&sandbox, "search/trial-002"), &expected["config"], "");
        let winner = format!("search/{}", result["best"]["runs"][0].as_str().unwrap());
        let mut config = sandbox.json(&["config", "show", "--config=runs/search/best.yaml"]);
        config["seed"] = result["best"]["seeds"][0].clone();
        assert_eq!(config, trained_with(&sandbox, &winner));
        assert!(config["workers"]["merge"] == "weights" && config["ppo"]["value_coef"] == 0.5);
        for (change, named) in [
            ("ppo.value_coef=0.25", "`ppo.value_coef` is 0.5, not 0.25"),
            ("--search=ppo.lr=1e-3..1e-2", "other keys or values"),
            ("ppo.clip=0.2", "other keys or values"),
        ] {
            let other = [&arguments(&expected)[..], &["--id=search", change]].concat();
            assert_says(&sandbox.refusal(&other), &[named]);
        }
    }
}

#[test]
fn a_stored_log_of_a_users_own_loop_and_its_figures_open() {
    let (sandbox, _) = stored(&["own-loop"]);
    let shown = sandbox.json(&["logs", "show", "own-loop"]);
    let losses: Value =
        shown["progress"].as_array().unwrap().iter().map(|line| line["loss"].clone()).collect();
    assert_eq!(losses, json!([0.5, 0.25, 0.125]));
    assert!(shown["status"] == "finished" && shown["config"] == json!({"seed": 3, "rate": 0.5}));
    let code = sandbox.exits(0, &["logs", "show", "own-loop", "--code"]).stdout;
    assert_says(&String::from_utf8_lossy(&code), &["def halve("]);

    copy(&repository("tests/fixtures/released/figures"), &sandbox, ".");
    sandbox.exits(0, &["plot", "curve", "own-loop", "-o", "now.svg"]);
    sandbox.exits(0, &["plot", "unpack", "now.svg"]);
    let data = sandbox.read("now/data.csv");
    assert!(data.lines().count() == 4 && data.ends_with(",0.125\n"), "{data}");
    for kind in ["png", "svg", "pdf"] {
        sandbox
            .exits(0, &["plot", "redraw", &format!("curve.{kind}"), "-o", &format!("{kind}.svg")]);
        sandbox.exits(0, &["plot", "unpack", &format!("{kind}.svg")]);
        assert_eq!(sandbox.read(&format!("{kind}/data.csv")), data);
    }
}

#[test]
fn a_stored_run_pools_with_a_new_seed_though_keys_have_been_added_since() {
    let (sandbox, expected) = stored(&["discrete"]);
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

#[test]
fn checkpoints_of_format_2_play_as_they_did_and_resume() {
    for name in ["cnn", "lstm", "sac", "categorical", "hindsight", "module", "module-td3"] {
        let (sandbox, stored) = (Sandbox::new(), repository("tests/fixtures/checkpoint-format-2"));
        copy(&stored.join("lamps.py"), &sandbox, "lamps.py");
        copy(&stored.join(name), &sandbox, &format!("runs/{name}"));
        let events = sandbox.json(&["logs", "show", name])["events"].take();
        let logged =
            events.as_array().unwrap().iter().find(|event| event["event"] == "eval").unwrap();
        assert_close(
            &sandbox.json(&["eval", name, "--episodes=10"])["return_mean"],
            &logged["return_mean"],
        );
        let said = stderr(&sandbox.exits(0, &["train", "--resume", name, "steps=512"]));
        assert!(said.contains("from step 256") && !said.contains("warning"), "{said}");
    }
}

/// A stored run with a module, and what fine-tunes it, which needs no PyTorch either.
pub fn with_a_module(name: &str) -> (Sandbox, [&'static str; 3]) {
    let sandbox = Sandbox::new();
    copy(&repository("tests/fixtures/checkpoint-format-2").join(name), &sandbox, "runs/stored");
    (sandbox, ["train", "--rerun=stored", "init_from=stored"])
}

#[test]
fn a_stored_module_needs_no_python_and_is_checked_as_it_is_read() {
    let (sandbox, tune) = with_a_module("module-td3");
    let without_python = |arguments: &[&str]| {
        let output = sandbox.command(arguments).env("RLKIT_PYTHON", "/none").output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
    };
    without_python(&tune);
    without_python(&["train", "--resume=stored", "steps=512"]);
    without_python(&["export", "stored", "--onnx=policy.onnx"]);

    // A view that reaches past its input, under a checksum that fits.
    let mut file =
        std::fs::read(sandbox.path("runs/stored/checkpoints/000000512.safetensors")).unwrap();
    let after =
        |file: &[u8], text: &str| memchr::memmem::find(file, text.as_bytes()).unwrap() + text.len();
    let (start, seal) = (after(&file, r#"view\":{\"start\":"#), after(&file, r#""sha256":""#));
    file[start] = b'9';
    file[seal..seal + 64].fill(b'0');
    let digits =
        String::from_iter(sha2::Sha256::digest(&file).iter().map(|byte| format!("{byte:02x}")));
    file[seal..seal + 64].copy_from_slice(digits.as_bytes());
    std::fs::write(sandbox.path("edited.safetensors"), file).unwrap();
    let said = sandbox.refusal(&["eval", "edited.safetensors"]);
    assert!(said.contains("its policy cannot be run: its operation"), "{said}");
}
