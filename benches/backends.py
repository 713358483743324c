"""Times the torch backend against Stable-Baselines3, and against the native one by layer width.

It needs an rlkit from scripts/build-torch, and a Python that has stable-baselines3.
"""

import argparse
import statistics
from pathlib import Path

from same_work import time_rlkit, time_sb3

WORKLOAD = f"--config={Path(__file__).parent / 'peers' / 'pendulum-bench.yaml'}"
# Steps for each width: fewer for wider layers, so that each takes seconds.
WIDTHS = {64: 163_840, 128: 163_840, 256: 81_920, 512: 32_768, 1024: 16_384}
# Batches large enough for the arithmetic, and not the calls, to count.
BATCHED = ["workers.envs=32", "workers.rollout=64", "ppo.minibatch=1024"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--device", default="cpu", help="for torch, such as cuda:0")
    parser.add_argument("--repeats", type=int, default=3, help="of rlkit's runs")
    parser.add_argument("--no-sb3", action="store_true", help="print only the table by width")
    options = parser.parse_args()
    torch = ["backend=torch", f"devices=[{options.device}]"]
    repeats = range(options.repeats)

    if not options.no_sb3:
        runs = [time_rlkit(options.rlkit, [WORKLOAD, *torch]) for _ in repeats]
        theirs = time_sb3(options.rlkit, [WORKLOAD], "dummy")
        print(f"pendulum-bench.yaml  torch on {options.device}  Stable-Baselines3 on cpu")
        for name, field in (("whole process", "process_seconds"), ("training", "training_seconds")):
            ours = statistics.median(getattr(run, field) for run in runs)
            peer = getattr(theirs, field)
            print(f"{name:<19}{ours:>12.2f} s{peer:>24.2f} s{peer / ours:>8.1f}x")

    print(f"\n| width | native, steps/s | torch on {options.device}, steps/s | native / torch |")
    print("| ---: | ---: | ---: | ---: |")
    for width, steps in WIDTHS.items():
        work = [WORKLOAD, *BATCHED, f"steps={steps}", f"model.hidden=[{width}, {width}]"]
        native, other = (
            statistics.median(time_rlkit(options.rlkit, work + backend).rate for _ in repeats)
            for backend in (["backend=native"], torch)
        )
        print(f"| {width} | {native:,.0f} | {other:,.0f} | {native / other:.2f} |", flush=True)


if __name__ == "__main__":
    main()
