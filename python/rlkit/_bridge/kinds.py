"""Calls a constructor, and tells what it has made: one environment, a batch, or many agents."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from .arguments import parameters
from .mjlab import Mjlab, is_mjlabs
from .problems import OLD_GYM, Problem, is_from_old_gym
from .spaces import leaves
from .team import has_agents

# As `max_episode_steps`, to `gymnasium.make`.
NO_LIMIT = -1


def is_a(creator: object, base: type) -> bool:
    return isinstance(creator, type) and issubclass(creator, base)


def is_surely_a_batch(env: Any) -> bool:
    """A single environment may have a `num_envs` too, for a reason of its own."""
    inner = getattr(env, "unwrapped", env)
    count = getattr(inner, "num_envs", None)
    if count is None:
        return isinstance(inner, VectorEnv)
    if hasattr(inner, "single_action_space") or "num_envs" in parameters(type(inner)):
        return True
    spaces = (getattr(env, name, None) for name in ("observation_space", "action_space"))
    shapes = (getattr(leaf, "shape", None) or () for space in spaces for _, leaf in leaves(space))
    return type(count) is int and count > 1 and all(shape[:1] == (count,) for shape in shapes)


def construct(creator: Callable[..., Any], kwargs: dict[str, Any]) -> tuple[Any, int | None]:
    """Calls a class or function, treating the arguments as `gymnasium.make` does.

    Also gives any time limit that is left to apply.
    """
    takes_limit = "max_episode_steps" in parameters(creator)
    limit = None if takes_limit else kwargs.pop("max_episode_steps", None)
    limit, env = None if limit == NO_LIMIT else limit, creator(**kwargs)
    if has_agents(env):
        return env, limit
    check_interface(env)
    if limit is None or isinstance(env, VectorEnv):
        return env, None
    return gymnasium.wrappers.TimeLimit(env, limit), None


def make_batch(target: str | Callable[..., Any], creator: Any, kwargs: dict[str, Any]) -> Any:
    count = kwargs["num_envs"]
    if not isinstance(target, str):
        env = creator(**kwargs)
    elif (spec := gymnasium.spec(target)).vector_entry_point or "num_envs" not in parameters(
        creator
    ):
        env = gymnasium.make_vec(target, **kwargs)
    else:
        limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
        env = creator(**limit | copy.deepcopy(spec.kwargs) | kwargs)
    if has_agents(env):
        raise Problem("it has many agents, which need no key", "set env.vector=false", "env.vector")
    env = Mjlab(env) if is_mjlabs(env) else env
    check_interface(env, prefix="single_" * hasattr(env, "single_observation_space"))
    found = getattr(env, "num_envs", getattr(getattr(env, "unwrapped", env), "num_envs", None))
    if found != count:
        problem = f"it was asked for {count} environments, but its `num_envs` is {found!r:.40}"
        hint = "make as many as `num_envs` says, since an evaluation asks for fewer than training"
        raise Problem(problem, hint if found else "for one environment, set env.vector=false")
    return env


def check_interface(env: Any, prefix: str = "") -> None:
    names = (f"{prefix}observation_space", f"{prefix}action_space")
    for needed in (*names, "reset", "step"):
        if not hasattr(env, needed):
            hint = "subclass gymnasium.Env, and set both spaces in __init__"
            raise Problem(f"{type(env).__name__} has no `{needed}`", hint)
    if any(is_from_old_gym(getattr(env, name)) for name in names):
        # Here, since Gymnasium's wrappers would refuse it with less to say.
        raise Problem(f"the spaces of {type(env).__name__} are from the old `gym` package", OLD_GYM)
