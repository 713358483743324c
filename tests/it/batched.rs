//! Environments that are batches themselves: `env.vector`.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::curriculum::DQN;
use crate::gymnasium::{assert_says, check_dataset, project, small};
use crate::randomness::assert_repeats_and_resumes;
use crate::sandbox::{Sandbox, repository, stderr};

const MODES: [&str; 3] = ["NextStep", "SameStep", "Disabled"];
const VECTOR: &str = "env.vector=true";

/// For `Fork` of batched.py, under PPO and under DQN.
pub const FORK_LEARNERS: [&[&str]; 2] = [
    &[
        "steps=24000",
        "workers={count: 1, envs: 16, rollout: 16}",
        "ppo={gamma: 0.8, lr: 0.003, minibatch: 128, entropy: 0.05}",
    ],
    &[
        "algorithm=dqn",
        "steps=8000",
        "workers={count: 1, envs: 16, rollout: 2}",
        "dqn={gamma: 0.8, lr: 0.003, batch: 32, target_every: 25, epsilon: 0.3}",
        "replay.warmup=200",
    ],
];

/// Trains where the way to the garden is worth 4, beside `cash` on either side of that.
pub fn assert_values_the_garden(settings: &[&str]) {
    let common = ["train", "model.hidden=[16]", "normalize.rewards=false", "eval.episodes=0"];
    for (cash, best) in [("env.kwargs.cash=3.3", 1), ("env.kwargs.cash=4.7", 0)] {
        let sandbox = project();
        sandbox.json(&[&common, settings, &[cash, "log.curve=false"]].concat());
        sandbox.json(&["eval", "latest", "--episodes=16", "--dataset=data.npz"]);
        let checks = format!(
            "seen = data['observations']
at_the_gate = data['actions'][seen[:, 0] == (seen.shape[1] > 1)]
assert len(at_the_gate) > 4 and (at_the_gate == {best}).all(), ({settings:?}, '{cash}')"
        );
        check_dataset(&sandbox, &checks);
    }
}

fn assert_mode_learns_the_right_value(mode: &str) {
    let kwargs = format!("env.kwargs={{name: Fork, mode: {mode}}}");
    for learner in FORK_LEARNERS {
        assert_values_the_garden(&[&["--env=batched.py:of", VECTOR, &kwargs], learner].concat());
    }
}

#[test]
fn next_step_resets_learn_the_right_value() {
    assert_mode_learns_the_right_value("NextStep");
}

#[test]
fn same_step_resets_learn_the_right_value() {
    assert_mode_learns_the_right_value("SameStep");
}

#[test]
fn disabled_resets_learn_the_right_value() {
    assert_mode_learns_the_right_value("Disabled");
}

/// The steps that the environments themselves have counted.
pub fn counted(sandbox: &Sandbox) -> Value {
    let total: u64 = sandbox.read("counted").lines().map(|n| n.parse::<u64>().unwrap()).sum();
    std::fs::remove_file(sandbox.path("counted")).unwrap();
    total.into()
}

#[test]
fn the_step_that_resets_is_not_counted_and_uneven_rounds_keep_their_milestones() {
    let sandbox = project();
    let batch = ["--env=batched.py:of", "env.kwargs={name: Clock, mode: NextStep, counted: true}"];
    let batch = [&batch[..], &[VECTOR, "steps=640", "checkpoint={keep: 1, every: 200}"]].concat();
    let ppo = ["--config=small.yaml", "workers.merge=gradients"];
    for (id, algorithm) in [("ppo", &ppo[..]), ("dqn", &DQN)] {
        let summary = sandbox.json(&[&["train", "--id", id], algorithm, &batch].concat());
        assert_eq!(summary["steps"], counted(&sandbox));
        let files = std::fs::read_dir(sandbox.path(&format!("runs/{id}/checkpoints"))).unwrap();
        let steps = files.filter_map(|file| {
            let path = file.unwrap().path();
            path.file_stem()?.to_str()?.parse::<u64>().ok()
        });
        let steps: Vec<u64> = steps.collect();
        for multiple in [200, 400, 600] {
            let is_kept = steps.iter().any(|step| (multiple..multiple + 64).contains(step));
            assert!(is_kept, "{id}: {steps:?}");
        }
        // It has ended past its total, which must not count against it.
        assert_says(&stderr(&sandbox.exits(0, &["train", "--resume", id])), &["finished already"]);
    }
}

