//! Dicts with images in them, and entries that only the critics see.

use serde_json::{Value, json};

use crate::export::play_onnx;
use crate::gymnasium::{assert_says, check_dataset, project, small};
use crate::models::{SMALL_CNN, assert_replay_resumes_exactly, assert_resumes_exactly};
use crate::off_policy;
use crate::sandbox::{Sandbox, repository, stderr};

pub const MIXED: [&str; 3] =
    ["env.id=sights.py:Signpost", "model.images=[camera, wrist]", SMALL_CNN];
const CONTINUOUS: &str = "env.kwargs.continuous=true";
const RIGHT: &str = "log.info={right: mean}";
const QUICK: [&str; 4] = [
    "workers={count: 1, envs: 16, rollout: 16}",
    "ppo={minibatch: 64, lr: 0.003, gamma: 0}",
    "model.hidden=[32]",
    RIGHT,
];

fn share_right(sandbox: &Sandbox, id: &str) -> f64 {
    sandbox.json(&["eval", id, "--episodes=200"])["info"]["right"].as_f64().unwrap()
}

/// Checks that the exported model repeats `eval`'s actions, given each entry where it says. Gives their names.
fn exported_entries(sandbox: &Sandbox) -> Value {
    sandbox.json(&["eval", "run", "--episodes", "6", "--dataset", "data.npz"]);
    sandbox.json(&["export", "run", "--onnx", "policy.onnx"]);
    let found = play_onnx(sandbox, &["compare", "policy.onnx", "data.npz", "sights:Signpost"]);
    let [error, spread] = ["error", "spread"].map(|key| found[key].as_f64().unwrap());
    assert!(error < 1e-5 && error < spread / 100.0, "{found}");
    found["entries"].clone()
}

#[test]
fn an_answer_that_takes_both_an_image_and_a_number_is_learnt() {
    let blind = "model.critic_only=[secret]";
    for (id, more) in
        [("copies", &[][..]), ("batch", &["env.id=sights.py:batch", "env.vector=true"])]
    {
        let sandbox = project();
        let said =
            stderr(&sandbox.exits(
                0,
                &small(id, &[&MIXED[..], &QUICK, &[blind, "steps=12000"], more].concat()),
            ));
        assert!(!said.contains("warning"), "{said}");
        let share = share_right(&sandbox, id);
        assert!(share > 0.9, "{id}: {share}");
    }
}

#[test]
fn the_normaliser_has_the_numbers_and_then_each_channel_and_a_dataset_has_everything() {
    let sandbox = project();
    let unfixed = ["model.cnn.pixel_mean=null", "model.cnn.pixel_std=null"];
    sandbox.json(&small("run", &[&MIXED[..], &unfixed].concat()));
    sandbox.json(&["eval", "run", "--dataset", "data.npz"]);
    check_dataset(
        &sandbox,
        "import gymnasium, json, sights
space = sights.Signpost().observation_space
rows = [gymnasium.spaces.unflatten(space, row) for row in data['next_observations']]
assert all(space.contains(row) and row['camera'].max() >= 200 > 30 > row['wrist'].max() for row in rows)
file = open('runs/run/checkpoints/000000256.safetensors', 'rb').read()
size = int.from_bytes(file[:8], 'little')
start, end = json.loads(file[8 : 8 + size])['normalizer.mean']['data_offsets']
mean = np.frombuffer(file[8 + size :][start:end])
assert np.allclose(mean, [0.5, 0.5, 300, 0.5, 0, 0.2, *[59.9] * 3, 14.5, 14.5], rtol=0.05, atol=0.3), mean",
    );
}

#[test]
fn the_critic_knows_the_secret_and_the_policy_does_not() {
    let sandbox = project();
    let hidden = ["env.id=sights.py:Signpost", "env.kwargs.shown=false", "steps=12000"];
    let train =
        |id, only| sandbox.json(&small(id, &[&MIXED[..], &QUICK, &hidden, &[only]].concat()));
    train("told", "model.critic_only=[]");
    train("run", "model.critic_only=[secret]");
    assert!(share_right(&sandbox, "told") > 0.9);
    assert!((share_right(&sandbox, "run") - 0.5).abs() < 0.08);
    // The bonus is four fifths of a reward's variance.
    let last = off_policy::progress(&sandbox, "run").pop().unwrap();
    assert!(last["explained_variance"].as_f64().unwrap() > 0.5, "{last}");
}

