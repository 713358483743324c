//! `rlkit sweep` and `rlkit logs compare`.

use std::process::{Child, Stdio};

use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::gymnasium::project;
use crate::logs::builder;
use crate::sandbox::{Sandbox, repository, stderr, stdout, wait_until};

const SMALL: [&str; 5] =
    ["--config", "cartpole.yaml", "model.hidden=[8]", "eval.episodes=3", "log.curve=false"];

fn sweep<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&["sweep"], &SMALL[..], more].concat()
}

fn statuses(sandbox: &Sandbox) -> Vec<String> {
    let runs = sandbox.json(&["logs", "list"]);
    runs.as_array().unwrap().iter().map(|run| run["status"].as_str().unwrap().into()).collect()
}

fn weights(sandbox: &Sandbox, run: &str) -> Value {
    sandbox.json(&["train", "--resume", run])["weights_sha256"].clone()
}

/// A sweep whose first run has begun to train.
fn begin(sandbox: &Sandbox, arguments: &[&str]) -> Child {
    let child =
        sandbox.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let log = sandbox.path("runs/s-0/log.yaml");
    wait_until("a run trains", || {
        std::fs::read_to_string(&log).is_ok_and(|log| log.contains("\n- {event: progress"))
    });
    child
}

#[test]
fn a_grid_of_ordinary_runs_ends_in_a_ranking_and_a_figure() {
    let sandbox = Sandbox::new();
    let arguments = sweep(&[
        "steps=8000",
        "seed=5",
        "--seeds",
        "2",
        "--vary",
        "ppo.lr=1e-9,1e-2",
        "--vary",
        "model.hidden=[4],[8,8]",
        "--id",
        "s",
    ]);
    let result = sandbox.json(&arguments);
    let groups = result["groups"].as_array().unwrap();
    assert_eq!(groups.len(), 4);
    assert!(groups.is_sorted_by(|a, b| a["iqm"].as_f64() >= b["iqm"].as_f64()));
    let last = groups.iter().find(|group| group["runs"] == json!(["s-6", "s-7"])).unwrap();
    assert_eq!(last["overrides"], json!({"ppo.lr": 0.01, "model.hidden": [8, 8]}));
    assert_eq!(sandbox.json(&["logs", "compare", "s"])["groups"], result["groups"]);
    assert_eq!(sandbox.json(&["plot", "show", "runs/s/curve.png"])["data"][0]["name"], "data.csv");

    // The same command again trains nothing, and another is refused.
    let log = sandbox.read("runs/s-7/log.yaml");
    assert_eq!(sandbox.json(&arguments), result);
    assert_eq!(sandbox.read("runs/s-7/log.yaml"), log);
    assert!(
        sandbox.refusal(&[&arguments[..], &["ppo.epochs=1"]].concat()).contains("`ppo.epochs`")
    );

    let alone = sandbox.json(
        &[&["train"], &SMALL[..], &["steps=8000", "seed=6", "ppo.lr=1e-2", "model.hidden=[8,8]"]]
            .concat(),
    );
    assert_eq!(alone["weights_sha256"], weights(&sandbox, "s-7"));
    assert_eq!(alone["evaluation"]["return_mean"].as_f64(), last["values"][1].as_f64());

    // Whatever the trainer logs can be ranked by.
    let progress = sandbox.json(&["logs", "show", "s-7"])["progress"][1].clone();
    for metric in progress
        .as_object()
        .unwrap()
        .keys()
        .filter(|key| !["event", "step"].contains(&key.as_str()))
    {
        let output =
            sandbox.command(&["sweep", "--resume", "none", "--metric", metric]).output().unwrap();
        assert!(stderr(&output).contains("no run `none`"), "{}", stderr(&output));
    }
    sandbox.exits(0, &["sweep", "--resume", "latest", "steps=12000"]);
    assert!(sandbox.json(&["logs", "show", "s-7"])["steps"].as_u64() >= Some(12000));
}

