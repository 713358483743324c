"""Shows what the binary says, wherever this Python's user is looking."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Any

BAR_WIDTH = 24
# In seconds. Each update of a notebook is a message to its browser.
NOTEBOOK_INTERVAL = 0.2


class Screen:
    def __init__(self) -> None:
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        self.is_notebook = hasattr(shell, "kernel")
        # A notebook paints stderr red.
        self.stream: Any = sys.stdout if self.is_notebook else sys.stderr
        self.can_draw = self.is_notebook or bool(self.stream and self.stream.isatty())
        self.bar, self.drawn_at = "", 0.0
        self.display: Any = None

    def write(self, text: str) -> None:
        """A closed pipe or a lost terminal is no fault of the run's."""
        with contextlib.suppress(AttributeError, OSError, ValueError):
            self.stream.write(text)
            self.stream.flush()

    def say(self, line: str) -> None:
        self.hide()
        self.write(line.removesuffix("\n") + "\n")

    def hide(self) -> None:
        """Makes room for other output, until the next `draw`."""
        if self.bar and not self.is_notebook:
            self.write("\r\x1b[K")
            self.bar = ""

    def draw(self, share: float, text: str) -> None:
        full = int(min(share, 1) * BAR_WIDTH)
        self.bar = f"{'━' * full}{'─' * (BAR_WIDTH - full)} {min(share, 1):4.0%}  {text}"
        if not self.is_notebook:
            with contextlib.suppress(OSError, ValueError):
                columns = os.get_terminal_size(self.stream.fileno()).columns or 80
                self.write(f"\r{self.bar[: columns - 1]}\x1b[K")
        elif time.monotonic() >= self.drawn_at + NOTEBOOK_INTERVAL:
            self.show_in_notebook()

    def show_in_notebook(self) -> None:
        self.display = self.display or sys.modules["IPython.display"].DisplayHandle()
        show = self.display.update if self.drawn_at else self.display.display
        show({"text/plain": self.bar}, raw=True)
        self.drawn_at = time.monotonic()

    def close(self) -> None:
        self.hide()
        if self.bar:
            self.show_in_notebook()
