"""Keeps observations as their environment gave them, for a controller in another process."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from .spaces import Writer, parts
from .values import as_array


def plain(space: Any, value: Any, row: int | None) -> Any:
    """In dicts, tuples and NumPy's arrays. Of a batch, it takes one `row`."""
    if (inner := parts(space)) is not None:
        present = [pair for pair in inner if not isinstance(value, Mapping) or pair[0] in value]
        found = {key: plain(part, value[key], row) for key, part in present}
        return found if isinstance(space, spaces.Dict) else tuple(found.values())
    value = value if row is None else value[row]
    if (array := as_array(value)) is None:
        return value
    if isinstance(space, spaces.Discrete):
        return int(array.item())
    return array.reshape(space.shape) if array.squeeze().shape == squeezed(space) else array


def squeezed(space: Any) -> tuple[int, ...]:
    return tuple(side for side in space.shape or () if side != 1)


class Shown:
    def __init__(self, space: Any, rows: int) -> None:
        self.space, self.pickles = space, [pickle.dumps(None)] * rows

    def keep(self, row: int, observation: Any, is_batch: bool = False) -> None:
        self.pickles[row] = pickle.dumps(plain(self.space, observation, row if is_batch else None))

    def keeping(self, write: Writer) -> Writer:
        def write_and_keep(row: int, observation: Any) -> None:
            write(row, observation)
            self.keep(row, observation)

        return write_and_keep
