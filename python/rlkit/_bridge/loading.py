"""Makes the environment that `env.id`, `env.kwargs` and `env.wrappers` describe."""

from __future__ import annotations

import contextlib
import copy
import difflib
import functools
import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv, VectorWrapper

from .arguments import as_declared, is_stock, module_of, parameters, with_infinities
from .finder import Finder
from .kinds import construct, is_a, is_surely_a_batch, make_batch
from .mjlab import find_task
from .pinned import Pinned
from .problems import OLD_GYM, Problem, Unknown
from .registry import registered
from .team import Team, has_agents

WRAPPER_FORM = "write a wrapper as `Name`, `file.py:Name` or `{Name: {argument: value}}`"
# The arguments that are `gymnasium.make_vec`'s own.
MAKE_VEC = {"vectorization_mode", "vector_kwargs"}


class Maker(Finder):
    """Resolves the names once, and then makes any number of environments."""

    def __init__(self, env: dict[str, Any], folders: list[str], pinned: Pinned, sent: Any) -> None:
        super().__init__(folders, pinned)
        self.sent = sent and importlib.import_module(".sent", __package__).Sent(sent)
        self.target = self.sent and self.sent.target
        if self.target is None:
            self.target = self.find_environment(env["id"].removeprefix("gym:"))
        self.creator = creator = creator_of(self.target, env["vector"])
        self.kwargs = as_declared(creator, with_infinities(env["kwargs"]), otherwise=list)
        # For any other id, `make_vec` would step copies in a loop, as rlkit does by itself.
        is_plain_id = isinstance(self.target, str) and "num_envs" not in parameters(creator)
        is_plain_id = is_plain_id and not gymnasium.spec(str(self.target)).vector_entry_point
        self.is_batch = env["vector"] and not (is_plain_id and MAKE_VEC.isdisjoint(self.kwargs))
        self.wrappers = [self.find_wrapper(entry) for entry in with_infinities(env["wrappers"])]
        self.is_batch |= env["vector"] and any(is_a(w, VectorWrapper) for w, _ in self.wrappers)
        self.index_kwarg = env["index_kwarg"]
        # Stock classes draw only from `np_random`, which each reset seeds.
        self.is_stock = all(map(is_stock, [creator, *(wrapper for wrapper, _ in self.wrappers)]))
        # Nothing of the user's has been imported, which might have changed Gymnasium's classes.
        self.is_bare_id = isinstance(self.target, str) and ":" not in env["id"] and not self.sent

    def may_batch_physics(self, env: Any) -> bool:
        """Whether it is one of Gymnasium's v5 MuJoCo tasks just as it comes, and MuJoCo has batches."""
        is_v5 = re.fullmatch(r"gymnasium\.envs\.mujoco\.\w+_v5", module_of(self.creator))
        if not (is_v5 and self.is_bare_id) or self.wrappers or self.index_kwarg:
            return False
        is_plain = not env.spec.additional_wrappers and env.render_mode in (None, "rgb_array")
        return is_plain and importlib.util.find_spec("mujoco.batch") is not None

    def make(self, index: int, render: bool, count: int, seed: int) -> Any:
        """A batch has `count` environments, and gets the `seed` if it asks for one."""
        kwargs = self.kwargs | ({self.index_kwarg: index} if self.index_kwarg else {})
        if self.is_batch:
            wants_seed = "seed" in parameters(self.creator)
            kwargs = ({"seed": seed >> 1} if wants_seed else {}) | kwargs | {"num_envs": count}
        if render:
            # Only trying shows whether a constructor takes it, itself or through **kwargs.
            with contextlib.suppress(TypeError):
                return self.make_with({**kwargs, "render_mode": "rgb_array"})
        return self.make_with(kwargs)

    def make_with(self, kwargs: dict[str, Any]) -> Any:
        """Each copy gets arguments of its own, which it may keep and change."""
        kwargs, limit = copy.deepcopy(kwargs), None
        if isinstance(kwargs.get("max_episode_steps"), float):
            kwargs["max_episode_steps"] = int(kwargs["max_episode_steps"])
        if self.is_batch:
            env = make_batch(self.target, self.creator, kwargs)
        elif isinstance(self.target, str):
            env = gymnasium.make(self.target, **{"disable_env_checker": True, **kwargs})
        else:
            env, limit = construct(self.target, kwargs)
        for wrapper, arguments in self.wrappers:
            if is_a(wrapper, gymnasium.Wrapper) and (isinstance(env, VectorEnv) or has_agents(env)):
                problem = f"{wrapper.__name__} wraps a single environment, which this is not"
                hint = "use gymnasium.wrappers.vector for a batch, and SuperSuit for many agents"
                raise Problem(problem, hint, "env.wrappers")
            env = wrapper(env, **copy.deepcopy(arguments))
        if self.is_batch:
            return env
        if has_agents(env):
            return Team(env, limit)
        if is_surely_a_batch(env):
            name = type(getattr(env, "unwrapped", env)).__name__
            raise Problem(f"{name} is a batch of environments", "set env.vector=true")
        return env

    def find_environment(self, name: str) -> str | Callable[..., Any]:
        """A registered id, or a class or function."""
        if name.lower().endswith(".py"):
            return only_environment(self.load(name, "env.id"), name)
        place, _, name = name.rpartition(":")
        if not place:
            return registered(name, list(map(str, self.folders)))
        before = set(gymnasium.registry)
        module = self.load(place, "env.id")
        found: Callable[..., Any] | None = getattr(module, name, None)
        if isinstance(found, ModuleType):
            found = getattr(found, "parallel_env", None)
        if callable(found):
            return found
        if place == "envpool":
            if name not in (known := module.list_all_envs()):
                raise Unknown("EnvPool has no such task", [f"envpool:{key}" for key in known])
            task = functools.partial(module.make_gymnasium, name)
            task.__module__ = place
            return task
        if place == "mjlab":
            return find_task(name)
        if name in gymnasium.registry:
            return name
        if hasattr(found, "step"):
            hint = "name a class, or a function that returns a new environment each time"
            raise Problem(f"`{name}` is one environment, but rlkit makes many", hint)
        if name in getattr(getattr(sys.modules.get("gym"), "envs", None), "registry", ()):
            raise Problem(f"`{name}` is registered with the old `gym` package", OLD_GYM)
        offered = [key for key, value in vars(module).items() if can_be_named(value)]
        offered += sorted(set(gymnasium.registry) - before)
        reason = f"{place} neither defines nor registers `{name}`"
        raise Unknown(reason, [f"{place}:{key}" for key in offered])

    def find_wrapper(self, entry: object) -> tuple[Callable[..., Any], dict[str, Any]]:
        name, arguments = entry, None
        if isinstance(entry, dict) and len(entry) == 1:
            ((name, arguments),) = entry.items()
        arguments = {} if arguments is None else arguments
        if not isinstance(name, str) or not isinstance(arguments, dict):
            raise Problem(f"`env.wrappers` cannot hold {entry!r}", WRAPPER_FORM, "env.wrappers")
        place, _, attribute = name.rpartition(":" if ":" in name else ".")
        is_batched = self.is_batch and hasattr(gymnasium.wrappers.vector, attribute)
        place = place or "gymnasium.wrappers" + ".vector" * is_batched
        module = self.load(place, "env.wrappers")
        wrapper = getattr(module, attribute, None)
        if not callable(wrapper):
            close = difflib.get_close_matches(attribute, dir(module), n=1)
            hint = f"did you mean `{close[0]}`?" if close else WRAPPER_FORM
            raise Problem(f"{module.__name__} has no wrapper `{attribute}`", hint, "env.wrappers")
        return wrapper, as_declared(wrapper, arguments, otherwise=tuple)


