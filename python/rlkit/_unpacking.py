"""Reads the values that `@packplot` stored, and draws its figure again. docs/plots.md has the format.

Reading builds only the types that are named here, and executes nothing. The binary carries this file
for `plot redraw --run`, so it stands alone: `_unpacking.py SOURCE ARGUMENTS FUNCTION OUTPUT`.
"""

from __future__ import annotations

import argparse
import base64
import collections
import contextlib
import datetime
import importlib
import inspect
import io
import json
import sys
import types
import zoneinfo
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

TAG = "$type"
GLOBALS, STYLE = "globals.json", "style.json"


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


def named_tuple(name: str, fields: dict[str, Any]) -> Any:
    make: Any = collections.namedtuple
    return make(name, list(fields), rename=True)(*fields.values())


def index(values: Any, name: Any, frequency: str | None) -> Any:
    made = pandas().Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    return type(made)(made, freq=frequency) if frequency else made


def frame(values: list[Any], index: Any, columns: Any) -> Any:
    each = {at: pandas().Series(own, dtype=own.dtype) for at, own in enumerate(values)}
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
    "dict": lambda items: dict(items),
    "OrderedDict": lambda items: collections.OrderedDict(items),
    "Counter": lambda items: collections.Counter(dict(items)),
    "namedtuple": named_tuple,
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


def decode(name: str, read: Callable[[str], bytes]) -> dict[str, Any]:
    """The values in the JSON file of this name. `read` gives a packed file's content."""

    def build(fields: dict[str, Any]) -> Any:
        if TAG not in fields:
            return fields
        if (kind := fields.pop(TAG)) == "array":
            return read_array(read(fields["file"]))
        if kind not in BUILDERS:
            raise ValueError(f"a value of the type {kind!r:.40} needs a newer rlkit")
        return BUILDERS[kind](**fields)

    return dict(json.loads(read(name), object_hook=build))


def apply_style(style: dict[str, Any]) -> None:
    matplotlib = importlib.import_module("matplotlib")
    for key, setting in style.items():
        # Another version of matplotlib may not have it.
        with contextlib.suppress(KeyError, ValueError):
            if key == "image.cmap" and not isinstance(setting, str):
                if setting.name not in matplotlib.colormaps:
                    matplotlib.colormaps.register(setting)
                setting = setting.name
            matplotlib.rcParams[key] = setting


def redraw(source: str, arguments: str, name: str, output: str) -> None:
    def values(file: str) -> dict[str, Any]:
        return decode(file, lambda own: Path(own).read_bytes()) if Path(file).exists() else {}

    module = sys.modules["figure_source"] = types.ModuleType("figure_source")
    vars(module).update(values(GLOBALS))
    code = compile(Path(source).read_bytes(), source, "exec", dont_inherit=True)
    exec(code, vars(module))  # noqa: S102
    # After the source's imports, which may register the same colour map.
    if style := values(STYLE):
        apply_style(style)
    if name not in vars(module):
        sys.exit(f"{source} lacks the source of `{name}`")
    function, given = vars(module)[name], values(arguments)
    given["filename"] = type(given["filename"])(output)
    signature = inspect.signature(function)
    bound = signature.bind_partial()
    bound.arguments.update({key: given.pop(key) for key in signature.parameters if key in given})
    bound.apply_defaults()
    function(*bound.args, **bound.kwargs, **given)


if __name__ == "__main__":
    redraw(*sys.argv[1:])
