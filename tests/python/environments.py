"""Small Gymnasium environments for the bridge's tests, some of them broken on purpose."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Walk(gym.Env):
    """A random walk to steer towards 0. While the file `armed` exists, step `at` has a `fault`.

    With the fault `wait` it instead goes no further than that step while the file `gate` exists.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, fault=None, at=40, delay=0, render_mode=None, gate="gate"):
        self.fault, self.at, self.delay, self.steps = fault, at, delay, 0
        self.render_mode, self.gate = render_mode, Path(gate)
        Path(f"pid-{os.getpid()}").touch()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.normal(), 0
        return np.array([self.x, 0.0]), {}

    def step(self, action):
        # Without a fault to time, it carries nothing from one episode to the next.
        self.steps += self.fault is not None
        self.t += 1
        time.sleep(self.delay)
        while self.fault == "wait" and self.steps >= self.at and self.gate.exists():
            self.gate.with_name("waiting").touch()
            time.sleep(0.005)
        self.x += 0.3 * float(action[0]) + 0.1 * self.np_random.normal()
        info = {"t": self.t, "nested": {"even": self.t % 2 == 0}}
        result = np.array([self.x, self.t]), -abs(self.x), False, self.t == 13, info
        if self.fault and self.steps >= self.at and Path("armed").exists():
            return self.misbehave(result)
        return result

    def misbehave(self, result):
        if self.fault == "raise":
            raise RuntimeError("the gearbox fell off")
        if self.fault == "segfault":
            ctypes.string_at(0)
        if self.fault == "exit":
            sys.exit(3)
        if self.fault == "hard_exit":
            os._exit(4)
        if self.fault == "hang":
            simulator = subprocess.Popen(["sleep", "600"])
            Path(f"pid-{simulator.pid}").touch()
            # Native code that keeps the interpreter's lock, and sleeps on through signals.
            while True:
                ctypes.PyDLL(None).sleep(600)
        if self.fault == "nothing":
            return None
        if self.fault == "print":
            print("chatter from the environment")
        if self.fault == "breakpoint":
            self.fault = None
            breakpoint()  # noqa: T100
        observation = {"shape": np.zeros(1), "nan": np.array([0, np.nan])}.get(
            self.fault, result[0]
        )
        return (observation, *result[1:])[: 4 if self.fault == "four" else 5]

    def render(self):
        return np.full((6, 8, 3), [10 * self.t, 0, 255], np.uint8)


class OneFaulty(Walk):
    def __init__(self, index, faulty, fault):
        super().__init__(fault if index == faulty else None)


class Unseeded(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4), "big"))


class OldReset(Walk):
    def reset(self):
        return np.zeros(2)


class StuckReset(Walk):
    def reset(self, *, seed=None, options=None):
        time.sleep(600)


class Wordy(Walk):
    observation_space = spaces.Dict({"mission": spaces.Text(5)})


class NeedsPackage(Walk):
    def __init__(self):
        import a_simulator_that_is_not_installed  # noqa: F401


class Doubled(gym.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


ACTIONS = {
    "box": spaces.Box(np.array([[0.1, -np.inf]]), np.array([[0.3, np.inf]]), dtype=np.float64),
    "integers": spaces.Box(-2, 3, (2,), np.int32),
    "discrete": spaces.Discrete(3, start=-5),
    "multi": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [0, 7]]),
    "binary": spaces.MultiBinary([2, 2]),
}


class Nested(gym.Env):
    """Shows every kind of observation, and records it flattened by Gymnasium, with each action."""

    observation_space = spaces.Dict(
        {
            "z": spaces.Box(0, 9, (2, 3), np.int16),
            "a": spaces.Tuple(
                [spaces.Discrete(3, start=2), spaces.Dict(b=spaces.MultiBinary([2, 1]))]
            ),
            "m": spaces.MultiDiscrete([2, 3], start=[-1, 4]),
            "s": spaces.Box(-1, 1, (), np.float64),
        }
    )

    def __init__(self, actions):
        self.action_space = ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        self.shown = self.observation_space.sample()
        return self.shown

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        flat = spaces.flatten(self.observation_space, self.shown)
        # The reward is a fingerprint of what was shown and done.
        reward = flat @ np.arange(1, len(flat) + 1) + 1000 * np.sum(action)
        return self.observe(), reward, self.t == 5, False, {}


class Masked(gym.Env):
    """Allows two of six actions, and raises on any other."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def observe(self):
        self.allowed = self.np_random.permutation([1, 1, 0, 0, 0, 0]).astype(np.int8)
        return np.zeros(1, np.float32), {"action_mask": self.allowed}

    def step(self, action):
        assert self.allowed[action], "a forbidden action"
        self.t += 1
        observation, info = self.observe()
        return observation, 1.0, self.t == 7, False, info


class MaskedByMethod(Masked):
    def observe(self):
        return super().observe()[0], {}

    def action_masks(self):
        return [bool(allowed) for allowed in self.allowed]


class Pixels(gym.Env):
    """Noise to look at, with the channels first or last."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, shape):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.t += 1
        return self.observation_space.sample(), float(action[0]), self.t == 4, False, {}


gym.register("Walk-v0", Walk, max_episode_steps=9)
