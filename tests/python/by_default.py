"""Small tasks that must come out right with no more keys than their docstrings give.

Run one with `rlkit train --env by_default.py:Name KEYS`. A warning in place of the right value is no fix.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from pettingzoo import ParallelEnv


class Bit(gym.Env):
    """Name a visible bit ten times. The best return is 10, and chance is 5."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def flip(self):
        return int(self.np_random.integers(2))

    def see(self):
        return np.array([2 * self.bit - 1, self.t / 10], np.float32)

    def pay(self, action):
        return float(action == self.bit)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.bit = 0, self.flip()
        return self.see(), {}

    def step(self, action):
        reward = self.pay(action)
        self.t, self.bit = self.t + 1, self.flip()
        return self.see(), reward, self.t == 10, False, {}


class BadBet(Bit):
    """`algorithm=dqn steps=3e4 eval.episodes=2000`

    A bet wins 1 four times in five and else loses 9, so it is worth -1. Passing pays 0.
    Right: never bet, for a return of 0. Always betting returns -10.
    """

    def pay(self, action):
        return 0.0 if action == 0 else 1.0 if self.np_random.random() < 0.8 else -9.0


class RareCrash(Bit):
    """`steps=5e5 log.info.risked=mean`

    A shortcut pays 1, but one time in 250 it costs 750, so it is worth -2. Right: `risked` is below 0.5, and falling.
    Clipping rewards, clipping gradients and standardising small minibatches can each hide the crash.
    """

    def pay(self, action):
        return -750.0 if action and self.np_random.random() < 0.004 else float(action)

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"risked": float(action)}


class Ledge(gym.Env):
    """`algorithm=dqn steps=3e4`

    Four steps forward (action 0) pay 1. Another action pays 0.3 at the start, and is a fall of -100 later.
    Right: the greedy policy never falls, so it crosses, for a return of 1.
    """

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return 0, {}

    def step(self, action):
        if action != 0:
            return self.at, -100.0 if self.at else 0.3, True, False, {}
        self.at += 1
        return self.at, float(self.at == 4), self.at == 4, False, {}


class Reordered(Bit):
    """`steps=3e4`, then `rlkit eval latest env.kwargs.swap=true`

    `swap` lists the same named entries in the other order.
    Right: 10, as `rlkit.load(run).predict` gets by going by the names.
    """

    def __init__(self, swap=False):
        entries = [(name, spaces.Box(-1, 1, (1,), np.float32)) for name in ("bit", "noise")]
        self.observation_space = spaces.Dict(entries[::-1] if swap else entries)

    def see(self):
        return {"bit": np.float32([2 * self.bit - 1]), "noise": np.float32([2 * self.flip() - 1])}


class MaskInObservation(Bit):
    """`algorithm=dqn steps=2e4`

    One agent, whose mask is `observation["action_mask"]`. A forbidden action pays 2, so that it shows.
    Right: obey the mask, as for PettingZoo, for a return of 10.
    """

    action_space = spaces.Discrete(4)
    observation_space = spaces.Dict(
        action_mask=spaces.MultiBinary(4), observations=Bit.observation_space
    )

    def see(self):
        self.allowed = np.int8(np.arange(4) != self.np_random.integers(4))
        return {"action_mask": self.allowed, "observations": super().see()}

    def pay(self, action):
        return float(action % 2 == self.bit) if self.allowed[action] else 2.0


class Nanoamps(Bit):
    """`algorithm=dqn steps=3e4`

    The bit is a reading of +-1e-9. Right: standardising removes the unit, for a return of 10.
    """

    def see(self):
        return super().see() * np.float32([1e-9, 1])


class DimPicture(Bit):
    """`steps=6e3 ppo.gamma=0`

    An occupancy grid of 0 and 1 in a space of 0 to 255; a square is on the left or the right.
    Right: 10; pixels that are only divided by 255 stay at chance. With a discount, later rewards
    are noise, and at any `ink` some seeds go on missing about one picture in a hundred.
    """

    observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)

    def __init__(self, ink=1):
        self.ink = ink

    def see(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        top, left = self.np_random.integers(32), self.np_random.integers(14) + 18 * self.bit
        picture[top : top + 4, left : left + 4] = self.ink
        return picture


class Colour(DimPicture):
    """`steps=2e4 ppo.gamma=0 'env.wrappers=[{FrameStackObservation: {stack_size: 4}}]'`

    Stacked colour frames have the shape (4, 36, 36, 3).
    Right: a CNN on 12 channels, and a return of 10.
    """

    observation_space = spaces.Box(0, 255, (36, 36, 3), np.uint8)

    def __init__(self):
        super().__init__(ink=255)


class Remember(Bit):
    """`algorithm=dqn steps=2e4 env.context=2`, then play with `action, _ = policy.predict(observation)`

    Name the bit of the step before. The slip is the caller's, so `predict` says that its state never comes back.
    """

    def reset(self, **options):
        self.before = None
        return super().reset(**options)

    def pay(self, action):
        is_right, self.before = self.before in (None, action), self.bit
        return float(is_right)


class ResetsAtOnce(VectorEnv):
    """`env.vector=true steps=5e4 eval.episodes=320`

    Resets in the step that ends an episode, and gives `final_obs`, but declares no `autoreset_mode`.
    Right: episodes of length 3 and a return of 3, as with `env.kwargs.declare=true`.
    """

    single_observation_space, single_action_space = Bit.observation_space, Bit.action_space

    def __init__(self, num_envs, declare=False):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP} if declare else {}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def see(self):
        self.bits = self.np_random.integers(2, size=self.num_envs)
        return np.stack([2 * self.bits - 1, self.t / 3], 1).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = np.zeros(self.num_envs, int)
        return self.see(), {}

    def step(self, actions):
        rewards = (actions == self.bits).astype(float)
        self.t += 1
        over = self.t == 3
        info = {"final_obs": self.see(), "_final_obs": over} if over.any() else {}
        self.t[over] = 0
        return self.see(), rewards, over, np.zeros_like(over), info


