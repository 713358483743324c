"""Stable-Baselines3 on Pendulum, for peers.py. Prints one JSON object.

`bench` does the work of pendulum-bench.yaml. `zoo` uses the RL Baselines3 Zoo's settings and stops
at the first evaluation that reaches -200; the time spent evaluating is reported so that it can be
taken off.
"""

from __future__ import annotations

import json
import sys
import time

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

GOAL = -200.0
EPISODES = 100


def evaluate(model: PPO) -> float:
    envs = gymnasium.make_vec("Pendulum-v1", num_envs=EPISODES, vectorization_mode="sync")
    normalizer = model.get_vec_normalize_env()
    observations, total = envs.reset(seed=10_000)[0], 0.0
    for _ in range(200):
        seen = normalizer.normalize_obs(observations) if normalizer else observations
        observations, rewards, *_ = envs.step(model.predict(seen, deterministic=True)[0])
        total += float(np.sum(rewards))
    return total / EPISODES


def make(settings: str, seed: int) -> tuple[PPO, int]:
    """The model, and the steps between two evaluations."""
    envs = make_vec_env("Pendulum-v1", n_envs=4, seed=seed)
    both = {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "seed": seed, "device": "cpu"}
    if settings == "zoo":
        return PPO("MlpPolicy", envs, n_epochs=10, use_sde=True, sde_sample_freq=4, **both), 4096
    model = PPO(
        "MlpPolicy",
        VecNormalize(envs, norm_reward=False),
        n_epochs=2,
        batch_size=256,
        max_grad_norm=float("inf"),
        policy_kwargs={"activation_fn": torch.nn.ReLU, "log_std_init": np.log(2.0)},
        **both,
    )
    return model, 307_200


def main() -> None:
    torch.set_num_threads(1)
    model, stride = make(sys.argv[1], int(sys.argv[2]))
    score, evaluating = -np.inf, 0.0
    while score < GOAL and model.num_timesteps < 307_200:
        model.learn(stride, reset_num_timesteps=False)
        started = time.perf_counter()
        score = evaluate(model)
        evaluating += time.perf_counter() - started
    print(json.dumps({"return": score, "steps": model.num_timesteps, "evaluating": evaluating}))


if __name__ == "__main__":
    main()
