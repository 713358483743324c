"""What is allowed in an environment, but is likely to ruin a run without a sign."""

from __future__ import annotations

import itertools
import json
from typing import Any

import numpy as np
from gymnasium import spaces

from .arguments import package_of
from .entries import Observed, image_shape, is_image, is_pixels
from .hooks import NAMES, layers
from .spaces import Writer, inner_bound
from .values import as_array

LATE_MASK = "`step` gives an `action_mask`, which is ignored because `reset` gives none"
SWAPPED = (
    "`terminated` is a number other than 0 or 1, and ends the episode; `step` must return "
    "(observation, reward, terminated, truncated, info) in that order"
)
NO_FINAL = (
    "the batch gives no `info['final_obs']` when it cuts an episode short, so the observation "
    "before that step is valued in its place; return the real one there"
)
# Of the pictures that are not bytes, one in so many is looked at.
PICTURES_PER_LOOK = 64


def at_start(env: Any, observed: Observed) -> dict[str, str]:
    """The warnings that need no step, by kind."""
    found = flattened_image(observed)
    for name in observed.texts:
        found[f"text {name}"] = f"`{name}` is text, so it is left out of what the policy sees"
    for layer in layers(env):
        for name in dir(type(layer)):
            if name.startswith("rlkit_") and name not in NAMES:
                found[name] = f"`{name}` is never called; rlkit knows {', '.join(NAMES)}"
    return found


def is_envpool(env: Any) -> bool:
    return any(package_of(kind) == "envpool" for kind in type(layers(env)[-1]).__mro__)


def is_amount(flag: Any) -> bool:
    """Whether what stands for a flag looks like a reward."""
    return isinstance(flag, (int, float, np.number)) and flag not in (0, 1)


def flattened_image(observed: Observed) -> dict[str, str]:
    """A warning, if a picture goes to the policy as a row of numbers."""

    def is_picture(space: Any) -> bool:
        is_box = isinstance(space, spaces.Box) and len(space.shape) in (3, 4)
        shape = image_shape(space.shape, observed.least_side) if is_box else None
        is_coloured = shape is not None and shape["channels"] in (1, 3, 4)
        return is_coloured or is_image(space, observed.least_side)

    found = [leaf for leaf in observed.leaves if not leaf.image and is_picture(leaf.space)]
    if not found or observed.trained:
        return {}
    remedies = []
    if not observed.is_nested or not all(is_pixels(leaf.space) for leaf in found):
        remedies.append("have a wrapper in `env.wrappers` make it uint8, from 0 to 255")
    if observed.is_nested and observed.named_images is not None:
        keys = [leaf.key for leaf in [*filter(lambda leaf: leaf.image, observed.leaves), *found]]
        remedies.append(f"set `model.images` to {json.dumps(keys, ensure_ascii=False)}")
    return {
        "flattened image": f"`{found[0].name}` looks like an image, but is flattened into "
        f"{found[0].size:,} numbers and gets no CNN; for one, {', and '.join(remedies)}"
    }


def bounds(observed: Observed) -> list[dict[str, Any]]:
    """The bounded parts of an observation's numbers: `Part` in src/env/gym/bounds.rs."""
    found = []
    for leaf in observed.leaves:
        space = leaf.space
        box = spaces.Box(0, 1, space.shape) if isinstance(space, spaces.MultiBinary) else space
        if leaf.image or not isinstance(box, spaces.Box):
            continue
        if (box.bounded_below | box.bounded_above).any():
            low, high = inner_bound(box.low, np.inf), inner_bound(box.high, -np.inf)
            found.append({"name": leaf.name, "start": leaf.start, "low": low, "high": high})
    return found


def watching_pixels(write: Writer, warnings: dict[str, str]) -> Writer:
    """`write`, with a warning if making bytes of a picture spoils it."""
    looks = itertools.cycle(range(PICTURES_PER_LOOK))
    has_warned = False

    def watching(index: int, value: Any) -> None:
        nonlocal has_warned
        write(index, value)
        if getattr(value, "dtype", None) == np.uint8 or has_warned or next(looks):
            return
        pixels: Any = as_array(value)
        least, most = pixels.min(), pixels.max()
        is_fractions = pixels.dtype.kind == "f" and 0 < most <= 1
        if least < 0 or most > 255 or is_fractions:
            has_warned = True
            warnings["outside space"] = (
                f"the observation has {pixels.dtype} values from {least:g} to {most:g}, outside "
                "its space of whole numbers from 0 to 255; scale it, by `env.wrappers` if need be"
            )

    return watching
