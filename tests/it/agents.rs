//! Many agents with one policy: PettingZoo's parallel API.

use serde_json::json;

use crate::batched::{FORK_LEARNERS, assert_values_the_garden, counted};
use crate::curriculum::DQN;
use crate::export::assert_same_actions_in_onnx;
use crate::gymnasium::{assert_says, check_dataset, project, small};
use crate::randomness::assert_repeats_and_resumes;
use crate::sandbox::stderr;

const RELAY: &str = "--env=teams.py:Relay";

#[test]
fn an_agent_that_joins_late_and_leaves_early_learns_the_right_value() {
    // Three in four of the steps are the host's.
    for (learner, steps) in FORK_LEARNERS.into_iter().zip(["steps=60000", "steps=20000"]) {
        assert_values_the_garden(&[&["--env=teams.py:Visit"], learner, &[steps]].concat());
    }
}

#[test]
fn a_step_is_one_agents_step() {
    let sandbox = project();
    // In some minibatches one worker has no sample, since it has fewer than there are of those.
    let ppo = [
        "--config=small.yaml",
        "workers={envs: 1, rollout: 3, merge: gradients}",
        "ppo.minibatch=2",
    ];
    let apex = [&DQN[..], &["workers.sync=async", "replay.prioritized=true"]].concat();
    for algorithm in [&ppo[..], &DQN, &apex] {
        let summary =
            sandbox.json(&[&["train", "--env=teams.py:Visit", "steps=400"], algorithm].concat());
        let counted = counted(&sandbox);
        // An asynchronous worker may be in another round when the run ends.
        assert!(summary["steps"] == counted || algorithm == apex, "{summary} against {counted}");
        assert!((400..450).contains(&summary["steps"].as_u64().unwrap()), "{summary}");
    }
}

#[test]
fn a_return_is_the_mean_over_agents_and_masks_hold_wherever_they_are() {
    let sandbox = project();
    let mut weights = vec![];
    for (id, kwargs) in
        [("info", "masks=info"), ("seen", "masks=observation"), ("sloppy", "sloppy=true")]
    {
        let kwargs = format!("env.kwargs.{kwargs}");
        let summary = sandbox.json(&small(id, &[RELAY, &kwargs, "log.info={runner: sum}"]));
        weights.push(summary["weights_sha256"].clone());
        let played = sandbox.json(&["eval", id, "--episodes=5", "--dataset=data.npz"]);
        // The runners earn 1, 4 and 9, in 1, 2 and 3 steps.
        let found = json!([played["return_mean"], played["length_mean"], played["info"]["runner"]]);
        let checks = format!(
            "assert np.allclose({found}, [14 / 3, 2, 8 / 3])
assert data['rewards'].sum() == 70 and data['terminations'].sum() == 15
assert data['observations'].shape == (30, 2)"
        );
        check_dataset(&sandbox, &checks);
        assert_says(
            &sandbox.read(&format!("runs/{id}/log.yaml")),
            &["return: 4.66666", "length: 2"],
        );
    }
    assert!(weights.iter().all(|hash| *hash == weights[0]));
    let cut = sandbox.json(&["eval", "sloppy", "env.kwargs.max_episode_steps=2"]);
    assert!((cut["return_mean"].as_f64().unwrap() - 11.0 / 3.0).abs() < 1e-9, "{cut}");
    let checked = sandbox.json(&["env", "check", RELAY]);
    assert_eq!(
        json!([checked["agents"], checked["masked"], checked["warnings"]]),
        json!([3, true, []])
    );
}

#[test]
fn agents_resume_exactly_wherever_they_are_in_their_episodes() {
    for rollout in ["workers.rollout=8", "workers.rollout=13"] {
        let settings = ["env.id=teams.py:Relay", rollout, "env.context=2"];
        assert_repeats_and_resumes(&settings, ["steps=32", "steps=416"]);
    }
}

