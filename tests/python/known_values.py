"""Environments whose Q values can be worked out by hand."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Steady(gym.Env):
    """Pays 1 for each of four steps. Only if it then terminates does it show which step it is at."""

    observation_space = spaces.Discrete(5)

    def __init__(self, terminates, continuous):
        self.terminates = terminates
        self.action_space = spaces.Box(2, 6, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return self.t * self.terminates, 1.0, self.terminates and self.t == 4, self.t == 4, {}


class TwoRooms(gym.Env):
    """Room 0 allows action 0, which leads to room 1 as time runs out. Room 1 allows action 1, which
    costs 1 and ends it all. Episodes start in either by turns."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)
    start = 0

    def reset(self, *, seed=None, options=None):
        self.room = self.start = 1 - self.start
        return self.room, {"action_mask": np.arange(2) == self.room}

    def step(self, action):
        assert action == self.room
        return 1, -float(self.room), self.room == 1, True, {"action_mask": np.arange(2) == 1}


class Aim(gym.Env):
    """The best action is 5, of those from 2 to 6."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(2, 6, (1,))

    def reset(self, *, seed=None, options=None):
        return [0.5], {}

    def step(self, action):
        return [0.5], -(float(action[0] - 5) ** 2), True, False, {}


class Edge(gym.Env):
    """The best action is at the bound that it shows, and one step is little of a return."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def see(self):
        self.side = self.np_random.choice([-1.0, 1.0])
        return [self.side]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.see(), {}

    def step(self, action):
        reward, self.t = float(action[0] * self.side), self.t + 1
        return self.see(), reward, False, self.t == 200, {}


class Fading(Aim):
    """Pays less with each episode, so the best policy of a run is an early one."""

    episodes = 0

    def step(self, action):
        self.episodes += 1
        return [0.5], -self.episodes, True, False, {}


class NoByte(Aim):
    observation_space = spaces.Box(0, 9, (1,), np.uint8)


class Unbounded(Aim):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class OneIsHeld(Aim):
    """The process that steps first goes no further while the file `gate` exists."""

    is_first = None

    def step(self, action):
        if OneIsHeld.is_first is None:
            try:
                os.mkdir("first")
                OneIsHeld.is_first = True
            except FileExistsError:
                OneIsHeld.is_first = False
        while OneIsHeld.is_first and Path("gate").exists():
            time.sleep(0.005)
        return super().step(action)


class CrashesOnce(Aim):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 50:
            try:
                os.mkdir("crashed")
                os._exit(9)
            except FileExistsError:
                pass
        return super().step(action)


class Stalls(Aim):
    """Takes no hundredth step while the file `gate` exists."""

    steps = 0

    def step(self, action):
        self.steps += 1
        while self.steps == 100 and Path("gate").exists():
            time.sleep(0.005)
        return super().step(action)
