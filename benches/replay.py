"""What a larger buffer and saving it cost, and how Ape-X grows with its actors.

Run it with a Python that has Gymnasium: python benches/replay.py [RLKIT]
rlkit also imports this file, for its environments.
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
import numpy as np

STEP_SECONDS = 2e-3
# Little arithmetic for each step, which is where the buffer shows most.
LIGHT = ["--env=Acrobot-v1", "algorithm=dqn", "model.hidden=64,64", "dqn.updates_per_step=0.004"]
LIGHT += ["workers={count: 1, envs: 64, rollout: 32}", "steps=1.2e7"]
# As many bytes as 84x84 frames have. In one row they need no CNN, which would hide the buffer's cost.
FRAMES = [f"--env={os.path.abspath(__file__)}:Frames", "algorithm=dqn", "env.context=4"]
FRAMES += ["model.hidden=16", "normalize.observations=false", "dqn.updates_per_step=0.004"]


class Slowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Waits as for a simulator elsewhere, and so needs no core of its own."""

    def step(self, action: Any) -> Any:
        time.sleep(STEP_SECONDS)
        return self.env.step(action)


class Frames(gymnasium.Env[Any, Any]):
    observation_space = gymnasium.spaces.Box(0, 255, (84 * 84,), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.steps = 0
        return np.zeros(84 * 84, np.uint8), {}

    def step(self, action: Any) -> Any:
        self.steps += 1
        return np.full(84 * 84, self.steps % 256, np.uint8), 1.0, self.steps == 1000, False, {}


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
    def saving(name: str, arguments: list[str]) -> dict[str, list[str]]:
        return {
            f"{name}, save: {it}": [*arguments, f"replay.save={it}"] for it in ("false", "true")
        }

    compare(rlkit, 21, saving("pendulum-sac", ["--config=pendulum-sac"]))
    small, large = (saving(size, [*LIGHT, f"replay.capacity={size}"]) for size in ("1e6", "1e7"))
    compare(rlkit, 7, small | large)
    compare(rlkit, 3, saving("frames", FRAMES))
    slow = ["--config=mountaincar-apex", f"env.wrappers=[{os.path.abspath(__file__)}:Slowed]"]
    slow += ["workers={envs: 4, rollout: 16}", "steps=8192", "replay.warmup=512"]
    compare(rlkit, 1, {f"{n} actors": [*slow, f"workers.count={n}"] for n in (1, 2, 4)})


if __name__ == "__main__":
    main(*sys.argv[1:])
