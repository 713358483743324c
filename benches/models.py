"""Times the native backend beside the torch backend on a CNN, an LSTM and wide layers, and bf16
beside f32.

It needs an rlkit from scripts/build-torch and, for Pong, ale-py and opencv-python-headless.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from backends import BATCHED, WORKLOAD
from same_work import time_rlkit

QUIET = ["eval.episodes=0", "log.curve=false"]
WIDTH = 1024
WIDE = [WORKLOAD, *BATCHED, "steps=49152", f"model.hidden=[{WIDTH}, {WIDTH}]"]
WORK = {
    "catch": ["--config=catch", *QUIET],
    "recall": ["--config=recall", *QUIET],
    "pong": ["--config=pong", "steps=8192", *QUIET],
    "wide": WIDE,
}
# Two trunks, each run once for a step and then, in two epochs, forward and twice backward.
WIDE_FLOPS_A_STEP = 2 * (1 + 2 * 3) * 2 * WIDTH**2


def compare(rlkit: str, name: str, sides: list[list[str]], repeats: int) -> float:
    """Prints a row of interleaved runs, and gives the first side's steps per second."""
    pairs = [[time_rlkit(rlkit, side).rate for side in sides] for _ in range(repeats)]
    ours, theirs = (statistics.median(rates) for rates in zip(*pairs))
    ratios = sorted(first / second for first, second in pairs)
    spread = f"{statistics.median(ratios):.2f}x | {ratios[0]:.2f} to {ratios[-1]:.2f}"
    print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {spread} |", flush=True)
    return float(ours)


def ceiling() -> float:
    """One core's GFLOP/s on nothing but multiply-adds."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "ceiling"), Path(__file__).parent / "peers/fma_ceiling.c"
        subprocess.run(["cc", "-O2", "-march=native", source, "-o", program], check=True)
        return float(subprocess.check_output([program]))


def has_bf16(rlkit: str) -> bool:
    with tempfile.TemporaryDirectory() as runs:
        command = [rlkit, "--runs-dir", runs, "train", WORKLOAD, "steps=1", "model.precision=bf16"]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return "computes in f32" not in said and not os.environ.get("RLKIT_BF16")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=[*WORK, "bf16"], default=[*WORK, "bf16"])
    options = parser.parse_args()

    print("| run | steps/s | its peer's | ratio | range |\n| --- | ---: | ---: | ---: | --- |")
    rates = {}
    for name in filter(WORK.__contains__, options.only):
        sides = [[*WORK[name], f"backend={backend}"] for backend in ("native", "torch")]
        rates[name] = compare(options.rlkit, f"{name}, beside torch", sides, options.repeats)
    if "bf16" in options.only and has_bf16(options.rlkit):
        sides = [[*WIDE, "model.precision=bf16"], WIDE]
        compare(options.rlkit, "wide in bf16, beside f32", sides, options.repeats)
    elif "bf16" in options.only:
        print("\nbf16 is not timed: this CPU has no AVX-512 BF16")
    if "wide" in rates:
        reached, most = rates["wide"] * WIDE_FLOPS_A_STEP / 2e9, ceiling()
        print(f"\nwide: {reached:.0f} GFLOP/s a core, {reached / most:.0%} of {most:.0f}")


if __name__ == "__main__":
    main()
