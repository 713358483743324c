"""Environments that are batches: Gymnasium's own around small tasks, and imitations of others."""

import os
from pathlib import Path

import environments
import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.vector.utils import batch_space

GATE, GARDEN = 0, 1


class Fork(gym.Env):
    """At the gate, action 0 ends it all for `cash`, and action 1 leads to the garden for nothing.

    The garden pays 1 a step for ever, but time runs out at once. With a discount of 0.8 the way
    there is worth 4. It seems worth 0.8 if truncation is taken for termination, 2.7 if the next
    episode's start is valued instead, and 2.3 if the step that resets counts as a sample.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, cash):
        self.cash = cash

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = GARDEN if self.np_random.random() < 0.2 else GATE
        return self.place, {}

    def step(self, action):
        if self.place == GARDEN:
            return GARDEN, 1.0, False, True, {}
        self.place = GARDEN if action else GATE
        return self.place, 0.0 if action else self.cash, not action, False, {}


class Counted(gym.Wrapper):
    """Adds the steps that it has taken to the file `counted`."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return self.env.step(action)

    def close(self):
        with open("counted", "a") as file:
            print(self.steps, file=file)


class Clock(gym.Env):
    """Has no chance in it. Its episodes last from two steps to five, as the actions have it."""

    observation_space = spaces.Dict(
        t=spaces.Discrete(6), last=spaces.Tuple([spaces.Box(-9, 9, (2, 1)), spaces.MultiBinary(2)])
    )
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(0), {"action_mask": self.mask(), "t": -100}

    def mask(self):
        return np.int8(np.arange(4) != self.t % 4)

    def observe(self, action):
        return {"t": self.t, "last": (np.float32([[action], [self.t]]), np.int8([action % 2, 1]))}

    def step(self, action):
        assert self.mask()[action], "a forbidden action"
        self.t += 1
        info = {"action_mask": self.mask(), "t": self.t, "costs": {"fuel": 0.5 * self.t}}
        info |= {"even": 1.0} if self.t % 2 == 0 else {}
        return self.observe(action), float(action), self.t > 1 and action == 3, self.t == 5, info


def of(num_envs, name, mode, forked=False, counted=False, listed=False, **kwargs):
    """One of Gymnasium's batches, of a class from here or from environments.py."""
    kind = globals().get(name) or getattr(environments, name)
    make = (lambda: Counted(kind(**kwargs))) if counted else lambda: kind(**kwargs)
    batch = (AsyncVectorEnv if forked else SyncVectorEnv)([make] * num_envs, autoreset_mode=mode)
    return gym.wrappers.vector.DictInfoToList(batch) if listed else batch


class Lab(gym.Env):
    """`Fork` in the manner of Isaac Lab: no VectorEnv, a reset in the same step, and a Dict."""

    def __init__(self, num_envs=8, cash=3, library="numpy", single=True, final=True, batched=True):
        self.num_envs, self.cash, self.final = num_envs, cash, final
        self.metadata = {} if final else {"autoreset_mode": "SameStep"}
        self.arrays = __import__(library, fromlist=["asarray"])
        per_env = spaces.Dict(policy=spaces.Box(0, 1, (1,))), spaces.Discrete(2)
        whole = [batch_space(space, num_envs) for space in per_env] if batched else per_env
        self.observation_space, self.action_space = whole
        if single:
            self.single_observation_space, self.single_action_space = per_env

    def observe(self):
        return {"policy": self.arrays.asarray(np.float32(self.place)[:, None])}

    def starts(self):
        return np.int64(self.np_random.random(self.num_envs) < 0.2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.starts()
        return self.observe(), {}

    def step(self, actions):
        assert type(actions) is type(self.observe()["policy"]), type(actions)
        truncated = self.place == GARDEN
        terminated = ~truncated & (np.asarray(actions) == 0)
        self.place = np.full(self.num_envs, GARDEN)
        info = {"final_obs": self.observe()} if self.final else {}
        self.place = np.where(truncated | terminated, self.starts(), self.place)
        results = truncated + np.float32(self.cash) * terminated, terminated, truncated
        return self.observe(), *map(self.arrays.asarray, results), info


class Drift(gym.vector.VectorEnv):
    """Walks of uneven length that draw from three generators, and grow noisier as the run goes on."""

    single_observation_space = spaces.Box(-np.inf, np.inf, (1,))
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs, mode="NextStep", fault=None):
        self.num_envs, self.metadata, self.fault = num_envs, {"autoreset_mode": mode}, fault
        self.kept = np.random.default_rng()

    def rlkit_progress(self, step, total):
        self.noise = 0.1 + step / 1000
        Path("told").write_text(str(step))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if options is None:
            self.x, self.over = np.zeros(self.num_envs), np.ones(self.num_envs, bool)
        self.begin()
        return self.x[:, None], {}

    def begin(self):
        self.x = np.where(self.over, self.np_random.normal(size=self.num_envs), self.x)
        self.over = np.zeros(self.num_envs, bool)

    def step(self, actions):
        was_over, count = self.over, self.num_envs
        self.x = self.x + actions - 0.5 + self.noise * np.random.normal(size=count)
        self.begin()
        self.over = truncated = ~was_over & (self.kept.random(count) < 0.2)
        rewards = np.where(was_over, np.nan, -abs(self.x))
        if self.metadata["autoreset_mode"] == "SameStep":
            self.begin()
        if self.fault == "exit":
            os._exit(4)
        seen = self.x[: count - (self.fault == "short"), None].copy()
        seen[-1] = np.nan if self.fault == "nan" else seen[-1]
        return seen, rewards, np.zeros(count, bool), truncated, {"x": self.x}


