//! What a run takes from its parent and its own checkpoints is what its log says.

use std::fs;

use serde_json::{Value, json};

use crate::gymnasium::{assert_says, project};
use crate::resume::small;
use crate::sandbox::{Sandbox, stderr};

const EARLY: &str = "init_from=runs/base/checkpoints/000000512.safetensors";

/// A folder with a run `base` of 1,024 steps, which has kept its checkpoint at 512.
fn with_base() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.json(&small(&["steps=1024", "checkpoint.every=512", "--id", "base"]));
    sandbox
}

/// Leaves run `id` as a kill before its first checkpoint does.
fn wind_back(sandbox: &Sandbox, id: &str) {
    fs::remove_dir_all(sandbox.path(&format!("runs/{id}/checkpoints"))).unwrap();
    let name = format!("runs/{id}/log.yaml");
    let log = sandbox.read(&name);
    sandbox.write(&name, &log[..log.find("- {event: checkpoint").unwrap()]);
}

fn groups(result: &Value) -> Vec<String> {
    let groups = result["groups"].as_array().unwrap().iter();
    let mut runs: Vec<_> = groups.map(|group| group["runs"].to_string()).collect();
    runs.sort();
    runs
}

#[test]
fn a_fine_tune_without_a_checkpoint_resumes_from_the_policy_that_it_began_with() {
    let sandbox = with_base();
    let weights = |arguments: &[&str]| sandbox.json(arguments)["weights_sha256"].clone();
    let early = weights(&small(&["steps=1024", EARLY, "--id", "early"]));
    let last = weights(&small(&["steps=1024", "init_from=base", "--id", "last"]));
    assert_ne!(early, last);
    sandbox.json(&["train", "--resume", "base", "steps=2048"]);
    assert_eq!(weights(&["train", "--rerun", "last", "--id", "again"]), last);
    for (id, expected) in [("early", &early), ("last", &last), ("again", &last)] {
        wind_back(&sandbox, id);
        assert_eq!(&weights(&["train", "--resume", id]), expected, "{id}");
    }

    // Its parent is found again when the runs have moved, and no other policy stands in for it.
    wind_back(&sandbox, "early");
    fs::rename(sandbox.path("runs"), sandbox.path("moved")).unwrap();
    assert_eq!(weights(&["train", "--resume", "early", "--runs-dir=moved"]), early);
    fs::rename(sandbox.path("moved"), sandbox.path("runs")).unwrap();
    wind_back(&sandbox, "early");
    fs::remove_file(sandbox.path(&EARLY["init_from=".len()..])).unwrap();
    assert_says(&sandbox.refusal(&["train", "--resume", "early"]), &["`base` at step 512"]);
}

#[test]
fn a_log_that_was_edited_is_refused_by_what_differs() {
    let sandbox = with_base();
    let log = sandbox.read("runs/base/log.yaml");
    for (from, to, named) in [
        ("hidden: [16]", "hidden: [32]", "`model.hidden` is [16] there, and [32] in the log"),
        ("activation: tanh", "activation: relu", "`model.activation`"),
        ("    count: 2", "    count: 4", "`workers.count`"),
        ("gamma: 0.99", "gamma: 0.9", "`ppo.gamma`"),
        ("rewards: true", "rewards: false", "`normalize.rewards`"),
    ] {
        let edited = log.replace(&format!(" {from}\n"), &format!(" {to}\n"));
        let edited = edited.replace(&format!("\n{from}\n"), &format!("\n{to}\n"));
        sandbox.write("runs/base/log.yaml", &edited);
        for more in [&[][..], &["steps=2048"]] {
            assert_says(
                &sandbox.refusal(&[&["train", "--resume", "base"], more].concat()),
                &[named],
            );
        }
        assert_eq!(sandbox.read("runs/base/log.yaml"), edited);
    }
    sandbox.write("runs/base/log.yaml", log.replace("name: CartPole-v1", "name: mine"));
    assert_eq!(sandbox.json(&["train", "--resume", "base", "steps=2048"])["steps"], 2048);
}

