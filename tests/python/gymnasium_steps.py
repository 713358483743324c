"""Prints, as JSON, the steps of real Gymnasium episodes: state before, action and result."""

import json
import sys

import gymnasium
import numpy as np


def pump(name, observation):
    """A direction that adds energy, so that walls, goals and speed limits are reached."""
    if name.startswith("CartPole"):
        return np.sign(observation @ [0.1, 0.5, 10, 2])
    return np.sign(observation[-1]) or 1.0


def main():
    name, kwargs = sys.argv[1], json.loads(sys.argv[2])
    env = gymnasium.make(name, **kwargs)
    random = np.random.default_rng(0)
    steps = []
    for episode in range(12):
        observation, _ = env.reset(seed=episode)
        elapsed, done = 0, False
        while not done:
            push = pump(name, observation) if episode % 2 else random.uniform(-1, 1)
            if isinstance(env.action_space, gymnasium.spaces.Box):
                action = (1.2 * push * env.action_space.high).astype(np.float32)
            else:
                action = round((push + 1) / 2 * (env.action_space.n - 1))
            state = [float(x) for x in env.unwrapped.state]
            observation, reward, terminated, truncated, _ = env.step(action)
            steps.append(
                {
                    "state": state,
                    "elapsed": elapsed,
                    "action": np.ravel(action).tolist(),
                    "observation": observation.tolist(),
                    "reward": float(reward),
                    "terminated": terminated,
                    "truncated": truncated,
                }
            )
            elapsed, done = elapsed + 1, terminated or truncated
    starts = [env.reset(seed=seed)[0].tolist() for seed in range(2000)]
    json.dump({"steps": steps, "starts": starts}, sys.stdout)


main()
