//! Python environments that fail, and signals that arrive while they work.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::gymnasium::{assert_says, project, small};
use crate::sandbox::{Sandbox, stderr, wait_until};

/// The processes that the environments ran in or started.
pub fn pids(sandbox: &Sandbox) -> Vec<i32> {
    let names =
        std::fs::read_dir(sandbox.path(".")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter_map(|name| name.to_str()?.strip_prefix("pid-")?.parse().ok()).collect()
}

pub fn assert_none_survives(sandbox: &Sandbox) {
    let lives = |pid: &i32| {
        let state =
            Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap();
        !matches!(state.stdout.trim_ascii(), [] | [b'Z', ..])
    };
    assert!(!pids(sandbox).is_empty());
    wait_until("every Python process is gone", || !pids(sandbox).iter().any(lives));
}

/// Each environment's 40th step is in the third round. Afterwards the run must go on as if nothing
/// had happened.
fn assert_fails_and_resumes(fault: &str, parts: &[&str]) {
    let (sandbox, kwargs) = (project(), format!("env.kwargs.fault={fault}"));
    let unbroken = sandbox.json(&small("unbroken", &[&kwargs]));
    sandbox.write("armed", "");
    let timeout = if fault == "hang" { "env.timeout=1" } else { "env.timeout=300" };
    let output = sandbox.exits(1, &small("run", &[&kwargs, timeout, "--json"]));
    assert_says(
        &stderr(&output),
        &[&["worker 0, environment 0", "step 1", "--resume run"], parts].concat(),
    );
    assert_says(&sandbox.read("runs/run/log.yaml"), &parts[..1]);
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(summary["status"] == "failed" && summary["steps"] == 128, "{summary}");
    assert_none_survives(&sandbox);

    std::fs::remove_file(sandbox.path("armed")).unwrap();
    let resumed = sandbox.json(&["train", "--resume", "run", "env.timeout=300"]);
    assert_eq!(resumed["weights_sha256"], unbroken["weights_sha256"]);
}

#[test]
fn an_exception_shows_its_own_traceback() {
    assert_fails_and_resumes(
        "raise",
        &["RuntimeError: the gearbox fell off", "environments.py\", line", "in misbehave"],
    );
}

#[test]
fn a_segfault_is_reported() {
    assert_fails_and_resumes("segfault", &["SIGSEGV", "in misbehave"]);
}

#[test]
fn an_exit_is_reported() {
    assert_fails_and_resumes("exit", &["sys.exit(3)"]);
    assert_fails_and_resumes("hard_exit", &["exited with code 4"]);
}

#[test]
fn a_step_that_hangs_times_out() {
    assert_fails_and_resumes("hang", &["timed out after 1 s", "in misbehave", "env.timeout"]);
    let stuck = ["env.id=environments.py:StuckReset", "env.timeout=1", "workers.count=1"];
    assert_says(&stderr(&project().exits(1, &small("run", &stuck))), &["timed out", "in reset"]);
}

#[test]
fn a_wrong_shape_is_not_broadcast() {
    assert_fails_and_resumes(
        "shape",
        &["has shape (1,), but its space has (2,)", "observation_space"],
    );
}

#[test]
fn the_old_step_is_named() {
    assert_fails_and_resumes("four", &["four values", "terminated, truncated"]);
    let sandbox = project();
    sandbox.write("armed", "");
    let wrapped = sandbox
        .exits(1, &["env", "check", "--env", "environments:Walk-v0", "env.kwargs.fault=four"]);
    assert_says(&crate::sandbox::stderr(&wrapped), &["four values"]);
}

#[test]
fn a_step_that_returns_nothing_is_named() {
    assert_fails_and_resumes("nothing", &["`step` returned None", "terminated, truncated"]);
}

#[test]
fn a_nan_is_reported() {
    assert_fails_and_resumes("nan", &["NaN in observation[1]"]);
}

#[test]
fn the_timeout_is_for_one_environments_step() {
    let slow = [
        "env.kwargs.delay=0.05",
        "env.timeout=1",
        "workers={count: 1, envs: 32, rollout: 1}",
        "steps=32",
    ];
    assert_eq!(project().json(&small("run", &slow))["status"], "finished");
}

#[test]
fn what_cannot_work_is_refused_with_its_place_and_remedy() {
    let sandbox = project();
    for (env, parts) in [
        ("id: Acrobat-v1", &["bad.yaml:2:", "`env.id`", "did you mean `Acrobot-v1`?"][..]),
        ("id: environments.py:Wlak", &["did you mean `environments.py:Walk`?"]),
        ("id: nowhere.py:Walk", &["no file nowhere.py"]),
        ("id: nowhere:Walk-v0", &["no module `nowhere`"]),
        ("id: environments.py:Wordy", &["Text(", "not supported", "wrap it"]),
        ("id: environments.py:OldReset", &["old Gym API", "seed=None"]),
        ("id: environments.py:NeedsPackage", &["pip install a_simulator_that_is_not_installed"]),
        ("id: environments.py:Walk\n  kwargs: {speed: 1}", &["bad.yaml:3:", "'speed'"]),
        ("id: CartPole-v1\n  wrappers: [TimeLimt]", &["bad.yaml:3:", "did you mean `TimeLimit`?"]),
    ] {
        sandbox.write("bad.yaml", format!("env:\n  {env}\nworkers: {{count: 1}}"));
        assert_says(&sandbox.refusal(&["train", "--config", "bad.yaml"]), parts);
    }
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_missing_python_or_gymnasium_is_named() {
    let sandbox = Sandbox::new();
    sandbox.python(&["-m", "venv", "--without-pip", "bare"]);
    for (variable, value, remedy) in [
        ("RLKIT_PYTHON", "no-such-python", "set RLKIT_PYTHON"),
        ("VIRTUAL_ENV", "bare", "pip install gymnasium"),
    ] {
        let mut command = sandbox.command(&["train", "--env", "Pendulm-v1"]);
        let output =
            command.env_remove("RLKIT_PYTHON").env(variable, sandbox.path(value)).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_says(&stderr(&output), &[value, remedy, "did you mean `Pendulum-v1`?"]);
    }
}

/// Starts a long run in a process group of its own, as a shell does.
fn start(sandbox: &Sandbox, overrides: &[&str]) -> Child {
    let mut command =
        sandbox.command(&small("run", &[overrides, &["steps=1e9", "--json"]].concat()));
    command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

fn send(signal: i32, target: i32) {
    // SAFETY: `kill` takes plain numbers, and the target is a process that this test started.
    assert_eq!(unsafe { libc::kill(target, signal) }, 0);
}

#[test]
fn a_signal_to_every_process_still_saves_the_run() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let sandbox = project();
        let child = start(&sandbox, &["env.kwargs.delay=0.002", "checkpoint.seconds=0"]);
        wait_until("it has a checkpoint", || {
            sandbox
                .path("runs/run/checkpoints")
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_some())
        });
        pids(&sandbox)
            .into_iter()
            .chain([-(child.id() as i32)])
            .for_each(|target| send(signal, target));
        let output = child.wait_with_output().unwrap();
        let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(
            (output.status.code(), &summary["status"]),
            (Some(128 + signal), &"interrupted".into())
        );
        assert_none_survives(&sandbox);

        let steps = format!("steps={}", summary["steps"].as_u64().unwrap() + 64);
        let resumed = sandbox.json(&["train", "--resume", "run", &steps]);
        assert_eq!(
            resumed["weights_sha256"],
            sandbox.json(&small("unbroken", &[&steps]))["weights_sha256"]
        );
    }
}

#[test]
fn nothing_outlives_a_sigkill_even_in_a_step_that_hangs() {
    let sandbox = project();
    sandbox.write("armed", "");
    let mut child = start(&sandbox, &["env.kwargs.fault=hang"]);
    wait_until("both workers hang, each with a child", || pids(&sandbox).len() == 4);
    if cfg!(target_os = "linux") {
        // Memory that no name refers to goes with its last process.
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", child.id())).unwrap();
        let shared: Vec<&str> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
        assert!(
            shared.len() == 2 && shared.iter().all(|line| line.ends_with("(deleted)")),
            "{shared:?}"
        );
    }
    send(libc::SIGKILL, -(child.id() as i32));
    child.wait().unwrap();
    assert_none_survives(&sandbox);
}
