"""Hindsight for an environment that is a batch itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .columns import offered
from .entries import ACHIEVED, DESIRED
from .goals import GoalFunction, Rules, rules_of
from .hooks import inner_copies, layers, of_copies
from .spaces import entry
from .values import as_array


def rules_of_each(env: Any, count: int, convert: Any) -> list[Rules]:
    """The batch's own for every environment, or else those of its copies. Empty if any has none."""
    if own := rules_of(env, convert):
        return [own] * count
    inner = enumerate(rules_of_copies(env, count))
    return [rules.within(layers(env), convert, row) for row, rules in inner]


def rules_of_copies(env: Any, count: int) -> list[Rules]:
    if copies := inner_copies(env):
        found = [rules for rules in map(rules_of, copies) if rules]
        return found if len(found) == len(copies) else []
    names = ("compute_reward", "compute_terminated")
    calls = [(name, call) for name in names for call in of_copies(env, name)]
    if not calls or calls[0][0] != names[0]:
        return []

    def of_copy(row: int, name: str, call: Any) -> GoalFunction:
        """Copies in other processes can only be asked all at once."""
        return GoalFunction(name, lambda *arguments: call(*arguments)[row])

    functions = [[of_copy(row, *named) for named in calls] for row in range(count)]
    return [Rules(reward, next(iter(rest), None)) for reward, *rest in functions]


def goals_of(observations: Any, row: int) -> Any:
    """Of one environment. Its last observation may be an item of a list."""
    if not isinstance(observations, Mapping):
        return None if observations is None else observations[row]
    return {key: pick(entry(observations, key, "observation"), row) for key in (ACHIEVED, DESIRED)}


def pick(values: Any, row: int) -> Any:
    if isinstance(values, Mapping):
        return {key: pick(part, row) for key, part in values.items()}
    return tuple(pick(part, row) for part in values) if isinstance(values, tuple) else values[row]


def infos_of(info: Any, count: int) -> list[dict[str, Any]]:
    """Each environment's numbers and arrays."""
    keys = info if isinstance(info, Mapping) else {key: None for one in info for key in one or ()}
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    for key in (key for key in keys if isinstance(key, str) and not key.startswith("_")):
        values, has = offered(info, key, count)
        shape = (len(values),) if type(values) is list else tuple(getattr(values, "shape", ()))
        for row in has.nonzero()[0] if shape[:1] == (count,) else ():
            if (value := as_array(values[row])) is not None:
                infos[row][key] = value.copy()[()]
    return infos
