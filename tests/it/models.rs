//! CNNs, LSTMs and bf16 in the default build.

use serde_json::Value;

use crate::batched::{FORK_LEARNERS, assert_values_the_garden};
use crate::export::{assert_exports, assert_same_actions_in_onnx};
use crate::gymnasium::{assert_says, project, small};
use crate::off_policy;
use crate::sandbox::{Sandbox, stderr};

pub const SMALL_CNN: &str =
    "model.cnn={layers: [[8, 3, 2], [8, 2, 1]], features: 16, pixel_mean: 10, pixel_std: 200}";

pub fn trained_return(sandbox: &Sandbox, arguments: &[&str]) -> f64 {
    sandbox.json(&[&["train", "log.curve=false", "--config"], arguments].concat());
    sandbox.json(&["eval", "latest", "--episodes", "1000"])["return_mean"].as_f64().unwrap()
}

/// That a PPO run on `backend` which stops, on one thread, goes on to an unbroken one's weights.
pub fn assert_resumes_exactly(backend: &str, model: &[&str]) {
    let (sandbox, chosen) = (project(), format!("backend={backend}"));
    let model = &[model, &[&*chosen]].concat();
    let mut one_thread = sandbox.command(&small("part", &[model, &["steps=96"][..]].concat()));
    assert!(one_thread.env("RAYON_NUM_THREADS", "1").output().unwrap().status.success());
    let resumed = sandbox.json(&["train", "--resume", "part", "steps=256"]);
    assert_eq!(resumed["backend"], backend);
    let whole = sandbox.json(&small("whole", model));
    assert_eq!(resumed["weights_sha256"], whole["weights_sha256"], "{model:?}");
}

/// The same for an off-policy run, in a sandbox that then has the unbroken one as `run`.
pub fn assert_replay_resumes_exactly(algorithm: &str, more: &[&str]) -> (Sandbox, Value) {
    let sandbox = project();
    let train = |id, steps| off_policy::train(&sandbox, algorithm, id, &[more, &[steps]].concat());
    train("part", "steps=96");
    let mut resume = sandbox.command(&["train", "--json", "--resume", "part", "steps=128"]);
    let resumed = resume.env("RAYON_NUM_THREADS", "1").output().unwrap().stdout;
    let resumed: Value = serde_json::from_slice(&resumed).unwrap();
    assert_eq!(resumed["weights_sha256"], train("run", "steps=128")["weights_sha256"]);
    (sandbox, resumed)
}

pub const LSTM_AND_CNN: [&[&str]; 2] = [
    &["env.id=Recall-v0", "model.lstm=8", "ppo.sequence=5", "workers.merge=gradients"],
    &["env.id=Catch-v0", "env.context=2", "workers.rollout=12"],
];
pub const DQN_ON_PIXELS: [&str; 4] =
    ["env.id=Catch-v0", "env.context=2", "replay.prioritized=true", "dqn.exploration=ladder"];

#[test]
fn catch_is_learnt_from_pixels() {
    let score = trained_return(&Sandbox::new(), &["catch"]);
    assert!(score >= 0.9, "{score}");
}

#[test]
fn recall_is_learnt_with_memory_and_only_with_it() {
    for shared in ["model.shared=true", "model.shared=false"] {
        let score = trained_return(&Sandbox::new(), &["recall", shared]);
        assert!(score >= 0.9, "{shared}: {score}");
    }
    let score = trained_return(&Sandbox::new(), &["recall", "model.lstm=0"]);
    assert!((score - 0.25).abs() < 0.05, "{score}");
}

#[test]
fn sac_and_td3_learn_from_pixels() {
    for algorithm in ["sac", "td3"] {
        let (sandbox, often) = (project(), format!("{algorithm}.updates_per_step=1"));
        let lamp = ["env.id=sights.py:Lamp", SMALL_CNN, "steps=3000", "replay.warmup=512", &often];
        off_policy::train(&sandbox, algorithm, "run", &lamp);
        // A blind policy gets -1.
        let score = sandbox.json(&["eval", "run"])["return_mean"].as_f64().unwrap();
        assert!(score > -0.5, "{algorithm}: {score}");
    }
}

#[test]
fn cnns_and_lstms_resume_exactly_on_any_number_of_threads() {
    LSTM_AND_CNN.iter().for_each(|model| assert_resumes_exactly("native", model));
    assert_replay_resumes_exactly("dqn", &DQN_ON_PIXELS);
    let pixels = ["env.id=environments.py:Pixels", "env.kwargs.shape=[9, 8, 3]", SMALL_CNN];
    let (sandbox, _) = assert_replay_resumes_exactly("sac", &pixels);
    assert_same_actions_in_onnx(&sandbox, pixels);
}

