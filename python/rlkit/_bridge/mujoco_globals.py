"""MuJoCo's settings for the whole process, where its defaults do not suit a run."""

from __future__ import annotations

import ctypes
import sys
from types import ModuleType


def log_to_stderr(mujoco: ModuleType) -> None:
    """It would also append its warnings to a file in the user's folder."""
    if hasattr(mujoco, "MjLogConfig"):
        config = mujoco.MjLogConfig.get()
        config.logto_file = False
        config.set()
    elif hasattr(mujoco, "set_mju_user_warning"):
        # Older releases have only this callback, which takes the place of both outputs.
        mujoco.set_mju_user_warning(lambda message: print("WARNING:", message, file=sys.stderr))


def stop_timers() -> None:
    """The Python bindings time each stage of each step for `data.timer`, in up to a fifth of its time.

    Null is the C library's own default, but `set_mjcb_time(None)` no longer gets there.
    """
    callbacks = sys.modules.get("mujoco._callbacks")
    if callbacks and callbacks.get_mjcb_time() is None:
        ctypes.c_void_p.in_dll(ctypes.CDLL(callbacks.__file__), "mjcb_time").value = None
