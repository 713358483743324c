"""What the objects that a plotting function can use are made of."""

from __future__ import annotations

import abc
import ast
import contextlib
import dataclasses
import decimal
import enum
import fractions
import functools
import inspect
import logging
import operator
import random
import re
import sys
import typing
import weakref
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, NoneType, UnionType
from typing import Any

import numpy as np

from ._listing import resolve
from ._packing import NAMESPACES, SCALARS, is_of
from ._sources import cells_of, find_function, importable_as, is_users_code

# A function, with the arguments and keywords that make an object again.
Call = tuple[Any, tuple[Any, ...], dict[str, Any]]

CACHED = type(functools.cache(abs))
NO_STATE = (
    object,
    abc.ABC,
    typing.Generic,
    *(base for kind in NAMESPACES for base in kind.__mro__),
)
OF_TUPLES = ("_fields", "_field_defaults", "_make", "_replace", "_asdict")
# Each `@packplot` function, and what it wraps. A redraw packs nothing, and needs no rlkit.
PACKING: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def unpacked(value: Any) -> Any:
    while isinstance(value, FunctionType) and value in PACKING:
        value = PACKING[value]
    return value


def is_record(value: Any) -> bool:
    """Whether its attributes are all that there is to it."""
    kind = type(value)
    is_plain = all(
        base in NO_STATE or is_users_code(base) or dataclasses.is_dataclass(base)
        for base in kind.__mro__
    )
    return is_plain and kind is not object


def fields_of(record: Any) -> dict[str, Any]:
    fields = dict(getattr(record, "__dict__", {}))
    for base in type(record).__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, MemberDescriptorType) and not name.startswith("__"):
                with contextlib.suppress(AttributeError):
                    fields[name] = slot.__get__(record)
    return fields


def is_special(name: str) -> bool:
    return len(name) > 2 and name[0] == name[-1] == "_"


def attributes_of(owner: Any) -> dict[str, Any]:
    """Those of a module, function, class or enum member that Python does not make by itself."""
    namespace = dict(vars(owner))
    if isinstance(owner, FunctionType):
        parts = ("__defaults__", "__kwdefaults__", "__doc__")
        return namespace | {name: getattr(owner, name) for name in parts if getattr(owner, name)}
    if not isinstance(owner, type):
        return {name: value for name, value in namespace.items() if not is_special(name)}
    made = {"_abc_impl", "_is_protocol", "__module__", "__firstlineno__", "__annotate_func__"}
    made |= {*OF_TUPLES, *namespace["_fields"]} if is_tuple_class(owner) else set()
    made |= set(owner.__members__) if issubclass(owner, enum.Enum) else set()

    def is_written(name: str, value: Any) -> bool:
        if not is_special(name):
            return not isinstance(value, MemberDescriptorType)
        inner = getattr(value, "__func__", getattr(value, "fget", value))
        if isinstance(inner, FunctionType):
            # What a dataclass or a named tuple is given has no source.
            code = inspect.unwrap(inner).__code__
            return is_users_code(inner) and (
                code.co_filename[0] != "<" or bool(find_function(code))
            )
        return type(value) in SCALARS and name.startswith("__")

    return {
        name: value
        for name, value in namespace.items()
        if name not in made and is_written(name, value)
    }


def is_tuple_class(kind: type) -> bool:
    return issubclass(kind, tuple) and "_fields" in vars(kind)


def dataclass_options(kind: type) -> dict[str, Any] | None:
    """The arguments of its `@dataclass`, with those of each field."""
    if (params := vars(kind).get("__dataclass_params__")) is None:
        return None
    fields = {}
    for name, field in vars(kind)["__dataclass_fields__"].items():
        keys = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
        given = {key: getattr(field, key) for key in keys}
        if (role := field._field_type.name) != "_FIELD_CLASSVAR":
            fields[name] = {
                key: option for key, option in given.items() if option is not dataclasses.MISSING
            }
            fields[name]["is_init_only"] = role == "_FIELD_INITVAR"
    options = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
    return {"fields": fields} | {key: getattr(params, key) for key in options}


def called(function: Any, /, *arguments: Any, **keywords: Any) -> Call:
    return function, arguments, keywords


class Made:
    """Stands for what a call gives, among the parts of another."""

    def __init__(self, function: Any, /, *arguments: Any, **keywords: Any) -> None:
        self.call: Call = function, arguments, keywords