def can_be_named(value: object) -> bool:
    is_pettingzoos = isinstance(value, ModuleType) and "parallel_env" in vars(value)
    return is_pettingzoos or hasattr(value, "step")


def only_environment(module: ModuleType, file: str) -> Callable[..., Any]:
    """The class that a file's name alone stands for."""
    classes = {
        value: name
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module.__name__
        if hasattr(value, "step") and hasattr(value, "reset")
        if not issubclass(value, (gymnasium.Wrapper, VectorWrapper))
    }
    if len(classes) == 1:
        return next(iter(classes))
    names = " or ".join(f"{file}:{name}" for name in list(classes.values()) or ["NAME"])
    problem = f"{file} defines {len(classes) or 'no'} environment classes"
    raise Problem(problem, f"name a class, or a function that returns an environment, as {names}")


def creator_of(target: str | Callable[..., Any], vector: bool) -> Any:
    """The class or function behind a registered id."""
    if not isinstance(target, str):
        return target
    spec = gymnasium.spec(target)
    entry = vector and spec.vector_entry_point or spec.entry_point
    creator = load_env_creator(entry) if isinstance(entry, str) else entry
    if not vector and (creator is None or is_a(creator, VectorEnv)):
        raise Problem(f"{target} is a batch of environments", "set env.vector=true")
    return creator