class SavedDrift(Drift):
    def rlkit_save(self):
        return {"x": self.x, "over": self.over}

    def rlkit_restore(self, state):
        self.x, self.over = state["x"], state["over"]


class DriftOnGpu(SavedDrift):
    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.draw = __import__("noisy").draw_on_gpu
        self.draw()

    def step(self, actions):
        return super().step(actions + self.draw())


class Silent(gym.vector.VectorEnv):
    """Episodes of 3 steps and more, which pay 100 at the first and 1 at each other. It has no mode.

    With `final`, the last observations are under that key. `listed` makes a list of its infos, as
    SuperSuit does, which is empty while there is nothing to say.
    """

    single_observation_space = spaces.Box(0, 99, (1,))
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs, waits=False, final=None, listed=False):
        self.num_envs, self.waits, self.final, self.listed = num_envs, waits, final, listed
        self.lengths = 3 + np.arange(num_envs)

    def reset(self, *, seed=None, options=None):
        self.t = np.zeros(self.num_envs, int)
        return self.t[:, None], [] if self.listed else {}

    def step(self, actions):
        self.t = np.where(self.t == self.lengths, 0, self.t + 1)
        rewards, over = np.where(self.t == 1, 100, np.sign(self.t)), self.t == self.lengths
        info = {self.final: self.t[:, None].copy(), f"_{self.final}": over} if self.final else {}
        if self.listed:
            each = [{self.final: [t]} if has and self.final else {} for t, has in zip(self.t, over)]
            info = each if any(each) else []
        if not self.waits:
            self.t[over] = 0
        return self.t[:, None], rewards, np.zeros_like(over), over, info


class Levelled(gym.vector.VectorEnv):
    """Pays its level, of which each environment has one that rises to 5, in episodes of one step."""

    single_observation_space, single_action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, num_envs):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": "SameStep"}
        self.levels = np.zeros(num_envs)

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.num_envs, int), {}

    def step(self, actions):
        self.levels = np.minimum(self.levels + 1, 5)
        over = np.ones(self.num_envs, bool)
        return self.reset()[0], self.levels, over, ~over, {}


class SavedLevelled(Levelled):
    def rlkit_save(self):
        return self.levels

    def rlkit_restore(self, levels):
        self.levels[:] = levels


def fixed(num_envs):
    return Drift(3)


def unseeded_pool(num_envs):
    import envpool

    pool = envpool.make_gymnasium("CartPole-v1", num_envs=num_envs)
    with open("starts", "a") as file:
        file.write("".join(f"{start}\n" for start in pool.reset()[0].tolist()))
    return pool


gym.register("Lab-v0", Lab, kwargs={"cash": 2})
gym.register("Drift-v0", vector_entry_point=Drift)
