"""`rlkit.sweep` and `rlkit.tune`, and the studies that they leave."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native, _notebook, _plots
from ._child import AnyPath, Child, flags, run_command
from ._native import Error
from ._runs import Run, Status, data_frame, hinting
from ._sending import Environments
from ._settings import AS_ENV, Config, Env, check_for_ray, choose, env_ids, overrides_of

if TYPE_CHECKING:
    import pandas


class Study:
    """A sweep or a search, from `sweep`, `tune` or `open_study`. Each attribute is read anew."""

    def __init__(self, study: AnyPath, runs_dir: AnyPath | None = None) -> None:
        self.dir = _native.find_study(runs_dir, study)
        self._sent: dict[str, Any] = {}
        self.summary: dict[str, Any] = {}
        """What the command prints with `--json`, if this came from `sweep` or `tune`."""

    def _read(self) -> dict[str, Any]:
        return run_command(["logs", "show"], [self.dir])

    @property
    def id(self) -> str:
        return str(self._read()["id"])

    @property
    def status(self) -> Status:
        status: Status = self._read()["status"]
        return status

    @property
    def metric(self) -> str:
        """What it ranks by."""
        return str(self._read()["metric"])

    @property
    def runs(self) -> list[Run]:
        """All that have started, in the order of the grid or of the trials."""
        runs = [Run(run["dir"]) for run in self._read()["runs"]]
        for run in runs:
            run._sent = self._sent
        return runs

    @property
    def groups(self) -> list[dict[str, Any]]:
        """The ranking, best first: `name`, `overrides`, `runs`, `values`, `iqm`, `ci_low`, `ci_high`."""
        return list(self._read()["groups"])

    @property
    def trials(self) -> list[dict[str, Any]]:
        """A search's: `trial`, `run`, `overrides`, `status`, `steps` and `value`. A sweep has none."""
        return list(self._read().get("trials", []))

    @property
    def best_config(self) -> Path:
        """The file that a search has written its winner to, for `rlkit.train`."""
        if not (path := self.dir / "best.yaml").exists():
            raise Error(f"{self.dir} has no best.yaml\n  only a search that has ended writes one")
        return path

    def frame(self, event: str = "progress") -> pandas.DataFrame:
        """A row for each such event of each run, after its `run`, `seed` and the keys that vary."""
        rows = []
        for run in self._read()["runs"]:
            own = {"run": run["id"], "seed": run["config"].get("seed")}
            # A list could not be grouped by.
            own |= {key: hashable(value) for key, value in run["varying"].items()}
            for line in Run(run["dir"]).events(event):
                rows.append(
                    own | {f"logged/{key}" if key in own else key: line[key] for key in line}
                )
        return data_frame(rows)

    def plot(self, path: AnyPath | None = None, **options: Any) -> _plots.Plot:
        """Its learning curves, also saved to any `path`. It takes the options of `rlkit plot curve`."""
        environments = Environments(self._sent)
        if "against" in options:
            for id in {id for run in self._read()["runs"] for id in env_ids(run["config"])}:
                environments.name(id)
        return _plots.draw(self.dir, path, options, environments)

    def __fspath__(self) -> str:
        return str(self.dir)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Study) and self.dir.resolve() == other.dir.resolve()

    def __hash__(self) -> int:
        return hash(self.dir.resolve())

    def __repr__(self) -> str:
        return f"<rlkit.Study {title(self._read())}>"

    def _repr_html_(self) -> str:
        study, figure = self._read(), _notebook.figure

        def row(group: dict[str, Any]) -> list[str]:
            count, ends = len(group["runs"]), (group["ci_low"], group["ci_high"])
            interval = " to ".join(map(figure, ends)) if count > 1 else "-"
            return [figure(group["iqm"]), interval, str(count), group["name"]]

        headings = [f"{study['metric']} (IQM)", "95% interval", "runs", "group"]
        return _notebook.summary(title(study), headings, map(row, study["groups"]), self.dir)


def title(study: Mapping[str, Any]) -> str:
    return f"{study['id']}: {study['status']} {study['kind']} of {len(study['runs'])} runs"


def hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((key, hashable(item)) for key, item in value.items())
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def open_study(study: AnyPath = "latest", runs_dir: AnyPath | None = None) -> Study:
    """A sweep or a search by its id, a prefix of that, `latest`, or its path."""
    return Study(study, runs_dir)


