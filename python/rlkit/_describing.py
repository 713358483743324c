"""What a log records of an environment that is not just its files: its source, and a digest that also
covers the values that it uses. Runs with different digests are never seeds of one experiment.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import keyword
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ._changes import Change
from ._fingerprints import Fingerprints
from ._listing import Listing
from ._native import Error
from ._packing import Unstorable
from ._sources import find_class, find_function


def innermost(creator: Any) -> Any:
    while isinstance(creator, functools.partial):
        creator = creator.func
    return creator if hasattr(creator, "__name__") else type(creator)


def is_shown(value: Any, depth: int = 0) -> bool:
    """Logs get shared, and a text may be a secret. So they show only numbers, and a few of those."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, (list, tuple)):
        return depth < 3 and len(value) <= 20 and all(is_shown(item, depth + 1) for item in value)
    return value is None or isinstance(value, (int, float, np.number, enum.Enum))


def line_for(name: str, value: Any) -> str:
    return f"{name} = {value}" if is_shown(value) else f"# {name}: {type(value).__name__}"


def describe(
    creators: list[Any],
    settings: dict[str, Any],
    changes: list[Change],
    is_imported: Callable[[str], bool],
) -> dict[str, Any]:
    """`settings` are what their ids were registered with."""
    if not (creators or settings or changes):
        return {"source": None, "digest": "", "texts": {}, "secrets": []}
    prints = Fingerprints(is_imported)
    given = dict(settings)
    for change in changes:
        given[change.label] = change.value[0] if change.value else "<deleted>"
    try:
        digests = [prints.digest(maker, "env") for maker in creators] + [prints.digest(given)]
    except (Unstorable, RecursionError) as error:
        raise Error(f"cannot tell this environment from others: {error}") from None
    for creator in creators:
        if isinstance(creator, functools.partial):
            given |= creator.keywords | {
                f"_{at}": argument for at, argument in enumerate(creator.args)
            }
        elif creator is not innermost(creator):
            given |= getattr(creator, "__dict__", {})
    listing, texts = list_code(prints)
    source = listing.text() + "".join(f"{line}\n" for line in list_values(prints, given))
    return {
        "source": source,
        "digest": prints.digest(digests),
        "texts": texts,
        "secrets": prints.secrets,
    }


def list_code(prints: Fingerprints) -> tuple[Listing, dict[str, str]]:
    """Also gives the texts that it is from, by file."""
    listing, texts = Listing(), {}
    # Classes come first, since their methods are in them; and each comes after those that it needs.
    met = list(reversed(prints.met.items()))
    for thing, name in sorted(met, key=lambda pair: not isinstance(pair[0], type)):
        if isinstance(thing, ModuleType):
            continue
        module = getattr(thing, "__globals__", {}).get("__name__", thing.__module__)
        if prints.is_imported(module):
            continue
        found = find_class(thing) if isinstance(thing, type) else find_function(thing.__code__)
        if found is None:
            listing.parts.append(f"# Python had no source for {thing.__qualname__}.")
            continue
        texts[found.file] = found.text
        if isinstance(thing, type):
            listing.add_class(
                found, getattr(sys.modules.get(module), "__dict__", {}), lambda _: True
            )
        else:
            name = name if name.isidentifier() and not keyword.iskeyword(name) else "env"
            listing.add_function(name, found, thing.__globals__)
    return listing, texts


def list_values(prints: Fingerprints, given: dict[str, Any]) -> list[str]:
    """Closures may have different values under one name, and then each says whose it is."""
    lines = {name: line_for(name, value) for name, value in given.items()}
    for name, value, owner in prints.values:
        if isinstance(value, (FunctionType, type, ModuleType)) or hasattr(type(value), "__get__"):
            continue
        name = name if isinstance(owner, FunctionType) else f"{owner.__name__}.{name}"
        if lines.setdefault(name, line := line_for(name, value)) != line:
            lines[f"{name} {len(lines)}"] = f"{line}  # in {prints.met.get(owner, owner.__name__)}"
    return [lines[name] for name in sorted(lines)]
