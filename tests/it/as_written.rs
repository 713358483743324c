//! Python environments, and their arguments, as people write them.

use std::process::Stdio;

use crate::curriculum::DQN;
use crate::gymnasium::{assert_resumes_exactly, assert_says, check_dataset, project, small};
use crate::sandbox::{repository, stderr, stdout};

/// Enough to solve any `Cue`.
const SOLVE: [&str; 4] = ["steps=3000", "ppo.lr=0.01", "ppo.gamma=0.5", "eval.episodes=20"];

#[test]
fn each_copy_gets_its_own_arguments() {
    let sandbox = project();
    let pops = ["env.id=as_written.py:PopsConfig", "env.kwargs.config.prize=5"];
    let run = sandbox.json(&small("run", &[&SOLVE[..], &pops].concat()));
    assert_eq!(run["evaluation"]["return_mean"], 50.0);

    let source = "import environments\ndef popping(env, options):\n    \
                  return environments.Doubled(env, options.pop('factor', 1))";
    sandbox.write("wrap.py", source);
    let wrapper = "env.wrappers=[{'wrap.py:popping': {options: {factor: 2}}}]";
    assert_eq!(sandbox.json(&["eval", "run", wrapper])["return_mean"], 100.0);
}

#[test]
fn a_type_without_a_module_is_passed_over() {
    // As `from Box2D import *` brings.
    let source = "from as_written import Cue
class Meta(type):
    __module__ = property(lambda kind: getattr(object, 'missing'))
Link = Meta('Link', (), {})
cvar = Link()";
    let sandbox = project();
    sandbox.write("swig.py", source);
    assert_eq!(sandbox.json(&small("run", &["env.id=swig.py:Cue"]))["status"], "finished");
}

#[test]
fn evaluation_puts_no_more_copies_in_a_process_than_training_did() {
    let sandbox = project();
    let apart = ["env.id=as_written.py:SharedWorld", "workers={count: 3, envs: 1}"];
    let run = sandbox.json(&small("run", &[&SOLVE[..], &apart].concat()));
    assert_eq!(run["evaluation"]["return_mean"], 10.0);
    assert_eq!(sandbox.json(&["eval", "run", "--episodes=50"])["return_mean"], 10.0);
}

#[test]
fn a_long_episode_is_held_once_and_resumes_exactly() {
    let sandbox = project();
    let long = ["env.id=as_written.py:LongEpisodes", "workers={count: 1, envs: 4, rollout: 500}"];
    let long = [&long[..], &["ppo={minibatch: 2000, epochs: 1}"]].concat();
    assert_resumes_exactly(&sandbox, &long, ["steps=6000", "steps=10000"]);

    // The peak memory of rlkit alone, as the environment sees it when it is closed.
    let source = "import os, as_written
class Watched(as_written.LongEpisodes):
    action_space = as_written.spaces.Box(-1, 1, (200,))
    def close(self):
        status = open(f'/proc/{os.getppid()}/status').read()
        open('peak', 'w').write(status.split('VmHWM:')[1].split()[0])";
    sandbox.write("watched.py", source);
    let peak = |id, steps| {
        let watched = ["env.id=watched.py:Watched", "checkpoint.every=2e4", steps];
        sandbox.json(&small(id, &[&long[..], &watched].concat()));
        1024.0 * sandbox.read("peak").parse::<f64>().unwrap()
    };
    if cfg!(target_os = "linux") {
        let (grown, actions) =
            (peak("b", "steps=64000") - peak("a", "steps=4000"), 60_000.0 * 800.0);
        assert!(grown < 1.5 * actions, "{grown} bytes more, for {actions} of actions");
    }
}

#[test]
fn lists_reach_stock_classes_as_the_tuples_and_arrays_that_they_want() {
    let sandbox = project();
    let check = |settings: &[&str]| sandbox.json(&[&["env", "check", "--env"], settings].concat());
    let wrappers = "env.wrappers=[{RescaleAction: {min_action: [0], max_action: [3]}}, \
                    {RescaleObservation: {min_obs: [0, 0, 0], max_obs: [5, 5, 5]}}, \
                    {ReshapeObservation: {shape: [3, 1]}}]";
    let report = check(&["Pendulum-v1", wrappers]);
    assert_says(report["action_space"].as_str().unwrap(), &["Box(0.0, 3.0, (1,)"]);
    assert_says(report["observation_space"].as_str().unwrap(), &["Box(0.0, 5.0, (3, 1)"]);
    let pong = "env.kwargs={obs_type: ram, frameskip: [2, 5], max_episode_steps: 300}";
    assert_eq!(check(&["ALE/Pong-v5", pong])["length_mean"], 300.0);
}

