"""Names an environment, a module, a loss or a controller for a config, and packs what the bridge could not import.

That travels as a pickle through pipes, to _bridge/sent.py. It is never stored.
"""

from __future__ import annotations

import base64
import copy
import functools
import importlib
import io
import marshal
import os
import pkgutil
import random
import sys
from importlib.machinery import PathFinder
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ._bridge.snapshot import source_of
from ._changes import Change, find_changes
from ._describing import describe, innermost
from ._native import Error
from ._objects import CACHED
from ._sources import importable_as, is_users, is_users_code

# As in src/host.rs.
PREFIX = "python::"


def can_be_imported(module: str) -> bool:
    """By the bridge, which looks in the working folder first. A file may also be on no path."""
    top = sys.modules.get(name := module.partition(".")[0])
    if name == "__main__":
        return False
    if not is_users(top):
        return getattr(top, "__spec__", None) is not None
    spec = PathFinder.find_spec(name, [os.getcwd(), *sys.path])
    return spec is not None and spec.origin == str(source_of(top))


def import_name(thing: Any) -> str | None:
    """`module:Name`, if that finds it."""
    place = importable_as(thing)
    return ":".join(place) if place and "." not in place[1] and can_be_imported(place[0]) else None


def changes_to(creators: list[Any]) -> list[Change]:
    return find_changes(creators, functools.cache(can_be_imported))


class Environments:
    """Those of one command."""

    def __init__(self, earlier: dict[str, Any]) -> None:
        # By `env.id`.
        self.sent = dict(earlier)
        self.named: set[str] = set()

    def name(self, env: Any, logged: str = "") -> str:
        """Its `env.id`. A resume gives the `logged` one, which any class or function can take up."""
        if isinstance(env, str):
            if env not in self.sent and registered(lambda id: id == env.removeprefix("gym:")):
                self.sent[env] = pack(None, env.removeprefix("gym:"))
            return env
        if not callable(env) or hasattr(env, "step") and not isinstance(env, type):
            problem = f"`env` is {env!r:.80}, but rlkit makes its own copies"
            raise Error(f"{problem}\n  give an id, a class, or a function that returns a new one")
        return self.name_callable(env, logged)

    def name_code(self, key: str, code: Any) -> str:
        """For a module, a loss or a controller. Only the start of a run needs it."""
        if not isinstance(code, type) and hasattr(code, "named_parameters"):
            problem = f"`{key}` is an instance of {type(code).__name__}, but rlkit makes its own"
            raise Error(f"{problem}\n  give a class or a function")
        name = self.name_callable(code, "")
        if name in self.sent:
            self.sent[name]["is_traced"] = True
        return name

    def has_unnamed(self) -> bool:
        """Whether an environment is known only to this program."""
        return any(id.startswith(PREFIX) and "is_traced" not in x for id, x in self.sent.items())

    def name_callable(self, env: Any, logged: str) -> str:
        if logged.startswith(PREFIX):
            name = logged
        elif (found := import_name(env)) and not changes_to([env]):
            name, env = found, None
        else:
            name = PREFIX + innermost(env).__name__
            name += "-2" * (name in self.named)
        self.named.add(name)
        if env is not None:
            self.sent[name] = pack(env, "")
        return name


def registered(is_wanted: Any) -> list[Any]:
    """Gymnasium's specs of these ids, which this program may have registered by itself."""
    specs = []
    for id, spec in getattr(sys.modules.get("gymnasium"), "registry", {}).items():
        if is_wanted(id):
            specs.append(spec := copy.copy(spec))
            if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
                spec.entry_point = pkgutil.resolve_name(spec.entry_point)
    return specs


def pack(creator: Any, id: str) -> dict[str, Any]:
    """A class or function, or else a registered `id`."""
    mentions = dumps(creator, [creator], [])
    specs = registered(lambda known: known == id or known.encode() in mentions)
    every = [maker for maker in [creator, *map(entry_point, specs)] if callable(maker)]
    # An installed package's id means the same in every program.
    users = [spec for spec in specs if is_users_code(innermost(entry_point(spec)))]
    settings = {spec.id: [spec.kwargs, spec.max_episode_steps] for spec in users}
    changes = changes_to(
        [maker for maker in [creator, *map(entry_point, users)] if callable(maker)]
    )
    creators = [maker for maker in every if not import_name(maker)]
    # Functions that share their globals here also do there, so this one leads to them.
    in_main = eval("lambda: None", vars(sys.modules["__main__"]))
    assignments = [(change.owner, change.name, change.value) for change in changes]
    pickled = dumps((creator, specs, in_main, assignments), creators, changes)
    described = describe(creators, settings, changes, functools.cache(can_be_imported))
    return {"pickle": base64.b64encode(pickled).decode(), **described}


def entry_point(spec: Any) -> Any:
    """None for one that this program has not imported."""
    if not isinstance(spec.entry_point, str):
        return spec.entry_point
    module, _, name = spec.entry_point.partition(":")
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def dumps(thing: Any, creators: list[Any], changes: list[Change]) -> bytes:
    try:
        # Gymnasium brings it.
        cloudpickle: Any = importlib.import_module("cloudpickle")
    except ImportError:
        install = f"{sys.executable} -m pip install gymnasium"
        raise Error(
            f"a Python environment needs Gymnasium\n  install it with `{install}`"
        ) from None
    shared = {"random": random.random, "numpy.random": np.random.random}
    # By their names, the bridge would find what they have replaced.
    values = (
        getattr(assigned, "__func__", assigned) for change in changes for assigned in change.value
    )
    replacements = [
        assigned
        for assigned in values
        if isinstance(assigned, FunctionType) and importable_as(assigned)
    ]

    def rebuild(code: CodeType, module: Any, closure: Any, attributes: dict[str, Any]) -> Any:
        function = FunctionType(code, vars(module), closure=closure)
        for name, value in attributes.items():
            setattr(function, name, value)
        return function

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, CodeType):
                # Whole, since cloudpickle leaves out the file that a traceback would name.
                return marshal.loads, (marshal.dumps(value),)
            if any(value is replacement for replacement in replacements):
                names = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__")
                attributes = vars(value) | {name: getattr(value, name) for name in names}
                if not can_be_imported(home := value.__globals__.get("__name__", "__main__")):
                    return self._dynamic_function_reduce(value)
                return rebuild, (value.__code__, sys.modules[home], value.__closure__, attributes)
            if type(value) is CACHED and not import_name(value):
                cache = lambda function, sizes: functools.lru_cache(**sizes)(function)
                return cache, (value.__wrapped__, value.cache_parameters())
            # After `from random import gauss`, a copy of the generator would escape its seeding.
            for module, sample in shared.items():
                if callable(value) and getattr(value, "__self__", None) is sample.__self__:  # type: ignore[attr-defined]
                    return pkgutil.resolve_name, (f"{module}:{value.__name__}",)
            return super().reducer_override(value)

    for maker in creators:
        home = getattr(innermost(maker), "__module__", None) or "__main__"
        if home != "__main__" and home in sys.modules and not can_be_imported(home):
            cloudpickle.register_pickle_by_value(sys.modules[home])
    try:
        Pickler(content := io.BytesIO()).dump(thing)
    except Exception as error:
        problem = f"the environment, module, loss or controller cannot be sent to the process that runs it: {error}"
        hint = "open files, sockets and locks in its constructor, rather than in a global"
        raise Error(f"{problem}\n  {hint}") from error
    return content.getvalue()
