"""What a round costs on Ray beyond what it costs on threads, on a two-node cluster on loopback.

Run it with a Python that has Ray, on Linux: python benches/ray_round.py [RLKIT]
"""

import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 200
# Rounds with next to no work in them, so that what remains is carrying them.
EMPTY = [
    "workers.envs=1",
    "workers.rollout=1",
    "ppo.minibatch=2",
    "ppo.epochs=1",
    "eval.episodes=0",
]


def milliseconds(rlkit: str, *arguments: str) -> float:
    with tempfile.TemporaryDirectory() as runs:
        command = [rlkit, "train", "--json", "--config=pendulum.yaml", f"--runs-dir={runs}"]
        command += [*EMPTY, f"steps={2 * ROUNDS}", *arguments]
        done = subprocess.run(command, capture_output=True, check=True)
    return float(1000 * json.loads(done.stdout)["seconds"] / ROUNDS)


def main(rlkit: str = "target/release/rlkit") -> None:
    sys.path.append(str(Path(__file__).parent.parent / "tests/python"))
    with importlib.import_module("ray_cluster").two_nodes() as (cluster, _):
        for width in (8, 64, 256, 512):
            model = f"model.hidden=[{width}, {width}]"
            threads = milliseconds(rlkit, model)
            ray = milliseconds(rlkit, model, f"--ray={cluster.address}")
            print(
                f"{width}x{width}: {ray:.1f} ms a round on Ray, {threads:.1f} on threads",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
