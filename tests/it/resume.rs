//! Stopping, resuming, and what checkpoints survive.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::gymnasium::project;
use crate::sandbox::{Sandbox, repository, stderr, wait_until};

/// Rounds of 512 steps, on a schedule that does not depend on `steps`.
const SMALL: [&str; 8] = [
    "train",
    "--env=CartPole-v1",
    "env.context=2",
    "workers={count: 2, envs: 4, rollout: 64}",
    "model.hidden=[16]",
    "ppo={schedule: constant, target_kl: 0.01, kl_mode: penalty}",
    "eval.episodes=2",
    "log.curve=false",
];

pub fn small<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&SMALL[..], more].concat()
}

fn checkpoints(sandbox: &Sandbox, id: &str) -> Vec<u64> {
    let files = std::fs::read_dir(sandbox.path(&format!("runs/{id}/checkpoints"))).unwrap();
    let mut steps: Vec<u64> =
        files.filter_map(|file| file.unwrap().path().file_stem()?.to_str()?.parse().ok()).collect();
    steps.sort_unstable();
    steps
}

/// Starts a run that never ends by itself, and waits until its log has `text`.
pub fn start(sandbox: &Sandbox, mut command: Command, id: &str, text: &str) -> Child {
    let mut child =
        command.args(["--id", id]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while !std::fs::read_to_string(sandbox.path(&format!("runs/{id}/log.yaml")))
        .is_ok_and(|log| log.contains(text))
    {
        assert!(child.try_wait().unwrap().is_none(), "it ended by itself");
        std::thread::sleep(Duration::from_millis(5));
    }
    child
}

pub fn send(child: &Child, signal: i32) {
    // SAFETY: `kill` takes plain numbers, and the child has not been reaped.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

#[test]
fn runs_stopped_at_random_moments_resume_to_the_same_bits() {
    let script = repository("tests/python/kill_and_resume.py");
    let arguments = [
        script.to_str().unwrap(),
        &crate::sandbox::rlkit(),
        "9",
        "pendulum",
        "steps=6e4",
        "log.curve=false",
    ];
    assert!(Sandbox::new().python(&arguments).contains(" stops in "));
}

#[test]
fn an_extended_run_equals_a_longer_one_and_fixed_keys_are_refused() {
    let sandbox = Sandbox::new();
    let long = sandbox.json(&small(&["steps=4096"]));
    sandbox.json(&small(&["steps=1536", "--id", "a"]));
    for (change, named) in [
        ("seed=1", "`seed`"),
        ("model.hidden=[4]", "`model.hidden`"),
        ("workers.count=1", "`workers.count`"),
        ("steps=10", "`steps`"),
    ] {
        assert!(sandbox.refusal(&["train", "--resume", "a", change]).contains(named));
    }
    assert_eq!(
        sandbox.json(&["train", "--resume", "a", "steps=4096"])["weights_sha256"],
        long["weights_sha256"]
    );
    assert!(sandbox.read("runs/a/log.yaml").contains("changes: {steps: 4096}"));
    assert_eq!(sandbox.json(&["train", "--rerun", "a"])["weights_sha256"], long["weights_sha256"]);
}

#[test]
fn a_live_run_stays_whole_when_its_folder_is_moved_or_deleted() {
    let sandbox = Sandbox::new();
    for (id, ends_in) in [("moved", "elsewhere"), ("deleted", "runs/deleted")] {
        let child =
            start(&sandbox, sandbox.command(&small(&["steps=1e12", "--json"])), id, "progress");
        let folder = sandbox.path(&format!("runs/{id}"));
        match id {
            "moved" => std::fs::rename(&folder, sandbox.path(ends_in)).unwrap(),
            _ => std::fs::remove_dir_all(&folder).unwrap(),
        }
        send(&child, libc::SIGINT);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(130), "{}", stderr(&output));
        let steps = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["steps"];
        let shown = sandbox.json(&["logs", "show", ends_in]);
        assert_eq!((&shown["status"], &shown["steps"]), (&json!("interrupted"), steps));
        assert_eq!(&sandbox.json(&["eval", ends_in])["step"], steps);
    }
    assert!(!sandbox.path("runs/moved").exists());
}

#[test]
fn an_evaluation_that_a_stop_cut_short_is_made_on_resuming() {
    let sandbox = Sandbox::new();
    let endless = small(&["steps=1024", "eval={every: 512, episodes: 1e7}"]);
    let mut child = start(&sandbox, sandbox.command(&endless), "a", "progress");
    send(&child, libc::SIGINT);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    sandbox.json(&["train", "--resume", "a", "eval.episodes=2"]);
    let evaluations = sandbox.json(&["logs", "export", "a", "--event", "eval"]);
    let steps: Vec<_> = evaluations.as_array().unwrap().iter().map(|row| &row["step"]).collect();
    assert_eq!(steps, [512, 1024]);
}

#[test]
fn checkpoints_without_a_log_are_not_taken_for_a_new_run_of_that_id() {
    let sandbox = Sandbox::new();
    sandbox.json(&small(&["steps=1024", "--id", "a"]));
    std::fs::rename(sandbox.path("runs/a/log.yaml"), sandbox.path("a.yaml")).unwrap();
    assert!(sandbox.refusal(&small(&["steps=512", "--id", "a"])).contains("but no log.yaml"));
    assert!(sandbox.refusal(&["eval", "a.yaml"]).contains("a.yaml is not a run's log.yaml"));
}

#[test]
fn a_run_retuned_on_resuming_is_no_seed_of_one_that_began_so() {
    let sandbox = Sandbox::new();
    sandbox.json(&small(&["steps=512", "ppo.lr=0.01", "--id", "a"]));
    sandbox.json(&["train", "--resume", "a", "steps=1024", "ppo.lr=0.002"]);
    sandbox.json(&small(&["steps=1024", "ppo.lr=0.002", "seed=1", "--id", "b"]));
    sandbox.json(&["train", "--rerun", "b", "seed=2", "log.tensorboard=true", "--id", "c"]);
    let began = json!({"steps": 512, "ppo.lr": 0.01});
    assert_eq!(sandbox.json(&["logs", "show", "a"])["began_with"], began);
    let compared = sandbox.json(&["logs", "compare", "a", "b", "c"]);
    let mut groups: Vec<_> =
        compared["groups"].as_array().unwrap().iter().map(|g| g["runs"].to_string()).collect();
    groups.sort();
    assert_eq!(groups, [r#"["a"]"#, r#"["b","c"]"#]);
    assert!(stderr(&sandbox.exits(0, &["train", "--rerun", "a"])).contains("0.01, then 0.002"));
    sandbox.json(&["plot", "curve", "a", "-o", "a.png"]);
    sandbox.json(&["plot", "unpack", "a.png"]);
    let plot: Value = serde_json::from_str(&sandbox.read("a/plot.json")).unwrap();
    assert_eq!(plot["lines"][0]["runs"][0]["config"]["began_with"], began);
}

#[test]
fn a_moved_run_is_named_by_its_folder() {
    let sandbox = Sandbox::new();
    sandbox.json(&small(&["steps=512", "--id", "a"]));
    std::fs::rename(sandbox.path("runs/a"), sandbox.path("runs/renamed")).unwrap();
    let listed = sandbox.exits(0, &["logs", "list"]).stdout;
    assert!(String::from_utf8_lossy(&listed).contains("\nrenamed "));
    std::fs::rename(sandbox.path("runs/renamed"), sandbox.path("moved run")).unwrap();
    let said = stderr(&sandbox.exits(0, &["train", "--resume", "./moved run", "steps=1024"]));
    assert!(said.contains("next: rlkit eval './moved run'"), "{said}");
    std::fs::remove_dir_all(sandbox.path("moved run/checkpoints")).unwrap();
    assert!(
        sandbox.refusal(&["train", "--resume", "./moved run"]).contains("no usable checkpoint")
    );
}

#[test]
fn a_round_is_saved_while_it_is_being_evaluated() {
    let sandbox = Sandbox::new();
    let command =
        sandbox.command(&small(&["steps=512", "eval.episodes=1e7", "checkpoint.seconds=0.01"]));
    let mut child = start(&sandbox, command, "a", "event: checkpoint, step: 512");
    child.kill().unwrap();
    child.wait().unwrap();
    let resumed = sandbox.json(&["train", "--resume", "a", "eval.episodes=3"]);
    assert_eq!(resumed["evaluation"]["episodes"], 3);
    assert!(sandbox.read("runs/a/log.yaml").contains("event: resumed, step: 512"));
}

#[test]
fn a_named_run_is_safe_to_start_again() {
    let sandbox = Sandbox::new();
    let job = small(&["steps=1024", "--id", "job"]);
    let (first, log) = (sandbox.json(&job), sandbox.read("runs/job/log.yaml"));
    assert_eq!(sandbox.json(&job)["weights_sha256"], first["weights_sha256"]);
    assert!(
        sandbox
            .refusal(&[&job[..], &["ppo.lr=0.5"]].concat())
            .contains("`ppo.lr` from null to 0.5")
    );
    assert_eq!(sandbox.read("runs/job/log.yaml"), log);
}

#[test]
fn each_signal_saves_the_run_and_a_live_run_is_not_resumed() {
    let sandbox = Sandbox::new();
    for signal in [libc::SIGUSR1, libc::SIGHUP] {
        let (id, mut command) =
            (format!("s{signal}"), sandbox.command(&small(&["steps=1e12", "log.curve=true"])));
        // SAFETY: `signal` is safe between fork and exec. The tests may themselves run under nohup.
        unsafe { command.pre_exec(move || Ok(_ = libc::signal(signal, libc::SIG_DFL))) };
        let child = start(&sandbox, command, &id, "started");
        assert!(sandbox.refusal(&["train", "--resume", &id, "--force"]).contains("still running"));
        send(&child, signal);
        assert_eq!(child.wait_with_output().unwrap().status.code(), Some(128 + signal));
        let shown = sandbox.json(&["logs", "show", &id]);
        assert_eq!(
            (&shown["status"], shown["steps"].as_u64()),
            (&json!("interrupted"), checkpoints(&sandbox, &id).pop())
        );
        assert!(sandbox.path(&format!("runs/{id}/curve.png")).exists());
    }
}

#[test]
fn a_hangup_is_ignored_under_nohup() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&small(&["steps=1e12"]));
    // SAFETY: `signal` is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGHUP, libc::SIG_IGN))) };
    let child = start(&sandbox, command, "a", "started");
    send(&child, libc::SIGHUP);
    send(&child, libc::SIGTERM);
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(143));
}

