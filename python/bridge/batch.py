"""Steps the environments, reading and writing the memory that is shared with rlkit."""

from __future__ import annotations

import itertools
import mmap
import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from . import atari
from .generators import Generators, Search
from .hooks import Hooks, layers, methods
from .metrics import Metrics
from .problems import Problem, malformed_step
from .spaces import Actions, describe_observations, flat_size, is_bytes, writer
from .streams import Switch
from .suspects import LATE_MASK, SWAPPED, at_start, is_amount, watching_pixels
from .values import RUNNING, TERMINATED, Array, as_reward, outcome_of, reset


class Batch:
    """Every environment of one worker. Each starts a new episode as soon as its last one ends."""

    def __init__(
        self, envs: list[Any], request: dict[str, Any], memory: int, switch: Switch | None
    ) -> None:
        """Without a `switch`, they draw only from the generator that each reset seeds."""
        self.envs, self.switch = envs, switch
        self.generators: list[Generators] = []
        first, reductions = envs[0], request["info"]
        self.observation = describe_observations(first.observation_space)
        self.action = Actions(first.action_space)
        self.mask_methods = [next(iter(methods(env, "action_masks")), None) for env in envs]
        self.metrics = [Metrics(reductions) for _ in envs] if reductions else []
        self.is_atari = atari.is_atari(first)
        self.bookmarks: list[str | None] = [None] * len(envs)
        hooks = [Hooks(env, request["training"]) for env in envs]
        self.hooks = hooks if any(own.exist for own in hooks) else []
        # For copies with hooks, the order in which their episodes began.
        self.order, self.episodes = [0] * len(envs), itertools.count()
        # By kind, until rlkit has taken them.
        self.warnings = at_start(first)

        # Only a reset shows whether `info` carries a mask.
        hooks[0].before_reset(*request["run"])
        observation, info = reset(first, request["seed"])
        offers_mask = self.mask_methods[0] is not None or "action_mask" in info
        self.masked = offers_mask and bool(self.action.counts)
        self.expects_no_mask = not offers_mask and bool(self.action.counts)
        self.expects_flags = True
        self.wants_final_masks = request["final_masks"] and self.masked

        element = np.uint8 if "Image" in self.observation else np.float32
        size = flat_size(first.observation_space)
        masks = (np.uint8, (len(envs), sum(self.action.counts) * self.masked))
        self.offsets, arrays = share(
            memory,
            {
                "progress": (np.int64, (2,)),
                "run": (np.int64, (2,)),
                "seeds": (np.int64, (len(envs),)),
                "actions": (np.float32, (len(envs), self.action.width)),
                "observations": (element, (len(envs), size)),
                "finals": (element, (len(envs), size)),
                "rewards": (np.float64, (len(envs),)),
                "outcomes": (np.uint8, (len(envs),)),
                "masks": masks,
                "final_masks": masks,
                "info": (np.float64, (len(envs), len(reductions))),
            },
        )
        self.actions, self.masks, self.info = arrays["actions"], arrays["masks"], arrays["info"]
        self.finals, self.final_masks = arrays["finals"], arrays["final_masks"]
        # Single numbers go quicker through a memoryview than through NumPy.
        self.seeds, self.outcomes = arrays["seeds"].data, arrays["outcomes"].data
        self.rewards: Any = arrays["rewards"].data
        # Which environment is at work, and a count that moves with each replayed step or close.
        self.progress = arrays["progress"].data
        # The run's step, and its last.
        self.run = arrays["run"].data
        self.write = writer(first.observation_space, arrays["observations"])
        if "Image" in self.observation:
            self.write = watching_pixels(self.write, self.warnings)
        self.write_final = writer(first.observation_space, self.finals)
        self.write(0, observation)

    def take_over_generators(self, modules: dict[str, ModuleType]) -> None:
        """From now on, each copy has its own global ones, and those in `modules` are saved too."""
        if self.switch:
            self.switch.separate(len(self.envs), self.progress)
            in_modules = Search(modules, modules)
            self.generators = [Generators(env, in_modules) for env in self.envs]

    def describe(self) -> dict[str, Any]:
        start = self.action.start
        limits = [getattr(layer, "_max_episode_steps", None) for layer in layers(self.envs[0])]
        return {
            "observation": self.observation,
            "action": self.action.description,
            "action_shape": self.action.shape,
            "action_start": start.ravel().tolist() if start.any() else [],
            "action_whole": not self.action.counts and self.action.space.dtype.kind != "f",
            "masked": self.masked,
            "observes_bytes": is_bytes(self.envs[0].observation_space),
            "bookmarks": self.is_atari or self.switch is not None,
            "step_limit": min(
                (n for n in limits if type(n) is int and 0 < n < 1 << 63), default=None
            ),
            "offsets": self.offsets,
            "warnings": self.take_warnings(),
        }

    def reset(self) -> None:
        for index in range(len(self.envs)):
            self.progress[0] = index
            self.begin_episode(index, self.seeds[index])

    def take_warnings(self) -> dict[str, str]:
        taken = self.warnings.copy()
        self.warnings.clear()
        return taken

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
                try:
                    self.write_final(index, observation)
                except Exception as error:
                    if outcome != TERMINATED:
                        if isinstance(error, Problem):
                            error.hint += "; a truncated step needs its real observation"
                        raise
                    # Nothing is learnt from it, so whatever it is will do.
                    self.finals[index] = 0
                if self.wants_final_masks and outcome != TERMINATED:
                    self.write_final_mask(index, info)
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

    def render(self) -> Array | None:
        """The first environment's picture, as rows of RGB pixels."""
        self.progress[0] = 0
        try:
            picture = getattr(self.envs[0], "render", lambda: None)()
        except NotImplementedError:
            return None
        if not isinstance(picture, np.ndarray) or picture.ndim not in (2, 3):
            return None
        if picture.dtype.kind == "f" and picture.max(initial=0) <= 1:
            picture = picture * 255
        picture = np.atleast_3d(picture)
        channels = [0, 1, 2] if picture.shape[2] >= 3 else [0, 0, 0]
        return np.asarray(picture[:, :, channels], np.uint8)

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
        self.write(index, observation)
        if self.masked:
            self.write_mask(index, info)
        if self.metrics:
            self.metrics[index].totals.clear()

    def write_mask(self, index: int, info: Any) -> None:
        method = self.mask_methods[index]
        if method is not None:
            mask = method()
        else:
            mask = info.get("action_mask") if isinstance(info, Mapping) else None
        self.masks[index] = True if mask is None else self.action.flat_mask(mask)

    def write_final_mask(self, index: int, info: Any) -> None:
        """Nobody acts on it, so one that allows nothing is no fault, and counts as none."""
        try:
            self.write_mask(index, info)
        except Problem:
            self.masks[index] = True
        self.final_masks[index] = self.masks[index]


def share(
    descriptor: int, layout: dict[str, tuple[Any, tuple[int, ...]]]
) -> tuple[dict[str, int], dict[str, Array]]:
    """Sizes the shared file for these arrays, and gives each one's offset and view."""
    offsets, end = {}, 0
    for name, (dtype, shape) in layout.items():
        offsets[name] = end
        end += -(-int(np.prod(shape)) * np.dtype(dtype).itemsize // 64) * 64 + 64
    os.ftruncate(descriptor, end)
    memory = mmap.mmap(descriptor, end)
    return offsets, {
        name: np.ndarray(shape, dtype, memory, offsets[name])
        for name, (dtype, shape) in layout.items()
    }
