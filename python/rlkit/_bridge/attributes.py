"""Notices state that a resume has lost: attributes of the user's that carried.py could not keep.

They are read after every round, so large ones are only sampled. No code of the user's runs.
"""

from __future__ import annotations

import itertools
import json
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from .arguments import is_stock, module_of
from .hooks import layers

MAX_ATTRIBUTES, MAX_ITEMS, MAX_NUMBERS, MAX_DEPTH = 200, 6, 4096, 2
SCALARS: frozenset[type] = frozenset((bool, int, float, type(None)))
COLLECTIONS = (list, tuple, deque, dict, set, frozenset)
DATA: tuple[type, ...] = (
    *SCALARS,
    *COLLECTIONS,
    str,
    bytes,
    np.ndarray,
    np.generic,
    itertools.count,
)
# Gymnasium keeps these on every environment, and each reset sets them.
GYMNASIUMS = ("_np_random", "_np_random_seed")


def summary(value: Any, depth: int = 0) -> Any:
    """Plain data that is the same, in any process, for the same value."""
    if type(value) in SCALARS:
        return value
    if type(value) is itertools.count:
        return repr(value)
    if isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
        array = np.asarray(value)
        sample = array if array.size <= MAX_NUMBERS else array.flat[:: array.size // 64]
        return array.size, zlib.crc32(sample.tobytes())
    if isinstance(value, (str, bytes)):
        return len(value), zlib.crc32(ascii(value[-200:]).encode())
    if not isinstance(value, COLLECTIONS):
        return None
    if depth == MAX_DEPTH or isinstance(value, (set, frozenset)):
        return len(value)
    newest = reversed(dict.values(value) if isinstance(value, dict) else value)
    return len(value), [summary(item, depth + 1) for item in itertools.islice(newest, MAX_ITEMS)]


def is_users(value: Any, modules: Mapping[str, ModuleType]) -> bool:
    """Whether it is an object of theirs, other than an environment."""
    kind = type(value)
    is_user_class = module_of(kind) in modules and bool(kind.__dictoffset__)
    return kind is SimpleNamespace or is_user_class and not issubclass(kind, (type, gymnasium.Env))


def find_globals(modules: Mapping[str, ModuleType]) -> Iterator[tuple[str, Any, str]]:
    """The data in their modules and classes: the name of its owner, that owner, and its own name."""
    for module_name, module in modules.items():
        owners: dict[str, Any] = {module_name: module}
        for name, value in vars(module).items():
            if type(value) is not ModuleType and issubclass(type(value), type):
                owners |= {name: value} if module_of(value) == module_name else {}
        for owner_name, owner in owners.items():
            for name, value in vars(owner).items():
                is_data = issubclass(type(value), DATA) or is_users(value, modules)
                if is_data and not name.startswith("__"):
                    yield owner_name, owner, name


class Attributes:
    """Those of one copy, of its own objects, and of the user's modules and classes."""

    def __init__(self, env: Any, modules: Mapping[str, ModuleType], even_saved: bool) -> None:
        """Whoever defines `rlkit_save` has decided what matters, unless `even_saved`."""
        self.modules = modules
        user_layers = [layer for layer in layers(env) if not is_stock(type(layer))]
        self.layers = [
            one for one in user_layers if even_saved or not hasattr(type(one), "rlkit_save")
        ]
        self.globals = list(find_globals(modules)) if len(self.layers) == len(user_layers) else []
        self.at_start = self.read()

    def read(self) -> dict[str, Any]:
        waiting = [item for one in self.layers for item in getattr(one, "__dict__", {}).items()]
        waiting += [
            (f"{label}.{name}", vars(module).get(name)) for label, module, name in self.globals
        ]
        found: dict[str, Any] = {}
        seen: set[int] = set()
        for name, value in itertools.islice(waiting, MAX_ATTRIBUTES):
            if name in GYMNASIUMS:
                continue
            if issubclass(type(value), DATA):
                # A wrapper may use the same name as what it wraps.
                found[name] = (found[name], summary(value)) if name in found else summary(value)
            elif is_users(value, self.modules) and id(value) not in seen:
                seen.add(id(value))
                waiting += [(f"{name}.{key}", item) for key, item in vars(value).items()]
        return found

    def mark(self) -> str | None:
        """Only those that have changed: a process id or a port may well differ from the start."""
        changed = {k: v for k, v in self.read().items() if v != self.at_start.get(k, ...)}
        return json.dumps(changed) if changed else None

    def differing(self, mark: str | None) -> list[str]:
        saved, now = json.loads(mark or "{}"), self.read()
        # `self.count += 1` makes an attribute of what was only the class's until then.
        for name, layer in itertools.product(saved.keys() - now.keys(), self.layers):
            if hasattr(type(layer), name):
                now[name] = summary(getattr(type(layer), name))
        # As text, in which a tuple is a list and a NaN equals itself.
        return [k for k, v in saved.items() if k in now and json.dumps(v) != json.dumps(now[k])]
