"""Gives each episode a controller of its own, wherever that keeps its state."""

from __future__ import annotations

import contextlib
import copy
import gc
import random
import sys
from collections.abc import Iterator
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np


def generators() -> dict[int, Any]:
    """All that there are, by their ids. With copies of them, every episode would have the same noise."""
    kinds = (random.Random, np.random.Generator, np.random.RandomState)
    return {id(each): each for each in gc.get_objects() if issubclass(type(each), kinds)}


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from names_in(inner)


class Renewal:
    """A deep copy that also copies the user's functions, with their closures and the globals that they name."""

    def __init__(self, shared: dict[int, Any]) -> None:
        # By the id of the original: each copy, and each module's globals as the copies have them.
        self.memo = dict(shared)
        self.modules: dict[int, dict[str, Any]] = {}

    def of(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self.memo.get(id(value)) or self.of_function(value)
        if isinstance(value, partial):
            named = {name: self.of(each) for name, each in value.keywords.items()}
            return partial(self.of(value.func), *map(self.of, value.args), **named)
        try:
            return copy.deepcopy(value, self.memo)
        except Exception:  # noqa: BLE001 - a module, a library's handle and the like are shared
            return value

    def of_function(self, old: FunctionType) -> FunctionType:
        if old.__code__.co_filename.startswith((f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")):
            return old
        names = self.modules.setdefault(id(old.__globals__), dict(old.__globals__))
        cells = old.__closure__ or ()
        closure = tuple(self.memo.setdefault(id(cell), CellType()) for cell in cells)
        new = self.memo[id(old)] = FunctionType(old.__code__, names, old.__name__, None, closure)
        for cell, own in zip(cells, closure):
            with contextlib.suppress(ValueError):
                own.cell_contents = self.of(cell.cell_contents)
        for name in old.__globals__.keys() & names_in(old.__code__):
            names[name] = self.of(old.__globals__[name])
        new.__defaults__ = tuple(map(self.of, old.__defaults__ or ()))
        new.__kwdefaults__ = {name: self.of(x) for name, x in (old.__kwdefaults__ or {}).items()}
        vars(new).update({name: self.of(each) for name, each in vars(old).items()})
        return new
