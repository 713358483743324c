"""Each number of a tensor that is being traced has an id, which says where it comes from.

A positive id is of one of a node's numbers, for one sample of the batch or for any. The others are
constants. An id fits a float64 and 0 stands for 0, so PyTorch's own functions can rearrange and pad them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[Any]

COLUMN_BITS, SAMPLE_BITS = 30, 3
NODE_SHIFT = COLUMN_BITS + SAMPLE_BITS
ANY_SAMPLE = (1 << SAMPLE_BITS) - 1
# What `owners` gives for a constant.
NO_NODE = -1


def variables(node: int, columns: Any, sample: Any = ANY_SAMPLE) -> Ids:
    tag = np.asarray(sample, np.int64) << COLUMN_BITS
    return np.asarray((node + 1) << NODE_SHIFT | tag | np.asarray(columns, np.int64))


def constants(values: Any) -> Ids:
    with np.errstate(over="ignore"):
        return np.asarray(-np.array(values, np.float32).view(np.uint32).astype(np.int64))


def values_of(ids: Ids) -> NDArray[np.float32]:
    """Of constants."""
    return np.asarray(-ids).astype(np.uint32).view(np.float32)


def owners(ids: Ids) -> Ids:
    return np.asarray(np.maximum(ids >> NODE_SHIFT, 0) - 1)


def only_owner(ids: Ids) -> int | None:
    least, most = owners(np.array([ids.min(), ids.max()]))
    return int(least) if least == most else None


def each_owner(ids: Ids) -> list[int]:
    only = only_owner(ids)
    return [only] if only is not None else distinct(owners(ids).ravel())[0].tolist()


def samples(ids: Ids) -> Ids:
    return np.where(ids > 0, ids >> COLUMN_BITS & ANY_SAMPLE, ANY_SAMPLE)


def columns(ids: Ids) -> Ids:
    return np.asarray(ids & (1 << COLUMN_BITS) - 1)


def for_sample(ids: Ids, sample: Any) -> Ids:
    tag = np.asarray(sample, np.int64) << COLUMN_BITS
    return np.where(ids > 0, ids & ~(ANY_SAMPLE << COLUMN_BITS) | tag, ids)


def moved_to(ids: Ids, node: int) -> Ids:
    """The same samples and columns of another node."""
    return np.asarray(ids & (1 << NODE_SHIFT) - 1 | (node + 1) << NODE_SHIFT)


def distinct(ids: Ids) -> tuple[Ids, Ids]:
    """Those of a vector in the order that they first come in, and where each is among those."""
    values, firsts, places = np.unique(ids, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return values[order], np.argsort(order)[places]


def as_view(indices: Ids) -> list[tuple[int, int]] | None:
    """The length and step of each side, outermost first, if a view of an array can have these."""
    sides: list[tuple[int, int]] = []
    while len(indices) > 1:
        steps = np.diff(indices)
        others = np.flatnonzero(steps != steps[0])
        length = int(others[0]) + 1 if len(others) else len(indices)
        if steps[0] < 0 or len(indices) % length:
            return None
        if (np.diff(indices.reshape(-1, length)) != steps[0]).any():
            return None
        sides.insert(0, (length, int(steps[0])))
        indices = indices[::length]
    return sides
