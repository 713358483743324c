"""Reaches the copies of an AsyncVectorEnv, each in its own process, for their scores and state."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from . import atari
from .carried import Carried, in_modules
from .hooks import layers
from .mujoco_globals import log_to_stderr
from .scores import BatchTap, Tap, task_of
from .streams import after_import
from .values import Array

# The attribute of such a copy that is its `Envoy`, and that marks such a batch.
ENVOY = "_envoy_of_rlkit"


class Envoy:
    """Lives beside one copy, and does there what is done for a copy in rlkit's own Python."""

    def __init__(self, env: Any, index: int) -> None:
        self.env, self.index = env, index
        self.carried: Carried | None = None

    def __call__(self, method: str, *arguments: Any) -> Any:
        return getattr(self, method)(*arguments)

    def hides_score(self) -> bool:
        return task_of(self.env) is not None

    def listen(self) -> None:
        atari.go_on_after_lives(self.env)
        task = task_of(self.env)
        self.tap = Tap(self.env if task is None else task)

    def take(self, rows: Array) -> float:
        return self.tap.take() if rows[self.index] else 0.0

    def has_lives(self) -> bool:
        return self.tap.has_lives

    def carry(self, names: list[str], seed: int) -> bool:
        """Follows the first reset. Says whether there is anything to keep."""
        if atari.is_atari(self.env):
            return False
        modules = {name: sys.modules[name] for name in names if name in sys.modules}
        shared = in_modules(self.env, modules, is_asked=False)
        self.carried = Carried(self.env, modules, shared, is_asked=False)
        self.carried.after_reset(seed)
        return self.carried.exist

    def mark(self) -> str | None:
        return self.carried.mark_now() if self.carried else None

    def go_back(self, marks: list[str | None]) -> None:
        if self.carried and (mark := marks[self.index % len(marks)]):
            self.carried.go_back(mark)


def with_envoy(make: Callable[[], Any], index: int, parent: int) -> Any:
    # A process that is spawned has none of the hooks that a forked one inherits.
    if __package__ not in sys.modules:
        after_import("mujoco", log_to_stderr)
    env = make()
    # The parent makes one too, only to look at its spaces.
    if os.getpid() != parent:
        setattr(env, ENVOY, Envoy(env, index))
    return env


def send_envoys(module: ModuleType) -> None:
    plain = module.AsyncVectorEnv.__init__

    @functools.wraps(plain)
    def construct(batch: Any, env_fns: Sequence[Any], *arguments: Any, **named: Any) -> None:
        import cloudpickle

        # A process that is spawned cannot import these modules, which have no files.
        cloudpickle.register_pickle_by_value(sys.modules[__package__])
        each = enumerate(env_fns)
        makers = [functools.partial(with_envoy, maker, index, os.getpid()) for index, maker in each]
        plain(batch, makers, *arguments, **named)
        batch.env_fns = env_fns
        setattr(batch, ENVOY, functools.partial(batch.call, ENVOY))

    module.AsyncVectorEnv.__init__ = construct


def envoys_of(env: Any) -> Callable[..., tuple[Any, ...]] | None:
    """What calls a method of every `Envoy`, if it is such a batch."""
    return getattr(layers(env)[-1], "__dict__", {}).get(ENVOY)


class RemoteTap(BatchTap):
    is_dear = True

    def __init__(self, ask: Callable[..., tuple[Any, ...]], count: int) -> None:
        self.ask, self.count = ask, count
        ask("listen")

    def take(self, rows: Array) -> Array:
        return np.array(self.ask("take", rows))

    def going_on(self) -> Array:
        return np.array(self.ask("has_lives"))