#[test]
fn a_failed_run_is_reported_and_stops_no_other() {
    let sandbox = Sandbox::new();
    let broken = "
from gymnasium.envs.classic_control import CartPoleEnv
class Broken(CartPoleEnv):
    def step(self, action): raise RuntimeError('the cart fell off')";
    sandbox.write("broken.py", broken);
    let vary = "--vary=env.id=broken.py:Broken,CartPole-v1";
    let output = sandbox.exits(1, &sweep(&["steps=4000", "--seeds=1", vary, "--id=s", "--json"]));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(result["failed"][0]["id"], "s-0");
    assert_eq!(
        (&result["groups"][0]["runs"], &result["groups"][1]["iqm"]),
        (&json!(["s-1"]), &Value::Null)
    );
    assert!(stderr(&output).contains("the cart fell off"), "{}", stderr(&output));
}

#[test]
fn an_interrupted_sweep_resumes_to_the_same_weights_despite_an_edited_config() {
    let sandbox = project();
    // While the gate is there, a run cannot get past its third round.
    let config = &(sandbox.read("small.yaml") + "  kwargs: {fault: wait}\n")
        .replace("episodes: 0", "episodes: 2");
    sandbox.write("mine.yaml", config);
    sandbox.write("gate", "");
    let child = begin(
        &sandbox,
        &["sweep", "--config", "mine.yaml", "--seeds", "2", "--id", "s", "-j", "1"],
    );
    // SAFETY: the pid is of a child that has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert!(stderr(&output).contains("rlkit sweep --resume s"));
    assert_eq!(statuses(&sandbox), ["interrupted"]);

    std::fs::remove_file(sandbox.path("gate")).unwrap();
    sandbox.write("mine.yaml", "env: {id: Acrobot-v1}\n");
    assert_eq!(
        sandbox.json(&["sweep", "--resume", "s"])["groups"][0]["runs"],
        json!(["s-0", "s-1"])
    );
    sandbox.write("mine.yaml", config);
    assert_eq!(
        sandbox.json(&["train", "--config", "mine.yaml"])["weights_sha256"],
        weights(&sandbox, "s-0")
    );
}

#[test]
fn runs_save_and_stop_when_their_sweep_is_killed() {
    let sandbox = Sandbox::new();
    let mut child = begin(&sandbox, &sweep(&["steps=1e9", "--seeds", "3", "--id", "s", "-j", "1"]));
    assert!(sandbox.refusal(&["sweep", "--resume", "s"]).contains("still running"));
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until("the run has stopped", || statuses(&sandbox) == ["interrupted"]);
}

#[test]
fn a_bad_sweep_is_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    for (arguments, cause) in [
        (&["--vary", "ppo.gamma=0.9,1.5"][..], "ppo.gamma"),
        (&["--vary", "ppo.gama=0.9"], "did you mean"),
        (&["--vary", "ppo.lr=1e-3,0.001"], "twice"),
        (&["--vary", "ppo.lr=1e-3,"], "empty"),
        (&["--vary", "seed=1,2"], "--seeds"),
        (&["--vary", "ppo.epochs=1,2,3"], "at most 10,000"),
        (&["--metric", "retrun"], "did you mean `return`"),
        (&["--metric", "info/wno", "log.info.won=last"], "`wno` in `log.info`"),
        (&["env.id=Nope-v0"], "unknown `env.id`"),
    ] {
        let refusal = sandbox.refusal(&sweep(&[&["--seeds", "4000"], arguments].concat()));
        assert!(refusal.contains(cause) && !sandbox.path("runs").exists(), "{refusal}");
    }
}

#[test]
fn a_sweep_of_format_1_still_resumes() {
    let sandbox = Sandbox::new();
    let plan = std::fs::read_to_string(repository("tests/fixtures/sweep-format-1.yaml")).unwrap();
    sandbox.write("runs/old/sweep.yaml", plan.replace("format: 1", "format: 2"));
    assert!(sandbox.refusal(&["sweep", "--resume", "old"]).contains("needs a newer rlkit"));
    sandbox.write("runs/old/sweep.yaml", plan);
    assert_eq!(
        sandbox.json(&["sweep", "--resume", "old"])["groups"][0]["overrides"],
        json!({"ppo.lr": 0.001})
    );
}

