"""An environment that needs its secrets, and spreads them as careless code does."""

import hashlib
import os

import gymnasium as gym
import keys
import numpy as np

PASSWORD = "MARK-source-77"


class LoggedIn(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def __init__(self, map_key, fail=False, **secrets):
        # By a digest, since the log has this source.
        digest = hashlib.sha256(repr(sorted(secrets.items())).encode()).hexdigest()
        self.is_let_in = digest == os.environ["EXPECTED_DIGEST"]
        self.url, self.fail, self.episodes = secrets["url"], fail, 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        self.session_token = "MARK" + f"-session-{self.episodes}"
        self.last_request = f"{self.url}/{self.episodes}"
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.fail:
            raise ConnectionError(f"{self.url} {keys.OPENAI} {os.environ['SIM_TOKEN']} {PASSWORD}")
        return np.zeros(1, np.float32), float(self.is_let_in), True, False, {}
