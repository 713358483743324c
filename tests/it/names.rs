//! What groups are called in tables and legends, and sweeps over algorithms.

use rlkit::{Config, Logger};
use serde_json::{Value, json};

use crate::logs::builder;
use crate::sandbox::{Sandbox, stderr, stdout};
use crate::tmux::Terminal;

/// A run of each of these configs, which are a preset or none, and overrides. The first scores best.
fn with_runs(configs: &[&str]) -> (Sandbox, Vec<String>) {
    let sandbox = Sandbox::new();
    let log = |(index, words): (usize, &&str)| {
        let (presets, overrides): (Vec<_>, Vec<_>) =
            words.split(' ').partition(|word| !word.contains('='));
        let base =
            presets.first().map_or(Config::from_yaml("env: {id: Pendulum-v1}"), Config::load);
        let config = base.unwrap().with(&overrides).unwrap();
        let named =
            Logger::builder(&config.name).runs_dir(sandbox.path("runs")).id(format!("r{index}"));
        let mut log = named.config(&config).start().unwrap();
        log.progress(1, &[("return", -(index as f64))]).unwrap();
        log.finished(1).unwrap();
        format!("r{index}")
    };
    let ids = configs.iter().enumerate().map(log).collect();
    (sandbox, ids)
}

fn with<'a>(command: &[&'a str], ids: &'a [String]) -> Vec<&'a str> {
    command.iter().copied().chain(ids.iter().map(String::as_str)).collect()
}

