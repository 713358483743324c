"""Actions that are a Dict or a Tuple."""

import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import plant
import pytest
import worlds
from gymnasium import spaces
from header import flat
from test_policy import stacked, trained

import rlkit


def test_ppo_learns_a_number_and_a_choice_together():
    run = rlkit.train(env=plant.Plant, steps=3e4, ppo={"gamma": 0.1}, quiet=True)
    # Random play has -8, and the right valve with either mode 5.
    assert run.summary["evaluation"]["return_mean"] > 8


def test_predict_datasets_and_onnx_have_what_the_environment_was_given(command):
    run = trained("levers")
    Path("notes").mkdir()
    run.evaluate(episodes=1, env={"kwargs": {"notes": "notes"}}, dataset="steps.npz")
    [steps] = (pickle.loads(path.read_bytes()) for path in Path("notes").iterdir())
    observations, _, actions = zip(*steps)
    assert all(worlds.levers().contains(action) for action in actions)

    policy = rlkit.load(run)
    np.testing.assert_equal([policy.predict(each)[0] for each in observations], actions)
    np.testing.assert_equal(policy.predict(np.stack(observations))[0], stacked(actions))

    rows = np.stack([flat(action) for action in actions])
    np.testing.assert_array_equal(np.load("steps.npz")["actions"], rows, strict=True)
    command("export", run.id, "--onnx", "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    [exported] = session.run(None, {"observation": np.stack(observations)})
    assert exported == pytest.approx(rows, abs=1e-5)


def test_a_mask_may_be_nested_as_the_action_is():
    class Masked(plant.Plant):
        def info(self):
            self.allowed = self.np_random.integers(2)
            return {"action_mask": {"mode": np.int8(np.arange(2) == self.allowed)}}

        def reset(self, **named):
            return super().reset(**named)[0], self.info()

        def step(self, action):
            assert action["mode"] == 1 + self.allowed
            return *super().step(action)[:4], self.info()

    policy = rlkit.load(rlkit.train(env=Masked, steps=1, quiet=True))
    for allowed, mask in enumerate(np.eye(2)):
        assert policy.predict([300, 0], action_masks={"mode": mask})[0]["mode"] == 1 + allowed


def test_entries_are_found_by_their_names():
    class Reordered(plant.Plant):
        def __init__(self):
            super().__init__("boxes")
            self.action_space = spaces.Dict(list(self.action_space.items())[::-1])

    env = {"id": plant.Plant, "kwargs": {"acts": "boxes"}}
    run = rlkit.train(env=env, algorithm="sac", steps=2000, quiet=True)
    other = run.evaluate(env={"id": Reordered, "kwargs": None})
    assert other["return_mean"] == run.summary["evaluation"]["return_mean"]


@pytest.mark.parametrize("algorithm", ["sac", "dqn"])
def test_off_policy_algorithms_name_ppo_for_numbers_beside_choices(algorithm):
    with pytest.raises(rlkit.Error, match="algorithm=ppo"):
        rlkit.train(env=plant.Plant, algorithm=algorithm, quiet=True)
