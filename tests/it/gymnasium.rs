//! Python environments that work, against the real Gymnasium.

use std::io::Write;
use std::process::{Output, Stdio};

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, python, repository, stderr, stdout};

/// Rounds of 64 steps, from two workers with two environments each.
const SMALL: &str = "steps: 256
workers: {count: 2, envs: 2, rollout: 16}
model: {hidden: [8]}
ppo: {minibatch: 32, schedule: constant}
eval: {episodes: 0}
log: {curve: false}
env:
  id: environments.py:Walk
";

/// A folder with the environments of tests/python/, and a small.yaml that trains on `Walk`.
pub fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    let single = ["environments", "as_written", "changing", "forms", "known_values", "noisy"];
    for name in single.into_iter().chain([
        "batched",
        "by_default",
        "goals",
        "layouts",
        "microgrid",
        "scored",
        "sights",
        "teams",
    ]) {
        let name = &format!("{name}.py");
        sandbox.write(name, std::fs::read(repository("tests/python").join(name)).unwrap());
    }
    sandbox.write("small.yaml", SMALL);
    sandbox
}

/// The arguments that train small.yaml as the run `id`.
pub fn small<'a>(id: &'a str, overrides: &[&'a str]) -> Vec<&'a str> {
    [&["train", "--config", "small.yaml", "--id", id], overrides].concat()
}

/// Runs Python statements that end in assertions, with `data` as the arrays of data.npz.
pub fn check_dataset(sandbox: &Sandbox, statements: &str) {
    sandbox
        .python(&["-c", &format!("import numpy as np\ndata = np.load('data.npz')\n{statements}")]);
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(message.contains(part), "no `{part}` in:\n{message}"));
}

#[test]
fn cartpole_is_learnt_through_gymnasium() {
    let sandbox = Sandbox::new();
    let arguments = [
        "train",
        "--config",
        "cartpole",
        "env.id=gym:CartPole-v1",
        "steps=40000",
        "eval.episodes=0",
    ];
    let said = stderr(&sandbox.exits(0, &arguments));
    assert_says(&said, &["Gymnasium 1.", &python().to_string_lossy(), "RLKIT_PYTHON"]);
    let played = sandbox.json(&["eval", "latest", "--env", "CartPole-v1"]);
    // A random policy lasts 22 steps.
    assert!(played["return_mean"].as_f64().unwrap() > 200.0, "{played}");
}

#[test]
fn every_space_crosses_as_gymnasium_defines_it() {
    let sandbox = project();
    for (actions, shape) in [
        ("box", "(1, 2)"),
        ("integers", "(2,)"),
        ("discrete", "()"),
        ("multi", "(2, 2)"),
        ("binary", "(2, 2)"),
    ] {
        let kwargs = format!("env.kwargs.actions={actions}");
        sandbox.json(&small(
            actions,
            &["env.id=environments.py:Nested", &kwargs, "steps=64", "workers.count=1"],
        ));
        sandbox.json(&[
            "eval",
            actions,
            "--stochastic",
            "--episodes",
            "6",
            "--dataset",
            "data.npz",
        ]);
        check_dataset(
            &sandbox,
            &format!(
                "seen, done = data['observations'], data['actions']
assert seen.shape == (30, 17) and done.shape[1:] == {shape} and len(np.unique(done)) > 1
fingerprint = seen @ np.arange(1, 18) + 1000 * done.reshape(30, -1).sum(1)
assert np.allclose(data['rewards'], fingerprint, atol=1e-3)"
            ),
        );
    }
}

#[test]
fn masks_hold_in_training_and_in_evaluation() {
    let sandbox = project();
    for class in ["Masked", "MaskedByMethod"] {
        let id = format!("env.id=environments.py:{class}");
        sandbox.json(&small(class, &[&id, "env.wrappers=[OrderEnforcing]"]));
        assert_eq!(sandbox.json(&["eval", class])["return_mean"], 7.0);
    }
}

