"""`@rlkit.packplot`, and getting back what it packs."""

from __future__ import annotations

import functools
import inspect
import json
import linecache
import operator
import os
import pickle
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np

from . import _native
from ._capture import Capture
from ._child import AnyPath, run_command
from ._listing import PACKS
from ._native import Error
from ._objects import PACKING, Made
from ._packing import Unstorable, to_json
from ._reads import Reads
from ._redrawing import GLOBALS, OBJECTS, STYLE
from ._unpacking import Decoder, read_array

ARGUMENTS = "arguments.json"
# matplotlib's settings that are about this machine, and not about the picture.
NO_STYLE = ("animation.", "backend", "interactive", "keymap.", "savefig.directory", "webagg.")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def packplot(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Packs a function's arguments and source into the PNG, JPEG, SVG or PDF that it saves.

        @rlkit.packplot
        def draw(x, y, filename): ...

    The function saves its picture as `filename`. What was there before is kept as a version. What it
    reads of helpers, classes, modules and globals is packed too, as it is at the call. Whatever cannot
    be stored faithfully, or looks like a secret, raises `rlkit.Error` after the picture has been saved.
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
            call = Call(function, positional, named, arguments, defaults)
        except Unstorable as unstorable:
            call = unstorable
        except Exception as error:  # noqa: BLE001 - looking into an object may run any code of its own
            call = Unstorable((name,), f"cannot be packed: {error!r}")
        pictures = [Picture(place) for place in places(path)]
        was_drawn_onto = watch_pyplot()
        result = function(*positional, **named)
        saved = next((picture for picture in pictures if picture.has_changed()), None)
        if isinstance(call, Unstorable):
            outcome = (
                f"{saved.path} is saved, but carries nothing" if saved else "nothing is packed"
            )
            raise Error(f"{call}; {outcome}" + f"\n  {call.hint}" * bool(call.hint))
        if saved is None:
            raise Error(
                f"`{name}` did not save a picture as {path}\n  give its whole path as `filename`"
            )
        try:
            call.pack_into(saved)
        except Error as error:
            raise Error(f"{saved.path} is saved, but carries nothing: {error}") from None
        if was_drawn_onto():
            problem = "has what was in pyplot's figure before the call, which a redraw will not"
            warnings.warn(f"{saved.path} {problem}; begin with `plt.figure()`", stacklevel=2)
        return result

    PACKING[draw] = function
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


def watch_pyplot() -> Callable[[], bool]:
    """Gives what tells whether pyplot's current figure has been added to, beside the axes that it has now."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if not pyplot or not pyplot.get_fignums():
        return bool
    figure = pyplot.gcf()

    def sizes() -> dict[Any, int]:
        return {axes: len(axes.get_children()) for axes in figure.axes}

    before = sizes()
    return lambda: sizes() != before and not before.keys().isdisjoint(figure.axes)


def named_colours(get_text: Callable[[], str]) -> Iterator[Made]:
    """What gives matplotlib the colours that have been set, as seaborn's themes do; and the colour maps
    that have been registered, if the call's text names them.
    """
    if (colors := sys.modules.get("matplotlib.colors")) is None:
        return
    usual = colors.BASE_COLORS | colors.TABLEAU_COLORS | colors.CSS4_COLORS | colors.XKCD_COLORS
    for name, colour in colors.get_named_colors_mapping().items():
        if colour not in (
            usual.get(name),
            usual.get(name.replace("gray", "grey")),
            usual.get(name.replace("grey", "gray")),
        ):
            yield Made(operator.setitem, Made(colors.get_named_colors_mapping), name, colour)
    matplotlib = sys.modules["matplotlib"]
    added = {*matplotlib.colormaps} - {*getattr(matplotlib.colormaps, "_builtin_cmaps", ())}
    text = get_text() if added else ""
    for name in sorted(added):
        if f'"{name}"' in text or f"'{name}'" in text:
            register = Made(getattr, Made(getattr, matplotlib, "colormaps"), "register")
            yield Made(register, matplotlib.colormaps[name], name=name, force=True)


def random_states() -> dict[Any, Any]:
    """Those of the global generators, by the function that sets each."""
    states = {random.setstate: random.getstate(), np.random.set_state: np.random.get_state()}
    if torch := sys.modules.get("torch"):
        states[torch.set_rng_state] = torch.get_rng_state()
    return states


def is_same_state(a: Any, b: Any) -> bool:
    return bool(a.equal(b)) if hasattr(a, "equal") else pickle.dumps(a) == pickle.dumps(b)


class Call:
    """All that it takes to make a call again."""

    def __init__(
        self,
        function: Any,
        positional: tuple[Any, ...],
        named: dict[str, Any],
        arguments: dict[str, Any],
        defaults: set[str],
    ) -> None:
        self.name = function.__name__ if function.__name__.isidentifier() else "draw"
        _native.learn_secrets()
        reads = Reads()
        reads.of_call(function, positional, named)
        self.packer = Capture(reads, getattr(inspect.unwrap(function), "__globals__", {}))
        self.json: dict[str, dict[str, Any]] = {}
        self.store_arguments(arguments, defaults)
        plan = self.json[OBJECTS] = {"function": self.packer.value(function, (self.name,))}
        plan |= {"positional": len(positional), "keywords": list(named)}
        plan["imports"] = sorted(reads.libraries)
        plan["calls"] = [
            self.packer.value(Made(setattr, module, name, value), (f"{module.__name__}.{name}",))
            for (module, name), value in reads.settings.items()
        ]
        for name, module in reads.imported.items():
            self.packer.value(module, (name,))
        self.store_style()
        self.packer.describe_objects()
        self.sources, plan["objects"] = self.packer.sources(), self.packer.objects
        self.json[GLOBALS], plan["objects"][0]["attributes"] = plan["objects"][0]["attributes"], {}
        plan["calls"] += [
            self.packer.value(colour, ("colours",)) for colour in named_colours(self.text)
        ]
        self.random = random_states()

    def text(self) -> str:
        values = to_json([self.json[name] for name in (ARGUMENTS, GLOBALS, OBJECTS)])
        return values + b"".join(self.sources.values()).decode()

    def store_arguments(self, arguments: dict[str, Any], defaults: set[str]) -> None:
        stored = self.json[ARGUMENTS] = {}
        for name, value in arguments.items():
            try:
                stored[name] = self.packer.argument(name, value)
            except Unstorable as unstorable:
                # The function has its defaults.
                if name not in defaults:
                    unstorable.args = (f"the argument {unstorable}",)
                    raise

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
                    stored[key] = self.packer.argument(key, setting)
                except Unstorable:
                    # A cycle of colours and the like, which matplotlib also takes as text.
                    stored[key] = str(getattr(setting, "value", setting))
        self.json[STYLE] = stored

    def pack_into(self, picture: Picture) -> None:
        for restore, now in random_states().items():
            if restore in self.random and not is_same_state(before := self.random[restore], now):
                self.json[OBJECTS]["calls"].append(
                    self.packer.value(Made(restore, before), ("random",))
                )
        data = [(file, lines_of(values)) for file, values in self.json.items() if values]
        data += self.packer.files.items()
        _native.pack_call(picture.path, picture.kept, self.name, list(self.sources.items()), data)


def lines_of(encoded: dict[str, Any]) -> bytes:
    """JSON with a line for each value."""
    lines = [f"\n  {json.dumps(key)}: {to_json(value)}" for key, value in encoded.items()]
    return ("{" + ",".join(lines) + "\n}\n").encode()


def retrieve_data(picture: AnyPath) -> dict[str, Any]:
    """The arguments that a figure was drawn from, by name. Nothing in the figure is executed.

    For one that `@packplot` did not make, it is the content of each data file, by the file's name.
    """
    kind, _, data = _native.unpack(picture)
    files = {path.as_posix(): content for path, content in data}
    try:
        if kind == "function":
            return Decoder(files.__getitem__).file(ARGUMENTS)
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
