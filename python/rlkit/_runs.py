"""`rlkit.train`, and the runs that it leaves."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._child import AnyPath, Child, OnProgress, run_command
from ._native import Error
from ._plain import dotted, override, plain
from ._sending import Environments, changes_to, import_name
from ._sources import is_users_code

if TYPE_CHECKING:
    import pandas

Env = str | Callable[..., Any] | Mapping[str, Any]
Checkpoint = Literal["last", "best"] | int
Status = Literal["running", "finished", "interrupted", "failed", "killed"]

# The keys that name code which only the start of a run needs.
CODE = ("model.module", "ppo.loss", "data.source")
AS_ENV = "an environment is given as env="
UNKNOWN_ID = "if a Python program registered it, register it again, or give the environment as env="


class Run:
    """A run's folder, from `train` or `open_run`. Each attribute is read anew from its log.

    It stands for its path wherever one is taken, as in `init_from=run`.
    """

    def __init__(self, run: AnyPath, runs_dir: AnyPath | None = None) -> None:
        self._log, _ = _native.describe_run(runs_dir, run)
        # What this program has sent of its environments, which the folder does not have.
        self._sent: dict[str, Any] = {}
        self.summary: dict[str, Any] = {}
        """What `rlkit train --json` prints, if this came from `train` or `resume`."""

    def _read(self, key: str) -> Any:
        return json.loads(_native.describe_run(None, self._log)[1])[key]

    @property
    def id(self) -> str:
        return str(self._read("id"))

    @property
    def dir(self) -> Path:
        return self._log.parent

    @property
    def status(self) -> Status:
        status: Status = self._read("status")
        return status

    @property
    def steps(self) -> int:
        return int(self._read("steps"))

    @property
    def config(self) -> dict[str, Any]:
        """With every default, and as of the last resume."""
        config: dict[str, Any] = self._read("config")
        return config

    @property
    def progress(self) -> list[dict[str, Any]]:
        return self.events("progress")

    def events(self, name: str) -> list[dict[str, Any]]:
        """The log's events of this name, such as `eval`, without those that a resume superseded."""
        return list(json.loads(_native.Events(self._log).take(name)))

    def frame(self, event: str = "progress") -> pandas.DataFrame:
        """The same events, with a row for each."""
        try:
            made = importlib.import_module("pandas").DataFrame(self.events(event))
        except ImportError:
            raise Error("a frame needs pandas\n  install it, or use `run.progress`") from None
        return made.drop(columns="event", errors="ignore")

    def evaluate(
        self,
        episodes: float | None = None,
        *,
        env: Env | None = None,
        checkpoint: Checkpoint = "last",
        seed: int | None = None,
        stochastic: bool = False,
        video: AnyPath | None = None,
        dataset: AnyPath | None = None,
        against: AnyPath | Callable[..., Any] | None = None,
        **keys: Any,
    ) -> dict[str, Any]:
        """What `rlkit eval --json` prints. `env` is another with the same spaces, or the run's own.

        `against` plays the same episodes: "random", a controller, or another run.
        """
        environments = self._environments()
        overrides = overrides_of([{"env": env} if env is not None else {}, keys], environments)
        options = {"episodes": episodes, "checkpoint": checkpoint, "seed": seed}
        if callable(against):
            against = environments.name_code("against", against)
        elif not isinstance(against, (str, os.PathLike, type(None))):
            kinds = 'it takes "random", a controller, a run, or the path of a checkpoint'
            raise Error(f"`against` is {against!r:.80}\n  {kinds}")
        words = ["eval", *flags(**options, video=video, dataset=dataset, against=against)]
        words += flags(runs_dir=self.dir.parent)
        words += ["--stochastic"] * stochastic
        with hinting("unknown `env.id`", UNKNOWN_ID):
            return run_command(words, [self.dir, *overrides], environments.sent)

    def resume(
        self,
        *,
        env: Env | None = None,
        on_progress: OnProgress | None = None,
        quiet: bool = False,
        force: bool = False,
        ray: str | None = None,
        **keys: Any,
    ) -> Run:
        """Goes on exactly where the run stopped. Keyword arguments change it, as `steps=2e6` does.

        An environment that cannot be imported by its name is not stored, and is given again as `env`.
        """
        environments = self._environments()
        layers = [{"env": env} if env is not None else {}, keys]
        overrides = overrides_of(layers, environments, env_ids(self.config)[0])
        words = flags(resume=self.dir, runs_dir=self.dir.parent, ray=ray) + ["--force"] * force
        with hinting("unknown `env.id`", UNKNOWN_ID):
            return run_training(words, overrides, environments, on_progress, quiet)

    def _environments(self) -> Environments:
        environments = Environments(self._sent)
        for id in env_ids(self.config):
            environments.name(id)
        return environments

    def __fspath__(self) -> str:
        return str(self.dir)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and self._log.resolve() == other._log.resolve()

    def __hash__(self) -> int:
        return hash(self._log.resolve())

    def __repr__(self) -> str:
        return f"<rlkit.Run {self.id}: {self.status} at step {self.steps:,}>"