#[test]
fn a_round_that_does_not_end_is_given_up_and_a_second_ctrl_c_quits() {
    let [(sandbox, patient), (other, mut hasty)] = [(); 2].map(|()| {
        let sandbox = project();
        sandbox.write("gate", "");
        let stuck = ["train", "--config=small.yaml", "env.kwargs={fault: wait, at: 1}"];
        let child = start(&sandbox, sandbox.command(&stuck), "a", "started");
        wait_until("its round has begun", || sandbox.path("waiting").exists());
        send(&child, libc::SIGINT);
        (sandbox, child)
    });
    let mut said = BufReader::new(hasty.stderr.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("Ctrl+C again")));
    // Any sooner, it would be taken for an echo of the first.
    std::thread::sleep(Duration::from_millis(50));
    send(&hasty, libc::SIGINT);
    assert_eq!(hasty.wait_with_output().unwrap().status.code(), Some(130));
    assert_eq!(other.json(&["logs", "show", "a"])["status"], "killed");
    let output = patient.wait_with_output().unwrap();
    assert!(stderr(&output).contains("saving the one before") && output.status.code() == Some(130));
    assert_eq!(checkpoints(&sandbox, "a"), [0]);
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_one_before() {
    let sandbox = Sandbox::new();
    let whole = sandbox.json(&small(&["steps=2048", "checkpoint.every=512", "--id", "a"]));
    for (step, cut) in [("000002048", false), ("000001536", true)] {
        let name = format!("runs/a/checkpoints/{step}.safetensors");
        let mut bytes = std::fs::read(sandbox.path(&name)).unwrap();
        let middle = bytes.len() / 2;
        if cut {
            bytes.truncate(middle)
        } else {
            bytes[middle] ^= 1
        }
        sandbox.write(&name, bytes);
    }
    assert_eq!(sandbox.json(&["eval", "a"])["step"], 1024);
    assert!(sandbox.refusal(&["eval", "a", "--checkpoint", "2048"]).contains("checksum"));
    let output = sandbox.exits(0, &["train", "--resume", "a", "--json"]);
    assert_eq!(stderr(&output).matches("is damaged").count(), 2);
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["weights_sha256"],
        whole["weights_sha256"]
    );
}

