"""Environments whose wrappers change what is learnt from, and that keep the true figures in `info`."""

import changing
import gymnasium as gym
import numpy as np
from as_written import Cue
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv


class Far(Cue):
    """Pays 7 at each step. It shows the number of that step, 1 to 10, above 1,000."""

    observation_space = spaces.Box(1000, 1010, (1,))

    def see(self):
        return np.float32([1000 + self.t])

    def pay(self, action):
        return 7.0


def batch_of(make, count, context):
    """In processes that are started in this way, if one is given."""
    makers = [make] * count
    return AsyncVectorEnv(makers, context=context) if context else SyncVectorEnv(makers)


def climbing(num_envs, kind, context=None):
    return batch_of(getattr(changing, kind), num_envs, context)


def far(num_envs, inside=(), context=None):
    def make():
        env = Far()
        for name in inside:
            env = getattr(wrappers, name)(env)
        return env

    return batch_of(make, num_envs, context)


def recorded():
    """As CleanRL wraps its tasks."""
    return wrappers.TransformReward(wrappers.RecordEpisodeStatistics(Far()), np.sign)


class Score(gym.Wrapper):
    def reset(self, **options):
        self.score = 0
        return self.env.reset(**options)

    def step(self, action):
        seen, reward, terminated, truncated, info = self.env.step(action)
        self.score += reward
        return seen, reward, terminated, truncated, info | {"score": self.score}


class Lives(gym.Wrapper):
    """Ends an episode at each lost life, and resets only a game that is over."""

    is_over, lives = True, 0

    def reset(self, **options):
        seen, *_, info = self.env.reset(**options) if self.is_over else self.env.step(0)
        self.lives = info["lives"]
        return seen, info

    def step(self, action):
        seen, reward, self.is_over, truncated, info = self.env.step(action)
        has_ended = self.is_over or 0 < info["lives"] < self.lives
        return seen, np.sign(reward), has_ended, truncated, info


def invaders(preprocessed=False, num_envs=None, context=None):
    if num_envs:
        return batch_of(lambda: invaders(preprocessed), num_envs, context)
    if not preprocessed:
        return Lives(Score(gym.make("ale_py:ALE/SpaceInvaders-v5", obs_type="ram")))
    game = Score(gym.make("ale_py:ALE/SpaceInvaders-v5", frameskip=1))
    game = wrappers.AtariPreprocessing(game, screen_size=10, terminal_on_life_loss=True)
    return wrappers.ClipReward(game, -1, 1)
