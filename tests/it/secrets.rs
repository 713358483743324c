//! A marker in every place that a secret can come from, and in nothing that rlkit writes.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

use crate::gymnasium::assert_says;
use crate::sandbox::{Sandbox, repository, stderr};

const CONFIG: &str = "
env:
  id: logged_in.py:LoggedIn
  kwargs:
    map_key: large  # token: MARK-comment-1
    api_keys:
    - MARK-list-1
    credentials: {value: MARK-nested-1}
    url: redis://bob:MARK-url-1@host?token=MARK-query-1
steps: 32
workers: {count: 1, envs: 2, rollout: 8}
ppo: {minibatch: 16, schedule: constant}
eval: {episodes: 1}
log: {tensorboard: true, env_vars: [SIM_*]}
";
const TYPED: [&str; 2] =
    ["env.kwargs.password=87654321", r#"env.kwargs.args=["--password", "MARK-flag-1"]"#];
const AS_PYTHON: &str = "dict(api_keys=['MARK-list-1'], credentials={'value': 'MARK-nested-1'}, \
    url='redis://bob:MARK-url-1@host?token=MARK-query-1', password=87654321, \
    args=['--password', 'MARK-flag-1'])";

struct Project {
    sandbox: Sandbox,
    digest: String,
}

impl Project {
    /// A repository with secrets in its ignored files and in its changes.
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let git = |words: &str| {
            let mut git = Command::new("git");
            git.args(["-c", "user.name=a", "-c", "user.email=a@b"]).args(words.split(' '));
            assert!(git.current_dir(sandbox.path("")).output().unwrap().status.success());
        };
        let changed = [".envrc", "conf/secrets.yaml", "notes.yaml", "tool.py"];
        changed.iter().for_each(|name| drop(sandbox.write(name, "")));
        sandbox.write(".gitignore", "private_*.py\n");
        ["init", "add .", "commit -m first"].into_iter().for_each(git);
        let changes = [
            "export ANY=MARK-envrc-1",
            "any: MARK-yaml-1",
            "size: 7\ndb:\n  password: MARK-diff-1",
            "API_KEY = 'MARK-diff-2'",
        ];
        changed.iter().zip(changes).for_each(|(name, text)| drop(sandbox.write(name, text)));
        sandbox
            .write("private_values.py", "ANY = 'MARK-ignored-1'\nOPENAI = 'MARK0a1b2c3d4e5f6g7h'");
        sandbox.write("keys.py", "from private_values import *\nOTHER = 'MARK-keys-1'");
        let source = std::fs::read(repository("tests/python/logged_in.py")).unwrap();
        sandbox.write("logged_in.py", source);
        sandbox.write("c.yaml", CONFIG);
        let digest =
            format!("hashlib.sha256(repr(sorted({AS_PYTHON}.items())).encode()).hexdigest()");
        let digest = sandbox.python(&["-c", &format!("import hashlib; print({digest}, end='')")]);
        Self { sandbox, digest }
    }

    /// As a user whose secrets are kept in the folder `home`.
    #[track_caller]
    fn run(&self, home: &str, code: i32, arguments: &[&str]) -> Output {
        let mut command = self.sandbox.command(&[&["--json"], arguments].concat());
        command.env("EXPECTED_DIGEST", &self.digest).env("XDG_STATE_HOME", self.sandbox.path(home));
        let output = command.env("SIM_TOKEN", "MARK-variable-1").output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments:?}\n{}", stderr(&output));
        output
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_slice(&self.run("mine", 0, arguments).stdout).unwrap()
    }

    /// Looks into figures too. Gives how many files there are.
    fn assert_clean(&self, folder: &str) -> usize {
        let figures = files_in(&self.sandbox.path(folder)).into_iter();
        for figure in
            figures.filter(|path| path.extension().is_some_and(|extension| extension == "png"))
        {
            let into = figure.with_extension("unpacked");
            self.json(&["plot", "unpack", figure.to_str().unwrap(), "-o", into.to_str().unwrap()]);
        }
        let files = files_in(&self.sandbox.path(folder));
        for path in &files {
            let text = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
            let at = ["MARK-", "MARK0", "87654321"].iter().find_map(|marker| text.find(marker));
            assert_eq!(at.map(|at| &text[at..at + 16]), None, "{}", path.display());
        }
        files.len()
    }
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

