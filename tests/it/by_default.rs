//! The tasks of tests/python/by_default.py, each with no more keys than its docstring gives.

use serde_json::{Value, json};

use crate::export::play_onnx;
use crate::gymnasium::project;
use crate::off_policy::progress;
use crate::sandbox::{Sandbox, stderr};

/// Trains `run` on three seeds, none of which may warn, and shows `check` its evaluation's return.
fn on_each_seed(task: &str, keys: &[&str], check: impl Fn(&Sandbox, f64)) {
    for seed in ["seed=0", "seed=1", "seed=2"] {
        let file = if task.contains(':') { "" } else { "by_default.py:" };
        let (sandbox, env) = (project(), format!("--env={file}{task}"));
        let arguments = [&["train", "--json", "--id=run", &env, seed, "log.curve=false"], keys];
        let output = sandbox.exits(0, &arguments.concat());
        let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(!stderr(&output).contains("warning"), "{seed}: {}", stderr(&output));
        check(&sandbox, summary["evaluation"]["return_mean"].as_f64().unwrap());
    }
}

#[track_caller]
fn assert_returns(task: &str, keys: &[&str], expected: impl std::ops::RangeBounds<f64>) {
    on_each_seed(task, keys, |_, found| assert!(expected.contains(&found), "{task}: {found}"));
}

#[test]
fn dqn_declines_a_bet_that_mostly_wins_but_loses_on_average() {
    assert_returns("BadBet", &["algorithm=dqn", "steps=3e4", "eval.episodes=2000"], 0.0..=0.0);
}

#[test]
fn ppo_shuns_a_shortcut_with_a_rare_crash() {
    on_each_seed("RareCrash", &["steps=5e5", "log.info.risked=mean"], |sandbox, _| {
        let (mut sums, mut counts) = ([0.0; 2], [0.0; 2]);
        for line in progress(sandbox, "run") {
            let half = usize::from(line["step"].as_u64().unwrap() > 250_000);
            sums[half] += line["info/risked"].as_f64().unwrap();
            counts[half] += 1.0;
        }
        let [early, late] = [0, 1].map(|half| sums[half] / counts[half]);
        assert!(late < 0.25 && late < early, "{early}, and then {late}");
    });
}

#[test]
fn dqn_does_not_count_the_falls_that_only_exploring_takes() {
    assert_returns("Ledge", &["algorithm=dqn", "steps=3e4"], 1.0..=1.0);
}

#[test]
fn a_dict_is_read_by_its_names() {
    on_each_seed("Reordered", &["steps=3e4"], |sandbox, _| {
        assert_eq!(sandbox.json(&["eval", "run", "env.kwargs.swap=true"])["return_mean"], 10.0);
    });
}

#[test]
fn a_mask_in_the_observation_is_obeyed() {
    assert_returns("MaskInObservation", &["algorithm=dqn", "steps=2e4"], 10.0..=10.0);
}

#[test]
fn a_reading_in_nanoamps_is_seen() {
    assert_returns("Nanoamps", &["algorithm=dqn", "steps=3e4"], 10.0..=10.0);
}

#[test]
fn a_dim_picture_is_seen() {
    assert_returns("DimPicture", &["steps=6e3", "ppo.gamma=0", "eval.episodes=500"], 10.0..=10.0);
}

#[test]
fn stacked_colour_frames_get_a_cnn() {
    let stack = "env.wrappers=[{FrameStackObservation: {stack_size: 4}}]";
    on_each_seed(
        "Colour",
        &["steps=2e4", "ppo.gamma=0", stack, "eval.episodes=200"],
        |sandbox, found| {
            let file =
                std::fs::read(sandbox.path("runs/run/checkpoints/000020480.safetensors")).unwrap();
            let tensors = safetensors::SafeTensors::deserialize(&file).unwrap();
            assert_eq!(tensors.tensor("policy.conv0.weight").unwrap().shape(), [32, 12, 8, 8]);
            assert_eq!(found, 10.0);
        },
    );
}

#[test]
fn a_reward_that_comes_at_the_next_turn_counts() {
    assert_returns("PaidNextTurn", &["steps=5e4"], 5.0..=5.0);
}

#[test]
fn ppo_acts_within_bounds_far_from_one() {
    assert_returns("Orders", &["steps=1e5"], 8.0..);
    assert_returns("as_written.py:Setpoint", &["steps=1e5"], 9.0..);
}

#[test]
fn environments_as_people_write_them_get_their_best_return() {
    for (task, keys, best) in [
        ("NoneAtEnd", &[][..], 10.0),
        ("RowObservation", &[], 10.0),
        ("NoneInfo", &[], 10.0),
        ("PopsConfig", &["env.kwargs.config.prize=5"], 50.0),
        ("Slot", &["env.index_kwarg=index", "eval.every=1e4"], 10.0),
    ] {
        let keys = [&["steps=2e4"], keys].concat();
        assert_returns(&format!("as_written.py:{task}"), &keys, best..=best);
    }
}

#[test]
fn ppo_runs_a_microgrid_in_kilowatts() {
    let train = ["train", "--env=microgrid.py:MicrogridBox", "steps=3e5", "eval.episodes=200"];
    let evaluation = &project().json(&train)["evaluation"];
    assert!(evaluation["return_mean"].as_f64().unwrap() > -1900.0, "{evaluation}");
}

#[test]
fn a_mask_that_allows_nothing_allows_everything() {
    // Half of the episodes end in the corner. The standard error is 0.016.
    let keys = ["algorithm=dqn", "steps=2e4", "eval.episodes=1000"];
    assert_returns("Cornered", &keys, 9.43..9.57);
}

#[test]
fn the_critics_entry_does_not_reach_the_policy() {
    on_each_seed("Privileged", &["steps=3e4"], |sandbox, _| {
        let lie = ["eval", "run", "env.kwargs.lie=true", "--dataset=data.npz"];
        assert_eq!(sandbox.json(&lie)["return_mean"], 10.0);
        sandbox.json(&["export", "run", "--onnx=policy.onnx"]);
        let found =
            play_onnx(sandbox, &["compare", "policy.onnx", "data.npz", "by_default:Privileged"]);
        assert_eq!(json!([found["entries"], found["error"]]), json!([["policy"], 0.0]));
    });
    for keys in [["algorithm=dqn", "replay.warmup=500"], ["model.shared=true", "ppo.lr=0.01"]] {
        let sandbox = project();
        let checked = sandbox.json(&["env", "check", "--env=by_default.py:Privileged"]);
        assert_eq!(checked["policy_input"], "a vector of 2");
        let train = ["train", "--id=run", "--env=by_default.py:Privileged", "steps=6000"];
        sandbox.json(&[&train[..], &keys].concat());
        assert_eq!(sandbox.json(&["eval", "run", "env.kwargs.lie=true"])["return_mean"], 10.0);
    }
}
