//! Kills at exact points, network shares, the limits of shared machines, and SLURM.
#![cfg(target_os = "linux")]

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use crate::gymnasium::{self, assert_says, project};
use crate::resume::{send, small, start};
use crate::sandbox::{Sandbox, python, repository, rlkit, stderr, stdout};

/// rlkit with a fault of tests/c/faults.c.
pub fn faulty(sandbox: &Sandbox, (fault, value): (&str, &str), arguments: &[&str]) -> Command {
    let library = sandbox.compile("faults.c", "faults.so");
    let mut command = sandbox.command(arguments);
    command.env("LD_PRELOAD", library).env(format!("FAULT_{fault}"), value);
    command
}

fn kill_at(sandbox: &Sandbox, text: &str, arguments: &[&str]) {
    let output = faulty(sandbox, ("KILL", text), arguments).output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGKILL), "{}", stderr(&output));
}

/// Runs a script in which `$0` is rlkit.
fn shell(sandbox: &Sandbox, before: &[&str], script: &str, arguments: &[&str]) -> Output {
    let rlkit = rlkit();
    let words = [before, &["sh", "-c", script, &rlkit], arguments].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(sandbox.path("")).env("RLKIT_PYTHON", python());
    command.output().unwrap()
}

#[test]
fn a_fine_tune_killed_at_its_first_checkpoint_ends_as_an_unbroken_one() {
    let sandbox = Sandbox::new();
    sandbox.json(&small(&["steps=1024", "checkpoint.every=512", "--id", "base"]));
    let tune = small(&["steps=1024", "init_from=runs/base/checkpoints/000000512.safetensors"]);
    kill_at(&sandbox, "__metadata__", &[&tune[..], &["--id", "killed"]].concat());
    let resumed = sandbox.json(&["train", "--resume", "killed"]);
    assert_eq!(resumed["weights_sha256"], sandbox.json(&tune)["weights_sha256"]);
}

#[test]
fn a_kill_at_the_end_neither_repeats_an_evaluation_nor_loses_the_curve() {
    let sandbox = Sandbox::new();
    for (id, moment) in [("word", "event: finished"), ("curve", "IHDR")] {
        let job = small(&["steps=1024", "eval.every=512", "log.curve=true", "--id", id]);
        kill_at(&sandbox, moment, &job);
        assert_eq!(sandbox.json(&["logs", "show", id])["status"], "killed");
        assert_eq!(sandbox.json(&job)["evaluation"]["episodes"], 2);
        assert_eq!(sandbox.read(&format!("runs/{id}/log.yaml")).matches("event: eval").count(), 2);
        assert!(sandbox.path(&format!("runs/{id}/curve.png")).exists());
    }
}

#[test]
fn after_kills_the_episodes_add_up_and_no_draft_is_left() {
    let sandbox = Sandbox::new();
    let job = |id| {
        let sizes = ["workers={count: 1, envs: 2, rollout: 8}", "ppo={minibatch: 16, epochs: 1}"];
        let more = ["steps=16000", "checkpoint.every=1008", "eval.episodes=0", "--id", id];
        [&["train", "--env=CartPole-v1"], &sizes[..], &more].concat()
    };
    // A line covers five rounds, and these checkpoints lie between two.
    kill_at(&sandbox, "event: checkpoint, step: 1008,", &job("killed"));
    kill_at(&sandbox, "event: checkpoint, step: 4032,", &job("killed"));
    kill_at(&sandbox, "__metadata__", &job("killed"));
    let drafts = || {
        let files = sandbox.path("runs/killed/checkpoints").read_dir().unwrap();
        files.filter(|file| file.as_ref().unwrap().path().extension().unwrap() == "tmp").count()
    };
    assert_eq!(drafts(), 1);
    let [killed, whole] = ["killed", "whole"].map(|id| {
        sandbox.json(&job(id));
        let lines = sandbox.json(&["logs", "export", id]);
        let lines = lines.as_array().unwrap().iter();
        lines.fold((0.0, 0.0), |(episodes, total), line| {
            let [count, mean] = ["episodes", "return"].map(|key| line[key].as_f64().unwrap_or(0.0));
            (episodes + count, total + (count * mean).round())
        })
    });
    // Each step pays 1, and only the last two episodes are unfinished.
    assert!(killed == whole && (15_000.0..=16_000.0).contains(&whole.1), "{killed:?} {whole:?}");
    assert_eq!(drafts(), 0);
}

#[test]
fn a_folder_that_is_moved_in_the_middle_of_a_save_takes_its_run_along() {
    let job = ["train", "--env=CartPole-v1", "algorithm=dqn", "replay.warmup=128", "--id=a"];
    let job = [&job[..], &["steps=512", "checkpoint.seconds=0", "eval.episodes=0"]].concat();
    for moment in ["segments/.rlkit-", "checkpoints/.rlkit-"] {
        let sandbox = Sandbox::new();
        let output = faulty(&sandbox, ("MOVE", moment), &job).output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        assert!(!sandbox.path("runs/a").exists() && sandbox.path("runs/b/curve.png").exists());
        let said = stderr(&sandbox.exits(0, &["train", "--resume=runs/b", "steps=1024"]));
        assert!(!said.contains("warning"), "{said}");
    }
}