#[test]
fn a_run_holds_no_secret_and_still_has_them_on_its_own_machine() {
    let project = Project::new();
    let train = |id, more: &[&'static str]| {
        [&["train", "--config=c.yaml", "--id", id], &TYPED[..], more].concat()
    };
    assert_eq!(project.json(&train("a", &[]))["evaluation"]["return_mean"], 1.0);
    let resumed = project.json(&["train", "--resume=a", "steps=64"]);
    assert_eq!(
        resumed["weights_sha256"],
        project.json(&train("b", &["steps=64"]))["weights_sha256"]
    );
    assert_eq!(project.json(&["eval", "a", "--dataset=runs/data.npz"])["return_mean"], 1.0);
    assert_eq!(project.json(&["train", "--rerun=a", "seed=1"])["evaluation"]["return_mean"], 1.0);
    project.json(&train("a", &[]));
    project.run("mine", 1, &train("failed", &["env.kwargs.fail=true"]));
    project.json(&["export", "a", "--onnx=runs/policy.onnx"]);
    project.json(&["logs", "export", "a", "-o", "runs/table.csv"]);
    project.json(&["plot", "curve", "a", "b", "-o", "runs/both.png"]);
    assert!(project.assert_clean("runs") > 25);

    let log = project.sandbox.read("runs/a/log.yaml");
    assert_says(&log, &["map_key: large", "+size: 7", "class LoggedIn", "redis://bob:<redacted-"]);
    assert_says(
        &log,
        &["left_out: [keys.py, private_values.py]", r#"[".envrc", conf/secrets.yaml]"#],
    );
    assert_says(&project.sandbox.read("runs/failed/log.yaml"), &["ConnectionError: redis://bob:"]);
    assert_says(
        &project.sandbox.read("runs/a/curve.unpacked/plot.json"),
        &[r#""map_key": "large""#],
    );
    for kept in files_in(&project.sandbox.path("mine")) {
        assert_eq!(kept.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    let said = stderr(&project.run("mine", 2, &train("a", &["env.kwargs.password=MARK-3"])));
    assert_says(&said, &[r#"`env.kwargs.password` from "<redacted>" to another secret"#]);

    // Another user is told which to give, and the same command gives them all.
    let said = stderr(&project.run("theirs", 2, &["eval", "a"]));
    assert_says(&said, &["`env.kwargs.api_keys` holds a secret", "give it again"]);
    project.run("theirs", 0, &["export", "a", "--onnx=runs/theirs.onnx"]);
    project.run("theirs", 0, &train("b", &["steps=64"]));
    let renewed = project.json(&["train", "--resume=b", "steps=80", "env.kwargs.password=MARK-2"]);
    assert_eq!(renewed["evaluation"]["return_mean"], 0.0);
    project.run("mine", 2, &["train", "--resume=b", "steps=96", "env.kwargs.map_key=small"]);
    project.assert_clean("runs");
}

#[test]
fn sweeps_and_searches_hold_none_either() {
    let project = Project::new();
    let sweep = [&["sweep", "--config=c.yaml", "--seeds=2", "--id=s"], &TYPED[..]].concat();
    project.json(&sweep);
    let tune = ["tune", "--config=c.yaml", "--trials=1", "--seeds=1", "--id=t"];
    project.json(&[&tune[..], &TYPED].concat());
    // From the sweep's own copy of the config.
    project.sandbox.write("c.yaml", "edited");
    std::fs::remove_dir_all(project.sandbox.path("runs/s-1")).unwrap();
    let groups = project.json(&["sweep", "--resume=s"])["groups"].take();
    assert_eq!((groups.as_array().unwrap().len(), &groups[0]["values"]), (1, &[1.0, 1.0].into()));
    let best = project.json(&["train", "--config=runs/t/best.yaml"]);
    assert_eq!(best["evaluation"]["return_mean"], 1.0);
    assert!(project.assert_clean("runs") > 30);
}
