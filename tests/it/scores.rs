//! What is reported is the task's own return, whatever is learnt from.

use serde_json::Value;

use crate::gymnasium::{check_dataset, project, small};
use crate::randomness::assert_repeats_and_resumes;
use crate::sandbox::Sandbox;

const VECTOR: &str = "env.vector=true";
/// A single round, in which a game of Space Invaders ends at least once.
const ONE_ROUND: [&str; 3] =
    ["workers={count: 1, envs: 1, rollout: 1280}", "steps=1200", "ppo={epochs: 1, minibatch: 640}"];
/// Its clipped rewards and its three lives are what is learnt from.
const CLIPPED_LIVES: &str = "assert set(data['rewards']) == {0, 1}
assert data['terminations'].sum() == 3, data['terminations'].sum()";

/// The last progress line of a run that is trained here.
fn trained(sandbox: &Sandbox, id: &str, settings: &[&str]) -> Value {
    sandbox.json(&small(id, settings));
    let lines = sandbox.json(&["logs", "export", id]);
    lines.as_array().unwrap().iter().rfind(|line| line["return"].is_number()).unwrap().clone()
}

fn one_game(sandbox: &Sandbox, id: &str) -> Value {
    sandbox.json(&["eval", id, "--episodes=1", "--stochastic", "--dataset=data.npz"])
}

#[test]
fn rewards_that_a_wrapper_clips_or_normalises_are_reported_whole() {
    let (single, batch) = ("--env=scored.py:Far", "--env=scored.py:far");
    for settings in [
        &[single, "env.wrappers=[{ClipReward: {max_reward: 1}}, FlattenObservation]"][..],
        &[single, "env.wrappers=[NormalizeReward, environments.Doubled]"],
        &["--env=scored.py:recorded"],
        &[batch, VECTOR, "env.wrappers=[{ClipReward: {max_reward: 1}}]"],
        &[batch, VECTOR, "env.wrappers=[NormalizeReward]"],
        &[batch, VECTOR, "env.kwargs.inside=[NormalizeReward]"],
        &[batch, VECTOR, "env.kwargs={inside: [NormalizeReward], context: fork}"],
        &[batch, VECTOR, "env.kwargs={inside: [NormalizeReward], context: spawn}"],
    ] {
        let sandbox = project();
        assert_eq!(trained(&sandbox, "run", settings)["return"], 70.0, "{settings:?}");
        assert_eq!(one_game(&sandbox, "run")["return_mean"], 70.0, "{settings:?}");
        check_dataset(&sandbox, "assert (data['rewards'] < 2).all(), data['rewards']");
    }
}

#[test]
fn ales_batch_reports_whole_games_and_clips_only_if_asked() {
    let invaders =
        ["--env=ALE/SpaceInvaders-v5", VECTOR, "env.kwargs={img_height: 8, img_width: 8}"];
    let (sandbox, invaders) = (project(), [&invaders[..], &ONE_ROUND].concat());
    let plain = trained(&sandbox, "plain", &invaders);
    let game = one_game(&sandbox, "plain");
    let whole = format!(
        "assert data['rewards'].sum() == {} and data['rewards'].max() >= 5
assert data['terminations'].sum() == 1",
        game["return_mean"]
    );
    check_dataset(&sandbox, &whole);
    for (id, lives) in
        [("one", "env.kwargs.episodic_life=true"), ("other", "env.kwargs.life_loss_info=true")]
    {
        // The first round's actions do not depend on its rewards.
        let asked = [lives, "env.kwargs.reward_clipping=true"];
        let line = trained(&sandbox, id, &[&invaders[..], &asked].concat());
        assert_eq!([&line["return"], &line["length"]], [&plain["return"], &plain["length"]]);
        let played = ["eval", "plain", "--episodes=1", "--stochastic", "--dataset=data.npz"];
        std::fs::remove_file(sandbox.path("data.npz")).unwrap();
        assert_eq!(sandbox.json(&[&played[..], &asked].concat()), game);
        check_dataset(&sandbox, CLIPPED_LIVES);
    }
}

#[test]
fn every_other_way_to_clip_atari_and_count_its_lives_reports_whole_games() {
    let (invaders, score) = ("--env=scored.py:invaders", "log.info={score: last}");
    let pool = "env.kwargs={img_height: 8, img_width: 8, reward_clip: true, episodic_life: true}";
    for (settings, key) in [
        (&[invaders, score][..], "score"),
        (&[invaders, score, "env.kwargs.preprocessed=true"], "score"),
        (&[invaders, score, VECTOR], "score"),
        (&[invaders, score, VECTOR, "env.kwargs.context=fork"], "score"),
        (&["--env=envpool:SpaceInvaders-v5", VECTOR, pool, "log.info={reward: sum}"], "reward"),
    ] {
        let sandbox = project();
        // All that AtariPreprocessing needs of OpenCV.
        let resize = "INTER_AREA = 3\nresize = lambda image, *_, **__: image[::21, ::16]";
        sandbox.write("cv2.py", resize);
        let line = trained(&sandbox, "run", &[settings, &ONE_ROUND].concat());
        assert_eq!(line["return"], line[format!("info/{key}")], "{settings:?}");
        let game = one_game(&sandbox, "run");
        assert_eq!(game["return_mean"], game["info"][key], "{settings:?}");
        check_dataset(&sandbox, CLIPPED_LIVES);
    }
}

#[test]
fn a_game_resumes_exactly_in_its_second_life() {
    let settings = ["--env=scored.py:invaders", "workers={envs: 1, rollout: 320}"];
    assert_repeats_and_resumes(&settings, ["steps=320", "steps=960"]);
}
