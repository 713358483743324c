"""`@rlkit.packplot`, and getting back what it packs."""

from __future__ import annotations

import functools
import inspect
import json
import linecache
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

from . import _native
from ._bridge.snapshot import short_name, source_of
from ._child import AnyPath, run_command
from ._native import Error
from ._packing import Packer, Unstorable
from ._sources import PACKS, Sources, is_users
from ._unpacking import GLOBALS, STYLE, decode, read_array

SOURCE, ARGUMENTS = "source.py", "arguments.json"
# matplotlib's settings that are about this machine, and not about the picture.
NO_STYLE = ("animation.", "backend", "interactive", "keymap.", "savefig.directory", "webagg.")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def packplot(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Packs a function's arguments and source into the PNG, JPEG, SVG or PDF that it saves.

        @rlkit.packplot
        def draw(x, y, filename): ...

    The function saves its picture as `filename`. What was there before is kept as a version. The
    helpers, imports and globals that it uses are packed too. An argument that only a pickle could
    store raises `rlkit.Error`, after the picture has been saved.
    """
    signature, name = inspect.signature(function), function.__name__
    kinds = {parameter.kind: key for key, parameter in signature.parameters.items()}
    others = kinds.get(inspect.Parameter.VAR_KEYWORD)
    if "filename" not in signature.parameters and not others:
        raise Error(
            f"`{name}` needs a parameter called `filename`, and must save its picture there"
        )
    # It is read now, since the file may be edited while the program runs.
    if code := getattr(inspect.unwrap(function), "__code__", None):
        linecache.checkcache(code.co_filename)
        linecache.getlines(code.co_filename)

    @functools.wraps(function)
    def draw(*positional: Arguments.args, **named: Arguments.kwargs) -> Result:
        bound = signature.bind(*positional, **named)
        given = set(bound.arguments)
        bound.apply_defaults()
        defaults, arguments = bound.arguments.keys() - given, dict(bound.arguments)
        arguments |= arguments.pop(others) if others else {}
        path = arguments.get("filename")
        call: Call | Unstorable
        try:
            if not isinstance(path, (str, os.PathLike)):
                raise Unstorable(("filename",), f"is {path!r:.80}, and no path")
            # Before the call, which may change them.
            last = Path(path).name
            arguments["filename"] = last if isinstance(path, str) else Path(last)
            call = Call(function, arguments, defaults)
        except Unstorable as unstorable:
            call = unstorable
        pictures = [Picture(own) for own in places(path)]
        result = function(*positional, **named)
        saved = next((picture for picture in pictures if picture.has_changed()), None)
        if isinstance(call, Unstorable):
            outcome = (
                f"{saved.path} is saved, but carries nothing" if saved else "nothing is packed"
            )
            raise Error(f"the argument {call}; {outcome}")
        if saved is None:
            raise Error(
                f"`{name}` did not save a picture as {path}\n  give its whole path as `filename`"
            )
        try:
            call.pack_into(saved)
        except Error as error:
            raise Error(f"{saved.path} is saved, but carries nothing: {error}") from None
        return result

    return draw


setattr(packplot, PACKS, True)


def places(filename: Any) -> list[Path]:
    """Where the picture may turn up: matplotlib adds an extension to a name that has none."""
    if not isinstance(filename, (str, os.PathLike)):
        return []
    path, matplotlib = Path(filename), sys.modules.get("matplotlib")
    usual = matplotlib.rcParams["savefig.format"] if matplotlib else "png"
    return [path] if path.suffix else [path, Path(f"{path}.{usual}")]


class Picture:
    """A path that is about to be drawn to."""

    def __init__(self, path: Path) -> None:
        self.path, self.kept = path, _native.keep(path)
        self.before = self.stamp()

    def stamp(self) -> tuple[int, ...] | None:
        found = self.path.stat() if self.path.is_file() else None
        return found and (found.st_ino, found.st_size, found.st_ctime_ns)

    def has_changed(self) -> bool:
        return self.stamp() not in (None, self.before)


class Call:
    """All that it takes to make a call again."""

    def __init__(self, function: Any, arguments: dict[str, Any], defaults: set[str]) -> None:
        self.name = function.__name__ if function.__name__.isidentifier() else "draw"
        self.packer, self.sources = Packer(), Sources(function.__module__)
        self.sources.add(self.name, function)
        self.lost = [f"Python has no source for `{name}`" for name in self.sources.missing]
        stored = {}
        for name, value in arguments.items():
            try:
                stored[name] = self.packer.value(value, (name,))
            except Unstorable:
                # The source has a default too.
                if name not in defaults:
                    raise
        self.packer.write(ARGUMENTS, stored)
        self.store_globals()
        self.store_style()

    def store_globals(self) -> None:
        stored = {}
        for name, value in self.sources.values.items():
            try:
                stored[name] = self.packer.value(value, (name,))
            except Unstorable as unstorable:
                if module := exporter_of(name, value):
                    self.sources.add_import(module, name, name)
                else:
                    self.lost.append(f"the global {unstorable}")
        if stored:
            self.packer.write(GLOBALS, stored)

    def store_style(self) -> None:
        if (matplotlib := sys.modules.get("matplotlib")) is None:
            return
        stored = {}
        for key in [key for key in matplotlib.rcParams if not key.startswith(NO_STYLE)]:
            if (setting := matplotlib.rcParams[key]) != matplotlib.rcParamsDefault.get(key):
                if key == "image.cmap":
                    # It may be one that seaborn or the script has registered.
                    setting = matplotlib.colormaps.get_cmap(setting)
                try:
                    stored[key] = self.packer.value(setting, (key,))
                except Unstorable:
                    # A cycle of colours and the like, which matplotlib also takes as text.
                    stored[key] = str(getattr(setting, "value", setting))
        if stored:
            self.packer.write(STYLE, stored)

    def pack_into(self, picture: Picture) -> None:
        sources = {**own_files(self.sources.modules), SOURCE: self.sources.text().encode()}
        ordered = sorted(sources.items(), key=lambda file: (file[0] != SOURCE, file[0]))
        data = list(self.packer.files.items())
        _native.pack_call(picture.path, picture.kept, self.name, ordered, data)
        for problem in self.lost:
            warnings.warn(f"{picture.path} may not redraw: {problem}", stacklevel=3)


def exporter_of(name: str, value: Any) -> str | None:
    """The module that `value` was likely imported from, as a colour map is."""
    modules = sorted(sys.modules.copy().items(), key=lambda item: len(item[0]))
    has_it = (key for key, own in modules if getattr(own, "__dict__", {}).get(name) is value)
    return next(
        (key for key in has_it if key != "__main__" and not is_users(sys.modules[key])), None
    )


def own_files(imported: set[str]) -> dict[str, bytes]:
    """The user's modules among these, and those that they use in turn."""
    waiting, seen, files = sorted(imported), {"__main__"}, {}
    while waiting:
        name = waiting.pop()
        module = sys.modules.get(name)
        if name in seen or not is_users(module) or not (path := source_of(module)):
            continue
        seen.add(name)
        files[short_name(path, name, [])] = path.read_bytes()
        waiting.append(name.rpartition(".")[0])
        for value in vars(module).values():
            is_code = inspect.isfunction(value) or inspect.isclass(value)
            waiting += [value.__module__] if is_code else []
            waiting += [value.__name__] if isinstance(value, ModuleType) else []
    return files


def retrieve_data(picture: AnyPath) -> dict[str, Any]:
    """The arguments that a figure was drawn from, by name. Nothing in the figure is executed.

    For one that `@packplot` did not make, it is the content of each data file, by the file's name.
    """
    kind, _, data = _native.unpack(picture)
    files = {path.as_posix(): content for path, content in data}
    try:
        if kind == "function":
            return decode(ARGUMENTS, files.__getitem__)
        if kind != "packplot":
            return files
        # From the earlier decorator's pickle, with its arrays written out as lists too.
        return {
            name: read_array(files[f"{name}.npy"]) if f"{name}.npy" in files else value
            for name, value in json.loads(files[ARGUMENTS]).items()
        }
    except ImportError as error:
        raise Error(f"{picture} holds values that need {error.name}; install it") from error
    except Exception as error:
        raise Error(f"cannot read the arguments in {picture}: {error!r}") from error


def retrieve_code(picture: AnyPath) -> str:
    """The source that drew a figure, as text. Nothing in the figure is executed."""
    _, sources, _ = _native.unpack(picture)
    if not sources:
        raise Error(f"{picture} carries no source")
    return sources[0][1].decode(errors="replace")


def retrieve_plot(picture: AnyPath, filename: AnyPath) -> None:
    """Draws a figure again, as `filename`, which carries the same data and source.

    **This runs the code stored in the figure**, with all your rights. Read it first with
    `retrieve_code`, unless you trust whoever made it.
    """
    run_command(["plot", "redraw", "--run", f"--output={os.fspath(filename)}"], [picture])
