//! Today's defaults, and what keeps them from reaching work that began with others.

use serde_json::{Value, json};

use crate::gymnasium::assert_says;
use crate::sandbox::{Sandbox, repository, stderr};

const BRIEF: [&str; 5] =
    ["--env=CartPole-v1", "steps=2048", "model.hidden=[4]", "eval.episodes=1", "log.curve=false"];

fn brief<'a>(command: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&[command], &BRIEF[..], more].concat()
}

fn config_of(sandbox: &Sandbox, id: &str) -> Value {
    sandbox.json(&["logs", "show", id])["config"].take()
}

/// Has a stored file say that the default of `ppo.epochs` was 3 when it was written.
fn with_other_defaults(sandbox: &Sandbox, file: &str) {
    let text = sandbox.read(file);
    assert!(text.contains(" ppo.epochs: null\n"), "{text}");
    sandbox.write(file, text.replace(" ppo.epochs: null\n", " ppo.epochs: 3\n"));
}

#[test]
fn the_bare_defaults_are_the_general_setting_on_any_machine() {
    let sandbox = Sandbox::new();
    let show = |more: &[&str]| sandbox.json(&[&["config", "show", "--env=X"], more].concat());
    let (bare, general) = (show(&[]), show(&["--config=general"]));
    assert_eq!(bare["workers"], general["workers"]);
    for key in ["epochs", "minibatch", "lr", "value_coef"] {
        assert_eq!(bare["ppo"][key], general["ppo"][key]);
    }
    assert!(bare["workers"]["merge"] == "gradients" && bare["workers"]["count"] == 2);
    assert_eq!(show(&["workers.sync=async"])["workers"]["merge"], "weights");
    assert_eq!(show(&["--config=pendulum"])["workers"]["merge"], "weights");

    let weights = ["1", "64"].map(|threads| {
        let mut command = sandbox.command(&brief("train", &["--json"]));
        let output = command.env("RAYON_NUM_THREADS", threads).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["weights_sha256"].take()
    });
    assert!(weights[0].is_string() && weights[0] == weights[1]);
}

#[test]
fn a_requeued_job_goes_on_under_the_defaults_that_it_began_with() {
    let sandbox = Sandbox::new();
    let first = sandbox.json(&brief("train", &["--id=job", "ppo.epochs=3"]));
    // It was asked for three, so a job that does not say so is another.
    let job = brief("train", &["--id=job"]);
    assert_says(&sandbox.refusal(&job), &["would change `ppo.epochs` from 3 to null\n"]);
    with_other_defaults(&sandbox, "runs/job/log.yaml");
    assert_eq!(sandbox.json(&job)["weights_sha256"], first["weights_sha256"]);
    assert_says(&stderr(&sandbox.exits(0, &job)), &["keeps the settings that it began with"]);
    for (change, named) in [
        ("ppo.epochs=10", "change `ppo.epochs` from 3 to 10\n"),
        ("seed=1", "change `seed` from 0 to 1\n"),
    ] {
        assert_says(&sandbox.refusal(&brief("train", &["--id=job", change])), &[named]);
    }
}

#[test]
fn a_requeued_job_goes_on_though_todays_defaults_would_make_no_run_of_it() {
    let sandbox = Sandbox::new();
    let job = brief("train", &["--id=job", "workers.rollout=64", "ppo.minibatch=2048"]);
    assert_says(&sandbox.refusal(&job), &["a round has 1024 samples"]);
    sandbox.json(&[&job[..], &["workers.envs=16"]].concat());
    let log = sandbox.read("runs/job/log.yaml");
    sandbox.write("runs/job/log.yaml", log.replace(" workers.envs: 8\n", " workers.envs: 16\n"));
    assert_eq!(sandbox.json(&job)["status"], "finished");
}

#[test]
fn requeued_jobs_go_on_with_the_preset_that_they_began_with() {
    let preset = std::fs::read_to_string(repository("configs/cartpole.yaml")).unwrap();
    let earlier = preset.replace("entropy: 0.01", "entropy: 0.02");
    for (command, more) in [("train", "--trace"), ("sweep", "--seeds=1"), ("tune", "--trials=1")] {
        let sandbox = Sandbox::new();
        let job = |config| brief(command, &["--id=job", more, config]);
        sandbox.write("configs/cartpole.yaml", &earlier);
        sandbox.json(&job("--config=cartpole"));
        // A file that its user has edited is another config, as is another preset.
        sandbox.write("configs/cartpole.yaml", preset.replace("entropy: 0.01", "entropy: 0.03"));
        assert_says(&sandbox.refusal(&job("--config=cartpole")), &["`ppo.entropy`"]);
        assert_says(&sandbox.refusal(&job("--config=acrobot")), &["`name`"]);
        std::fs::remove_file(sandbox.path("configs/cartpole.yaml")).unwrap();
        assert_eq!(sandbox.json(&job("--config=cartpole"))["status"], "finished");
        let changed = [&job("--config=cartpole")[..], &["ppo.entropy=0.01"]].concat();
        assert_says(&sandbox.refusal(&changed), &["`ppo.entropy`"]);
    }
}

