"""Median return of presets over seeds, each by `rlkit eval`.

Example: python3 benches/returns.py pendulum "pendulum workers.count=8 workers.envs=4"
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

CLASSIC = [
    "pendulum",
    "pendulum-context",
    "pendulum-async",
    "cartpole",
    "acrobot",
    "mountaincar",
    "mountaincar-continuous",
]


def score(rlkit: str, episodes: int, setting: str, seed: int) -> float:
    """`setting` starts with a preset, or with `--env=ID`."""
    words = setting.split()
    chosen = words if words[0].startswith("--") else ["--config", *words]
    with tempfile.TemporaryDirectory() as runs:
        environment = {**os.environ, "RLKIT_RUNS_DIR": runs, "RAYON_NUM_THREADS": "1"}
        call = partial(subprocess.run, env=environment, capture_output=True, check=True)
        call([rlkit, "train", *chosen, f"seed={seed}", "eval.episodes=0"])
        played = call([rlkit, "eval", "latest", "--json", f"--episodes={episodes}"])
    return float(json.loads(played.stdout)["return_mean"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=CLASSIC, help="a preset and any KEY=VALUE")
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=1000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for setting in options.settings:
            scores = list(pool.map(partial(score, options.rlkit, options.episodes, setting), seeds))
            each = " ".join(f"{value:.4g}" for value in scores)
            print(f"{statistics.median(scores):8.2f}  ({each})  {setting}", flush=True)


if __name__ == "__main__":
    main()
