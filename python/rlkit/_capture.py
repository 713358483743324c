"""Stores all that a call reads: its arguments, and the functions, classes and modules as they are now.

_redrawing.py builds them again, and docs/formats.md has the format. What cannot be stored faithfully
raises `Unstorable`.
"""

from __future__ import annotations

import abc
import ast
import collections
import contextlib
import dataclasses
import enum
import functools
import keyword
import re
import sys
import typing
from collections.abc import Iterator
from pathlib import PurePath
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ._bridge.snapshot import short_name, source_of
from ._listing import Listing, identity
from ._objects import (
    as_call,
    attributes_of,
    dataclass_options,
    fields_of,
    is_record,
    is_tuple_class,
    unpacked,
)
from ._packing import (
    NAMESPACES,
    SCALARS,
    Packer,
    Route,
    Unstorable,
    as_dict,
    is_named_tuple,
    is_secret,
    names_on,
    tagged,
)
from ._reads import Reads
from ._redrawing import GLOBALS, LAZY_ANNOTATIONS, OBJECTS
from ._sources import find_class, global_names, importable_as, is_users_code

SOURCE = "source.py"
# With these, no syntax tells what a function reads.
OPAQUE = ("globals", "eval", "exec")


class Secret(Unstorable):
    def __init__(self, route: Route) -> None:
        super().__init__(route, "looks like a secret, which no figure may carry")
        self.hint = "hand the function, and what it calls, only the values that they need; or rename this one"


class Wanted(enum.Enum):
    """How much of a value goes along."""

    READ = "all of it, or nothing is packed"
    UNREAD = "all but its secrets"
    NUMBERS = "all but its text"


class Shared:
    """A value that may turn out to have several names, and must then still be one value."""

    def __init__(self, number: int, value: Any, encoded: Any, size: int) -> None:
        self.number, self.value, self.encoded, self.size = number, value, encoded, size
        self.is_repeated = False

    def __call__(self) -> Any:
        return (
            tagged("shared", id=self.number, value=self.encoded)
            if self.is_repeated
            else self.encoded
        )