#[test]
fn a_write_that_fails_ends_the_run_and_it_can_be_resumed() {
    let sandbox = Sandbox::new();
    let arguments = small(&["steps=20000", "checkpoint.seconds=0", "model.hidden=[64]"]);
    let mut command = sandbox.command(&[&arguments[..], &["--id", "full"]].concat());
    let limit = || {
        // SAFETY: both calls are safe between fork and exec, and the limit outlives its call.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::setrlimit(
                libc::RLIMIT_FSIZE,
                &libc::rlimit { rlim_cur: 20_000, rlim_max: 20_000 },
            );
        }
        Ok(())
    };
    // SAFETY: see above.
    let output = unsafe { command.pre_exec(limit) }.output().unwrap();
    assert!(
        stderr(&output).contains("error: cannot write") && output.status.code() == Some(1),
        "{}",
        stderr(&output)
    );
    assert_eq!(
        sandbox.json(&["train", "--resume", "full"])["weights_sha256"],
        sandbox.json(&arguments)["weights_sha256"]
    );
}

#[test]
fn the_best_the_milestones_and_the_newest_few_are_kept() {
    let sandbox = Sandbox::new();
    let keeping = "checkpoint={seconds: 0, keep: 2, every: 5000}";
    sandbox.json(&small(&["steps=12288", keeping, "eval.every=1024", "ppo.lr=0.05", "--id", "a"]));
    let evaluations = "import yaml; events = yaml.safe_load(open('runs/a/log.yaml'))['events']\n\
        print(max((e['return_mean'], e['step']) for e in events if e['event'] == 'eval')[1])";
    let best: u64 = sandbox.python(&["-c", evaluations]).trim().parse().unwrap();
    assert_eq!(sandbox.json(&["eval", "a", "--checkpoint", "best"])["step"], best);
    let (kept, wanted) = (checkpoints(&sandbox, "a"), [best, 5120, 10240, 11776, 12288]);
    // The one other that may stay is what the checkpoint before the last calls the best.
    assert!(wanted.iter().all(|step| kept.contains(step)) && kept.len() <= 6, "{kept:?}");
}

