"""What a notebook shows of a run or a study: its curve while it trains, and a summary."""

from __future__ import annotations

import base64
import html
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ._binary import find_binary

# In seconds: the least time between two drawings. A slow one is followed by this many times its own.
INTERVAL, PAUSES_PER_DRAWING = 1.0, 20


def curve_of(folder: Path) -> bytes | None:
    """A PNG. None if there is nothing to draw yet, which is worth no word."""
    with tempfile.TemporaryDirectory() as scratch:
        picture = Path(scratch, "curve.png")
        command = [find_binary(), "plot", "curve", f"--output={picture}", "--", str(folder)]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        return picture.read_bytes() if picture.exists() else None


def shown_width(png: bytes) -> int:
    """Well under its pixels, so that it is sharp and its text is as large as the page's."""
    return int.from_bytes(png[16:20], "big") * 2 // 5


class LiveCurve:
    """One output that is drawn again and again, so that a saved notebook has only the last."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.due = folder.absolute(), time.monotonic() + INTERVAL
        self.display: Any = None

    def offer(self) -> None:
        if time.monotonic() >= self.due:
            self.show()

    def show(self) -> None:
        start = time.monotonic()
        if png := curve_of(self.folder):
            content = {"image/png": base64.b64encode(png).decode()}
            options = {"raw": True, "metadata": {"image/png": {"width": shown_width(png)}}}
            if self.display:
                self.display.update(content, **options)
            else:
                display = sys.modules["IPython.display"].display
                self.display = display(content, display_id=True, **options)
        now = time.monotonic()
        self.due = now + max(INTERVAL, PAUSES_PER_DRAWING * (now - start))


def figure(number: float | None) -> str:
    """Four significant digits, as in the command's tables."""
    if number is None:
        return "-"
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e12 else f"{number:.4g}"


def summary(
    title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], folder: Path
) -> str:
    """HTML, in which all text stays text. A notebook would take what is between dollars for math."""

    def cell(tag: str, text: str) -> str:
        escaped = html.escape(text).replace("$", "<span>$</span>")
        return f'<{tag} style="text-align: left">{escaped}</{tag}>'

    lines = [
        [cell("th", text) for text in headings],
        *([cell("td", text) for text in row] for row in rows),
    ]
    table = "".join(f"<tr>{''.join(line)}</tr>" for line in lines if line)
    picture = ""
    if png := curve_of(folder):
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        picture = f'<img src="{source}" width="{shown_width(png)}" alt="learning curves">'
    return f'<div class="tex2jax_ignore">{cell("b", title)}<table>{table}</table>{picture}</div>'
