//! MuJoCo in batches: Gymnasium's tasks, and a robot of one's own.

use serde_json::{Value, json};

use crate::gymnasium::{assert_resumes_exactly, assert_says, check_dataset, project, small};
use crate::sandbox::{Sandbox, python, repository, stderr, stdout};

const BATCHED: &str = "batched by MuJoCo";
const VECTOR: &str = "env.vector=true";

/// The summary, and whether it says that the task was batched.
fn train(sandbox: &Sandbox, arguments: &[&str]) -> (Value, bool) {
    let output = sandbox.exits(0, &[&["--json"], arguments].concat());
    assert!(!stderr(&output).contains("warning"), "{}", stderr(&output));
    (serde_json::from_slice(&output.stdout).unwrap(), stderr(&output).contains(BATCHED))
}

#[test]
fn every_task_agrees_with_gymnasium_to_the_bit() {
    let script = repository("tests/python/mujoco_parity.py");
    let ends: Value =
        serde_json::from_str(&Sandbox::new().python(&[script.to_str().unwrap()])).unwrap();
    assert_eq!(ends.as_object().unwrap().len(), 11);
    for task in ["Hopper", "Walker2d", "Ant", "Humanoid", "InvertedPendulum"] {
        assert!(ends[task].as_array().unwrap().iter().any(|count| *count != 0), "{task}");
    }
}

#[test]
fn a_batch_trains_and_resumes_as_gymnasium_s_loop_does() {
    for task in ["Hopper-v5", "Humanoid-v5"] {
        let sandbox = project();
        let settings =
            ["env.kwargs.max_episode_steps=21", "log.info.x_velocity=mean", "eval.episodes=5"];
        let [ours, theirs] = ["", "gym:"].map(|prefix| format!("env.id={prefix}{task}"));
        let looped =
            train(&sandbox, &small("loop", &[&settings[..], &[&theirs, "steps=320"]].concat()));
        train(&sandbox, &small("batch", &[&settings[..], &[&ours, "steps=128"]].concat()));
        let resumed =
            train(&sandbox, &["train", "--resume=batch", "steps=320", "workers.processes=2"]);
        assert_eq!((looped.1, resumed.1), (false, true));
        for key in ["weights_sha256", "evaluation"] {
            assert_eq!(looped.0[key], resumed.0[key], "{task}");
        }
        let metrics = |id| {
            let lines = sandbox.json(&["logs", "show", id])["progress"].take();
            let pick = |line: &Value| json!([line["return"], line["info/x_velocity"]]);
            Vec::from_iter(lines.as_array().unwrap().iter().map(pick))
        };
        assert_eq!(metrics("loop"), metrics("batch"));
    }
}

#[test]
fn wrappers_and_an_older_mujoco_take_the_loop_and_a_run_can_move_between_them() {
    let (sandbox, hopper) = (project(), "env.id=Hopper-v5");
    assert!(!train(&sandbox, &small("wrapped", &[hopper, "env.wrappers=[ClipAction]"])).1);
    let whole = train(&sandbox, &small("whole", &[hopper, "steps=320"])).0;

    sandbox.write("older/sitecustomize.py", "import sys\nsys.modules['mujoco.batch'] = None\n");
    let mut older = sandbox.command(&small("moved", &[hopper, "steps=128"]));
    let output = older.env("PYTHONPATH", sandbox.path("older")).output().unwrap();
    assert!(output.status.success() && !stderr(&output).contains(BATCHED), "{}", stderr(&output));
    let (moved, is_batched) = train(&sandbox, &["train", "--resume=moved", "steps=320"]);
    assert_eq!((&moved["weights_sha256"], is_batched), (&whole["weights_sha256"], true));
}

fn puck(mass: f64) -> String {
    format!(
        "<mujoco><worldbody><body pos='0 0 1'><joint name='z' type='slide'/>\
         <geom size='0.1' mass='{mass}'/></body></worldbody>\
         <actuator><motor joint='z' gear='0' ctrlrange='-2 3'/></actuator></mujoco>\n"
    )
}

fn workshop() -> Sandbox {
    let sandbox = project();
    sandbox.write("robots.py", include_str!("../python/robots.py"));
    let options = "<option timestep='0.01' gravity='0 0 -10'/>";
    sandbox.write(
        "models/scene.xml",
        format!("<mujoco>{options}<include file='puck.xml'/></mujoco>\n"),
    );
    sandbox.write("models/puck.xml", puck(2.0));
    sandbox.write("heavier.xml", puck(3.0));
    sandbox
}

