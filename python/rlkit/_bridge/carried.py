"""Keeps the plain attributes that outlast an episode, for a resume and for an evaluation.

They are copied before every reset, so large ones are left out, and attributes.py notices if those
are lost. Only what has changed since the first reset is stored: a port, a process id or a flag
that says that a simulator is running belongs to its own process.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from .arguments import gymnasium_names, is_stock, package_of
from .atari import is_atari
from .attributes import GYMNASIUMS, MAX_ATTRIBUTES, find_globals, is_users
from .hooks import inner_copies, is_robot, layers
from .normalizers import attribute_of
from .plain import Packer, unpack

# For one attribute. An array counts as one item for each so many of its bytes.
MAX_ITEMS, ITEM_BYTES, MAX_DEPTH = 4096, 256, 8
NUMPY_SCALARS = {np.dtype(code).type for code in np.typecodes["All"] if code not in "OVMm"}
IMMUTABLE = frozenset({bool, int, float, str, bytes, type(None), *NUMPY_SCALARS})
COLLECTIONS = frozenset((list, tuple, dict, deque, set, frozenset))
# These come back only into the object that they were, which knows how it differs from a dict.
SPECIAL_DICTS = frozenset((defaultdict, Counter, OrderedDict))
COPIED = COLLECTIONS | SPECIAL_DICTS | {np.ndarray}
MISSING = object()

# By owner and name: an attribute's value, and a copy of it.
Values = dict[tuple[str, str], tuple[Any, Any]]
# By label: an object, and the names to keep, or None for all.
Owners = dict[str, tuple[Any, list[str] | None]]


class NotKept(Exception):
    """A value is too large, or not plain data."""


class Copier:
    def __init__(self) -> None:
        self.room = MAX_ITEMS

    def copy(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in IMMUTABLE:
            return value
        is_array = kind is np.ndarray and value.dtype.kind in "biufcSU"
        is_collection = kind in COLLECTIONS or kind in SPECIAL_DICTS and depth == 0
        if not (is_array or is_collection) or depth == MAX_DEPTH:
            raise NotKept
        self.room -= value.nbytes // ITEM_BYTES if is_array else len(value)
        if self.room < 0:
            raise NotKept
        if is_array:
            return value.copy()
        if isinstance(value, dict):
            keys, items = self.copies(value, depth), self.copies(values := value.values(), depth)
            return dict(value) if keys is value and items is values else dict(zip(keys, items))
        items = self.copies(value, depth)
        return deque(items, value.maxlen) if kind is deque else kind(items)

    def copies(self, items: Iterable[Any], depth: int) -> Iterable[Any]:
        is_flat = IMMUTABLE.issuperset(map(type, items))
        return items if is_flat else [self.copy(item, depth + 1) for item in items]


def is_same(value: Any, copy: Any) -> bool:
    kind: Any = dict if type(value) in SPECIAL_DICTS else type(value)
    if value is copy or kind is not type(copy):
        return value is copy
    if kind is np.ndarray:
        is_alike = (value.dtype, value.shape) == (copy.dtype, copy.shape)
        return is_alike and value.tobytes() == copy.tobytes()
    # Arrays among the items refuse to be compared in this way.
    with contextlib.suppress(Exception):
        return bool(value == copy)
    if kind is dict:
        value, copy = list(value.items()), list(copy.items())
    return len(value) == len(copy) and all(map(is_same, value, copy))


def refill(target: Any, value: Any) -> bool:
    """Changes `target` itself, since others may hold it too. Says whether it could."""
    if type(target) is type(value) is np.ndarray:
        is_alike = (target.dtype, target.shape) == (value.dtype, value.shape)
        # One that is read-only is a view of what someone else keeps up to date, and must stay so.
        if is_alike and target.flags.writeable:
            target[...] = value
        return is_alike
    for kind, add in ((dict, "update"), (set, "update"), (list, "extend"), (deque, "extend")):
        if isinstance(target, kind) and type(value) is kind:
            target.clear()
            getattr(target, add)(value)
            return True
    return False


def is_simulators(array: Any) -> bool:
    """Whether it is a live view of memory that a simulator's native code owns."""
    while isinstance(array, np.ndarray):
        array = array.base
    return type(array).__name__ == "PyCapsule" or package_of(type(array)) == "mujoco"


def keeping_views(held: Any, value: Any) -> Any:
    """`value`, in which the simulator's views that `held` has are not replaced by copies."""
    if type(held) is not type(value):
        return value
    if type(held) in (list, tuple) and len(held) == len(value):
        return type(held)(map(keeping_views, held, value))
    if type(held) is dict:
        return {key: keeping_views(held.get(key), item) for key, item in value.items()}
    return (
        held if type(held) is np.ndarray and is_simulators(held) and refill(held, value) else value
    )


