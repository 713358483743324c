//! What would ruin a run in silence, or look like a hang.

use std::fs::File;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::curriculum::DQN;
use crate::gymnasium::{assert_says, project, small};
use crate::sandbox::{Sandbox, stderr, wait_until};

/// Those of a run that finishes. Its log has the same.
fn warnings(sandbox: &Sandbox, arguments: &[&str]) -> Vec<String> {
    let output = sandbox.exits(0, &[&["train", "--json"], arguments].concat());
    let said = stderr(&output);
    let said = Vec::from_iter(said.lines().filter_map(|line| line.strip_prefix("warning: ")));
    let shown = sandbox.json(&["logs", "show", "latest"]);
    let events = shown["events"].as_array().unwrap().iter();
    assert_eq!(said, Vec::from_iter(events.filter_map(|event| event["message"].as_str())));
    said.into_iter().map(String::from).collect()
}

#[track_caller]
fn assert_warns_once(arguments: &[&str], parts: &[&str]) {
    let found = warnings(&project(), arguments);
    assert_eq!(found.len(), 1, "{found:?}");
    assert_says(&found[0], parts);
}

#[test]
fn clipped_actions_are_named_with_a_remedy_that_works() {
    let setpoint = ["--config=small.yaml", "--env=as_written.py:Setpoint", "steps=2048"];
    assert_eq!(warnings(&project(), &setpoint), [""; 0]);
    let raw = [&setpoint[..], &["normalize.actions=false"]].concat();
    assert_warns_once(&raw, &["100% of", "set normalize.actions=true"]);
    assert_warns_once(&[&setpoint[..], &["model.init_std=4"]].concat(), &["set it to 1 or less"]);
    let said = project().refusal(&["config", "show", "model.init_std=240"]);
    assert_says(&said, &["half the distance", "normalize.actions=false"]);
}

#[test]
fn an_observation_outside_its_space_is_named() {
    let outside = ["--config=small.yaml", "--env=forms.py:Outside"];
    assert_warns_once(&outside, &["number 1 of `observation['b']` is 40, outside", "-1 to 1"]);
}

