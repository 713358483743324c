"""Runs the `rlkit` command for this Python. src/host.rs describes what they say to each other.

In a process of its own, a run has its signals, its allocator and its threads to itself, and no crash
of an environment can take a notebook down.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from . import _native
from ._binary import find_binary
from ._bridge.snapshot import is_user_code
from ._native import Error
from ._notebook import LiveCurve
from ._plain import plain, to_json
from ._screen import Screen

AnyPath = str | os.PathLike[str]
OnProgress = Callable[[dict[str, Any]], object]

# In seconds: how often the log is looked at; and how soon a second Ctrl+C is only an echo of the
# first, as `timeout` and Jupyter send it to the process and to its group.
TICK, ECHO = 0.05, 0.2
# A notebook's kernel has programs colour their output, even into a pipe.
COLOUR = re.compile("\x1b\\[[0-9;]*m")


def user_code_folders() -> list[str]:
    folders = (Path(entry).absolute() for entry in sys.path)
    return [
        str(folder) for folder in folders if folder.is_dir() and is_user_code(folder / "module.py")
    ]


def flags(**values: Any) -> list[str]:
    given = ((name.replace("_", "-"), value) for name, value in values.items() if value is not None)
    return [f"--{name}={plain(value, str)}" for name, value in given]


class Child:
    def __init__(
        self,
        words: Sequence[str],
        operands: Sequence[AnyPath],
        environments: Mapping[str, Any] | None = None,
        on_progress: OnProgress | None = None,
        quiet: bool = False,
    ) -> None:
        self.command = [find_binary(), *words, "--json", "--hosted", "--", *operands]
        self.on_progress, self.screen = on_progress, Screen()
        self.greeting = {
            "folders": user_code_folders(),
            "environments": environments or {},
            "draws": self.screen.can_draw,
            "quiet": quiet,
        }
        # Whether each came on stdout, and the line, which is empty at the end.
        self.lines: queue.SimpleQueue[tuple[bool, bytes]] = queue.SimpleQueue()
        self.open_streams, self.last_words = 2, ""
        # The run's events, and the step that it goes on from.
        self.following: tuple[_native.Events, int] | None = None
        # Of the run or the study, once that has begun.
        self.folder: Path | None = None
        self.curve: LiveCurve | None = None
        self.result: dict[str, Any] | None = None
        self.was_stopped = False

    def run(self) -> dict[str, Any]:
        """Gives its result. Whatever is raised meanwhile, it first gets to save its run."""
        pipe = subprocess.PIPE
        try:
            # In a session of its own, Ctrl+C reaches only this process, which decides.
            self.process = subprocess.Popen(
                self.command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env={**os.environ, "RLKIT_PYTHON": sys.executable},
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise Error(f"cannot start {self.command[0]}: {error}") from None
        assert self.process.stdin
        try:
            for stream in (self.process.stdout, self.process.stderr):
                threading.Thread(target=self.read, args=[stream], daemon=True).start()
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.write(to_json(self.greeting).encode() + b"\n")
                self.process.stdin.flush()
            self.relay()
        except BaseException:
            self.wait_for_save()
            raise
        finally:
            self.screen.close()
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.close()
        if self.result is None:
            code = self.process.returncode
            how = f"died of signal {-code}" if code < 0 else f"exited with code {code}"
            raise Error(f"rlkit {how}; its last words: {self.last_words or 'none'}")
        return self.result

    def read(self, stream: IO[bytes]) -> None:
        """On a thread, so that a slow `on_progress` never holds up the run's writing."""
        is_result = stream is self.process.stdout
        with stream:
            for line in stream:
                self.lines.put((is_result, line))
        self.lines.put((is_result, b""))

    def relay(self) -> None:
        """Until it has ended. What it started may hold its stderr open for longer."""
        silent_ticks = 0
        while self.open_streams and silent_ticks * TICK < 1:
            try:
                self.take(*self.lines.get(timeout=TICK))
            except queue.Empty:
                silent_ticks += self.process.poll() is not None
            if self.lines.empty():
                self.report_progress()
                if self.curve:
                    self.curve.offer()
        self.process.wait()
        self.report_progress()
        if self.curve:
            self.curve.show()

    def take(self, is_result: bool, line: bytes) -> None:
        if not line:
            self.open_streams -= 1
        elif not is_result:
            text = line.decode(errors="replace")
            # Only a refusal of its arguments comes this way, before it has heard of this Python.
            if not self.last_words.startswith(("error: invalid value", "error: unexpected arg")):
                self.last_words = COLOUR.sub("", text).strip() or self.last_words
            self.screen.say(text)
        elif "bar" in (message := json.loads(line)):
            self.screen.draw(*message["bar"])
        elif "began" not in message:
            self.result = message
        else:
            self.folder = Path(message["began"]["dir"])
            if self.screen.is_notebook and not self.greeting["quiet"]:
                self.curve = LiveCurve(self.folder)
            if self.on_progress:
                self.following = _native.Events(self.folder / "log.yaml"), message["began"]["step"]

    def report_progress(self) -> None:
        if self.following and self.on_progress:
            events, first = self.following
            for line in json.loads(events.take("progress")):
                if line["step"] > first:
                    self.screen.hide()
                    if (answer := self.on_progress(line)) is False or answer is np.False_:
                        self.stop()
                        return

    def stop(self) -> None:
        self.on_progress, self.was_stopped = None, True
        self.process.terminate()

    def wait_for_save(self) -> None:
        """Ctrl+C again ends it at once. Every file of a run is whole at every instant."""
        asked_at = time.monotonic()
        while True:
            try:
                self.stop()
                self.relay()
                return
            except KeyboardInterrupt:
                if time.monotonic() > asked_at + ECHO:
                    self.process.kill()
                    self.process.wait()
                    raise


def run_command(
    words: Sequence[str],
    operands: Sequence[AnyPath],
    environments: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """What the command prints with `--json`."""
    result = Child(words, operands, environments).run()
    if "error" in result:
        raise Error(result["error"])
    return result
