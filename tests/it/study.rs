//! Looking at many runs: `eval SWEEP`, and the options of `logs list`, `show --follow` and `compare`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::logs::builder;
use crate::sandbox::{Sandbox, stderr, stdout};

fn each(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn a_sweep_is_scored_again_as_each_of_its_runs_would_be() {
    let sandbox = Sandbox::new();
    let small =
        ["--env=Pendulum-v1", "steps=2048", "model.hidden=8", "eval.episodes=2", "log.curve=false"];
    let sweep = sandbox
        .json(&[&["sweep", "--seeds=2", "--vary=ppo.lr=1e-3,1e-2", "--id=s"], &small[..]].concat());
    assert_eq!(sandbox.json(&["eval", "s"])["groups"], sweep["groups"]);

    let harder = ["env.kwargs.g=15", "--episodes=3"];
    let again = sandbox.json(&[&["eval", "s"], &harder[..]].concat());
    let group =
        again["groups"].as_array().unwrap().iter().find(|group| group["runs"][1] == "s-3").unwrap();
    assert_eq!(group["overrides"], json!({"ppo.lr": 0.01}));
    assert_eq!(
        group["values"][1],
        sandbox.json(&[&["eval", "s-3"], &harder[..]].concat())["return_mean"]
    );
    assert_ne!(group["values"][1], sandbox.json(&["eval", "s-3", "--episodes=3"])["return_mean"]);
    assert_eq!(
        each(&sandbox.json(&["eval", "s", "--metric=length_mean"])["groups"], "iqm"),
        json!([200.0, 200.0])
    );
    for (argument, cause) in [
        ("ppo.lr=1", "cannot change `ppo.lr`"),
        ("--video=a.gif", "one run"),
        ("--metric=kl", "no `kl`"),
    ] {
        assert!(sandbox.refusal(&["eval", "s", argument]).contains(cause), "{argument}");
    }

    std::fs::remove_dir_all(sandbox.path("runs/s-0/checkpoints")).unwrap();
    let output = sandbox.exits(1, &["eval", "s", "--json"]);
    let partial: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(each(&partial["failed"], "id"), json!(["s-0"]));
    assert!(each(&partial["groups"], "runs").as_array().unwrap().contains(&json!(["s-1"])));
}

#[test]
fn the_list_is_filtered_and_shows_what_varies() {
    let sandbox = Sandbox::new();
    for (id, name, lr, hidden) in
        [("a", "Maze", 1e-3, 64), ("b", "maze-2", 3e-4, 64), ("c", "cart", 1e-3, 8)]
    {
        let config = json!({"seed": 1, "opt": {"lr": lr, "steps": 1000, "kind": "no"}, "hidden": [hidden, 4]});
        let log = rlkit::Logger::builder(name)
            .runs_dir(sandbox.path("runs"))
            .id(id)
            .config(&config)
            .start()
            .unwrap();
        if id == "b" { log.failed(1, "no") } else { log.finished(1) }.unwrap();
    }
    for (filters, ids) in [
        (&["--name=maze"][..], json!(["a", "b"])),
        (&["name=Maze"], json!(["a"])),
        (&["--status=failed,killed"], json!(["b"])),
        (&["opt.lr=0.001", "opt.steps=1e3", "opt.kind=no"], json!(["a", "c"])),
        (&["opt.lr=1e-3", "opt.lr=3e-4", "hidden=64,4"], json!(["a", "b"])),
        (&["opt.lr=1e-3,3e-4", "hidden=[64,4],[8,4]"], json!(["a", "b", "c"])),
        (&["hidden=[8, 4]", "--status=failed"], json!([])),
    ] {
        assert_eq!(
            each(&sandbox.json(&[&["logs", "list"], filters].concat()), "id"),
            ids,
            "{filters:?}"
        );
    }
    let heading = |more: &[&str]| {
        let table = stdout(&sandbox.exits(0, &[&["logs", "list"], more].concat()));
        table.lines().next().unwrap().split_whitespace().skip(7).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        [heading(&[]), heading(&["--name=maze"]), heading(&["--keys=opt.kind"])],
        ["opt.lr hidden", "opt.lr", "opt.kind"]
    );
    assert_eq!(
        sandbox.json(&["logs", "list", "--name=maze"])[1]["varying"],
        json!({"opt.lr": 3e-4})
    );
    assert!(sandbox.refusal(&["logs", "list", "lr=1"]).contains("did you mean `opt.lr`"));
}

#[test]
fn following_a_run_takes_80_columns() {
    let sandbox = Sandbox::new();
    let config = rlkit::Config::load("pendulum.yaml").unwrap();
    let mut log = builder(&sandbox, "a").config(&config).start().unwrap();
    let mut follower =
        sandbox.command(&["logs", "show", "a", "-f"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("config")));
    let names =
        ["seconds", "episodes", "policy_loss", "value_loss", "explained_variance", "kl", "return"];
    log.progress(1_000_000, &names.map(|name| (name, -1234.5))).unwrap();
    log.progress(2_000_000, &[("seconds", 7.0)]).unwrap();
    log.event("warning", 2_000_000, &json!({"message": "far ".repeat(40) + "long"})).unwrap();
    log.finished(2_000_000).unwrap();
    let lines: Vec<String> = lines.collect();
    assert!(follower.wait().unwrap().success());
    assert!(lines.iter().all(|line| line.chars().count() <= 80), "{lines:#?}");
    let line = |start: &str| lines.iter().find(|line| line.starts_with(start)).unwrap();
    assert_eq!(
        line("step 1,000,000  return -1,235").find("seconds"),
        line("step 2,000,000").find("seconds")
    );
    assert_eq!(lines.concat().matches("far").count(), 40);
}

#[test]
fn runs_rank_by_their_last_value_a_window_or_their_area_and_merge_by_label() {
    let sandbox = Sandbox::new();
    let curves = [
        ("spike", [0.0, 0.0, 0.0, 0.0, 9.0]),
        ("late", [0.0, 0.0, 0.0, 8.0, 8.0]),
        ("early", [5.0; 5]),
    ];
    for (id, values) in curves {
        let mut log = builder(&sandbox, id)
            .config(&json!({"shape": id, "slow": id != "early"}))
            .start()
            .unwrap();
        (1..)
            .zip(values)
            .for_each(|(step, value)| log.progress(100 * step, &[("return", value)]).unwrap());
        log.figures("eval", 500, &[("return_mean", values[4])]).unwrap();
        log.finished(500).unwrap();
    }
    let compare = |more: &[&str]| {
        sandbox.json(&[&["logs", "compare", "spike", "late", "early"], more].concat())["groups"]
            .clone()
    };
    for (more, order, values) in [
        (&[][..], ["spike", "late", "early"], [9.0, 8.0, 5.0]),
        (&["--window=40%"], ["late", "early", "spike"], [8.0, 5.0, 4.5]),
        (&["--window=2e2"], ["late", "early", "spike"], [8.0, 5.0, 4.5]),
        (&["--auc"], ["early", "late", "spike"], [5.0, 3.0, 1.125]),
    ] {
        let groups = compare(more);
        assert_eq!(
            [each(&groups, "runs"), each(&groups, "iqm")],
            [json!(order.map(|id| [id])), json!(values)]
        );
    }
    let merged = compare(&["--label=slow", "--label=slow", "--label=fast"]);
    assert_eq!(
        [each(&merged, "label"), each(&merged, "iqm")],
        [json!(["slow", "fast"]), json!([8.5, 5.0])]
    );
    assert_eq!(merged[0]["overrides"], json!({"slow": true}));
    assert!(sandbox.refusal(&["logs", "compare", "late", "--window=0"]).contains("such as 10%"));
    let single =
        sandbox.exits(0, &["logs", "compare", "late", "--auc", "--metric=eval/return_mean"]);
    assert!(stderr(&single).contains("too seldom"));
}
