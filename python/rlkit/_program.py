"""How the program is ending, for a logger that is still open then."""

from __future__ import annotations

import dis
import functools
import sys
import threading
from typing import Any, NoReturn

# What the main thread last gave `sys.exit`.
CODES: list[object] = []


@functools.cache
def watch_exit() -> None:
    """Python shows its exit handlers neither the code nor the message."""
    plain = sys.exit

    @functools.wraps(plain)
    def exit(code: Any = None, /) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            CODES[:] = [code]
        plain(code)

    sys.exit = exit


def last_error() -> BaseException | None:
    """At a prompt or in a notebook, none ends the program."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


class Program:
    def __init__(self) -> None:
        watch_exit()
        self.earlier_error = last_error()
        self.frame = sys._current_frames().get(threading.main_thread().ident or 0)
        while self.frame and self.frame.f_back:
            self.frame = self.frame.f_back

    def uncaught_error(self) -> BaseException | None:
        error = last_error()
        return None if error is self.earlier_error else error

    def has_exited_early(self) -> bool:
        """Whether its outermost frame was left by `SystemExit`, rather than at its end."""
        if self.frame is None or hasattr(sys, "ps1"):
            return False
        return not dis.opname[self.frame.f_code.co_code[self.frame.f_lasti]].startswith("RETURN")

    def exit_message(self) -> str | None:
        """None unless `sys.exit` was told of a failure."""
        if not CODES or CODES[0] in (None, 0):
            return None
        return f"SystemExit: {CODES[0]}".encode(errors="backslashreplace").decode()
