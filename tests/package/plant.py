"""Small tasks whose best play is known, and controllers for them."""

import gymnasium
import numpy as np
from gymnasium import spaces

LENGTH = 10


class Plant(gymnasium.Env):
    """Each step pays 1 for the right mode, less 1 for each 100 that the valve is off. The best return is 10."""

    def __init__(self, acts="dict"):
        self.acts = acts
        self.observation_space = spaces.Box(np.float32([200, -1]), np.float32([400, 1]))
        valve, mode = spaces.Box(0, 500, (1,)), spaces.Discrete(2, start=1)
        self.action_space = {
            "dict": spaces.Dict(mode=mode, valve=valve),
            "boxes": spaces.Dict(mode=spaces.Box(1, 2, (1,)), valve=valve),
            "choice": mode,
        }[acts]

    def show(self):
        self.seen = self.np_random.uniform([200, -1], [400, 1]).astype(np.float32)
        return self.seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        right = best(self.seen)
        action = right | {"mode": action} if self.acts == "choice" else action
        mode, valve = (np.abs(action[key] - right[key]).item() for key in ("mode", "valve"))
        reward = 1 - mode - valve / 100
        self.steps += 1
        return self.show(), float(reward), False, self.steps == LENGTH, {}


def best(seen):
    return {"mode": 1 + int(seen[1] > 0), "valve": np.float32([seen[0] - 50])}


def rule(seen):
    """It opens the valve by 30 too much, so its return is 7."""
    return best(seen) | {"valve": np.float32([seen[0] - 20])}


def choice_rule(seen):
    return best(seen)["mode"]


class Tiring:
    """It is off by 10 more at each step of an episode, so its return is 5.5."""

    error = -10

    def __call__(self, seen):
        self.error += 10
        return best(seen) | {"valve": [seen[0] - 50 + self.error]}


class Detour(gymnasium.Env):
    """Going right costs 1 at each of three steps, and then pays 10. Going left pays 1, and ends the episode."""

    observation_space = spaces.Discrete(3)

    def __init__(self, is_box=False):
        self.action_space = spaces.Box(0, 1, (1,)) if is_box else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        if np.asarray(action).item() < 0.5:
            return self.place, 1.0, True, False, {}
        self.place += 1
        return min(self.place, 2), 10.0 * (self.place == 3) - 1, self.place == 3, False, {}


def timid(_):
    """More often than not it goes left."""
    return np.random.random() < 0.4


def timid_box(seen):
    return [0.1 + 0.8 * timid(seen)]


class Cue(gymnasium.Env):
    """Only the first observation says which choice pays at each of the later three."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.steps += 1
        reward = float(self.steps > 1 and action == self.cue)
        return np.float32([0]), reward, self.steps == 4, False, {}


class Remembering:
    cue = 0

    def __call__(self, seen):
        self.cue += seen[0]
        return int(self.cue > 0)