#[test]
fn an_lstm_learns_from_agents_that_come_and_go() {
    let lstm = ["--env=teams.py:Visit", "model.lstm=4", "ppo.sequence=4", "steps=40000"];
    assert_values_the_garden(&[FORK_LEARNERS[0], &lstm].concat());
}

#[test]
fn masks_hold_with_an_lstm() {
    let sandbox = project();
    sandbox.json(&small("run", &["env.id=environments.py:Masked", "model.lstm=4"]));
    assert_eq!(sandbox.json(&["eval", "run"])["return_mean"], 7.0);
}

#[test]
fn cnns_lstms_and_the_smooth_activations_export() {
    let pixels = "env.id=environments.py:Pixels";
    assert_exports(&["model.lstm=6", "model.activation=elu"]);
    assert_exports(&[pixels, "env.kwargs.shape=[40, 45, 3]", "env.context=2", "ppo.lr=1e-4"]);
    let model = "model={hidden: [8], shared: true, lstm: 4, activation: silu}";
    assert_exports(&[pixels, "env.kwargs.shape=[2, 45, 40]", model, "ppo.lr=1e-4"]);
}

#[test]
fn a_cnn_that_cannot_work_is_refused_and_one_without_an_image_is_warned_of() {
    let sandbox = project();
    for (setting, says) in [
        ("model.cnn.layers=[[8, 30, 1], [8, 30, 1]]", "at least 59 pixels a side"),
        ("model.cnn.layers=[[8, 3]]", "[filters, kernel, stride], found [8, 3]"),
        ("model.cnn.layers=[[8, 3, 0]]", "found 0"),
        ("model.cnn.pixel_std=0.25", "from 1 to 255, as pixels are"),
        ("model.cnn.layers=[]", "from 1 to 256 layers"),
        ("model.cnn.layers=[[1e6, 1, 1], [1e6, 1, 1]]", "cannot fit in memory"),
    ] {
        assert_says(
            &sandbox.refusal(&small("run", &["env.id=Catch-v0", setting])),
            &[says, "model.cnn"],
        );
    }
    assert!(!sandbox.path("runs").exists());
    let said = stderr(&sandbox.exits(0, &small("run", &[SMALL_CNN])));
    assert_says(&said, &["`model.cnn` has no effect"]);
}

#[test]
fn bf16_learns_repeats_and_resumes_or_says_that_it_runs_in_f32() {
    let sandbox = Sandbox::new();
    let train = |variable: (&str, &str), arguments: &[&str]| {
        let mut command = sandbox.command(&[&["train", "--json"], arguments].concat());
        let output = command.env(variable.0, variable.1).output().unwrap();
        let summary: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", stderr(&output)));
        (summary["weights_sha256"].clone(), stderr(&output))
    };
    let short = |id, steps, precision| {
        ["--config=pendulum", "log.curve=false", "ppo.schedule=constant", id, steps, precision]
    };
    let (bf16, f32) = ("model.precision=bf16", "model.precision=f32");
    let (emulated, lacking) = (("RLKIT_BF16", "emulate"), ("RLKIT_SIMD", "portable"));
    let (exact, _) = train(emulated, &short("--id=exact", "steps=16384", f32));
    for (variable, part, whole) in [(emulated, "a", "--id=b"), (("RLKIT_BF16", ""), "c", "--id=d")]
    {
        let (rounded, said) = train(variable, &short(whole, "steps=16384", bf16));
        assert_eq!(rounded == exact, said.contains("computes in f32"), "{said}");
        assert!(rounded != exact || variable != emulated);
        let id = format!("--id={part}");
        let mut first = short("", "steps=8192", bf16).to_vec();
        first[3] = &id;
        train(variable, &first);
        assert_eq!(train(variable, &["--resume", part, "steps=16384"]).0, rounded);
    }

    let (instead, said) = train(lacking, &short("--id=instead", "steps=4096", bf16));
    assert_says(&said, &["`model.precision` is bf16", "AVX-512 BF16", "computes in f32"]);
    assert_eq!(instead, train(lacking, &short("--id=plain", "steps=4096", f32)).0);

    train(emulated, &["--config=pendulum", "--id=long", "log.curve=false", bf16]);
    let score = sandbox.json(&["eval", "long", "--episodes=1000"])["return_mean"].as_f64().unwrap();
    assert!(score > -250.0, "{score}");
}