#[test]
fn info_becomes_metrics_in_the_log_and_in_evaluation() {
    let sandbox = project();
    // Walk-v0 is cut off after 9 steps, which count from 1.
    sandbox.json(&small(
        "run",
        &[
            "env.id=environments:Walk-v0",
            "log.info={t: sum, absent: max}",
            "log.info.nested.even=last",
        ],
    ));
    let shown = sandbox.json(&["logs", "show", "run"]);
    let line = shown["progress"].as_array().unwrap().last().unwrap();
    assert_eq!(
        (line["info/t"].as_f64(), line["length"].as_f64()),
        (Some(45.0), Some(9.0)),
        "{line}"
    );
    assert_eq!(sandbox.json(&["eval", "run"])["info"], json!({"t": 45.0, "nested.even": 0.0}));
    for (reduction, expected) in [("mean", 5.0), ("min", 1.0), ("max", 9.0), ("last", 9.0)] {
        let info = format!("log.info={{t: {reduction}}}");
        assert_eq!(sandbox.json(&["eval", "run", &info, "--episodes", "2"])["info"]["t"], expected);
    }
}

#[test]
fn wrappers_apply_in_order_also_to_a_built_in_id() {
    let wrappers = "env.wrappers=[{'environments.py:Doubled': {factor: 8}}, \
                    {gymnasium.wrappers.ClipReward: {max_reward: 5}}, environments.Doubled]";
    let report = project().json(&["env", "check", "--env", "CartPole-v1", wrappers]);
    let [total, length] = ["return_mean", "length_mean"].map(|key| report[key].as_f64().unwrap());
    assert!((total - 10.0 * length).abs() < 1e-9, "{report}");
}

pub fn assert_resumes_exactly(sandbox: &Sandbox, overrides: &[&str], steps: [&str; 2]) {
    let whole = sandbox.json(&small("whole", &[overrides, &[steps[1]]].concat()));
    let part = sandbox.json(&small("part", &[overrides, &[steps[0]]].concat()));
    let resumed = sandbox.json(&["train", "--resume", "part", steps[1]]);
    assert_ne!(part["weights_sha256"], whole["weights_sha256"]);
    assert_eq!(resumed["weights_sha256"], whole["weights_sha256"]);
}

#[test]
fn a_resume_in_the_middle_of_episodes_is_exact() {
    assert_resumes_exactly(
        &project(),
        &["env.context=3", "log.info={t: sum}"],
        ["steps=128", "steps=320"],
    );
}

#[test]
fn atari_resumes_exactly_in_an_episode_that_began_without_a_seed() {
    let pong = [
        "env.id=ALE/Pong-v5",
        "env.kwargs={obs_type: ram, max_episode_steps: 90}",
        "workers={count: 1, envs: 1, rollout: 128}",
    ];
    assert_resumes_exactly(&project(), &pong, ["steps=256", "steps=512"]);
}

#[test]
fn an_environment_that_ignores_its_seed_resumes_with_a_warning() {
    let sandbox = project();
    sandbox.json(&small("run", &["env.id=environments.py:Unseeded"]));
    let resumed = sandbox.exits(0, &["train", "--resume", "run", "steps=512"]);
    assert_says(&stderr(&resumed), &["warning", "different result"]);
    assert_eq!(
        sandbox.json(&["env", "check", "--env", "environments.py:Unseeded"])["seed_repeats"],
        false
    );
}

#[test]
fn every_environment_and_episode_has_its_own_seed() {
    let sandbox = project();
    sandbox.write(
        "seeds.py",
        "from environments import Walk
class Telling(Walk):
    def reset(self, *, seed, options=None):
        with open('seeds', 'a') as file:
            file.write(f'{seed}\\n')
        return super().reset(seed=seed)
",
    );
    sandbox.json(&small("run", &["env.id=seeds.py:Telling"]));
    // Four environments of 64 steps each start five episodes of 13.
    let seeds = sandbox.read("seeds");
    assert_eq!(seeds.lines().collect::<std::collections::HashSet<_>>().len(), 20);
}

