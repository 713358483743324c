"""Reads the values that `@packplot` stored. docs/formats.md has the format.

Reading builds only the types that are named here, and executes nothing. The binary carries this file
for `plot redraw --run`, so it stands alone.
"""

from __future__ import annotations

import argparse
import base64
import collections
import dataclasses
import datetime
import enum
import importlib
import io
import json
import types
import zoneinfo
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

TAG = "$type"


def pandas() -> Any:
    return importlib.import_module("pandas")


def objects(items: list[Any], shape: list[int], dtype: str) -> Any:
    array = np.empty(len(items), dtype)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


def tensor(array: Any, dtype: str) -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return array
    return torch.from_numpy(array).to(vars(torch)[dtype])


def colormap(name: str, table: Any, extremes: dict[str, Any]) -> Any:
    colors = importlib.import_module("matplotlib.colors")
    return colors.ListedColormap(table, name).with_extremes(**extremes)


def zone(key: str | None, offset: datetime.timedelta | None) -> datetime.tzinfo:
    return zoneinfo.ZoneInfo(key) if key else datetime.timezone(offset or datetime.timedelta())


# These three get their real class, `of`, only where the figure's code is run.
def named_tuple(name: str, fields: dict[str, Any], of: Any = None) -> Any:
    make: Any = collections.namedtuple
    return tuple.__new__(of or make(name, list(fields), rename=True), fields.values())


def instance(name: str, fields: dict[str, Any], of: Any = None, frozen: bool = False) -> Any:
    # `make_dataclass` refuses any field whose name is not an identifier.
    names = [key for key in fields if key.isidentifier()]
    kind = of if of is not None else dataclasses.make_dataclass(name, names, frozen=frozen)
    made = object.__new__(kind) if not issubclass(kind, types.SimpleNamespace) else kind()
    for key, value in fields.items():
        object.__setattr__(made, key, value)
    return made


def member(name: str, key: str | None, value: Any, of: Any = None) -> Any:
    if of is not None:
        # Flags that are combined have no name of their own.
        return of[key] if key in of.__members__ else of(value)
    make: Any = enum.Enum
    return next(iter(make(name, [(key or "unnamed", value)])))


def dictionary(items: list[Any], default: Any = None) -> Any:
    return dict(items) if default is None else collections.defaultdict(default, items)


def index(values: Any, name: Any, frequency: str | None) -> Any:
    made = pandas().Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    return type(made)(made, freq=frequency) if frequency else made


def frame(values: list[Any], index: Any, columns: Any) -> Any:
    each = {at: pandas().Series(column, dtype=column.dtype) for at, column in enumerate(values)}
    made = pandas().DataFrame(each, index=range(len(index)))
    made.index, made.columns = index, columns
    return made


def zoned(utc: Any, zone: datetime.tzinfo | str) -> Any:
    return pandas().DatetimeIndex(utc).tz_localize("UTC").tz_convert(zone).array


# Each takes the other keys of its JSON object.
BUILDERS: dict[str, Callable[..., Any]] = {
    "float": lambda text: float(text),
    "complex": complex,
    "bytes": lambda base64_text: base64.b64decode(base64_text),
    "path": lambda text: Path(text),
    "tuple": lambda items: tuple(items),
    "set": lambda items: set(items),
    "frozenset": lambda items: frozenset(items),
    "deque": lambda items, maxlen: collections.deque(items, maxlen),
    "range": lambda start, stop, step: range(start, stop, step),
    "slice": lambda start, stop, step: slice(start, stop, step),
    "dict": dictionary,
    "OrderedDict": lambda items: collections.OrderedDict(items),
    "Counter": lambda items: collections.Counter(dict(items)),
    "namedtuple": named_tuple,
    "instance": instance,
    "enum": member,
    # Code, which only _redrawing.py builds.
    "object": lambda index: None,
    "import": lambda module, name=None: None,
    "Namespace": lambda fields: argparse.Namespace(**fields),
    "SimpleNamespace": lambda fields: types.SimpleNamespace(**fields),
    "date": lambda text: datetime.date.fromisoformat(text),
    "datetime": lambda text, zone, fold: datetime.datetime.fromisoformat(text).replace(
        tzinfo=zone, fold=fold
    ),
    "timedelta": datetime.timedelta,
    "zone": zone,
    "scalar": lambda value, dtype: np.array(value, dtype)[()],
    "element": lambda array: array[()],
    "objects": objects,
    "masked": lambda data, mask: np.ma.MaskedArray(data, mask),
    "records": lambda array: array.view(np.recarray),
    "tensor": tensor,
    "colormap": colormap,
    "NA": lambda: pandas().NA,
    "NaT": lambda: pandas().NaT,
    "pandas_element": lambda values: pandas().array(values)[0],
    "nullable": lambda items, dtype: pandas().array(items, dtype=dtype),
    "categorical": lambda **parts: pandas().Categorical.from_codes(**parts),
    "zoned": zoned,
    "periods": lambda ordinals, dtype: pandas().arrays.PeriodArray(ordinals, dtype=dtype),
    "intervals": lambda **parts: pandas().arrays.IntervalArray.from_arrays(**parts),
    "index": index,
    "range_index": lambda span, name: pandas().RangeIndex(span, name=name),
    "multi_index": lambda **parts: pandas().MultiIndex(**parts),
    "series": lambda values, **parts: pandas().Series(values, dtype=values.dtype, **parts),
    "frame": frame,
}


def read_array(content: bytes) -> Any:
    return np.load(io.BytesIO(content), allow_pickle=False)


class Decoder:
    def __init__(self, read: Callable[[str], bytes], **builders: Callable[..., Any]) -> None:
        """`read` gives a packed file's content."""
        shared: dict[int, Any] = {}
        self.read, self.builders = read, BUILDERS | builders
        self.builders["array"] = lambda file: read_array(read(file))
        self.builders["shared"] = lambda id, value: shared.setdefault(id, value)

    def build(self, fields: dict[str, Any]) -> Any:
        if TAG not in fields:
            return fields
        if (kind := fields.pop(TAG)) not in self.builders:
            raise ValueError(f"a value of the type {kind!r:.40} needs a newer rlkit")
        return self.builders[kind](**fields)

    def file(self, name: str) -> dict[str, Any]:
        """The values in the JSON file of this name."""
        return dict(json.loads(self.read(name), object_hook=self.build))

    def value(self, encoded: Any) -> Any:
        return json.loads(json.dumps(encoded), object_hook=self.build)