def sweep(
    config: Config = None,
    env: Env | None = None,
    id: str | None = None,
    runs_dir: AnyPath | None = None,
    *,
    seeds: int,
    vary: Mapping[str, Iterable[Any]] | None = None,
    metric: str | None = None,
    minimize: bool = False,
    jobs: int | None = None,
    quiet: bool = False,
    ray: str | None = None,
    **keys: Any,
) -> Study:
    """Trains every combination of `vary` on several seeds, as `rlkit sweep` does.

        study = rlkit.sweep("pendulum.yaml", seeds=5, vary={"ppo.lr": [1e-3, 3e-3]})

    The other arguments are as for `train`. With an `id`, the same call again resumes the sweep.
    """
    if isinstance(seeds, Iterable):
        raise Error("`seeds` is how many there are\n  they count up from `seed`")
    environments = Environments({})
    axes = [listed("vary", key, values, environments) for key, values in (vary or {}).items()]
    words, overrides = choose(config, env, keys, environments, axes)
    words += flags(id=id, runs_dir=runs_dir, ray=ray, seeds=seeds, metric=metric, jobs=jobs)
    words += [f"--vary={axis}" for axis in axes] + ["--minimize"] * minimize
    return run_study(["sweep", *words], overrides, environments, quiet)


def tune(
    config: Config = None,
    env: Env | None = None,
    id: str | None = None,
    runs_dir: AnyPath | None = None,
    *,
    trials: int | None = None,
    time: str | float | datetime.timedelta | None = None,
    search: Mapping[str, str | Iterable[Any]] | None = None,
    only: bool = False,
    seeds: int | None = None,
    output: AnyPath | None = None,
    metric: str | None = None,
    minimize: bool = False,
    jobs: int | None = None,
    quiet: bool = False,
    ray: str | None = None,
    **keys: Any,
) -> Study:
    """Searches for good settings, as `rlkit tune` does, for some `trials` or a `time`.

        study = rlkit.tune(env=Maze, steps=2e5, time="10m", search={"ppo.lr": "1e-4..1e-2:log"})

    In `search`, text is as the command takes it, and a list has the values to choose among. A `time`
    that is a number is in seconds.
    """
    if trials is None and time is None:
        raise Error('give a budget, such as trials=60 or time="10m"')
    if isinstance(time, datetime.timedelta):
        time = time.total_seconds()
    time = time if isinstance(time, str) or time is None else f"{round(1000 * time)}ms"
    environments = Environments({})
    words, overrides = choose(config, env, keys, environments)
    words += flags(id=id, runs_dir=runs_dir, ray=ray, seeds=seeds, metric=metric, jobs=jobs)
    words += flags(trials=trials, time=time, output=output)
    words += ["--minimize"] * minimize + ["--only"] * only
    for key, values in (search or {}).items():
        if isinstance(values, tuple) and len(values) == 2:
            both = f'"{values[0]}..{values[1]}" is a range, and {list(values)} two choices'
            raise Error(f"`search` has a pair for `{key}`\n  {both}")
        space = (
            f"{key}={values}"
            if isinstance(values, str)
            else listed("search", key, values, environments)
        )
        words.append(f"--search={space}")
    return run_study(["tune", *words], overrides, environments, quiet)


def listed(argument: str, key: str, values: Any, environments: Environments) -> str:
    """`KEY=A,B,C`."""
    is_list = isinstance(values, Iterable) and not isinstance(values, (str, bytes, Mapping))
    settings = [overrides_of([{key: value}], environments) for value in values] if is_list else []
    pairs = [setting.split("=", 1) for each in settings for setting in each]
    if not settings or len(pairs) > len(settings) or len({name for name, _ in pairs}) > 1:
        problem = f"`{argument}` has {values!r:.80} for `{key}`"
        raise Error(
            f'{problem}\n  it takes a list for each dotted key, as in {{"ppo.lr": [1e-3, 3e-3]}}'
        )
    return f"{pairs[0][0]}={','.join(value for _, value in pairs)}"


def run_study(
    words: list[str], overrides: list[str], environments: Environments, quiet: bool
) -> Study:
    check_for_ray(words, environments)
    child, here = Child(words, overrides, environments.sent, quiet=quiet), Path.cwd()

    def how_to_go_on() -> str:
        return (
            f"it is saved; the same call with id={child.folder.name!r} goes on"
            if child.folder
            else ""
        )

    try:
        result = child.run()
    except BaseException:
        if child.result and child.result.get("status") == "interrupted":
            child.screen.say(how_to_go_on())
        raise
    with hinting("no config `", AS_ENV):
        if "error" in result:
            opened = (
                f"\n  rlkit.open_study({str(child.folder)!r}) has what it came to"
                if child.folder
                else ""
            )
            raise Error(result["error"] + opened)
    if result["status"] == "interrupted":
        raise Error(f"a signal stopped the {words[0]}\n  {how_to_go_on()}")
    study = Study(here / result["dir"])
    study.summary, study._sent = result, environments.sent
    return study
