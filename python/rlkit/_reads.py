"""Finds what a call can read, so that nothing else is packed.

Each function's syntax says how it uses a name. A module, class, object or dict that is only ever
asked for attributes and keys by their names is read in those parts. Any other use reads all of it.
"""

from __future__ import annotations

import abc
import ast
import collections
import contextlib
import enum
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, ItemsView, Iterable, KeysView, ValuesView
from pathlib import Path
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from ._bridge.snapshot import is_user_code
from ._listing import resolve
from ._objects import (
    as_call,
    attributes_of,
    dataclass_options,
    fields_of,
    is_record,
    is_special,
    unpacked,
)
from ._packing import SCALARS
from ._sources import Definition, cells_of, find_function, global_names, is_users_code

# A class with one of these answers for its attributes by itself.
INTERCEPTORS = ("__getattr__", "__getattribute__", "__setattr__")
MISSING = object()


class Body:
    """The syntax of one function."""

    def __init__(self, function: FunctionType, found: Definition) -> None:
        self.function, self.found = function, found
        self.node, self.within = found.node, found.within.lstrip("_")
        statements = [self.node.body] if isinstance(self.node, ast.Lambda) else self.node.body
        self.nodes = [node for statement in statements for node in ast.walk(statement)]
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.uses: dict[str, list[ast.Name]] = collections.defaultdict(list)
        # The names that may stand for something else than they do outside, and those that it shares.
        self.rebound: set[str] = set()
        self.shared: set[str] = set()
        for node in [*self.nodes, *ast.walk(self.node.args)]:
            if isinstance(node, ast.Name) and (node in self.parents or node is self.node.body):
                self.uses[self.mangled(node.id)].append(node)
            if isinstance(node, (ast.Global, ast.Nonlocal)):
                self.shared |= set(node.names)
            elif not isinstance(getattr(node, "ctx", None), ast.Load):
                self.rebound |= {
                    getattr(node, key, "") or "" for key in ("id", "arg", "name", "asname")
                }
        outer = function.__globals__ | cells_of(function)
        self.scope = {
            name: outer[name] for name in self.uses.keys() - self.rebound if name in outer
        }

        code = function.__code__
        self.variables = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        # Without arguments, these reach variables without naming them.
        calls = (
            self.parents.get(use)
            for key in ("locals", "vars", "super")
            for use in self.uses.get(key, [])
        )
        self.reads_all_variables = any(not getattr(call, "args", None) for call in calls)

        # pandas looks `@name` up among its caller's variables.
        is_querying = any(getattr(node, "attr", "") in ("query", "eval") for node in self.nodes)
        texts = (
            node.value for node in self.nodes if is_querying and isinstance(node, ast.Constant)
        )
        self.queried = {name for text in texts for name in re.findall(r"@(\w+)", str(text))}

    def mangled(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and self.within
        return f"_{self.within}{name}" if is_private else name

    def is_builtin(self, node: ast.AST, *names: str) -> bool:
        return isinstance(node, ast.Name) and node.id in {*names} - self.rebound - self.scope.keys()


class Reads:
    def __init__(self) -> None:
        # By `id`, with the objects themselves, so that no other gets that id.
        self.whole: dict[int, Any] = {}
        self.parts: dict[int, tuple[Any, set[Any]]] = {}
        self.bodies: dict[FunctionType, Body] = {}
        # Libraries' modules that are reached through their package, and what may have been set in them.
        self.libraries: set[str] = set()
        self.settings: dict[tuple[ModuleType, str], Any] = {}
        # The user's modules that a function imports by itself.
        self.imported: dict[str, ModuleType] = {}
        self.followed: set[tuple[int, ast.AST, FunctionType, int | str]] = set()
        self.waiting: list[Callable[[], None]] = []

    def of_call(self, function: Any, positional: Iterable[Any], named: dict[str, Any]) -> None:
        self.all_of(function)
        places: list[tuple[int | str, Any]] = [*enumerate(positional), *named.items()]
        for place, value in places:
            self.passed(value, unpacked(function), place)
        while self.waiting:
            self.waiting.pop()()

    def names_in(self, owner: Any) -> set[Any]:
        return self.parts.setdefault(id(owner), (owner, set()))[1]

    def all_of(self, value: Any) -> None:
        value = unpacked(value)
        if type(value) not in SCALARS and id(value) not in self.whole:
            self.whole[id(value)] = value
            self.waiting.append(lambda: self.open(value))

    def open(self, value: Any) -> None:
        inner: Iterable[Any] = ()
        if isinstance(value, (ModuleType, FunctionType, type)) and is_users_code(value):
            inner = (attributes := attributes_of(value)).values()
            if isinstance(value, ModuleType):
                self.names_in(vars(value)).update(attributes)
            elif isinstance(value, type):
                members = [*getattr(value, "__members__", {}).values()]
                defaults = vars(value).get("_field_defaults")
                inner = [
                    *inner,
                    *value.__bases__,
                    type(value),
                    dataclass_options(value),
                    members,
                    defaults,
                ]
            else:
                inner = [
                    attribute for name, attribute in attributes.items() if "defaults__" not in name
                ]
                self.read_function(value)
        elif isinstance(value, dict):
            inner = [*value, *value.values(), type(value), getattr(value, "default_factory", None)]
        elif isinstance(value, enum.Enum):
            inner = [type(value), value.value, attributes_of(value)]
        elif isinstance(value, (list, tuple, set, frozenset, collections.deque)):
            inner = [*value, type(value)]
        elif isinstance(value, (KeysView, ValuesView, ItemsView)):
            inner = list(value)
        elif isinstance(value, np.ndarray):
            inner = value.ravel().tolist() if value.dtype.kind == "O" else ()
        elif is_record(value):
            inner = [type(value), *fields_of(value).values()]
        elif call := as_call(value):
            inner = call
        for item in inner:
            self.all_of(item)

    def body_of(self, function: Any) -> Body | None:
        if not isinstance(function, FunctionType) or not is_users_code(function):
            return None
        if function not in self.bodies and (found := find_function(function.__code__)):
            self.bodies[function] = Body(function, found)
        return self.bodies.get(function)

    def read_function(self, function: FunctionType) -> None:
        if (body := self.body_of(function)) is None:
            return
        names = {
            *global_names(function.__code__),
            *body.queried - body.variables,
        } & function.__globals__.keys()
        self.names_in(function.__globals__).update(names)
        outer = {name: function.__globals__[name] for name in sorted(names)}
        for name, value in [*outer.items(), *cells_of(function).items()]:
            if name == "__class__":
                self.all_of(value)
            self.bound(value, name, body)
        code, defaults = function.__code__, function.__defaults__ or ()
        positional = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(defaults))
        for name, value in [*positional, *(function.__kwdefaults__ or {}).items()]:
            self.bound(value, name, body)
        for node in body.nodes:
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                self.read_import(node, body)

    def read_import(self, node: ast.Import | ast.ImportFrom, body: Body) -> None:
        """One inside a function. If it fails here it will there, where the function may expect that."""
        package = body.function.__globals__.get("__package__")
        for alias in node.names:
            with contextlib.suppress(ImportError, AttributeError, ValueError):
                is_from = isinstance(node, ast.ImportFrom)
                name = (
                    "." * node.level + (node.module or "")
                    if isinstance(node, ast.ImportFrom)
                    else alias.name
                )
                name = importlib.util.resolve_name(name, package)
                if not is_users_package(top := name.partition(".")[0]):
                    continue
                module = importlib.__import__(name, fromlist=[alias.name])
                for count in range(name.count(".") + 1):
                    package_name = name.rsplit(".", count)[0]
                    self.imported[package_name] = sys.modules[package_name]
                if is_from:
                    self.names_in(vars(module)).add(alias.name)
                    self.bound(getattr(module, alias.name), alias.asname or alias.name, body)
                else:
                    self.bound(
                        module if alias.asname else sys.modules[top], alias.asname or top, body
                    )

    def bound(self, value: Any, name: str, body: Body) -> None:
        """`value` goes by `name` in this function."""
        if body.reads_all_variables and name in body.variables or name in body.queried:
            self.all_of(value)
        for use in body.uses.get(name, []):
            self.used(value, use, body)

    def passed(self, value: Any, function: Any, place: int | str) -> None:
        """`value` is the argument of `function` at this position, or with this keyword."""
        self.all_of(function)
        if (body := self.body_of(function)) is None:
            return self.all_of(value)
        spec = body.node.args
        positional = [parameter.arg for parameter in [*spec.posonlyargs, *spec.args]]
        if isinstance(place, int) and place < len(positional):
            return self.bound(value, positional[place], body)
        if place in [parameter.arg for parameter in [*spec.args, *spec.kwonlyargs]]:
            return self.bound(value, str(place), body)
        rest = spec.vararg if isinstance(place, int) else spec.kwarg
        # A decorator hands its `*args` and `**kwargs` on.
        for use in body.uses.get(rest.arg, []) if rest else []:
            star = body.parents.get(use)
            call = body.parents.get(star) if star else None
            if (
                isinstance(call, ast.Call)
                and isinstance(star, ast.keyword)
                and star.arg is None
                and isinstance(place, str)
            ):
                self.passed_once(value, call, place, body)
            elif (
                isinstance(call, ast.Call)
                and isinstance(star, ast.Starred)
                and isinstance(place, int)
            ):
                self.passed_once(value, call, position(call, star, place - len(positional)), body)
            else:
                self.all_of(value)

    def passed_once(self, value: Any, call: ast.Call, place: int | str | None, body: Body) -> None:
        if place is None:
            self.all_of(value)
        elif self.is_new(value, call, body, place):
            self.passed(value, unpacked(resolve(call.func, body.scope)), place)

    def is_new(self, value: Any, node: ast.AST, body: Body, place: int | str = "") -> bool:
        """Functions may call each other in circles."""
        is_new = (key := (id(value), node, body.function, place)) not in self.followed
        self.followed.add(key)
        return is_new

    def used(self, value: Any, node: ast.AST, body: Body) -> None:
        """`node` is an expression that gives `value`."""
        value, parent = unpacked(value), body.parents.get(node)
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if not (is_read or isinstance(parent, ast.AugAssign)) or not self.is_new(value, node, body):
            return
        if not is_divisible(value):
            return self.all_of(value)
        self.names_in(value)
        call = body.parents.get(parent) if parent else None
        match parent:
            case ast.Attribute(attr="get") if type(value) is dict:
                match call:
                    case ast.Call(args=[ast.Constant(key), *_]) if call.func is parent:
                        self.item(value, key, call, body)
                    case _:
                        self.all_of(value)
            case ast.Attribute() if type(value) is not dict:
                self.attribute(value, body.mangled(parent.attr), parent, body)
            case ast.Subscript(slice=ast.Constant(key)) if type(value) is dict:
                self.item(value, key, parent, body)
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                pass
            case ast.Compare(ast.Constant(key), [ast.In() | ast.NotIn()]) if type(value) is dict:
                self.item(value, key, node, body, is_used=False)
            case ast.Assign(targets=[ast.Name(name)]) if (
                name not in body.shared and not is_in_class(parent, body)
            ):
                self.bound(value, body.mangled(name), body)
            case ast.Call(args=[first, ast.Constant(str(name)), *_]) if (
                first is node
                and type(value) is not dict
                and body.is_builtin(parent.func, "getattr", "hasattr")
            ):
                self.attribute(value, name, parent, body)
            case ast.Call() if node in parent.args:
                self.passed_once(value, parent, position(parent, node), body)
            case ast.keyword(arg=str(name)) if isinstance(call, ast.Call):
                self.passed_once(value, call, name, body)
            case _:
                self.all_of(value)

    def item(self, owner: Any, key: Any, node: ast.AST, body: Body, is_used: bool = True) -> None:
        self.names_in(owner).add(key)
        if key in owner and is_used:
            self.used(owner[key], node, body)
        elif key in owner:
            self.names_in(owner[key])

    def attribute(self, owner: Any, name: str, node: ast.AST, body: Body) -> None:
        if isinstance(owner, ModuleType):
            return self.of_module(owner, name, node, body)
        kind = owner if isinstance(owner, type) else type(owner)
        home = next((base for base in kind.__mro__ if name in vars(base)), object)
        shared = vars(home).get(name, MISSING)
        fields = {} if kind is owner else fields_of(owner)
        self.names_in(owner).add(name)
        if is_special(name) or kind is owner and shared is MISSING and hasattr(kind, name):
            self.all_of(owner)
        elif name in fields and (
            isinstance(shared, MemberDescriptorType) or not inspect.isdatadescriptor(shared)
        ):
            self.used(fields[name], node, body)
        elif shared is not MISSING:
            self.names_in(home).add(name)
            if not hasattr(type(shared), "__get__"):
                return self.used(shared, node, body)
            self.all_of(shared)
            if type(shared) is classmethod:
                self.passed_to_method(kind, shared.__func__, node, body)
            elif type(shared) is property and shared.fset is None and kind is not owner:
                self.passed_to_method(owner, shared.fget, node, body)
            elif type(shared) is FunctionType and kind is not owner:
                self.passed_to_method(owner, unpacked(shared), node, body)
            elif type(shared) not in (staticmethod, FunctionType):
                self.all_of(owner)

    def passed_to_method(self, owner: Any, method: Any, node: ast.AST, body: Body) -> None:
        if self.is_new(owner, node, body, 0):
            self.passed(owner, method, 0)

    def of_module(self, module: ModuleType, name: str, node: ast.AST, body: Body) -> None:
        value = vars(module).get(name, MISSING)
        if is_users_code(module):
            self.names_in(vars(module)).add(name)
            if is_special(name) and name != "__doc__":
                self.all_of(module)
            elif value is not MISSING:
                self.used(value, node, body)
            elif "__getattr__" in vars(module):
                self.names_in(vars(module)).add("__getattr__")
                self.all_of(vars(module)["__getattr__"])
        elif isinstance(value, ModuleType):
            self.libraries.add(value.__name__)
            self.used(value, node, body)
        elif is_users_code(value) or is_setting(module, name, value):
            self.settings[module, name] = value
            self.all_of(value)


