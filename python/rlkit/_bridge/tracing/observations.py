"""Shows a module its observations as Stable-Baselines3 would: floats, with a picture's channels first."""

from __future__ import annotations

import base64
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from .graph import Shape
from .ids import Ids
from .values import BYTE_RANGE


@dataclass
class Part:
    """One array of an observation."""

    keys: list[Any]
    space: Any
    # The argument of the graph that has it, and its numbers' places there, in the shape that it is shown in.
    argument: int
    indices: Ids
    # Whether it comes as pixels, which the graph standardises.
    is_image: bool = False
    # Whether Stable-Baselines3 would divide it by 255, though it comes as numbers.
    is_small_picture: bool = False
    is_flags: bool = False
    # It is shown times 255 to this power.
    power: int = 0

    @property
    def is_bytes(self) -> bool:
        return bool(isinstance(self.space, spaces.Box) and self.space.dtype == np.uint8)

    def shown(self, values: Any) -> Any:
        return values * BYTE_RANGE if self.power > 0 else values / BYTE_RANGE**-self.power


def space_of(described: dict[str, Any]) -> Any:
    """From what `Leaf.describe` in ../entries.py gives. An environment in Rust or C has no bounds."""
    kind, shape, dtype = described["kind"], tuple(described["shape"]), np.dtype(described["dtype"])
    if kind == "Discrete":
        return spaces.Discrete(described["counts"][0], start=described["starts"][0])
    if kind == "MultiDiscrete":
        counts, starts = (np.reshape(described[key], shape) for key in ("counts", "starts"))
        return spaces.MultiDiscrete(counts, start=starts)
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if "low" not in described:
        low, high = (0, BYTE_RANGE) if dtype == np.uint8 else (-np.inf, np.inf)
        return spaces.Box(low, high, shape, dtype.type)
    bounds = (np.frombuffer(base64.b64decode(described[key]), dtype) for key in ("low", "high"))
    least, most = (bound.reshape(shape).copy() for bound in bounds)
    return spaces.Box(least, most, shape, dtype.type)


def as_numbers(keys: list[Any], space: Any, argument: int, indices: Ids) -> Part:
    """`indices` have a row for each frame."""
    frames, is_box = len(indices), isinstance(space, spaces.Box)
    is_choice = isinstance(space, (spaces.Discrete, spaces.MultiDiscrete))
    indices = indices if is_choice else indices.reshape(frames, *space.shape)
    part = Part(keys, space, argument, indices, is_flags=not is_box or space.dtype == bool)
    spans_bytes = part.is_bytes and not space.low.any() and (space.high == BYTE_RANGE).all()
    if spans_bytes and len(space.shape) == 3:
        by_channel = indices if np.argmin(space.shape) == 0 else np.moveaxis(indices, 3, 1)
        part.indices, part.is_small_picture = np.concatenate(by_channel), True
        part.space = spaces.Box(0, BYTE_RANGE, part.indices.shape, np.uint8)
    elif frames == 1:
        part.indices = indices[0]
    elif is_box:
        low, high = (np.stack([bound] * frames) for bound in (space.low, space.high))
        part.space = spaces.Box(low, high, dtype=space.dtype.type)
    else:
        part.space = spaces.Box(0, 1, indices.shape)
    return part


class Observations:
    """From what `Sample::describe` in src/tracing/sample.rs gives."""

    def __init__(self, described: dict[str, Any]) -> None:
        self.is_normalized, self.pixels = described["is_normalized"], described["pixels"]
        leaves = [leaf for leaf in described["leaves"] if not leaf.get("is_hidden")]
        # Those of the graph's arguments: each image, and then any numbers.
        self.shapes: list[Shape] = [tuple(shape) for shape in described["images"]]
        spans = (range(x["start"], x["start"] + x["size"]) for x in leaves if not x["is_image"])
        # For each of those numbers, which of an observation's it is.
        self.columns = np.array([at for span in spans for at in span] * described["frames"], int)
        self.shapes += [(len(self.columns), 1, 1)] * bool(len(self.columns))
        places = np.arange(len(self.columns)).reshape(described["frames"], -1)
        self.parts: list[Part] = []
        for leaf in leaves:
            keys, space = leaf["keys"], space_of(leaf["space"])
            if leaf["is_image"]:
                self.parts.append(self.as_image(keys, space))
            else:
                own, places = np.split(places, [leaf["size"]], 1)
                self.parts.append(as_numbers(keys, space, len(described["images"]), own))

    def as_image(self, keys: list[Any], space: Any) -> Part:
        argument = sum(part.is_image for part in self.parts)
        channels, height, width = self.shapes[argument]
        indices = np.arange(math.prod(self.shapes[argument])).reshape(height, width, channels)
        is_flat = channels == 1 and len(space.shape) == 2
        indices = indices[..., 0] if is_flat else np.moveaxis(indices, 2, 0)
        shown = spaces.Box(0, BYTE_RANGE, indices.shape, np.uint8)
        return Part(keys, shown, argument, indices, is_image=True)

    def nested(self, leaves: list[Any]) -> Any:
        """One for each part, in dicts as the observation has them."""
        whole: dict[Any, Any] = {}
        for part, leaf in zip(self.parts, leaves):
            inner, (*outer, last) = whole, [None, *part.keys]
            for key in outer:
                inner = inner.setdefault(key, {})
            inner[last] = leaf
        return whole[None]

    def space(self) -> Any:
        def as_space(tree: Any) -> Any:
            if not isinstance(tree, dict):
                return tree
            return spaces.Dict([(key, as_space(inner)) for key, inner in tree.items()])

        return as_space(self.nested([part.space for part in self.parts]))

    def split(self, rows: Ids) -> list[Ids]:
        """Each argument's columns."""
        return np.split(rows, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1], 1)

    def shown(self, rows: Ids) -> list[Ids]:
        arguments = self.split(rows)
        return [part.shown(arguments[part.argument][:, part.indices]) for part in self.parts]
