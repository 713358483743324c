//! What `train` says of how a run went.

use crate::gymnasium::assert_says;
use crate::sandbox::{Sandbox, stdout};

#[test]
fn the_last_lines_say_what_a_run_began_with_and_whether_it_gained() {
    let sandbox = Sandbox::new();
    let train = |more: &[&str]| {
        let brief = ["train", "--env=CartPole-v1", "eval.episodes=1", "log.curve=false"];
        stdout(&sandbox.exits(0, &[&brief[..], more].concat()))
    };
    let learnt = train(&["--id=learnt", "steps=20000"]);
    assert!(!learnt.contains("no better") && !learnt.contains("too few"), "{learnt}");
    // Its first round has enough episodes, so they are those of its log's first line.
    let line = &sandbox.json(&["logs", "show", "learnt"])["progress"][0];
    let first = line["return"].as_f64().unwrap();
    let began = format!("began with a return of {first:.2} (first {} episodes)", line["episodes"]);
    assert_says(&learnt, &[&began, "and ended with"]);
    assert_says(
        &stdout(&sandbox.exits(0, &["train", "--resume=learnt", "steps=22000"])),
        &[&began],
    );
    let figures = &sandbox.json(&["train", "--resume=learnt"])["training"];
    assert!((figures["first"]["return_mean"].as_f64().unwrap() - first).abs() < 1e-9);
    assert!(figures["last"]["return_mean"].as_f64().unwrap() > 2.0 * first, "{figures}");

    // No policy that acts at random gets this car to its flag.
    let stuck = train(&["env.id=MountainCar-v0", "steps=8192", "ppo.lr=1e-12"]);
    assert_says(&stuck, &["of -200 (first 16 episodes)", "\nit ended no better than it began\n"]);
    assert_says(&train(&["steps=1"]), &["too few followed"]);
}