def is_divisible(value: Any) -> bool:
    """Whether asking it for one part tells nothing of the others."""
    if type(value) is dict or isinstance(value, ModuleType):
        return True
    if isinstance(value, type):
        return is_users_code(value) and type(value) in (type, abc.ABCMeta)
    if type(value) in SCALARS or not is_record(value):
        return False
    users = filter(is_users_code, type(value).__mro__)
    return not any(name in attributes_of(base) for base in users for name in INTERCEPTORS)


def is_setting(module: ModuleType, name: str, value: Any) -> bool:
    """Whether it is plain data in an installed module, which the program may have set."""
    items = (
        [*value, *value.values()]
        if type(value) is dict
        else value
        if type(value) in (list, tuple)
        else [value]
    )
    is_pythons = module.__name__.partition(".")[0] in sys.stdlib_module_names
    return not is_pythons and not is_special(name) and SCALARS.issuperset(map(type, items))


def is_users_package(name: str) -> bool:
    if name in sys.modules:
        return is_users_code(sys.modules[name])
    if (spec := importlib.util.find_spec(name)) is None:
        return False
    folders = spec.submodule_search_locations or []
    return is_user_code(Path(spec.origin or "")) or any(
        is_user_code(Path(folder, "module.py")) for folder in folders
    )


def is_in_class(statement: ast.AST, body: Body) -> bool:
    """What is assigned there becomes an attribute."""
    while (parent := body.parents.get(statement)) and not isinstance(parent, ast.ClassDef):
        statement = parent
    return parent is not None


def position(call: ast.Call, argument: ast.AST, offset: int = 0) -> int | None:
    """None if that depends on how long an earlier one is."""
    before = call.args[: call.args.index(argument)]  # type: ignore[arg-type]
    return (
        None
        if any(isinstance(earlier, ast.Starred) for earlier in before)
        else len(before) + offset
    )
