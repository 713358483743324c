"""Reduces any value to a digest, which is the same for the same value in every process."""

from __future__ import annotations

import enum
import hashlib
import random
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ._bridge.snapshot import syntax_of
from ._objects import as_call, attributes_of, dataclass_options
from ._packing import SCALARS, Packer, Route, is_of, is_secret, names_on, to_json
from ._sources import behaviour, cells_of, find_function, global_names, importable_as, is_users_code

# Their states come and go, as seeds do.
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)


def meaning(code: CodeType) -> Any:
    found = find_function(code)
    return syntax_of(found.node) if found else behaviour(code)


class Fingerprints(Packer):
    """Takes an object by the parts that a pickle would have, and code with all that it can see."""

    def __init__(
        self, is_imported: Callable[[str], bool], of_code: Callable[[CodeType], Any] = meaning
    ) -> None:
        """A module that `is_imported` by its name counts only by that name, and so do its classes."""
        super().__init__()
        self.is_imported, self.of_code = is_imported, of_code
        # The user's modules, classes and functions that have been met, each with its first name.
        self.met: dict[Any, str] = {}
        # What their names stand for, with the function or class that has each.
        self.values: list[tuple[str, Any, Any]] = []
        self.open: list[int] = []
        # Each text that is or holds a secret, under the names that make it one.
        self.secrets: list[dict[str, str]] = []

    def digest(self, value: Any, name: str = "") -> str:
        self.numbers: dict[int, int] = {}
        self.waiting: list[Any] = []
        parts = [self.value(value, (name,))]
        parts += [self.inside(thing) for thing in self.waiting]
        return hashlib.sha256(to_json(parts).encode()).hexdigest()

    def spend(self, size: int, route: Route) -> None:
        """Nothing is stored, so nothing is too large."""

    def array(self, array: Any, route: Route) -> Any:
        if array.dtype.hasobject or array.dtype.kind == "T":
            return [array.shape, self.each(array.ravel().tolist(), route)]
        return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

    def value(self, value: Any, route: Route) -> Any:
        is_named = type(value) is str or type(value) is int and isinstance(route[-1], str)
        if is_named and is_secret(names := names_on(route), text := str(value)):
            self.secrets.append(dict.fromkeys(names, text))
        if type(value) in SCALARS:
            return super().value(value, route)
        if isinstance(value, (FunctionType, type, ModuleType)):
            return self.code(value, str(route[-1]))
        if id(value) in self.open:
            return ["circle", self.open.index(id(value))]
        self.open.append(id(value))
        try:
            encoded = super().value(value, route)
        finally:
            self.open.pop()
        return [self.code(type(value), ""), encoded] if is_users_code(type(value)) else encoded

    def code(self, thing: Any, name: str) -> Any:
        is_users = is_users_code(thing)
        if is_users:
            self.met.setdefault(thing, name)
        place = (thing.__name__, "") if isinstance(thing, ModuleType) else importable_as(thing)
        is_function = isinstance(thing, FunctionType) and (
            is_users or hasattr(thing, "__wrapped__")
        )
        if (
            place
            and (not is_users or self.is_imported(place[0]))
            and not (is_function and is_users_code(sys.modules[place[0]]))
        ):
            return place
        if isinstance(thing, type) and not is_users:
            return [thing.__module__, thing.__qualname__]
        if id(thing) not in self.numbers:
            self.numbers[id(thing)] = len(self.waiting)
            self.waiting.append(thing)
        return ["code", self.numbers[id(thing)]]

    def inside(self, thing: Any) -> Any:
        named, rest = attributes_of(thing), list[Any]()
        named.pop("__doc__", None)
        if isinstance(thing, FunctionType):
            scope, is_users = thing.__globals__, is_users_code(thing)
            rest = [self.of_code(thing.__code__) if is_users else thing.__code__.co_name, named]
            named = cells_of(thing)
            if is_users and not self.is_imported(scope.get("__name__", "__main__")):
                names = (name for name in global_names(thing.__code__) if name[:2] != "__")
                named |= {name: scope[name] for name in names if name in scope}
        elif isinstance(thing, type):
            members = {
                key: member.value for key, member in getattr(thing, "__members__", {}).items()
            }
            fields = [vars(thing).get(key) for key in ("_fields", "_field_defaults")]
            rest = [thing.__name__, thing.__bases__, members, dataclass_options(thing), fields]
        self.values += [(name, value, thing) for name, value in named.items()]
        each = {name: self.value(named[name], (name,)) for name in sorted(named)}
        return [self.value(rest, (self.met.get(thing, ""),)), each]

    def other(self, value: Any, route: Route) -> Any:
        if isinstance(value, GENERATORS):
            return None
        if isinstance(value, enum.Enum):
            return [type(value).__name__, value.name, self.value(value.value, route)]
        if isinstance(value, CodeType):
            return self.of_code(value)
        if is_of(value, "gymnasium", "Space"):
            # It fills these in when it is first asked for them.
            state = {
                key: attribute
                for key, attribute in vars(value).items()
                if not key.endswith(("_repr", "np_random"))
            }
            return [type(value).__name__, self.value(state, route)]
        if callable(value) and (inner := getattr(value, "__dict__", {}).get("__wrapped__")):
            return [type(value).__name__, self.value(inner, route)]
        try:
            parts = as_call(value) or value.__reduce_ex__(4)
            parts = (
                [parts]
                if isinstance(parts, str)
                else [*parts[:3], *(list(items or ()) for items in parts[3:5])]
            )
        except Exception:  # noqa: BLE001 - the pickle that is sent has its own way, or says why not
            parts = []
        return [type(value).__name__, self.each(parts, route)]
