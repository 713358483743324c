"""The task's own return, where what is learnt from is clipped, normalised or cut into lives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import atari
from .arguments import gymnasium_names, is_stock
from .columns import column
from .hooks import inner_copies, layers
from .suspects import is_envpool
from .values import Array, as_reward

# These never return the task's own rewards, or they mark the place where those are counted.
AROUND_THE_TASK = {"NormalizeReward", "RecordEpisodeStatistics"}
MONITOR = "stable_baselines3.common.monitor"
CHANGE_REWARDS = {"RewardWrapper", "VectorRewardWrapper"}
KEEP_REWARDS = {
    f"{kind}{part}Wrapper" for kind in ("", "Vector") for part in ("Observation", "Action")
}


def task_of(env: Any) -> Any:
    """The layer whose rewards are reported, or None for the outermost.

    Any other wrapper that changes rewards is part of the task, with all that lies inside it.
    """
    found = layers(env)
    if atari.is_atari(env):
        return found[-1]
    depth = 0
    for index, layer in enumerate(found[:-1]):
        if AROUND_THE_TASK & gymnasium_names(layer) or type(layer).__module__ == MONITOR:
            depth = index + 1
    for index, layer in enumerate(found[depth:-1], depth):
        names = gymnasium_names(layer)
        if "ClipReward" in names:
            depth = index + 1
        elif not KEEP_REWARDS & names and (CHANGE_REWARDS & names or not is_stock(type(layer))):
            break
    return found[depth] if depth else None


class Tap:
    """Listens to the steps and resets of one layer of one environment."""

    def __init__(self, layer: Any) -> None:
        self.total, self.was_reset, self.has_lives = 0.0, False, True
        self.plain_step, self.plain_reset = layer.step, layer.reset
        layer.step, layer.reset = self.step, self.reset

    def step(self, action: Any) -> Any:
        result = self.plain_step(action)
        # Any other result is refused further out.
        if isinstance(result, (tuple, list)) and len(result) == 5:
            _, reward, terminated, truncated, info = result
            self.total += as_reward(reward)
            lives = info.get("lives") if isinstance(info, Mapping) else None
            self.has_lives &= type(lives) is int and lives > 0 and not (terminated or truncated)
        return result

    def reset(self, **options: Any) -> Any:
        self.was_reset = True
        return self.plain_reset(**options)

    def take(self) -> float:
        """The rewards since the last call, from which the two flags count too."""
        total, self.total, self.was_reset, self.has_lives = self.total, 0.0, False, True
        return total


def tap_copies(envs: list[Any]) -> list[Tap]:
    """One for each, or none if they report what they return."""
    tasks = [task_of(env) for env in envs]
    if all(task is None for task in tasks):
        return []
    for env in envs:
        atari.go_on_after_lives(env)
    return [Tap(env if task is None else task) for env, task in zip(envs, tasks)]


class BatchTap:
    """Listens to the steps of one layer of a batch."""

    # Whether asking it takes as long as a step does.
    is_dear = False

    def __init__(self, layer: Any, count: int) -> None:
        self.count, self.totals = count, np.zeros(count)
        self.plain_step, layer.step = layer.step, self.step

    def step(self, actions: Any) -> Any:
        result = self.plain_step(actions)
        is_whole = isinstance(result, (tuple, list)) and len(result) == 5
        return self.hear(*result) if is_whole else result

    def hear(self, observation: Any, rewards: Any, *rest: Any) -> Any:
        self.totals += column(rewards, self.count, "reward")
        return observation, rewards, *rest

    def take(self, rows: Array) -> Array:
        """The rewards since the last call. Only `rows` have taken a step."""
        totals, self.totals = self.totals, np.zeros(self.count)
        return np.where(rows, totals, 0.0)

    def going_on(self) -> Array:
        """The games that are not over, even if the last step was called terminal."""
        return np.zeros(self.count, bool)

    def lost_lives(self) -> Array:
        """The rows whose last step is terminal for learning alone, though the batch did not say."""
        return np.zeros(self.count, bool)


class AleTap(BatchTap):
    """Does what ALE's batch was asked to, since that would hide the score or restart the game."""

    def __init__(self, game: Any, count: int) -> None:
        super().__init__(game, count)
        self.clips, self.counts_lives = getattr(game, atari.ASKED)
        self.lives = self.before = np.zeros(count, int)

    def hear(self, observation: Any, rewards: Any, *rest: Any) -> Any:
        super().hear(observation, rewards, *rest)
        self.before, self.lives = self.lives, rest[-1]["lives"].copy()
        return observation, rewards.clip(-1, 1) if self.clips else rewards, *rest

    def lost_lives(self) -> Array:
        lost: Array = (self.lives < self.before) & (self.lives > 0) & self.counts_lives
        return lost


class EnvPoolTap(BatchTap):
    """Its Atari games have the score and the true end in `info`."""

    def hear(self, observation: Any, rewards: Any, *rest: Any) -> Any:
        self.totals += rest[-1]["reward"]
        self.are_over = rest[-1]["terminated"] != 0
        return observation, rewards, *rest

    def going_on(self) -> Array:
        going_on: Array = ~self.are_over
        return going_on


class CopiesTap(BatchTap):
    """For a batch that steps copies in this process, each in wrappers of its own."""

    def __init__(self, taps: list[Tap]) -> None:
        self.count, self.taps = len(taps), taps

    def take(self, rows: Array) -> Array:
        return np.array([tap.take() if row else 0.0 for tap, row in zip(self.taps, rows)])

    def going_on(self) -> Array:
        return np.array([tap.has_lives for tap in self.taps])


def tap_batch(env: Any, count: int) -> BatchTap | None:
    """None if it reports what it returns."""
    inner = layers(env)[-1]
    if hasattr(inner, atari.ASKED):
        return AleTap(inner, count)
    if is_envpool(env) and {"reward_clip", "episodic_life"} <= inner.config.keys():
        return EnvPoolTap(inner, count)
    if taps := tap_copies(inner_copies(env)):
        return CopiesTap(taps)
    task = task_of(env)
    return None if task is None else BatchTap(task, count)
