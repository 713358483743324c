"""Observations with images among their entries, and with entries that a policy should not see."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Signpost(gym.Env):
    """The camera shows a side, and `body.mirrored` says whether the other one is meant.

    `secret` holds the answer and a bonus that no action changes. With `shown: false`, only the secret
    has the answer, and with `lie` it holds nonsense.
    """

    def __init__(self, continuous=False, shown=True, lie=False, flaw=None):
        self.shown, self.lie, self.flaw = shown, lie, flaw
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        body = spaces.Dict(mirrored=spaces.Discrete(2), speed=spaces.Box(-500, 500, (1,)))
        self.observation_space = spaces.Dict(
            body=body,
            camera=spaces.Box(0, 255, (9, 11, 3), np.uint8),
            secret=spaces.Box(-99, 99, (2,)),
            wrist=spaces.Box(0, 255, (2, 8, 7), np.uint8),
            zest=spaces.Box(-1, 1, (1,)),
        )

    def observe(self):
        chance = self.np_random
        side, mirrored, self.bonus = *chance.integers(2, size=2), chance.normal()
        self.answer = side ^ mirrored
        camera = chance.integers(40, size=(9, 11, 3), dtype=np.uint8)
        camera[2:7, 6 * side : 6 * side + 4] += 200 * self.shown
        return {
            "body": {"mirrored": mirrored, "speed": 300 + 20 * chance.normal(size=1)},
            "camera": camera,
            "secret": np.array([70, -50] if self.lie else [self.answer, self.bonus]),
            "wrist": chance.integers(30, size=(2, 8, 7), dtype=np.uint8),
            "zest": np.array([self.flaw if self.flaw and self.t else self.t % 2 / 2], float),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        is_right = (np.ravel(action)[0] > 0) == self.answer
        reward = float(is_right) + (0 if self.shown else self.bonus)
        self.t += 1
        return self.observe(), reward, False, self.t == 5, {"right": float(is_right)}


def batch(num_envs, **kwargs):
    return gym.vector.SyncVectorEnv([lambda: Signpost(**kwargs)] * num_envs)


class Lamp(gym.Env):
    """Steer towards the lit half of a small picture."""

    observation_space = spaces.Box(0, 255, (8, 8), np.uint8)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, picture = self.np_random.integers(2), np.zeros((8, 8), np.uint8)
        picture[:, 4 * self.side : 4 * self.side + 4] = 255
        self.picture = picture
        return picture, {}

    def step(self, action):
        return self.picture, -abs(action[0] - (2 * self.side - 1)), True, False, {}
