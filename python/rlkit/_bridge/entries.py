"""Where each part of an observation lies in rlkit's rows.

A row is floats, as `gymnasium.spaces.flatten` lays them out, or the bytes of a lone image. With
images among its entries it is bytes too: the others as floats, in that order, and then each image.
For a policy that has been trained, entries are laid out by their names as they were then.
"""

from __future__ import annotations

import base64
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from .problems import Problem
from .spaces import choices, flat_size, has_choices, leaves, parts
from .values import MASK, Array

FLOAT_BYTES = 4
KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def image_shape(shape: tuple[int, ...], least_side: int) -> dict[str, Any] | None:
    """How to read an array of this shape as an image."""
    sides = [side for side in shape if side != 1]
    sides += [1] if len(sides) == 2 else []
    frames = sides.pop(0) if len(sides) == 4 else 1
    if len(sides) != 3:
        return None
    first = sides[0] < sides[2] and sides[0] < sides[1]
    channels, height, width = sides if first else (sides[2], *sides[:2])
    if min(height, width) < least_side:
        return None
    shape_of_one = {"height": height, "width": width, "channels": channels}
    return {"frames": frames, **shape_of_one, "channels_first": first}


def is_pixels(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8


def is_image(space: Any, least_side: int) -> bool:
    return bool(is_pixels(space) and image_shape(space.shape, least_side))


def paths(space: Any) -> list[list[Any]]:
    """The keys that lead to each of its `leaves`."""
    if (inner := parts(space)) is None:
        return [[]]
    return [[key, *path] for key, part in inner for path in paths(part)]


def dotted(path: list[Any]) -> str:
    return ".".join(map(str, path))


def is_text(space: Any) -> bool:
    """Gymnasium's `Text`, or a space of another package whose members are strings, as MiniGrid's."""
    dtype = getattr(space, "dtype", None)
    return isinstance(space, spaces.Text) or (dtype is not None and np.dtype(dtype).kind in "US")


def arranged(space: Any, rank: Callable[[str, Any], int | None], key: str = "") -> Any:
    """`space` with its leaves in the order of `rank`, and without those that have none.

    A Tuple becomes a Dict of its indices, which finds the same values. None if nothing is left.
    """
    if (inner := parts(space)) is None:
        return None if rank(key, space) is None else space
    kept = []
    for inner_key, part in inner:
        name = f"{key}.{inner_key}" if key else str(inner_key)
        if (rest := arranged(part, rank, name)) is not None:
            first = rank(dotted([name, *paths(rest)[0]]), leaves(rest)[0][1])
            kept.append((first or 0, inner_key, rest))
    kept.sort(key=lambda item: item[0])
    return spaces.Dict([(inner_key, rest) for _, inner_key, rest in kept]) if kept else None


@dataclass
class Leaf:
    # As Python spells it.
    name: str
    # The keys and indices that lead to it.
    keys: list[Any]
    space: Any
    size: int
    image: dict[str, Any] | None = None
    # Among the numbers; or for an image, among the row's bytes.
    start: int = 0

    @property
    def path(self) -> list[str]:
        return [str(key) for key in self.keys]

    @property
    def is_box(self) -> bool:
        return isinstance(self.space, spaces.Box)

    def find(self, observation: Any) -> Any:
        return functools.reduce(operator.getitem, self.keys, observation)

    @property
    def key(self) -> str:
        """As the `model` keys spell it."""
        return dotted(self.keys)

    def form(self) -> dict[str, Any]:
        """As `Form` in src/env/space.rs."""
        counts, starts = choices(self.space) or ([], [])
        shape = [int(side) for side in self.space.shape]
        return {"path": self.path, "shape": shape, "counts": counts, "starts": starts}

    def describe(self) -> dict[str, Any]:
        """For tracing/observations.py, which makes its space again in another process."""
        kind = next(name for name in KINDS if isinstance(self.space, getattr(spaces, name)))
        space = {**self.form(), "kind": kind, "dtype": np.dtype(self.space.dtype).name}
        for bound in ("low", "high") if self.is_box else ():
            space[bound] = base64.b64encode(getattr(self.space, bound).tobytes()).decode()
        keys = [key if isinstance(key, (str, int)) else str(key) for key in self.keys]
        place = {"start": self.start, "size": self.size, "is_image": bool(self.image)}
        return {"keys": keys, **place, "space": space}


class Observed:
    """An observation space, as rlkit sees it."""

    def __init__(self, space: Any, action_space: Any, request: dict[str, Any]) -> None:
        self.is_nested, self.least_side = parts(space) is not None, request["least_side"]
        self.named_images, self.trained = request["images"], request["layout"]
        known = (
            [trained_entry["name"] for trained_entry in self.trained["entries"]]
            if self.trained
            else []
        )
        names = list(map(dotted, paths(space)))
        self.texts = [name for name, leaf in leaves(space) if is_text(leaf) and self.is_nested]
        self.has_mask = has_choices(action_space) and any(map(is_mask, names))
        if self.trained:
            self.has_mask &= self.trained["masked"] and bool(known) and not any(map(is_mask, known))
        # A mask is no part of what the policy sees, unless there is nothing else.
        hides_mask = self.has_mask and sum(not is_mask(name) for name in names) > len(self.texts)

        def rank(name: str, leaf: Any) -> int | None:
            if is_text(leaf) or (hides_mask and is_mask(name)):
                return None
            return known.index(name) if name in known else len(known)

        # What rlkit reads of it.
        self.space = arranged(space, rank)
        self.space = space if self.space is None else self.space
        self.leaves = [
            Leaf(name, path, leaf, flat_size(leaf))
            for (name, leaf), path in zip(leaves(self.space), paths(self.space))
        ]
        numbers = 0
        for leaf in self.leaves:
            leaf.image = self.image_of(leaf)
            if not leaf.image:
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
        elif images and (image := images[0].image):
            one = {side: size for side, size in image.items() if side != "frames"}
            self.description = {"Stack": image} if image["frames"] > 1 else {"Image": one}

    def image_of(self, leaf: Leaf) -> dict[str, Any] | None:
        """How a CNN reads it, if one does."""
        if self.trained:
            was_image = {
                trained_entry["name"]: trained_entry["image"]
                for trained_entry in self.trained["entries"]
            }.get(leaf.key, not self.is_nested and "Vector" not in self.trained["observation"])
            return image_shape(leaf.space.shape, 1) if was_image and is_pixels(leaf.space) else None
        if self.is_nested and self.named_images is not None:
            is_named = any(f"{leaf.key}.".startswith(f"{key}.") for key in self.named_images)
            return named_image(leaf) if is_named else None
        is_large = is_image(leaf.space, self.least_side)
        return image_shape(leaf.space.shape, self.least_side) if is_large else None

    def entries(self) -> list[dict[str, Any]]:
        """As `Entry` in src/env/space.rs."""
        return [
            {
                "name": leaf.key,
                "shape": leaf.space.shape if leaf.is_box else [leaf.size],
                "image": leaf.image and {"start": leaf.start, **leaf.image},
            }
            for leaf in self.leaves
            if self.is_nested
        ]

    def describe(self) -> dict[str, Any]:
        """Its part of `Spaces` in src/env/gym/spaces.rs."""
        forms = [leaf.form() for leaf in self.leaves]
        return {"observation": self.description, "entries": self.entries(), "forms": forms}

    def layout_of(self, key: str) -> list[tuple[Any, ...]]:
        """Two entries can stand for each other if this is the same. It is empty if there is none."""
        inside = (leaf for leaf in self.leaves if leaf.key.partition(".")[0] == key)
        return [(leaf.keys[1:], leaf.size, leaf.image, choices(leaf.space)) for leaf in inside]

    def views(self, rows: Array) -> Iterator[Array]:
        """Each leaf's columns of `rows`."""
        for leaf in self.leaves:
            start, end = leaf.start, leaf.start + leaf.size
            if leaf.image or rows.dtype == np.float32:
                yield rows[:, start:end]
            else:
                yield rows[:, FLOAT_BYTES * start : FLOAT_BYTES * end].view(np.float32)


def is_mask(name: str) -> bool:
    return name.partition(".")[0] == MASK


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