#[test]
fn an_agent_that_waits_or_has_left_is_paid_and_remembers() {
    // The cash is worth -0.7, a guess 0.5, and remembering 1.
    let sandbox = project();
    let ppo = ["workers={envs: 8, rollout: 16}", "ppo={lr: 0.005, epochs: 4}", "steps=30000"];
    let dqn =
        ["algorithm=dqn", "env.context=3", "steps=8000", "replay={warmup: 500, prioritized: true}"];
    for learner in [
        &[&ppo[..], &["model={hidden: [16], lstm: 16}"]].concat()[..],
        &[&ppo[..], &["env.context=3"]].concat(),
        &dqn,
    ] {
        let summary = sandbox.json(&[&["train", "--env=teams.py:Turns"], learner].concat());
        let played = &summary["evaluation"];
        assert_eq!(
            json!([played["return_mean"], played["length_mean"]]),
            json!([1.0, 3.0]),
            "{learner:?}"
        );
    }
    let data = ["eval", "run", "--stochastic", "--episodes=100", "--dataset=data.npz"];
    let [left, stayed] = [("run", "env.kwargs.stay=false"), ("stay", "env.kwargs.stay=true")]
        .map(|(id, stay)| sandbox.json(&small(id, &["env.id=teams.py:Turns", stay])));
    assert_eq!(left["weights_sha256"], stayed["weights_sha256"]);
    sandbox.json(&data);
    check_dataset(
        &sandbox,
        "cashed = (data['observations'][:, 1] == 0) & (data['actions'] == 2)
assert cashed.any() and np.allclose(data['rewards'][cashed], -0.7) and data['terminations'].sum() == 200",
    );
}

#[test]
fn agents_that_wait_resume_exactly() {
    for memory in ["env.context=2", "model.lstm=4"] {
        let settings = ["env.id=teams.py:Turns", "workers.rollout=9", memory];
        assert_repeats_and_resumes(&settings, ["steps=36", "steps=360"]);
    }
}

#[test]
fn simple_spread_is_learnt_filmed_and_exported() {
    let sandbox = project();
    let summary = sandbox.json(&[
        "train",
        "--id=run",
        "--config=simple-spread",
        "steps=96000",
        "eval.episodes=0",
    ]);
    assert_eq!(summary["steps"], 96000);
    let played = sandbox.json(&["eval", "run", "--episodes=60"]);
    // Random play gets -27.
    assert!(
        played["return_mean"].as_f64().unwrap() > -23.0 && played["length_mean"] == 25.0,
        "{played}"
    );
    assert_same_actions_in_onnx(&sandbox, "simple_spread");
    sandbox.json(&["eval", "run", "--episodes=1", "--video=spread.gif"]);
    let script =
        "from PIL import Image\nfilm = Image.open('spread.gif')\nprint(film.size, film.n_frames)";
    assert_eq!(sandbox.python(&["-c", script]).trim(), "(700, 700) 25");
}

#[test]
fn a_video_lasts_until_the_last_agent_has_finished() {
    let sandbox = project();
    sandbox.json(&small("run", &[RELAY]));
    sandbox.json(&["eval", "run", "--video=relay.gif"]);
    let script = "from PIL import Image\nprint(Image.open('relay.gif').n_frames)";
    assert_eq!(sandbox.python(&["-c", script]).trim(), "3");
}

#[test]
fn unequal_spaces_and_turns_are_refused_with_the_remedy() {
    let sandbox = project();
    for (settings, parts) in [
        (
            &[RELAY, "env.kwargs.fault=wider"][..],
            ["that of 2 is Box(0.0, 1.0, (3,)", "pad_observations_v0"],
        ),
        (&[RELAY, "env.kwargs.fault=abler"], ["that of 1 is Discrete(7)", "pad_action_space_v0"]),
        (&["--env=mpe2.simple_spread_v4:env"], ["turn-based", "`parallel_env`"]),
        (&[RELAY, "env.wrappers=[FlattenObservation]"], ["single environment", "SuperSuit"]),
    ] {
        assert_says(&sandbox.refusal(&small("run", settings)), &parts);
    }
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_game_that_has_been_made_one_environment_is_taken_as_one() {
    let checked =
        project().json(&["env", "check", "--env=teams.py:Solitaire", "env.kwargs.cash=1"]);
    assert_eq!(checked["agents"], 1);
}

#[test]
fn a_fault_names_its_agent() {
    for (fault, part) in [
        ("nan", "a NaN in observation[1], for agent 2"),
        ("short", "for the agent 2, `observation` has shape (3,)"),
        ("stranger", "the agent 7 is not among `possible_agents`"),
    ] {
        let kwargs = format!("env.kwargs.fault={fault}");
        let output = project().exits(1, &small("run", &[RELAY, &kwargs]));
        assert_says(&stderr(&output), &["worker 0, environment 0", part]);
    }
}
