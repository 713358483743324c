"""Gives each episode a controller of its own, wherever that keeps its state."""

from __future__ import annotations

import copy
import gc
import random
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from .reach import UNSET, Place, Reach, read, write

# With copies of the generators, every episode would have the same noise.
NEVER_COPIED = (random.Random, np.random.Generator, np.random.RandomState, ModuleType)


class Renewal:
    """Each row has its own values for the places that the controller reaches, put there for its turn."""

    def __init__(self, target: Any, package: str) -> None:
        self.target = target
        inner = target.func if isinstance(target, partial) else target
        packages = {package}
        # An instance may be of a library's class, which says nothing of who wrote the controller.
        if hasattr(inner, "__qualname__"):
            packages.add(str(inner.__module__).partition(".")[0])
        reach = Reach(target, packages)
        self.shared = {id(x): x for x in gc.get_objects() if issubclass(type(x), NEVER_COPIED)}
        self.shared[id(UNSET)] = UNSET
        if isinstance(target, partial):
            for argument in (*target.args, *target.keywords.values()):
                self.is_copied(argument)
        # Functions may share a cell.
        found = {(id(holder), name): (holder, name) for holder, name in reach.places}
        self.places: list[Place] = [
            (holder, name)
            for holder, name in found.values()
            if self.is_copied(read(holder, name)) or name in reach.assigned | {"cell_contents"}
        ]
        self.at_first = [read(*place) for place in self.places]
        self.values: dict[int, list[Any]] = {}
        self.row: int | None = None

    def is_copied(self, value: Any) -> bool:
        if issubclass(type(value), np.ndarray) and not value.flags.writeable:
            self.shared[id(value)] = value
        try:
            return copy.deepcopy(value, dict(self.shared)) is not value
        except Exception:  # noqa: BLE001 - a library's handle and the like are shared
            self.shared[id(value)] = value
            return False

    def begin(self, row: int) -> Any:
        """A copy of the target, for a new episode, whose turn it then is."""
        # A target that cannot be copied is an error, since it may well keep a state.
        target, values = copy.deepcopy((self.target, self.at_first), dict(self.shared))
        self.put(row, values)
        return target

    def turn_to(self, row: int) -> None:
        if row != self.row:
            self.put(row, self.values[row])

    def put(self, row: int, values: list[Any]) -> None:
        before = [read(*place) for place in self.places]
        for place, old, new in zip(self.places, before, values):
            if new is not old:
                write(*place, new)
        if self.row is not None:
            self.values[self.row] = before
        self.row = row
