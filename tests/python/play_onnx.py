"""Runs an exported policy in onnxruntime.

play_onnx.py score MODEL ENV_ID EPISODES   the mean and deviation of its return in Gymnasium
play_onnx.py compare MODEL DATASET [ENV]   how far its actions are from those in the dataset; with
                                           a MODULE:CLASS, given each entry where the model says
play_onnx.py probe MODEL                   its actions for a fixed batch of made-up inputs
"""

import functools
import importlib
import json
import sys

import gymnasium as gym
import numpy as np
import onnxruntime


class Policy:
    """Keeps the context and the recurrent state, as a user of the model has to."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.context = int(self.metadata["context"])
        self.inputs = {value.name: value.shape[1] for value in self.session.get_inputs()}

    def start(self, observations):
        self.frame_stack = [observations] * self.context
        names = [name for name in ("hidden", "cell") if name in self.inputs]
        self.state = {n: np.zeros((len(observations), self.inputs[n]), np.float32) for n in names}

    def act(self, observations, **more):
        self.frame_stack = [*self.frame_stack[1:], observations]
        rows = np.concatenate([frame.reshape(len(frame), -1) for frame in self.frame_stack], axis=1)
        feed = {"observation": rows.astype(np.float32), **self.state, **more}
        actions, *state = self.session.run(None, feed)
        self.state = dict(zip(self.state, state))
        return actions


def score(model, env_id, episodes):
    policy, env, returns = Policy(model), gym.make(env_id), []
    for seed in range(int(episodes)):
        (observation, _), total, over = env.reset(seed=seed), 0.0, False
        policy.start(observation[None])
        while not over:
            (action,) = policy.act(observation[None])
            assert env.action_space.contains(action)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, over = total + reward, terminated or truncated
        returns.append(total)
    return {"mean": np.mean(returns), "std": np.std(returns)}


def by_entries(rows, entries, env):
    """Takes flattened observations apart, and lays these of their entries out again."""
    module, name = env.split(":")
    space = getattr(importlib.import_module(module), name)().observation_space
    laid = np.full((len(rows), sum(entry["size"] for entry in entries)), np.nan)
    for row, observation in zip(laid, (gym.spaces.unflatten(space, row) for row in rows)):
        for entry in entries:
            keys = entry["name"].split(".")
            part = (
                functools.reduce(lambda at, key: at[key], keys, x) for x in (space, observation)
            )
            row[entry["start"] :][: entry["size"]] = gym.spaces.flatten(*part)
    return laid


def compare(model, dataset, env=None):
    """Its episodes must be of one length: they are played side by side, as one batch."""
    policy, data = Policy(model), dict(np.load(dataset))
    entries = json.loads(policy.metadata.get("observation_entries", "[]"))
    if env:
        sys.path.append(".")
        data["observations"] = by_entries(data["observations"], entries, env)
    episodes = np.sum(data["terminations"] | data["truncations"])
    seen, done = (
        data[name].reshape(episodes, -1, *data[name].shape[1:]).swapaxes(0, 1)
        for name in ("observations", "actions")
    )
    policy.start(seen[0])
    actions = np.stack([policy.act(observations) for observations in seen])
    assert (actions.shape, actions.dtype) == (done.shape, done.dtype)
    return {
        "error": float(np.abs(actions - done).max()),
        "spread": float(done.std((0, 1)).max()),
        "entries": [entry["name"] for entry in entries],
    }


def probe(model):
    policy, chance = Policy(model), np.random.RandomState(0)
    feed = {name: chance.randn(16, size).astype(np.float32) for name, size in policy.inputs.items()}
    if "action_mask" in feed:
        feed["action_mask"] = feed["action_mask"] >= np.median(feed["action_mask"], 1)[:, None]
    return policy.session.run(["action"], feed)[0].ravel().astype(float).round(6).tolist()


if __name__ == "__main__":
    commands = {"score": score, "compare": compare, "probe": probe}
    print(json.dumps(commands[sys.argv[1]](*sys.argv[2:])))
