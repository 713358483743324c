"""From Python's values to the plain data of configs and logs."""

from __future__ import annotations

import enum
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._native import Error

MAX_DEPTH = 60
# Below these, names are the user's own, and may have dots.
USERS_KEYS = ("env.kwargs", "eval.env.kwargs", "model.kwargs", "log.info")
# JSON leaves these as they are, but YAML does not.
NOT_FOR_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def plain(
    value: Any, otherwise: Callable[[Any], Any], depth: int = 0, spell: Callable[[str], Any] = str
) -> Any:
    """What JSON can hold. `otherwise` gives something simpler for anything else, or raises.

    As in a config, infinity and NaN are the text that YAML has for them, or what `spell` makes of that.
    """
    if depth > MAX_DEPTH:
        raise Error(f"a value is nested more than {MAX_DEPTH} levels deep, or holds itself")
    if isinstance(value, (enum.Enum, type)):
        return plain(otherwise(value), otherwise, depth + 1, spell)
    if isinstance(value, float) and not math.isfinite(value):
        return spell(".nan" if math.isnan(value) else ".inf" if value > 0 else "-.inf")
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: plain(item, otherwise, depth + 1, spell) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [plain(item, otherwise, depth + 1, spell) for item in value]
    simpler = value.tolist() if hasattr(value, "tolist") else otherwise(value)
    return plain(simpler, otherwise, depth + 1, spell)


def to_json(data: Any) -> str:
    """For Rust, which takes no lone surrogate, as a file's name may have."""
    return json.dumps(data, ensure_ascii=False).encode(errors="replace").decode()


def dotted(keys: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    """Each config key by itself, so that a dict leaves the other keys of its section alone."""
    for name, value in keys.items():
        key = f"{section}.{name}" if section else name
        if not isinstance(name, str) or "=" in name:
            raise Error(f"{name!r} cannot be a config key")
        is_users = key.startswith(tuple(f"{users_key}." for users_key in USERS_KEYS))
        if isinstance(value, Mapping) and value and not is_users and key.count(".") < MAX_DEPTH:
            yield from dotted(value, key)
        else:
            yield key, value


def override(key: str, data: Any) -> str:
    """`KEY=VALUE`, for `plain` data."""
    text = NOT_FOR_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", to_json(data))
    return f"{key}={text}"
