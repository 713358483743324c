"""`rlkit.train`, and the runs that it leaves."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import _native, _notebook, _plots
from ._child import AnyPath, Child, OnProgress, flags, run_command
from ._native import Error
from ._sending import Environments
from ._settings import AS_ENV, Config, Env, check_for_ray, choose, env_ids, overrides_of

if TYPE_CHECKING:
    import pandas

Checkpoint = Literal["last", "best"] | int
Status = Literal["running", "finished", "interrupted", "failed", "killed"]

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
        return data_frame(self.events(event))

    def plot(self, path: AnyPath | None = None, **options: Any) -> _plots.Plot:
        """Its learning curve, also saved to any `path`. It takes the options of `rlkit plot curve`."""
        environments = self._environments() if "against" in options else Environments({})
        return _plots.draw(self._log, path, options, environments)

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

    def _repr_html_(self) -> str:
        run, evaluations = json.loads(_native.describe_run(None, self._log)[1]), self.events("eval")
        config = run["config"] if isinstance(run["config"], dict) else {}
        score = evaluations[-1].get("return_mean") if evaluations else None
        facts = {
            "name": run["name"],
            "environment": env_ids(config)[0],
            "algorithm": config.get("algorithm"),
            "seed": config.get("seed"),
            "eval/return_mean": _notebook.figure(score)
            if isinstance(score, (int, float))
            else None,
            "error": run["error"],
        }
        facts = {name: str(fact) for name, fact in facts.items() if fact not in (None, "")}
        title = f"run {run['id']}: {run['status']} at step {run['steps']:,}"
        return _notebook.summary(title, list(facts), [list(facts.values())], self._log)


def open_run(run: AnyPath = "latest", runs_dir: AnyPath | None = None) -> Run:
    """A run by its id, a prefix of that, `latest`, or its path. Nothing in it is executed."""
    return Run(run, runs_dir)


def train(
    config: Config = None,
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
    environments = Environments({})
    words, overrides = choose(config, env, keys, environments)
    words += flags(id=id, runs_dir=runs_dir, ray=ray)
    with hinting("no config `", AS_ENV):
        return run_training(words, overrides, environments, on_progress, quiet)


def data_frame(events: list[dict[str, Any]]) -> pandas.DataFrame:
    try:
        made = importlib.import_module("pandas").DataFrame(events)
    except ImportError:
        raise Error("a frame needs pandas\n  install it, or use `run.progress`") from None
    return made.drop(columns="event", errors="ignore")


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
    check_for_ray(words, environments)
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
