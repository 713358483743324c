"""`rlkit.Logger`."""

from __future__ import annotations

import argparse
import atexit
import dataclasses
import enum
import operator
import os
import sys
import traceback
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace, TracebackType
from typing import TYPE_CHECKING, Any, SupportsFloat

from . import _native
from ._bridge.snapshot import is_user_code, snapshot
from ._native import Error
from ._plain import plain, to_json
from ._program import Program
from ._sources import text_without_file

if TYPE_CHECKING:
    from typing_extensions import Self

# What marks a NaN or an infinity, as in src/yaml/non_finite.rs.
NUMBER = "\0number"


class Logger:
    """Logs your own loop as a run, which `rlkit logs`, `rlkit plot curve` and TensorBoard read.

        with rlkit.Logger("regression", config={"seed": 0}) as log:
            log.progress(step, loss=loss)

    Each line is in the file when its call returns. The run ends with the `with` block, with `close`,
    or with the program: as finished, as interrupted by Ctrl+C, or as failed with the traceback.

    `config` is a dict, a dataclass or argparse's namespace. Runs whose configs differ only in `seed`
    are plotted as one. `env_vars` names more variables to record, such as `MY_*`.
    """

    def __init__(
        self,
        name: str,
        config: object = None,
        *,
        id: str | None = None,
        runs_dir: str | os.PathLike[str] | None = None,
        tensorboard: bool = True,
        env_vars: Sequence[str] = (),
    ) -> None:
        settings = to_json(plain({} if config is None else config, loggable))
        code = to_json({"script": script_snapshot()})
        names = [env_vars] if isinstance(env_vars, str) else list(env_vars)
        self._log = _native.Logger((name, id, runs_dir), settings, code, names, tensorboard)
        self._step = 0
        self._program = Program()
        OPEN.add(self)
        atexit.register(self._end_with_program)

    @property
    def id(self) -> str:
        return self._log.id

    @property
    def dir(self) -> Path:
        """The run's folder, a good place for its other files."""
        return self._log.dir

    def __fspath__(self) -> str:
        return str(self.dir)

    def __repr__(self) -> str:
        return f"<rlkit.Logger of run {self.id}, at step {self._step}>"

    def progress(
        self, step: SupportsFloat, fields: Mapping[str, Any] | None = None, /, **more: Any
    ) -> None:
        """Logs figures: numbers, or NumPy's or torch's. A dict takes names such as `train/loss`."""
        self._write("progress", step, {**fields, **more} if fields else more)

    def event(
        self,
        name: str,
        step: SupportsFloat,
        fields: Mapping[str, Any] | None = None,
        /,
        **more: Any,
    ) -> None:
        """Logs an event of another name, such as `eval`, with any plain data."""
        self._write(name, step, {**fields, **more} if fields else more)

    def _write(self, name: str, step: SupportsFloat, fields: dict[str, Any]) -> None:
        at = step if type(step) is int and 0 <= step < 1 << 63 else whole(step)
        figures = [(str(key), figure(key, value, name)) for key, value in fields.items()]
        numbers = [(key, number) for key, number in figures if number is not None]
        if len(numbers) == len(figures):
            self._log.figures(name, at, numbers)
        else:
            data = {str(key): value for key, value in fields.items()}
            data |= {key: number for key, number in numbers if type(data[key]) is not int}
            self._log.event(
                name, at, to_json(plain(data, loggable, spell=lambda word: {NUMBER: word}))
            )
        self._step = at

    def close(self, error: BaseException | None = None) -> None:
        """Ends the run, as `error` would if there is one. Once it has ended, this does nothing."""
        atexit.unregister(self._end_with_program)
        if error is None or isinstance(error, SystemExit) and not error.code:
            self._log.finished(self._step)
        elif isinstance(error, KeyboardInterrupt):
            self._log.interrupted(self._step)
        else:
            text = "".join(traceback.format_exception(error)).rstrip()
            self._log.failed(self._step, text.encode(errors="backslashreplace").decode())

    def _end_with_program(self) -> None:
        if (error := self._program.uncaught_error()) or not self._program.has_exited_early():
            self.close(error)
        else:
            self._log.end_with_process(self._step, self._program.exit_message())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        stack: TracebackType | None,
    ) -> None:
        self.close(error)


OPEN: weakref.WeakSet[Logger] = weakref.WeakSet()


def leave_locks_to_parent() -> None:
    for logger in OPEN:
        logger._log.leave_lock_to_parent()


os.register_at_fork(after_in_child=leave_locks_to_parent)


def loggable(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, (argparse.Namespace, SimpleNamespace)):
        return vars(value)
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    return sorted(value, key=repr) if isinstance(value, (set, frozenset)) else str(value)


def whole(step: Any) -> int:
    try:
        count = int(step) if isinstance(step, float) and step.is_integer() else operator.index(step)
    except TypeError:
        count = -1
    if not 0 <= count < 1 << 63:
        raise Error(f"a step is a whole number from 0, not {step!r:.80}")
    return count


def figure(key: object, value: Any, event: str) -> float | None:
    """None for what is no number. `item` also takes a tensor on a GPU, or with a gradient."""
    if isinstance(value, (float, int)):
        return value
    try:
        number = value.item()
    except AttributeError:
        return None
    except (ValueError, RuntimeError):
        if event != "progress":
            return None
        problem = f"`{key}` has the shape {tuple(value.shape)}, and is no single number"
        raise Error(f"{problem}\n  log its mean, or use `event` for other data") from None
    return number if isinstance(number, (float, int)) else None


def script_snapshot() -> dict[str, Any]:
    """The script and the user's modules that it has imported, or a notebook's cells so far."""
    script = Path(*sys.argv[:1])
    code = snapshot(set(), [os.getcwd(), str(script.absolute().parent)])
    # Under a profiler or a debugger, it is no module.
    is_listed = any(Path(name).name == script.name for name in code["files"])
    if not is_listed and is_user_code(script.absolute()) and script.is_file():
        code["files"][script.name] = script.read_text("utf-8", "replace")
        code["paths"][script.name] = str(script.resolve())
    code["files"] |= text_without_file()
    return code
