"""Times a sweep of 32 pendulum seeds on two cores against the same runs in turn on one core.

Usage: python3 benches/sweep.py [RLKIT [REPEATS]]    (default: target/release/rlkit 3; needs Linux)
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

SEEDS = 32


def seconds(rlkit: str, commands: list[list[str]], cores: list[int]) -> float:
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), rlkit]
    with tempfile.TemporaryDirectory() as runs:
        start = time.perf_counter()
        for command in commands:
            arguments = [*pinned, *command, "--config=pendulum.yaml", f"--runs-dir={runs}"]
            subprocess.run(arguments, capture_output=True, check=True)
        return time.perf_counter() - start


def main(rlkit: str = "target/release/rlkit", repeats: str = "3") -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("this benchmark needs two cores")
    ratios = []
    for _ in range(int(repeats)):
        in_turn = seconds(rlkit, [["train", f"seed={seed}"] for seed in range(SEEDS)], cores[:1])
        sweep = seconds(rlkit, [["sweep", f"--seeds={SEEDS}"]], cores)
        ratios.append(sweep / in_turn)
        print(f"in turn on one core {in_turn:.2f} s, sweep on two {sweep:.2f} s: {ratios[-1]:.3f}x")
    print(f"median: {statistics.median(ratios):.3f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
