"""Sends MuJoCo's warnings to stderr alone. It would also append them to a file in the user's folder."""

from __future__ import annotations

import sys
from types import ModuleType


def log_to_stderr(mujoco: ModuleType) -> None:
    if hasattr(mujoco, "MjLogConfig"):
        config = mujoco.MjLogConfig.get()
        config.logto_file = False
        config.set()
    elif hasattr(mujoco, "set_mju_user_warning"):
        # Older releases have only this callback, which takes the place of both outputs.
        mujoco.set_mju_user_warning(lambda message: print("WARNING:", message, file=sys.stderr))
