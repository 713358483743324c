"""What cannot be traced, and where in the user's code that is."""

from __future__ import annotations

import inspect
import linecache
import os
from pathlib import Path
from types import FrameType

import torch

from ..snapshot import STANDARD_LIBRARY, is_installed

Reason = tuple[str, str]

UNKNOWN = ("is not among the operations that rlkit has", "docs/own-network.md lists those")
MIXES = (
    "mixes the samples of a batch, or tells them apart",
    "treat each sample alone: reduce over other axes, and combine no [batch, 1] with a [batch]",
)
BRANCHES = (
    "makes Python's next step depend on the data, which a graph cannot",
    "use torch.where, and leave out assertions on values",
)
RESHAPES = (
    "gives a shape that depends on the data",
    "keep the shape, and use torch.where or masked_fill",
)
DRAWS = (
    "draws random numbers, so a policy would not give an action the same probability twice",
    "leave it out, or set dropout=0; PyTorch's transformer layers have 0.1 unless told otherwise",
)
REMEMBERS = (
    "changes a tensor that outlasts the call",
    "call eval() to fix it, or use `normalize.observations` for moments and `model.lstm` for a memory",
)
BATCH_NORM = (
    "makes a sample's action depend on the rest of its batch",
    "use nn.LayerNorm or nn.GroupNorm; one that is in eval() mode also works",
)
TORCH = Path(torch.__file__).parent


class Refusal(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason[0])
        self.reason = reason


def lacks(what: str) -> Refusal:
    """Of an operation that is known, but not like this."""
    return Refusal((f"is not supported with {what}", UNKNOWN[1]))


def frames() -> list[FrameType]:
    """Innermost first."""
    found, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        found.append(frame)
    return found


def innermost_layer() -> torch.nn.Module | None:
    selves = (frame.f_locals.get("self") for frame in frames())
    return next((found for found in selves if isinstance(found, torch.nn.Module)), None)


def users_line() -> tuple[str, str]:
    """As `FILE:LINE`, and its text. Without any code of the user's, that of another package."""

    def rank(frame: FrameType) -> int:
        path = Path(frame.f_code.co_filename)
        if path.is_relative_to(TORCH) or str(path).startswith(("<rlkit", "<frozen", "<string")):
            return 2
        return 1 if is_installed(path) else 2 * path.is_relative_to(STANDARD_LIBRARY)

    frame = min(frames(), key=rank)
    path = frame.f_code.co_filename
    shown = os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
    return f"{shown}:{frame.f_lineno}", linecache.getline(path, frame.f_lineno).strip()