#[test]
fn the_log_holds_the_users_modules_and_a_change_is_noticed() {
    let sandbox = project();
    sandbox.write("lab/physics.py", "GRAVITY = 9.8\n");
    sandbox.write("lab/unused.py", "");
    sandbox.write("lab/world.py", "import physics\nfrom environments import Walk as World\n");
    sandbox.json(&small("run", &["env.id=lab/world.py:World"]));
    let script = "import json, yaml; print(json.dumps(yaml.safe_load(open('runs/run/log.yaml'))['code']['environment']))";
    let code: Value = serde_json::from_str(&sandbox.python(&["-c", script])).unwrap();
    let names: Vec<&String> = code["files"].as_object().unwrap().keys().collect();
    assert_eq!(names, ["environments.py", "lab/physics.py", "lab/world.py"]);
    assert_eq!(code["files"]["lab/physics.py"], "GRAVITY = 9.8\n");
    assert!(code["packages"]["gymnasium"].is_string() && code["packages"]["numpy"].is_string());

    assert!(!stderr(&sandbox.exits(0, &["eval", "run"])).contains("changed"));
    sandbox.write("lab/physics.py", "GRAVITY = 1.62\n");
    for command in [
        &["eval", "run"][..],
        &["train", "--rerun", "run"],
        &["train", "--resume", "run", "steps=320"],
    ] {
        assert_says(&stderr(&sandbox.exits(0, command)), &["code has changed"]);
    }
    let snapshot = stdout(&sandbox.exits(0, &["logs", "show", "run", "--code"]));
    assert_says(&snapshot, &["GRAVITY = 9.8", "GRAVITY = 1.62"]);
    sandbox.write("lab/physics.py", "GRAVITY = 9.8\n");
    sandbox.json(&["train", "--rerun", "run", "seed=1", "--id", "steady"]);
    let compared = sandbox.json(&["logs", "compare", "run", "steady"]);
    assert_eq!(compared["groups"].as_array().unwrap().len(), 2);
}

#[test]
fn evaluation_runs_the_code_that_training_began_with() {
    let sandbox = project();
    sandbox.write("prize.py", "PRIZE = 2.0\n");
    let source = "import pathlib, prize, environments
class Edited(environments.Walk):
    def step(self, action):
        pathlib.Path('prize.py').write_text('PRIZE = 100.0')
        pathlib.Path(__file__).write_text('def half(')
        observation, _, *rest = super().step(action)
        return observation, prize.PRIZE, *rest
";
    sandbox.write("edited.py", source);
    let run = sandbox.json(&small("run", &["env.id=edited.py:Edited", "eval.episodes=2"]));
    assert_eq!(run["evaluation"]["return_mean"], 13.0 * 2.0);
}

#[test]
fn an_environment_that_allows_one_instance_is_evaluated() {
    let sandbox = project();
    let source = "import fcntl, environments
class One(environments.Walk):
    def __init__(self):
        super().__init__()
        self.licence = open('licence', 'w')
        fcntl.flock(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)
";
    sandbox.write("one.py", source);
    let one = ["env.id=one.py:One", "workers={count: 1, envs: 1, rollout: 64}", "eval.episodes=3"];
    assert_eq!(sandbox.json(&small("run", &one))["evaluation"]["episodes"], 3);
    let meanwhile = sandbox.exits(1, &small("both", &[&one[..], &["eval.every=64"]].concat()));
    assert_says(&stderr(&meanwhile), &["BlockingIOError", "evaluation makes environments"]);
}