fn each(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

fn legend(sandbox: &Sandbox, ids: &[String], more: &[&str]) -> Value {
    sandbox.exits(0, &[&with(&["plot", "curve", "-o", "f.svg"], ids), more].concat());
    sandbox.exits(0, &["plot", "unpack", "f.svg"]);
    each(&serde_json::from_str::<Value>(&sandbox.read("f/plot.json")).unwrap()["lines"], "label")
}

#[test]
fn names_have_what_was_set_and_not_the_defaults_that_follow() {
    let tuned = "ppo.gamma=0.9 ppo.lambda=0.8 ppo.clip=0.1 ppo.epochs=3 ppo.entropy=0.1";
    for (configs, names) in [
        (&["algorithm=ppo", "algorithm=sac", "algorithm=td3"][..], json!(["ppo", "sac", "td3"])),
        (&["ppo.lr=3e-3", "algorithm=sac"], json!(["ppo, ppo.lr=0.003", "sac"])),
        (&["ppo.lr=3e-3", "seed=1"], json!(["ppo.lr=0.003", "ppo.lr=default"])),
        // The warm-up follows the steps, and the merging the synchrony.
        (
            &["algorithm=sac steps=1e5", "algorithm=sac steps=3e5"],
            json!(["steps=100000", "steps=300000"]),
        ),
        (&["workers.sync=async", "seed=1"], json!(["workers.sync=async", "workers.sync=lockstep"])),
        (
            &["pendulum.yaml steps=1e6", "pendulum-sac.yaml steps=1e6", "algorithm=td3"],
            json!(["pendulum, ppo", "pendulum-sac", "td3"]),
        ),
        (&[tuned, "seed=1"], json!(["ppo.gamma=0.9, +4 more", "ppo.gamma=0.99, +4 more"])),
        (&["pendulum.yaml"], json!(["pendulum"])),
    ] {
        let (sandbox, ids) = with_runs(configs);
        assert_eq!(each(&sandbox.json(&with(&["logs", "compare"], &ids))["groups"], "name"), names);
        assert_eq!(legend(&sandbox, &ids, &[]), names);
    }
}

#[test]
fn another_task_or_budget_is_always_named() {
    let easy = "steps=6e3 env.kwargs.g=2 env.kwargs.site=somewhere-in-particular ppo.lr=3e-3 ppo.clip=0.1 ppo.epochs=2";
    let (sandbox, ids) = with_runs(&[easy, "algorithm=sac steps=2e4"]);
    assert_eq!(
        each(&sandbox.json(&with(&["logs", "compare"], &ids))["groups"], "name"),
        json!(["ppo, steps=6000, env.kwargs.g=2, env.kwargs.site=<left out>", "sac, steps=20000"])
    );
    assert_eq!(
        legend(&sandbox, &ids, &[]),
        json!(["ppo, env.kwargs.g=2, env.kwargs.site=<left out>", "sac"])
    );
    let warnings = |labels: [&str; 2]| {
        stderr(&sandbox.exits(0, &[&with(&["logs", "compare"], &ids), &labels[..]].concat()))
    };
    assert!(warnings(["--label=SAC", "--label=PPO"]).contains("--label SAC goes to runs of ppo"));
    assert_eq!(warnings(["--label=PPO (not SAC)", "--label=ours"]), "");
}

#[test]
fn one_algorithm_is_one_line_on_all_environments() {
    let (sandbox, ids) =
        with_runs(&["hopper.yaml", "hopper-sac.yaml", "walker2d.yaml", "walker2d-sac.yaml"]);
    assert_eq!(legend(&sandbox, &ids, &[]), json!(["ppo", "sac"]));
    assert_eq!(legend(&sandbox, &ids, &["--overlay"])[3], "Walker2d-v5, sac");
}

#[test]
fn a_table_has_the_score_first_and_fits_the_terminal_without_losing_a_key() {
    let (sandbox, ids) = with_runs(&["algorithm=ppo", "algorithm=sac", "algorithm=td3"]);
    let expected = "\
return (IQM)  95% interval  runs  algorithm
           0             -     1  ppo
          -1             -     1  sac
          -2             -     1  td3
";
    assert_eq!(stdout(&sandbox.exits(0, &with(&["logs", "compare"], &ids))), expected);

    let many =
        "ppo.max_grad_norm=0.7 model.hidden=32,16 normalize.observations=false ppo.value_coef=0.9";
    let (sandbox, ids) = with_runs(&[many, "seed=1"]);
    let at = |columns: &str| {
        stdout(
            &sandbox
                .command(&with(&["logs", "compare"], &ids))
                .env("COLUMNS", columns)
                .output()
                .unwrap(),
        )
    };
    assert_eq!(at("200").lines().count(), 3);
    let narrow = at("70");
    assert!(narrow.lines().all(|line| line.len() <= 70), "{narrow}");
    assert!(
        ["hidden=[32, 16]", "grad_norm=0.7", "observations=false", "coef=0.9"]
            .iter()
            .all(|text| narrow.contains(text)),
        "{narrow}"
    );

    let terminal = Terminal::new(&sandbox, [72, 24]);
    terminal.enter("$R logs compare r0 r1; $R logs list; echo ended $?");
    let screen = terminal.shows("ended 0");
    assert_eq!(
        terminal.tmux(&["capture-pane", "-pJ"]).trim_end().lines().count(),
        screen.trim_end().lines().count(),
        "{screen}"
    );
}

#[test]
fn a_label_stays_with_its_group_when_an_earlier_one_is_left_out() {
    let sandbox = Sandbox::new();
    builder(&sandbox, "a").config(&json!({"lr": 1})).start().unwrap().failed(0, "no").unwrap();
    let mut log = builder(&sandbox, "b").config(&json!({"lr": 2})).start().unwrap();
    log.progress(1, &[("return", 1.0)]).unwrap();
    log.finished(1).unwrap();
    let (ids, labels) = (["a", "b"].map(String::from), ["--label=first", "--label=second"]);
    let compared = sandbox.json(&[&with(&["logs", "compare"], &ids), &labels[..]].concat());
    assert_eq!(
        [each(&compared["groups"], "label"), legend(&sandbox, &ids, &labels)],
        [json!(["second"]), json!(["second"])]
    );
}

#[test]
fn a_sweep_over_algorithms_gives_each_its_own_keys_and_is_shown_as_a_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("both.yaml", "env: {id: CartPole-v1}\nsteps: 2048\nmodel: {hidden: [8]}\nppo: {clip: 0.3}\ndqn: {batch: 16}\n");
    let sweep = [
        "sweep",
        "--config=both.yaml",
        "--seeds=1",
        "--vary=algorithm=ppo,dqn",
        "eval.episodes=2",
        "log.curve=false",
    ];
    let own = ["--id=s", "ppo.lr=3e-3", "replay.warmup=500", "--vary=dqn.lr=1e-3,1e-2"];
    let result = sandbox.json(&[&sweep[..], &own].concat());
    let shown = sandbox.json(&["logs", "show", "s"]);
    let at = |pointer: &str| {
        Value::from_iter(
            shown["runs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|run| run["config"].pointer(pointer).cloned()),
        )
    };
    assert_eq!(
        json!(["/ppo/lr", "/ppo/clip", "/dqn/lr", "/dqn/batch", "/replay/warmup"].map(at)),
        json!([
            [3e-3, null, null],
            [0.3, null, null],
            [null, 1e-3, 1e-2],
            [null, 16, 16],
            [null, 500, 500]
        ])
    );
    assert_eq!(
        [&shown["groups"], &shown["status"], &shown["kind"]],
        [&result["groups"], &json!("finished"), &json!("sweep")]
    );
    let text = stdout(&sandbox.exits(0, &["logs", "show", "s"]));
    assert!(
        text.contains("3 finished") && text.contains("(IQM)") && text.contains("s-2 "),
        "{text}"
    );
    assert!(sandbox.refusal(&["logs", "show", "s", "--follow"]).contains("rlkit watch s"));

    std::fs::remove_dir_all(sandbox.path("runs/s-1")).unwrap();
    let partial = sandbox.json(&["logs", "show", "s"]);
    assert_eq!([&partial["status"], &partial["waiting"]], [&json!("interrupted"), &json!(1)]);
    assert_eq!(sandbox.json(&["sweep", "--resume=s"])["groups"], result["groups"]);

    for (argument, cause) in [
        ("sac.lr=1e-3", "`sac.lr` is a key of sac, but `algorithm` is ppo or dqn"),
        ("--vary=sac.lr=1,2", "is a key of sac"),
        ("dqn.gama=0.9", "did you mean `dqn.gamma`"),
    ] {
        assert!(
            stderr(&sandbox.exits(2, &[&sweep[..], &[argument]].concat())).contains(cause),
            "{argument}"
        );
    }
    assert!(sandbox.refusal(&["train", "--config=both.yaml"]).contains("is a key of dqn"));
}