#[test]
fn fine_tuning_starts_from_the_parent_and_names_it() {
    let sandbox = Sandbox::new();
    sandbox.json(&small(&["steps=8192", "--id", "parent"]));
    sandbox.json(&small(&[
        "steps=512",
        "init_from=latest",
        "seed=7",
        "checkpoint.every=512",
        "--id",
        "child",
    ]));
    let [parent, child] = [["parent", "last"], ["child", "0"]]
        .map(|[id, step]| sandbox.json(&["eval", id, "--checkpoint", step, "--seed", "0"]));
    assert_eq!(parent["return_mean"], child["return_mean"]);
    sandbox.json(&["train", "--resume", "parent", "steps=9000"]);
    let [child, rerun] = [["--resume", "child"], ["--rerun", "child"]]
        .map(|[how, run]| sandbox.json(&["train", how, run]));
    assert_eq!(child["weights_sha256"], rerun["weights_sha256"]);
    assert_eq!(sandbox.json(&["eval", "runs/parent/checkpoints/000008192.safetensors"]), parent);
    assert!(sandbox.read("runs/child/log.yaml").contains("\nparent: parent\n"));
    assert!(
        sandbox
            .refusal(&small(&["init_from=parent", "model.activation=relu"]))
            .contains("`model.activation`")
    );
}

#[test]
fn a_run_of_format_1_evaluates_and_resumes() {
    let sandbox = Sandbox::new();
    for file in ["log.yaml", "checkpoints/000008192.safetensors"] {
        sandbox.write(
            &format!("runs/old/{file}"),
            std::fs::read(repository(&format!("tests/fixtures/run-format-1/{file}"))).unwrap(),
        );
    }
    // An untrained policy drops the pole within ten steps.
    assert!(sandbox.json(&["eval", "old"])["return_mean"].as_f64().unwrap() > 100.0);
    let output = sandbox.exits(0, &["train", "--resume", "old", "steps=9216"]);
    assert!(stderr(&output).contains("from step 8,192") && !stderr(&output).contains("warning"));

    let reseal = "import hashlib, re; path = 'runs/old/checkpoints/000009216.safetensors'\n\
        data = open(path, 'rb').read().replace(b'\"format\":\"2\"', b'\"format\":\"3\"')\n\
        data = re.sub(rb'(?<=\"sha256\":\")\\w{64}', b'0' * 64, data)\n\
        open(path, 'wb').write(data.replace(b'0' * 64, hashlib.sha256(data).hexdigest().encode()))";
    sandbox.python(&["-c", reseal]);
    assert!(sandbox.refusal(&["eval", "old"]).contains("needs a newer rlkit"));
}
