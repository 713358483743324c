"""Environments as people write them. Try each with `rlkit train --env as_written.py:Name steps=2e4`.

Each docstring gives the right behaviour.
"""

import fcntl
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Cue(gym.Env):
    """Name a visible bit ten times. The best return is 10, and chance is 5."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def draw(self):
        return int(self.np_random.integers(2))

    def see(self):
        return np.array([2 * self.cue - 1, self.t / 10], np.float32)

    def pay(self, action):
        return float(action == self.cue)

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.cue = self.draw()
        return self.see(), {}

    def step(self, action):
        reward = self.pay(action)
        self.t += 1
        self.cue = self.draw()
        return self.see(), reward, self.t == 10, False, self.info()


class PopsConfig(Cue):
    """With env.kwargs.config.prize=5, the return is 50: each copy gets its own arguments."""

    def __init__(self, config=None):
        self.prize = (config or {}).pop("prize", 1)

    def pay(self, action):
        return self.prize * super().pay(action)


WORLD = {}


class SharedWorld(Cue):
    """`env check` warns that copies interfere. With one copy in each process, evaluation gives 10."""

    cue = property(lambda self: WORLD["cue"], lambda self, value: WORLD.update(cue=value))


class SameInstance(Cue):
    """Exits 2, saying that the same object was returned twice."""

    def __new__(cls):
        return WORLD.setdefault("only", super().__new__(cls))


class NoneAtEnd(Cue):
    """Returns 10: the observation of a terminated step is never used."""

    def see(self):
        return None if self.t == 10 else super().see()


class RowObservation(Cue):
    """Returns 10: shape (1, 2) fits a space of (2,)."""

    def see(self):
        return super().see()[None]


class NoneInfo(Cue):
    """Returns 10: None is an empty `info`."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], None


class TorchNoise(Cue):
    """The same seed gives the same weights_sha256."""

    def draw(self):
        import torch

        return int(torch.rand(()) < 0.5)


class GlobalNoise(Cue):
    """Resumes bit for bit, also with workers.rollout=10, where no episode is left unfinished."""

    def draw(self):
        return np.random.randint(2) if self.t else 0


class Curriculum(Cue):
    """Resumes bit for bit: `episodes` is plain data, which rlkit can keep without being asked."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)

    def pay(self, action):
        return super().pay(action) + 10 * (self.t == 9 and self.episodes > 20)


class Setpoint(Cue):
    """Returns more than 9 within 1e5 steps: bounds far from zero are like any others."""

    action_space = spaces.Box(30, 1000, (1,))

    def pay(self, action):
        return 1 - abs(float(action[0]) - 400) / 400


class RareCrash(Cue):
    """Warns that clipping removes much of the reward, and names `normalize.rewards`."""

    def pay(self, action):
        return -3000.0 if action and self.np_random.random() < 0.001 else float(action)


class SlowEndless(Cue):
    """Says that no episode has ended, names `max_episode_steps`, and shows its evaluation's progress."""

    def step(self, action):
        time.sleep(0.0005)
        seen, reward, *_ = super().step(action)
        self.t %= 10
        return seen, reward, False, False, {}


class Slot(Cue):
    """Returns 10 with env.index_kwarg=index, also with eval.every set."""

    def __init__(self, index=0):
        self.lock = open(f"slot{index}.lock", "w")  # noqa: SIM115
        fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self):
        self.lock.close()


class ReadsFile(Cue):
    """`eval` and `--resume` from another folder still find prize.txt."""

    def __init__(self):
        self.prize = float(Path("prize.txt").read_text())


class SometimesSolved(Cue):
    """With log.info.solved=last, the result says how few episodes its mean of 1 covers."""

    def info(self):
        return {"solved": True} if self.t == 10 and self.np_random.random() < 0.2 else {}


class TakesPair(Cue):
    """env.kwargs.size=(5,5) fails with the arguments as Python got them, and the hint [5, 5]."""

    def __init__(self, size=(3, 3)):
        self.rows, self.columns = size


class LongEpisodes(Cue):
    """Keeps its speed and its memory over a million steps."""

    action_space = spaces.Box(-1, 1, (17,))

    def step(self, action):
        self.t += 1
        return np.float32([action[0], 0]), -abs(float(action[0])), False, self.t == 100_000, {}
