//! The logger, and `rlkit logs list`, `show` and `export`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use rlkit::{Logger, LoggerBuilder};
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, repository, stderr, stdout};

pub fn builder(sandbox: &Sandbox, id: &str) -> LoggerBuilder {
    Logger::builder("test").runs_dir(sandbox.path("runs")).id(id)
}

fn pyyaml(sandbox: &Sandbox, path: &str) -> Value {
    let script =
        "import json, sys, yaml; print(json.dumps(yaml.safe_load(open(sys.argv[1], 'rb'))))";
    serde_json::from_str(&sandbox.python(&["-c", script, path])).unwrap()
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

fn sample() -> String {
    fs::read_to_string(repository("tests/fixtures/log-format-1.yaml")).unwrap()
}

#[test]
fn awkward_text_and_numbers_come_back_through_both_readers() {
    let sandbox = Sandbox::new();
    let texts =
        ["no", "12e45678", "a: b", "'\"", "two\nevents:\n", "中文", "007", "2026-03-01", "~", ""];
    let numbers = [1e-7, 1e21, -0.5, 3.0, f64::MAX, f64::MIN_POSITIVE, 0.1 + 0.2];
    for (index, text) in texts.into_iter().enumerate() {
        let config = json!({text: [text], "numbers": numbers});
        let logger = Logger::builder(text).runs_dir(sandbox.path("runs")).id(format!("1e{index}"));
        let mut log = logger.config(&config).start().unwrap();
        numbers.iter().for_each(|&number| log.progress(1, &[(text, number)]).unwrap());
        log.event("note", 1, &json!({"text": text})).unwrap();
        log.failed(1, text).unwrap();

        let by_rlkit = sandbox.json(&["logs", "show", "latest"]);
        let by_pyyaml = pyyaml(&sandbox, &format!("runs/1e{index}/log.yaml"));
        for read in [&by_rlkit, &by_pyyaml] {
            assert_eq!((&read["name"], &read["config"]), (&json!(text), &config));
            assert_eq!(read["id"], format!("1e{index}"));
            assert!(read["started"].is_string());
        }
        let events = by_pyyaml["events"].as_array().unwrap();
        assert_eq!(by_rlkit["progress"].as_array().unwrap(), &events[1..=numbers.len()]);
        let logged = column(&by_rlkit["progress"], text);
        assert_eq!(serde_json::from_value::<Vec<f64>>(logged).unwrap(), numbers);
        assert_eq!(
            (&by_rlkit["events"][1]["text"], &by_rlkit["error"]),
            (&json!(text), &json!(text))
        );
        assert_eq!(events[numbers.len() + 1]["text"], text);
    }
}

#[test]
fn non_finite_and_absent_figures_stay_readable() {
    let sandbox = Sandbox::new();
    let config = json!({"seed": 7});
    let mut log = builder(&sandbox, "=a").config(&config).start().unwrap();
    log.progress(1, &[("loss", f64::NAN)]).unwrap();
    log.progress(2, &[("return", -1.5), ("loss", f64::NEG_INFINITY), ("=x", 1.0)]).unwrap();
    assert!(log.progress(3, &[("step", 1.0)]).is_err());
    log.finished(2).unwrap();
    assert_eq!(
        column(&sandbox.json(&["logs", "show", "=a"])["progress"], "loss"),
        json!([null, null])
    );
    assert!(stdout(&sandbox.exits(0, &["logs", "show", "=a"])).contains("return by step"));
    sandbox.exits(0, &["logs", "export", "=a", "-o", "a.csv"]);
    assert_eq!(
        sandbox.read("a.csv"),
        "run,seed,step,loss,return,'=x\n'=a,7,1,nan,,\n'=a,7,2,-inf,-1.5,1\n"
    );
}

#[test]
fn a_resume_supersedes_progress_and_changes_the_config() {
    let sandbox = Sandbox::new();
    let saved_on_windows = format!("\u{feff}{}", sample().trim_end().replace('\n', "\r\n"));
    for text in [sample(), saved_on_windows] {
        sandbox.write("runs/3fa9c2d1/log.yaml", text);
        let shown = sandbox.json(&["logs", "show", "3f"]);
        assert_eq!(column(&shown["progress"], "return"), json!([-1200.5, -800.0, -400]));
        for run in [&shown, &sandbox.json(&["logs", "list"])[0]] {
            let facts = json!([run["status"], run["steps"], run["pid"], run["config"]["steps"]]);
            assert_eq!(facts, json!(["finished", 300, 4310, 300]));
        }
    }
    let code = stdout(&sandbox.exits(0, &["logs", "show", "3f", "--code"]));
    assert!(code.contains("==> config <==\nsteps: 200\n"), "{code}");
}

#[test]
fn a_log_cut_anywhere_in_its_events_is_read_up_to_the_cut() {
    let sandbox = Sandbox::new();
    let text = sample();
    let line = text.find("- {event: progress, step: 200").unwrap();
    for (cut, padding) in [(line + 1, ""), (line + 25, ""), (line + 45, "\0\0\0\0")] {
        sandbox.write("runs/a/log.yaml", format!("{}{padding}", &text[..cut]));
        File::open(sandbox.path("runs/a/log.yaml"))
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        let output = sandbox.exits(0, &["logs", "show", "a", "--json"]);
        let shown: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(
            json!([shown["status"], column(&shown["progress"], "step")]),
            json!(["killed", [100]])
        );
        assert!(stderr(&output).contains("torn last line"));
    }
}

#[test]
fn a_run_is_live_by_its_lock_or_on_another_host_by_its_freshness() {
    let sandbox = Sandbox::new();
    let log = builder(&sandbox, "here").start().unwrap();
    let shown = sandbox.json(&["logs", "show", "here"]);
    assert_eq!(shown["status"], "running");
    assert!(shown["usage"]["memory_bytes"].as_u64().unwrap() > 1 << 20);
    drop(log);
    // Its pid, this test's, is still in use.
    assert_eq!(sandbox.json(&["logs", "show", "here"])["status"], "killed");

    let far = sandbox.write("runs/far/log.yaml", sample().replace("- {event: finished", "# "));
    assert_eq!(sandbox.json(&["logs", "show", "far"])["status"], "running");
    File::open(far).unwrap().set_modified(SystemTime::now() - Duration::from_secs(600)).unwrap();
    assert_eq!(sandbox.json(&["logs", "show", "far"])["status"], "killed");
}

#[test]
fn follow_prints_new_events_until_the_run_ends() {
    let sandbox = Sandbox::new();
    let mut log = builder(&sandbox, "a").start().unwrap();
    let mut follower =
        sandbox.command(&["logs", "show", "a", "-f"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("running")));
    log.progress(5, &[("loss", 0.25)]).unwrap();
    assert!(lines.any(|line| line.contains("step 5  loss 0.25")));
    log.finished(5).unwrap();
    assert_eq!(lines.last().unwrap(), "run a: finished at step 5");
    assert!(follower.wait().unwrap().success());
}

#[test]
fn fifty_runs_at_once_get_fifty_folders_and_one_gets_a_given_id() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("runs/left-empty")).unwrap();
    let start = || {
        let logger = Logger::builder("many").runs_dir(sandbox.path("runs")).start().unwrap();
        (logger.id().to_owned(), builder(&sandbox, "left-empty").start().is_ok())
    };
    let started: Vec<_> = std::thread::scope(|scope| {
        [(); 50].map(|()| scope.spawn(start)).map(|thread| thread.join().unwrap()).into()
    });
    assert_eq!(started.iter().map(|(id, _)| id).collect::<BTreeSet<_>>().len(), 50);
    assert_eq!(started.iter().filter(|(_, won)| *won).count(), 1);
    assert_eq!(sandbox.json(&["logs", "list"]).as_array().unwrap().len(), 51);
    for id in ["", "..", "a/b", "latest", "-x", "a\nb"] {
        assert!(builder(&sandbox, id).start().is_err(), "{id:?}");
    }
}

