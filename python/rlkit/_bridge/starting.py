"""Says what takes so long while environments are imported and made."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from .problems import MAIN_GUARD
from .snapshot import is_user_code

SECONDS_BETWEEN_LOOKS = 0.5


def describe(stack: traceback.StackSummary, otherwise: str) -> dict[str, str] | None:
    """None in the debugger, whose prompt must be left alone."""
    if any(Path(frame.filename).name == "bdb.py" for frame in stack):
        return None
    modules = [frame for frame in stack if frame.name == "<module>" and frame.filename[0] != "<"]
    user_frames = [frame for frame in modules if is_user_code(Path(frame.filename))]
    if not user_frames:
        return {"doing": "importing packages" if modules else otherwise, "hint": ""}
    file, number, line = (
        Path(user_frames[-1].filename).name,
        user_frames[-1].lineno,
        user_frames[-1].line or "",
    )
    if line.startswith(("import ", "from ")):
        return {"doing": f"{file}:{number} is at `{line:.80}`", "hint": ""}
    return {"doing": f"importing {file} runs its line {number}, `{line:.80}`", "hint": MAIN_GUARD}


@contextlib.contextmanager
def watched(work: str, tell: Callable[[dict[str, str] | None], None]) -> Iterator[None]:
    """Meanwhile, another thread calls `tell` whenever this one has moved on to something else."""
    watched_id, done = threading.get_ident(), threading.Event()

    def watch() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        told = None
        with contextlib.suppress(OSError):
            while not done.wait(SECONDS_BETWEEN_LOOKS):
                doing = describe(traceback.extract_stack(sys._current_frames()[watched_id]), work)
                if doing != told:
                    tell(told := doing)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
