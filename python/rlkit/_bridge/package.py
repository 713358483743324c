"""Serves `rlkit.mujoco` from the binary, so that it needs no package, and is of the same release."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from .pinned import Pinned


class Served(Loader):
    """One module, which `fill` makes."""

    def __init__(self, name: str, fill: Callable[[ModuleType], None]) -> None:
        self.name, self.fill = name, fill

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package="." not in name) if name == self.name else None

    def exec_module(self, module: ModuleType) -> None:
        self.fill(module)


def fill_mujoco(pinned: Pinned, module: Any) -> None:
    def read(path: Path) -> bytes:
        text = pinned.text(path, "")
        return path.read_bytes() if text is None else text.encode()

    module.RobotEnv = importlib.import_module(".robot", __package__).RobotEnv
    module.RobotEnv.read_model_file = staticmethod(read)


def fill_stand_in(module: Any) -> None:
    def refuse(name: str) -> None:
        raise AttributeError(f"`rlkit.{name}` needs the package rlkit-rs in {sys.executable}")

    module.__getattr__ = refuse


def serve_package(pinned: Pinned) -> None:
    sys.meta_path.insert(0, Served("rlkit.mujoco", functools.partial(fill_mujoco, pinned)))
    # Last, so that an installed package is found first.
    sys.meta_path.append(Served("rlkit", fill_stand_in))