def as_call(value: Any) -> Call | None:
    """How to make one of a library's objects again."""
    kind = type(value)
    if kind is Made:
        return typing.cast(Call, value.call)
    if kind is functools.partial:
        return kind, (value.func, *value.args), value.keywords
    if kind in (staticmethod, classmethod):
        return called(kind, value.__func__)
    if kind is property:
        return called(kind, value.fget, value.fset, value.fdel)
    if kind is functools.cached_property:
        return called(kind, value.func)
    if kind is CACHED:
        return called(Made(functools.lru_cache, **value.cache_parameters()), value.__wrapped__)
    if kind is MethodType and is_users_code(value.__func__):
        return called(Made(getattr, value.__func__, "__get__"), value.__self__)
    if kind is np.vectorize:
        options = {key: getattr(value, key) for key in ("otypes", "excluded", "signature")}
        return called(kind, value.pyfunc, **options)
    if isinstance(value, logging.Logger):
        return called(logging.getLogger, value.name)
    if kind is re.Pattern:
        return called(re.compile, value.pattern, value.flags)
    if kind in (decimal.Decimal, fractions.Fraction):
        return called(kind, str(value))
    if isinstance(value, np.dtype) and value.fields is None:
        return called(np.dtype, value.str)
    if kind is object or value is NoneType:
        return called(object) if kind is object else called(type, None)
    if kind is UnionType:
        return called(functools.reduce, operator.or_, value.__args__)
    if kind in (operator.itemgetter, operator.attrgetter) or typing.get_origin(value):
        make, arguments = value.__reduce__()[:2]
        return make, arguments, {}
    return as_generator(value) or as_style(value) or as_method(value) or as_decorated(value)


def as_generator(value: Any) -> Call | None:
    """A random generator, at the state that it has now."""
    kind = type(value)
    if kind is np.random.Generator:
        return called(kind, value.bit_generator)
    if isinstance(value, np.random.BitGenerator):
        return then(made := Made(kind), Made(setattr, made, "state", value.state))
    if kind is np.random.RandomState:
        return then(made := Made(kind), Made(kind.set_state, made, value.get_state()))
    if kind is random.Random:
        return then(made := Made(kind), Made(kind.setstate, made, value.getstate()))
    return None


def as_style(value: Any) -> Call | None:
    """One of matplotlib's objects that say how to draw: a norm, a formatter, a font or a cycle."""
    package = type(value).__module__.partition(".")[0]
    is_other = is_of(value, "matplotlib.artist", "Artist") or is_of(
        value, "matplotlib.colors", "Colormap"
    )
    if package not in ("matplotlib", "cycler") or is_other:
        return None
    try:
        parts: list[Any] = [*value.__reduce_ex__(4), None]
        make, arguments, state, *items = parts
    except TypeError:
        return None
    if any(items) or not isinstance(state, dict):
        return None
    if is_of(value, "matplotlib.ticker", "TickHelper"):
        # It gets its axis when it is next used.
        state = {key: attribute for key, attribute in state.items() if key != "axis"}
    made = Made(make, *arguments)
    if hasattr(value, "__setstate__"):
        return then(made, Made(Made(getattr, made, "__setstate__"), state))
    return then(made, Made(operator.ior, Made(vars, made), state))


def then(made: Made, change: Made) -> Call:
    """Gives what is `made`, after its `change`."""
    return called(operator.getitem, [made, change], 0)


def as_method(value: Any) -> Call | None:
    """One that a library's object has, such as `"{:.1f}".format` or `numpy.random.normal`."""
    owner, name = getattr(value, "__self__", None), getattr(value, "__name__", None)
    if owner is None or isinstance(owner, ModuleType) or not isinstance(name, str):
        return None
    for module in (random, np.random):
        if owner is module.random.__self__:
            return called(getattr, module, name)
    return called(getattr, owner, name)


def as_decorated(value: Any) -> Call | None:
    """A function of the user's inside a library's decorator."""
    inner = getattr(value, "__dict__", {}).get("__wrapped__")
    if inner is None or importable_as(value) and not is_users_code(inspect.unwrap(inner)):
        return None
    if isinstance(value, FunctionType) and value.__globals__ is vars(contextlib):
        manager = cells_of(value).get("self")
        if (
            manager is None
            and value.__code__.co_name == "helper"
            and inspect.isgeneratorfunction(inner)
        ):
            return called(contextlib.contextmanager, inner)
        if isinstance(manager, contextlib._GeneratorContextManager):
            maker = importable(manager.func) or Made(contextlib.contextmanager, manager.func)
            return called(Made(maker, *manager.args, **manager.kwds), inner)
    # Of any other, only its line in the source tells how it was made.
    depth, innermost = 1, inner
    while hasattr(innermost, "__wrapped__"):
        depth, innermost = depth + 1, innermost.__wrapped__
    found = isinstance(innermost, FunctionType) and find_function(innermost.__code__)
    if not found or depth > len(lines := getattr(found.node, "decorator_list", [])):
        return None
    line = lines[-depth]
    decorator = resolve(getattr(line, "func", line), innermost.__globals__)
    if decorator is None or is_users_code(decorator) or hasattr(value, "registry"):
        return None
    with contextlib.suppress(ValueError):
        if isinstance(line, ast.Call):
            keywords = {
                str(keyword.arg): ast.literal_eval(keyword.value) for keyword in line.keywords
            }
            decorator = Made(decorator, *map(ast.literal_eval, line.args), **keywords)
        return called(decorator, inner)
    return None


def importable(generator: Callable[..., Any]) -> Any:
    """The library's context manager that is made of this generator, if it has one."""
    found = getattr(sys.modules.get(generator.__module__), generator.__name__, None)
    is_it = getattr(found, "__wrapped__", None) is generator and not is_users_code(generator)
    return found if is_it else None
