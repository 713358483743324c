"""Environments that are told a goal."""

import functools

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorEnv,
    VectorRewardWrapper,
)


class Switches(gym.Env):
    """Turn every switch on, one at each step. It does not say which goals end an episode."""

    def __init__(self, count=10, paid=(-1.0, 0.0)):
        """`paid` is for a miss, and for the goal."""
        self.count, self.paid = count, paid
        self.action_space = spaces.Discrete(count)
        self.observation_space = spaces.Dict(
            achieved_goal=spaces.MultiBinary(count), desired_goal=spaces.MultiBinary(count)
        )
        self.on, self.wanted = np.zeros(count, np.int8), np.ones(count, np.int8)

    def see(self):
        # The same array at every step.
        return {"achieved_goal": self.on, "desired_goal": self.wanted}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.where((achieved_goal == desired_goal).all(axis=-1), self.paid[1], self.paid[0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.on[:] = 0, self.np_random.integers(2, size=self.count)
        return self.see(), {}

    def step(self, action):
        self.t += 1
        self.on[action] ^= 1
        is_done = bool(self.on.all())
        info = {"is_success": is_done, "t": self.t}
        return self.see(), self.paid[is_done], is_done, self.t == self.count, info


class OneAtATime(Switches):
    """For a batch it gives a single number."""

    def compute_reward(self, achieved_goal, desired_goal):
        return self.paid[np.array_equal(achieved_goal, desired_goal)]


class WrongAxis(Switches):
    """For a batch it gives a number for each switch."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.where((achieved_goal == desired_goal).all(axis=0), self.paid[1], self.paid[0])


class OnlyBatches(Switches):
    def compute_reward(self, achieved_goal, desired_goal, info):
        assert len(info) == len(achieved_goal) > 1 and all("t" in one for one in info)
        return super().compute_reward(achieved_goal, desired_goal, info)


class Remembers(Switches):
    """A call from elsewhere would change what its next step pays."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        self.t += 100
        return super().compute_reward(achieved_goal, desired_goal, info)


class LeftAbstract(Switches):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class Broken(Switches):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["distance"]


class NoFunction(Switches):
    compute_reward = None


class Misnamed(Switches):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(at=spaces.MultiBinary(10), to=spaces.MultiBinary(10))

    def see(self):
        return {"at": self.on, "to": self.wanted}


class NoGoals(Misnamed):
    def compute_reward(self):
        return 0.0


class Blind(Switches):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, self.wanted, info)


class Unlike(Switches):
    def __init__(self):
        super().__init__()
        self.observation_space["desired_goal"] = spaces.MultiBinary(3)
        self.wanted = self.wanted[:3]


class Scaled(gym.RewardWrapper):
    def reward(self, reward):
        return 1024 * reward


class ScaledBatch(VectorRewardWrapper):
    def rewards(self, rewards):
        return 1024 * rewards


def batch(num_envs, mode="NextStep", remote=False, last_is_plain=False):
    kinds = [Switches] * (num_envs - 1) + [NoFunction if last_is_plain else Switches]
    makers = [functools.partial(kind, 8) for kind in kinds]
    return (AsyncVectorEnv if remote else SyncVectorEnv)(makers, autoreset_mode=AutoresetMode(mode))


class Corridor(gym.Env):
    """Four steps to the right, whatever is done. The observation is where it is, and the goal.

    The real goal is behind it, unless it is told another. Then it ends there, or goes on.
    """

    action_space = spaces.Discrete(1)

    def __init__(self, goal=0, stops=False, cost=0.0, pictures=False):
        self.goal, self.stops, self.cost, self.pictures = goal, stops, cost, pictures
        place = spaces.Box(0, 255, (36, 36, 1), np.uint8) if pictures else spaces.Discrete(5)
        self.observation_space = spaces.Dict(
            achieved_goal=place, desired_goal=place, observation=spaces.Discrete(5)
        )

    def show(self, place):
        return np.full((36, 36, 1), 60 * place, np.uint8) if self.pictures else place

    def see(self):
        goals = {"achieved_goal": self.show(self.at), "desired_goal": self.show(self.goal)}
        return goals | {"observation": self.at}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(np.array_equal(achieved_goal, desired_goal))

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return self.see(), {}

    def step(self, action):
        self.at += 1
        is_there = self.at == self.goal
        is_over = self.at == 4 or is_there and self.stops
        return self.see(), is_there - self.cost, is_over, False, {"success": is_there}


class ToldCorridor(Corridor):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.stops and np.array_equal(achieved_goal, desired_goal)


class Point(gym.Env):
    """Move to within 0.05 of a place in a square, and stay there."""

    action_space = spaces.Box(-1, 1, (2,), np.float32)
    observation_space = spaces.Dict(achieved_goal=action_space, desired_goal=action_space)

    def see(self):
        return {"achieved_goal": self.at, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.05).astype(float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, (self.at, self.goal) = 0, self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        return self.see(), {}

    def step(self, action):
        self.t, self.at = self.t + 1, np.clip(self.at + 0.2 * action, -1, 1)
        reward = self.compute_reward(self.at, self.goal, {})
        return self.see(), reward, False, self.t == 20, {"is_success": reward == 0}


class Points(VectorEnv):
    """The same as a batch that saves its own state."""

    single_action_space, single_observation_space = Point.action_space, Point.observation_space
    see, compute_reward = Point.see, Point.compute_reward

    def __init__(self, num_envs):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.SAME_STEP}

    def begin(self):
        places = self.np_random.uniform(-1, 1, (2, self.num_envs, 2)).astype(np.float32)
        self.t, (self.at, self.goal) = 0, places

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin()
        return self.see(), {}

    def step(self, actions):
        self.t, self.at = self.t + 1, np.clip(self.at + 0.2 * actions, -1, 1)
        rewards, over = self.compute_reward(self.at, self.goal, {}), self.t == 20
        info = {"is_success": rewards == 0, "final_obs": self.see()}
        if over:
            self.begin()
        return (
            self.see(),
            rewards,
            np.zeros(self.num_envs, bool),
            np.full(self.num_envs, over),
            info,
        )

    def rlkit_save(self):
        return self.t, self.at, self.goal

    def rlkit_restore(self, state):
        self.t, self.at, self.goal = state
