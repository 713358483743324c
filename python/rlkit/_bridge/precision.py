"""Notices numbers of an observation that vary, but no longer do as float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .entries import Leaf, Observed
from .values import Array, as_array

# The first so many observations, or batches of them, are looked at.
LOOKS = 256
# A smaller share of a number is only the rounding of float64.
ROUNDING = 16 * np.finfo(np.float64).eps

Writer = Callable[[Any, Any], None]


class Precision:
    def __init__(self, observed: Observed, warnings: dict[str, str]) -> None:
        self.leaves = [
            leaf for leaf in observed.leaves if leaf.is_box and leaf.size and not leaf.image
        ]
        self.warnings, self.looks = warnings, 0
        # The least and the largest of each number so far, by the name of its leaf.
        self.ranges: dict[str, Array] = {}

    def watch(self, owner: object, name: str) -> None:
        """Stands in for the writer that is this attribute, until it has seen enough."""
        write: Writer = getattr(owner, name)

        def watching(rows: Any, observation: Any) -> None:
            write(rows, observation)
            if self.looks < LOOKS:
                self.look(observation)
            else:
                setattr(owner, name, write)

        setattr(owner, name, watching)

    def look(self, observation: Any) -> None:
        self.looks += 1
        for leaf in self.leaves:
            values = as_array(leaf.find(observation))
            if values is not None and values.dtype != np.float32:
                self.add(leaf, values.reshape(-1, leaf.size).astype(np.float64))

    def add(self, leaf: Leaf, rows: Array) -> None:
        rows = np.concatenate([self.ranges.get(leaf.name, rows), rows])
        least, most = self.ranges[leaf.name] = np.stack([rows.min(axis=0), rows.max(axis=0)])
        if self.looks < LOOKS:
            return
        with np.errstate(all="ignore"):
            is_same = least.astype(np.float32) == most.astype(np.float32)
            lost = np.flatnonzero(is_same & (most - least > ROUNDING * np.abs(most)))
        for at in lost[:1]:
            self.warnings["flattened numbers"] = (
                f"number {at} of `{leaf.name}` has been from {least[at]:.17g} to {most[at]:.17g}, "
                "which are all the same in the float32 that the policy sees; take away what they "
                "have in common, by `env.wrappers` if need be"
            )
