"""The random generators that an environment keeps for itself, and that outlast its episodes.

They are the user's to seed, so they are left as they are, and their states are saved.
"""

from __future__ import annotations

import itertools
import json
import random
import sys
from collections import deque
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from .arguments import module_of, package_of

# How many of an environment's values are looked at, nearest first, and of one list or dict.
MAX_VALUES, MAX_ITEMS = 5000, 64
PLAIN = (str, bytes, int, float, type(None), np.ndarray, np.generic)
OPEN = (gymnasium.Env, gymnasium.vector.VectorEnv, gymnasium.Space)
# The packages whose wrappers lie around an environment with many agents.
TEAMS = ("pettingzoo", "supersuit", __package__)


def is_generator(value: object) -> bool:
    kinds = (np.random.Generator, np.random.RandomState, random.Random)
    if isinstance(value, kinds):
        return not isinstance(value, random.SystemRandom)
    return type(value) is getattr(sys.modules.get("torch"), "Generator", None)


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    """`state` has been through JSON."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    else:
        generator.set_state(sys.modules["torch"].ByteTensor(state))


def encode(states: dict[str, Any]) -> str | None:
    """As text, since rlkit's JSON has no room for integers of 128 bits."""
    return json.dumps(states, default=lambda array: array.tolist()) if states else None


def follow(value: Any, route: tuple[Any, ...]) -> Any:
    """What is now where `Search.inside` once led, or None."""
    try:
        for name in route:
            if isinstance(value, dict):
                value = dict.get(value, name)
            else:
                value = value[name] if type(value) in (list, tuple) else vars(value)[name]
    except (LookupError, TypeError):
        return None
    return value


class Search:
    """The generators that can be reached from some objects, each by the path that leads to it."""

    def __init__(self, roots: dict[str, Any], modules: Collection[str]) -> None:
        self.roots, self.modules = roots, modules
        # That of the last reset.
        self.seed: int | None = None
        self.found: dict[str, Any] = {}
        # For each, the names and indices from the roots to it.
        self.routes: dict[str, tuple[object, ...]] = {}
        self.looks = 0

    def look(self) -> dict[str, Any]:
        # Some are made on first use, so the search is repeated, less and less often.
        self.looks += 1
        if self.looks < 8 or self.looks.bit_count() == 1:
            return self.again()
        # Seeding a space, for one, puts a new generator in the place of the old.
        for path, route in self.routes.items():
            if (current := follow(self.roots, route)) is not self.found[path]:
                if not is_generator(current):
                    return self.again()
                self.found[path] = current
        return self.found

    def again(self) -> dict[str, Any]:
        waiting: deque[tuple[tuple[object, ...], Any]]
        waiting = deque(((name,), root) for name, root in self.roots.items())
        seen: set[int] = set()
        self.found, self.routes = {}, {}
        while waiting and len(seen) < MAX_VALUES:
            route, value = waiting.popleft()
            if id(value) not in seen:
                seen.add(id(value))
                if is_generator(value):
                    path = ".".join(map(str, route))
                    self.found[path], self.routes[path] = value, route
                else:
                    inner = (item for item in self.inside(value) if not isinstance(item[1], PLAIN))
                    waiting.extend(((*route, name), part) for name, part in inner)
        return self.found

    def inside(self, value: Any) -> Iterator[tuple[object, Any]]:
        """What the user's objects, Gymnasium's and plain containers hold. No code of theirs runs."""
        kind = type(value)
        if issubclass(kind, dict):
            items = itertools.islice(dict.items(value), MAX_ITEMS)
            yield from (item for item in items if isinstance(item[0], (str, int)))
        elif kind in (list, tuple):
            yield from enumerate(value[:MAX_ITEMS])
        elif kind is ModuleType:
            if value.__name__ in self.modules:
                yield from (item for item in vars(value).items() if not item[0].startswith("__"))
        elif issubclass(kind, type):
            if module_of(value) in self.modules:
                yield from vars(value).items()
        elif module_of(kind) in self.modules or issubclass(kind, OPEN) or package_of(kind) in TEAMS:
            attributes = dict(vars(value)) if kind.__dictoffset__ else {}
            if self.seed is not None and attributes.get("_np_random_seed") == self.seed:
                # Each reset makes this one anew.
                attributes.pop("_np_random", None)
            yield from attributes.items()


class Generators:
    """Those of one copy: its own, and the ones in the user's modules and classes."""

    def __init__(self, env: Any, in_modules: Search) -> None:
        self.in_env, self.in_modules = Search({"env": env}, in_modules.modules), in_modules
        # Their states just before the reset of the episode in progress.
        self.at_start: dict[str, Any] = {}

    def begin_episode(self, seed: int) -> None:
        self.at_start, self.in_env.seed = self.states(), seed

    def states(self) -> dict[str, Any]:
        found = self.in_env.look() | self.in_modules.look()
        return found and {path: state_of(generator) for path, generator in found.items()}

    def restore(self, text: str | None) -> bool:
        """Says whether all of them were there."""
        if text is None:
            return True
        states, found = json.loads(text), self.in_env.again() | self.in_modules.again()
        for path in states.keys() & found.keys():
            set_state(found[path], states[path])
        return bool(states.keys() <= found.keys())

    def shared_with(self, other: Generators) -> dict[str, str | None]:
        """The states of those that another copy can draw from too."""
        other_ids = {id(generator) for generator in other.in_env.look().values()}
        shared = {
            path: found for path, found in self.in_env.found.items() if id(found) in other_ids
        }
        shared |= self.in_modules.found
        return {path: encode({path: state_of(generator)}) for path, generator in shared.items()}
