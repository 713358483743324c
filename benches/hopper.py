"""Times PPO on Hopper-v5 against Stable-Baselines3, and collection against a bare Python loop.

Run it with a Python that has gymnasium[mujoco] and stable-baselines3. Rates leave out start-up.
"""

import argparse
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import numpy as np
from same_work import time_rlkit, time_sb3

WORKERS = 2
PRESET = ["--config=hopper.yaml", "eval.episodes=0", "log.curve=false"]
SETTINGS = {
    "hopper.yaml": PRESET,
    "Stable-Baselines3's defaults, two environments": [
        *PRESET,
        "workers={count: 2, envs: 1, rollout: 2048, merge: gradients}",
        "model={init_std: 1}",
        "ppo={gamma: 0.99, epochs: 10, minibatch: 64, lr: 3e-4, schedule: constant, value_coef: 0.5}",
    ],
}
# A policy that stays as it starts, so that both sides simulate the same falls and resets.
UNTRAINED = [*PRESET, "ppo.lr=1e-12", "ppo.epochs=1", "model.init_std=0.6"]


def bare_loop(steps: int) -> float:
    env = gymnasium.make("Hopper-v5")
    env.reset(seed=0)
    actions = np.random.default_rng(0).normal(0, 0.6, (steps, 3)).clip(-1, 1).astype(np.float32)
    start = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return steps / (time.perf_counter() - start)


def compare_collection(rlkit: str, steps: int, repeats: int) -> None:
    shares = []
    for _ in range(repeats):
        with ProcessPoolExecutor(WORKERS) as pool:
            bare = statistics.mean(pool.map(bare_loop, [steps // WORKERS] * WORKERS))
        timing = time_rlkit(rlkit, [*UNTRAINED, f"steps={steps}"])
        ours = timing.steps / WORKERS / timing.collect_seconds
        shares.append(ours / bare)
        print(f"  bare loop {bare:,.0f} steps/s, rlkit {ours:,.0f}: {shares[-1]:.0%}")
    print(f"  median: {statistics.median(shares):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--steps", type=int, default=32_768)
    parser.add_argument("--repeats", type=int, default=3, help="of rlkit's runs")
    options = parser.parse_args()
    os.environ["RLKIT_PYTHON"] = sys.executable

    print(f"Collection per core, {WORKERS} cores at once")
    compare_collection(options.rlkit, options.steps, options.repeats)
    for name, settings in SETTINGS.items():
        arguments = [*settings, f"steps={options.steps}"]
        rates = [time_rlkit(options.rlkit, arguments).rate for _ in range(options.repeats)]
        ours = statistics.median(rates)
        print(f"Training with {name}\n  rlkit {ours:,.0f} steps/s")
        for vectorisation in ("dummy", "subproc"):
            theirs = time_sb3(options.rlkit, arguments, vectorisation).rate
            print(f"  Stable-Baselines3, {vectorisation} {theirs:,.0f}: {ours / theirs:.1f}x")


if __name__ == "__main__":
    main()
