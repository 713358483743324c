"""Where each part of an observation lies in rlkit's rows.

A row is floats, as `gymnasium.spaces.flatten` lays them out, or the bytes of a lone image. With
`model.images` it is bytes too: the other entries as floats, in that order, and then each image.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from .problems import Problem
from .spaces import choices, flat_size, leaves, parts
from .values import Array

FLOAT_BYTES = 4


def image_shape(shape: tuple[int, ...], least_side: int) -> dict[str, Any] | None:
    """How to read an array of this shape as an image."""
    sides = [side for side in shape if side != 1]
    sides += [1] if len(sides) == 2 else []
    if len(sides) != 3:
        return None
    first = sides[0] < sides[2] and sides[0] < sides[1]
    channels, height, width = sides if first else (sides[2], *sides[:2])
    if min(height, width) < least_side:
        return None
    return {"height": height, "width": width, "channels": channels, "channels_first": first}


def is_pixels(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8


def is_image(space: Any, least_side: int) -> bool:
    is_full = is_pixels(space) and np.all(space.high == 255)
    return bool(is_full and image_shape(space.shape, least_side))


def paths(space: Any) -> list[list[str]]:
    """The keys that lead to each of its `leaves`."""
    if (inner := parts(space)) is None:
        return [[]]
    return [[str(key), *path] for key, part in inner for path in paths(part)]


@dataclass
class Leaf:
    # As Python spells it.
    name: str
    path: list[str]
    space: Any
    size: int
    image: dict[str, Any] | None = None
    # Among the numbers; or for an image, among the row's bytes.
    start: int = 0

    @property
    def key(self) -> str:
        """As the `model` keys spell it."""
        return ".".join(self.path)

    def form(self) -> dict[str, Any]:
        """As `Form` in src/env/space.rs."""
        counts, starts = choices(self.space) or ([], [])
        shape = [int(side) for side in self.space.shape]
        return {"path": self.path, "shape": shape, "counts": counts, "starts": starts}


class Observed:
    """An observation space, as rlkit sees it."""

    def __init__(self, space: Any, request: dict[str, Any]) -> None:
        self.is_nested, self.least_side = parts(space) is not None, request["least_side"]
        self.leaves = [
            Leaf(name, path, leaf, flat_size(leaf))
            for (name, leaf), path in zip(leaves(space), paths(space))
        ]
        numbers = 0
        for leaf in self.leaves:
            if not self.is_nested and is_image(space, self.least_side):
                leaf.image = image_shape(space.shape, self.least_side)
            elif self.is_nested and any(
                f"{leaf.key}.".startswith(f"{key}.") for key in request["images"]
            ):
                leaf.image = named_image(leaf)
            else:
                leaf.start, numbers = numbers, numbers + leaf.size
        images = [leaf for leaf in self.leaves if leaf.image]
        self.element = np.uint8 if images else np.float32
        self.width = numbers * (FLOAT_BYTES if images else 1)
        for leaf in images:
            leaf.start, self.width = self.width, self.width + leaf.size
        # rlkit's `ObservationSpace`.
        self.description: dict[str, Any] = {"Vector": numbers}
        if images and self.is_nested:
            pixels = self.width - FLOAT_BYTES * numbers
            self.description = {"Mixed": {"numbers": numbers, "pixels": pixels}}
        elif images:
            self.description = {"Image": images[0].image}

    def entries(self) -> list[dict[str, Any]]:
        """As `Entry` in src/env/space.rs."""
        return [
            {
                "name": leaf.key,
                "shape": leaf.space.shape if isinstance(leaf.space, spaces.Box) else [leaf.size],
                "image": leaf.image and {"start": leaf.start, **leaf.image},
            }
            for leaf in self.leaves
            if self.is_nested
        ]

    def views(self, rows: Array) -> Iterator[Array]:
        """Each leaf's columns of `rows`."""
        for leaf in self.leaves:
            start, end = leaf.start, leaf.start + leaf.size
            if leaf.image or rows.dtype == np.float32:
                yield rows[:, start:end]
            else:
                yield rows[:, FLOAT_BYTES * start : FLOAT_BYTES * end].view(np.float32)


def named_image(leaf: Leaf) -> dict[str, Any]:
    image = image_shape(leaf.space.shape, 1) if is_pixels(leaf.space) else None
    if not image:
        raise Problem(
            f"`{leaf.name}` is no image, but {' '.join(str(leaf.space).split()):.200}",
            "an image is a Box of uint8, with a height, a width and perhaps channels; a wrapper in "
            "`env.wrappers` can make it one",
            "model.images",
        )
    return image
