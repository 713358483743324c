//! `rlkit tune`.

use std::collections::HashSet;
use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::gymnasium::project;
use crate::sandbox::{Sandbox, repository, stderr, stdout, wait_until};

const SMALL: [&str; 7] = [
    "--env=CartPole-v1",
    "steps=4096",
    "workers={count: 1, envs: 4}",
    "model.hidden=[8]",
    "eval.episodes=4",
    "log.curve=false",
    "--seeds=2",
];

fn tune<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&["tune"], &SMALL[..], more].concat()
}

fn list(value: &Value) -> &Vec<Value> {
    value.as_array().unwrap()
}

/// What must not depend on how the search was run.
fn outcome(result: &Value) -> [&Value; 4] {
    ["trials", "finalists", "best", "baseline"].map(|key| &result[key])
}

#[test]
fn a_search_gains_on_a_poor_config_by_seeds_that_chose_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("poor.yaml", "ppo: {lr: 1.0e-9, clip: 0.25}\n");
    let more = ["--config=poor.yaml", "steps=8192", "ppo.clip=0.25", "--trials=24", "--id=s"];
    let mut arguments =
        tune(&[&more[..], &["--search=ppo.epochs=3..6", "-o", "best.yaml"]].concat());
    // A few seeds have too wide an interval to show a gain, where some reach 500 by luck.
    arguments.retain(|word| !word.starts_with("--seeds"));
    arguments.push("--seeds=20");
    let result = sandbox.json(&arguments);
    let (trials, best) = (list(&result["trials"]), &result["best"]);
    assert_eq!(
        (trials.len(), &trials[0]["overrides"], &trials[0]["steps"]),
        (24, &json!({}), &json!(8192))
    );
    for overrides in trials[1..].iter().map(|trial| &trial["overrides"]) {
        assert!((3..=6).contains(&overrides["ppo.epochs"].as_u64().unwrap()));
        assert!((1e-4..=1e-2).contains(&overrides["ppo.lr"].as_f64().unwrap()));
        // One was typed, and the other means nothing to a choice of actions.
        assert!(overrides["ppo.clip"].is_null() && overrides["model.init_std"].is_null());
    }
    let stopped = trials.iter().filter(|trial| trial["status"] == "stopped");
    assert!(stopped.clone().count() >= 8);
    assert!([0, 1, 3, 10, 20].iter().all(|&spared| trials[spared]["status"] != "stopped"));
    for trial in stopped {
        let run = sandbox.json(&["logs", "show", &format!("s/{}", trial["run"].as_str().unwrap())]);
        // 60% of the steps lie in the round that ends there.
        assert!(run["steps"] == trial["steps"] && run["steps"].as_u64() <= Some(5120));
    }
    assert!(best["iqm"].as_f64() > result["baseline"]["ci_high"].as_f64(), "{result}");

    let chose = list(&result["finalists"]).iter().flat_map(|finalist| list(&finalist["seeds"]));
    let chose: HashSet<_> = chose.cloned().chain([json!(0)]).collect();
    assert!(chose.len() > 1 && list(&best["seeds"]).iter().all(|seed| !chose.contains(seed)));
    // The better half goes on to the next seed, by all its scores so far, down to two.
    let mut field = Vec::from_iter(list(&result["finalists"]));
    for (round, size) in [4, 2, 2].into_iter().enumerate() {
        let dropped = field.split_off(size);
        assert!(
            dropped.iter().all(|finalist| list(&finalist["values"]).len() == round),
            "{result}"
        );
        let sum = |finalist: &Value| {
            let as_trial = &trials[finalist["trial"].as_u64().unwrap() as usize]["value"];
            let values = list(&finalist["values"])[..=round].iter().chain([as_trial]);
            values.flat_map(Value::as_f64).sum::<f64>()
        };
        field.sort_by(|a, b| sum(b).total_cmp(&sum(a)));
    }
    assert_eq!(field[0]["trial"], best["trial"]);

    // The config is whole, stands alone, and gives those figures. So does the trial, for all its pauses.
    let config = sandbox.read("best.yaml");
    assert!(config.contains("clip: 0.25") && config.contains("max_grad_norm"), "{config}");
    assert!(sandbox.json(&["logs", "list"]) == json!([]));
    let trial = &trials[best["trial"].as_u64().unwrap() as usize];
    for (seed, value) in [(&best["seeds"][1], &best["values"][1]), (&json!(0), &trial["value"])] {
        let run = sandbox.json(&["train", "--config=best.yaml", &format!("seed={seed}")]);
        assert_eq!(run["evaluation"]["return_mean"], *value);
    }
    for command in [&["logs", "compare", "s"][..], &["eval", "s"]] {
        let groups = &sandbox.json(command)["groups"];
        assert_eq!(
            [&groups[0]["values"], &groups[1]["values"]],
            [&best["values"], &result["baseline"]["values"]]
        );
    }
    assert!(stdout(&sandbox.exits(0, &["eval", "s"])).lines().nth(1).unwrap().ends_with("  tuned"));
    sandbox.exits(0, &["plot", "unpack", result["figure"].as_str().unwrap()]);
    let data = sandbox.read("search/data.csv");
    assert!(data.starts_with("run,seed,trial,") && data.lines().count() == 1 + 24 + 40, "{data}");

    // The same command again trains nothing, and another is refused.
    let journal = sandbox.read("runs/s/trials.yaml");
    assert!(stdout(&sandbox.exits(0, &arguments)).contains("tuning gained"));
    assert_eq!(sandbox.read("runs/s/trials.yaml"), journal);
    assert!(sandbox.refusal(&tune(&more)).contains("other keys or values"));
    assert!(sandbox.refusal(&["sweep", "--resume=s"]).contains("rlkit tune --resume"));
    assert!(sandbox.refusal(&["train", "--config=best.yaml", "--id=s"]).contains("a search's id"));
    sandbox.python(&[
        "-c",
        "import yaml; assert len(yaml.safe_load(open('runs/s/trials.yaml'))) > 48",
    ]);
}

