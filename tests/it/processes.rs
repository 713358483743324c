//! One worker's environments in several Python processes: `workers.processes`.

use serde_json::Value;

use crate::curriculum::DQN;
use crate::gymnasium::{assert_says, project, small};
use crate::gymnasium_faults::{assert_none_survives, pids};
use crate::sandbox::{repository, stderr};

/// One process, uneven shares, and one for each; and a resume that changes the count.
pub fn assert_the_count_changes_no_bit(settings: &[&str]) {
    let sandbox = project();
    let train = |id, more: &[&str]| {
        let command = ["train", "--id", id, "workers={count: 1, envs: 3, rollout: 16}"];
        let summary = sandbox.json(&[&command[..3], settings, &command[3..], more].concat());
        summary["weights_sha256"].clone()
    };
    let one = train("one", &["steps=384"]);
    assert_eq!(train("each", &["steps=384", "workers.processes=3"]), one, "{settings:?}");
    train("two", &["steps=192", "workers.processes=2"]);
    let resume = ["train", "--json", "--resume=two", "steps=384", "workers.processes=1"];
    let output = sandbox.exits(0, &resume);
    assert!(!stderr(&output).contains("warning"), "{settings:?}: {}", stderr(&output));
    let resumed: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(resumed["weights_sha256"], one, "{settings:?}");
    let played = |id| sandbox.json(&["eval", id, "--episodes=5"])["return_mean"].clone();
    assert_eq!(played("each"), played("one"));
}

#[test]
fn the_count_changes_no_bit_whatever_the_copies_draw_from() {
    let sources = "env.kwargs.sources=[numpy, python, new_space, unseeded_generator]";
    assert_the_count_changes_no_bit(&["--config=small.yaml", "--env=noisy.py:Noisy", sources]);
}

#[test]
fn the_count_changes_no_bit_of_a_curriculum_or_of_many_agents() {
    let fading = [
        "--env=as_written.py:Cue",
        "env.wrappers=['changing.py:Fading']",
        "dqn.exploration=ladder",
    ];
    assert_the_count_changes_no_bit(&[&DQN[..], &fading].concat());
    assert_the_count_changes_no_bit(&["--config=small.yaml", "--env=mpe2:simple_spread_v4"]);
}

#[test]
fn each_process_has_its_share_of_the_numbers() {
    let sandbox = project();
    let three = ["workers={count: 2, envs: 4, processes: 3}", "steps=128"];
    sandbox.json(&small("walk", &three));
    assert_eq!(pids(&sandbox).len(), 6);
    let telling = ["env.id=changing.py:Telling", "env.index_kwarg=index"];
    sandbox.json(&small("told", &[&three[..], &telling].concat()));
    let told: Vec<bool> =
        (0..9).map(|index| sandbox.path(&format!("told-{index}")).exists()).collect();
    assert_eq!(told, [&[true; 8][..], &[false]].concat());
}

#[test]
fn the_environment_of_a_dead_or_stuck_process_is_named() {
    for (fault, part) in [("segfault", "SIGSEGV"), ("hang", "timed out"), ("raise", "gearbox")] {
        let sandbox = project();
        sandbox.write("armed", "");
        let kwargs = format!("env.kwargs={{fault: {fault}, faulty: 2}}");
        let timeout = if fault == "hang" { "env.timeout=1" } else { "env.timeout=300" };
        let settings = [
            &kwargs,
            timeout,
            "env.index_kwarg=index",
            "workers={count: 1, envs: 3, processes: 3}",
        ];
        let output = sandbox.exits(
            1,
            &small("run", &[&settings[..], &["--env=environments.py:OneFaulty"]].concat()),
        );
        assert_says(
            &stderr(&output),
            &["worker 0, environment 2", part, "in misbehave", "--resume run"],
        );
        assert_none_survives(&sandbox);
    }
}

#[test]
fn more_processes_than_environments_are_refused() {
    let said = project().refusal(&small("run", &["workers.processes=3"]));
    assert_says(&said, &["`workers.processes` is 3", "`workers.envs`"]);
}

/// The clock is imitated: each offer of the core takes the given time, and so many pass before a request.
#[test]
fn waiting_awake_is_brief_and_costs_little_on_a_busy_machine() {
    let script = "
import os, socket, sys, types
sys.path.insert(0, sys.argv[1])
import spin_wait

def seconds_awake(offer, offers, steps):
    clock = types.SimpleNamespace(now=1000.0, offers=0)
    def sched_yield():
        clock.now, clock.offers = clock.now + offer, clock.offers + 1
    os.sched_yield, spin_wait.perf_counter = sched_yield, lambda: clock.now
    waiter = spin_wait.SpinWait(socket.socketpair()[0])
    waiter.requests = types.SimpleNamespace(poll=lambda _: clock.offers >= offers)
    for _ in range(steps):
        clock.now, clock.offers = clock.now + 0.001, 0
        waiter.wait()
    return clock.now - 1000 - 0.001 * steps

print([seconds_awake(1e-5, 10, 10000), seconds_awake(1e-5, 1e9, 1), seconds_awake(3e-3, 1, 10000)])
";
    let bridge = repository("python/rlkit/_bridge");
    let said = project().python(&["-B", "-c", script, bridge.to_str().unwrap()]);
    let [idle, unasked, busy]: [f64; 3] = serde_json::from_str(&said).unwrap();
    assert!((idle - 1.0).abs() < 1e-3, "{said}");
    assert!((unasked - 0.005).abs() < 1e-4, "{said}");
    // Of ten seconds of steps; waiting awake each time would take thirty.
    assert!(0.4 < busy && busy < 0.6, "{said}");
}
