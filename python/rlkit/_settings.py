"""From Python's arguments to the command's `--config`, `--env` and `KEY=VALUE`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

from ._child import AnyPath, Child, flags
from ._native import Error
from ._plain import dotted, override, plain
from ._sending import Environments, changes_to, import_name
from ._sources import is_users_code

Config = AnyPath | Mapping[str, Any] | None
Env = str | Callable[..., Any] | Mapping[str, Any]

# The keys that name code which only the start of a run needs.
CODE = ("model.module", "ppo.loss", "data.source")
AS_ENV = "an environment is given as env="


def choose(
    config: Config,
    env: Env | None,
    keys: Mapping[str, Any],
    environments: Environments,
    varied: Sequence[str] = (),
) -> tuple[list[str], list[str]]:
    """The flags and the overrides. A sweep may leave its task to what is `varied`."""
    if not isinstance(config, (str, os.PathLike, Mapping, type(None))):
        raise Error(f"`config` is {config!r:.80}\n  {AS_ENV}")
    written, file = (config, None) if isinstance(config, Mapping) else ({}, config)
    layers = [written, {"env": env} if env is not None else {}, keys]
    overrides, words = overrides_of(layers, environments), flags(config=file)
    ids = [override for override in overrides if override.startswith("env.id=")]
    has_task = any(
        setting.startswith(("env.id=", "data.source=")) for setting in [*overrides, *varied]
    )
    if ids:
        words += flags(env=json.loads(ids[-1].removeprefix("env.id=")))
        overrides = [override for override in overrides if override not in ids]
    elif file is None and not has_task:
        raise Error('give a config, such as "pendulum.yaml", or an environment as env=')
    elif file is not None and "gymnasium" in sys.modules:
        # The file may name one that this program has registered.
        show = ["config", "show", "--own-keys", *words]
        for env_id in env_ids(Child(show, overrides, quiet=True).run()):
            environments.name(env_id)
    return words, overrides


def check_for_ray(words: Sequence[str], environments: Environments) -> None:
    if any(word.startswith("--ray=") for word in words) and environments.has_unnamed():
        raise Error(
            "Ray's nodes can only import an environment\n  move it to a module, as a class or function"
        )


def env_ids(config: Any) -> list[str]:
    """Those of training and of evaluation, each empty if there is none."""

    def at(value: Any, *names: str) -> str:
        for name in names:
            value = value.get(name) if isinstance(value, dict) else None
        return value if isinstance(value, str) else ""

    return [at(config, "env", "id"), at(config, "eval", "env", "id")]


def overrides_of(
    layers: Sequence[Mapping[str, Any]], environments: Environments, logged_id: str = ""
) -> list[str]:
    overrides = []
    for key, value in (item for layer in layers for item in dotted(layer)):
        if key in ("env", "eval.env") and not isinstance(value, Mapping) and value is not None:
            key += ".id"
        if key in ("env.id", "eval.env.id") and value is not None:
            value = environments.name(value, logged_id if key == "env.id" else "")
        is_data = key == "data.source" and isinstance(value, Sized) and not isinstance(value, str)
        if is_data or key.startswith("data.source."):
            raise Error("`data.source` is a name or a controller\n  save arrays with numpy.savez")
        if key in CODE and callable(value):
            value = environments.name_code(key, value)

        def by_name(thing: Any, key: str = key) -> str:
            if key.endswith("wrappers") and (name := import_name(thing)):
                if changes := changes_to([thing] if is_users_code(thing) else []):
                    problem = f"`{changes[0].label}` has been set since it was imported"
                    raise Error(f"{problem}\n  wrap the environment in a function given as env=")
                return name
            problem = f"`{key}` holds {thing!r:.80}, but a config is plain data, with text as keys"
            if key.startswith("model.kwargs"):
                raise Error(f"{problem}\n  give functools.partial(Class, ...) as the module")
            hint = "\n  a function given as env= can use any object"
            raise Error(problem + hint * ("env" in key.split(".")))

        overrides.append(override(key, plain(value, by_name)))
    return overrides