#[test]
fn jobs_interruptions_kills_and_extensions_change_no_trial() {
    let sandbox = Sandbox::new();
    let alone = sandbox.json(&tune(&["--trials=20", "--jobs=1"]));
    let lines = || {
        fs::read_to_string(sandbox.path("runs/s/trials.yaml"))
            .map_or(0, |text| text.lines().count())
    };
    // However far it has come when the signal lands, it cannot have ended.
    let arguments = tune(&["--trials=9000", "--jobs=5", "--id=s"]);
    for (signal, least) in [(libc::SIGINT, 8), (libc::SIGKILL, 24)] {
        let child = sandbox.command(&arguments).stderr(Stdio::piped()).spawn().unwrap();
        let least = least.max(lines() + 1);
        wait_until("trials go", || lines() >= least);
        // SAFETY: the pid is of a child that has not been waited for.
        unsafe { libc::kill(child.id() as i32, signal) };
        let output = child.wait_with_output().unwrap();
        if signal == libc::SIGINT {
            assert!(
                output.status.code() == Some(130)
                    && stderr(&output).contains("rlkit tune --resume s")
            );
        }
    }
    let torn = sandbox.read("runs/s/trials.yaml") + "- {event: scored, tri";
    let drawn = torn.matches("event: drawn").count();
    sandbox.write("runs/s/trials.yaml", torn);
    let trials = format!("--trials={}", drawn.max(20));
    let resumed = sandbox.json(&["tune", "--resume=s", &trials, "--jobs=3"]);
    let extended = sandbox.json(&["tune", "--resume", alone["id"].as_str().unwrap(), &trials]);
    assert_eq!(list(&resumed["trials"])[..20], list(&alone["trials"])[..]);
    assert_eq!(outcome(&resumed), outcome(&extended));
    assert!(sandbox.refusal(&["tune", "--resume=s", "--trials=5"]).contains("can only grow"));
    let other = sandbox.json(&tune(&["--trials=2", "seed=1"]));
    assert_ne!(other["trials"][1]["overrides"], alone["trials"][1]["overrides"]);
}

#[test]
fn a_trial_that_diverges_is_a_bad_score_and_a_small_space_ends_early() {
    let sandbox = Sandbox::new();
    let space = ["--only", "--search=ppo.lr=1e-3,3e-3,1e9", "ppo.lr=1e-3", "model.activation=relu"];
    let result = sandbox
        .json(&tune(&[&space[..], &["--time=1h", "--metric=return", "--minimize"]].concat()));
    let trials = list(&result["trials"]);
    let failed = trials.iter().find(|trial| trial["overrides"] == json!({"ppo.lr": 1e9})).unwrap();
    assert!(
        trials.len() == 3 && failed["value"].is_null() && failed["status"] == "failed",
        "{result}"
    );
    let finished = trials.iter().filter(|trial| trial["status"] == "finished");
    let lowest =
        finished.min_by(|a, b| a["value"].as_f64().partial_cmp(&b["value"].as_f64()).unwrap());
    assert_eq!(result["best"]["trial"], lowest.unwrap()["trial"]);
}

#[test]
fn a_trial_in_which_no_episode_has_ended_yet_is_no_failure() {
    let sandbox = Sandbox::new();
    let arguments = ["env.id=Pendulum-v1", "steps=1024", "eval.episodes=0", "--trials=1"];
    assert!(sandbox.json(&tune(&arguments))["trials"][0]["value"].as_f64().unwrap() < -200.0);
}

