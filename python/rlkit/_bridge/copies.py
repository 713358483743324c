"""Steps copies of an environment, one after another."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from . import atari
from .generators import Generators, Search
from .hooks import Hooks, methods
from .metrics import Metrics
from .problems import Problem, malformed_step
from .rows import Rows
from .streams import Switch
from .suspects import LATE_MASK, SWAPPED, is_amount
from .values import RUNNING, TERMINATED, Array, as_reward, outcome_of, reset


class Copies(Rows):
    """Those of one process. Each starts a new episode as soon as its last one ends."""

    def __init__(
        self, envs: list[Any], request: dict[str, Any], memory: int, switch: Switch | None
    ) -> None:
        """Without a `switch`, they draw only from the generator that each reset seeds."""
        first, reductions = envs[0], request["info"]
        spaces = first.observation_space, first.action_space
        super().__init__(first, spaces, request, self.count_agents())
        self.envs, self.switch = envs, switch
        self.generators: list[Generators] = []
        self.mask_methods = [next(iter(methods(env, "action_masks")), None) for env in envs]
        self.metrics = [Metrics(reductions) for _ in range(len(envs) * self.agents) if reductions]
        self.is_atari = atari.is_atari(first)
        self.bookmarks: list[str | None] = [None] * len(envs)
        hooks = [Hooks(env, request["training"]) for env in envs]
        self.hooks = hooks if any(own.exist for own in hooks) else []
        # For copies with hooks, the order in which their episodes began.
        self.order, self.episodes = [0] * len(envs), itertools.count()
        self.expects_flags = True

        # Only a reset shows whether `info` carries a mask. One process finds out for all.
        if request["masked"] is not None:
            self.share(request, memory, request["masked"])
            return
        hooks[0].before_reset(*request["run"])
        observation, info = reset(first, request["seed"])
        self.share(request, memory, self.offers_mask(observation, info))
        self.write_start(0, observation, info, with_mask=False)

    def count_agents(self) -> int:
        return 1

    def offers_mask(self, observation: Any, info: Mapping[str, Any]) -> bool:
        return self.mask_methods[0] is not None or "action_mask" in info

    def take_over_generators(self, modules: dict[str, ModuleType], is_alone: bool) -> None:
        """From now on, each copy has its own global ones, and those in `modules` are saved too."""
        if self.switch:
            self.switch.separate(len(self.envs), self.progress, is_alone)
            in_modules = Search(modules, modules)
            self.generators = [Generators(env, in_modules) for env in self.envs]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"bookmarks": self.is_atari or self.switch is not None}

    def reset(self) -> None:
        for index in range(len(self.envs)):
            self.progress[0] = index
            self.begin_episode(index, self.seeds[index])

    def step(self) -> dict[str, str] | None:
        """Gives the new warnings, if there are any."""
        progress, rewards, outcomes = self.progress, self.rewards, self.outcomes
        write, masked, metrics, switch = self.write, self.masked, self.metrics, self.switch
        for index, (env, action) in enumerate(zip(self.envs, self.action.convert(self.actions))):
            progress[0] = index
            if switch is not None and switch.swaps:
                switch.enter(index)
            result = env.step(action)
            try:
                observation, reward, terminated, truncated, info = result
                ended = bool(terminated or truncated)
            except (TypeError, ValueError, RuntimeError):
                raise malformed_step(result) from None
            rewards[index] = reward if isinstance(reward, (float, int)) else as_reward(reward)
            if metrics:
                metrics[index].add(info)
            if ended and (outcome := TERMINATED if terminated is True else outcome_of(result)):
                outcomes[index] = outcome
                if terminated is not True and self.expects_flags and is_amount(terminated):
                    self.expects_flags, self.warnings["swapped"] = False, SWAPPED
                self.write_end(index, outcome, observation, info)
                if metrics:
                    self.info[index] = metrics[index].result()
                self.begin_episode(index, self.seeds[index], seeded=not self.is_atari)
            else:
                outcomes[index] = RUNNING
                write(index, observation)
                if masked:
                    self.write_mask(index, info)
                elif self.expects_no_mask and isinstance(info, dict) and "action_mask" in info:
                    self.expects_no_mask = False
                    self.warnings["late mask"] = LATE_MASK
        return self.take_warnings() if self.warnings else None

    def repeat(self, index: int, actions: Array) -> tuple[float, bool]:
        """One step of an episode that is replayed. Gives its reward, and whether it was the last."""
        observation, reward, _, _, info = result = self.envs[index].step(actions[0])
        if outcome_of(result):
            return as_reward(reward), True
        self.write(index, observation)
        if self.masked:
            self.write_mask(index, info)
        if self.metrics:
            self.metrics[index].add(info)
        return as_reward(reward), False

    def begin_episode(
        self, index: int, seed: int, seeded: bool = True, run: tuple[int, int] | None = None
    ) -> None:
        """A replay gives the step and the total of the `run` as they were."""
        env = self.envs[index]
        self.bookmarks[index] = None if seeded else atari.bookmark(env)
        if self.switch:
            self.switch.begin_episode(index, seed)
            self.generators[index].begin_episode(seed)
        if self.hooks:
            self.order[index] = next(self.episodes)
            self.hooks[index].before_reset(*(run or self.run))
        observation, info = reset(env, seed if seeded else None)
        self.write_start(index, observation, info, self.masked)

    def write_start(self, index: int, observation: Any, info: Any, with_mask: bool) -> None:
        self.write(index, observation)
        if with_mask:
            self.write_mask(index, info)
        if self.metrics:
            self.metrics[index].totals.clear()

    def write_end(self, row: int, outcome: int, observation: Any, info: Any) -> None:
        try:
            self.write_final(row, observation)
        except Exception as error:
            if outcome != TERMINATED:
                if isinstance(error, Problem):
                    error.hint += "; a truncated step needs its real observation"
                raise
            # Nothing is learnt from it, so whatever it is will do.
            self.finals[row] = 0
        if self.wants_final_masks and outcome != TERMINATED:
            # Nobody acts on it, so a mask that allows nothing is no fault, and counts as none.
            try:
                self.write_mask(row, info)
            except Problem:
                self.masks[row] = True
            self.final_masks[row] = self.masks[row]

    def write_mask(self, row: int, info: Any) -> None:
        method = self.mask_methods[row]
        if method is not None:
            mask = method()
        else:
            mask = info.get("action_mask") if isinstance(info, Mapping) else None
        self.masks[row] = True if mask is None else self.action.flat_mask(mask)