#[test]
fn a_step_limit_of_minus_one_is_none() {
    let sandbox = project();
    let unlimited = "env.kwargs.max_episode_steps=-1";
    for (id, length) in [("environments.py:Walk", 13.0), ("environments:Walk-v0", 13.0)] {
        let report = sandbox.json(&["env", "check", "--env", id, unlimited]);
        assert_eq!(report["length_mean"], length);
    }
    for (id, name) in [("Pendulum-v1", "ours"), ("gym:Pendulum-v1", "theirs")] {
        let settings = [&format!("env.id={id}"), unlimited, "steps=1024"];
        sandbox.json(&small(name, &settings));
        let lines = sandbox.json(&["logs", "export", name]);
        assert!(lines.as_array().unwrap().iter().all(|line| line["episodes"] == 0), "{lines}");
    }
}

#[test]
fn atari_resumes_exactly_with_an_older_ale() {
    let sandbox = project();
    let source = format!(
        "import sys\nsys.path.insert(0, {:?})\nimport ale_py\nassert ale_py.__version__ < '0.12'",
        repository(".venv/older-ale")
    );
    sandbox.write("older.py", source);
    let pong = [
        "env.id=older:ALE/Pong-v5",
        "env.kwargs={obs_type: ram, max_episode_steps: 90}",
        "workers={count: 1, envs: 1, rollout: 128}",
    ];
    assert_resumes_exactly(&sandbox, &pong, ["steps=256", "steps=512"]);
}

#[test]
fn mujoco_resumes_exactly_in_the_middle_of_episodes() {
    let cheetah = ["env.id=gym:HalfCheetah-v5", "env.kwargs.max_episode_steps=50"];
    assert_resumes_exactly(&project(), &cheetah, ["steps=256", "steps=512"]);
}

#[test]
fn files_that_are_renamed_during_training_are_still_evaluated() {
    let source = "import os, environments, prize
from .bonus import BONUS
class Moved(environments.Walk):
    def step(self, action):
        if os.path.exists('lab'):
            os.rename('lab', 'old-lab'), os.rename('prize.py', 'old-prize.py')
        observation, _, *rest = super().step(action)
        return observation, prize.PRIZE + BONUS, *rest";
    for id in ["env.id=lab/world.py:Moved", "env.id=lab.world:Moved"] {
        let sandbox = project();
        for (name, text) in [("__init__", ""), ("bonus", "BONUS = 1"), ("world", source)] {
            sandbox.write(&format!("lab/{name}.py"), text);
        }
        sandbox.write("prize.py", "PRIZE = 2");
        let run = sandbox.json(&small("run", &[id, "workers.count=1", "eval.episodes=2"]));
        assert_eq!(run["evaluation"]["return_mean"], 13.0 * 3.0);
    }
}

#[test]
fn an_environment_may_print_to_a_stderr_that_is_gone() {
    let sandbox = project();
    sandbox.write("armed", "");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = sandbox.command(&small("run", &["env.kwargs.fault=print"]));
    assert!(command.stdout(Stdio::null()).stderr(writer).status().unwrap().success());
}

#[test]
fn a_vast_observation_is_refused_by_its_size_before_more_copies_are_made() {
    let sandbox = project();
    let source = "import environments
class Vast(environments.Walk):
    observation_space = environments.spaces.MultiBinary(10_000_000)
    def __init__(self):
        open('made', 'a').write('x')";
    sandbox.write("vast.py", source);
    let arguments = ["train", "--env=vast.py:Vast", "workers={count: 1, rollout: 10000}"];
    let said = stderr(&sandbox.exits(2, &arguments));
    assert_says(&said, &["an observation of 10,000,000 numbers", "make the observation smaller"]);
    assert_eq!(sandbox.read("made"), "x");
}

#[test]
fn results_in_any_form_with_one_meaning_give_the_same_weights() {
    let sandbox = project();
    for algorithm in [&["--config=small.yaml", "workers.count=1"][..], &DQN] {
        let weights = |env| {
            let run = sandbox.json(&[&["train", env, "steps=320"], algorithm].concat());
            run["weights_sha256"].clone()
        };
        assert_eq!(weights("--env=as_written.py:Cue"), weights("--env=forms.py:Forms"));
    }
    let resumed = sandbox.exits(0, &["train", "--resume=latest", "steps=336"]);
    assert!(!stderr(&resumed).contains("warning"), "{}", stderr(&resumed));
    sandbox.json(&["eval", "latest", "--episodes=12", "--dataset=data.npz"]);
    check_dataset(&sandbox, "assert (data['next_observations'][9::10] == 0).all()");
}

#[test]
fn results_with_no_one_meaning_are_named_without_a_hint_to_resume() {
    let sandbox = project();
    for (fault, part) in [
        ("truncated", "`observation` is None"),
        ("rewards", "the reward is ["),
        ("agents", "`terminated` is {'a': False}"),
        ("doubled", "has shape (2, 2), but its space has (2,)"),
    ] {
        let kwargs = format!("env.kwargs.fault={fault}");
        let arguments = small(fault, &["env.id=forms.py:Unclear", &kwargs, "workers.count=1"]);
        let said = stderr(&sandbox.exits(1, &arguments));
        assert!(said.contains(part) && !said.contains("--resume"), "{said}");
    }
}

