"""The types of python/binding."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

_Path: TypeAlias = str | PathLike[str]
_Files: TypeAlias = list[tuple[Path, bytes]]

VERSION: str

class Error(Exception): ...

class Logger:
    id: str
    dir: Path
    def __init__(
        self,
        place: tuple[str, str | None, _Path | None],
        config: str,
        code: str,
        env_vars: Sequence[str],
        tensorboard: bool,
    ) -> None: ...
    def figures(self, name: str, step: int, figures: list[tuple[str, float]]) -> None: ...
    def event(self, name: str, step: int, fields: str) -> None: ...
    def finished(self, step: int) -> None: ...
    def interrupted(self, step: int) -> None: ...
    def failed(self, step: int, error: str) -> None: ...

class Predictor:
    description: str
    def __init__(self, runs: _Path | None, run: _Path, checkpoint: str) -> None: ...
    def seed(self, seed: int) -> None: ...
    def predict(
        self,
        observations: bytes,
        state: tuple[bytes, bytes],
        starts: bytes,
        masks: bytes,
        deterministic: bool,
    ) -> tuple[bytearray, bytearray, bytearray]: ...

class Events:
    def __init__(self, log: _Path) -> None: ...
    def take(self, name: str) -> bytes: ...

def describe_run(runs_dir: _Path | None, run: _Path) -> tuple[Path, str]: ...
def guard_folder(binary: _Path) -> Path: ...
def keep(path: _Path) -> Path | None: ...
def pack_call(
    path: _Path,
    kept: Path | None,
    function: str,
    sources: Sequence[tuple[str, bytes]],
    data: Sequence[tuple[str, bytes]],
) -> None: ...
def unpack(path: _Path) -> tuple[str, _Files, _Files]: ...