#[test]
fn runs_are_found_by_id_prefix_path_and_latest_among_broken_folders() {
    let sandbox = Sandbox::new();
    for id in ["abc", "abcd", "abx"] {
        builder(&sandbox, id).start().unwrap().finished(0).unwrap();
    }
    sandbox.write("runs/garbage/log.yaml", [0xFF, 0, b'[', b'\n']);
    sandbox.write("runs/newer/log.yaml", "format: 2\nshape: unknown\n");
    sandbox.write("runs/stray.txt", "");
    assert_eq!(column(&sandbox.json(&["logs", "list"]), "id"), json!(["abc", "abcd", "abx"]));
    for (name, id) in
        [("abc", "abc"), ("latest", "abx"), ("runs/abcd", "abcd"), ("runs/abx/log.yaml", "abx")]
    {
        assert_eq!(sandbox.json(&["logs", "show", name])["id"], id);
    }
    assert!(sandbox.refusal(&["logs", "show", "ab"]).contains("abc, abcd, abx"));
    assert!(sandbox.refusal(&["logs", "show", "zzz"]).contains("no run `zzz`"));
    assert!(sandbox.refusal(&["logs", "show", "newer"]).contains("needs a newer rlkit"));
    sandbox.refusal(&["logs", "show", "garbage"]);
}

