"""Stores values as JSON and `.npy` files, with no pickle. _unpacking.py reads them back."""

from __future__ import annotations

import argparse
import base64
import collections
import datetime
import io
import json
import math
import re
import sys
import types
from collections.abc import ItemsView, KeysView, ValuesView
from pathlib import PurePath
from typing import Any

import numpy as np

from . import _native
from ._unpacking import TAG

MAX_DEPTH = 100
# Those of a payload, in src/plot/payload.rs. Checking them here can name the value at fault.
MAX_BYTES, MAX_FILES = 256 << 20, 10_000

NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
SCALARS = frozenset({type(None), bool, int, float, str})

Route = tuple[Any, ...]


class Unstorable(Exception):
    hint = ""

    def __init__(self, route: Route, problem: str) -> None:
        inside = "".join(f"[{step!r:.40}]" for step in route[1:6]) + "..." * (len(route) > 6)
        super().__init__(f"`{route[0]}{inside}` {problem}")


def tagged(kind: str, /, **fields: Any) -> dict[str, Any]:
    return {TAG: kind, **fields}


def as_dict(items: list[list[Any]]) -> Any:
    is_json = all(type(key) is str and key != TAG for key, _ in items)
    return {key: item for key, item in items} if is_json else tagged("dict", items=items)


def names_on(route: Route) -> list[str]:
    """A module's or a class's name says nothing of its attributes."""
    return [step.rpartition(".")[2] for step in route if isinstance(step, str)]


def is_secret(names: list[str], text: str, is_code: bool = False) -> bool:
    names = [name.encode(errors="replace").decode() for name in names]
    return _native.is_secret(names, text.encode(errors="replace"), is_code)


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_asdict")


def is_of(value: Any, package: str, kind: str) -> bool:
    """Without importing that package."""
    return isinstance(value, getattr(sys.modules.get(package), kind, ()))


def to_json(encoded: Any) -> str:
    """What is encoded may have parts that are only settled now, and are called for that."""
    return json.dumps(encoded, default=lambda part: part())