#[test]
fn a_time_limit_ends_a_search_of_each_off_policy_algorithm() {
    let sandbox = Sandbox::new();
    for more in [
        ["algorithm=dqn", "--env=CartPole-v1"],
        ["algorithm=sac", "--env=Pendulum-v1"],
        ["algorithm=td3", "--env=Pendulum-v1"],
    ] {
        let small = [
            "steps=512",
            "replay={warmup: 128, save: false}",
            "eval.episodes=1",
            "log.curve=false",
        ];
        let arguments =
            [&["tune", "--time=1ms", "--seeds=1", "model.hidden=8"], &small[..], &more].concat();
        let result = sandbox.json(&arguments);
        assert!(
            list(&result["trials"]).len() == 2 && result["trials"][1]["value"].is_f64(),
            "{result}"
        );
        let config =
            sandbox.json(&["config", "show", "--config", result["config"].as_str().unwrap()]);
        assert_eq!(format!("algorithm={}", config["algorithm"].as_str().unwrap()), more[0]);
        assert_eq!(config["replay"]["save"], false);
        // 30% of the way from the warm-up to the end is step 244, in the round that ends at 256.
        let journal = sandbox.read(&format!("{}/trials.yaml", result["dir"].as_str().unwrap()));
        assert!(
            journal.lines().find(|line| line.contains("scored")).unwrap().contains("steps: 256")
        );
        let runs = sandbox.path(result["dir"].as_str().unwrap()).read_dir().unwrap();
        let buffers =
            runs.filter_map(|run| run.unwrap().path().join("checkpoints/segments").read_dir().ok());
        assert_eq!(Vec::from_iter(buffers.map(Iterator::count)), [0, 0]);
    }
}

#[test]
fn a_time_that_is_too_short_is_refused_before_any_trial_has_ended() {
    let sandbox = Sandbox::new();
    let said =
        sandbox.refusal(&["tune", "--env=Pendulum-v1", "steps=1e12", "--time=80s", "--id=a"]);
    assert!(said.contains("--time 1m20s is too short to search: a run takes about"), "{said}");
    assert_eq!(sandbox.json(&["logs", "show", "a/trial-000"])["status"], "interrupted");
}

#[test]
fn a_broken_environment_ends_a_search_which_goes_on_once_it_is_mended() {
    let sandbox = project();
    // The environment lies beside the config, and not where the best config goes.
    fs::create_dir(sandbox.path("study")).unwrap();
    fs::rename(sandbox.path("environments.py"), sandbox.path("study/environments.py")).unwrap();
    let config = sandbox.read("small.yaml").replace("count: 2", "count: 1")
        + "  kwargs: {fault: raise, at: 3}\n";
    sandbox.write("study/mine.yaml", config);
    sandbox.write("armed", "");
    let arguments =
        ["tune", "--config=study/mine.yaml", "steps=32", "--trials=2", "--seeds=1", "--id=s"];
    let failure = stderr(&sandbox.exits(1, &[&arguments[..], &["-o", "best.yaml"]].concat()));
    assert!(
        failure.contains("no trial finished") && failure.contains("rlkit tune --resume s"),
        "{failure}"
    );
    fs::remove_file(sandbox.path("armed")).unwrap();
    let result = sandbox.json(&["tune", "--resume=latest"]);
    assert!(list(&result["trials"]).iter().all(|trial| trial["status"] != "failed"), "{result}");
    sandbox.exits(0, &["train", "--config=best.yaml"]);

    // Without its environment it still reports, but takes up no work, not even after an extension.
    fs::remove_file(sandbox.path("study/environments.py")).unwrap();
    sandbox.exits(0, &["tune", "--resume=s"]);
    let (plan, journal) = (sandbox.read("runs/s/tune.yaml"), sandbox.read("runs/s/trials.yaml"));
    assert!(
        sandbox.refusal(&["tune", "--resume=s", "--trials=3"]).contains("folder that it began")
    );
    assert_eq!(sandbox.read("runs/s/tune.yaml"), plan);
    sandbox.write("runs/s/tune.yaml", plan.replace("trials: 2", "trials: 3"));
    assert!(sandbox.refusal(&["tune", "--resume=s"]).contains("folder that it began"));
    assert_eq!(sandbox.read("runs/s/trials.yaml"), journal);
}