#[test]
fn a_critic_only_entry_changes_no_action_and_is_not_exported() {
    let everything = ["body.mirrored", "body.speed", "camera", "secret", "wrist", "zest"];
    for (algorithm, images, only, seen) in [
        ("ppo", "[]", "[secret, camera, body.speed]", &[0, 4, 5][..]),
        ("ppo", "[camera, wrist]", "[secret, camera]", &[0, 1, 4, 5]),
        ("sac", "[wrist, camera]", "[secret]", &[0, 1, 2, 4, 5]),
        ("td3", "[camera]", "[body, secret, wrist, zest]", &[2]),
    ] {
        let keys = [format!("model.images={images}"), format!("model.critic_only={only}")];
        let more = [MIXED[0], SMALL_CNN, CONTINUOUS, "env.context=2", &keys[0], &keys[1]];
        let mut sandbox = project();
        match algorithm {
            "ppo" => drop(
                sandbox
                    .json(&small("run", &[&more[..], &["model.lstm=4", "ppo.lr=0.003"]].concat())),
            ),
            _ => sandbox = assert_replay_resumes_exactly(algorithm, &more).0,
        }
        assert_eq!(
            exported_entries(&sandbox),
            json!(Vec::from_iter(seen.iter().map(|&at| everything[at])))
        );
        sandbox.json(&[
            "eval",
            "run",
            "--episodes",
            "6",
            "--dataset",
            "lie.npz",
            "env.kwargs.lie=true",
        ]);
        check_dataset(
            &sandbox,
            "lie = np.load('lie.npz')
assert (lie['actions'] == data['actions']).all() and (lie['observations'] != data['observations']).any()",
        );
    }
}

#[test]
fn mixed_observations_resume_exactly() {
    assert_resumes_exactly(
        "native",
        &[&MIXED[..], &["env.context=2", "workers.processes=2"]].concat(),
    );
    assert_replay_resumes_exactly("dqn", &[&MIXED[..], &["replay.prioritized=true"]].concat());
}

#[test]
fn ppos_critic_has_its_own_layers() {
    let sandbox = project();
    let critic = "model.critic={hidden: [5, 3], layer_norm: true}";
    let said = stderr(&sandbox.exits(0, &small("run", &["env.id=CartPole-v1", critic])));
    // The policy has 40 and 18; the value 25, 10, 18, 6 and 4.
    assert_says(&said, &["model: 121 parameters"]);
}

#[test]
fn keys_that_do_not_fit_the_observation_are_refused() {
    let sandbox = project();
    for (settings, says) in [
        (
            &["model.images=[camra]"][..],
            &["`model.images` names `camra`", "did you mean `camera`?"][..],
        ),
        (&["model.images=[secret]"], &["`observation['secret']` is no image", "uint8"]),
        (
            &["model.images=[camera]"],
            &["at least 36 pixels a side, found 11x9", "`model.cnn.layers`"],
        ),
        (&["model.critic_only=[bod]"], &["`model.critic_only` names `bod`"]),
        (&["model.critic_only=[body, camera, secret, wrist, zest]"], &["nothing to see"]),
        (&["model.critic_only=[secret]", "model.shared=true"], &["model.shared=false"]),
        (&["model.critic.hidden=[3]", "model.shared=true"], &["model.shared=false"]),
        (&["model.critic.action_scale=2"], &["a key of sac, td3"]),
        (&["model.critic_only=[x]", "env.id=CartPole-v1"], &["no Dict"]),
    ] {
        assert_says(&sandbox.refusal(&small("run", &[&MIXED[..1], settings].concat())), says);
    }
    assert!(!sandbox.path("runs").exists());

    sandbox.json(&small("run", &MIXED));
    let other = sandbox.refusal(&[
        "eval",
        "run",
        "--env=environments.py:Nested",
        "env.kwargs.actions=discrete",
    ]);
    assert_says(&other, &["the policy's entries are", "\"camera\" [9, 11, 3]"]);
    let flawed =
        sandbox.exits(1, &small("flawed", &[&MIXED[..], &["env.kwargs.flaw=nan"]].concat()));
    assert_says(&stderr(&flawed), &["NaN in observation[5]"]);
}

#[test]
fn a_stored_run_with_mixed_inputs_plays_as_it_did_and_resumes() {
    let (sandbox, file) = (project(), "000000064.safetensors");
    let stored = repository(&format!("tests/fixtures/mixed-format-1/{file}"));
    let path =
        sandbox.write(&format!("runs/run/checkpoints/{file}"), std::fs::read(stored).unwrap());
    sandbox.json(&["eval", path.to_str().unwrap(), "--episodes=1", "--dataset=data.npz"]);
    check_dataset(
        &sandbox,
        "assert np.allclose(data['actions'].ravel(), [-0.005007, 0.0595, -0.000727, -0.007589, 0.00084], atol=1e-5)",
    );
    let said = stderr(&sandbox.exits(0, &["train", "--resume", "runs/run", "steps=128"]));
    assert!(said.contains("from step 64") && !said.contains("differ"), "{said}");
}
