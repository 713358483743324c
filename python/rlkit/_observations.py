"""From observations as an environment gives them to the rows that a policy takes.

The checkpoint says where each part lies, so this needs no Gymnasium.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._bridge.values import Array, as_array
from ._native import Error

# The shape of a batch: `(count,)`, or `()` for a single observation.
Batch = tuple[int, ...]

FLATTEN = "if it has choices in it, give `gymnasium.spaces.flatten(space, observation)`"


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)


class Part:
    """One array of an observation."""

    def __init__(self, facts: dict[str, Any], is_exact: bool) -> None:
        """Unless it `is_exact`, only the flattened size of what is no image is known."""
        form = facts["form"]
        self.path, self.shape = form["path"], tuple(form["shape"])
        self.name = "observation" + "".join(f"[{key!r}]" for key in self.path)
        self.start, self.is_image = facts["start"], facts["image"]
        self.is_exact = is_exact or self.is_image
        self.counts, self.firsts = np.array(form["counts"], int), np.array(form["starts"], int)
        self.is_choices = bool(form["counts"])

    def find(self, observation: Any) -> Any:
        for key in self.path:
            if isinstance(observation, Mapping):
                found = [
                    observation[given_key] for given_key in observation if str(given_key) == key
                ]
            else:
                is_there = isinstance(observation, (tuple, list)) and key.isdecimal()
                found = observation[int(key) :][:1] if is_there else []
            if not found:
                raise Error(f"the policy needs `{self.name}`, which is missing")
            observation = found[0]
        return observation

    def batch_of(self, shape: tuple[int, ...]) -> Batch:
        if shape == self.shape:
            return ()
        if shape[1:] == self.shape:
            return shape[:1]
        measure = squeezed if self.is_exact else math.prod
        # A first axis of length 1 fits both, and is a batch's if there is one axis too many.
        for batch in (shape[:1], ()) if len(shape) > len(self.shape) else ((), shape[:1]):
            if measure(shape[len(batch) :]) == measure(self.shape):
                return batch
        problem = f"`{self.name}` has the shape {shape}, but the policy takes {self.shape}"
        raise Error(f"{problem}, or a batch of such" + f"\n  {FLATTEN}" * (not self.is_exact))

    def read(self, observation: Any) -> tuple[Array, Batch]:
        """As floats, or as the bytes of an image."""
        value = self.find(observation)
        is_plain = type(value) is np.ndarray and value.dtype.kind in "biuf"
        if (array := value if is_plain else as_array(value)) is None:
            raise Error(f"`{self.name}` is {value!r:.80}, not an array of numbers")
        batch = self.batch_of(array.shape)
        if self.is_choices:
            return self.one_hot(array.reshape(-1, len(self.counts))), batch
        if not self.is_image:
            return array.astype(np.float32, copy=False), batch
        if array.dtype != np.uint8 and not np.array_equal(array, np.rint(array).clip(0, 255)):
            raise Error(f"`{self.name}` is an image, and takes whole numbers from 0 to 255")
        return array.astype(np.uint8, copy=False), batch

    def one_hot(self, chosen: Array) -> Array:
        index = chosen - self.firsts
        if not ((index >= 0) & (index < self.counts)).all():
            raise Error(f"`{self.name}` has a choice outside its space: {chosen.tolist()!r:.80}")
        rows = np.zeros((len(chosen), self.counts.sum()), np.float32)
        np.put_along_axis(rows, index.astype(int) + self.counts.cumsum() - self.counts, 1, axis=1)
        return rows


class Layout:
    def __init__(self, facts: dict[str, Any]) -> None:
        """As src/binding/policy.rs describes it."""
        parts = [Part(part_facts, facts["has_forms"]) for part_facts in facts["parts"]]
        self.keys = {part.path[0] for part in parts if part.path}
        # What only the critics saw is not asked for.
        self.parts = [part for part, part_facts in zip(parts, facts["parts"]) if part_facts["seen"]]
        self.is_whole = len(parts) == 1
        self.type = np.uint8 if facts["has_pixels"] else np.float32
        self.row_bytes = facts["width"] * np.dtype(self.type).itemsize
        whole = {"path": [], "shape": [facts["width"]], "counts": [], "starts": []}
        # For a Dict or a Tuple that comes flattened.
        self.flat = Part({"form": whole, "start": 0, "image": False}, is_exact=True)
        self.takes_flat = bool(self.keys) and not facts["has_pixels"]

    def rows(self, observation: Any) -> tuple[bytes, Batch]:
        is_flat = self.takes_flat and isinstance(observation, np.ndarray)
        parts = [self.flat] if is_flat else self.parts
        if is_flat or self.is_whole:
            array, batch = parts[0].read(observation)
            return array.tobytes(), batch
        arrays, batches = zip(*(part.read(observation) for part in parts))
        if len({math.prod(batch) for batch in batches}) > 1:
            sizes = ", ".join(f"{math.prod(n)} in `{part.name}`" for part, n in zip(parts, batches))
            raise Error(f"the observation's entries are batches of different sizes: {sizes}")
        batch = max(batches)
        rows = np.zeros((math.prod(batch), self.row_bytes), np.uint8)
        for part, array in zip(parts, arrays):
            if array.size:
                row_bytes = np.ascontiguousarray(array).reshape(len(rows), -1).view(np.uint8)
                rows[:, part.start : part.start + row_bytes.shape[1]] = row_bytes
        return rows.tobytes(), batch
