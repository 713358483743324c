"""Times PPO and SAC on Hopper-v5 against Stable-Baselines3 and SBX, on equal settings.

Run it with a Python that has gymnasium[mujoco], stable-baselines3 and sbx-rl. Rates leave out start-up,
and SBX's compiling.
"""

import argparse
import os
import statistics
import sys

from same_work import time_rlkit, time_sb3

PRESET = ["--config=hopper.yaml", "eval.episodes=0", "log.curve=false", "steps=32768"]
SAC = [
    "--env=Hopper-v5",
    "algorithm=sac",
    "replay.warmup=128",
    # The peers' critics give one number, and their policies learn from both.
    "model.critic.atoms=1",
    "sac.policy_q=min",
    "eval.episodes=0",
    "log.curve=false",
]
SETTINGS = {
    "PPO, hopper.yaml": PRESET,
    "PPO, Stable-Baselines3's defaults, two environments": [
        *PRESET,
        "workers={count: 2, envs: 1, rollout: 2048, merge: gradients}",
        "model={init_std: 1}",
        "ppo={gamma: 0.99, epochs: 10, minibatch: 64, lr: 3e-4, schedule: constant, value_coef: 0.5}",
    ],
    # The peers update their policy at every step, and a short warm-up keeps the start out of it.
    "SAC, rlkit's default sizes": [*SAC, "sac.policy_delay=1", "steps=16384"],
    "SAC, Stable-Baselines3's defaults": [
        *SAC,
        "workers={count: 1, envs: 1, rollout: 1}",
        "model={hidden: [256, 256], critic: {hidden: [256, 256]}}",
        "sac={batch: 256, updates_per_step: 1, policy_delay: 1, tau: 0.005, lr: 3e-4}",
        "replay.n_step=1",
        "steps=2048",
    ],
}
PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="a part of the names of the settings to time")
    options = parser.parse_args()
    os.environ["RLKIT_PYTHON"] = sys.executable
    for name, arguments in (item for item in SETTINGS.items() if options.only in item[0]):
        print(name, flush=True)
        for peer, library in PEERS.items():
            first = {
                kind: time_sb3(options.rlkit, arguments, kind, library).rate
                for kind in ("dummy", "subproc")
            }
            faster = max(first, key=first.__getitem__)
            ours, theirs = [time_rlkit(options.rlkit, arguments).rate], [first[faster]]
            while len(ours) < options.repeats:
                theirs.append(time_sb3(options.rlkit, arguments, faster, library).rate)
                ours.append(time_rlkit(options.rlkit, arguments).rate)
            ratio = statistics.median(mine / other for mine, other in zip(ours, theirs))
            print(
                f"  rlkit {statistics.median(ours):,.0f} steps/s; {peer} ({faster}) "
                f"{statistics.median(theirs):,.0f}: {ratio:.1f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
