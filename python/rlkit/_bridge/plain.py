"""What `rlkit_save` returns, as JSON that gives the same values and types back, and runs nothing.

A scalar stands for itself. Anything else is a list that starts with its kind.
"""

from __future__ import annotations

import base64
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from .problems import Problem

MAX_BYTES, MAX_DEPTH = 16 << 20, 32
NUMBER_BYTES = 8
COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
PLAIN = "return numbers, text, lists, dicts and NumPy arrays"


def are_numbers(items: Iterable[Any]) -> bool:
    """Such items stand for themselves, which spares a long history a call for each."""
    return {bool, int, float}.issuperset(map(type, items))


class Packer:
    """Packs one copy's state, within the limits."""

    def __init__(self, room: int = MAX_BYTES) -> None:
        self.room = room

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            problem = f"`rlkit_save` returned more than {MAX_BYTES >> 20} MiB"
            raise Problem(problem, "return only what changes, and outlasts an episode")

    def pack(self, value: Any, path: tuple[Any, ...] = ()) -> Any:
        if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufcSU":
            self.spend(value.nbytes)
            shape = value.shape if isinstance(value, np.ndarray) else None
            return ["numpy", value.dtype.str, shape, base64.b64encode(value.tobytes()).decode()]
        if value is None or type(value) in (bool, int, float, str, bytes):
            self.spend(len(value) if isinstance(value, (str, bytes)) else 0)
            return ["bytes", base64.b64encode(value).decode()] if type(value) is bytes else value
        if not isinstance(value, (dict, deque, *COLLECTIONS.values())):
            place = "".join(f"[{key!r}]" for key in path)
            raise Problem(f"`rlkit_save(){place}` is {value!r:.80}, not plain data", PLAIN)
        if len(path) == MAX_DEPTH:
            raise Problem(f"`rlkit_save` returned data more than {MAX_DEPTH} levels deep", PLAIN)
        self.spend(NUMBER_BYTES * len(value))  # type: ignore[arg-type]
        return self.pack_items(value, path)

    def pack_items(self, value: Any, path: tuple[Any, ...]) -> list[Any]:
        if isinstance(value, dict):
            if are_numbers(value) and are_numbers(value.values()):
                return ["dict", list(map(list, value.items()))]
            pairs = ((key, item, (*path, key)) for key, item in value.items())
            return ["dict", [[self.pack(k, at), self.pack(v, at)] for k, v, at in pairs]]
        packed = (self.pack(item, (*path, index)) for index, item in enumerate(value))
        items = list(value if are_numbers(value) else packed)
        if isinstance(value, deque):
            return ["deque", items, value.maxlen]
        return [next(name for name, kind in COLLECTIONS.items() if isinstance(value, kind)), items]


def unpack(packed: Any) -> Any:
    match packed:
        case ["numpy", dtype, shape, text]:
            data = bytearray(base64.b64decode(text))
            array = np.ndarray(shape or (), dtype, data)
            return array[()] if shape is None else array
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["dict", pairs]:
            return {unpack(key): unpack(item) for key, item in pairs}
        case ["deque", items, length]:
            return deque(map(unpack, items), length)
        case [kind, items]:
            return COLLECTIONS[kind](map(unpack, items))
    return packed