def open_run(run: AnyPath = "latest", runs_dir: AnyPath | None = None) -> Run:
    """A run by its id, a prefix of that, `latest`, or its path. Nothing in it is executed."""
    return Run(run, runs_dir)


def train(
    config: AnyPath | Mapping[str, Any] | None = None,
    env: Env | None = None,
    id: str | None = None,
    runs_dir: AnyPath | None = None,
    on_progress: OnProgress | None = None,
    *,
    quiet: bool = False,
    ray: str | None = None,
    **keys: Any,
) -> Run:
    """Trains an agent, to the same bits as `rlkit train`.

        run = rlkit.train("pendulum.yaml", steps=1e5, ppo={"lr": 1e-3})
        run = rlkit.train(env=lambda: Maze(size=7), algorithm="dqn")

    `config` is a file, a preset or a dict. `env` is an id, a class or a function, or the config's whole
    `env` section. Other keyword arguments are config keys. With an `id`, the same call again resumes
    the run. `on_progress` gets each progress line, and stops the run by returning False.

    Ctrl+C saves the run and raises `KeyboardInterrupt`. A failure raises `rlkit.Error`.
    """
    if not isinstance(config, (str, os.PathLike, Mapping, type(None))):
        raise Error(f"`config` is {config!r:.80}\n  {AS_ENV}")
    written, file = (config, None) if isinstance(config, Mapping) else ({}, config)
    environments = Environments({})
    layers = [written, {"env": env} if env is not None else {}, keys]
    overrides = overrides_of(layers, environments)
    words = flags(config=file, id=id, runs_dir=runs_dir, ray=ray)
    ids = [override for override in overrides if override.startswith("env.id=")]
    if ids:
        words += flags(env=json.loads(ids[-1].removeprefix("env.id=")))
        overrides = [override for override in overrides if override not in ids]
    elif file is None and not any(override.startswith("data.source=") for override in overrides):
        raise Error('give a config, such as "pendulum.yaml", or an environment as env=')
    elif file is not None and "gymnasium" in sys.modules:
        # The file may name one that this program has registered.
        resolved = Child(["config", "show", *flags(config=file)], overrides, quiet=True).run()
        for env_id in env_ids(resolved):
            environments.name(env_id)
    with hinting("no config `", AS_ENV):
        return run_training(words, overrides, environments, on_progress, quiet)


def env_ids(config: Any) -> list[str]:
    """Those of training and of evaluation, each empty if there is none."""

    def at(value: Any, *names: str) -> str:
        for name in names:
            value = value.get(name) if isinstance(value, dict) else None
        return value if isinstance(value, str) else ""

    return [at(config, "env", "id"), at(config, "eval", "env", "id")]


def flags(**values: Any) -> list[str]:
    given = ((name.replace("_", "-"), value) for name, value in values.items() if value is not None)
    return [f"--{name}={plain(value, str)}" for name, value in given]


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


@contextlib.contextmanager
def hinting(symptom: str, hint: str) -> Iterator[None]:
    """Adds Python's way out to an error of the command's."""
    try:
        yield
    except Error as error:
        if symptom in str(error):
            error.args = (f"{error}\n  {hint}",)
        raise


def run_training(
    words: list[str],
    overrides: list[str],
    environments: Environments,
    on_progress: OnProgress | None,
    quiet: bool,
) -> Run:
    is_on_ray = any(word.startswith("--ray=") for word in words)
    if is_on_ray and environments.has_unnamed():
        raise Error(
            "Ray's nodes can only import an environment\n  move it to a module, as a class or function"
        )
    child = Child(["train", *words], overrides, environments.sent, on_progress, quiet)
    here = Path.cwd()
    try:
        result = child.run()
    except BaseException:
        if child.result and child.result.get("status") == "interrupted":
            child.screen.say(how_to_go_on(child.result, environments))
        raise
    if "error" in result:
        is_worth_resuming = result.get("saved")
        hint = f"\n  {how_to_go_on(result, environments)}" if is_worth_resuming else ""
        raise Error(result["error"] + hint)
    if result["status"] == "interrupted" and not child.was_stopped:
        raise Error(f"a signal stopped the run\n  {how_to_go_on(result, environments)}")
    run = Run(here / result["dir"])
    del result["saved"]
    run.summary, run._sent = result, environments.sent
    return run


def how_to_go_on(summary: dict[str, Any], environments: Environments) -> str:
    env = "env=..." * environments.has_unnamed()
    resume = f"rlkit.open_run({summary['dir']!r}).resume({env})"
    return f"the run is saved up to step {summary['saved'] or 0}; continue with `{resume}`"
