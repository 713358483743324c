"""Reads what `reset` and `step` return, in any form that has only one meaning."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .problems import NEW_RESET, Problem, malformed_step

Array = NDArray[Any]

# A row that sat a step out was idle; or held, if its own last step is not over.
RUNNING, TERMINATED, TRUNCATED, IDLE, HELD = range(5)
MASK = "action_mask"
MATCH_SPACE = "return what `observation_space` declares, or declare what is returned"


def as_array(value: Any) -> Array | None:
    """Real numbers from any array library, or from nested lists of such. Anything else is None."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return array
    if (copied := copy_to_numpy(value)) is not None:
        return copied if copied.dtype.kind in "biuf" else None
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Number) and not isinstance(value, complex):
        return np.asarray(value, float)
    if not isinstance(value, (list, tuple)):
        return None
    items = [item.squeeze() for item in map(as_array, value) if item is not None]
    is_even = len(items) == len(value) and len({item.shape for item in items}) == 1
    return np.stack(items) if is_even else None


def copy_to_numpy(value: Any) -> Array | None:
    """An array that is on a GPU, has a gradient, or has a type that NumPy lacks."""
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        tensor = value.detach().cpu()
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return np.asarray(tensor.float() if is_narrow else tensor)
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        return np.asarray(value.get())  # CuPy's.
    if "float" in str(getattr(value, "dtype", "")) and hasattr(value, "astype"):
        return np.asarray(value.astype(np.float32))  # As JAX's bfloat16.
    return None


def as_number(value: Any) -> float | None:
    if isinstance(value, (float, int, np.floating, np.integer, str)):
        with contextlib.suppress(ValueError):
            return float(value)
    array = as_array(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def as_reward(reward: Any) -> float:
    if (number := as_number(reward)) is None:
        raise Problem(f"the reward is {reward!r:.80}", "return one number")
    return number


def shaped(value: Any, shape: tuple[int, ...], name: str) -> Array:
    """`value` in this shape, which may differ by axes of length one. NumPy would broadcast it."""
    if (array := as_array(value)) is None:
        raise Problem(f"`{name}` is {value!r:.80}, not an array of numbers", MATCH_SPACE)
    if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise Problem(f"`{name}` has shape {array.shape}, but its space has {shape}", MATCH_SPACE)
    return array.reshape(shape)


def flatten_mask(mask: Any) -> Array:
    if (array := as_array(mask)) is not None:
        return array.ravel()
    if isinstance(mask, (tuple, list)):
        return np.concatenate([flatten_mask(part) for part in mask])
    raise Problem(f"the action mask holds {mask!r:.80}", "give a 0 or a 1 for each option")


def allowed_options(mask: Any, counts: list[int], are_switches: bool, space: object) -> Array:
    """Whether each option is allowed, of choices that have `counts` of them."""
    flat = flatten_mask(mask)
    if are_switches and flat.size == len(counts):
        # Gymnasium's form: 0 and 1 force that value, and 2 leaves the switch free.
        flat = np.stack([flat != 1, flat != 0], axis=1).ravel()
    if flat.size != sum(counts):
        found = f"the action mask has {flat.size} entries, not {sum(counts)}"
        raise Problem(found, f"give one for each option of {space}")
    allowed: Array = flat != 0
    return allowed


def outcome_of(result: Any) -> int:
    """Of a step in which a flag is true to Python, as `[False]` is."""
    for flag, outcome in ((result[2], TERMINATED), (result[3], TRUNCATED)):
        if isinstance(flag, (list, tuple, dict)) and flag and (flag := as_number(flag)) is None:
            raise malformed_step(result)
        if flag:
            return outcome
    return RUNNING


def reset(env: Any, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
    return observation_and_info(env.reset(seed=seed))


def observation_and_info(result: Any) -> tuple[Any, Mapping[str, Any]]:
    if isinstance(result, (tuple, list)) and len(result) == 2:
        info = {} if result[1] is None else result[1]
        if isinstance(info, Mapping):
            return result[0], info
    raise Problem("`reset` did not return (observation, info)", NEW_RESET)
