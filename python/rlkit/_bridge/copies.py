"""Steps copies of an environment, one after another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from . import atari
from .carried import Carried, in_modules
from .generators import Generators, Search
from .hooks import Hooks, methods
from .metrics import Metrics
from .normalizers import Normalizers
from .precision import Precision
from .problems import Problem, malformed_step
from .rows import Rows
from .scores import tap_copies
from .spaces import entry
from .streams import Switch
from .suspects import LATE_MASK, SWAPPED, is_amount
from .values import MASK, RUNNING, TERMINATED, as_reward, outcome_of, reset


class Copies(Rows):
    """Those of one process. Each starts a new episode as soon as its last one ends."""

    def __init__(
        self, envs: list[Any], request: dict[str, Any], memory: int, switch: Switch | None
    ) -> None:
        """Without a `switch`, they draw only from the generator that each reset seeds."""
        first = envs[0]
        spaces = first.observation_space, first.action_space
        super().__init__(first, spaces, request, self.count_agents())
        self.envs, self.switch = envs, switch
        self.generators: list[Generators] = []
        self.mask_methods = [next(iter(methods(env, "action_masks")), None) for env in envs]
        rows = len(envs) * self.agents
        self.metrics = [Metrics(self.reductions) for _ in range(rows) if self.reductions]
        self.is_atari = atari.is_atari(first)
        self.bookmarks: list[str | None] = [None] * len(envs)
        hooks = [Hooks(env, request["training"]) for env in envs]
        self.hooks = hooks if any(per_env.exist for per_env in hooks) else []
        self.is_saved: bool = request["training"]
        self.carried: list[Carried] = []
        normalizers = [Normalizers(env) for env in envs]
        self.normalizers = normalizers if any(per_env.exist for per_env in normalizers) else []
        self.taps = tap_copies(envs)
        self.is_scored = bool(self.taps)
        # The seed of the reset that the first copy is given below.
        self.trial_seed: int | None = None
        # The order in which their episodes began.
        self.order, self.episodes = [0] * len(envs), itertools.count()
        self.expects_flags = True

        # Only a reset shows whether `info` carries a mask. One process finds out for all.
        if request["masked"] is not None:
            self.share(request, memory, request["masked"])
            return
        hooks[0].before_reset(*request["run"])
        observation, info = reset(first, request["seed"])
        self.trial_seed = request["seed"]
        self.share(request, memory, self.offers_mask(observation, info))
        self.write_start(0, observation, info, with_mask=False)

    def share(self, request: dict[str, Any], memory: int, offers_mask: bool) -> None:
        super().share(request, memory, offers_mask)
        if self.switch:
            Precision(self.observed, self.warnings).watch(self, "write")

    def goal_rules(self) -> list[Any]:
        from .goals import rules_of

        rules = [rules_of(env) for env in self.envs]
        return rules if self.kind == "copies" and all(rules) else []

    def count_agents(self) -> int:
        return 1

    def held_places(self, index: int) -> list[int]:
        """Those of this copy's agents whose steps are held."""
        return []

    def hold_only(self, index: int, places: list[int]) -> float:
        """After a replay: the other steps have been learnt from. Gives the rewards that they had."""
        return 0.0

    def seen(self, observation: Any) -> Any:
        return observation

    def offers_mask(self, observation: Any, info: Mapping[str, Any]) -> bool:
        return self.observed.has_mask or self.mask_methods[0] is not None or MASK in info

    def take_over_generators(self, modules: dict[str, ModuleType], is_alone: bool) -> None:
        """From now on, each copy has its own global ones, and those in `modules` are saved too."""
        if self.switch:
            self.switch.separate(len(self.envs), self.progress, is_alone)
            search = Search(modules, modules)
            self.generators = [Generators(env, search) for env in self.envs]

    def carry_attributes(self, modules: dict[str, ModuleType]) -> None:
        shared = in_modules(self.first, modules)
        carried = [Carried(env, modules, shared) for env in self.envs]
        self.carried = carried if any(per_env.exist for per_env in carried) else []
        if self.carried and self.trial_seed is not None:
            self.carried[0].after_reset(self.trial_seed)

    def describe(self) -> dict[str, Any]:
        has_marks = self.is_atari or self.switch is not None or bool(self.normalizers)
        return super().describe() | {"bookmarks": has_marks}

    def inherit(self, statistics: list[str], levels: list[Any], places: list[int]) -> None:
        """For an evaluation. `levels` are of training's copies, where ours have their `places`."""
        # What an Atari game's wrappers hold between two lives is of no use without that game.
        for index, place in enumerate(places if levels and not self.is_atari else ()):
            self.progress[0] = index
            self.carry_over(index, levels[place]["carried"])
        for hooks, place in zip(self.hooks, places):
            in_turn = levels[place:] + levels[:place]
            hooks.inherit([level["hooks"] for level in in_turn if level["hooks"]])
        for normalizers in self.normalizers:
            normalizers.freeze(statistics)

    def prepare(self, index: int, mark: str | None) -> None:
        if mark and self.carried:
            self.carried[index].prepare(mark, functools.partial(self.begin_episode, index))

    def carry_over(self, index: int, mark: str | None) -> None:
        self.prepare(index, mark)
        if mark and self.carried:
            self.carried[index].go_back(mark)

    def reset(self) -> None:
        for index in range(len(self.envs)):
            self.progress[0] = index
            self.begin_episode(index, self.seeds[index])
        for tap in self.taps:
            tap.take()

    def step(self) -> dict[str, str] | None:
        """Gives the new warnings, if there are any."""
        progress, rewards, outcomes = self.progress, self.rewards, self.outcomes
        write, masked, metrics, switch = self.write, self.masked, self.metrics, self.switch
        hindsight = self.hindsight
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
            if hindsight:
                is_terminal = ended and outcome_of(result) == TERMINATED
                hindsight[index].add(observation, rewards[index], is_terminal, info)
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
                    self.write_mask(index, observation, info)
                elif self.expects_no_mask and isinstance(info, dict) and MASK in info:
                    self.expects_no_mask = False
                    self.warnings["late mask"] = LATE_MASK
        for index, tap in enumerate(self.taps):
            # After a lost life, a wrapper's reset may have let the game go on.
            self.arrays["ends"][index] = outcomes[index] != RUNNING and tap.was_reset
            self.arrays["scores"][index] = tap.take()
        return self.take_warnings() if self.warnings else None

    def repeat(self, index: int, actions: Any) -> tuple[float, bool]:
        """One step of an episode that is replayed. Gives its reward, and whether it was the last."""
        observation, reward, _, _, info = result = self.envs[index].step(actions[0])
        if outcome_of(result):
            return as_reward(reward), True
        self.write(index, observation)
        if self.masked:
            self.write_mask(index, observation, info)
        if self.metrics:
            self.metrics[index].add(info)
        if self.hindsight:
            self.hindsight[index].add(observation, as_reward(reward), False, info)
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
        self.order[index] = next(self.episodes)
        if self.carried and self.is_saved:
            self.carried[index].read()
        if self.hooks:
            self.hooks[index].before_reset(*(run or self.run))
        observation, info = reset(env, seed if seeded else None)
        if self.carried:
            self.carried[index].after_reset(seed)
        self.write_start(index, observation, info, self.masked)

    def write_start(self, index: int, observation: Any, info: Any, with_mask: bool) -> None:
        self.write(index, observation)
        if with_mask:
            self.write_mask(index, observation, info)
        if self.metrics and (not self.taps or self.taps[index].was_reset):
            self.metrics[index].totals.clear()
        if self.hindsight:
            self.hindsight[index].begin(observation)

    def write_end(self, row: int, outcome: int, observation: Any, info: Any) -> None:
        try:
            self.write_final(row, self.seen(observation))
        except Exception as error:
            if outcome != TERMINATED:
                if isinstance(error, Problem):
                    error.hint += "; a truncated step needs its real observation"
                raise
            # Nothing is learnt from it, so whatever it is will do.
            self.finals[row] = 0
            if self.hindsight:
                self.hindsight[row].relabel_nothing()
        if self.wants_final_masks and outcome != TERMINATED:
            # Nobody acts on it, so one that cannot be read counts as none.
            try:
                self.write_mask(row, observation, info)
            except Problem:
                self.masks[row] = True
            self.final_masks[row] = self.masks[row]

    def write_mask(self, row: int, observation: Any, info: Any) -> None:
        if (method := self.mask_methods[row]) is not None:
            mask = method()
        elif self.observed.has_mask:
            mask = entry(observation, MASK, "observation")
        else:
            mask = info.get(MASK) if isinstance(info, Mapping) else None
        self.masks[row] = True if mask is None else self.action.options(mask)
