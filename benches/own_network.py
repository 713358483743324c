"""Times the networks in examples/networks/ against the torch backend, and against Stable-Baselines3.

It needs an rlkit from scripts/build-torch, and a Python that has stable-baselines3. Runs alternate, and
each figure is a median.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from same_work import Timing, time_rlkit, time_sb3

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "networks"
# Steps for each, so that it takes some seconds.
STEPS = {
    "residual_mlp": 60_000,
    "impala": 2_048,
    "grid_cnn": 30_000,
    "deep_sets": 100_000,
    "transformer": 60_000,
}
PLAIN = """
from torch import nn

def Plain(space):
    return nn.Sequential(nn.Linear(space.shape[0], 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())
"""
Side = Callable[[], Timing]


def compare(name: str, sides: dict[str, Side], repeats: int) -> None:
    """The first side's speed as a multiple of each other's, in training and in the whole process."""
    rounds = [[side() for side in sides.values()] for _ in range(repeats)]
    rates = [statistics.median(run.rate for run in runs) for runs in zip(*rounds)]
    wholes = [statistics.median(run.process_seconds for run in runs) for runs in zip(*rounds)]
    print(f"{name}: {rates[0]:,.0f} steps/s, and {wholes[0]:.1f} s in all")
    for other, rate, whole in list(zip(sides, rates, wholes))[1:]:
        ratios = f"{rates[0] / rate:.2f}x its {rate:,.0f} steps/s"
        print(f"  beside {other}: {ratios}; {whole / wholes[0]:.2f}x in all", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*STEPS, "sb3", "built-in"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    options = parser.parse_args()
    os.environ["RLKIT_PYTHON"] = sys.executable

    def ours(*arguments: str) -> Side:
        return partial(time_rlkit, options.rlkit, [*arguments, "eval.episodes=0"])

    def theirs(arguments: list[str], threads: int) -> Timing:
        os.environ["PEER_THREADS"] = str(threads)
        return time_sb3(options.rlkit, arguments, "dummy")

    for name in (name for name in STEPS if name in options.only):
        work = [f"--config={EXAMPLES / name}.yaml", f"steps={STEPS[name]}"]
        compare(name, {"": ours(*work), "torch": ours(*work, "backend=torch")}, options.repeats)
    for width, steps in [(64, 60_000), (256, 15_000)] if "sb3" in options.only else []:
        work = [f"--config={EXAMPLES}/residual_mlp.yaml", "ppo.lr=6e-4", "ppo.epochs=10"]
        work += [f"model.module={EXAMPLES}/residual_mlp.py:ResidualMLP", f"steps={steps}"]
        work.append(f"model.kwargs.width={width}")
        peers = {f"Stable-Baselines3 on {n} thread(s)": partial(theirs, work, n) for n in (1, 2)}
        compare(f"residual_mlp, {width} wide", {"": ours(*work), **peers}, options.repeats)
    if "built-in" in options.only:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "plain.py").write_text(PLAIN)
            work = ["--env=Pendulum-v1", "steps=1e6"]
            module = ours(*work, f"model.module={folder}/plain.py:Plain", "model.hidden=[]")
            compare(
                "the default MLP as a module",
                {"": module, "built-in": ours(*work)},
                options.repeats,
            )


if __name__ == "__main__":
    main()
