"""Trains one rlkit config in rlkit, Stable-Baselines3 or SBX, and says how long that took.

As a script it is the peer's side: same_work.py CONFIG_JSON dummy|subproc stable_baselines3|sbx
"""

import importlib
import json
import math
import os
import runpy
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


def time_sb3(
    rlkit: str, arguments: list[str], vectorisation: str, library: str = "stable_baselines3"
) -> Timing:
    config = ask([rlkit, "--json", "config", "show", *arguments])
    start = time.perf_counter()
    steps, seconds = ask([sys.executable, __file__, json.dumps(config), vectorisation, library])
    return Timing(steps, seconds, time.perf_counter() - start)


def ppo_settings(config: dict[str, Any]) -> dict[str, Any]:
    ppo = config["ppo"]
    if None in (ppo["lr"], ppo["epochs"]):
        sys.exit("set ppo.lr and ppo.epochs, so that both sides do the same")
    return {
        "learning_rate": lambda left: ppo["lr"] * (left if ppo["schedule"] == "linear" else 1),
        "n_steps": config["workers"]["rollout"],
        "batch_size": ppo["minibatch"],
        "n_epochs": ppo["epochs"],
        "gamma": ppo["gamma"],
        "gae_lambda": ppo["lambda"],
        "clip_range": ppo["clip"],
        "ent_coef": ppo["entropy"],
        "vf_coef": ppo["value_coef"],
        "max_grad_norm": ppo["max_grad_norm"] or math.inf,
        "policy_kwargs": {
            "net_arch": config["model"]["hidden"],
            "log_std_init": math.log(config["model"]["init_std"]),
        },
    }


def sac_settings(config: dict[str, Any]) -> dict[str, Any]:
    sac, replay, workers, model = (config[key] for key in ("sac", "replay", "workers", "model"))
    round_steps = workers["count"] * workers["envs"] * workers["rollout"]
    return {
        "learning_rate": sac["lr"],
        "buffer_size": replay["capacity"],
        "learning_starts": replay["warmup"],
        "n_steps": replay["n_step"],
        "batch_size": sac["batch"],
        "tau": sac["tau"],
        "gamma": sac["gamma"],
        "train_freq": workers["rollout"],
        "gradient_steps": round(sac["updates_per_step"] * round_steps),
        "policy_kwargs": {"net_arch": {"pi": model["hidden"], "qf": model["critic"]["hidden"]}},
    }


def extractor_settings(model: dict[str, Any]) -> dict[str, Any]:
    import torch

    def extractor(space: Any) -> Any:
        file, _, name = model["module"].rpartition(":")
        module = runpy.run_path(file)[name](space, **model["kwargs"])
        module.features_dim = module(torch.zeros(1, *space.shape)).shape[1]
        return module

    return {"features_extractor_class": extractor, "share_features_extractor": model["shared"]}


def vec_env_class(vectorisation: str) -> Any:
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    return {"dummy": DummyVecEnv, "subproc": SubprocVecEnv}[vectorisation]


def time_learning(agent: Any, steps: int) -> tuple[int, float]:
    """How many further steps it took, in how many seconds."""
    before, start = agent.num_timesteps, time.perf_counter()
    agent.learn(steps, reset_num_timesteps=False)
    return agent.num_timesteps - before, time.perf_counter() - start


def train_sb3(config: dict[str, Any], vectorisation: str, library: str) -> tuple[int, float]:
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    # For small networks, a second thread only slows it down.
    torch.set_num_threads(int(os.environ.get("PEER_THREADS", "1")))
    workers, algorithm, is_jax = config["workers"], config["algorithm"], library == "sbx"
    settings = {"ppo": ppo_settings, "sac": sac_settings}[algorithm](config)
    activations = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}
    if is_jax:
        activations = vars(importlib.import_module("flax.linen"))
    settings["policy_kwargs"]["activation_fn"] = activations[config["model"]["activation"]]
    if config["model"]["module"]:
        settings["policy_kwargs"] |= extractor_settings(config["model"])
    count = workers["count"] * workers["envs"]
    envs = VecNormalize(
        make_vec_env(config["env"]["id"], count, vec_env_cls=vec_env_class(vectorisation)),
        norm_obs=config["normalize"]["observations"],
        norm_reward=config["normalize"]["rewards"],
        gamma=settings["gamma"],
    )
    make = getattr(importlib.import_module(library), algorithm.upper())
    agent = make("MlpPolicy", envs, seed=config["seed"], device="cpu", **settings)
    if is_jax:
        # It compiles in its first updates, which count as its start.
        agent.learn(settings.get("learning_starts", 0) + 2 * count * workers["rollout"])
    return time_learning(agent, config["steps"])


if __name__ == "__main__":
    print(json.dumps(train_sb3(json.loads(sys.argv[1]), *sys.argv[2:])))