#[test]
fn a_sweep_and_a_search_keep_the_defaults_that_they_began_with() {
    let sandbox = Sandbox::new();
    let sweep = brief("sweep", &["--id=grid", "--seeds=2", "--vary=workers.sync=lockstep,async"]);
    sandbox.json(&sweep);
    with_other_defaults(&sandbox, "runs/grid/sweep.yaml");
    for id in ["grid-1", "grid-3"] {
        std::fs::remove_dir_all(sandbox.path(&format!("runs/{id}"))).unwrap();
    }
    sandbox.json(&sweep);
    let [lockstep, unsynced] = ["grid-1", "grid-3"].map(|id| config_of(&sandbox, id));
    assert!(lockstep["ppo"]["epochs"] == 3 && lockstep["workers"]["merge"] == "gradients");
    assert!(unsynced["ppo"]["epochs"] == 3 && unsynced["workers"]["merge"] == "weights");

    let search = brief("tune", &["--id=s", "--seeds=1", "--only", "--search=ppo.lr=1e-4..1e-3"]);
    sandbox.json(&[&search[..], &["--trials=1"]].concat());
    with_other_defaults(&sandbox, "runs/s/tune.yaml");
    sandbox.json(&[&search[..], &["--trials=2"]].concat());
    assert_eq!(config_of(&sandbox, "s/trial-001")["ppo"]["epochs"], 3);
    assert_says(&sandbox.read("runs/s/best.yaml"), &["  epochs: 3\n"]);
}

#[test]
fn fine_tuning_takes_the_parents_network_unless_told_otherwise() {
    let sandbox = Sandbox::new();
    let settings =
        ["model={activation: relu, value_scale: 3}", "normalize={rewards: false}", "env.context=2"];
    sandbox.json(&brief("train", &[&["--id=parent", "ppo.lr=0.01"], &settings[..]].concat()));
    let parent = config_of(&sandbox, "parent");
    let tuned = |command, more: &[&'static str]| {
        let mut arguments = brief(command, &[&["init_from=parent"], more].concat());
        arguments.retain(|word| !word.starts_with("model.hidden"));
        arguments
    };
    // Twice, as a requeued job is.
    for _ in 0..2 {
        sandbox.json(&tuned("train", &["--id=child"]));
        sandbox.json(&tuned("sweep", &["--id=grid", "--seeds=1"]));
        sandbox.json(&tuned("tune", &["--id=s", "--seeds=1", "--trials=1"]));
    }
    sandbox.json(&["train", "--config=runs/s/best.yaml", "--id=best"]);
    for config in ["child", "grid-0", "s/trial-000", "best"].map(|id| config_of(&sandbox, id)) {
        for section in ["model", "normalize", "env"] {
            assert_eq!(config[section], parent[section]);
        }
        assert_ne!(config["ppo"]["lr"], parent["ppo"]["lr"]);
    }
    sandbox.json(&tuned("train", &["--id=scaled", "normalize.rewards=true"]));
    assert_eq!(config_of(&sandbox, "scaled")["normalize"]["rewards"], json!(true));
    let refusal = sandbox.refusal(&tuned("train", &["model.activation=tanh"]));
    assert_says(&refusal, &["cannot change `model.activation` from relu to tanh"]);
}

#[test]
fn a_job_that_was_extended_keeps_the_warm_up_that_it_began_with() {
    let sandbox = Sandbox::new();
    let job = |more: &[&'static str]| {
        let brief = ["sac.updates_per_step=1e-4", "eval.episodes=0", "log.curve=false"];
        [&["train", "--env=Pendulum-v1", "--id=job", "algorithm=sac"], &brief[..], more].concat()
    };
    assert_says(&stderr(&sandbox.exits(0, &job(&["steps=2000"]))), &["warm-up of 5,000 steps"]);
    let extended = sandbox.json(&["train", "--resume=job", "steps=12e4"]);
    assert_eq!(sandbox.json(&job(&["steps=12e4"]))["weights_sha256"], extended["weights_sha256"]);
    let other = sandbox.refusal(&job(&["steps=12e4", "replay.warmup=6000"]));
    assert_says(&other, &["`replay.warmup` from 5000 to 6000"]);
}