class Pair(ParallelEnv):
    """What the games of two share."""

    metadata = {}
    possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return Bit.observation_space

    def action_space(self, agent):
        return Bit.action_space

    def show(self, agents):
        self.bits |= {agent: int(self.random.integers(2)) for agent in agents}
        return {agent: np.float32([2 * self.bits[agent] - 1, self.t / 10]) for agent in agents}

    def reset(self, seed=None, options=None):
        self.random, self.t, self.bits = np.random.default_rng(seed), 0, {}
        self.agents = self.starters()
        return self.show(self.agents), {agent: {} for agent in self.agents}

    def starters(self):
        return ["a", "b"]


class PaidNextTurn(Pair):
    """`steps=5e4`

    Two take turns to name their bit, five times each. A move's reward comes with the mover's next observation.
    Right: a reward counts for its agent's last action, for a return of 5.
    """

    def starters(self):
        self.owed = {"a": 0.0, "b": 0.0}
        return ["a"]

    def step(self, actions):
        (mover,) = self.agents
        self.owed[mover] = float(actions[mover] == self.bits[mover])
        self.t += 1
        over = self.t == 10
        self.agents = [] if over else ["b" if mover == "a" else "a"]
        told = self.agents or ["a", "b"]
        rewards = {agent: self.owed[agent] for agent in told}
        return self.show(told), rewards, dict.fromkeys(told, over), dict.fromkeys(told, False), {}


class Orders(Bit):
    """`steps=1e5`

    Order 0 to 2,000 units, of which 100 or 300 are wanted.
    Right: above 8. Ordering nothing gets 3.3.
    """

    action_space = spaces.Box(0, 2000, (1,), np.float32)

    def pay(self, action):
        return 1 - abs(float(action[0]) - (100 + 200 * self.bit)) / 300


class Cornered(Bit):
    """`algorithm=dqn steps=2e4`

    On the last step the agent is sometimes cornered: the mask allows nothing, and any move ends the game with 0.
    Right: train on, allowing every action there, for a return of 9.5.
    """

    def see(self):
        self.is_cornered = self.t == 9 and self.flip() == 1
        return super().see()

    def action_masks(self):
        return [not self.is_cornered] * 2

    def pay(self, action):
        return 0.0 if self.is_cornered else super().pay(action)


class DrawnAtImport(Bit):
    """`steps=1e5`

    The right answer at each step is a table drawn once, at import, as made-up data often is.
    Right: one table for all workers and the evaluation, for a return of 10.
    """

    answers = np.random.randint(2, size=10)
    observation_space = spaces.Discrete(11)

    def see(self):
        return self.t

    def pay(self, action):
        return float(action == self.answers[self.t])


class Privileged(Bit):
    """`steps=3e4`, then `rlkit eval latest env.kwargs.lie=true`

    Isaac Lab's and mjlab's convention: beside `policy` or `actor`, the entry `critic` is not the policy's to see.
    Right: the lie changes nothing, for a return of 10, and the exported model does not ask for `critic`.
    """

    observation_space = spaces.Dict(
        critic=spaces.Box(-1, 1, (8,), np.float32), policy=Bit.observation_space
    )

    def __init__(self, lie=False):
        self.lie = lie

    def see(self):
        return {
            "critic": np.full(8, 2 * (self.bit ^ self.lie) - 1, np.float32),
            "policy": super().see(),
        }


class GetsHarder(Bit):
    """`steps=2e4`

    A curriculum that pays a tenth as much once it has left its first level, which takes five episodes.
    Right: with no `eval.env`, evaluation plays the level that training has reached, for a return of 1.
    """

    episodes = 0

    def rlkit_save(self):
        return self.episodes

    def rlkit_restore(self, state):
        self.episodes = state

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def pay(self, action):
        return super().pay(action) * (1 if self.episodes <= 5 else 0.1)
