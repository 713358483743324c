//! Videos, datasets and ONNX models, read by Pillow, ffprobe, NumPy and onnxruntime.

use std::process::Command;

use serde_json::Value;

use crate::gymnasium::{assert_says, check_dataset, project, small};
use crate::sandbox::{Sandbox, repository, stderr, stdout};

pub fn play_onnx(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    let script = repository("tests/python/play_onnx.py");
    serde_json::from_str(&sandbox.python(&[&[script.to_str().unwrap()], arguments].concat()))
        .unwrap()
}

/// Trains briefly, and checks that the exported model repeats the actions of `rlkit eval`.
pub fn assert_exports(overrides: &[&str]) {
    let sandbox = project();
    sandbox.json(&small("run", &[&["ppo.lr=0.003", "workers.count=1"], overrides].concat()));
    assert_same_actions_in_onnx(&sandbox, overrides);
}

/// For the run `run`, which `what` describes.
pub fn assert_same_actions_in_onnx(sandbox: &Sandbox, what: impl std::fmt::Debug) {
    sandbox.json(&["eval", "run", "--episodes", "6", "--dataset", "data.npz"]);
    sandbox.json(&["export", "run", "--onnx", "policy.onnx"]);
    let found = play_onnx(sandbox, &["compare", "policy.onnx", "data.npz"]);
    let [error, spread] = ["error", "spread"].map(|key| found[key].as_f64().unwrap());
    assert!(error < 1e-5 && error < spread / 100.0, "{what:?}: {found}");
}

#[test]
fn exported_pendulum_scores_the_same_in_gymnasium() {
    let sandbox = Sandbox::new();
    sandbox.json(&["train", "--config", "pendulum", "log.curve=false"]);
    sandbox.json(&["export", "latest", "--onnx", "policy.onnx"]);
    let native =
        sandbox.json(&["eval", "latest", "--episodes", "1000"])["return_mean"].as_f64().unwrap();
    let onnx = play_onnx(&sandbox, &["score", "policy.onnx", "Pendulum-v1", "100"]);
    let [mean, deviation] = ["mean", "std"].map(|key| onnx[key].as_f64().unwrap());
    let error = deviation * (1.0 / 100.0 + 1.0 / 1000.0f64).sqrt();
    assert!(native > -250.0 && (mean - native).abs() < 3.0 * error, "{native} against {onnx}");
}

#[test]
fn every_model_option_exports() {
    let model = "model={hidden: [9, 7], shared: true, layer_norm: true, activation: leaky_relu, squash: true, std: state}";
    assert_exports(&["env.id=Pendulum-v1", "env.context=3", model]);
    assert_exports(&[
        "env.id=Pendulum-v1",
        "model.activation=relu",
        "normalize.observations=false",
    ]);
}

#[test]
fn every_action_space_exports() {
    for actions in ["box", "integers", "discrete", "multi", "binary"] {
        let kwargs = format!("env.kwargs.actions={actions}");
        assert_exports(&[
            "env.id=environments.py:Nested",
            &kwargs,
            "model={hidden: [], squash: true}",
            "ppo.lr=0.02",
        ]);
    }
}

#[test]
fn a_masked_policy_takes_its_mask_as_an_input() {
    let sandbox = project();
    sandbox.json(&small("run", &["env.id=environments.py:Masked"]));
    sandbox.json(&["export", "run", "--onnx", "policy.onnx"]);
    let script = "import numpy as np, onnxruntime
feed = {'observation': np.zeros((6, 1), np.float32), 'action_mask': np.eye(6, dtype=bool)}
print(onnxruntime.InferenceSession('policy.onnx').run(['action'], feed)[0])";
    assert_eq!(sandbox.python(&["-c", script]).trim(), "[0 1 2 3 4 5]");
}

