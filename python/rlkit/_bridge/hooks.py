"""The optional methods of an environment and its wrappers."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .arguments import module_of
from .plain import Packer, unpack
from .problems import Problem, user_traceback

NAMES = ("rlkit_progress", "rlkit_save", "rlkit_restore")


def layers(env: Any) -> list[Any]:
    """The wrappers from the outermost in, and then the environment."""
    found = [env]
    while hasattr(env, "unwrapped") and hasattr(env, "env"):
        env = env.env
        if any(env is outer for outer in found):
            break
        found.append(env)
    # PettingZoo's conversions keep what they wrap under another name.
    inner = getattr(env, "unwrapped", env)
    return found if any(inner is outer for outer in found) else [*found, inner]


def methods(env: Any, name: str) -> list[Callable[..., Any]]:
    """Outermost first. One that a wrapper only passes through counts once."""
    found: list[Callable[..., Any]] = []
    for layer in layers(env):
        method = getattr(layer, name, None)
        if callable(method) and method not in found:
            found.append(method)
    return found


def is_robot(env: Any) -> bool:
    return any(module_of(kind) == "rlkit.mujoco" for kind in type(env).__mro__)


def model_files(env: Any) -> dict[Path, bytes]:
    """The MJCF that is as much a part of a `RobotEnv`'s code as its Python."""
    inner = layers(env)[-1]
    return inner.model_files if is_robot(inner) else {}


def is_gymnasiums_batch(env: Any) -> bool:
    """Whether it steps copies of an environment, here or in processes of its own."""
    inner = layers(env)[-1]
    return type(inner).__module__.startswith("gymnasium.vector") and hasattr(inner, "call")


def inner_copies(env: Any) -> list[Any]:
    """Those of such a batch, if they are in this process."""
    return list(getattr(layers(env)[-1], "envs", ())) if is_gymnasiums_batch(env) else []


def of_copies(env: Any, name: str) -> list[Any]:
    """A method that calls every copy's, if it is such a batch and they have that attribute."""
    inner = layers(env)[-1]
    if not is_gymnasiums_batch(env) or not all(inner.call("has_wrapper_attr", name)):
        return []
    return [lambda *arguments: inner.call(name, *arguments)]


class Hooks:
    """One copy's `rlkit_progress`, `rlkit_save` and `rlkit_restore`."""

    def __init__(self, env: Any, training: bool) -> None:
        self.tell = methods(env, "rlkit_progress")
        self.save = methods(env, "rlkit_save") if training else []
        self.restore = methods(env, "rlkit_restore")
        if training and len(self.save) != len(self.restore):
            has, lacks = ("save", "restore")[:: 1 if len(self.save) > len(self.restore) else -1]
            problem = f"it has `rlkit_{has}` without `rlkit_{lacks}`"
            raise Problem(
                problem, "define both `rlkit_save(self)` and `rlkit_restore(self, state)`"
            )
        self.exist = bool(self.tell or self.restore)
        # In an evaluation: what training's copies have saved, for one episode after another.
        self.inherited: Iterator[list[Any]] = itertools.repeat([])
        # What they gave and were told before the current episode, until rlkit has taken it.
        self.unsent: dict[str, Any] | None = None

    def before_reset(self, step: int, total: int) -> None:
        """Saving comes first, so that a replay can restore, and then do just what was done here."""
        self.unsent = {"step": step, "total": total, "states": self.states()}
        self.put_back(next(self.inherited))
        for tell in self.tell:
            tell(step, total)

    def inherit(self, marks: list[str]) -> None:
        """Every episode begins from one of them, so an evaluation never moves a curriculum on."""
        if marks:
            self.inherited = (json.loads(mark)["states"] for mark in itertools.cycle(marks))

    def states(self) -> list[Any]:
        packer = Packer()
        return [packer.pack(save()) for save in self.save]

    def take_mark(self) -> str | None:
        unsent, self.unsent = self.unsent, None
        return None if unsent is None else json.dumps(unsent)

    def go_back(self, mark: str) -> tuple[int, int]:
        """Gives the step and the total that the marked episode began with."""
        saved = json.loads(mark)
        self.put_back(saved["states"])
        return saved["step"], saved["total"]

    def put_back(self, states: list[Any]) -> None:
        if states and len(states) != len(self.restore):
            problem = (
                f"the checkpoint holds what {len(states)} `rlkit_save` returned, "
                f"but there are now {len(self.restore)} `rlkit_restore`"
            )
            raise Problem(problem, "put the methods back as they were", key=None)
        for restore, state in zip(self.restore, states):
            try:
                restore(unpack(state))
            except Exception as error:  # noqa: BLE001 - going on without the state would lose it
                raise Problem(
                    f"`rlkit_restore` failed\n{user_traceback(error)}", key=None
                ) from None