#[test]
fn a_batch_that_wastes_no_step_learns_the_weights_of_separate_copies() {
    for algorithm in [&["--config=small.yaml"][..], &DQN] {
        let sandbox = project();
        let weights = |settings: &[&str]| {
            let arguments =
                [&["train", "steps=384", "env.context=2"], algorithm, settings].concat();
            sandbox.json(&arguments)["weights_sha256"].clone()
        };
        let copies = weights(&["--env=batched.py:Clock"]);
        for mode in &MODES[1..] {
            let kwargs = format!("env.kwargs={{name: Clock, mode: {mode}}}");
            assert_eq!(weights(&["--env=batched.py:of", VECTOR, &kwargs]), copies, "{mode}");
        }
    }
}

#[test]
fn every_mode_gives_whole_episodes_with_their_masks_and_metrics() {
    let sandbox = project();
    let info = "log.info={t: sum, costs.fuel: max, even: mean}";
    let forms = MODES.into_iter().zip(["listed: true", "forked: true", "listed: false"]);
    for (index, (mode, more)) in forms.chain([("SameStep", "listed: true")]).enumerate() {
        let (id, kwargs) =
            (&format!("run{index}"), format!("env.kwargs={{name: Clock, mode: {mode}, {more}}}"));
        sandbox.json(&small(id, &["--env=batched.py:of", VECTOR, &kwargs, info]));
        let played =
            sandbox.json(&["eval", id, "--stochastic", "--episodes=30", "--dataset=data.npz"]);
        let checks = format!(
            "played = {played}
ends = np.flatnonzero(data['terminations'] | data['truncations'])
lengths = np.diff(ends, prepend=-1)
assert len(ends) == 30 and len(set(lengths)) > 2 and data['truncations'].any()
t = np.concatenate([np.arange(length) for length in lengths])
assert (data['observations'][:, :6].argmax(1) == t).all()
assert (data['next_observations'][:, :6].argmax(1) == t + 1).all()
assert (data['rewards'] == data['actions']).all()
expected = [data['rewards'].sum() / 30, lengths.mean(), (t + 1).sum() / 30, lengths.mean() / 2, 1]
found = [played['return_mean'], played['length_mean'], *map(played['info'].get, ('t', 'costs.fuel', 'even'))]
assert np.allclose(found, expected), (found, expected)"
        );
        check_dataset(&sandbox, &checks);
    }
}

#[test]
fn the_masks_of_copies_that_have_a_method_for_them_hold() {
    let sandbox = project();
    for mode in MODES {
        let kwargs = format!("env.kwargs={{name: MaskedByMethod, mode: {mode}}}");
        let summary = sandbox.json(&small(mode, &["--env=batched.py:of", VECTOR, &kwargs]));
        assert_eq!(summary["status"], "finished");
    }
}

/// Of `Lab` with these arguments, and what was said meanwhile.
pub fn train_lab(sandbox: &Sandbox, kwargs: &str) -> (Value, String) {
    let kwargs = format!("env.kwargs={{{kwargs}}}");
    let lab = ["--env=batched.py:Lab", VECTOR, &kwargs, "workers.count=1", "workers.envs=4"];
    let output =
        sandbox.exits(0, &[&["train", "--json", "--config=small.yaml"], &lab[..]].concat());
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    (summary["weights_sha256"].clone(), stderr(&output))
}

#[test]
fn a_batched_env_learns_the_same_whatever_its_arrays_and_spaces() {
    let lab = ["--env=batched.py:Lab-v0", VECTOR];
    assert_values_the_garden(&[&lab, FORK_LEARNERS[0]].concat());
    let sandbox = project();
    let (weights, said) = train_lab(&sandbox, "");
    assert!(!said.contains("warning"), "{said}");
    for kwargs in ["library: jax.numpy", "single: false", "single: false, batched: false"] {
        assert_eq!(train_lab(&sandbox, kwargs).0, weights, "{kwargs}");
    }
    // The garden is also where it was before its last step.
    let (without, said) = train_lab(&sandbox, "final: false");
    assert_eq!(without, weights);
    assert_says(&said, &["warning", "`info['final_obs']`"]);
}