#[test]
fn on_an_smb_share_a_run_is_saved_and_its_live_log_can_be_read() {
    let sandbox = Sandbox::new();
    let on_share = |arguments: &[&str]| faulty(&sandbox, ("SMB", "1"), arguments);
    let said = |arguments: &[&str]| {
        let output = on_share(arguments).output().unwrap();
        stdout(&output) + &stderr(&output)
    };
    let endless = small(&["steps=1e12", "log.curve=true"]);
    for until in ["progress", "resumed"] {
        let mut child = start(&sandbox, on_share(&endless), "a", until);
        let (shown, refused) = (said(&["logs", "show", "a"]), said(&["train", "--resume", "a"]));
        send(&child, libc::SIGKILL);
        child.wait().unwrap();
        assert_says(&shown, &["status   running"]);
        assert_says(&refused, &["still running"]);
        assert_says(&said(&["logs", "show", "a"]), &["status   killed"]);
    }
    let whole = said(&small(&["steps=1024", "log.curve=true", "--id", "b"]));
    assert!(whole.contains("finished: 1,024 steps") && !whole.contains("warning"), "{whole}");
}

#[test]
fn a_limit_on_threads_is_named_and_never_a_panic() {
    let sandbox = Sandbox::new();
    let train = small(&["steps=512"]);
    let sweep = [&["sweep", "--seeds=2"], &train[1..]].concat();
    sandbox.json(&[&sweep[..], &["--id=s"]].concat());
    let limited = |threads: usize, arguments: &[&str]| {
        let mut command = faulty(&sandbox, ("THREADS", &threads.to_string()), arguments);
        command.env("RAYON_NUM_THREADS", "2").output().unwrap()
    };
    for arguments in [&train, &sweep] {
        let mut outputs = (0..20).map(|threads| limited(threads, arguments));
        let failures: Vec<_> = outputs.by_ref().take_while(|run| !run.status.success()).collect();
        assert!((1..20).contains(&failures.len()));
        for output in failures {
            assert_eq!(output.status.code(), Some(1), "{}", stderr(&output));
            assert_says(&stderr(&output), &["cannot start", "ulimit -u"]);
        }
    }
    for arguments in [&["logs", "list"][..], &["logs", "compare", "s"], &["eval", "latest"]] {
        assert!(limited(0, arguments).status.success(), "{arguments:?}");
    }
}

#[test]
fn a_limit_on_open_files_is_named() {
    let sandbox = project();
    let mut failures = 0;
    for limit in 8.. {
        let (script, id) = (format!("ulimit -n {limit}; exec \"$0\" \"$@\""), format!("n{limit}"));
        let output = shell(&sandbox, &[], &script, &gymnasium::small(&id, &["workers.count=1"]));
        if output.status.success() {
            break;
        }
        let said = stderr(&output);
        assert!(said.contains("Too many open files") && !said.contains("unknown"), "{said}");
        failures += usize::from(said.contains("ulimit -n"));
    }
    assert!(failures > 0);
}

#[test]
fn a_jobs_memory_limit_is_found_below_the_root_of_the_cgroups() {
    let sandbox = Sandbox::new();
    for (folder, limit) in [("slurm", "max"), ("slurm/job", "268435456"), ("slurm/job/step", "max")]
    {
        sandbox.write(&format!("cgroups/{folder}/memory.max"), format!("{limit}\n"));
        sandbox.write(&format!("cgroups/{folder}/memory.current"), "0\n");
        sandbox.write(&format!("cgroups/{folder}/memory.stat"), "anon 0\n");
    }
    sandbox.write("cgroups/cgroup.controllers", "memory\n");
    sandbox.write("cgroup", "0::/slurm/job/step\n");
    let mounted = sandbox.path("cgroups");
    sandbox
        .write("mountinfo", format!("1 1 0:1 / {} rw - cgroup2 cgroup2 rw\n", mounted.display()));
    // In a mount namespace of its own, rlkit's process is shown these in place of the real ones.
    let script = "mount -n --bind cgroup /proc/$$/cgroup && mount -n --bind mountinfo /proc/$$/mountinfo \
                  && exec \"$0\" \"$@\"";
    let large = small(&["steps=1", "workers={envs: 2000, rollout: 1000}", "ppo.minibatch=4e6"]);
    let output = shell(&sandbox, &["unshare", "-rm"], script, &large);
    assert_says(&stderr(&output), &["cannot fit in memory", "there is 256.00 MiB"]);
}

#[test]
fn the_slurm_example_requeues_only_its_own_task() {
    let sandbox = Sandbox::new();
    for (name, script) in [("srun", "exit 138"), ("scontrol", "echo \"$@\"")] {
        let path = sandbox.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    // The last task of an array has the array's number as its own.
    let script =
        "PATH=bin:$PATH SLURM_JOB_ID=40 SLURM_ARRAY_JOB_ID=40 SLURM_ARRAY_TASK_ID=7 bash $1";
    let example = repository("examples/slurm.sh");
    assert_eq!(
        stdout(&shell(&sandbox, &[], script, &[example.to_str().unwrap()])),
        "requeue 40_7\n"
    );
}