#[test]
fn what_cannot_be_made_is_refused_with_its_remedy() {
    let sandbox = project();
    for (id, setting, parts) in [
        ("as_written.py:SameInstance", "seed=0", &["the same object was returned twice"][..]),
        ("forms.py:made", "seed=0", &["is one environment", "a class, or a function"]),
        (
            "forms.py:OldSpaces",
            "env.kwargs.max_episode_steps=9",
            &["old `gym`", "import gymnasium"],
        ),
        ("as_written.py:TakesPair", "env.kwargs.size=(5,5)", &["size='(5,5)'", "write [5, 5]"]),
        ("as_written.py:TakesPair", "env.kwargs={size: (5, 6)}", &["write [5, 6]"]),
    ] {
        let arguments = ["train", "--env", id, setting, "workers.count=1"];
        assert_says(&sandbox.refusal(&arguments), parts);
    }
}

#[test]
fn copies_with_a_number_each_can_be_evaluated_while_they_train() {
    let slots = ["env.id=as_written.py:Slot", "env.index_kwarg=index", "eval.every=1500"];
    let run = project().json(&small("run", &[&SOLVE[..], &slots].concat()));
    assert_eq!(run["evaluation"]["return_mean"], 10.0);
}

#[test]
fn an_environment_works_in_its_runs_folder_unless_this_one_has_what_it_names() {
    let sandbox = project();
    let source = "import as_written
class Paid(as_written.ReadsFile):
    def __init__(self, file='prize.txt'):
        self.file = file
    def pay(self, action):
        return float(open(self.file).read())";
    for (name, text) in [
        ("paid.py", source),
        ("prize.txt", "1"),
        ("away/prize.txt", "2"),
        ("away/other.txt", "3"),
        ("copy/paid.py", source),
        ("copy/prize.txt", "4"),
    ] {
        sandbox.write(name, text);
    }
    sandbox.json(&small("run", &["env.id=paid.py:Paid", "workers.count=1", "eval.episodes=1"]));
    let score = |folder: &str, arguments: &[&str]| {
        let mut command = sandbox.command(&[arguments, &["--json", "--runs-dir=../runs"]].concat());
        let output = command.current_dir(sandbox.path(folder)).output().unwrap();
        let result: serde_json::Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", stderr(&output)));
        result.get("evaluation").unwrap_or(&result)["return_mean"].clone()
    };
    assert_eq!(score("away", &["train", "--resume=run", "steps=288"]), 10.0);
    assert_eq!(score("away", &["train", "--rerun=run", "--id=again"]), 10.0);
    assert_eq!(score("away", &["eval", "again"]), 10.0);
    assert_eq!(score("away", &["eval", "run", "env.kwargs.file=other.txt"]), 30.0);
    assert_eq!(score("copy", &["eval", "run"]), 40.0);
}

#[test]
fn a_metric_says_how_few_episodes_it_covers() {
    let sandbox = project();
    let source = "import as_written
class Third(as_written.Cue):
    ended = 0
    def info(self):
        self.ended += self.t == 10
        return {'solved': True, 'name': 'x'} if self.t == 10 and self.ended % 3 == 0 else {}";
    sandbox.write("third.py", source);
    let third = ["env.id=third.py:Third", "workers={count: 1, envs: 1}", "eval.episodes=7"];
    let third = [&third[..], &["ppo.minibatch=16"]].concat();
    let output = sandbox.exits(0, &small("run", &[&third[..], &["log.info.solved=last"]].concat()));
    assert_says(&stdout(&output), &["solved: 1, over the 2 of 7 episodes"]);
    assert_eq!(sandbox.json(&["eval", "run"])["info_episodes"]["solved"], 2);
    assert_eq!(
        sandbox.json(&["logs", "export", "run", "--event=eval"])[0]["info_episodes/solved"],
        2
    );

    // A key that turns out to be no number can be taken out again.
    let named = sandbox.exits(1, &small("named", &[&third[..], &["log.info.name=last"]].concat()));
    assert_says(&stderr(&named), &["not a number", "which a resume may change", "--resume named"]);
    sandbox.json(&["train", "--resume=named", "log.info={}", "eval.episodes=0"]);
}

#[test]
fn every_copy_is_closed_though_that_is_slow_or_fails() {
    let sandbox = project();
    let source = "import time, as_written
class Closing(as_written.Cue):
    def __init__(self, index):
        self.index = index
    def close(self):
        assert self.index > 0, 'the first is stuck'
        time.sleep(1.2)
        open('closed', 'a').write(str(self.index))";
    sandbox.write("closing.py", source);
    let closing =
        ["env.id=closing.py:Closing", "env.index_kwarg=index", "workers={count: 1, envs: 4}"];
    assert_says(&stderr(&sandbox.exits(0, &small("run", &closing))), &["the first is stuck"]);
    assert_eq!(sandbox.read("closed"), "123");
}
