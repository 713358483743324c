"""What a larger buffer and saving it cost, and how Ape-X grows with its actors.

Run it with a Python that has Gymnasium: python benches/replay.py [RLKIT]
rlkit also imports this file, for the slow environment.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import gymnasium

STEP_SECONDS = 2e-3
# Little arithmetic for each step, which is where the buffer shows most.
LIGHT = ["--env=Acrobot-v1", "algorithm=dqn", "model.hidden=64,64", "dqn.updates_per_step=0.004"]
LIGHT += ["workers={count: 1, envs: 64, rollout: 32}", "steps=2e7"]


class Slowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Waits as for a simulator elsewhere, and so needs no core of its own."""

    def step(self, action: Any) -> Any:
        time.sleep(STEP_SECONDS)
        return self.env.step(action)


def measure(rlkit: str, arguments: list[str]) -> tuple[float, float]:
    """Steps per second of the whole process, and its peak megabytes."""
    with tempfile.TemporaryDirectory(dir=".") as runs:
        command = [rlkit, "train", "--json", f"--runs-dir={runs}", *arguments]
        command += ["eval.episodes=0", "log.curve=false"]
        environment = {**os.environ, "RLKIT_PYTHON": sys.executable}
        started = time.perf_counter()
        child = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        if status or not child.stdout:
            raise SystemExit(f"{command} failed")
        return json.load(child.stdout)["steps"] / seconds, usage.ru_maxrss * 1024 / 1e6


def compare(rlkit: str, repeats: int, variants: dict[str, list[str]]) -> None:
    turns = [[measure(rlkit, own) for own in variants.values()] for _ in range(repeats)]
    for index, name in enumerate(variants):
        speed = statistics.median(turn[index][0] for turn in turns)
        ratio = statistics.median(turn[index][0] / turn[0][0] for turn in turns)
        memory = max(turn[index][1] for turn in turns)
        print(f"{speed:10,.0f} steps/s {ratio:5.2f}x {memory:6.0f} MB  {name}", flush=True)


def main(rlkit: str = "target/release/rlkit") -> None:
    for kind in ("false", "true"):
        base = [*LIGHT, f"replay.prioritized={kind}"]
        sizes = {f"{size}, prioritized: {kind}": size for size in ("1e6", "1e7")}
        compare(rlkit, 1, {name: [*base, f"replay.capacity={n}"] for name, n in sizes.items()})
    slow = ["--config=mountaincar-apex", f"env.wrappers=[{os.path.abspath(__file__)}:Slowed]"]
    slow += ["workers={envs: 4, rollout: 16}", "steps=8192", "replay.warmup=512"]
    compare(rlkit, 1, {f"{n} actors": [*slow, f"workers.count={n}"] for n in (1, 2, 4)})


if __name__ == "__main__":
    main(*sys.argv[1:])
