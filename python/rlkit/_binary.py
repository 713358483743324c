"""Where the `rlkit` command is."""

from __future__ import annotations

import os
import shutil
import sysconfig
from pathlib import Path

from ._native import Error


def find_binary() -> str:
    """`RLKIT_BINARY`, or else the one that came with this package."""
    if chosen := os.environ.get("RLKIT_BINARY"):
        if found := shutil.which(chosen):
            return os.path.abspath(found)
        raise Error(f"RLKIT_BINARY is {chosen!r}, which is no program")
    packages = Path(os.path.abspath(__file__)).parents[1]
    # pip's --target; then any PREFIX/lib/python3.X/site-packages; then whatever else this Python does.
    folders = [
        packages / "bin",
        packages.parent.parent.parent / "bin",
        sysconfig.get_path("scripts"),
    ]
    if found := shutil.which("rlkit", path=os.pathsep.join(map(str, folders))):
        return found
    raise Error(f"the `rlkit` command is not in {folders[1]}\n  install the package again")