class Packer:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        # In lower case, since not every file system tells cases apart.
        self.names: set[str] = set()
        self.size = 0

    def value(self, value: Any, route: Route) -> Any:
        """`route` is its name, and then the keys that lead to it."""
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else tagged("float", text=repr(value))
        if len(route) > MAX_DEPTH:
            raise Unstorable(route[:1], f"is nested over {MAX_DEPTH} levels deep, or holds itself")
        for encode in (self.container, self.numpy, self.pandas, self.standard, self.colours):
            if (encoded := encode(value, route)) is not None:
                return encoded
        return self.other(value, route)

    def other(self, value: Any, route: Route) -> Any:
        kind = type(value).__name__
        error = Unstorable(route, f"is of the type {kind}, which only a pickle could store")
        error.hint = "make it inside the function, or pass its data instead"
        raise error

    def each(self, items: Any, route: Route) -> list[Any]:
        encoded = []
        for index, item in enumerate(items):
            encoded.append(self.value(item, (*route, index)))
        self.spend(len(encoded), route)
        return encoded

    def parts(self, kind: str, route: Route, /, **parts: Any) -> dict[str, Any]:
        return tagged(kind, **{key: self.value(part, (*route, key)) for key, part in parts.items()})

    def spend(self, size: int, route: Route) -> None:
        self.size += size
        if self.size > MAX_BYTES or len(self.files) > MAX_FILES:
            limit = f"{MAX_BYTES >> 20} MiB in {MAX_FILES:,} files"
            raise Unstorable(route[:1], f"takes the figure past its limit of {limit}")

    def container(self, value: Any, route: Route) -> Any:
        kind = type(value)
        if isinstance(value, (list, KeysView, ValuesView, ItemsView)):
            return self.each(value, route)
        if kind is tuple:
            return tagged("tuple", items=self.each(value, route))
        if kind in (set, frozenset):
            return tagged(kind.__name__, items=sorted(self.each(value, route), key=to_json))
        if kind is collections.deque:
            return tagged("deque", items=self.each(value, route), maxlen=value.maxlen)
        if is_named_tuple(value):
            return tagged(
                "namedtuple", name=kind.__name__, fields=self.value(value._asdict(), route)
            )
        if kind in NAMESPACES:
            fields = self.entries(value, vars(value), route)
            return tagged(kind.__name__, fields=as_dict(fields))
        if not isinstance(value, dict):
            return None
        items = self.entries(value, value, route)
        if kind in (collections.OrderedDict, collections.Counter):
            return tagged(kind.__name__, items=items)
        return as_dict(items)

    def entries(self, owner: Any, entries: dict[Any, Any], route: Route) -> list[list[Any]]:
        """Those of a dict, or the attributes of an object, as pairs."""
        self.spend(len(entries), route)
        return [self.entry(key, item, route) for key, item in entries.items()]

    def entry(self, key: Any, item: Any, route: Route) -> list[Any]:
        return [self.key(key, route), self.value(item, (*route, key))]

    def key(self, key: Any, route: Route) -> Any:
        return self.value(key, (*route, "index"))

    def standard(self, value: Any, route: Route) -> Any:
        kind = type(value)
        if kind is complex:
            return self.parts("complex", route, real=value.real, imag=value.imag)
        if kind is bytes:
            return tagged("bytes", base64_text=base64.b64encode(value).decode())
        if kind in (range, slice):
            span = {"start": value.start, "stop": value.stop, "step": value.step}
            return self.parts(kind.__name__, route, **span)
        if isinstance(value, PurePath):
            return tagged("path", text=str(value))
        if kind is datetime.date:
            return tagged("date", text=value.isoformat())
        if kind is datetime.datetime:
            text = value.replace(tzinfo=None).isoformat()
            return self.parts("datetime", route, text=text, zone=value.tzinfo, fold=value.fold)
        if kind is datetime.timedelta:
            parts = {name: getattr(value, name) for name in ("days", "seconds", "microseconds")}
            return tagged("timedelta", **parts)
        if isinstance(value, datetime.tzinfo):
            key = getattr(value, "key", None) or getattr(value, "zone", None)
            if key or value.utcoffset(None) is not None:
                return self.parts(
                    "zone", route, key=key, offset=None if key else value.utcoffset(None)
                )
        return None

    def colours(self, value: Any, route: Route) -> Any:
        if not is_of(value, "matplotlib.colors", "Colormap"):
            return None
        # By its table, since the program that redraws may not know its name.
        extremes = {
            key: tuple(getattr(value, f"get_{key}")().tolist()) for key in ("bad", "under", "over")
        }
        table = value(np.arange(value.N))
        return self.parts("colormap", route, name=value.name, table=table, extremes=extremes)

    def numpy(self, value: Any, route: Route) -> Any:
        if isinstance(value, np.generic):
            # A file for each would soon be too many.
            if value.dtype.kind in "biufcUS" and not isinstance(item := value.item(), np.generic):
                return self.parts("scalar", route, value=item, dtype=value.dtype.str)
            if value.dtype.kind in "mM":
                count = int(np.asarray(value).view(np.int64))
                return tagged("scalar", value=count, dtype=value.dtype.str)
            return tagged("element", array=self.array(np.asarray(value), route))
        if isinstance(value, np.ma.MaskedArray):
            return self.parts("masked", route, data=value.data, mask=np.ma.getmaskarray(value))
        if isinstance(value, np.recarray):
            return tagged("records", array=self.array(np.asarray(value), route))
        if type(value) in (np.ndarray, np.memmap):
            return self.array(np.asarray(value), route)
        if is_of(value, "torch", "Tensor"):
            dtype, tensor = str(value.dtype).removeprefix("torch."), value.detach().cpu()
            array = (tensor.float() if dtype == "bfloat16" else tensor).to_dense().numpy(force=True)
            return tagged("tensor", array=self.array(array, route), dtype=dtype)
        if is_of(value, "jax", "Array"):
            return self.array(np.asarray(value), route)
        return None

    def array(self, array: Any, route: Route) -> Any:
        if array.dtype.kind in "OT":
            items = self.each(array.ravel().tolist(), route)
            return tagged("objects", items=items, shape=array.shape, dtype=array.dtype.kind)
        if array.dtype.hasobject or array.dtype.isbuiltin == 2:
            raise Unstorable(route, f"has the dtype {array.dtype}, which an .npy file cannot hold")
        self.spend(array.nbytes, route)
        stem = ".".join(re.sub(r"[^\w-]", "_", str(step)) for step in route)[:50]
        name = f"{stem}-{len(self.files)}" if stem.lower() in self.names else stem
        self.names.add(name.lower())
        np.save(content := io.BytesIO(), array, allow_pickle=False)
        self.files[f"{name}.npy"] = content.getvalue()
        return tagged("array", file=f"{name}.npy")

    def pandas(self, value: Any, route: Route) -> Any:
        if (pd := sys.modules.get("pandas")) is None:
            return None
        if value is pd.NA or value is pd.NaT:
            return tagged("NA" if value is pd.NA else "NaT")
        if isinstance(value, (pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval)):
            return tagged("pandas_element", values=self.column(pd.array([value]), route))
        if isinstance(value, pd.DataFrame):
            values = [self.column(series, (*route, name)) for name, series in value.items()]
            axes = self.parts("frame", route, index=value.index, columns=value.columns)
            return axes | {"values": values}
        if isinstance(value, pd.RangeIndex):
            span = range(value.start, value.stop, value.step)
            return self.parts("range_index", route, span=span, name=value.name)
        if isinstance(value, pd.MultiIndex):
            parts = {name: list(getattr(value, name)) for name in ("levels", "codes", "names")}
            parts["codes"] = [np.asarray(codes) for codes in parts["codes"]]
            return self.parts("multi_index", route, **parts)
        if isinstance(value, pd.Series):
            labels = self.parts("series", route, index=value.index, name=value.name)
        elif isinstance(value, pd.Index):
            is_timed = isinstance(value, (pd.DatetimeIndex, pd.TimedeltaIndex))
            frequency = value.freqstr if is_timed else None
            labels = self.parts("index", route, name=value.name, frequency=frequency)
        else:
            is_column = isinstance(value, pd.api.extensions.ExtensionArray)
            return self.column(value, route) if is_column else None
        return labels | {"values": self.column(value, route)}

    def column(self, values: Any, route: Route) -> Any:
        pd, dtype = sys.modules["pandas"], values.dtype
        if isinstance(dtype, np.dtype):
            return self.array(values.to_numpy(), route)
        backing = getattr(values, "array", values)
        if isinstance(dtype, pd.CategoricalDtype):
            parts = {
                "codes": backing.codes,
                "categories": backing.categories,
                "ordered": backing.ordered,
            }
            return self.parts("categorical", route, **parts)
        if isinstance(dtype, pd.DatetimeTZDtype):
            # pandas 2 has pytz's zones, and makes one again from its name.
            zone = getattr(dtype.tz, "zone", None) or dtype.tz
            return self.parts("zoned", route, utc=backing.tz_convert(None).to_numpy(), zone=zone)
        if isinstance(dtype, pd.PeriodDtype):
            return self.parts("periods", route, ordinals=backing.asi8, dtype=str(dtype))
        if isinstance(dtype, pd.IntervalDtype):
            return self.parts(
                "intervals", route, left=backing.left, right=backing.right, closed=backing.closed
            )
        items = backing.to_numpy(dtype=object, na_value=None).tolist()
        return tagged("nullable", items=self.each(items, route), dtype=str(dtype))