#[test]
fn the_interquartile_mean_and_its_interval_agree_with_scipy() {
    let sandbox = Sandbox::new();
    let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0);
    let mut ids = Vec::new();
    for size in [2, 3, 4, 5, 10, 23] {
        for seed in 0..size {
            ids.push(format!("{size}-{seed}"));
            let config = json!({"seed": seed, "size": size, "shared": true});
            let mut log = builder(&sandbox, &ids[ids.len() - 1]).config(&config).start().unwrap();
            log.figures("eval", 1, &[("return_mean", 1e6)]).unwrap();
            log.figures("eval", 2, &[("return_mean", 100.0 * rng.random::<f64>().ln())]).unwrap();
            log.finished(2).unwrap();
        }
    }
    let arguments: Vec<&str> =
        ["logs", "compare"].into_iter().chain(ids.iter().map(String::as_str)).collect();
    let table = stdout(&sandbox.exits(0, &arguments));
    assert!(
        table.lines().next().unwrap().ends_with("runs  size") && !table.contains("shared"),
        "{table}"
    );
    let script = "
import json, sys, numpy as np, scipy.stats as stats
groups = json.loads(sys.argv[1])['groups']
assert sorted(len(group['values']) for group in groups) == [2, 3, 4, 5, 10, 23]
iqm = lambda values, axis=-1: stats.trim_mean(values, 0.25, axis=axis)
for group in groups:
    assert max(group['values']) < 0 and np.isclose(group['iqm'], iqm(group['values']), rtol=1e-12)
    values = np.sort(group['values'])
    kept = len(values) - 2 * (len(values) // 4)
    winsorised = stats.mstats.winsorize(values, (0.25, 0.25))
    error = np.sqrt(((winsorised - winsorised.mean()) ** 2).sum() / (kept * (kept - 1)))
    plain = stats.ttest_1samp(values, 0).confidence_interval()
    margin = max(stats.t.ppf(0.975, kept - 1) * error if len(values) >= 5 else 0, (plain.high - plain.low) / 2)
    assert np.allclose([group['ci_low'], group['ci_high']], group['iqm'] + margin * np.array([-1, 1]), rtol=1e-9)";
    sandbox.python(&["-c", script, &sandbox.json(&arguments).to_string()]);
}

#[test]
fn the_metrics_on_offer_are_those_that_the_algorithm_logs() {
    let sandbox = Sandbox::new();
    sandbox.json(&["eval", "--policy=random", "--env=CartPole-v1", "--dataset=steps.npz"]);
    let config = [
        "--config=cartpole",
        "steps=4096",
        "ppo.target_kl=0.01",
        "ppo.kl_mode=penalty",
        "data.source=steps.npz",
        "data.clone_updates=1",
    ];
    sandbox.json(&[&["train"], &config[..]].concat());
    let shown = sandbox.json(&["logs", "show", "latest"]);
    let mut logged: Vec<&str> =
        shown["progress"][0].as_object().unwrap().keys().map(|key| &**key).collect();
    logged.retain(|key| !["event", "step", "time"].contains(key));
    logged.extend(["return_mean", "return_std", "length_mean", "info/NAME"]);
    let refusal =
        sandbox.refusal(&[&["sweep", "--seeds=1", "--metric=zzzzzz"], &config[..]].concat());
    let mut offered: Vec<&str> =
        refusal.trim().split_once("there is: ").unwrap().1.split(", ").collect();
    offered.sort();
    logged.sort();
    assert_eq!(offered, logged);
}

#[test]
fn keys_that_change_no_weight_do_not_split_a_group_of_seeds() {
    let sandbox = Sandbox::new();
    let groups = |runs: &[&str]| {
        let compared = sandbox.json(&[&["logs", "compare", "--metric=return"], runs].concat());
        compared["groups"].as_array().unwrap().len()
    };
    let train = ["train", "--env=CartPole-v1", "workers.count=1", "steps=1024", "eval.episodes=0"];
    for (seed, more) in
        [("0", "eval={every: 512, episodes: 1}"), ("1", "log.info.a=sum"), ("2", "log.info.a=last")]
    {
        let run = sandbox.json(&[&train[..], &["--id", seed, "--seed", seed, more]].concat());
        assert_eq!(sandbox.json(&["logs", "show", seed])["config"]["seed"].to_string(), run["id"]);
    }
    assert_eq!([groups(&["0", "1"]), groups(&["1", "2"])], [1, 2]);
}
