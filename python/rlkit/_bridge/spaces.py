"""Translates between Gymnasium's spaces and rlkit's flat rows, which entries.py lays out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from .problems import OLD_GYM, Problem, is_from_old_gym
from .values import MATCH_SPACE, Array, allowed_options, shaped

# Of float32, between the bounds of a float64 action.
FEWEST_STEPS = 64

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
    return isinstance(space, (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary))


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


class Actions:
    """An action space, as rlkit sees it."""

    def __init__(self, space: Any) -> None:
        self.space = space
        # The options of each choice. Continuous actions have none.
        self.counts: list[int] = []
        self.start = np.asarray(getattr(space, "start", 0), np.int64)
        self.has_start = bool(self.start.any())
        self.description: dict[str, Any]
        if isinstance(space, spaces.Box):
            low, high = inner_bound(space.low, np.inf), inner_bound(space.high, -np.inf)
            high = [a if pinned else b for a, b, pinned in zip(low, high, self.pinned())]
            self.check_room(low, high)
            self.description = {"Continuous": {"low": low, "high": high}}
        elif isinstance(space, spaces.Discrete):
            self.counts = [int(space.n)]
            self.description = {"Discrete": int(space.n)}
        elif isinstance(space, spaces.MultiDiscrete):
            self.counts = space.nvec.ravel().tolist()
            self.description = {"MultiDiscrete": self.counts}
        elif isinstance(space, spaces.MultiBinary):
            self.counts = [2] * int(np.prod(space.shape))
            self.description = {"MultiBinary": len(self.counts)}
        else:
            remedy = (
                "use a gymnasium.ActionWrapper with Box, Discrete, MultiDiscrete or MultiBinary"
            )
            raise unsupported("action", space, remedy)
        self.shape = [int(side) for side in space.shape]
        self.width = int(np.prod(self.shape))

    def pinned(self) -> list[bool]:
        return list((self.space.low == self.space.high).ravel())

    def check_room(self, low: list[float | None], high: list[float | None]) -> None:
        for index, (least, most, pinned) in enumerate(zip(low, high, self.pinned())):
            if least is None or most is None or pinned:
                continue
            step = float(np.spacing(np.float32(max(abs(least), abs(most)))))
            if most - least <= (FEWEST_STEPS * step if self.space.dtype == np.float64 else 0):
                exact = [float(bound.ravel()[index]) for bound in (self.space.low, self.space.high)]
                raise Problem(
                    f"action[{index}] is from {exact[0]!r} to {exact[1]!r}, which are too close for the "
                    "float32 that rlkit acts in",
                    "add {RescaleAction: {min_action: -1, max_action: 1}} to `env.wrappers`",
                )

    def convert(self, rows: Array) -> Array:
        """A fresh array of actions, one for each row, which the environments may keep."""
        space = self.space
        rows = rows.reshape(len(rows), *self.shape)
        converted: Array
        if self.counts:
            converted = rows.astype(np.int64)
            converted = converted + self.start if self.has_start else converted
            converted = converted.astype(space.dtype, copy=False)
        elif space.dtype == np.float32:
            converted = rows.copy()
        else:
            rounded = rows if space.dtype.kind == "f" else np.rint(rows)
            converted = np.clip(rounded, space.low, space.high).astype(space.dtype)
        return converted

    def options(self, mask: Any) -> Array:
        """An entry for each option, from sb3-contrib's flat form or from Gymnasium's."""
        return allowed_options(
            mask, self.counts, isinstance(self.space, spaces.MultiBinary), self.space
        )
