"""`Cue` again, returning its results in every form that has only one meaning, and in some others."""

import itertools
from decimal import Decimal
from fractions import Fraction

import numpy as np
from as_written import Cue
from gymnasium import spaces


class OnGpu:
    """A library that rlkit does not know, whose arrays NumPy cannot read."""

    def __init__(self, values):
        self.values = np.asarray(values)

    def __array__(self, *_, **__):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def __bool__(self):
        return bool(self.values)

    def tolist(self):
        return self.values.tolist()


class CuPy(OnGpu):
    __cuda_array_interface__ = None

    def get(self):
        return self.values

    def tolist(self):
        raise AssertionError("a list takes thirty times as long as a copy")


OBSERVATIONS = [
    CuPy,
    tuple,
    lambda x: x[None, :, None],
    lambda x: [x[:1], float(x[1])],
    lambda x: x.astype(object),
    OnGpu,
    lambda x: [OnGpu(x[0]), OnGpu(x[1:])],
]
REWARDS = [
    int,
    bool,
    np.float16,
    Decimal,
    Fraction,
    OnGpu,
    lambda r: [[r]],
    lambda r: np.array([r]),
]
FLAGS = [int, np.bool_, OnGpu, lambda f: [f], lambda f: (np.array([f]),), lambda f: f or None]
LAST = [None, "done", {}, np.full(2, np.nan), np.zeros(7), [np.inf, 0]]


class Forms(Cue):
    def __init__(self):
        self.forms = [itertools.cycle(forms) for forms in (OBSERVATIONS, REWARDS, FLAGS, LAST)]

    def reset(self, **kwargs):
        return [next(self.forms[0])(super().reset(**kwargs)[0]), None]

    def step(self, action):
        (observe, pay, flag), last = map(next, self.forms[:3]), self.forms[3]
        observation, reward, terminated, truncated, _ = super().step(action)
        observation = next(last) if terminated else observe(observation)
        return [observation, pay(reward), flag(terminated), flag(truncated), None]


class Unclear(Cue):
    def __init__(self, fault):
        self.fault = fault

    def step(self, action):
        seen, reward, *_ = super().step(action)
        return {
            "truncated": (None, reward, False, True, {}),
            "rewards": (seen, [reward, reward], False, False, {}),
            "agents": (seen, reward, {"a": False}, False, {}),
            "doubled": (np.stack([seen, seen]), reward, False, False, {}),
        }[self.fault]


class Outside(Cue):
    observation_space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(-1, 1, (2,)))

    def see(self):
        return {"a": 0, "b": [1.00001, 40.0 * (self.t == 7)]}


class Camera(Cue):
    observation_space = spaces.Dict(eye=spaces.Box(0, 255, (36, 36, 1), np.uint8))

    def see(self):
        return {"eye": np.zeros((36, 36), np.uint8)}


class Dim(Cue):
    observation_space = spaces.Box(0, 255, (36, 36), np.uint8)

    def see(self):
        return np.full((36, 36), 0.5)


class Muddled(Cue):
    def rlkit_progess(self, step, total):
        pass

    def step(self, action):
        seen, reward, terminated, *rest = super().step(action)
        return seen, terminated, -0.3 * reward, *rest


class OldSpaces(Cue):
    observation_space = type("Box", (), {"__module__": "gym.spaces.box"})()


made = Cue()
