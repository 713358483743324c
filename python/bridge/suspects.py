"""What is allowed in an environment, but is likely to ruin a run without a sign."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces

from .arguments import package_of
from .hooks import NAMES, layers
from .spaces import Writer, flat_size, image_shape, inner_bound, is_image, leaves
from .values import as_array

LATE_MASK = "`step` gives an `action_mask`, which is ignored because `reset` gives none"
SWAPPED = (
    "`terminated` is a number other than 0 or 1, and ends the episode; `step` must return "
    "(observation, reward, terminated, truncated, info) in that order"
)
SAME_SEED = (
    "EnvPool has its default seed, so every worker and every run plays the same episodes; have "
    "your function take `seed`, and pass that to `envpool.make`"
)
NO_FINAL = (
    "the batch gives no `info['final_obs']` when it cuts an episode short, so the observation "
    "before that step is valued in its place; return the real one there"
)
# Gymnasium's wrappers whose statistics are neither saved nor shared, and the keys that do their job.
NORMALIZERS = {
    "NormalizeObservation": "normalize.observations",
    "NormalizeReward": "normalize.rewards",
}
ENVPOOL_SEED = 42
# Of the pictures that are not bytes, one in so many is looked at.
PICTURES_PER_LOOK = 64


def at_start(env: Any, observation_space: Any) -> dict[str, str]:
    """The warnings that need no step, by kind."""
    found = flattened_image(observation_space)
    if is_envpool(env) and (config := layers(env)[-1].config)["seed"] == ENVPOOL_SEED:
        found |= {} if config.get("env_seed") else {"same seed": SAME_SEED}
    for layer in layers(env):
        if package_of(type(layer)) == "gymnasium" and (
            key := NORMALIZERS.get(type(layer).__name__)
        ):
            found[key] = (
                f"the wrapper {type(layer).__name__} starts over in every evaluation and resume; "
                f"take it out, and leave that to `{key}`"
            )
        for name in dir(type(layer)):
            if name.startswith("rlkit_") and name not in NAMES:
                found[name] = f"`{name}` is never called; rlkit knows {', '.join(NAMES)}"
    return found


def is_envpool(env: Any) -> bool:
    return any(package_of(kind) == "envpool" for kind in type(layers(env)[-1]).__mro__)


def is_amount(flag: Any) -> bool:
    """Whether what stands for a flag looks like a reward."""
    return isinstance(flag, (int, float, np.number)) and flag not in (0, 1)


def flattened_image(space: Any) -> dict[str, str]:
    """A warning, if a picture goes to the policy as a row of numbers."""
    for name, leaf in [] if is_image(space) else leaves(space):
        shape = image_shape(leaf.shape) if isinstance(leaf, spaces.Box) else None
        is_coloured = shape and len(leaf.shape) == 3 and shape["channels"] in (1, 3, 4)
        if is_image(leaf) or is_coloured:
            size = flat_size(leaf)
            return {
                "flattened image": f"`{name}` looks like an image, but is flattened into {size:,} "
                "numbers and gets no CNN; for one, have a wrapper in `env.wrappers` make it the "
                "whole observation, as uint8 from 0 to 255"
            }
    return {}


def bounds(space: Any) -> list[dict[str, Any]]:
    """The bounded parts of a flattened observation: `Part` in src/env/gym/bounds.rs."""
    found, start = [], 0
    for name, leaf in [] if is_image(space) else leaves(space):
        box = spaces.Box(0, 1, leaf.shape) if isinstance(leaf, spaces.MultiBinary) else leaf
        if isinstance(box, spaces.Box) and (box.bounded_below | box.bounded_above).any():
            low, high = inner_bound(box.low, np.inf), inner_bound(box.high, -np.inf)
            found.append({"name": name, "start": start, "low": low, "high": high})
        start += flat_size(leaf)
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
