"""Makes the environment that `env.id`, `env.kwargs` and `env.wrappers` describe."""

from __future__ import annotations

import contextlib
import copy
import difflib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from .arguments import as_declared, is_stock, parameters, with_infinities
from .pinned import Pinned
from .problems import OLD_GYM, Problem, Unknown, install, is_from_old_gym

WRAPPER_FORM = "write a wrapper as `Name`, `file.py:Name` or `{Name: {argument: value}}`"
# As `max_episode_steps`, to `gymnasium.make`.
NO_LIMIT = -1


class Maker:
    """Resolves the names once, and then makes any number of environments."""

    def __init__(self, env: dict[str, Any], folders: list[str], pinned: Pinned) -> None:
        self.pinned = pinned
        pinned.serve_imports()
        self.folders = [Path(folder) for folder in folders]
        self.files: dict[Path, ModuleType] = {}
        sys.path[:0] = folders
        self.target = self.find_environment(env["id"].removeprefix("gym:"))
        creator = creator_of(self.target)
        self.kwargs = as_declared(creator, with_infinities(env["kwargs"]), otherwise=list)
        self.wrappers = [self.find_wrapper(entry) for entry in with_infinities(env["wrappers"])]
        self.index_kwarg = env["index_kwarg"]
        # Stock classes draw only from `np_random`, which each reset seeds.
        self.is_stock = all(map(is_stock, [creator, *(wrapper for wrapper, _ in self.wrappers)]))

    def make(self, index: int, render: bool) -> Any:
        kwargs = self.kwargs | ({self.index_kwarg: index} if self.index_kwarg else {})
        if render:
            # Only trying shows whether a constructor takes it, itself or through **kwargs.
            with contextlib.suppress(TypeError):
                return self.make_with({**kwargs, "render_mode": "rgb_array"})
        return self.make_with(kwargs)

    def make_with(self, kwargs: dict[str, Any]) -> Any:
        """Each copy gets arguments of its own, which it may keep and change."""
        kwargs = copy.deepcopy(kwargs)
        if isinstance(kwargs.get("max_episode_steps"), float):
            kwargs["max_episode_steps"] = int(kwargs["max_episode_steps"])
        if isinstance(self.target, str):
            env = gymnasium.make(self.target, **{"disable_env_checker": True, **kwargs})
        else:
            env = construct(self.target, kwargs)
        for wrapper, arguments in self.wrappers:
            env = wrapper(env, **copy.deepcopy(arguments))
        return env

    def find_environment(self, name: str) -> str | Callable[..., Any]:
        """A registered id, or a class or function."""
        place, _, name = name.rpartition(":")
        if not place:
            return registered(name)
        before = set(gymnasium.registry)
        module = self.load(place, "env.id")
        found: Callable[..., Any] | None = getattr(module, name, None)
        if callable(found):
            return found
        if name in gymnasium.registry:
            return name
        if hasattr(found, "step"):
            hint = "name a class, or a function that returns a new environment each time"
            raise Problem(f"`{name}` is one environment, but rlkit makes many", hint)
        if name in getattr(getattr(sys.modules.get("gym"), "envs", None), "registry", ()):
            raise Problem(f"`{name}` is registered with the old `gym` package", OLD_GYM)
        offered = [key for key, value in vars(module).items() if hasattr(value, "step")]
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
        module = self.load(place or "gymnasium.wrappers", "env.wrappers")
        wrapper = getattr(module, attribute, None)
        if not callable(wrapper):
            close = difflib.get_close_matches(attribute, dir(module), n=1)
            hint = f"did you mean `{close[0]}`?" if close else WRAPPER_FORM
            raise Problem(f"{module.__name__} has no wrapper `{attribute}`", hint, "env.wrappers")
        return wrapper, as_declared(wrapper, arguments, otherwise=tuple)

    def load(self, place: str, key: str) -> ModuleType:
        """Imports a module by its name, or a file by its path."""
        if not place.lower().endswith(".py"):
            try:
                return importlib.import_module(place)
            except ModuleNotFoundError as error:
                if not f"{place}.".startswith(f"{error.name}."):
                    raise
                hint = "run rlkit in the folder that holds it, or install its package"
                raise Problem(f"{sys.executable} has no module `{place}`", hint, key) from None
        paths = [folder / Path(place).expanduser() for folder in self.folders]
        found = [
            *filter(Path.is_file, paths),
            *(p for p in paths if self.pinned.is_file(p, p.stem)),
        ]
        path = found[0].resolve() if found else None
        if path is None:
            looked = " or ".join(str(folder) for folder in self.folders)
            hint = f"rlkit looked from {looked}; run it in the folder where that path starts"
            raise Problem(f"there is no file {place}", hint, key)
        if path not in self.files:
            self.files[path] = import_file(path, self.pinned)
        return self.files[path]


def import_file(path: Path, pinned: Pinned) -> ModuleType:
    """Imports a file so that both its neighbours and its relative imports are found."""
    root, parts = path.parent, [path.stem]
    while pinned.is_file(root / "__init__.py", root.name) and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    if len(parts) > 1:
        sys.path.append(str(path.parent))
        return importlib.import_module(".".join(parts))
    loaded = sys.modules.get(path.stem)
    if loaded is not None and getattr(loaded, "__file__", None) == str(path):
        return loaded
    name = path.stem if loaded is None else f"{path.stem}_environment"
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(path)
    code = pinned.code(path, name) or compile(path.read_bytes(), path, "exec", dont_inherit=True)
    exec(code, vars(module))  # noqa: S102
    return module


def registered(name: str) -> str:
    """The full id that `name` is registered under."""
    has_atari = importlib.util.find_spec("ale_py") is not None
    if name not in gymnasium.registry and has_atari:
        atari = importlib.import_module("ale_py")
        atari.ALEInterface.setLoggerMode(atari.LoggerMode.Error)
    if name in gymnasium.registry:
        return name
    if not has_atari and (name.startswith("ALE/") or "NoFrameskip" in name):
        raise Problem(f"{name} needs ale-py, which {sys.executable} lacks", install("ale_py"))
    hint = "write your own as my_env.py:Class, or as my_module:ID if a module registers it"
    raise Unknown("it is neither built in nor in Gymnasium", list(gymnasium.registry), hint)


def creator_of(target: str | Callable[..., Any]) -> Any:
    """The class or function behind a registered id."""
    entry = gymnasium.spec(target).entry_point if isinstance(target, str) else target
    return load_env_creator(entry) if isinstance(entry, str) else entry


def construct(creator: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    """Calls a class or function, treating the arguments as `gymnasium.make` does."""
    own_limit = "max_episode_steps" in parameters(creator)
    limit = None if own_limit else kwargs.pop("max_episode_steps", None)
    env = creator(**kwargs)
    for needed in ("observation_space", "action_space", "reset", "step"):
        if not hasattr(env, needed):
            hint = "subclass gymnasium.Env, and set both spaces in __init__"
            raise Problem(f"{type(env).__name__} has no `{needed}`", hint)
    if is_from_old_gym(env.observation_space) or is_from_old_gym(env.action_space):
        # Here, since Gymnasium's wrappers would refuse it with less to say.
        raise Problem(f"the spaces of {type(env).__name__} are from the old `gym` package", OLD_GYM)
    return env if limit is None or limit == NO_LIMIT else gymnasium.wrappers.TimeLimit(env, limit)
