"""Reads what a batched environment returns: arrays with an entry for each of its environments."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .arguments import package_of
from .metrics import look_up, name_in, not_a_number
from .problems import Problem
from .spaces import entry, nested_writer, parts
from .values import MATCH_SPACE, Array, as_array, as_number, shaped

# Writes the rows that are picked, by a slice or by their indices.
Writer = Callable[[Any, Any], None]
EVERY = slice(None)


def column(value: Any, count: int, name: str) -> Array:
    if type(value) is np.ndarray and value.shape == (count,) and value.dtype.kind in "biuf":
        return value
    array = as_array(value)
    if array is None or array.size != count:
        found = f"{value!r:.60}" if array is None else f"of shape {array.shape}"
        raise Problem(f"`{name}` is {found}", f"return one for each of its {count} environments")
    return array.reshape(count)


def flags(value: Any, count: int, name: str) -> Array:
    return column(value, count, name).astype(bool, copy=False)


def batch_writer(space: Any, views: Iterator[Array], name: str = "observation") -> Writer:
    """A function that flattens a batch of values of `space` into a view for each leaf."""
    if (inner := parts(space)) is not None:
        writers = [(key, batch_writer(part, views, f"{name}[{key!r}]")) for key, part in inner]
        return nested_writer(writers, name)
    rows = next(views)
    shape = (len(rows), *space.shape)
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        return one_hot_writer(space, rows, name)
    target = rows.reshape(shape)

    def write(picked: Any, value: Any) -> None:
        exact = type(value) is np.ndarray and value.shape == shape
        target[picked] = (value if exact else shaped(value, shape, name))[picked]

    return write


def one_hot_writer(space: Any, rows: Array, name: str) -> Writer:
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    offsets, numbers = np.cumsum(counts) - counts, np.arange(len(rows))

    def write(picked: Any, value: Any) -> None:
        given = shaped(value, (len(rows), *space.shape), name).reshape(len(rows), -1)[picked]
        choices = given - np.ravel(space.start)
        if not (is_inside := (choices >= 0) & (choices < counts)).all():
            found = given[~is_inside][0]
            raise Problem(f"`{name}` holds {found}, which is outside {space}", MATCH_SPACE)
        rows[picked] = 0
        rows[numbers[picked, None], offsets + choices.astype(np.int64)] = 1

    return write


def first_array(value: Any, space: Any) -> tuple[Any, Any]:
    """The first leaf of an observation, and its space."""
    while inner := parts(space):
        value, space = entry(value, inner[0][0], "observation"), inner[0][1]
    return value, space


def single_space(space: Any, count: int) -> Any:
    """One environment's, if `space` is that of `count` of them."""
    if (inner := parts(space)) is not None:
        singles = [(key, single_space(part, count)) for key, part in inner]
        is_dict = isinstance(space, spaces.Dict)
        return spaces.Dict(singles) if is_dict else spaces.Tuple(dict(singles).values())
    if (getattr(space, "shape", None) or (None,))[0] != count:
        return space
    if isinstance(space, spaces.Box):
        return spaces.Box(space.low[0], space.high[0], space.shape[1:], space.dtype.type)
    if isinstance(space, spaces.MultiDiscrete):
        if space.nvec.ndim == 1:
            return spaces.Discrete(int(space.nvec[0]), start=int(space.start[0]))
        return spaces.MultiDiscrete(space.nvec[0], start=space.start[0])
    return spaces.MultiBinary(space.shape[1:]) if len(space.shape) > 1 else space


def converter_like(array: Any) -> Callable[[Array], Any]:
    """From NumPy to the library that `array` is from, and to its device."""
    libraries = set(map(package_of, type(array).__mro__))
    if "torch" in libraries:
        torch, device = importlib.import_module("torch"), array.device
        return lambda actions: torch.from_numpy(actions).to(device)
    if libraries & {"jax", "jaxlib"}:
        converter: Callable[[Array], Any] = importlib.import_module("jax.numpy").asarray
        return converter
    return lambda actions: actions


def offered(info: Any, key: str, count: int) -> tuple[Any, Array]:
    """An entry of `info`, and which environments have it. Gymnasium says so under `_key`."""
    if isinstance(info, (list, tuple)) or getattr(info, "dtype", None) == object:
        values = [look_up(env_info, key) for env_info in info]
        return values, np.array([value is not None for value in values])
    if not isinstance(info, Mapping):
        return None, np.zeros(count, bool)
    key = name_in(info, key)
    if key not in info and "." in key:
        outer, _, inner = key.partition(".")
        around, has_outer = offered(info, outer, count)
        value, has = offered(around, inner, count)
        return value, has & has_outer
    value, flags = info.get(key), info.get(f"_{key}")
    if value is None or flags is None:
        return value, np.full(count, value is not None)
    return value, column(flags, count, f"info['_{key}']") != 0


class BatchMetrics:
    """The running figures of every environment's episode, as `Metrics` has them for one."""

    def __init__(self, reductions: dict[str, str], count: int) -> None:
        self.reductions = reductions
        self.totals = np.zeros((count, len(reductions)))
        self.counts = np.zeros((count, len(reductions)), np.int64)

    def add(self, info: Any, rows: Array) -> None:
        """Counts the environments that `rows` flags."""
        for at, (key, reduction) in enumerate(self.reductions.items()):
            found, has = offered(info, key, len(rows))
            if (has := has & rows).any():
                new, totals = numbers_of(found, has, key), self.totals[has, at]
                combined = COMBINE[reduction](totals, new)
                self.totals[has, at] = np.where(self.counts[has, at] > 0, combined, new)
                self.counts[has, at] += 1

    def take(self, rows: Array) -> Array:
        """NaN for a key that an episode never reported."""
        totals, counts = self.totals[rows], self.counts[rows]
        self.counts[rows] = 0
        is_mean = np.array([reduction == "mean" for reduction in self.reductions.values()])
        return np.where(counts > 0, totals / np.where(is_mean, counts.clip(1), 1), np.nan)


COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "last": lambda _, new: new,
    "sum": np.add,
    "mean": np.add,
    "min": np.minimum,
    "max": np.maximum,
}


def numbers_of(found: Any, has: Array, key: str) -> Array:
    """Those of the environments that `has` flags. One number stands for them all."""
    array = as_array(found)
    if array is not None and array.size in (1, len(has)):
        return np.broadcast_to(array.ravel(), has.shape)[has].astype(np.float64)
    is_listed = isinstance(found, (list, tuple, np.ndarray)) and len(found) == len(has)
    numbers = [as_number(found[row]) for row in np.flatnonzero(has)] if is_listed else [None]
    if None in numbers:
        raise not_a_number(key, found)
    return np.array(numbers)
