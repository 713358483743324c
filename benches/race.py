"""The MuJoCo presets of SAC, each against a twenty-fifth of Stable-Baselines3's time for a million steps.

Run it with a Python that has Stable-Baselines3 and gymnasium[mujoco]: python benches/race.py
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PRESETS = ["hopper-sac", "walker2d-sac", "halfcheetah-sac", "humanoid-sac", "ant-sac"]


def allowance() -> float:
    script = Path(__file__).with_name("sb3_sac.py")
    return float(subprocess.check_output([sys.executable, script])) * 1000 / 25


def train(rlkit: str, preset: str, seed: int) -> tuple[float, float]:
    """The last policy's mean return, and the seconds of training."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        command = [os.path.abspath(rlkit), "train", "--json", f"--config={preset}", f"seed={seed}"]
        environment = {**os.environ, "RLKIT_PYTHON": sys.executable, "RLKIT_RUNS_DIR": "runs"}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    summary = json.loads(done.stdout)
    return summary["evaluation"]["return_mean"], summary["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for preset in options.presets:
        allowed = allowance()
        runs = [train(options.rlkit, preset, seed) for seed in seeds]
        each = ", ".join(f"{score:.0f} in {seconds:.0f} s" for score, seconds in runs)
        middle = statistics.median(score for score, _ in runs)
        print(f"{middle:6.0f}  ({each}; {allowed:.0f} s allowed)  {preset}", flush=True)


if __name__ == "__main__":
    main()
