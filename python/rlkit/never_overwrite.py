"""From this import on, a file's content is kept as a version before Python destroys it.

It is the guard of `rlkit files guard`, and also covers the Pythons that this one starts.
"""

import os
import sys
from types import ModuleType

from ._binary import find_binary
from ._native import guard_folder


def _switch_on() -> None:
    folder = guard_folder(find_binary())
    guard = sys.modules["rlkit_guard"] = ModuleType("rlkit_guard")
    guard.__file__ = str(path := folder / "sitecustomize.py")
    exec(compile(path.read_bytes(), path, "exec"), vars(guard))  # noqa: S102
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), inherited]))


if type(os.open).__name__ != "GuardedOpen":
    _switch_on()
