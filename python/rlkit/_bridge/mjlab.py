"""mjlab's environments, which have spaces and a way of resetting of their own."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from .arguments import package_of
from .hooks import layers
from .problems import Unknown


def find_task(name: str) -> Callable[..., Any]:
    """A function that makes this one of its registry."""
    importlib.import_module("mjlab.tasks")
    registry = importlib.import_module("mjlab.tasks.registry")
    if name not in (known := registry.list_tasks()):
        raise Unknown("mjlab has no such task", [f"mjlab:{task}" for task in known])

    def make(num_envs: int, seed: int, device: str = "cpu", render_mode: str | None = None) -> Any:
        config = registry.load_env_cfg(name)
        config.scene.num_envs, config.seed = num_envs, seed
        return importlib.import_module("mjlab.envs").ManagerBasedRlEnv(config, device, render_mode)

    return make


def as_gymnasiums(space: Any) -> Any:
    if package_of(type(space)) != "mjlab":
        return space
    if hasattr(space, "spaces"):
        parts = [(key, as_gymnasiums(part)) for key, part in space.spaces.items()]
        return gymnasium.spaces.Dict(parts)
    low, high = (np.broadcast_to(bound, space.shape) for bound in (space.low, space.high))
    return gymnasium.spaces.Box(
        low.astype(space.dtype), high.astype(space.dtype), dtype=space.dtype
    )


def is_mjlabs(env: Any) -> bool:
    return any(package_of(kind) == "mjlab" for kind in type(layers(env)[-1]).__mro__)


class Mjlab:
    """Has it wait for a reset, since only then does it show an episode's last observation."""

    def __init__(self, env: Any) -> None:
        self.env, self.unwrapped = env, layers(env)[-1]
        self.unwrapped.cfg.auto_reset = False
        self.metadata = {**self.unwrapped.metadata, "autoreset_mode": "disabled"}
        self.num_envs, self.max_episode_steps = env.num_envs, self.unwrapped.max_episode_length
        self.single_observation_space = as_gymnasiums(env.single_observation_space)
        self.single_action_space = as_gymnasiums(env.single_action_space)
        self.observation_space = as_gymnasiums(env.observation_space)
        self.action_space = as_gymnasiums(env.action_space)
        self.step, self.render, self.close = env.step, env.render, env.close

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if options is None:
            return self.env.reset(seed=seed)
        ids = importlib.import_module("torch").from_numpy(np.flatnonzero(options["reset_mask"]))
        return self.env.reset(env_ids=ids.to(self.unwrapped.device))
