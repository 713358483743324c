"""Finds what this program has set in its modules and classes since it imported them.

The processes that step an environment import those anew, and would not see it. Python keeps no
record of such changes, so the modules are compared with a fresh import in another process.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import json
import os
import re
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._bridge.snapshot import source_of, with_inner
from ._child import Child
from ._fingerprints import Fingerprints
from ._native import Error
from ._objects import attributes_of
from ._packing import Unstorable
from ._reads import Body
from ._sources import behaviour, find_function, is_users, text_of, text_without_file

EMPTY = "empty"
GROWERS = ("add", "append", "extend", "setdefault", "update")

# By label, the digest of each attribute of a module and of its classes.
Digests = dict[str, str]
# By module: its spec, which a reload replaces, and what one or two fresh imports gave.
FRESH: dict[str, tuple[Any, list[Digests]]] = {}


@dataclass
class Change:
    label: str
    owner: Any
    name: str
    # The new value, or nothing if it has been deleted.
    value: tuple[Any, ...]


def owners_in(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """The module and the classes that it defines, by their labels."""
    waiting: list[tuple[str, Any]] = [(module.__name__, module)]
    for label, owner in waiting:
        yield label, owner
        for name, value in attributes_of(owner).items():
            inner = f"{label}.{name}"
            if isinstance(value, type) and f"{value.__module__}.{value.__qualname__}" == inner:
                waiting.append((inner, value))


def place_of(code: CodeType) -> Any:
    """Without its body: one that is edited in the file is simply imported anew."""
    body = behaviour(code) if code.co_name == "<lambda>" else None
    return [os.path.realpath(code.co_filename), code.co_name, code.co_freevars, body]


def digest_of(value: Any, prints: Fingerprints) -> str:
    is_empty = value is None or type(value) in (list, dict, set) and not value
    try:
        return EMPTY + type(value).__name__ if is_empty else prints.digest(value)
    except (Unstorable, RecursionError):
        return ""


def probe() -> None:
    """In the other process: imports the modules that stdin names, and prints their digests."""
    request, out = json.load(sys.stdin), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.path[:], sys.argv[:] = request["path"], ["rlkit"]
    # A module that trains as it is imported must not do so here.
    setattr(Child, "run", lambda _: sys.exit(1))  # noqa: B010
    os.environ["_RLKIT_PROBE"] = "1"
    prints = Fingerprints(lambda name: name != "__main__", place_of)
    found: dict[str, Digests] = {}
    for module in list(map(importlib.import_module, request["modules"])):
        found[module.__name__] = {
            f"{label}.{name}": digest_of(value, prints)
            for label, owner in owners_in(module)
            for name, value in attributes_of(owner).items()
        }
    json.dump(found, out)
    out.flush()
    os._exit(0)


def is_known(module: ModuleType) -> bool:
    return module.__name__ in FRESH and FRESH[module.__name__][0] is module.__spec__


def import_anew(modules: list[ModuleType], count: int) -> bool:
    """Until each has been so often. A failure is left for the run's own import to explain."""
    for module in modules:
        if not is_known(module):
            FRESH[module.__name__] = module.__spec__, []
    if names := [module.__name__ for module in modules if len(FRESH[module.__name__][1]) < count]:
        request = json.dumps({"path": [os.getcwd(), *map(str, sys.path)], "modules": names})
        code = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); import {__name__} as m; m.probe()"
        done = subprocess.run(
            [sys.executable, "-Bc", code], input=request.encode(), capture_output=True, check=False
        )
        if done.returncode or not done.stdout:
            return False
        for name, digests in json.loads(done.stdout).items():
            FRESH[name][1].append(digests)
    return True


