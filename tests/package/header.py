"""Compiles an exported header, and holds it against `predict`."""

import ctypes
import os
import subprocess

import numpy as np

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]
STRICT += ["-Wdouble-promotion"]


def compiled(path, prefix="policy", flags=()):
    """Its functions, as a library."""
    library = os.path.abspath(f"{len(os.listdir())}.so")
    words = [os.environ.get("CC", "cc"), *STRICT, *flags, "-O1", "-shared", "-fPIC"]
    words += [f"-D{prefix.upper()}_API=", "-x", "c", path, "-o", library, "-lm"]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:3000]
    return ctypes.CDLL(library)


def flat(value):
    """As the header takes an observation, and gives an action."""
    if isinstance(value, (dict, tuple)):
        parts = value.values() if isinstance(value, dict) else value
        return np.concatenate([flat(part) for part in parts])
    return np.float32(value).ravel()


class Header:
    def __init__(self, command, run, width, has_state=False):
        self.sizes = command("export", run.id, "--c", "policy.h")
        self.library, self.width = compiled("policy.h"), width
        assert self.library.policy_self_test() == 0
        self.state = [(ctypes.c_char * self.sizes["ram_bytes"])()] * has_state

    def reset(self):
        if self.state:
            self.library.policy_reset(*self.state)

    def act(self, observation, *mask):
        action = np.zeros(self.width, np.float32)
        arrays = [flat(observation), *(np.uint8(each) for each in mask), action]
        self.library.policy_act(*self.state, *(array.ctypes for array in arrays))
        return action