#[test]
fn render_mode_is_passed_through_kwargs_and_left_out_where_it_is_refused() {
    let sandbox = project();
    let source = "import environments
class Forwards(environments.Walk):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
    def render(self):
        return super().render() if self.render_mode == 'rgb_array' else None
class Plain(environments.Walk):
    def __init__(self):
        super().__init__()
";
    sandbox.write("shown.py", source);
    sandbox.json(&small("run", &[]));
    for (id, video) in [("shown.py:Forwards", "a.gif"), ("shown.py:Plain", "b.gif")] {
        sandbox.json(&["eval", "run", "--episodes=1", "--env", id, "--video", video]);
        assert!(std::fs::read(sandbox.path(video)).unwrap().starts_with(b"GIF89a"));
    }
}

#[test]
fn a_mask_that_reset_lacks_is_not_ignored_in_silence() {
    let sandbox = project();
    let source = "import environments
class Late(environments.Masked):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {}
    def step(self, action):
        return super().step(self.allowed.argmax())
";
    sandbox.write("late.py", source);
    let output = sandbox.exits(0, &small("run", &["env.id=late.py:Late", "workers.count=1"]));
    assert_eq!(stderr(&output).matches("`reset` gives none").count(), 1);
}

#[test]
fn a_file_beside_the_config_is_found_again_later() {
    let sandbox = project();
    sandbox.write("lab/near.py", "from environments import Walk\n");
    sandbox.write("lab/near.yaml", SMALL.replace("environments.py", "near.py"));
    sandbox.json(&["train", "--config", "lab/near.yaml"]);
    sandbox.json(&["train", "--resume", "latest", "steps=320"]);
    assert_eq!(sandbox.json(&["eval", "latest"])["length_mean"], 13.0);
}

#[test]
fn what_an_environment_prints_stays_out_of_the_results() {
    let sandbox = project();
    sandbox.write("armed", "");
    let output = sandbox.exits(0, &small("run", &["env.kwargs.fault=print", "--json"]));
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["status"], "finished");
    assert_says(&stderr(&output), &["chatter from the environment"]);
}

#[test]
fn env_check_reports_without_making_a_run() {
    let sandbox = project();
    let report = sandbox.json(&["env", "check", "--env", "environments.py:Masked"]);
    assert_eq!(report["action_space"], "Discrete(6)");
    assert!(
        report["masked"] == true && report["seed_repeats"] == true && report["return_mean"] == 7.0
    );
    assert_says(
        &stdout(&sandbox.exits(0, &["env", "check", "--config", "pendulum"])),
        &["seed repeats   yes", "steps/s"],
    );
    assert!(!sandbox.path("runs").exists());
}

fn check_with_typing(arguments: &[&str], typed: &str) -> Output {
    let sandbox = project();
    sandbox.write("armed", "");
    let mut command =
        sandbox.command(&[&["env", "check", "--config", "small.yaml"], arguments].concat());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn env_check_gives_the_debugger_the_terminal_and_no_timeout() {
    let typed = "!time.sleep(0.5)\np self.steps * 1001\ncontinue\n";
    let stopped = check_with_typing(&["env.kwargs.fault=breakpoint", "env.timeout=0.1"], typed);
    let crashed = check_with_typing(&["env.kwargs.fault=raise", "--pdb"], typed);
    assert_eq!([&stopped, &crashed].map(|output| output.status.code()), [Some(0), Some(1)]);
    [stopped, crashed].iter().for_each(|output| assert_says(&stderr(output), &["(Pdb)", "40040"]));
}

#[test]
fn keyword_arguments_arrive_as_python_values_whatever_lies_in_the_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("signal.py", "raise SystemExit('this is not the standard library')");
    sandbox.write("own.py", "import gymnasium\ndef make(**kwargs):\n    print(kwargs)\n    return gymnasium.make('CartPole-v1')\n");
    let kwargs = "env.kwargs={a: None, b: [-.inf, 1e-3], c: 'None'}";
    let output = sandbox.exits(
        0,
        &[
            "train",
            "--env",
            "own.py:make",
            kwargs,
            "steps=1",
            "workers={count: 1, envs: 4}",
            "eval.episodes=0",
        ],
    );
    assert_says(&stderr(&output), &["{'a': None, 'b': [-inf, 0.001], 'c': 'None'}"]);
}
