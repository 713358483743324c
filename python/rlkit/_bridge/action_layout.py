"""Where each array of an action lies in rlkit's rows. It needs no Gymnasium."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .problems import Problem
from .values import Array, allowed_options, shaped

MATCH_ACTIONS = "give an action of the environment's `action_space`"


def name_of(path: list[dict[str, Any]]) -> str:
    return ".".join(str(key) for step in path for key in step.values())


class Entry:
    """From an `ActionEntry` of src/env/action.rs, whose values start at this column."""

    def __init__(self, facts: dict[str, Any], first: int) -> None:
        self.keys = [key for step in facts["path"] for key in step.values()]
        self.in_tuple = ["Index" in step for step in facts["path"]]
        self.name = "action" + "".join(f"[{key!r}]" for key in self.keys)
        self.shape, self.type = tuple(facts["shape"]), np.dtype(facts["dtype"])
        self.counts, self.are_switches = facts["counts"], facts["are_switches"]
        self.starts = np.reshape(facts["starts"], self.shape) if any(facts["starts"]) else None
        self.columns = slice(first, first + math.prod(self.shape))

    def find(self, action: Any) -> Any:
        part = action
        for key in self.keys:
            try:
                part = part[key]
            except (KeyError, IndexError, TypeError):
                problem = f"there is no `{self.name}` in {action!r:.100}"
                raise Problem(problem, MATCH_ACTIONS) from None
        return part

    def value(self, rows: Array, batch: tuple[int, ...]) -> Any:
        values: Array = rows[..., self.columns].reshape(batch + self.shape)
        if self.type.kind != "f":
            values = np.rint(values).astype(np.int64)
            values = values if self.starts is None else values + self.starts
        return values.astype(self.type, copy=False)[()]


class ActionLayout:
    def __init__(self, entries: list[dict[str, Any]]) -> None:
        # Where the next number goes, and the next choice.
        ends = [0, sum(math.prod(facts["shape"]) for facts in entries if not facts["counts"])]
        self.entries: list[Entry] = []
        for facts in entries:
            self.entries.append(Entry(facts, ends[bool(facts["counts"])]))
            ends[bool(facts["counts"])] = self.entries[-1].columns.stop
        self.width, self.counts = ends[1], [n for entry in self.entries for n in entry.counts]

    def nested(self, values: Sequence[Any]) -> Any:
        """From a value for each entry."""
        return nest(list(zip(self.entries, values)), 0) if self.entries[0].keys else values[0]

    def flat(self, action: Any, batch: tuple[int, ...] = ()) -> Array:
        """Each entry's values in turn, as src/env/flat.rs has them."""
        try:
            found = [shaped(x.find(action), batch + x.shape, x.name) for x in self.entries]
        except Problem as problem:
            raise Problem(str(problem), MATCH_ACTIONS) from None
        return np.concatenate([x.reshape(*batch, -1) for x in found], -1, dtype=np.float64)

    def options(self, mask: Any) -> Array:
        """An entry for each option, from a flat mask, or from one that is nested as the action is."""
        first, choices = self.entries[0], [entry for entry in self.entries if entry.counts]
        if not (
            first.keys and isinstance(mask, (Mapping, tuple) if first.in_tuple[0] else Mapping)
        ):
            are_switches = first.are_switches and not first.keys
            return allowed_options(mask, self.counts, are_switches, "each choice")
        allowed = []
        for entry in choices:
            part: Any = mask
            for key in entry.keys:
                by_key = dict(enumerate(part)) if isinstance(part, (tuple, list)) else part
                part = by_key.get(key) if isinstance(by_key, Mapping) else None
            part = np.ones(sum(entry.counts)) if part is None else part
            allowed.append(allowed_options(part, entry.counts, entry.are_switches, entry.name))
        return np.concatenate(allowed)


def nest(pairs: list[tuple[Entry, Any]], depth: int) -> Any:
    """Of entries whose keys agree up to this depth, each with its value."""
    first, value = pairs[0]
    if depth == len(first.keys):
        return value
    groups: dict[Any, list[tuple[Entry, Any]]] = {}
    for pair in pairs:
        groups.setdefault(pair[0].keys[depth], []).append(pair)
    inner = {key: nest(group, depth + 1) for key, group in groups.items()}
    return tuple(inner[index] for index in sorted(inner)) if first.in_tuple[depth] else inner
