"""`run.plot()` and `study.plot()`."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._child import AnyPath, Child, flags
from ._native import Error
from ._notebook import shown_width
from ._sending import Environments


class Plot:
    """Learning curves that carry their data. A notebook shows them."""

    def __init__(self, png: bytes) -> None:
        self.png = png

    def save(self, path: AnyPath) -> Path:
        """As .png, .svg or .pdf. What the file held is kept as a version."""
        with tempfile.TemporaryDirectory() as scratch:
            (picture := Path(scratch, "curve.png")).write_bytes(self.png)
            plot_command(["redraw", *flags(output=path)], picture, {})
        return Path(path)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png, {"width": shown_width(self.png)}

    def __repr__(self) -> str:
        return "<rlkit.Plot>"


def plot_command(words: list[str], operand: Path, sent: Mapping[str, Any]) -> None:
    result = Child(["plot", *words], [operand], sent, quiet=True).run()
    if "error" in result:
        raise Error(result["error"])


def draw(
    target: Path, path: AnyPath | None, options: Mapping[str, Any], environments: Environments
) -> Plot:
    """Of a run's log or a study's folder. `options` are those of `rlkit plot curve`. A list stands for repeating one."""
    if path is not None and Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise Error(f"cannot draw {path}: rlkit draws .png, .svg and .pdf\n  a metric goes in y=")
    folder = target if target.is_dir() else target.parent
    words = ["curve", *flags(runs_dir=folder.parent)]
    for name, value in options.items():
        if isinstance(value, bool):
            words += [f"--{name}"] * value
        elif isinstance(value, (list, tuple)) and name.endswith(("size", "limits", "lim")):
            words += flags(**{name: ",".join("" if end is None else str(end) for end in value)})
        else:
            for item in value if isinstance(value, (list, tuple)) else [value]:
                named = environments.name_code(name, item) if callable(item) else item
                words += flags(**{name: named})
    with tempfile.TemporaryDirectory() as scratch:
        picture = Path(scratch, "curve.png")
        plot_command([*words, *flags(output=picture)], target, environments.sent)
        plot = Plot(picture.read_bytes())
    if path is not None:
        plot.save(path)
    return plot