class Capture(Packer):
    def __init__(self, reads: Reads, home: dict[str, Any]) -> None:
        """`home` is the globals of the function that draws."""
        super().__init__()
        self.reads, self.wanted = reads, Wanted.READ
        # Reading an argument back executes nothing, so it holds no code.
        self.is_argument = False
        self.shared: dict[int, Shared] = {}
        # Modules' globals, functions, classes and closures' cells: each with how it was reached.
        self.things: list[tuple[Any, Route]] = []
        self.indexes: dict[int, int] = {}
        self.objects: list[dict[str, Any]] = []
        self.index(home, ("",))

    def argument(self, name: str, value: Any) -> Any:
        is_read = (
            type(value) in SCALARS or id(value) in self.reads.whole or id(value) in self.reads.parts
        )
        with self.setting(is_argument=True, wanted=Wanted.READ if is_read else Wanted.UNREAD):
            return self.value(value, (name,))

    @contextlib.contextmanager
    def setting(self, **modes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in modes}
        vars(self).update(modes)
        try:
            yield
        finally:
            vars(self).update(before)

    def value(self, value: Any, route: Route) -> Any:
        value = unpacked(value)
        kind = type(value)
        if (
            kind in (str, bytes)
            or isinstance(value, (PurePath, np.str_))
            or kind is int
            and isinstance(route[-1], str)
        ):
            self.check_text(value, route)
        if kind in (list, tuple) and any(
            type(argument) is str and argument[:2] == "--" for argument in value[:200]
        ):
            self.check_text(" ".join(map(str, value[:200])), route)
        if kind in SCALARS or kind in (tuple, frozenset) or isinstance(value, np.generic):
            return super().value(value, route)
        if not self.is_argument and (code := self.code(value, route)):
            return code
        if known := self.shared.get(id(value)):
            known.is_repeated = True
            self.spend(known.size, route)
            return known
        # An array or a frame is data, whatever its labels say.
        is_data = (
            self.wanted is Wanted.NUMBERS
            and not isinstance(value, (list, dict))
            and not is_record(value)
        )
        with self.setting(wanted=Wanted.UNREAD if is_data else self.wanted):
            size, encoded = self.size, super().value(value, route)
        known = self.shared[id(value)] = Shared(len(self.shared), value, encoded, self.size - size)
        return known

    def check_text(self, value: Any, route: Route) -> None:
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        if (
            self.wanted is Wanted.NUMBERS
            and type(value) is not int
            or is_secret(names_on(route), text)
        ):
            raise Secret(route)

    def key(self, key: Any, route: Route) -> Any:
        if type(key) is str and is_secret([], key):
            raise Secret(route)
        return key if type(key) in (str, int) else super().key(key, route)

    def entries(self, owner: Any, entries: dict[Any, Any], route: Route) -> list[list[Any]]:
        self.spend(len(entries), route)
        _, read = self.reads.parts.get(id(owner), (None, None))
        is_whole = id(owner) in self.reads.whole
        kept = []
        for key, item in entries.items():
            wanted = Wanted.READ if is_whole or read and key in read else self.wanted
            if read is not None and not is_whole and key not in read:
                # A dict that is passed in is the figure's data.
                if not (self.is_argument and isinstance(owner, dict)):
                    continue
                wanted = Wanted.NUMBERS
            errors = {Wanted.READ: (), Wanted.UNREAD: (Secret,), Wanted.NUMBERS: (Unstorable,)}
            with self.setting(wanted=wanted), contextlib.suppress(*errors[wanted]):
                kept.append(self.entry(key, item, route))
        return kept

    def container(self, value: Any, route: Route) -> Any:
        kind = type(value)
        if isinstance(value, enum.Enum):
            inner = self.value(value.value, (*route, "value"))
            of = self.code(kind, route)
            return tagged("enum", name=kind.__name__, key=value.name, value=inner, of=of)
        is_instance = dataclasses.is_dataclass(kind) if self.is_argument else kind not in NAMESPACES
        if is_instance and is_record(value):
            fields = as_dict(self.entries(value, fields_of(value), route))
            frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
            of = self.code(kind, route)
            return tagged("instance", name=kind.__name__, fields=fields, frozen=frozen, of=of)
        if is_named_tuple(value):
            return super().container(value, route) | {"of": self.code(kind, route)}
        if (
            isinstance(value, (list, dict))
            and id(value) in self.reads.whole
            and has_own_methods(kind)
        ):
            raise Unstorable(
                route, f"is a {kind.__name__}, which would come back without its methods"
            )
        if kind is collections.defaultdict:
            default = value.default_factory
            return tagged(
                "dict", items=self.entries(value, value, route), default=self.code(default, route)
            )
        return super().container(value, route)

    def other(self, value: Any, route: Route) -> Any:
        if not self.is_argument:
            if call := as_call(value):
                function, arguments, keywords = call
                inner = self.value(function, route), self.each(arguments, route)
                return tagged(
                    "call",
                    function=inner[0],
                    args=inner[1],
                    kwargs=self.attributes(keywords, route),
                )
            if place := exporter_of(str(route[-1]).rpartition(".")[2], value):
                return tagged("import", module=place[0], name=place[1])
        return super().other(value, route)

    def code(self, value: Any, route: Route) -> Any:
        """A reference to a module, a class or a function. None for any other value."""
        if is_users_code(value):
            thing = vars(value) if isinstance(value, ModuleType) else value
            return tagged("object", index=self.index(thing, route))
        if isinstance(value, ModuleType):
            return tagged("import", module=value.__name__)
        place = importable_as(value) if callable(value) else None
        if place and not is_users_code(sys.modules[place[0]]):
            return tagged("import", module=place[0], name=place[1])
        return None

    def index(self, thing: Any, route: Route) -> int:
        if id(thing) not in self.indexes:
            self.indexes[id(thing)] = len(self.things)
            self.things.append((thing, route))
        return self.indexes[id(thing)]

    def attributes(self, values: dict[str, Any], route: Route) -> dict[str, Any]:
        return {name: self.value(value, (*route, name)) for name, value in values.items()}

    def members(self, owner: str, values: dict[str, Any]) -> dict[str, Any]:
        prefix = f"{owner}." * bool(owner)
        return {name: self.value(value, (prefix + name,)) for name, value in values.items()}

    def describe_objects(self) -> None:
        """All that have been referred to, and those that they refer to in turn."""
        for thing, route in self.things:
            kind = {dict: "module", FunctionType: "function", CellType: "cell"}.get(
                type(thing), "class"
            )
            self.objects.append({"kind": kind} | getattr(self, f"describe_{kind}")(thing, route))

    def describe_module(self, scope: dict[str, Any], route: Route) -> dict[str, Any]:
        name, is_home = scope.get("__name__", "__main__"), self.indexes[id(scope)] == 0
        _, read = self.reads.parts.get(id(scope), (None, set()))
        wanted = sorted(read & scope.keys() - {"__file__", "__name__", "__builtins__"})
        attributes = self.members("" if is_home else name, {key: scope[key] for key in wanted})
        module = sys.modules.get(name)
        is_imported = name != "__main__" and getattr(module, "__dict__", None) is scope
        path = source_of(module) if getattr(module, "__dict__", None) is scope else None
        file = SOURCE if is_home else short_name(path, name, []) if path else "module.py"
        if any(described.get("file") == file for described in self.objects):
            file = f"{len(self.objects)}/{file}"
        return {"name": name, "file": file, "is_imported": is_imported, "attributes": attributes}

    def describe_cell(self, cell: CellType, route: Route) -> dict[str, Any]:
        try:
            contents = cell.cell_contents
        except ValueError:
            return {"attributes": {}}
        return {"attributes": {"cell_contents": self.value(contents, route)}}

    def describe_function(self, function: FunctionType, route: Route) -> dict[str, Any]:
        code, name = function.__code__, function.__qualname__
        if (body := self.reads.body_of(function)) is None:
            raise Unstorable(
                (name,),
                f"has no source in {code.co_filename}, or that has been edited since it ran",
            )
        if opaque := set(OPAQUE) & set(global_names(code)) - function.__globals__.keys():
            raise Unstorable(
                (name,), f"calls `{min(opaque)}`, so there is no telling what it reads"
            )
        cells = zip(code.co_freevars, function.__closure__ or ())
        attributes = attributes_of(function)
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(attributes.pop("__defaults__", ()))))
        return {
            "name": function.__name__,
            "qualname": name,
            "module": self.index(function.__globals__, route),
            "within": body.found.within,
            "is_lazy": bool(code.co_flags & LAZY_ANNOTATIONS),
            "cells": {key: self.index(cell, (key,)) for key, cell in cells},
            "attributes": self.members(name, attributes)
            | {
                "__defaults__": tagged(
                    "tuple", items=[*self.members(name, defaults).values()][::-1]
                )
            },
        }

    def describe_class(self, kind: type, route: Route) -> dict[str, Any]:
        name, metaclass = kind.__qualname__, type(kind)
        if metaclass not in (type, abc.ABCMeta, enum.EnumMeta) and not is_users_code(metaclass):
            raise Unstorable((name,), f"is made by {metaclass.__name__}, and cannot be made again")
        is_whole = id(kind) in self.reads.whole
        _, read = self.reads.parts.get(id(kind), (None, set()))
        wanted = {
            key: attribute
            for key, attribute in attributes_of(kind).items()
            if is_whole or key in read
        }
        methods = {
            key: wanted.pop(key) for key in list(wanted) if isinstance(wanted[key], FunctionType)
        }
        members: dict[str, Any] = dict(kind.__members__) if issubclass(kind, enum.Enum) else {}
        fields = vars(kind).get("_fields") if is_tuple_class(kind) else None
        defaults = list(vars(kind).get("_field_defaults", {}).values()) if is_whole else []
        options = dataclass_options(kind) if is_whole else None
        return {
            "name": kind.__name__,
            "qualname": name,
            "bases": self.each(
                [base for base in kind.__bases__ if base is not typing.Generic], (name,)
            ),
            "metaclass": self.value(metaclass, (name,)),
            "members": self.members(name, {key: member.value for key, member in members.items()}),
            "of_members": {
                key: self.members(name, attributes_of(member)) for key, member in members.items()
            },
            "tuple": fields and self.members(name, {"field_names": fields, "defaults": defaults}),
            "dataclass": options and self.members(name, options),
            "methods": self.members(name, methods),
            "attributes": self.members(name, wanted),
        }

    def sources(self) -> dict[str, bytes]:
        """By file, the drawing function's first. It also tells each function its place."""
        listings: dict[str, Listing] = collections.defaultdict(Listing, {SOURCE: Listing()})
        described = list(zip(self.things, self.objects))[::-1]
        functions = [
            (thing, route, facts)
            for (thing, route), facts in described
            if facts["kind"] == "function"
        ]
        nodes = {self.reads.bodies[thing].node for thing, _, _ in functions}
        for (thing, _), facts in described:
            scope = getattr(sys.modules.get(getattr(thing, "__module__", "")), "__dict__", None)
            if facts["kind"] == "class" and (found := find_class(thing)):
                names = {*facts["attributes"], *facts["members"]}
                names |= (
                    {*getattr(thing, "__annotations__", ())}
                    if id(thing) in self.reads.whole
                    else set()
                )
                file = self.objects[self.indexes.get(id(scope), 0)]["file"]
                listings[file].add_class(
                    found, scope or {}, functools.partial(is_packed, names, nodes)
                )
        for thing, route, facts in sorted(
            functions, key=lambda function: bool(function[2]["cells"])
        ):
            name = str(route[-1]).rpartition(".")[2]
            name = name if name.isidentifier() and not keyword.iskeyword(name) else "function"
            file = self.objects[facts["module"]]["file"]
            listings[file].add_function(name, self.reads.bodies[thing].found, thing.__globals__)
        places = {file: listing.places() for file, listing in listings.items()}
        for thing, _, facts in functions:
            file = self.objects[facts["module"]]["file"]
            facts["place"] = places[file][identity(self.reads.bodies[thing].node)]
        for listing in listings.values():
            for part in listing.parts:
                if is_secret([], part, is_code=True):
                    heading = next(line for line in part.splitlines() if line[:1] != "@")
                    raise Secret((re.split(r"[(:=]", heading)[0].strip(),))
        if len(self.objects) > 2:
            listings[SOURCE].parts.append(
                f"# {GLOBALS} and {OBJECTS} say what each name stood for."
            )
        return {file: listing.text().encode() for file, listing in listings.items()}


def is_packed(names: set[str], functions: set[Any], statement: ast.stmt) -> bool:
    """Whether a class's statement gives one of these attributes or functions."""
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return all(isinstance(target, ast.Name) and target.id in names for target in targets)
    return statement in functions


def has_own_methods(kind: type) -> bool:
    users = filter(is_users_code, kind.__mro__)
    return any(name != "__doc__" for base in users for name in attributes_of(base))


def exporter_of(name: str, value: Any) -> tuple[str, str] | None:
    """The library that `value` was likely imported from, and its name there."""
    name = given_name if isinstance(given_name := getattr(value, "__name__", None), str) else name
    modules = sorted(sys.modules.copy().items(), key=lambda item: len(item[0]))
    has_it = (key for key, module in modules if getattr(module, "__dict__", {}).get(name) is value)
    return next(((key, name) for key in has_it if not is_users_code(sys.modules[key])), None)