class Reach:
    """The attributes of importable modules and classes that some code may read, by their names."""

    def __init__(self, creators: list[Any], is_imported: Callable[[str], bool]) -> None:
        self.prints, self.is_imported = Fingerprints(is_imported, place_of), is_imported
        self.names: set[str] = set()
        self.modules: dict[str, ModuleType] = {}
        # By label: its owner, its name and its digest.
        self.found: dict[str, tuple[Any, str, str]] = {}
        for creator in creators:
            digest_of(creator, self.prints)
            if isinstance(creator, (type, FunctionType)):
                self.add_module(creator.__module__)
                self.prints.met.setdefault(creator, "")
        size = -1
        while size < (size := len(self.found) + len(self.prints.met)):
            self.spread()

    def add_module(self, name: str) -> None:
        if name in sys.modules and self.is_imported(name):
            self.modules[name] = sys.modules[name]

    def spread(self) -> None:
        for thing in list(self.prints.met):
            if isinstance(thing, FunctionType):
                self.add_module(thing.__globals__.get("__name__", ""))
                for code in with_inner(thing.__code__):
                    self.names |= {
                        *code.co_names,
                        *(constant for constant in code.co_consts if type(constant) is str),
                    }
            elif isinstance(thing, type):
                self.add_module(thing.__module__)
                digest_of(thing.__bases__, self.prints)
            else:
                self.add_module(thing.__name__)
        for name in self.names & sys.modules.keys():
            if is_users(sys.modules[name]):
                self.add_module(name)
        for module in self.modules.values():
            for label, owner in owners_in(module):
                for name, value in attributes_of(owner).items():
                    is_read = name in self.names if owner is module else owner in self.prints.met
                    if is_read and f"{label}.{name}" not in self.found and name != "__doc__":
                        self.found[f"{label}.{name}"] = owner, name, digest_of(value, self.prints)

    def fills(self, name: str) -> bool:
        """Whether that code itself assigns to `name`, or adds to it."""
        for function in self.prints.met:
            found = isinstance(function, FunctionType) and find_function(function.__code__)
            for node, parent in Body(function, found).parents.items() if found else ():
                if name in (getattr(node, "id", None), getattr(node, "attr", None)):
                    is_stored = any(
                        isinstance(getattr(syntax, "ctx", 0), ast.Store)
                        for syntax in (node, parent)
                    )
                    if is_stored or getattr(parent, "attr", None) in GROWERS:
                        return True
        return False


def find_changes(creators: list[Any], is_imported: Callable[[str], bool]) -> list[Change]:
    """In the modules that these classes or functions need, and that are `is_imported` by name."""
    reach = Reach(creators, is_imported)
    modules = list(reach.modules.values())
    unknown = {module.__name__ for module in modules if not is_known(module)}
    if "_RLKIT_PROBE" in os.environ or not import_anew(modules, 1):
        return []
    changes = []
    for module in modules:
        first = FRESH[module.__name__][1][0]
        for label, owner in owners_in(module):
            is_met = owner is module or owner in reach.prints.met
            names = {key.rpartition(".")[2] for key in first if key.rpartition(".")[0] == label}
            for name in sorted(names - vars(owner).keys() if is_met else ()):
                if name in reach.names:
                    changes.append(Change(f"{label}.{name}", owner, name, ()))
            for key, (holder, name, digest) in reach.found.items():
                if holder is not owner or (fresh := first.get(key)) == digest:
                    continue
                value = vars(owner)[name]
                # A submodule appears once it is imported, and a cache once the environment has run.
                if fresh is None and isinstance(value, ModuleType) and value.__name__ == key:
                    continue
                if (fresh or EMPTY).startswith(EMPTY) and reach.fills(name):
                    continue
                import_anew(modules, 2)
                # What differs at every import, such as a random draw, is the run's to draw.
                if FRESH[module.__name__][1][-1].get(key) == fresh or is_assigned_in_program(name):
                    if module.__name__ in unknown:
                        check_unedited(module, key)
                    changes.append(Change(key, owner, name, (value,)))
    return changes


def is_assigned_in_program(name: str) -> bool:
    texts = [text_of(str(source_of(sys.modules["__main__"]))), *text_without_file().values()]
    return any(re.search(rf"\.{re.escape(name)}(\[.*\])? *[-+*/]?=[^=]", text) for text in texts)


def check_unedited(module: ModuleType, label: str) -> None:
    """The bytecode that Python keeps has the time and size that the file had when it was imported."""
    with contextlib.suppress(OSError, TypeError, struct.error):
        cached, now = Path(vars(module).get("__cached__")).read_bytes(), os.stat(source_of(module))  # type: ignore[arg-type]
        flags, *then = struct.unpack("<III", cached[4:16])
        if not flags and then != [int(now.st_mtime) % 2**32, now.st_size % 2**32]:
            del FRESH[module.__name__]
            problem = (
                f"`{label}` is not what its file gives, which has been edited since it was imported"
            )
            raise Error(f"{problem}\n  import it again, with `importlib.reload({module.__name__})`")
