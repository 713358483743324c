//! The weights that each algorithm ends with, pinned. Other tests show that they are right; this one
//! shows when a change moves them, which a release may do but has to say in CHANGELOG.md.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

use serde_json::Value;

use crate::sandbox::{Sandbox, repository, stderr};

#[test]
fn each_algorithm_ends_with_its_pinned_weights_on_any_number_of_cores() {
    let sandbox = Sandbox::new();
    let steps = std::fs::read(repository("tests/fixtures/dataset-format-1.npz")).unwrap();
    sandbox.write("steps.npz", steps);
    let pendulum: &[&str] = &["--env=Pendulum-v1", "steps=2048", "replay.warmup=256"];
    let cartpole = &["--env=CartPole-v1", "steps=2048", "replay.warmup=256"];
    let data = &["data.source=steps.npz", "steps=200"];
    for (algorithm, task, pinned) in [
        ("ppo", &pendulum[..2], "27a194be47c0fbd4f38cc61de2480af3ea06c6a07fb2e355ce584992b409f3d2"),
        ("sac", pendulum, "cdbbf532fb445d2c299fdee2e8ff007115e01160bac35f4ed49c91afbbb6a3cd"),
        ("td3", pendulum, "8da83127bb9f9dfb1766c157f9949673ac31a81d578ddb076954d9dbcadf49b1"),
        ("dqn", cartpole, "26f3e6f2053e7f9e69c1770ea34556df6fa27e68878ba4735f18dc469a56aff2"),
        ("bc", data, "666acdf0b1bfeaf019acc6923f4ea424bc712c0a0dda2caff14624acf122297c"),
        ("iql", data, "7c55d097ddaddfac396afdcbcfb943fa50a8101c25cb1364529d2e403148e1ce"),
    ] {
        for cores in ["1", "2", "5"] {
            let mut command = sandbox.command(&[&["--json", "train"], task].concat());
            command.args([&format!("algorithm={algorithm}"), "eval.episodes=0", "log.curve=false"]);
            let output =
                command.env("RLKIT_SIMD", "avx2").env("RAYON_NUM_THREADS", cores).output().unwrap();
            let summary = serde_json::from_slice::<Value>(&output.stdout);
            let summary = summary.unwrap_or_else(|_| panic!("{}", stderr(&output)));
            assert_eq!(summary["weights_sha256"], pinned, "{algorithm} on {cores}");
        }
    }
}