#[test]
fn another_runs_checkpoint_is_refused() {
    let sandbox = with_base();
    let name = "checkpoints/000001024.safetensors";
    for (id, setting, named) in [("a", "seed=1", "`seed`"), ("b", "seed=0", "it is of run b")] {
        sandbox.json(&["train", "--rerun", "base", setting, "--id", id]);
        let bytes = fs::read(sandbox.path(&format!("runs/{id}/{name}"))).unwrap();
        sandbox.write(&format!("runs/base/{name}"), bytes);
        assert_says(&sandbox.refusal(&["train", "--resume", "base", "steps=2048"]), &[name, named]);
    }
}

#[test]
fn an_environment_whose_mask_or_actions_have_changed_is_refused() {
    let sandbox = project();
    let class = |body: &str| {
        let source = format!("from environments import *\nclass World({body}\n    pass\n");
        sandbox.write("world.py", source);
    };
    let masked = "Masked):";
    let unmasked = "Masked):\n    def observe(self):\n        seen = super().observe()[0]\n        \
                    self.allowed = [1] * 6\n        return seen, {}";
    let wider = "Walk):\n    action_space = spaces.Box(-2, 2, (1,))";
    for (id, before, after, named) in [
        ("lost", masked, unmasked, "had an action mask, but this one has no action mask"),
        ("gained", unmasked, masked, "had no action mask, but this one has an action mask"),
        ("wider", "Walk):", wider, "low: [-2.0]"),
    ] {
        class(before);
        sandbox.json(&crate::gymnasium::small(id, &["env.id=world.py:World", "workers.count=1"]));
        class(after);
        assert_says(&sandbox.refusal(&["train", "--resume", id, "steps=512"]), &[named]);
    }
}

