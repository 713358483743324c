"""Beside PyTorch and Stable-Baselines3, which are imported only by the tests that run."""

import inspect
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image

import rlkit

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("error:.*requires_grad")]


class Echo(gymnasium.Env):
    """Each episode is the same, and its return sums the actions."""

    observation_space = gymnasium.spaces.Dict(time=gymnasium.spaces.Discrete(5))

    def __init__(self, masked):
        self.action_space = gymnasium.spaces.Discrete(9) if masked else gymnasium.spaces.Box(-1, 1)
        if masked:
            self.action_masks = lambda: np.arange(9) // 2 == self.time

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"time": 0}, {}

    def step(self, action):
        self.time += 1
        return {"time": self.time}, float(np.sum(action)), self.time == 4, False, {}


@pytest.mark.parametrize("masked", [False, True])
def test_evaluate_policy_gives_eval_s_return(masked):
    from sb3_contrib.common.maskable import evaluation as maskable
    from stable_baselines3 import PPO
    from stable_baselines3.common import env_util, evaluation

    env = {"id": Echo, "kwargs": {"masked": masked}, "context": 2}
    run = rlkit.train(env=env, steps=1, model={"lstm": 8}, workers={"count": 1})
    envs = env_util.make_vec_env(Echo, 3, env_kwargs={"masked": masked})
    evaluate = (maskable if masked else evaluation).evaluate_policy
    returns, _ = evaluate(rlkit.load(run), envs, 9, return_episode_rewards=True)
    assert returns == pytest.approx([run.evaluate(1)["return_mean"]] * 9, abs=1e-6) and returns[0]
    sb3_parameters = list(inspect.signature(PPO.predict).parameters)
    assert (
        list(inspect.signature(rlkit.Policy.predict).parameters)[: len(sb3_parameters)]
        == sb3_parameters
    )


def test_tensors_are_logged_packed_and_acted_on():
    import torch

    threads, weights = torch.get_num_threads(), torch.tensor([1.0, 0.0, 0.5], requires_grad=True)
    with rlkit.Logger("torch") as log:
        log.progress(torch.tensor(7), loss=weights.sum(), half=weights[2:].bfloat16())
    assert rlkit.open_run(log).progress == [
        {"event": "progress", "step": 7, "loss": 1.5, "half": 0.5}
    ]

    draw = rlkit.packplot(lambda values, filename: Image.new("L", (1, 1)).save(filename))
    draw([weights, weights.bfloat16()], "a.png")
    for found, given in zip(rlkit.retrieve_data("a.png")["values"], [weights, weights.bfloat16()]):
        assert found.dtype == given.dtype and torch.equal(found, given)

    policy = rlkit.load(rlkit.train("pendulum.yaml", steps=1))
    assert policy.predict(weights)[0] == policy.predict([1, 0, 0.5])[0]
    assert torch.get_num_threads() == threads


def test_never_overwrite_covers_a_torch_that_was_imported_first(command, script):
    script("import torch, rlkit.never_overwrite\nfor x in (1, 2): torch.save(x, 'model.pt')")
    versions = command("files", "versions", "model.pt")
    assert [Path(version["path"]).read_bytes().count(b"K\x01.") for version in versions] == [1, 0]