#[test]
fn a_bad_search_is_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    for (argument, cause) in [
        ("--search=ppo.lrr=1..2", "did you mean `ppo.lr`"),
        ("--search=sac.lr=1e-4..1e-3", "did you mean `ppo.lr`"),
        ("--search=ppo.gamma=0.9..1.5", "ppo.gamma"),
        ("--search=ppo.lr=1e-2..1e-4", "below its high end"),
        ("--search=ppo.entropy=0..1:log", "above zero"),
        ("--search=ppo.lr=1e-4..1:lg", "only `:log`"),
        ("--search=ppo.lr=1e-4..high", "must be numbers"),
        ("--search=ppo.epochs=1.5..4", "whole number"),
        ("--search=ppo.entropy=0...1", "two dots"),
        ("--search=ppo.lr=1e-4:1e-2", "a range is LOW..HIGH"),
        ("init_from=nope", "no run `nope` in runs\n"),
        ("--search=ppo.lr=1e-3,", "empty"),
        ("--search=ppo.lr", "expected KEY="),
        ("--search=seed=1,2", "cannot be searched"),
        ("--metric=retrun", "did you mean `return`"),
        ("--time=10", "with its unit"),
        ("--output=.", "is a folder"),
        ("env.id=Nope-v0", "unknown `env.id`"),
    ] {
        let refusal = sandbox.refusal(&tune(&["--trials=5", argument]));
        assert!(refusal.contains(cause) && !sandbox.path("runs").exists(), "{refusal}");
    }
    assert!(sandbox.refusal(&tune(&["--trials=1e9"])).contains("at most 10,000"));
    assert!(sandbox.refusal(&tune(&[])).contains("--trials"));
    // What only a run finds out ends the search too, which then keeps no claim to its id.
    assert!(sandbox.refusal(&tune(&["--trials=60", "--id=s", "algorithm=sac"])).contains("dqn"));
    sandbox.exits(0, &tune(&["--trials=1", "--id=s"]));
}

#[test]
fn a_search_of_format_1_still_resumes_without_its_runs() {
    let sandbox = Sandbox::new();
    let fixture =
        |name| fs::read_to_string(repository("tests/fixtures/search-format-1").join(name)).unwrap();
    sandbox.write("runs/old/trials.yaml", fixture("trials.yaml"));
    sandbox.write("runs/old/tune.yaml", fixture("tune.yaml").replace("format: 1", "format: 2"));
    assert!(sandbox.refusal(&["tune", "--resume=old"]).contains("needs a newer rlkit"));
    sandbox.write("runs/old/tune.yaml", fixture("tune.yaml"));
    let stored: Value = serde_json::from_str(&fixture("expected.json")).unwrap();
    // Intervals are worked out anew, from the stored values.
    let without_intervals = |result: &Value| {
        let text = serde_json::to_string_pretty(&outcome(result)).unwrap();
        Vec::from_iter(text.lines().filter(|line| !line.contains("\"ci_")).map(String::from))
    };
    let resumed = sandbox.json(&["tune", "--resume=old"]);
    assert_eq!(without_intervals(&resumed), without_intervals(&stored));
    // Two seeds that gained 178.5 and 104.5 show nothing. Two that lost 178.5 each do.
    assert!(stdout(&sandbox.exits(0, &["tune", "--resume=old"])).contains("no clear gain"));
    let reversed = fixture("trials.yaml")
        .replace("value: 183.0", "value: 257.0")
        .replace("trial: 0, seed: 2", "trial: X, seed: 2");
    let reversed =
        reversed.replace("trial: 4, seed: 2", "trial: 0, seed: 2").replace("trial: X", "trial: 4");
    sandbox.write("runs/lost/trials.yaml", reversed);
    sandbox.write("runs/lost/tune.yaml", fixture("tune.yaml"));
    let lost = sandbox.exits(0, &["tune", "--resume=lost"]);
    assert!(stdout(&lost).contains("did worse by 178.5") && !stderr(&lost).contains("next:"));
    let extended = sandbox.json(&["tune", "--resume=old", "--trials=9"]);
    assert_eq!(list(&extended["trials"])[..8], list(&stored["trials"])[..]);
}

#[test]
fn a_search_warns_of_the_users_values_but_not_of_its_own() {
    for (yours, tried, warnings) in [("1", "5,6", 0), ("5", "0.5,1", 1)] {
        let sandbox = Sandbox::new();
        let yours = format!("model.init_std={yours}");
        let search = format!("--search=model.init_std={tried}");
        let base = ["tune", "--env=Pendulum-v1", "steps=2048", "--only", "--trials=2", "--seeds=1"];
        let said = stderr(&sandbox.exits(0, &[&base[..], &[&yours, &search, "--id=s"]].concat()));
        assert_eq!(said.matches("actions are clipped").count(), warnings, "{said}");
        let trial = sandbox.read("runs/s/trial-001/log.yaml");
        assert_eq!(trial.contains("actions are clipped"), warnings == 0);
    }
}