class Kept:
    """The attributes of some objects, and how those differ from when this was made."""

    def __init__(self, owners: Owners) -> None:
        self.owners = owners
        self.latest: Values = {}
        self.refused: dict[tuple[str, str], Any] = {}
        self.start = self.read()

    def read(self) -> Values:
        """A value that has not changed since the last call is not copied again."""
        now: Values = {}
        for label, (owner, names) in self.owners.items():
            held = vars(owner)
            for name in held if names is None else names:
                key, value = (label, name), held.get(name, MISSING)
                if type(value) in IMMUTABLE:
                    if name not in GYMNASIUMS:
                        now[key] = value, value
                elif type(value) in COPIED and self.refused.get(key) is not value:
                    _, copy = self.latest.get(key, (None, None))
                    try:
                        now[key] = value, copy if is_same(value, copy) else Copier().copy(value)
                    except NotKept:
                        self.refused[key] = value
        self.latest = now
        return now

    def changes(self, values: Values) -> list[Any]:
        found = []
        for key, (value, copy) in values.items():
            first, first_copy = self.start.get(key, (MISSING, MISSING))
            if not is_same(copy, first_copy) and (value is first or type(value) is type(copy)):
                found.append([*key, value is first, Packer(sys.maxsize).pack(copy)])
        return found

    def restore(self, changes: list[Any]) -> None:
        """What holds more than plain data by now is left as it is."""
        now = self.read()
        wanted = {key: (True, Copier().copy(copy)) for key, (_, copy) in self.start.items()}
        wanted |= {
            (label, name): (is_first, unpack(packed)) for label, name, is_first, packed in changes
        }
        for label, name in now.keys() - wanted.keys():
            assign(self.owners[label][0], name, MISSING)
        for (label, name), (is_first, value) in wanted.items():
            if label not in self.owners:
                continue
            owner, (held, _) = self.owners[label][0], now.get((label, name), (MISSING, None))
            if held is MISSING and name in vars(owner) or is_same(held, value):
                continue
            first, _ = self.start.get((label, name), (MISSING, None))
            is_original = is_first and held is first
            value = keeping_views(held, value) if is_original else value
            if not (is_original and refill(held, value)):
                assign(owner, name, value)


def assign(owner: Any, name: str, value: Any) -> None:
    """No code of the owner's runs."""
    if isinstance(owner, type):
        type.__delattr__(owner, name) if value is MISSING else type.__setattr__(owner, name, value)
    elif value is MISSING:
        del vars(owner)[name]
    else:
        vars(owner)[name] = value


def with_their_objects(
    owners: Owners, modules: Mapping[str, ModuleType], others: Iterable[Any] = ()
) -> Owners:
    """Adds the user's objects that `owners` hold by now, apart from `others`."""
    waiting = list(owners.items())
    seen = {id(owner) for owner, _ in owners.values()} | set(map(id, others))
    for label, (owner, names) in itertools.islice(waiting, MAX_ATTRIBUTES):
        for name in vars(owner) if names is None else names:
            value = vars(owner).get(name)
            is_kept = is_users(value, modules) or "RunningMeanStd" in gymnasium_names(value)
            if is_kept and id(value) not in seen:
                seen.add(id(value))
                waiting.append((f"{label}.{name}", (value, None)))
    return dict(waiting)


def saves_itself(layer: Any) -> bool:
    """Whoever defines `rlkit_save` has decided what matters. A robot's is rlkit's own."""
    return hasattr(type(layer), "rlkit_save") and not is_robot(layer)


def in_modules(env: Any, modules: Mapping[str, ModuleType], is_asked: bool = True) -> Kept:
    """What the user's modules and classes hold, which the copies of a process share."""
    owners: dict[str, tuple[Any, Any]] = {}
    if not (is_asked and any(map(saves_itself, layers(env)))):
        for label, owner, name in itertools.islice(find_globals(modules), MAX_ATTRIBUTES):
            owners.setdefault(label, (owner, []))[1].append(name)
    return Kept(with_their_objects(owners, modules))


def kept_layers(env: Any, is_asked: bool) -> Iterator[tuple[str, Any]]:
    """Counted from the innermost, so that a label survives one more wrapper of Gymnasium's."""
    # What an Atari game's wrappers hold is of no use without that game, which a batch cannot replay.
    copies = itertools.filterfalse(is_atari, inner_copies(env))
    for index, one in enumerate([env, *copies]):
        found = [layer for layer in reversed(layers(one)) if hasattr(layer, "__dict__")]
        found = [layer for layer in found if not is_stock(type(layer)) or attribute_of(layer)]
        for depth, layer in enumerate(found):
            if index or not (is_asked and saves_itself(layer)):
                yield f"{index}/{depth}", layer


class Carried:
    """Those of one copy or one batch."""

    def __init__(
        self, env: Any, modules: Mapping[str, ModuleType], shared: Kept, is_asked: bool = True
    ) -> None:
        """`env` `is_asked` to save itself, as the copies inside a batch never are."""
        self.layers: Owners = {label: (layer, None) for label, layer in kept_layers(env, is_asked)}
        self.modules, self.shared = modules, shared
        self.exist = bool(self.layers or shared.owners)
        # As it was made, and as its first reset left it, which had this seed.
        self.made = self.look()
        self.begun: Kept | None = None
        self.seed: int | None = None
        # What was there before the current episode, until rlkit has taken it.
        self.unsent: tuple[int | None, Values, Values] | None = None

    def look(self) -> Kept:
        others = (owner for owner, _ in self.shared.owners.values())
        return Kept(with_their_objects(self.layers, self.modules, others))

    def read(self) -> None:
        self.unsent = self.seed, self.begun.read() if self.begun else {}, self.shared.read()

    def after_reset(self, seed: int) -> None:
        if self.begun is None:
            self.begun, self.seed = self.look(), seed

    def take_mark(self) -> str | None:
        if self.unsent is None:
            return None
        (seed, unshared, shared), self.unsent = self.unsent, None
        changes = self.begun.changes(unshared) if self.begun else []
        return json.dumps({"seed": seed, "own": changes, "shared": self.shared.changes(shared)})

    def mark_now(self) -> str | None:
        self.read()
        return self.take_mark()

    def prepare(self, mark: str, reset: Callable[[int], object]) -> None:
        """Repeats the marked copy's first reset, for whatever only that one sets up."""
        if self.begun is None and (seed := json.loads(mark)["seed"]) is not None:
            reset(seed)

    def go_back(self, mark: str) -> None:
        """After `prepare`."""
        saved = json.loads(mark)
        if saved["seed"] is not None and self.begun:
            self.begun.restore(saved["own"])
        elif self.begun:
            self.made.restore([])
        self.shared.restore(saved["shared"])
