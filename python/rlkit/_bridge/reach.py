"""Finds the places where a controller's code can keep something from one call to the next."""

from __future__ import annotations

import dis
import gc
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .snapshot import is_user_code, source_of, with_inner

# What holds a value, and its name there.
Place = tuple[Any, str]
UNSET = object()
IMMUTABLE_TYPE = 1 << 8


def read(holder: Any, name: str) -> Any:
    if isinstance(holder, (dict, type)):
        return (holder if isinstance(holder, dict) else vars(holder)).get(name, UNSET)
    try:
        return getattr(holder, name)
    except ValueError:  # an empty cell
        return UNSET


def write(holder: Any, name: str, value: Any) -> None:
    if not isinstance(holder, dict):
        delattr(holder, name) if value is UNSET else setattr(holder, name, value)
    elif value is UNSET:
        del holder[name]
    else:
        holder[name] = value


class Reach:
    """Follows the user's code, and that of `packages`, through every name that it uses.

    A library's insides are left out: copies of its registries and caches would be slow, or break it.
    """

    def __init__(self, target: Any, packages: set[str]) -> None:
        self.packages = packages
        self.places: list[Place] = []
        self.namespaces: dict[int, Any] = {}
        self.used: set[str] = set()
        self.assigned: set[str] = set()
        seen: dict[int, Any] = {}
        waiting = [target]
        while waiting:
            while waiting:
                if id(each := waiting.pop()) not in seen:
                    seen[id(each)] = each
                    waiting += filter(gc.is_tracked, self.visit(each))
            named = [(holder, name) for holder in self.namespaces.values() for name in self.used]
            waiting = [value for place in named if id(value := read(*place)) not in seen]
        for holder, name in sorted(named, key=lambda place: place[1]):
            if name in self.assigned or read(holder, name) is not UNSET:
                self.places.append((holder, name))

    def is_own(self, name: object) -> bool:
        # What was sent from a script or a notebook has no module in this process.
        if name == "__main__" or (module := sys.modules.get(str(name))) is None:
            return True
        if str(name).partition(".")[0] in self.packages:
            return True
        path = source_of(module)
        # A folder without `__init__.py` only leads to other modules.
        return is_user_code(path) if path else "__path__" in getattr(module, "__dict__", {})

    def visit(self, each: Any) -> list[Any]:
        """Notes what is the user's, and gives what it leads to."""
        kind = type(each)
        if issubclass(kind, ModuleType):
            if self.is_own(each.__name__):
                self.namespaces[id(vars(each))] = vars(each)
            return []
        if issubclass(kind, type):
            if each.__flags__ & IMMUTABLE_TYPE or not self.is_own(each.__module__):
                return []
            self.namespaces[id(each)] = each
            methods = (value for value in vars(each).values() if hasattr(type(value), "__get__"))
            return [*each.__bases__, *methods]
        if kind is not FunctionType:
            return gc.get_referents(each)
        places: list[Place] = [(cell, "cell_contents") for cell in each.__closure__ or ()]
        places += [(each, name) for name in ("__defaults__", "__kwdefaults__", "__dict__")]
        if self.is_own(each.__globals__.get("__name__")):
            self.places += places
            self.namespaces[id(each.__globals__)] = each.__globals__
            for code in with_inner(each.__code__):
                self.note_names(code)
        return [read(*place) for place in places]

    def note_names(self, code: CodeType) -> None:
        # Python's own, such as `__dict__` and `__class__`, hold no controller's state.
        self.used.update(name for name in code.co_names if not name.startswith("__"))
        steps = dis.get_instructions(code)
        self.assigned.update(s.argval for s in steps if s.opname in ("STORE_GLOBAL", "STORE_ATTR"))
