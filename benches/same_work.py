"""Trains one rlkit config in rlkit or in Stable-Baselines3, and says how long that took.

As a script it is the Stable-Baselines3 side: same_work.py CONFIG_JSON dummy|subproc
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any


@dataclass
class Timing:
    steps: int
    # Without, and with, the start of the process and of its environments.
    training_seconds: float
    process_seconds: float
    # The time that a worker spent collecting, on average. Only rlkit reports it.
    collect_seconds: float = 0.0

    @property
    def rate(self) -> float:
        return self.steps / self.training_seconds


def ask(command: list[str]) -> Any:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def time_rlkit(rlkit: str, arguments: list[str]) -> Timing:
    with tempfile.TemporaryDirectory() as runs:
        command = [rlkit, "--json", "--runs-dir", runs]
        start = time.perf_counter()
        run = ask([*command, "train", *arguments])
        seconds = time.perf_counter() - start
        progress = ask([*command, "logs", "show", "latest"])["progress"]
    collecting = sum(line["collect_seconds"] for line in progress)
    return Timing(run["steps"], run["seconds"], seconds, collecting)


def time_sb3(rlkit: str, arguments: list[str], vectorisation: str) -> Timing:
    config = ask([rlkit, "--json", "config", "show", *arguments])
    start = time.perf_counter()
    steps, seconds = ask([sys.executable, __file__, json.dumps(config), vectorisation])
    return Timing(steps, seconds, time.perf_counter() - start)


def train_sb3(config: dict[str, Any], vectorisation: str) -> tuple[int, float]:
    import math

    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

    # For networks this small, a second thread only slows it down.
    torch.set_num_threads(1)
    workers, model, ppo = config["workers"], config["model"], config["ppo"]
    kind: Any = {"dummy": DummyVecEnv, "subproc": SubprocVecEnv}[vectorisation]
    envs = make_vec_env(config["env"]["id"], workers["count"] * workers["envs"], vec_env_cls=kind)
    activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[model["activation"]]
    agent = PPO(
        "MlpPolicy",
        VecNormalize(
            envs,
            norm_obs=config["normalize"]["observations"],
            norm_reward=config["normalize"]["rewards"],
            gamma=ppo["gamma"],
        ),
        learning_rate=lambda left: ppo["lr"] * (left if ppo["schedule"] == "linear" else 1),
        n_steps=workers["rollout"],
        batch_size=ppo["minibatch"],
        n_epochs=ppo["epochs"],
        gamma=ppo["gamma"],
        gae_lambda=ppo["lambda"],
        clip_range=ppo["clip"],
        ent_coef=ppo["entropy"],
        vf_coef=ppo["value_coef"],
        max_grad_norm=ppo["max_grad_norm"] or math.inf,
        policy_kwargs={
            "net_arch": model["hidden"],
            "activation_fn": activation,
            "log_std_init": math.log(model["init_std"]),
        },
        seed=config["seed"],
        device="cpu",
    )
    start = time.perf_counter()
    agent.learn(config["steps"])
    return agent.num_timesteps, time.perf_counter() - start


if __name__ == "__main__":
    print(json.dumps(train_sb3(json.loads(sys.argv[1]), sys.argv[2])))
