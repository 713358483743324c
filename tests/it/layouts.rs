//! What of an observation the policy gets, and how it is found again.

use serde_json::json;

use crate::curriculum::DQN;
use crate::export::play_onnx;
use crate::gymnasium::{assert_says, project, small};
use crate::models::SMALL_CNN;
use crate::sandbox::stderr;

#[test]
fn another_layout_of_the_same_size_is_refused() {
    let sandbox = project();
    for (trained, others) in [
        ("wide", &["tall", "flat", "choice", "named"][..]),
        ("named", &["renamed", "resized", "chosen", "flat"]),
    ] {
        let seen = |layout| format!("env.kwargs.seen={layout}");
        sandbox.json(&small(trained, &["env.id=layouts.py:Shaped", &seen(trained)]));
        for other in others {
            let said = sandbox.refusal(&["eval", trained, &seen(other)]);
            assert_says(&said, &["the policy's", "but this environment's are"]);
        }
    }
    let said = sandbox.refusal(&["eval", "wide", "env.kwargs.done=tall"]);
    assert_says(&said, &["the policy's actions", "shape [6]", "shape [3, 2]"]);
    assert_eq!(
        sandbox.json(&["eval", "wide", "env.kwargs.seen=padded"]),
        sandbox.json(&["eval", "wide"])
    );
}

#[test]
fn entries_are_found_by_name_images_get_a_cnn_and_text_is_left_out() {
    let (sandbox, shuffled) = (project(), ["env.id=layouts.py:Shuffled", SMALL_CNN]);
    let said = stderr(&sandbox.exits(0, &small("run", &shuffled)));
    assert_says(&said, &["`observation['mission']` is text", "`observation['rest'][0]` is text"]);
    let checked = sandbox.json(&["env", "check", "--env=layouts.py:Shuffled"]);
    assert_eq!(checked["policy_input"], "an image, 36 high, 36 wide and 6 deep; a vector of 13");

    let mut children = vec![];
    for (id, swap) in [("same", "env.kwargs.swap=false"), ("swapped", "env.kwargs.swap=true")] {
        sandbox.json(&["eval", "run", swap, &format!("--dataset={id}.npz")]);
        let child = sandbox.json(&small(id, &[&shuffled[..], &["init_from=run", swap]].concat()));
        let resumed = sandbox.json(&["train", "--resume", id, "steps=512"]);
        children.push([child, resumed].map(|summary| summary["weights_sha256"].clone()));
    }
    assert_eq!(children[0], children[1]);
    sandbox.python(&[
        "-c",
        "import numpy as np
same, swapped = np.load('same.npz'), np.load('swapped.npz')
assert all((same[name] == swapped[name]).all() for name in same)",
    ]);
    sandbox.json(&["export", "run", "--onnx=policy.onnx"]);
    let found = play_onnx(&sandbox, &["compare", "policy.onnx", "swapped.npz"]);
    assert_eq!(
        json!([found["entries"], found["error"]]),
        json!([["arm.bit", "arm.noise", "eye", "rest.1"], 0.0])
    );
}

#[test]
fn a_mask_in_the_observation_holds_for_copies_and_batches() {
    let sandbox = project();
    let batch = |mode| ["--env=layouts.py:strict_batch", "env.vector=true", mode];
    for env in [
        &["--env=layouts.py:Strict"][..],
        &batch("env.kwargs.mode=NextStep"),
        &batch("env.kwargs.mode=SameStep"),
        &batch("env.kwargs.mode=Disabled"),
    ] {
        for algorithm in [&["--config=small.yaml"][..], &DQN] {
            sandbox.json(&[&["train", "steps=512", "eval.episodes=4"], algorithm, env].concat());
        }
        let checked = sandbox.json(&[&["env", "check"], env].concat());
        assert_eq!(
            json!([checked["masked"], checked["policy_input"]]),
            json!([true, "a vector of 2"])
        );
    }
}

#[test]
fn an_evaluation_that_has_lost_the_mask_says_so() {
    let sandbox = project();
    sandbox.json(&small("run", &["env.id=by_default.py:Cornered"]));
    let said = stderr(&sandbox.exits(0, &["eval", "run", "--env=by_default.py:Bit"]));
    assert_says(&said, &["warning: the policy was trained with action masks"]);
}

#[test]
fn under_a_mask_that_allows_nothing_all_is_learnt_and_exported() {
    let sandbox = project();
    let cornered = ["env.id=layouts.py:AlwaysCornered", "steps=3000", "ppo={lr: 0.01, gamma: 0.5}"];
    sandbox.json(&small("run", &cornered));
    let played = sandbox.json(&["eval", "run", "--episodes=100"]);
    assert!(played["return_mean"].as_f64().unwrap() > 9.3, "{played}");
    sandbox.json(&["export", "run", "--onnx=policy.onnx"]);
    let script = "import numpy as np, onnxruntime
feed = {'observation': np.float32([[-1, 0], [1, 0], [1, 0]]), 'action_mask': np.bool_([[0, 0], [0, 0], [1, 0]])}
print(onnxruntime.InferenceSession('policy.onnx').run(None, feed)[0])";
    assert_eq!(sandbox.python(&["-c", script]).trim(), "[0 1 0]");
}

#[test]
fn what_float32_would_flatten_is_named() {
    let sandbox = project();
    let far_off = |what| ["env.id=layouts.py:FarOff", what, "steps=2048"];
    let batch = ["env.id=layouts.py:far_off_batch", "env.vector=true", "steps=8192"];
    let observation = "number 1 of `observation` has been from 1000000000 to 1000000001";
    for (id, settings, part) in [
        ("one", far_off("env.kwargs.what=observation"), observation),
        ("batch", batch, observation),
        ("paid", far_off("env.kwargs.what=reward"), "rewards so far are from 1e9 to 1.000000001e9"),
    ] {
        assert_says(&stderr(&sandbox.exits(0, &small(id, &settings))), &[part, "float32"]);
    }
    let said = stderr(&sandbox.exits(0, &small("fine", &far_off("env.kwargs.what=nothing"))));
    assert!(!said.contains("warning"), "{said}");
    let said = sandbox.refusal(&small("bounds", &far_off("env.kwargs.what=bounds")));
    assert_says(&said, &["action[0] is from 1000000000.0 to 1000000001.0", "RescaleAction"]);
}
