//! Environments that change as a run goes on, and evaluation in another.

use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use crate::gymnasium::{assert_says, project, small};
use crate::randomness::assert_repeats_and_resumes;
use crate::sandbox::{Sandbox, repository, stderr};

const ONE: &str = "workers={count: 1, envs: 2, rollout: 16}";
pub const DQN: [&str; 7] = [
    "algorithm=dqn",
    "model.hidden=[16]",
    "dqn={batch: 16, schedule: constant}",
    "replay.warmup=64",
    "workers={count: 1, envs: 2, rollout: 8}",
    "eval.episodes=0",
    "log.curve=false",
];

#[test]
fn a_curriculum_that_is_killed_again_and_again_ends_with_the_unbroken_weights() {
    let ppo =
        ["--config=small.yaml", "workers={count: 1, envs: 3, rollout: 4}", "ppo.minibatch=12"];
    for algorithm in [&ppo[..], &DQN] {
        let sandbox = project();
        let ramp = [
            "--env=changing.py:Ramp",
            "env.kwargs.fatal=133",
            "env.wrappers=['changing.py:Fading']",
            "checkpoint.seconds=0",
            "steps=1600",
        ];
        let train = |id| [&["train", "--id", id], algorithm, &ramp].concat();
        let whole = sandbox.json(&train("whole"));
        sandbox.write("armed", "");
        for _ in 0..3 {
            let output = sandbox.command(&train("killed")).output().unwrap();
            assert_eq!(output.status.signal(), Some(libc::SIGKILL));
            assert!(!stderr(&output).contains("warning"), "{}", stderr(&output));
        }
        std::fs::remove_file(sandbox.path("armed")).unwrap();
        let output = sandbox.exits(0, &[&train("killed")[..], &["--json"]].concat());
        assert_says(&stderr(&output), &["from step"]);
        let killed: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(killed["weights_sha256"], whole["weights_sha256"], "{algorithm:?}");
    }
}

#[test]
fn state_that_copies_share_comes_back_as_the_youngest_episode_saved_it() {
    assert_repeats_and_resumes(&["env.id=changing.py:Together"], ["steps=192", "steps=384"]);
}

#[test]
fn each_copy_has_its_number_and_is_told_the_step_before_each_reset() {
    let sandbox = project();
    let told = |index: usize| -> Value {
        let text = sandbox.read(&format!("told-{index}"));
        std::fs::remove_file(sandbox.path(&format!("told-{index}"))).unwrap();
        text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
    };
    let telling = ["env.id=changing.py:Telling", "env.index_kwarg=index", "eval.episodes=2"];
    sandbox.json(&small("run", &[&telling[..], &["steps=100"]].concat()));
    // Rounds of 64 steps, in which each copy takes 16 and so ends one or two episodes of 10.
    let (save, restore) = (json!(["save"]), json!(["restore"]));
    assert_eq!(told(3), json!([save, [0, 128], save, [0, 128], save, [64, 128], save, [64, 128]]));
    assert_eq!(told(5), json!([restore, [128, 128], restore, [128, 128]]));
    assert!(!sandbox.path("told-6").exists());

    sandbox.json(&["train", "--resume=run", "steps=192", "eval.episodes=0"]);
    assert_eq!(told(3), json!([restore, save, [64, 128], save, [128, 192]]));
    sandbox.json(&["eval", "run", "--checkpoint=128", "--episodes=2"]);
    assert_eq!(told(5)[1], json!([128, 128]));
}

#[test]
fn saved_state_comes_back_with_its_types_or_the_resume_fails() {
    let sandbox = project();
    sandbox.json(&small("run", &[ONE, "env.id=changing.py:Saving", "env.kwargs.state=plain"]));
    sandbox.write("armed", "");
    let resume = ["train", "--resume=run", "steps=320"];
    assert_says(&stderr(&sandbox.exits(1, &resume)), &["`rlkit_restore` failed", "level is gone"]);
    std::fs::remove_file(sandbox.path("armed")).unwrap();
    sandbox.json(&resume);
    assert!(sandbox.path("restored").exists());
}

