"""From the config's JSON to the values that constructors want."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np


def with_infinities(value: Any) -> Any:
    """The config travels as JSON, in which YAML's `.inf` and `.nan` can only be text."""
    if isinstance(value, dict):
        return {key: with_infinities(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_infinities(item) for item in value]
    if isinstance(value, str) and value.lower() in (".inf", "+.inf", "-.inf", ".nan"):
        return float(value.replace(".", ""))
    return value


def is_stock(creator: object) -> bool:
    """Whether this class or function is Gymnasium's, ALE's or EnvPool's own."""
    return package_of(creator) in ("gymnasium", "ale_py", "envpool")


def package_of(creator: object) -> str:
    return module_of(creator).partition(".")[0]


def module_of(creator: object) -> str:
    """Some of SWIG's types have none."""
    return str(getattr(creator, "__module__", ""))


def gymnasium_names(value: object) -> set[str]:
    """Those of Gymnasium's classes that `value` is an instance of."""
    return {kind.__name__ for kind in type(value).__mro__ if package_of(kind) == "gymnasium"}


def parameters(creator: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(creator).parameters)
    except ValueError:
        return {}


def as_declared(
    creator: Callable[..., Any], arguments: dict[str, Any], otherwise: Callable[[Any], Any]
) -> dict[str, Any]:
    """YAML has only lists, where stock classes insist on the tuples or arrays that they declare."""
    if not is_stock(creator):
        return arguments
    declared = {name: str(item.annotation).lower() for name, item in parameters(creator).items()}

    def convert(kind: str, items: list[Any]) -> Any:
        if "ndarray" in kind:
            return np.array(items)
        return tuple(items) if "tuple" in kind and "list" not in kind else otherwise(items)

    return {
        name: convert(declared.get(name, ""), value) if isinstance(value, list) else value
        for name, value in arguments.items()
    }