#[test]
fn a_robot_has_its_model_s_numbers_and_the_log_has_its_model() {
    let sandbox = workshop();
    let settings = ["--env=robots.py:Puck", VECTOR, "log.info.speed=last", "eval.episodes=2"];
    let editing = [&settings[..], &["env.kwargs.edits=true"]].concat();
    let evaluation = &train(&sandbox, &small("a", &editing)).0["evaluation"];
    // The model is edited during training, and still evaluated as it was.
    assert_eq!(
        (&evaluation["return_mean"], &evaluation["length_mean"]),
        (&json!(10.0), &json!(5.0))
    );
    assert!((evaluation["info"]["speed"].as_f64().unwrap() + 1.0).abs() < 1e-9, "{evaluation}");
    let code = stdout(&sandbox.exits(0, &["logs", "show", "a", "--code"]));
    assert_says(&code, &["models/scene.xml", "mass='2'"]);

    let output = sandbox.exits(0, &["eval", "a", "--episodes=1", "--dataset=data.npz"]);
    assert_says(&stderr(&output), &["code has changed"]);
    check_dataset(
        &sandbox,
        "assert data['observations'][0].tolist() == [0, 0, 1, 0] and (data['rewards'] == 3).all()
assert np.allclose(data['next_observations'][:, 3], [-0.2, -0.4, -0.6, -0.8, -1])
assert data['truncations'].tolist() == [0, 0, 0, 0, 1]",
    );
    assert_says(
        &sandbox.refusal(&small("b", &["--env=robots.py", VECTOR])),
        &["robots.py:Puck or"],
    );
    for (kind, cause) in [
        ("model", "run on a copy"),
        ("typo", "did you mean 'qpos'"),
        ("sum", "`reward` has shape ()"),
    ] {
        let kind = format!("env.kwargs.kind={kind}");
        let output =
            sandbox.command(&["env", "check", "--env=robots.py:Slip", VECTOR, &kind]).output();
        assert_says(&stderr(&output.unwrap()), &["error: ", cause]);
    }
}

#[test]
fn an_unstable_simulation_ends_its_episode_and_the_log_says_so() {
    let sandbox = workshop();
    let run = sandbox.json(&small("a", &["--env=robots.py:Unstable", VECTOR, "eval.episodes=2"]));
    assert_eq!([&run["evaluation"]["return_mean"], &run["evaluation"]["length_mean"]], [4.0, 3.0]);
    let log = sandbox.read("runs/a/log.yaml");
    assert_eq!(log.matches("has become unstable").count(), 1);
    assert_says(&log, &["did you mean `randomize`?"]);
}

#[test]
fn a_robot_resumes_exactly_with_no_code_for_it_and_no_package() {
    let sandbox = workshop();
    // As where only the binary is installed.
    let hide = "import sys, importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name == 'rlkit' else find(name, *rest)";
    sandbox.write("bare.py", format!("{hide}\nfrom robots import Restless\n"));
    let settings = ["--env=bare.py:Restless", VECTOR, "eval.episodes=0"];
    assert_resumes_exactly(&sandbox, &settings, ["steps=192", "steps=448"]);
}

#[test]
fn a_robot_s_derived_fields_are_mujoco_s_own_from_their_first_use() {
    let sandbox = workshop();
    for file in ["mujoco.py", "_bridge"] {
        let link = sandbox.write("rlkit/__init__.py", "").with_file_name(file);
        std::os::unix::fs::symlink(repository("python/rlkit").join(file), link).unwrap();
    }
    let mut command = std::process::Command::new(python());
    let output = command.args(["-B", "robots.py"]).current_dir(sandbox.path("")).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
}

#[test]
#[cfg(target_os = "linux")]
fn both_kinds_of_batch_draw_a_video_that_moves() {
    let (sandbox, example) = (project(), repository("examples/pogo.py"));
    let pogo = format!("--env={}", example.display());
    for (id, settings) in
        [("hopper", ["--env=Hopper-v5", "env.vector=false"]), ("pogo", [&pogo, VECTOR])]
    {
        let short =
            ["steps=64", "eval.episodes=0", "env.kwargs={max_episode_steps: 6, frame_skip: 10}"];
        train(&sandbox, &small(id, &[&settings[..], &short].concat()));
        sandbox.json(&["eval", id, "--episodes=1", "--video=a.gif"]);
        let check = "import numpy as np, PIL.Image, PIL.ImageSequence
frames = [np.int16(one.convert('RGB')) for one in PIL.ImageSequence.Iterator(PIL.Image.open('a.gif'))]
assert len(frames) > 3 and frames[0].std() > 10 and (abs(frames[0] - frames[-2]) > 40).sum() > 100";
        sandbox.python(&["-c", check]);
    }
}