#[test]
fn what_cannot_be_saved_is_refused_before_a_run_is_made() {
    let sandbox = project();
    for (settings, part) in [
        ("env.kwargs.state=object", "`rlkit_save()['a'][1]` is PosixPath('.'), not plain data"),
        ("env.kwargs.state=vast", "more than 16 MiB"),
        ("env.kwargs.state=loop", "more than 32 levels"),
        ("env.id=changing.py:OnlySaving", "`rlkit_save` without `rlkit_restore`"),
    ] {
        let arguments = small("run", &[ONE, "env.id=changing.py:Saving", settings]);
        assert_says(&sandbox.refusal(&arguments), &[part]);
    }
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn saved_state_outlasts_an_episode_that_cannot_be_replayed() {
    let sandbox = project();
    sandbox.json(&small("run", &[ONE, "env.id=changing.py:Unrepeatable"]));
    let resumed = sandbox.exits(0, &["train", "--resume=run", "steps=288"]);
    assert_says(&stderr(&resumed), &["start new episodes"]);
    // Each copy was in its 13th episode, and the first has had one more reset.
    let lines = sandbox.json(&["logs", "export", "run"]);
    let last = lines.as_array().unwrap().last().unwrap();
    assert!((last["return"].as_f64().unwrap() - 13.5).abs() < 1e-9, "{last}");
}

#[test]
fn a_curriculum_in_a_plain_attribute_resumes_bit_for_bit() {
    for seed in ["seed=0", "seed=1", "seed=2"] {
        // Each copy is in its 17th episode, and its 21st is the first that pays more.
        let settings = ["env.id=as_written.py:Curriculum", seed];
        assert_repeats_and_resumes(&settings, ["steps=640", "steps=1280"]);
    }
}

#[test]
fn plain_attributes_come_back_wherever_they_are_kept() {
    for stop in ["steps=16", "steps=320"] {
        let settings = ["env.id=changing.py:Showing", "workers.rollout=4", "ppo.minibatch=16"];
        assert_repeats_and_resumes(&settings, [stop, "steps=480"]);
    }
    let sandbox = project();
    let train = |id, steps| {
        let arguments = ["train", "--id", id, "--env=changing.py:Showing", steps];
        sandbox.json(&[&arguments[..], &DQN, &["dqn.exploration=ladder"]].concat())
    };
    let whole = train("whole", "steps=512");
    train("part", "steps=256");
    let resumed = sandbox.json(&["train", "--resume=part", "steps=512"]);
    assert_eq!(resumed["weights_sha256"], whole["weights_sha256"]);
}

#[test]
fn a_resume_names_the_state_that_it_could_not_keep() {
    let sandbox = project();
    let resumed = |id: &str| {
        let run = sandbox.json(&["train", "--config=small.yaml", ONE, &format!("--env={id}")]);
        stderr(&sandbox.exits(0, &["train", "--resume", run["id"].as_str().unwrap(), "steps=512"]))
    };
    let methods = "`rlkit_save` and `rlkit_restore`";
    let said = resumed("changing.py:Hoarding");
    assert_says(&said, &["started over with `large`, `objects`, so", methods]);

    let source = "import changing
class Showing(changing.Hoarding):
    def pay(self, action):
        return len(self.objects)";
    sandbox.write("showing.py", source);
    let said = resumed("showing.py:Showing");
    assert_says(&said, &["start new episodes", "differs is `large`, `objects`;", methods]);
}

#[test]
fn every_evaluation_has_its_own_arguments_wrappers_and_id() {
    let sandbox = project();
    let settings = [
        ONE,
        "env={id: 'changing.py:Priced', kwargs: {prices: {a: 1, b: 2}, scale: 10}}",
        "env.wrappers=['environments.py:Doubled']",
        "eval={episodes: 2, every: 128, env: {kwargs: {prices: {b: 6}}, wrappers: []}}",
    ];
    assert_eq!(sandbox.json(&small("run", &settings))["evaluation"]["return_mean"], 700.0);
    let column = |event, key: &str| {
        let lines = sandbox.json(&["logs", "export", "run", event]);
        Vec::from_iter(lines.as_array().unwrap().iter().map(|line| line[key].as_f64().unwrap()))
    };
    assert_eq!(column("--event=eval", "return_mean"), [700.0; 2]);
    assert_eq!(column("--event=progress", "return"), [600.0; 8]);
    for (change, expected) in [
        ("--checkpoint=best", 700.0),
        ("env.kwargs.prices.b=0", 100.0),
        ("eval.env=null", 600.0),
        ("eval.env.wrappers=null", 1400.0),
    ] {
        assert_eq!(sandbox.json(&["eval", "run", change])["return_mean"], expected, "{change}");
    }

    // It is edited while the run trains, and its first text is logged and run.
    let other = "import changing\nclass Other(changing.Priced):\n    pay = lambda self, action: 3";
    sandbox.write("other.py", other);
    sandbox.write("editing.py", "from changing import Priced\nopen('other.py', 'w').write('(')");
    let apart =
        [ONE, "env.id=editing.py:Priced", "eval={episodes: 1, env: {id: 'other.py:Other'}}"];
    assert_eq!(sandbox.json(&small("apart", &apart))["evaluation"]["return_mean"], 30.0);
    assert_says(&sandbox.read("runs/apart/log.yaml"), &["eval_environment", "class Other"]);
}

#[test]
fn the_best_policy_is_not_chosen_on_another_task() {
    let sandbox = project();
    let best = |id| sandbox.json(&["eval", id, "--checkpoint=best"])["step"].clone();
    let harder = ["env.id=changing.py:Harder", "workers={count: 1, envs: 8, rollout: 130}"];
    let harder = [&harder[..], &["steps=2080", "eval.episodes=1"]].concat();
    sandbox.json(&small("same", &harder));
    sandbox.json(&small("other", &[&harder[..], &["eval.env.kwargs.scale=2"]].concat()));
    assert_eq!([best("same"), best("other")], [1040, 2080]);
    sandbox.json(&["train", "--resume=other", "steps=3120", "eval.env.kwargs.scale=1"]);
    assert_eq!(best("other"), 3120);
}

#[test]
fn a_fault_in_the_evaluations_environment_is_found_before_training() {
    let sandbox = project();
    for (keys, parts) in [
        ("eval:\n  env:\n    id: CartPol-v1", &["bad.yaml:4:", "`CartPole-v1`?", "`eval.env`"][..]),
        ("eval:\n  env:\n    kwargs: {g: 1}", &["bad.yaml:4:", "unknown key", "`eval.env`"]),
        ("eval: {env: {id: Acrobot-v1}}", &["`eval.env`", "observations are Vector(4)"]),
        ("eval: {kwargs: {}}", &["did you mean `eval.env.kwargs`?"]),
        ("eval: {env: {id: 'forms.py:Unclear', kwargs: {fault: x}}}", &["KeyError", "`eval.env`"]),
    ] {
        sandbox.write("bad.yaml", format!("env: {{id: CartPole-v1}}\n{keys}"));
        assert_says(&sandbox.refusal(&["train", "--config=bad.yaml"]), parts);
    }
    let indexed = ["train", "--env=CartPole-v1", "env.index_kwarg=port"];
    assert_says(&sandbox.refusal(&indexed), &["is for Python environments"]);
    assert_says(&sandbox.refusal(&[&indexed[..], &["env.kwargs.port=1"]].concat()), &["is both"]);
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_sweep_warns_unless_its_groups_are_scored_on_one_task() {
    let sandbox = Sandbox::new();
    let sweep = |more: &[&str]| {
        let base = ["sweep", "--json", "--env=CartPole-v1", "--seeds=1", "steps=2048"];
        let output = sandbox.exits(0, &[&base[..], more].concat());
        let result: Value = serde_json::from_slice(&output.stdout).unwrap();
        let scores = Vec::from_iter([0, 1].map(|group| result["groups"][group]["iqm"].as_f64()));
        (stderr(&output).contains("scored on different tasks"), scores)
    };
    let (vary, fixed) =
        ("--vary=env.kwargs.max_episode_steps=2,5", "eval.env.kwargs.max_episode_steps=4");
    assert_eq!(sweep(&[vary]), (true, vec![Some(5.0), Some(2.0)]));
    assert_eq!(sweep(&[vary, fixed]), (false, vec![Some(4.0); 2]));
    assert!(sweep(&[vary, fixed, "--metric=return"]).0);
    assert!(sweep(&[vary, "eval.env.kwargs.sutton_barto_reward=true"]).0);
    assert!(!sweep(&["--vary=env.context=1,2"]).0);
}

#[test]
fn the_example_opens_a_lock_that_it_could_not_without_its_curriculum() {
    let (sandbox, config) = (Sandbox::new(), repository("examples/curriculum.yaml"));
    let score = |more: &[&str]| {
        let run = sandbox.json(&[&["train", "--config", config.to_str().unwrap()], more].concat());
        run["evaluation"]["return_mean"].as_f64().unwrap()
    };
    assert_eq!(score(&[]), 1.0);
    assert_eq!(score(&["env.kwargs.level=12"]), 0.0);
}