#[test]
fn fine_tunes_are_grouped_by_the_weights_that_they_began_with() {
    let sandbox = with_base();
    let tune = |id, settings: [&str; 2]| {
        sandbox.json(&small(&[&["steps=512", "--id", id], &settings[..]].concat()));
    };
    tune("a", ["init_from=base", "seed=1"]);
    tune("b", ["init_from=runs/base/checkpoints/000001024.safetensors", "seed=2"]);
    sandbox.json(&["train", "--resume", "base", "steps=2048"]);
    tune("c", ["init_from=base", "seed=3"]);
    tune("d", ["init_from=null", "seed=4"]);
    let compared = sandbox.json(&["logs", "compare", "a", "b", "c"]);
    assert_eq!(groups(&compared), [r#"["a","b"]"#, r#"["c"]"#]);
    assert!(compared["groups"][0]["overrides"]["parent_weights"].is_string(), "{compared}");
    // Where the names say it all, they are all that is shown.
    let named = sandbox.json(&["logs", "compare", "c", "d"]);
    let shown = |value| named["groups"].as_array().unwrap().iter().any(|g| g["overrides"] == value);
    assert!(shown(json!({"init_from": "base"})), "{named}");
}

#[test]
fn a_sweep_starts_all_its_runs_from_the_policy_that_it_found() {
    let sandbox = with_base();
    let settings = small(&["steps=512", "init_from=base", "--seeds=2", "--id=s"]);
    let first = sandbox.json(&[&["sweep"], &settings[1..]].concat());
    let weights = sandbox.json(&["train", "--resume", "s-1"])["weights_sha256"].clone();
    for stored_without_copies in [false, true] {
        fs::remove_dir_all(sandbox.path("runs/s-1")).unwrap();
        if stored_without_copies {
            let plan = sandbox.read("runs/s/sweep.yaml");
            let (before, after) = (plan.find("\nparents:").unwrap(), plan.find("\nruns:").unwrap());
            sandbox.write("runs/s/sweep.yaml", [&plan[..before], &plan[after..]].concat());
            fs::remove_dir_all(sandbox.path("runs/base")).unwrap();
        } else {
            sandbox.json(&["train", "--resume", "base", "steps=2048"]);
        }
        assert_eq!(sandbox.json(&["sweep", "--resume", "s"])["groups"], first["groups"]);
        assert_eq!(sandbox.json(&["train", "--resume", "s-1"])["weights_sha256"], weights);
        assert_says(&sandbox.read("runs/s-1/log.yaml"), &["\nparent: base\n", "    step: 1024\n"]);
    }
}

#[test]
fn checkpoints_without_their_log_are_evaluated_exported_and_resumed() {
    let sandbox = with_base();
    let played = sandbox.json(&["eval", "base"]);
    let whole = sandbox.json(&small(&["steps=2048"]));
    fs::remove_file(sandbox.path("runs/base/log.yaml")).unwrap();
    for name in ["base", "runs/base"] {
        assert_eq!(sandbox.json(&["eval", name]), played);
    }
    sandbox.json(&["export", "base", "--onnx", "policy.onnx"]);
    let output = sandbox.exits(0, &["train", "--resume", "base", "steps=1536"]);
    assert_says(&stderr(&output), &["had no log.yaml", "from step 1,024"]);

    fs::remove_file(sandbox.path("runs/base/log.yaml")).unwrap();
    let job = small(&["steps=1536", "checkpoint.every=512", "--id", "base"]);
    assert_eq!(sandbox.json(&job)["steps"], 1536);
    let resumed = sandbox.json(&["train", "--resume", "base", "steps=2048"]);
    assert_eq!(resumed["weights_sha256"], whole["weights_sha256"]);
    assert_eq!(sandbox.json(&["logs", "show", "base"])["status"], "finished");
}

#[test]
fn an_id_refuses_other_environment_code_but_not_other_comments() {
    let sandbox = crate::gymnasium::project();
    let source = "import gymnasium\nPAY = 1\n\
                  def make():\n    return gymnasium.wrappers.TransformReward(gymnasium.make('CartPole-v1'), lambda r: PAY * r)\n";
    sandbox.write("own.py", source);
    let config = ["--config=small.yaml", "--env=own.py:make", "steps=64", "eval.episodes=1"];
    let jobs = [
        &["train", "--id=run"][..],
        &["train", "--id=scored", "env.id=CartPole-v1", "eval.env.id=own.py:make"],
        &["sweep", "--id=sweep", "--seeds=1"],
        &["tune", "--id=search", "--trials=1", "--seeds=1"],
    ]
    .map(|words| [&words[..1], &config, &words[1..]].concat());
    jobs.iter().for_each(|job| drop(sandbox.json(job)));

    sandbox.write("own.py", source.replace("make():\n", "make():  # Why.\n\n    'What.'\n"));
    jobs.iter().for_each(|job| drop(sandbox.json(job)));
    sandbox.json(&["train", "--rerun=run", "seed=1", "--id=second"]);
    // As in a log from before comments were left out of the hash.
    sandbox.json(&["train", "--rerun=run", "seed=2", "--id=older"]);
    let log = sandbox.read("runs/older/log.yaml");
    let lines = log.split_inclusive('\n').filter(|line| !line.starts_with("    hash:"));
    sandbox.write("runs/older/log.yaml", lines.collect::<String>().replace("text_hash:", "hash:"));
    sandbox.json(&["train", "--rerun=run", "seed=2", "--id=older"]);
    let groups = sandbox.json(&["logs", "compare", "run", "second", "older"])["groups"].take();
    assert_eq!(groups[0]["runs"].as_array().unwrap().len(), 3);

    sandbox.write("own.py", source.replace("PAY = 1", "PAY = 5"));
    for job in &jobs {
        crate::gymnasium::assert_says(
            &sandbox.refusal(job),
            &["exists with", "code", "another --id"],
        );
    }
}