#[test]
fn the_python_scripts_logs_are_read_without_their_secrets() {
    let sandbox = Sandbox::new();
    for name in ["plain1a2b3c4d", "numpy12e45678", "torn9f8e7d6c"] {
        let stem = repository("tests/fixtures/legacy-logs").join(name);
        let expected: Value =
            serde_json::from_slice(&fs::read(stem.with_extension("expected.json")).unwrap())
                .unwrap();
        let log = stem.with_extension("log").display().to_string();
        let shown = sandbox.json(&["logs", "show", &log, "--code"]);
        for key in ["id", "name", "pid", "config"] {
            assert_eq!(shown[key], expected[key], "{name} {key}");
        }
        assert_eq!(column(&shown["progress"], "loss"), expected["loss"]);
        assert_eq!(shown["env_vars"], json!({"CUDA_VISIBLE_DEVICES": "0"}));
        let csv = stdout(&sandbox.exits(0, &["logs", "export", &log]));
        assert_eq!(csv.lines().count(), 1 + expected["loss"].as_array().unwrap().len());
    }
    // Wherever it is cut, what is read is a start of the true losses.
    let text = fs::read(repository("tests/fixtures/legacy-logs/numpy12e45678.log")).unwrap();
    let losses = [2.5, 1.1, 0.7, 0.125, -0.3].map(|loss: f32| json!(f64::from(loss)));
    for cut in (220..text.len()).step_by(23) {
        sandbox.write("cut.log", &text[..cut]);
        let read = column(&sandbox.json(&["logs", "show", "cut.log"])["progress"], "loss");
        assert!(losses.starts_with(read.as_array().unwrap()), "{cut}: {read}");
    }
}

#[test]
fn the_snapshot_has_the_users_commit_and_diff_but_no_secrets() {
    let sandbox = Sandbox::new();
    let git = |words: &str| {
        let mut git = std::process::Command::new("git");
        git.args([
            "-c",
            "user.name=a",
            "-c",
            "user.email=a@example.com",
            "-c",
            "commit.gpgsign=false",
        ]);
        let output = git.args(words.split(' ')).current_dir(sandbox.path("")).output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        stdout(&output)
    };
    let edit = |text: &str| {
        ["reward.py", ".env"].map(|name| sandbox.write(name, format!("{name}: {text}\n")))
    };
    edit("before");
    for words in ["init", "add --force .", "commit -m first"] {
        git(words);
    }
    edit("after");
    let mut train =
        sandbox.command(&["train", "--config", "cartpole.yaml", "steps=1", "log.env_vars=[MY_*]"]);
    train.envs([("MY_MODE", "no"), ("MY_TOKEN", "hunter2"), ("UNRELATED", "hunter2")]);
    assert!(train.output().unwrap().status.success());
    let shown = sandbox.json(&["logs", "show", "latest", "--code"]);
    assert_eq!(shown["code"]["git"]["commit"], git("rev-parse HEAD").trim());
    let diff = shown["code"]["git"]["diff"].as_str().unwrap();
    assert!(diff.contains("+reward.py: after") && !diff.contains(".env"), "{diff}");
    assert_eq!(shown["env_vars"]["MY_MODE"], "no");
    assert!(!shown.to_string().contains("hunter2"));
}

#[test]
fn the_real_tensorboard_reads_the_event_files() {
    let sandbox = Sandbox::new();
    let mut log = builder(&sandbox, "a").tensorboard(true).start().unwrap();
    log.progress(10, &[("return", 0.0)]).unwrap();
    log.progress(20, &[("return", -2.5)]).unwrap();
    log.figures("eval", 20, &[("return_mean", 4.0)]).unwrap();
    let script = "
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
board = EventAccumulator('runs/a').Reload()
print([(tag, s.step, s.value) for tag in board.Tags()['scalars'] for s in board.Scalars(tag)])";
    let expected = "[('return', 10, 0.0), ('return', 20, -2.5), ('eval/return_mean', 20, 4.0)]\n";
    assert_eq!(sandbox.python(&["-c", script]), expected);
}

#[test]
fn an_export_puts_each_of_many_keys_into_its_column_and_keeps_nan_a_number() {
    let sandbox = Sandbox::new();
    let mut log =
        rlkit::Logger::builder("wide").runs_dir(sandbox.path("runs")).id("a").start().unwrap();
    let keys = Vec::from_iter((0..20_000).map(|index| format!("k{index}")));
    let mut figures = Vec::from_iter(keys.iter().map(String::as_str).zip((0..).map(f64::from)));
    log.progress(1, &figures).unwrap();
    figures.reverse();
    log.progress(2, &figures).unwrap();
    log.event("progress", 3, &std::collections::BTreeMap::from([("k1", f32::NAN)])).unwrap();
    log.finished(3).unwrap();
    let table = crate::sandbox::stdout(&sandbox.exits(0, &["logs", "export", "a"]));
    let values = Vec::from_iter((0..20_000).map(|index| index.to_string())).join(",");
    let last = format!("a,,3,,nan{}", ",".repeat(19_998));
    assert!(table.lines().skip(1).eq([format!("a,,1,{values}"), format!("a,,2,{values}"), last]));
}
