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


def test_tensors_that_numpy_cannot_read_are_copied_and_never_listed():
    import torch

    from rlkit._bridge.values import as_array

    class OnGpu(torch.Tensor):
        def __array__(self, *_, **__):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def tolist(self):
            raise AssertionError("a list takes thirty times as long as a copy")

    for dtype in (torch.float64, torch.bfloat16, torch.int64, torch.bool):
        tensor = torch.eye(2, dtype=dtype, requires_grad=dtype.is_floating_point)
        assert as_array(tensor.as_subclass(OnGpu)).tolist() == [[1, 0], [0, 1]]
    assert as_array(torch.tensor([0.1], dtype=torch.float64).as_subclass(OnGpu))[0] == 0.1


# As much of mjlab 1.6 as rlkit meets. Each episode counts from 0 to 3, and is then cut short.
MJLAB = """
import dataclasses, math, types, torch

@dataclasses.dataclass
class Box:
    shape: tuple
    dtype: str = "float32"
    low: float = -math.inf
    high: float = math.inf

@dataclasses.dataclass
class Dict:
    spaces: dict

class Env:
    metadata, device, max_episode_length = {}, "cpu", 3
    unwrapped = property(lambda self: self)

    def __init__(self, num_envs):
        self.num_envs, self.cfg = num_envs, types.SimpleNamespace(auto_reset=True)
        self.single_observation_space = Dict({"actor": Box((1,)), "critic": Box((1,))})
        self.observation_space = Dict({"actor": Box((num_envs, 1)), "critic": Box((num_envs, 1))})
        self.single_action_space, self.action_space = Box((2,)), Box((num_envs, 2))
        self.time = torch.zeros(num_envs, 1)

    def reset(self, *, seed=None, env_ids=None, options=None):
        self.time[slice(None) if env_ids is None else env_ids] = 0
        return {"actor": self.time, "critic": -self.time}, {}

    def step(self, action):
        assert action.shape == (self.num_envs, 2) and (self.time < 3).all()
        self.time += 1
        is_up, rewards = self.time[:, 0] == 3, self.time[:, 0].clone()
        if self.cfg.auto_reset:
            self.time[is_up] = 0
        return {"actor": self.time, "critic": -self.time}, rewards, is_up & False, is_up, {}

    render = close = lambda self: None
"""


def test_mjlab_s_spaces_are_taken_and_its_last_observations_are_real(command):
    Path("mjlab.py").write_text(MJLAB)
    Path("task.py").write_text("import mjlab\nmake = lambda num_envs: mjlab.Env(num_envs)\n")
    run = command("train", "--env=task.py:make", "env.vector=true", "steps=1", "workers.count=1")
    assert run["evaluation"]["return_mean"] == 6
    command("eval", "latest", "--episodes=1", "--dataset=data.npz")
    assert np.load("data.npz")["next_observations"].tolist() == [[1, -1], [2, -2], [3, -3]]