#[test]
fn an_image_that_is_flattened_is_named() {
    let camera = ["--config=small.yaml", "--env=forms.py:Camera", "model.images=[]"];
    assert_warns_once(
        &camera,
        &["`observation['eye']`", "1,296 numbers", r#"`model.images` to ["eye"]"#],
    );
}

#[test]
fn a_misspelt_method_and_a_swapped_reward_are_named() {
    let found = warnings(&project(), &["--config=small.yaml", "--env=forms.py:Muddled"]);
    assert_eq!(found.len(), 2, "{found:?}");
    let parts = ["`rlkit_progess` is never called", "in that order"];
    assert_says(&found.join("\n"), &parts);
}

#[test]
fn episodes_that_never_end_are_named_unless_a_limit_is_known() {
    let endless = ["--env=as_written.py:SlowEndless", "steps=128"];
    for algorithm in [&["--config=small.yaml"][..], &DQN] {
        let parts = ["no episode has ended", "max_episode_steps"];
        assert_warns_once(&[algorithm, &endless].concat(), &parts);
    }
    let limited = [&DQN[..], &endless, &["env.kwargs.max_episode_steps=500"]].concat();
    assert_eq!(warnings(&project(), &limited), [""; 0]);
    let long = ["--config=small.yaml", "--env=Pendulum-v1", "steps=3e4"];
    let unlimited = [&long[..], &["env.kwargs.max_episode_steps=-1"]].concat();
    assert_warns_once(&unlimited, &["in 5,008 steps of each"]);
}

/// It goes no further than each file `gate-NAME` that exists.
const GATED: &str = "import os, time, as_written
def wait_at(name):
    while os.path.exists(f'gate-{name}'):
        time.sleep(0.01)
wait_at('import')
class Gated(as_written.Cue):
    steps = 0
    def __init__(self, role='round'):
        self.role = role
    def step(self, action):
        self.steps += 1
        if self.steps == 6 and self.role == 'round':
            wait_at('round')
        time.sleep(0.002)
        seen, reward, ended, *rest = super().step(action)
        self.t %= 10
        return seen, reward, ended and not os.path.exists(f'gate-{self.role}'), *rest";

fn spawn(sandbox: &Sandbox, arguments: &[&str], said: &str) -> Child {
    let stderr = File::create(sandbox.path(said)).unwrap();
    sandbox.command(arguments).stdout(Stdio::null()).stderr(stderr).spawn().unwrap()
}

#[test]
fn a_slow_import_round_and_evaluation_each_say_how_far_they_are() {
    let sandbox = project();
    let open = |gate: &str| std::fs::remove_file(sandbox.path(&format!("gate-{gate}"))).unwrap();
    let hears = |file, text: &str| wait_until(text, || sandbox.read(file).contains(text));
    for gate in ["import", "round", "eval"] {
        sandbox.write(&format!("gate-{gate}"), "");
    }
    sandbox.write("gated.py", GATED);
    let settings = [
        "env.id=gated.py:Gated",
        "workers={count: 1, envs: 2, rollout: 16}",
        "steps=64",
        "eval={episodes: 3, env: {kwargs: {role: eval}}}",
    ];
    let mut run = spawn(&sandbox, &small("run", &settings), "said");
    hears("said", "importing gated.py runs its line 5, `wait_at('import')`");
    hears("said", "put it under `if __name__ == \"__main__\":`");
    open("import");
    hears("said", " left  round: 10 steps,");
    open("round");
    hears("said", "evaluating: 0 of 3 episodes,");

    // The run is alive, and far younger than `checkpoint.seconds`.
    let mut evaluation = spawn(&sandbox, &["eval", "run"], "also said");
    hears("also said", "evaluating: 0 of 3 episodes,");
    open("eval");
    assert!(run.wait().unwrap().success() && evaluation.wait().unwrap().success());
}

#[test]
fn a_script_that_exits_on_import_is_told_of_the_main_guard() {
    let sandbox = project();
    sandbox.write("script.py", "import argparse\nargparse.ArgumentParser().error('no --steps')");
    let said = sandbox.refusal(&small("run", &["env.id=script.py:Maze", "workers.count=1"]));
    assert_says(&said, &["sys.exit(2)", "that ran on import", "__main__"]);
}

#[test]
fn env_check_tells_interference_carried_state_and_bad_seeding_apart() {
    let sandbox = project();
    let keys = ["within_space", "seed_repeats", "copies_interfere", "carries_state"];
    for (id, expected, attributes, warning) in [
        ("changing.py:Ramp", json!([true, true, false, true]), json!(["steps"]), "`steps`"),
        ("as_written.py:SharedWorld", json!([true, true, true, false]), json!([]), "interfere"),
        (
            "changing.py:Hoarding",
            json!([true, true, false, true]),
            json!(["large", "objects"]),
            "`large`",
        ),
        (
            "changing.py:Forgetting",
            json!([true, true, false, true]),
            json!(["ended", "stats.best"]),
            "rlkit_save",
        ),
        ("as_written.py:Slot", json!([true, true, null, false]), json!([]), "env.index_kwarg"),
        ("forms.py:Dim", json!([false, true, false, false]), json!([]), "from 0.5 to 0.5, outside"),
    ] {
        let output = sandbox.exits(0, &["env", "check", "--json", "--env", id]);
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(json!(keys.map(|key| &report[key])), expected, "{id}");
        assert_eq!(report["carried_attributes"], attributes, "{id}");
        assert_eq!(report["warnings"].as_array().unwrap().len(), 1, "{report}");
        assert_says(&stderr(&output), &["warning: ", warning]);
    }
    let report = sandbox.json(&["env", "check", "--env=as_written.py:Curriculum"]);
    assert_eq!(json!(keys.map(|key| &report[key])), json!([true, true, false, false]));
    let example = crate::sandbox::repository("examples/curriculum.yaml");
    let report = sandbox.json(&["env", "check", "--config", example.to_str().unwrap()]);
    assert_eq!(json!(keys.map(|key| &report[key])), json!([true, true, false, false]));
}

/// MuJoCo warns of a state that is not finite, and starts over.
const UNSTABLE: &str = "
import gymnasium as gym

def make():
    import mujoco
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><joint/><geom size=\"1\"/></body></worldbody></mujoco>')
    data = mujoco.MjData(model)
    data.qpos[0] = float('nan')
    mujoco.mj_step(model, data)
    return gym.make('CartPole-v1')

def spawned(num_envs):
    return gym.vector.AsyncVectorEnv([make] * num_envs, context='spawn')
";

#[test]
fn mujocos_warnings_reach_the_terminal_and_leave_no_file() {
    let sandbox = Sandbox::new();
    sandbox.write("unstable.py", UNSTABLE);
    let train = ["train", "steps=1", "workers={count: 1, envs: 1}", "eval.episodes=0"];
    for env in [&["--env=unstable.py:make"][..], &["--env=unstable.py:spawned", "env.vector=true"]]
    {
        let said = stderr(&sandbox.exits(0, &[&train, env].concat()));
        assert!(said.contains("Nan, Inf or huge value in QPOS"), "{said}");
        assert!(!sandbox.path("MUJOCO_LOG.TXT").exists(), "{env:?}");
    }
    // Without rlkit, it does leave one.
    sandbox.python(&["-c", "import unstable; unstable.make()"]);
    assert!(sandbox.read("MUJOCO_LOG.TXT").contains("QPOS"));
}
