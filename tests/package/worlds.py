"""Environments that note all that they show and are told, for `predict` to be held against."""

import pickle
import tempfile

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


def box(*shape, dtype=np.float32, low=-3, high=5):
    return spaces.Box(low, high, shape, dtype)


def pixels(*shape):
    return box(*shape, dtype=np.uint8, low=0, high=255)


def nested():
    inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])
    return spaces.Dict({"z.z": box(2, 2), "a": spaces.Dict({7: inner, 2: box()})})


def levers():
    inner = spaces.Tuple([spaces.MultiBinary(2), box(dtype=np.float64)])
    return spaces.Dict(a=spaces.Discrete(3, start=-1), b=box(2, 2), c=inner)


# Observations and actions.
SPACES = {
    "box": lambda: (box(2, 3, dtype=np.float64), box(2, 2, dtype=np.float64)),
    "one": lambda: (box(1), box(1)),
    "choice": lambda: (spaces.Discrete(5, start=3), spaces.Discrete(4, start=-2)),
    "choices": lambda: (
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -5]]),
        spaces.MultiDiscrete([[3, 2]], start=[[1, 5]], dtype=np.int32),
    ),
    "switches": lambda: (box(3), spaces.MultiBinary(3)),
    "whole": lambda: (box(3), box(2, dtype=np.int16, low=-900, high=900)),
    "nested": lambda: (nested(), spaces.Discrete(6)),
    "image": lambda: (pixels(36, 40, 3), box(2)),
    "grey": lambda: (pixels(36, 40, 1), spaces.Discrete(3)),
    "mixed": lambda: (spaces.Dict(a=box(2), eye=pixels(2, 36, 36), k=spaces.Discrete(3)), box(2)),
    "levers": lambda: (box(3), levers()),
}
LENGTH = 6


class Noting(gymnasium.Env):
    def __init__(self, kind, masked=False, notes=None):
        self.observation_space, self.action_space = SPACES[kind]()
        self.masked, self.notes = masked, notes

    def show(self):
        self.observation, self.mask = self.observation_space.sample(), None
        if self.masked and isinstance(self.action_space, spaces.MultiBinary):
            self.mask = self.np_random.integers(3, size=3, dtype=np.int8)
        elif self.masked:
            self.mask = self.np_random.permutation(self.action_space.n) < 2
        return self.observation, {"action_mask": self.mask} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = []
        return self.show()

    def step(self, action):
        self.steps.append((self.observation, self.mask, action))
        has_ended = len(self.steps) == LENGTH
        if has_ended and self.notes:
            with open(tempfile.mkstemp(dir=self.notes)[0], "wb") as file:
                pickle.dump(self.steps, file)
        observation, info = self.show()
        return observation, float(self.np_random.normal()), has_ended, False, info


class Pair(ParallelEnv):
    """Each agent's mask is inside its observation, and allows one action."""

    possible_agents = agents = ("a", "b")

    def observation_space(self, agent):
        return spaces.Dict(observation=box(2), action_mask=spaces.MultiBinary(4))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        observation = {"observation": np.ones(2, np.float32), "action_mask": np.array([0, 1, 0, 0])}
        return dict.fromkeys(self.agents, observation), {}

    def step(self, actions):
        each = [dict.fromkeys(self.agents, value) for value in (1.0, True, False, {})]
        return self.reset()[0], *each
