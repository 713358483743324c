"""Environments in NumPy, in C and on `RobotEnv` against rlkit's own, and two processes against one.

Run it with a Python that has gymnasium[mujoco]: python benches/batches.py
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

# Few updates, so that the environments set the pace.
LIGHT = ["workers={rollout: 64, merge: weights}", "ppo={epochs: 4, minibatch: 256, lr: 1e-3}"]
CARTPOLE = [*LIGHT, "workers.envs=256", "ppo.minibatch=2048", "steps=2e6"]
COLLECTING = [*CARTPOLE, "model.hidden=[16]", "ppo.epochs=1", "steps=1e7"]
IN_C = Path(__file__).parents[1] / "examples/cartpole.c"
ROBOT = Path(__file__).with_name("robot_hopper.py")
WALKER = ["--env=Walker2d-v5", *LIGHT, "workers.count=1", "workers.envs=32", "steps=32768"]
# Each is a name, the peer's settings, and the settings that are held against those.
PAIRS = [
    (
        "Gymnasium's batch / built in",
        ["--env=CartPole-v1", *CARTPOLE],
        ["--env=gym:CartPole-v1", "env.vector=true", *CARTPOLE],
    ),
    (
        "cartpole.c / built in",
        ["--env=CartPole-v1", *CARTPOLE],
        [f"--env={IN_C}", *CARTPOLE],
    ),
    (
        "cartpole.c / built in, with next to no learning",
        ["--env=CartPole-v1", *COLLECTING],
        [f"--env={IN_C}", *COLLECTING],
    ),
    (
        "RobotEnv / Hopper-v5",
        ["--env=Hopper-v5", "steps=2e5"],
        [f"--env={ROBOT}", "env.vector=true", "steps=2e5"],
    ),
    ("two processes / one", WALKER, [*WALKER, "workers.processes=2"]),
]


def train(rlkit: str, settings: list[str]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        command = [rlkit, "train", "--json", f"--runs-dir={folder}", "eval.episodes=0", *settings]
        environment = {**os.environ, "RLKIT_PYTHON": sys.executable}
        done = subprocess.run(command, env=environment, capture_output=True, check=True)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", default="", help="a part of the names of the pairs to time")
    options = parser.parse_args()
    for name, *both in (pair for pair in PAIRS if options.only in pair[0]):
        runs = [[train(options.rlkit, own) for own in both] for _ in range(options.repeats)]
        rates = [[run["steps"] / run["seconds"] for run in pair] for pair in runs]
        theirs, ours = map(statistics.median, zip(*rates))
        ratios = sorted(second / first for first, second in rates)
        weights = {run["weights_sha256"] for pair in runs for run in pair}
        print(
            f"{name}: {ours:,.0f} / {theirs:,.0f} steps/s; {statistics.median(ratios):.2f}x, from "
            f"{ratios[0]:.2f} to {ratios[-1]:.2f}; {'same' if len(weights) == 1 else 'other'} weights",
            flush=True,
        )


if __name__ == "__main__":
    main()
