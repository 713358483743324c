"""Times the Python package: `predict` beside Stable-Baselines3's, `progress`, the import, the command.

Usage: python benches/package.py [RLKIT]

It needs rlkit's wheel and stable-baselines3 in this Python. The wheel's command is timed beside RLKIT,
a binary from cargo (default: target/release/rlkit).
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO

import rlkit

ROUNDS = 21
# The package loads its parts at their first use, so this asks for them all.
IMPORT = """
import time, numpy
began = time.perf_counter()
import rlkit
bare = time.perf_counter() - began
from rlkit import *
print(bare, time.perf_counter() - began)
"""


def in_turns(calls: int, *contenders: Callable[[], object]) -> list[float]:
    """The median microseconds of one call of each."""
    rounds = [[timeit.timeit(own, number=calls) for own in contenders] for _ in range(ROUNDS)]
    return [1e6 * statistics.median(own) / calls for own in zip(*rounds)]


def predict(env: str) -> None:
    ours = rlkit.load(rlkit.train(env=env, steps=1, model={"hidden": [64, 64]}, quiet=True))
    theirs = PPO("MlpPolicy", env, device="cpu")
    observation = theirs.observation_space.sample()
    own, peer = in_turns(
        1000,
        lambda: ours.predict(observation),
        lambda: theirs.predict(observation, deterministic=True),
    )
    print(f"predict, {env}: {own:.1f} us; Stable-Baselines3 {peer:.1f} us, {peer / own:.1f}x")


def progress() -> None:
    steps, loss, tensor = itertools.count(), np.float32(0.123), torch.tensor(0.456)
    with rlkit.Logger("benchmark") as log, open("plain.log", "ab", buffering=0) as file:
        own, bare = in_turns(
            1000,
            lambda: log.progress(next(steps), loss=loss, kl=tensor, lr=3e-4),
            lambda: file.write(f"{next(steps)} {loss} {tensor} {3e-4}\n".encode()),
        )
    print(f"progress, three figures: {own:.1f} us, {own / bare:.1f}x an unbuffered line of text")


def start(binary: str) -> None:
    def output(*words: str | Path) -> str:
        return subprocess.check_output(words, text=True, stderr=subprocess.DEVNULL)

    rounds = [output(sys.executable, "-c", IMPORT).split() for _ in range(ROUNDS)]
    bare, whole = (1e3 * statistics.median(map(float, own)) for own in zip(*rounds))
    print(f"import beyond NumPy: {bare:.1f} ms, and {whole:.1f} ms with every part loaded")
    wheels = Path(sys.executable).with_name("rlkit")
    own, cargos = in_turns(
        10, lambda: output(wheels, "--version"), lambda: output(binary, "--version")
    )
    print(f"the wheel's command starts in {own / 1e3:.2f} ms, {own / cargos:.2f}x cargo's binary")
    own, command = in_turns(
        1,
        lambda: rlkit.train("pendulum.yaml", quiet=True),
        lambda: output(wheels, "train", "--config", "pendulum.yaml"),
    )
    print(f"rlkit.train of pendulum.yaml: {own / 1e3:.0f} ms, {own / command:.2f}x the command")


def main() -> None:
    binary = os.path.abspath(sys.argv[1] if len(sys.argv) > 1 else "target/release/rlkit")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        predict("Pendulum-v1")
        predict("CartPole-v1")
        progress()
        start(binary)


if __name__ == "__main__":
    main()
