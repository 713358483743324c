"""Which of Gymnasium's three ways a batch has of beginning new episodes. It is never guessed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .arguments import package_of
from .columns import offered
from .hooks import layers
from .problems import Problem
from .values import Array

NEXT_STEP, SAME_STEP, DISABLED = MODES = ("nextstep", "samestep", "disabled")
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
# Libraries whose batches have only one way, which not all of their releases declare.
LIBRARIES = {
    "ale_py": NEXT_STEP,
    "envpool": NEXT_STEP,
    "isaaclab": SAME_STEP,
    "supersuit": SAME_STEP,
}
KEY = "env.autoreset"
CHOICES = (
    "set env.autoreset=same_step if the step that ends an episode returns the next one's first "
    "observation, next_step if the step after it does, or disabled if it waits for a `reset_mask`; "
    "`--resume` and `eval` take that key too"
)


def spelt(mode: Any) -> str:
    return str(getattr(mode, "value", mode)).lower().replace("_", "").replace("-", "")


def declared_mode(env: Any) -> str | None:
    said = [(getattr(layer, "metadata", None) or {}).get("autoreset_mode") for layer in layers(env)]
    said += [getattr(layer, "autoreset_mode", None) for layer in layers(env)]
    mode = next(filter(None, said), None)
    if mode is not None and spelt(mode) not in MODES:
        hint = "give it one of gymnasium.vector.AutoresetMode"
        raise Problem(f"its `metadata['autoreset_mode']` is {mode!r:.80}", hint)
    return mode and spelt(mode)


def known_mode(env: Any, request: dict[str, Any]) -> str | None:
    """None if only an episode's end can show it."""
    declared, given = declared_mode(env), request["env"]["autoreset"]
    # An evaluation may have another batch than the one that the key is meant for.
    if declared and given and declared != spelt(given) and request["training"]:
        problem = f"it is {given}, but the batch declares another `autoreset_mode`"
        raise Problem(problem, "leave the key out, or correct the batch's `metadata`", KEY)
    if declared or given:
        return declared or spelt(given)
    kind = type(layers(env)[-1])
    if package_of(kind) == "gymnasium":
        # Before 1.1 there was no other way, and nothing to declare.
        return NEXT_STEP
    return next(filter(None, (LIBRARIES.get(package_of(base)) for base in kind.__mro__)), None)


def shown_mode(info: Any, ended: Array) -> str:
    """Only a batch that has moved on has a reason to give the last observation or `info` apart."""
    keys = (*FINAL_KEYS, "final_info")
    if any(offered(info, key, len(ended))[1][ended].any() for key in keys):
        return SAME_STEP
    problem = (
        "an episode has ended, but the batch neither declares `metadata['autoreset_mode']` nor "
        f"gives `info['final_obs']`, so `{KEY}` has to say when the next one begins"
    )
    raise Problem(problem, CHOICES, KEY)


def last_info(info: Any) -> Any:
    """What a same-step batch said of the episodes that have ended: `info` itself, if not apart."""
    if isinstance(info, Mapping):
        return info.get("final_info", info)
    if not isinstance(info, list):
        return info
    finals = [
        env_info.get("final_info") if isinstance(env_info, Mapping) else None for env_info in info
    ]
    if all(final is None for final in finals):
        return info
    return [env_info if final is None else final for env_info, final in zip(info, finals)]