#[test]
fn a_batch_that_saves_itself_resumes_exactly() {
    for mode in ["NextStep", "Disabled"] {
        let kwargs = format!("env.kwargs.mode={mode}");
        let saved = ["env.id=batched.py:SavedDrift", VECTOR, &kwargs, "log.info={x: sum}"];
        assert_repeats_and_resumes(&saved, ["steps=128", "steps=320"]);
    }
    let sandbox = project();
    let saved = ["--env=batched.py:SavedDrift", VECTOR, "replay.prioritized=true"];
    let train = |id, steps| {
        sandbox.json(
            &[&["train", "--id", id, steps], &DQN[..], &saved, &["dqn.exploration=ladder"]]
                .concat(),
        )
    };
    let whole = train("whole", "steps=640");
    train("part", "steps=256");
    let resumed = sandbox.json(&["train", "--resume=part", "steps=640"]);
    assert_eq!(resumed["weights_sha256"], whole["weights_sha256"]);
    let checked = sandbox.json(&["env", "check", saved[0], VECTOR]);
    assert_eq!([&checked["autoreset"], &checked["warnings"]], [&json!("nextstep"), &json!([])]);
}

#[test]
fn stored_batches_and_agents_come_back() {
    let sandbox = project();
    for (name, file) in [("batch", "000000057.safetensors"), ("agents", "000000066.safetensors")] {
        let stored = repository(&format!("tests/fixtures/{name}-format-1/{file}"));
        let file = format!("runs/{name}/checkpoints/{file}");
        sandbox.write(&file, std::fs::read(stored).unwrap());
        let said =
            stderr(&sandbox.exits(0, &["train", "--resume", &format!("runs/{name}"), "steps=128"]));
        assert!(said.contains("from step") && !said.contains("differ"), "{said}");
    }
}

#[test]
fn any_other_batch_resumes_with_new_episodes_and_says_so() {
    let sandbox = project();
    let drift = ["--env=batched.py:Drift-v0", VECTOR];
    let first =
        sandbox.json(&small("run", &[&drift[..], &["workers.count=1", "steps=32"]].concat()));
    let resumed = sandbox.exits(0, &["train", "--resume=run", "steps=64"]);
    assert_says(&stderr(&resumed), &["start new episodes", "`rlkit_save`", "optimiser"]);
    assert!(sandbox.read("told").parse::<u64>().unwrap() >= first["steps"].as_u64().unwrap());
    let checked = sandbox.json(&["env", "check", drift[0], VECTOR]);
    assert!(checked["seed_repeats"] == true && checked["carries_state"] == true, "{checked}");
}

#[test]
fn gymnasiums_batch_and_envpools_learn_cartpole() {
    for id in ["--env=CartPole-v1", "--env=envpool:CartPole-v1"] {
        let sandbox = Sandbox::new();
        let cartpole = ["train", "--config=cartpole", id, VECTOR, "log.curve=false"];
        let said = stderr(&sandbox.exits(0, &cartpole));
        assert!(!said.contains("\nwarning"), "{said}");
        let played = sandbox.json(&["eval", "latest", "--env=CartPole-v1", "env.vector=false"]);
        // A random policy lasts 22 steps.
        assert!(played["return_mean"].as_f64().unwrap() > 400.0, "{id}: {played}");
    }
}

#[test]
fn a_pool_without_a_seed_differs_by_run_and_by_worker_and_repeats() {
    let sandbox = project();
    let starts = |id, seed| {
        let pool = ["--env=batched.py:unseeded_pool", VECTOR, "steps=64", seed];
        sandbox.json(&small(id, &pool));
        let starts: HashSet<String> = sandbox.read("starts").lines().map(Into::into).collect();
        std::fs::remove_file(sandbox.path("starts")).unwrap();
        starts
    };
    let (first, other) = (starts("first", "seed=0"), starts("other", "seed=1"));
    assert_eq!(first.union(&other).count(), 2 * 2 * 2);
    assert_eq!(starts("again", "seed=0"), first);
}

#[test]
fn a_batch_that_shows_its_mode_is_as_one_that_declares_it() {
    let sandbox = project();
    let batch = ["train", "--env=by_default.py:ResetsAtOnce", VECTOR, "steps=5e4"];
    let train = |more| sandbox.json(&[&batch[..], &["eval.episodes=320"], more].concat());
    let runs = [["seed=0"], ["seed=1"], ["seed=2"]].each_ref().map(|seed| train(seed));
    for played in runs.iter().map(|run| &run["evaluation"]) {
        assert_eq!([&played["length_mean"], &played["return_mean"]], [3.0; 2], "{played}");
    }
    let declared = train(&["seed=0", "env.kwargs.declare=true"]);
    assert_eq!(declared["weights_sha256"], runs[0]["weights_sha256"]);
}

