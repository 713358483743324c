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


def ipython_shell() -> Any:
    """None, unless this runs in one."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


class Screen:
    def __init__(self) -> None:
        self.is_notebook = hasattr(ipython_shell(), "kernel")
        # A notebook paints stderr red.
        self.stream: Any = sys.stdout if self.is_notebook else sys.stderr
        self.can_draw = self.is_notebook or bool(self.stream and self.stream.isatty())
        self.bar = ""
        self.due: float | None = None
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
        elif self.due is None:
            # Not at once, so that it comes below the run's first lines, which take another pipe.
            self.due = time.monotonic() + NOTEBOOK_INTERVAL
        elif time.monotonic() >= self.due:
            self.show_in_notebook()

    def show_in_notebook(self) -> None:
        content = {"text/plain": self.bar}
        if self.display:
            self.display.update(content, raw=True)
        else:
            self.display = sys.modules["IPython.display"].display(
                content, raw=True, display_id=True
            )
        self.due = time.monotonic() + NOTEBOOK_INTERVAL

    def close(self) -> None:
        self.hide()
        if self.bar:
            self.show_in_notebook()
