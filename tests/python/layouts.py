"""Observations that are laid out in more ways than one, or hold more than numbers."""

import gymnasium as gym
import numpy as np
from by_default import Bit, Cornered, MaskInObservation
from gymnasium import spaces


def box(*shape):
    return spaces.Box(-1, 1, shape, np.float32)


SPACES = {
    "wide": box(2, 3),
    "padded": box(1, 2, 3),
    "tall": box(3, 2),
    "flat": box(6),
    "choice": spaces.Discrete(6),
    "named": spaces.Dict(a=box(2), b=box(4)),
    "renamed": spaces.Dict(a=box(2), c=box(4)),
    "resized": spaces.Dict(a=box(4), b=box(2)),
    "chosen": spaces.Dict(a=box(2), b=spaces.Discrete(4)),
}


class Shaped(gym.Env):
    """Six numbers, in any of `SPACES`. It pays its first action."""

    def __init__(self, seen="wide", done="flat"):
        self.observation_space, self.action_space = SPACES[seen], SPACES[done]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action.flat[0]), True, False, {}


class Shuffled(Bit):
    """Nested entries, text and an image. With `swap`, each Dict lists them the other way round."""

    def __init__(self, swap=False):
        def named(**entries):
            return spaces.Dict(list(entries.items())[:: -1 if swap else 1])

        self.observation_space = named(
            arm=named(bit=box(1), noise=box(1)),
            eye=spaces.Box(0, 9, (2, 36, 36, 3), np.uint8),
            mission=spaces.Text(9),
            rest=spaces.Tuple([spaces.Text(3), spaces.Discrete(11)]),
        )

    def see(self):
        return {
            "arm": {"bit": np.float32([2 * self.bit - 1]), "noise": np.float32([self.flip()])},
            "eye": self.np_random.integers(10, size=(2, 36, 36, 3), dtype=np.uint8),
            "mission": "name it",
            "rest": ("now", self.t),
        }


class Strict(MaskInObservation):
    """Its episodes are cut short, and it fails at a forbidden action."""

    def step(self, action):
        assert self.allowed[action], "a forbidden action"
        seen, reward, over, _, info = super().step(action)
        return seen, reward, False, over, info


def strict_batch(num_envs, mode):
    return gym.vector.SyncVectorEnv([Strict] * num_envs, autoreset_mode=mode)


class AlwaysCornered(Cornered):
    def action_masks(self):
        return [False, False]


class FarOff(Bit):
    """Something of it varies only by a part in a billion."""

    def __init__(self, what):
        self.what = what
        self.observation_space = spaces.Box(-2e9, 2e9, (2,), np.float64)
        if what == "bounds":
            self.action_space = spaces.Box(1e9, 1e9 + 1, (1,), np.float64)

    def see(self):
        return np.array([self.t, self.bit + 1e9 * (self.what == "observation")])

    def pay(self, action):
        return super().pay(action) + 1e9 * (self.what == "reward")


def far_off_batch(num_envs):
    return gym.vector.SyncVectorEnv([lambda: FarOff("observation")] * num_envs)
