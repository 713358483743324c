"""A task that shows random members of any space, and pays for nothing in particular."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces

PICTURE = spaces.Box(0, 255, (36, 38, 3), np.uint8)
SMALL = spaces.Box(0, 255, (5, 6, 3), np.uint8)
VECTOR = spaces.Box(-3, 30, (6,))
OBSERVATIONS = {
    "everything": spaces.Dict(
        vector=spaces.Box(-3, 3, (6,)),
        members=spaces.Box(-3, 3, (5, 4)),
        present=spaces.MultiBinary(5),
        codes=spaces.Box(0, 6, (3, 2), np.int64),
        choice=spaces.Discrete(4),
        board=spaces.Box(-1, 1, (3, 7, 6)),
        small=SMALL,
        picture=PICTURE,
    ),
    "vector": VECTOR,
    "picture": PICTURE,
    "small": SMALL,
    "board": spaces.Box(0, 1, (6, 6, 4), bool),
    "mixed": spaces.Dict(z=VECTOR, picture=PICTURE, choice=spaces.Discrete(3), other=PICTURE),
    "privileged": spaces.Dict(policy=VECTOR, critic=spaces.Box(0, 1, (2,))),
}
ACTIONS = {
    "box": spaces.Box(np.float32([-9, 0, 2]), np.float32([9, 1, 7])),
    "choice": spaces.Discrete(5),
    "choices": spaces.MultiDiscrete([3, 4]),
    "switches": spaces.MultiBinary(4),
}


class Sampled(gymnasium.Env):
    def __init__(self, sees="vector", does="box"):
        self.observation_space = copy.deepcopy(OBSERVATIONS[sees])
        self.action_space = copy.deepcopy(ACTIONS[does])

    def observe(self):
        observation = self.observation_space.sample()
        if isinstance(observation, dict) and "present" in observation:
            observation["present"][self.np_random.integers(5)] = 1
        return observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        return self.observe(), {}

    def step(self, action):
        is_over = self.np_random.random() < 0.2
        return self.observe(), -float(np.abs(action).sum()), is_over, False, {}
