"""Translates between Gymnasium's action spaces and rlkit's rows of numbers and then choices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from .action_layout import ActionLayout, name_of
from .problems import Problem
from .spaces import inner_bound, parts, unsupported
from .values import Array, allowed_options

# Of float32, between the bounds of a float64 action.
FEWEST_STEPS = 64


class Actions:
    """An action space of one array."""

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
            remedy = "wrap it into Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those"
            raise unsupported("action", space, remedy)
        self.shape = [int(side) for side in space.shape]
        self.width = int(np.prod(self.shape))

    def describe(self) -> dict[str, Any]:
        """Its part of `Spaces` in src/env/gym/spaces.rs."""
        return {
            "action": self.description,
            "action_entries": [],
            "action_type": self.space.dtype.name,
            "action_shape": self.shape,
            "action_start": self.start.ravel().tolist() if self.has_start else [],
            "action_whole": not self.counts and self.space.dtype.kind != "f",
        }

    def entry(self, path: list[dict[str, Any]]) -> dict[str, Any]:
        """As `ActionEntry` in src/env/action.rs."""
        return {
            "path": path,
            "shape": self.shape,
            "dtype": self.space.dtype.name,
            "counts": self.counts,
            "starts": np.broadcast_to(self.start.ravel(), len(self.counts)).tolist(),
            "are_switches": isinstance(self.space, spaces.MultiBinary),
        }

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

    def convert_batch(self, rows: Array, to_library: Callable[[Array], Any]) -> Any:
        return to_library(self.convert(rows))

    def options(self, mask: Any) -> Array:
        """An entry for each option, from sb3-contrib's flat form or from Gymnasium's."""
        return allowed_options(
            mask, self.counts, isinstance(self.space, spaces.MultiBinary), self.space
        )


def with_paths(space: Any) -> Iterator[tuple[list[dict[str, Any]], Any]]:
    """Each leaf, after its keys as `Key` in src/env/action.rs has them."""
    if (inner := parts(space)) is None:
        yield [], space
    for key, part in inner or ():
        if not isinstance(key, (str, int)):
            raise unsupported("action", space, "give its Dict strings or integers as keys")
        in_dict = "Name" if isinstance(key, str) else "Number"
        step = {in_dict if isinstance(space, spaces.Dict) else "Index": key}
        yield from (([step, *path], leaf) for path, leaf in with_paths(part))


class NestedActions:
    """A Dict or a Tuple. Its entries come in the order of the `known` names, as a policy has learnt them."""

    def __init__(self, space: Any, known: list[str]) -> None:
        ranks = {name: rank for rank, name in enumerate(known)}
        found = sorted(with_paths(space), key=lambda item: ranks.get(name_of(item[0]), len(known)))
        self.leaves = [Actions(leaf) for _, leaf in found]
        self.entries = [leaf.entry(path) for leaf, (path, _) in zip(self.leaves, found)]
        self.layout = ActionLayout(self.entries)
        self.counts, self.width = self.layout.counts, self.layout.width
        self.options = self.layout.options

    def describe(self) -> dict[str, Any]:
        boxes = [leaf.description["Continuous"] for leaf in self.leaves if not leaf.counts]
        bounds = {side: [x for box in boxes for x in box[side]] for side in ("low", "high")}
        action: dict[str, Any] = {"Mixed": bounds, "counts": self.counts}
        if not self.counts:
            action = {"Continuous": bounds}
        elif not boxes:
            action = (
                {"MultiDiscrete": self.counts} if self.width > 1 else {"Discrete": self.counts[0]}
            )
        return {
            "action": action,
            "action_entries": self.entries,
            "action_shape": [self.width],
            "action_start": [],
            "action_whole": False,
        }

    def arrays(self, rows: Array) -> list[Array]:
        pairs = zip(self.leaves, self.layout.entries)
        return [leaf.convert(rows[:, entry.columns]) for leaf, entry in pairs]

    def convert(self, rows: Array) -> list[Any]:
        """An action for each row."""
        return [self.layout.nested(values) for values in zip(*self.arrays(rows))]

    def convert_batch(self, rows: Array, to_library: Callable[[Array], Any]) -> Any:
        return self.layout.nested(list(map(to_library, self.arrays(rows))))


def actions_of(space: Any, trained: dict[str, Any] | None) -> Actions | NestedActions:
    """`trained` is the layout of a policy that is to act there."""
    if parts(space) is None:
        return Actions(space)
    return NestedActions(space, trained["actions"] if trained else [])
