"""What a log records of an environment that has no file: its source, and a digest that also covers
the values that it uses. Runs with different digests are never seeds of one experiment.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import json
import random
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ._packing import Packer, Route, Unstorable
from ._sources import Sources, methods

# Their states come and go, as seeds do.
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def innermost(creator: Any) -> Any:
    while isinstance(creator, functools.partial):
        creator = creator.func
    return creator if hasattr(creator, "__name__") else type(creator)


class Fingerprints(Packer):
    """Takes any object by the parts that a pickle would have, but in a form that does not vary."""

    def __init__(self, sources: Sources) -> None:
        super().__init__()
        self.sources = sources

    def other(self, value: Any, route: Route) -> Any:
        if isinstance(value, (FunctionType, type, ModuleType)):
            if getattr(value, "__module__", None) == self.sources.home:
                name = value.__name__ if value.__name__.isidentifier() else None
                self.sources.add(name or "_".join(filter(str.isidentifier, map(str, route))), value)
            return value.__name__
        if isinstance(value, CodeType):
            return self.each([value.co_code, value.co_names, value.co_consts], route)
        try:
            parts = () if isinstance(value, GENERATORS) else value.__reduce_ex__(4)
        except Exception:  # noqa: BLE001 - the pickle that is sent has its own way, or says why not
            parts = ()
        return [type(value).__name__, self.each(parts[1:3], route)]

    def of(self, name: str, value: Any) -> Any:
        try:
            return self.value(value, (name,))
        except Unstorable:
            return None

    def of_code(self, thing: FunctionType | type) -> Any:
        """What its source may not show: a class's values can be set later, and a source be missing."""
        functions = methods(thing) if isinstance(thing, type) else [thing]
        code = [own.__code__ for own in functions] if self.sources.missing else []
        own = {key: value for key, value in vars(thing).items() if not key.startswith("_")}
        data = {key: value for key, value in own.items() if not hasattr(value, "__get__")}
        return self.of(thing.__name__, [code, data])


def is_shown(value: Any, depth: int = 0) -> bool:
    """Logs get shared, and a text may be a secret. So they show only numbers, and a few of those."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, (list, tuple)):
        return depth < 3 and len(value) <= 20 and all(is_shown(own, depth + 1) for own in value)
    return value is None or isinstance(value, (int, float, np.number, enum.Enum))


def describe(creators: list[Any]) -> dict[str, Any]:
    if not creators:
        return {"source": None, "digest": "", "texts": {}}
    sources = Sources(innermost(creators[0]).__module__)
    for creator in creators:
        inner = innermost(creator)
        sources.add(inner.__name__ if inner.__name__.isidentifier() else "env", inner)
        if isinstance(creator, functools.partial):
            sources.values |= creator.keywords | {f"_{at}": x for at, x in enumerate(creator.args)}
        elif creator is not inner:
            sources.values |= getattr(creator, "__dict__", {})

    # A value may lead to more code, and that to more values.
    packer, values, code = Fingerprints(sources), dict[str, Any](), list[Any]()
    while len(values) + len(code) < len(sources.values) + len(sources.defined):
        code += [packer.of_code(thing) for thing in sources.defined[len(code) :]]
        new = sorted(sources.values.keys() - values.keys())
        values |= {name: packer.of(name, sources.values[name]) for name in new}
    source = sources.text()
    for name, value in sorted(sources.values.items()):
        source += (
            f"{name} = {value}\n" if is_shown(value) else f"# {name}: {type(value).__name__}\n"
        )
    parts = [json.dumps([source, values, code]).encode(), *packer.files.values()]
    digest = hashlib.sha256(b"".join(parts)).hexdigest()
    return {"source": source, "digest": digest, "texts": sources.texts}
