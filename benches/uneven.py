"""Asynchronous against lockstep workers, when one worker's environments are five times slower.

Run it with a Python that has Gymnasium: python benches/uneven.py [RLKIT]
rlkit also imports this file, for the environment.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import gymnasium

STEP_SECONDS = 200e-6


@functools.cache
def slowdown(marker: str) -> int:
    """The first worker to ask is the slow one."""
    try:
        os.mkdir(marker)
    except FileExistsError:
        return 1
    return 5


class Slowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], marker: str) -> None:
        super().__init__(env)
        self.seconds = STEP_SECONDS * slowdown(marker)

    def step(self, action: Any) -> Any:
        until = time.perf_counter() + self.seconds
        result = self.env.step(action)
        while time.perf_counter() < until:
            pass
        return result


def steps_per_second(rlkit: str, sync: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        wrappers = [{f"{os.path.abspath(__file__)}:Slowed": {"marker": f"{folder}/slow"}}]
        command = [rlkit, "train", "--json", "--config=pendulum.yaml", f"--runs-dir={folder}"]
        command += [f"env.wrappers={json.dumps(wrappers)}", f"workers.sync={sync}"]
        command += ["steps=8192", "eval.episodes=0"]
        environment = {**os.environ, "RLKIT_PYTHON": sys.executable}
        done = subprocess.run(command, env=environment, capture_output=True, check=True)
    summary = json.loads(done.stdout)
    return float(summary["steps"] / summary["seconds"])


def main(rlkit: str = "target/release/rlkit") -> None:
    pairs = [[steps_per_second(rlkit, sync) for sync in ("lockstep", "async")] for _ in range(3)]
    lockstep, asynchronous = map(statistics.median, zip(*pairs))
    print(
        f"lockstep {lockstep:,.0f} steps/s, async {asynchronous:,.0f}: {asynchronous / lockstep:.2f}x"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
