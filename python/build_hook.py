"""Puts the binary and the native module into the wheel.

maturin builds only one of the two, and setuptools-rust builds them apart. One call of cargo compiles
rlkit once for both. `RLKIT_WHEEL_CARGO_FLAGS` takes the place of `--release`, as for the tests.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MODULE = "_native.abi3.so"
NO_RUST = (
    "error: building rlkit from its source takes Rust 1.95 or newer, and there is no `cargo` on the "
    "PATH\n  install it from https://rustup.rs, or install one of rlkit's wheels"
)


def build(root: str) -> tuple[str, str]:
    """The paths of the binary and of the native module."""
    if not shutil.which("cargo"):
        sys.exit(NO_RUST)
    flags = shlex.split(os.environ.get("RLKIT_WHEEL_CARGO_FLAGS", "--release"))
    command = ["cargo", "build", "--locked", "--workspace", "--lib", "--bins", *flags]
    command.append("--message-format=json-render-diagnostics")
    output = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, check=True).stdout
    built = {
        (*message["target"]["kind"], message["target"]["name"]): message["filenames"][0]
        for message in map(json.loads, output.splitlines())
        if message["reason"] == "compiler-artifact" and not message["profile"]["test"]
    }
    return built["bin", "rlkit"], built["cdylib", "rlkit_python"]


def platform_tag() -> str:
    if sys.platform != "darwin":
        return sysconfig.get_platform().replace("-", "_").replace(".", "_")
    # A universal Python would claim both architectures.
    return f"macosx_11_0_{os.uname().machine}"


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary, module = build(self.root)
        build_data["tag"], build_data["pure_python"] = f"cp310-abi3-{platform_tag()}", False
        build_data["shared_scripts"][binary] = "rlkit"
        if version == "editable":
            place = Path(self.root, "python/rlkit", MODULE)
            place.unlink(missing_ok=True)
            shutil.copy(module, place)
        else:
            build_data["force_include"][module] = f"rlkit/{MODULE}"
