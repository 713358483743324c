"""Environments with many agents, in PettingZoo's parallel API."""

import numpy as np
from batched import Fork
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

ELSEWHERE = 2


class Visit(ParallelEnv):
    """The host stays for six steps and earns nothing. After the first, the guest plays `Fork` and
    leaves. The ghost never comes. Steps that are counted wrongly for the guest spoil the garden."""

    def __init__(self, cash=3):
        self.possible_agents, self.metadata = ["ghost", "guest", "host"], {}
        self.fork, self.steps = Fork(cash), 0

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.t, self.seed = ["host"], 0, seed
        return {"host": ELSEWHERE}, {"host": {}}

    def step(self, actions):
        assert list(actions) == self.agents
        self.t, self.steps = self.t + 1, self.steps + len(actions)
        results = {"host": (ELSEWHERE, 0.0, self.t == 6, False, {"t": self.t})}
        if self.t == 1:
            results["guest"] = (self.fork.reset(seed=self.seed)[0], 0.0, False, False, {})
        elif "guest" in actions:
            results["guest"] = self.fork.step(actions["guest"])
        self.agents = [agent for agent, result in results.items() if not (result[2] or result[3])]
        return tuple(
            {agent: result[part] for agent, result in results.items()} for part in range(5)
        )

    def close(self):
        with open("counted", "a") as file:
            print(self.steps, file=file)


class Solitaire(Fork, AECEnv):
    """As people adapt a game of turns for Stable-Baselines3: it is one environment."""

    possible_agents = ("first", "second")


class Relay(ParallelEnv):
    """Runner n takes n + 1 steps, each of which pays n + 1, and may do two of six things at each.

    The masks are in the `observation` or in the `info`. A `sloppy` one never shortens `agents`.
    """

    def __init__(self, masks="info", sloppy=False, fault=None, render_mode=None):
        self.possible_agents, self.metadata = [0, 1, 2], {}
        self.masks, self.sloppy, self.fault = masks, sloppy, fault

    def observation_space(self, agent):
        seen = spaces.Box(0, 1, (2 + (self.fault == "wider" and agent == 2),))
        whole = spaces.Dict(observation=seen, action_mask=spaces.MultiBinary(6))
        return whole if self.masks == "observation" else seen

    def action_space(self, agent):
        return spaces.Discrete(6 + (self.fault == "abler" and agent == 1))

    def observe(self, agents):
        self.allowed = {n: self.random.permutation(np.int8([1, 1, 0, 0, 0, 0])) for n in agents}
        seen = {n: self.random.random(2, np.float32) for n in agents}
        infos = {n: {"runner": n} for n in agents}
        for n, mask in self.allowed.items():
            if self.masks == "observation":
                seen[n] = {"observation": seen[n], "action_mask": mask}
            else:
                infos[n]["action_mask"] = mask
        return seen, infos

    def reset(self, seed=None, options=None):
        self.agents, self.t, self.random = [0, 1, 2], 0, np.random.default_rng(seed)
        return self.observe(self.agents)

    def step(self, actions):
        running = [n for n in self.agents if n >= self.t]
        assert all(self.allowed[n][actions[n]] for n in running), "a forbidden action"
        self.t += 1
        seen, infos = self.observe(running)
        if not self.sloppy:
            self.agents = [n for n in running if n >= self.t] + [7] * (self.fault == "stranger")
        if self.fault in ("nan", "short"):
            seen[2] = np.float32([0, np.nan] if self.fault == "nan" else [0, 0, 0])
        rewards, ended = {n: n + 1 for n in running}, {n: n < self.t for n in running}
        return seen, rewards, ended, dict.fromkeys(running, False), infos

    def render(self):
        return np.full((6, 8, 3), [10 * self.t, 0, 255], np.uint8)


class Turns(ParallelEnv):
    """Two take turns, three each. At its first, each sees a bit, and its later ones show nothing.

    Naming the bit at the last turn pays 1, but only when the game is over. Whoever takes the cash at
    the first turn gets 0.3 and is out, and then a fine of 1 follows when the game is over.
    """

    CASH = 2

    def __init__(self, stay=False):
        """Those that `stay` are in `agents` while they wait."""
        self.possible_agents, self.metadata, self.stay = [0, 1], {}, stay

    def observation_space(self, agent):
        return spaces.Box(-1, 3, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def see(self, agent):
        return np.float32([self.bits[agent] * 2 - 1 if self.t < 2 else 0, self.t // 2])

    def reset(self, seed=None, options=None):
        self.bits, self.t = np.random.default_rng(seed).integers(2, size=2), 0
        self.agents, self.owed = [0, 1] if self.stay else [0], {}
        return {0: self.see(0)}, {0: {}}

    def step(self, actions):
        mover = self.t % 2
        action = actions[mover]
        rewards, out = {}, {}
        if self.t < 2 and action == self.CASH:
            rewards[mover], out[mover], self.owed[mover] = 0.3, True, -1.0
        elif self.t >= 4:
            self.owed[mover] = float(action == self.bits[mover])
        self.t += 1
        while self.t < 6 and self.t % 2 in self.owed:
            self.t += 1
        self.agents = [self.t % 2] if self.t < 6 else []
        if not self.agents:
            rewards = {agent: rewards.get(agent, 0) + owed for agent, owed in self.owed.items()}
            out = dict.fromkeys(self.owed, True)
        seen = {agent: self.see(agent) for agent in self.agents}
        if self.stay and seen:
            self.agents = [agent for agent in (0, 1) if agent not in self.owed]
        return seen, rewards, out, {}, {}