#[test]
fn a_dataset_holds_whole_episodes_that_gymnasium_agrees_with() {
    let sandbox = project();
    sandbox.json(&small("run", &["env.id=CartPole-v1", "env.kwargs.max_episode_steps=20"]));
    let played =
        sandbox.json(&["eval", "run", "--stochastic", "--episodes", "50", "--dataset", "data.npz"]);
    check_dataset(&sandbox, &format!(
        "import gymnasium
seen, after, fell, cut = (data[k] for k in ('observations', 'next_observations', 'terminations', 'truncations'))
ended = fell | cut
assert ended.sum() == 50 and ended[-1] and fell.any() and cut.any() and not (fell & cut).any()
assert np.isclose(data['rewards'].sum() / 50, {})
assert (seen[1:] == after[:-1])[~ended[:-1]].all()
env = gymnasium.make('CartPole-v1').unwrapped
for state, action, expected, terminated in zip(seen, data['actions'], after, fell):
    env.reset()
    env.state = state
    result = env.step(action)
    assert np.allclose(result[0], expected, atol=1e-5) and result[2] == terminated",
        played["return_mean"]
    ));
}

#[test]
fn a_gif_holds_the_environments_own_pictures() {
    let sandbox = project();
    sandbox.json(&small("run", &[]));
    sandbox.json(&["eval", "run", "--video", "walk.gif"]);
    let script = "from PIL import Image, ImageSequence
frames = ImageSequence.all_frames(Image.open('walk.gif'), lambda frame: frame.convert('RGB'))
assert [(f.size, f.getpixel((7, 5))) for f in frames] == [((8, 6), (10 * t, 0, 255)) for t in range(13)]";
    sandbox.python(&["-c", script]);
}

#[test]
fn built_in_environments_make_gifs_and_mp4s() {
    let sandbox = project();
    for id in [
        "Pendulum-v1",
        "CartPole-v1",
        "Acrobot-v1",
        "MountainCar-v0",
        "MountainCarContinuous-v0",
        "Recall-v0",
    ] {
        sandbox.json(&small(id, &[&format!("env.id={id}"), "env.kwargs.max_episode_steps=8"]));
        sandbox.json(&["eval", id, "--stochastic", "--video", &format!("videos/{id}.gif")]);
    }
    let script = "import pathlib
from PIL import Image, ImageSequence
for path in pathlib.Path('videos').iterdir():
    frames = ImageSequence.all_frames(Image.open(path), lambda frame: frame.convert('RGB').tobytes())
    assert len(frames) == 8 and frames[0] != frames[-1], path
    print(path)";
    assert_eq!(sandbox.python(&["-c", script]).lines().count(), 6);

    sandbox.json(&["eval", "Pendulum-v1", "--video", "a b.mp4"]);
    let probe = Command::new("ffprobe")
        .args(["-show_entries", "stream=width,height,r_frame_rate,nb_frames", "-of", "csv=p=0"])
        .arg(sandbox.path("a b.mp4"))
        .output()
        .expect("the tests need ffmpeg");
    assert_eq!(stdout(&probe).trim(), "480,360,20/1,8");
}

#[test]
fn a_video_that_cannot_be_made_is_refused_and_an_old_one_is_kept() {
    let sandbox = project();
    sandbox.json(&small("run", &["env.id=environments.py:Masked"]));
    assert_says(&sandbox.refusal(&["eval", "run", "--video", "a.avi"]), &[".gif or .mp4"]);
    assert_says(&sandbox.refusal(&["eval", "run", "--dataset", "a.csv"]), &[".npz"]);
    sandbox.write("old.gif", "precious");
    assert_says(
        &sandbox.refusal(&["eval", "run", "--video", "old.gif"]),
        &["no picture", "render_mode"],
    );
    assert_eq!(sandbox.read("old.gif"), "precious");
    let output =
        sandbox.command(&["eval", "run", "--video", "a.mp4"]).env("PATH", "").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_says(&stderr(&output), &["needs ffmpeg"]);

    sandbox.json(&["export", "run", "--onnx", "old.gif"]);
    let versions = sandbox.json(&["files", "versions", "old.gif"]);
    assert_eq!(sandbox.read(versions[0]["path"].as_str().unwrap()), "precious");
}