#[test]
fn a_mode_is_shown_or_given_and_never_guessed() {
    let sandbox = project();
    let silent = ["train", "--config=small.yaml", "--env=batched.py:Silent", VECTOR];
    let train = |more: &[&'static str]| [&silent[..], &["eval.episodes=8"], more].concat();
    for settings in [
        &["env.kwargs.final=final_observation"][..],
        &["env.kwargs={final: terminal_observation, listed: true}"],
        &["env.kwargs.listed=true", "env.autoreset=same_step"],
        &["env.kwargs.waits=true", "env.autoreset=next_step"],
    ] {
        // Of the two environments, one takes three steps and the other four.
        let played = &sandbox.json(&train(settings))["evaluation"];
        assert_eq!([&played["length_mean"], &played["return_mean"]], [3.5, 102.5], "{settings:?}");
    }
    for kwargs in ["env.kwargs.listed=true", "env.kwargs.waits=true"] {
        let said = sandbox.refusal(&train(&[kwargs]));
        assert_says(&said, &["`env.autoreset`", "same_step", "next_step"]);
    }
    let resumed = sandbox.json(&["train", "--resume=latest", "env.autoreset=next_step"]);
    assert_eq!(resumed["evaluation"]["return_mean"], 102.5);

    let check = ["env", "check", silent[2], VECTOR];
    assert_says(&sandbox.refusal(&check), &["`env.autoreset`"]);
    let checked = sandbox.json(&[&check[..], &["env.kwargs.final=final_obs"]].concat());
    assert_eq!(checked["autoreset"], "samestep");
    let contradicted = ["--env=batched.py:Drift", VECTOR, "env.autoreset=same_step"];
    assert_says(&sandbox.refusal(&small("run", &contradicted)), &["`env.autoreset`", "declares"]);
}

#[test]
fn an_id_without_a_batch_of_its_own_is_as_without_the_key() {
    let sandbox = project();
    let weights = |id, vector| {
        sandbox.json(&small(id, &["--env=environments.py:Walk-v0", vector]))["weights_sha256"]
            .clone()
    };
    assert_eq!(weights("with", VECTOR), weights("without", "env.vector=false"));
}

#[test]
fn a_batch_without_its_key_and_the_key_without_a_batch_are_refused() {
    let sandbox = project();
    let unbatched = "env.kwargs={single: false, batched: false}";
    for (settings, part) in [
        (&["--env=batched.py:Drift"][..], "env.vector=true"),
        (&["--env=batched.py:Drift-v0"], "env.vector=true"),
        (&["--env=batched.py:Lab"], "env.vector=true"),
        (&["--env=batched.py:Lab", "env.kwargs={single: false, num_envs: 1}"], "env.vector=true"),
        (&["--env=batched.py:Lab", unbatched], "env.vector=true"),
        (&["--env=gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"], "env.vector=true"),
        (&["--env=envpool:CartPole-v1", "workers.count=1"], "EnvPool is a batch"),
        (&[VECTOR], "env.vector=false"),
        (&[VECTOR, "--env=batched.py:fixed"], "asked for 2 environments, but its `num_envs` is 3"),
        (&[VECTOR, "env.kwargs.num_envs=4"], "`workers.envs`"),
        (&[VECTOR, "workers.processes=2"], "`workers.count`"),
        (&[VECTOR, "--env=batched.py:Drift", "env.kwargs.mode=Later"], "AutoresetMode"),
        (&[VECTOR, "--env=CartPole-v1", "env.wrappers=[TimeAwareObservation]"], "wrappers.vector"),
    ] {
        assert_says(&sandbox.refusal(&small("run", settings)), &[part]);
    }
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_fault_in_a_batch_is_named() {
    for (fault, parts) in [
        ("nan", ["worker 0, environment 1", "a NaN in observation[0]"]),
        ("short", ["worker 0 (batched.py:Drift)", "has shape (1, 1)"]),
        ("exit", ["worker 0 (batched.py:Drift)", "exited with code 4"]),
    ] {
        let kwargs = format!("env.kwargs.fault={fault}");
        let output =
            project().exits(1, &small("run", &["--env=batched.py:Drift", VECTOR, &kwargs]));
        assert_says(&stderr(&output), &parts);
    }
}
