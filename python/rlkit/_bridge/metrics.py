"""`log.info`: an episode's `info` values, reduced to one number for each key."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from .problems import Problem
from .values import as_number

SUCCESS = "is_success"

COMBINE: dict[str, Callable[[float, float], float]] = {
    "last": lambda _, new: new,
    "sum": operator.add,
    "mean": operator.add,
    "min": min,
    "max": max,
}


def name_in(info: Mapping[Any, Any], key: str) -> str:
    """Gymnasium-Robotics' mazes say `success` for `is_success`."""
    return "success" if key == SUCCESS and key not in info else key


def look_up(info: Any, key: str) -> Any:
    """`a.b` is `info["a.b"]`, or else `info["a"]["b"]`."""
    if not isinstance(info, Mapping):
        return None
    key = name_in(info, key)
    if key in info or "." not in key:
        return info.get(key)
    outer, _, inner = key.partition(".")
    return look_up(info.get(outer), inner)


def not_a_number(key: str, found: Any) -> Problem:
    hint = "take it out of `log.info`, which a resume may change too"
    shown = f"of shape {tuple(found.shape)}" if getattr(found, "ndim", 0) > 1 else f"{found!r:.80}"
    return Problem(f"`info[{key!r}]` is {shown}, not a number", hint, "log.info")


class Metrics:
    """The running figures of one environment's episode."""

    def __init__(self, reductions: dict[str, str]) -> None:
        self.reductions = reductions
        self.totals: dict[str, tuple[float, int]] = {}

    def add(self, info: Any) -> None:
        for key, reduction in self.reductions.items():
            found = look_up(info, key)
            if found is None:
                continue
            value = float(found) if isinstance(found, (float, int)) else as_number(found)
            if value is None:
                raise not_a_number(key, found)
            total, count = self.totals.get(key, (value, 0))
            self.totals[key] = (COMBINE[reduction](total, value) if count else value, count + 1)

    def result(self) -> list[float]:
        """NaN for a key that the episode never reported."""
        results = []
        for key, reduction in self.reductions.items():
            total, count = self.totals.get(key, (math.nan, 1))
            results.append(total / count if reduction == "mean" else total)
        return results
