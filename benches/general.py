"""The returns of the defaults and of sb3.yaml on ten tasks, as rows of a table.

It needs `gymnasium[mujoco,box2d]`. Example: python benches/general.py --tasks Pendulum-v1 Hopper-v5
"""

import argparse
import os
import statistics
from concurrent.futures import ThreadPoolExecutor

from returns import score

BARE = "defaults"
# Steps, seeds and episodes.
TASKS = {
    "CartPole-v1": (100_000, 5, 100),
    "Pendulum-v1": (300_000, 5, 100),
    "Acrobot-v1": (300_000, 5, 100),
    "MountainCar-v0": (500_000, 5, 100),
    "MountainCarContinuous-v0": (300_000, 5, 100),
    "InvertedPendulum-v5": (100_000, 5, 20),
    "LunarLander-v3": (1_000_000, 3, 20),
    "Hopper-v5": (1_000_000, 3, 20),
    "Walker2d-v5": (1_000_000, 3, 20),
    "HalfCheetah-v5": (1_000_000, 3, 20),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--presets", nargs="+", default=[BARE, "sb3"], help=f"or `{BARE}`")
    options = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = []
        for task in options.tasks:
            steps, seeds, episodes = TASKS[task]
            presets = ["" if name == BARE else name for name in options.presets]
            settings = [f"{preset} --env={task} steps={steps}" for preset in presets]
            runs = [
                [pool.submit(score, options.rlkit, episodes, own, seed) for seed in range(seeds)]
                for own in settings
            ]
            rows.append((f"| {task} | {steps:,} |", runs))
        for line, runs in rows:
            for preset in runs:
                scores = [run.result() for run in preset]
                each = "; ".join(f"{value:,.0f}" for value in scores)
                line += f" {statistics.median(scores):,.0f} | {each} |"
            print(line, flush=True)


if __name__ == "__main__":
    main()
