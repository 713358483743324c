import importlib
import pickle
import shutil
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import worlds

import rlkit

FIXTURES = Path(__file__).parents[1] / "fixtures"
BRIEFLY = {"steps": 48, "workers": {"count": 1, "envs": 4}, "quiet": True, "log.curve": False}
PPO = {"workers.rollout": 12, "ppo": {"minibatch": 24}}
REPLAY = {"replay": {"warmup": 16, "capacity": 100}}
SMALL_CNN = {"model.cnn": {"layers": [[4, 8, 4]], "features": 8}}


def trained(kind, masked=False, **keys):
    env = {"id": worlds.Noting, "kwargs": {"kind": kind, "masked": masked}}
    algorithm_keys = REPLAY if "algorithm" in keys else PPO
    return rlkit.train(env=env, **BRIEFLY, **algorithm_keys, **keys, eval={"episodes": 0})


def stacked(values):
    if isinstance(values[0], dict):
        return {key: stacked([value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(stacked(parts) for parts in zip(*values))
    return None if values[0] is None else np.stack(values)


@pytest.mark.parametrize(
    "kind, keys",
    [
        ("box", {}),
        ("one", {"algorithm": "sac", "env.context": 3}),
        ("choice", {"algorithm": "dqn"}),
        ("choices", {"model.lstm": 8}),
        ("switches", {"masked": True}),
        ("whole", {"algorithm": "td3"}),
        ("nested", {"masked": True, "model.lstm": 5, "env.context": 2}),
        ("image", SMALL_CNN),
        (
            "mixed",
            SMALL_CNN | {"model.images": ["eye"], "model.critic_only": ["k"], "env.context": 2},
        ),
    ],
)
def test_the_actions_are_those_that_eval_gave_the_environment(kind, keys):
    run = trained(kind, **keys)
    Path("notes").mkdir()
    run.evaluate(episodes=4, env={"kwargs": {"notes": "notes"}})
    episodes = [pickle.loads(path.read_bytes()) for path in Path("notes").iterdir()]
    assert len(episodes) == 4
    assert len({np.asarray(step[2]).tobytes() for episode in episodes for step in episode}) > 1

    policy, state = rlkit.load(run), None
    for episode in episodes:
        for index, (observation, mask, expected) in enumerate(episode):
            action, state = policy.predict(observation, state, index == 0, action_masks=mask)
            np.testing.assert_array_equal(action, expected, strict=True)
            assert type(action) is type(expected)
    assert (state is None) == ("model.lstm" not in keys and "env.context" not in keys)

    # As a batch, in which each row starts its episodes at its own time.
    state = None
    for time in range(2 * worlds.LENGTH):
        places = [time if time < row else (time - row) % worlds.LENGTH for row in range(4)]
        observations, masks, expected = stacked(
            [episode[at] for episode, at in zip(episodes, places)]
        )
        starts = np.array(places) == 0
        actions, state = policy.predict(observations, state, starts, action_masks=masks)
        np.testing.assert_array_equal(actions, expected, strict=True)


def test_a_built_in_environment_s_actions_and_draws_are_eval_s_too():
    run = rlkit.train("pendulum.yaml", steps=4096, quiet=True)
    for stochastic in (False, True):
        run.evaluate(episodes=1, seed=5, stochastic=stochastic, dataset="steps.npz")
        steps, policy = np.load("steps.npz"), rlkit.load(run.id, seed=5)
        actions = [
            policy.predict(observation, deterministic=not stochastic)[0]
            for observation in steps["observations"]
        ]
        np.testing.assert_array_equal(actions, steps["actions"], strict=True)
    many = np.tile(steps["observations"], (10, 1))
    assert np.array_equal(policy.predict(many)[0][-1], policy.predict(list(many[-1]))[0])
    assert policy.predict(many[:1])[0].shape == (1, 1)
    assert pickle.loads(pickle.dumps(policy)).weights_sha256 == run.summary["weights_sha256"]
    draws = {float(rlkit.load(run).predict(many[0], deterministic=False)[0][0]) for _ in range(9)}
    assert len(draws) > 1


def test_a_mask_inside_an_agent_s_observation_is_used():
    policy = rlkit.load(rlkit.train(env=worlds.Pair, **BRIEFLY, **PPO))
    for allowed, mask in enumerate(np.eye(4)):
        assert policy.predict({"observation": [1, 1], "action_mask": mask})[0] == allowed
    with pytest.warns(UserWarning, match="trained with action masks"):
        policy.predict([1, 1])
    none, every = (policy.predict([1, 1], action_masks=[flag] * 4)[0] for flag in (0, 1))
    assert none == every
    with pytest.raises(rlkit.Error, match="3 entries, not 4"):
        policy.predict([1, 1], action_masks=[0, 0, 1])


def test_what_does_not_fit_is_refused_by_name():
    policy = rlkit.load(trained("nested", **{"model.lstm": 4}))
    good = worlds.nested().sample()
    action, state = policy.predict(good)
    assert policy.predict(gymnasium.spaces.flatten(worlds.nested(), good))[0] == action
    for observation, more, message in [
        ({"z.z": good["z.z"]}, {}, r"needs `observation\['a'\]"),
        (good | {"z.z": np.zeros(4)}, {}, r"\['z.z'\]` has the shape \(4,\), but .* \(2, 2\)"),
        (good | {"z.z": np.zeros((3, 2, 2))}, {}, "batches of different sizes"),
        (good | {"z.z": "text"}, {}, "not an array of numbers"),
        (good | {"z.z": np.full((2, 2), np.nan)}, {}, "NaN"),
        (good | {"a": {2: 0, 7: (2, [0, 1])}}, {}, "choice outside its space"),
        (stacked([good] * 2), {"state": state}, "`state` is not"),
        (good, {"state": state[:1]}, "`state` is not"),
        (good, {"state": state, "episode_start": [True, False]}, "2 flags for 1"),
        (good, {"action_masks": [1] * 6}, "without action masks"),
    ]:
        with pytest.raises(rlkit.Error, match=message):
            policy.predict(observation, **more)
    with pytest.raises(rlkit.Error, match="expected last, best or a step"):
        rlkit.load("latest", checkpoint="newest")


def test_an_image_is_not_misread():
    policy = rlkit.load(trained("image", **SMALL_CNN))
    image = worlds.pixels(36, 40, 3).sample()
    assert np.array_equal(policy.predict(image.astype(float))[0], policy.predict(image)[0])
    with pytest.raises(rlkit.Error, match="whole numbers from 0 to 255"):
        policy.predict(image / 255)
    with pytest.raises(rlkit.Error, match=r"shape \(3, 36, 40\)"):
        policy.predict(image.transpose(2, 0, 1))


def test_a_batch_of_one_stays_a_batch_wherever_its_one_channel_is():
    policy = rlkit.load(trained("grey", **SMALL_CNN))
    image = worlds.pixels(36, 40, 1).sample()
    action, first = policy.predict(image)[0], image.transpose(2, 0, 1)
    for given, batch in [
        (first, ()),
        (first[None], (1,)),
        (image[None], (1,)),
        ([first] * 2, (2,)),
    ]:
        np.testing.assert_array_equal(policy.predict(given)[0], np.full(batch, action), strict=True)


def test_a_pickled_policy_outlives_its_checkpoint():
    run = rlkit.train("pendulum.yaml", steps=2000, quiet=True)
    policy, observations = rlkit.load(run, seed=3), np.eye(3)
    pickled = pickle.dumps(policy)
    shutil.rmtree(run.dir)
    for exact in (True, False):
        both = [
            player.predict(observations, deterministic=exact)[0]
            for player in (policy, pickle.loads(pickled))
        ]
        np.testing.assert_array_equal(*both)


def test_a_run_of_the_first_release_loads():
    run = rlkit.open_run(shutil.copytree(FIXTURES / "run-format-1", "old"))
    run.evaluate(episodes=1, dataset="steps.npz")
    steps, policy, state = np.load("steps.npz"), rlkit.load(run), None
    for observation, expected in zip(steps["observations"], steps["actions"]):
        action, state = policy.predict(observation, state)
        np.testing.assert_array_equal(action, expected, strict=True)


def test_a_stored_checkpoint_keeps_the_forms_of_its_spaces():
    (path,) = (FIXTURES / "forms-format-1").glob("*.safetensors")
    policy = rlkit.load(path)
    action, _ = policy.predict([[2, 0], [3, -4]])
    assert (action.dtype, action.shape) == (np.int32, (1, 2))
    assert worlds.SPACES["choices"]()[1].contains(action)
    with pytest.raises(rlkit.Error, match="outside its space"):
        policy.predict([[0, 0], [3, -4]])


@pytest.fixture
def by_default(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "python")
    return importlib.import_module("by_default")


def play(env, act):
    (observation, _), total = env.reset(seed=0), 0
    for _ in range(10):
        observation, reward, *_ = env.step(act(observation))
        total += reward
    return total


@pytest.mark.parametrize("seed", range(3))
def test_a_state_that_never_comes_back_is_named(by_default, seed):
    keys = {"algorithm": "dqn", "steps": 2e4, "env.context": 2, "seed": seed, "quiet": True}
    run, env, state = rlkit.train(env=by_default.Remember, **keys), by_default.Remember(), None
    forgetful, careful = rlkit.load(run), rlkit.load(run)
    with pytest.warns(UserWarning, match="its state never comes back") as said:
        play(env, lambda observation: forgetful.predict(observation)[0])
    assert len(said) == 1

    def act(observation):
        nonlocal state
        action, state = careful.predict(observation, state)
        return action

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert play(env, act) == 10


def test_predict_obeys_a_mask_among_the_entries_and_asks_for_no_critics_entry(by_default):
    keys = {"steps": 6000, "ppo": {"lr": 0.01, "gamma": 0.5}, "quiet": True}
    policy = rlkit.load(rlkit.train(env=by_default.MaskInObservation, **keys))
    assert play(by_default.MaskInObservation(), lambda seen: policy.predict(seen)[0]) == 10
    policy = rlkit.load(rlkit.train(env=by_default.Privileged, **keys))
    env = by_default.Privileged()
    assert play(env, lambda seen: policy.predict({"policy": seen["policy"]})[0]) == 10
