"""Steps the environments, reading and writing the memory that is shared with rlkit."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from . import atari
from .generators import Generators, Search, encode
from .metrics import Metrics
from .problems import NEW_RESET, Problem, malformed_step
from .spaces import Actions, Array, describe_observations, flat_size, is_bytes, writer
from .streams import Switch

RUNNING, TERMINATED, TRUNCATED = range(3)
LATE_MASK = "warning: `step` gives an `action_mask`, which is ignored because `reset` gives none"


def reset(env: Any, seed: int | None) -> tuple[Any, Any]:
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise Problem("`reset` did not return (observation, info)", NEW_RESET)
    return result


def mask_method(env: Any) -> Any:
    """`action_masks`, from the outermost wrapper that has it."""
    while not hasattr(env, "action_masks") and hasattr(env, "unwrapped") and hasattr(env, "env"):
        env = env.env
    method = getattr(env, "action_masks", None)
    return method if callable(method) else None


def as_reward(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise Problem(f"the reward is {reward!r:.80}", "return one number") from None


class Batch:
    """Every environment of one worker. Each starts a new episode as soon as its last one ends."""

    def __init__(
        self,
        envs: list[Any],
        reductions: dict[str, str],
        seed: int,
        memory: int,
        switch: Switch | None,
    ) -> None:
        """Without a `switch`, they draw only from the generator that each reset seeds."""
        self.envs, self.switch = envs, switch
        self.generators: list[Generators] = []
        first = envs[0]
        self.observation = describe_observations(first.observation_space)
        self.action = Actions(first.action_space)
        self.mask_methods = [mask_method(env) for env in envs]
        self.metrics = [Metrics(reductions) for _ in envs] if reductions else []
        self.is_atari = atari.is_atari(first)
        self.bookmarks: list[str | None] = [None] * len(envs)

        # Only a reset shows whether `info` carries a mask.
        observation, info = reset(first, seed)
        offers_mask = self.mask_methods[0] is not None or "action_mask" in info
        self.masked = offers_mask and bool(self.action.counts)
        self.expects_no_mask = not offers_mask and bool(self.action.counts)
        self.wants_final_masks = False

        element = np.uint8 if "Image" in self.observation else np.float32
        size = flat_size(first.observation_space)
        masks = (np.uint8, (len(envs), sum(self.action.counts) * self.masked))
        self.offsets, arrays = share(
            memory,
            {
                "progress": (np.int64, (2,)),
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
        self.final_masks = arrays["final_masks"]
        # Single numbers go quicker through a memoryview than through NumPy.
        self.seeds, self.outcomes = arrays["seeds"].data, arrays["outcomes"].data
        self.rewards: Any = arrays["rewards"].data
        # Which environment is at work, and a count that moves with each replayed step.
        self.progress = arrays["progress"].data
        self.write = writer(first.observation_space, arrays["observations"])
        self.write_final = writer(first.observation_space, arrays["finals"])
        self.write(0, observation)

    def take_over_generators(self, modules: dict[str, ModuleType]) -> None:
        """From now on, each copy has its own global ones, and those in `modules` are saved too."""
        if self.switch:
            self.switch.separate(len(self.envs), self.progress)
            in_modules = Search(modules, modules)
            self.generators = [Generators(env, in_modules) for env in self.envs]

    def describe(self) -> dict[str, Any]:
        start = self.action.start
        return {
            "observation": self.observation,
            "action": self.action.description,
            "action_shape": self.action.shape,
            "action_start": start.ravel().tolist() if start.any() else [],
            "action_whole": not self.action.counts and self.action.space.dtype.kind != "f",
            "masked": self.masked,
            "observes_bytes": is_bytes(self.envs[0].observation_space),
            "bookmarks": self.is_atari or self.switch is not None,
            "offsets": self.offsets,
        }

    def reset(self) -> None:
        for index in range(len(self.envs)):
            self.progress[0] = index
            self.begin_episode(index, self.seeds[index])

    def step(self) -> None:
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
            except (TypeError, ValueError):
                raise malformed_step(result) from None
            rewards[index] = reward if isinstance(reward, (float, int)) else as_reward(reward)
            if metrics:
                metrics[index].add(info)
            if ended:
                outcomes[index] = TERMINATED if terminated else TRUNCATED
                self.write_final(index, observation)
                if self.wants_final_masks and not terminated:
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
                    print(LATE_MASK, file=sys.stderr)

    def save(self) -> list[dict[str, str | None]]:
        """For each environment, what its seed and actions leave out: `Marks` in journal.rs."""
        marks = [{"bookmark": bookmark} for bookmark in self.bookmarks]
        for mark, generators in zip(marks, self.generators):
            mark["generators_at_start"] = encode(generators.at_start)
            mark["generators"] = encode(generators.states())
        return marks

    def restore_generators(self, states: list[str | None]) -> None:
        for generators, state in zip(self.generators, states):
            generators.restore(state)

    def replay(self, index: int, seed: int, marks: dict[str, Any], actions: bytes) -> str | None:
        """Plays an episode again up to where it was saved. Its row of `rewards` gets their sum.

        Names a generator whose numbers it cannot have got again, if there is one.
        """
        self.progress[0] = index
        bookmark, states = marks["bookmark"], marks["generators_at_start"]
        generators = self.generators[index] if self.generators else None
        if bookmark is not None or generators and not generators.restore(states):
            # A first reset loads the game, or makes the generators.
            self.begin_episode(index, seed)
        if bookmark is not None:
            atari.go_back(self.envs[index], bookmark)
        if generators:
            generators.restore(states)
        self.begin_episode(index, seed, seeded=bookmark is None)
        before = self.shared_generators(index)
        self.repeat(index, np.frombuffer(actions, "<f4").reshape(-1, self.action.width))
        after = self.shared_generators(index)
        return next((path for path, state in after.items() if before.get(path) != state), None)

    def shared_generators(self, index: int) -> dict[str, str | None]:
        if len(self.generators) < 2:
            return {}
        return self.generators[index].shared_with(self.generators[index - 1])

    def repeat(self, index: int, rows: Array) -> None:
        env, total, ended = self.envs[index], 0.0, False
        for action in self.action.convert(rows):
            self.progress[1] += 1
            if self.switch and self.switch.swaps:
                self.switch.enter(index)
            observation, reward, terminated, truncated, info = env.step(action)
            total += as_reward(reward)
            if ended := bool(terminated or truncated):
                break
            self.write(index, observation)
            if self.masked:
                self.write_mask(index, info)
            if self.metrics:
                self.metrics[index].add(info)
        self.rewards[index] = total
        self.outcomes[index] = TERMINATED if ended else RUNNING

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

    def begin_episode(self, index: int, seed: int, seeded: bool = True) -> None:
        env = self.envs[index]
        self.bookmarks[index] = None if seeded else atari.bookmark(env)
        if self.switch:
            self.switch.begin_episode(index, seed)
            self.generators[index].begin_episode(seed)
        observation, info = reset(env, seed if seeded else None)
        self.write(index, observation)
        if self.masked:
            self.write_mask(index, info)
        if self.metrics:
            self.metrics[index].totals.clear()

    def write_mask(self, index: int, info: Any) -> None:
        method = self.mask_methods[index]
        mask = method() if method is not None else info.get("action_mask")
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
