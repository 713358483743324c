"""Translates between Gymnasium's spaces and rlkit's flat rows, which entries.py lays out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from .problems import OLD_GYM, Problem, is_from_old_gym
from .values import MATCH_SPACE, Array, shaped

# Writes a value into the row with this index.
Writer = Callable[[int, Any], None]


def unsupported(role: str, space: object, remedy: str) -> Problem:
    if is_from_old_gym(space):
        return Problem(f"the {role} space {space} is from the old `gym` package", OLD_GYM)
    return Problem(f"the {role} space {space} is not supported", remedy)


def parts(space: Any) -> list[tuple[Any, Any]] | None:
    """The keys and subspaces of a Dict or Tuple."""
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def leaves(space: Any, name: str = "observation") -> list[tuple[str, Any]]:
    """The spaces inside any Dicts and Tuples, in the order of a flattened observation."""
    if (inner := parts(space)) is None:
        return [(name, space)]
    return [leaf for key, part in inner for leaf in leaves(part, f"{name}[{key!r}]")]


def has_choices(space: Any) -> bool:
    kinds = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    return any(isinstance(leaf, kinds) for _, leaf in leaves(space))


def flat_size(space: Any) -> int:
    if (inner := parts(space)) is not None:
        return sum(flat_size(part) for _, part in inner)
    if isinstance(space, (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)):
        return int(spaces.flatdim(space))
    remedy = "wrap it into Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those"
    raise unsupported("observation", space, remedy)


def is_bytes(space: Any) -> bool:
    """Whether each number of a flattened observation is a whole one from 0 to 255."""
    boxes = (leaf for _, leaf in leaves(space) if isinstance(leaf, spaces.Box))
    return all(box.dtype in (np.uint8, np.bool_) for box in boxes)


def writer(
    space: Any,
    views: Iterator[Array],
    watch: Callable[[Writer], Writer] = lambda write: write,
    name: str = "observation",
) -> Writer:
    """A function that flattens values of `space` into a view for each of its leaves.

    Those that go into bytes are written through `watch`.
    """
    if (inner := parts(space)) is not None:
        writers = [(key, writer(part, views, watch, f"{name}[{key!r}]")) for key, part in inner]
        return nested_writer(writers, name)
    rows = next(views)
    if options := choices(space):
        return one_hot_writer(space, *options, rows, name)
    shape = space.shape
    target = rows.reshape(len(rows), *shape)

    def write(index: int, value: Any) -> None:
        exact = type(value) is np.ndarray and value.shape == shape
        target[index] = value if exact else shaped(value, shape, name)

    return watch(write) if rows.dtype == np.uint8 else write


def nested_writer(writers: list[tuple[Any, Writer]], name: str) -> Writer:
    def write(index: Any, value: Any) -> None:
        for key, write_part in writers:
            write_part(index, entry(value, key, name))

    return write


def entry(value: Any, key: Any, name: str) -> Any:
    try:
        return value[key]
    except (KeyError, IndexError, TypeError):
        raise Problem(f"`{name}` has no entry {key!r}", MATCH_SPACE) from None


def choices(space: Any) -> tuple[list[int], list[int]] | None:
    """If an observation is made of choices: the options of each, and what it calls the first."""
    if not isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        return None
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(counts).tolist(), np.ravel(space.start).tolist()


def one_hot_writer(
    space: Any, counts: list[int], starts: list[int], rows: Array, name: str
) -> Writer:
    def write(index: int, value: Any) -> None:
        scalar = not space.shape and isinstance(value, (int, np.integer))
        chosen = [int(value)] if scalar else shaped(value, space.shape, name).ravel().tolist()
        row, offset = rows[index], 0
        row.fill(0)
        for choice, start, count in zip(chosen, starts, counts):
            if not start <= choice < start + count:
                raise Problem(f"`{name}` is {value}, which is outside {space}", MATCH_SPACE)
            row[offset + int(choice) - start] = 1
            offset += count

    return write


def inner_bound(bound: Array, inwards: float) -> list[float | None]:
    """The nearest float32s that are not outside `bound`. JSON has no infinity, so that is None."""
    exact = bound.ravel().astype(np.float64)
    with np.errstate(over="ignore"):
        near = exact.astype(np.float32)
    outside = np.isfinite(near) & (near < exact if inwards > 0 else near > exact)
    near[outside] = np.nextafter(near[outside], np.float32(inwards))
    return [float(value) if np.isfinite(value) else None for value in near]
