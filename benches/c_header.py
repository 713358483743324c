"""Checks `rlkit export --c` on three compilers and two emulated boards, and times it beside onnxruntime.

It needs rlkit's wheel and onnxruntime in this Python, and gcc, clang, arm-none-eabi-gcc with newlib, and
qemu-system-arm on the PATH.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from from_data import GRID
from package import in_turns
from same_work import ask

import rlkit

SOURCES = Path(__file__).resolve().parent / "header"
STRICT = "-std=c99 -pedantic -Wall -Wextra -Wconversion -Wshadow -Wdouble-promotion -Werror -I."
COMPILERS = ["gcc -O2", "clang -O2", "gcc -O3 -march=native"]
BOARDS = {"mps2-an385": "-mcpu=cortex-m3", "mps2-an386": "-mcpu=cortex-m4 -mfloat-abi=hard"}
POLICIES = {
    "microgrid": [*GRID, "algorithm=bc"],
    "pendulum": ["--config", "pendulum.yaml"],
    "lstm": ["--env", "Pendulum-v1", "model.lstm=64", "steps=2e4"],
    "hopper": ["--env", "Hopper-v5", "algorithm=sac", "model.hidden=256,256", "steps=2e4"],
}
STEPS = 200


def passes_on(board: str) -> bool:
    flags = f"{STRICT} {BOARDS[board]} -O2 -nostartfiles -e start -Wl,--section-start=.vectors=0"
    words = ["arm-none-eabi-gcc", *flags.split(), str(SOURCES / "board.c"), "-lm", "-o", "board"]
    subprocess.run(words, check=True)
    emulator = f"qemu-system-arm -M {board} -display none -semihosting -kernel board"
    return subprocess.run(emulator.split(), check=False, timeout=60).returncode == 0


def measure(name: str, command: list[str]) -> None:
    ask([*command, "train", *POLICIES[name], "--id", name])
    sizes = ask([*command, "export", name, "--c", "policy.h"])
    ask([*command, "export", name, "--onnx", "policy.onnx"])
    ask([*command, "eval", name, "--dataset", "steps.npz"])
    observations = np.load("steps.npz")["observations"][:STEPS]
    policy, state, rows = rlkit.load(name), None, []
    for observation in observations:
        action, state = policy.predict(observation, state)
        rows.append(np.hstack(list(action.values())) if isinstance(action, dict) else action)
    expected = np.array(rows, np.float32)
    boards = [f"{board} {'passes' if passes_on(board) else 'FAILS'}" for board in BOARDS]
    print(f"{name}: {sizes['flash_bytes']:,} B of flash, {sizes['ram_bytes']:,} B of RAM;", *boards)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("policy.onnx", options)
    # With its arrays bound beforehand, a call spends the least time in Python.
    bound = session.io_binding()
    inputs = {each.name: np.zeros((1, each.shape[1]), np.float32) for each in session.get_inputs()}
    for key, array in (inputs | {"observation": observations[:1]}).items():
        bound.bind_cpu_input(key, array)
    for output in session.get_outputs():
        bound.bind_output(output.name)

    def play_onnx() -> None:
        for _ in range(STEPS):
            session.run_with_iobinding(bound)

    def time_with(compiler: str, library: str) -> None:
        flags = f"{compiler} {STRICT} -shared -fPIC {'-DHAS_STATE' if state else ''}"
        subprocess.run([*flags.split(), SOURCES / "timed.c", "-lm", "-o", library], check=True)
        play, actions = ctypes.CDLL(library).play, np.zeros_like(expected)
        arguments = observations.ctypes, actions.ctypes, ctypes.c_long(STEPS)
        own, peer = (time / STEPS for time in in_turns(5, lambda: play(*arguments), play_onnx))
        error = np.abs(actions - expected).max() / np.abs(expected).max()
        times = f"{own:.2f} us, {peer / own:.1f}x as fast as onnxruntime's {peer:.2f}"
        print(f"  {compiler}: {times}; off by {error:.1e} of the largest action", flush=True)

    for index, compiler in enumerate(COMPILERS):
        time_with(compiler, os.path.abspath(f"{name}-{index}.so"))


def main() -> None:
    binary = os.path.abspath(sys.argv[1] if len(sys.argv) > 1 else "target/release/rlkit")
    os.environ.update(RLKIT_PYTHON=sys.executable, RLKIT_RUNS_DIR="runs")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in POLICIES:
            measure(name, [binary, "--json"])


if __name__ == "__main__":
    main()
