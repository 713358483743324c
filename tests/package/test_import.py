"""`rlkit import`, held to the models that Stable-Baselines3 itself has saved."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from sampled import Sampled

import rlkit

pytestmark = pytest.mark.torch
ENV = f"{Path(__file__).with_name('sampled.py')}:Sampled"
EXTRACTOR = """
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

class Small(BaseFeaturesExtractor):
    def __init__(self, observation_space, features_dim):
        super().__init__(observation_space, features_dim)
        self.cnn = torch.nn.Conv2d(observation_space.shape[0], 4, 2)
        self.linear = torch.nn.Linear(80, features_dim)
        self.calm = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.BatchNorm1d(features_dim))

    def forward(self, observations):
        return self.calm(self.linear(self.cnn(observations).relu().flatten(1)))
"""


def saved(algorithm, sees, does, normalized=None, frames=1, **settings):
    """A model with random weights and statistics, and the arguments that import it."""
    import stable_baselines3
    import torch
    from stable_baselines3.common import vec_env

    envs, words = vec_env.DummyVecEnv([lambda: Sampled(sees, does)]), []
    if normalized is not None:
        envs = vec_env.VecNormalize(envs, clip_obs=1.2, **normalized)
        envs.seed(0), envs.reset(), [envs.step([envs.action_space.sample()]) for _ in range(50)]
        envs.training = False
        envs.save("normalize.pkl")
        words = ["--normalize", "normalize.pkl"]
    envs = vec_env.VecFrameStack(envs, frames) if frames > 1 else envs
    policy = {"picture": "CnnPolicy", "mixed": "MultiInputPolicy"}.get(sees, "MlpPolicy")
    settings |= {} if algorithm in ("PPO", "A2C") else {"buffer_size": 10}
    model = getattr(stable_baselines3, algorithm)(policy, envs, seed=0, **settings)
    for name, tensor in model.policy.named_parameters():
        tensor.data += (0.3 if "action_net" in name else 0.02) * torch.randn(tensor.shape)
    model.save("model.zip")
    kwargs = json.dumps({"sees": sees, "does": does})
    return model, ["import", "model.zip", "--env", ENV, f"env.kwargs={kwargs}", *words]


def assert_acts_alike(model, run, sees, frames=1):
    space, policy = Sampled(sees).observation_space, rlkit.load(run)
    normalizer, state, seen, actions = model.get_vec_normalize_env(), None, [], []
    space.seed(0)
    for _ in range(30):
        raw = space.sample()
        seen.append(normalizer.normalize_obs(raw) if normalizer else raw)
        ours, state = policy.predict(raw, state, deterministic=True)
        if len(seen) >= frames:
            stack = seen[-1] if frames == 1 else np.concatenate(seen[-frames:], -1)
            actions.append(theirs := model.predict(stack, deterministic=True)[0])
            assert ours == pytest.approx(theirs, abs=1e-4)
    assert len(np.unique(actions, axis=0)) > 1


@pytest.mark.parametrize(
    ("algorithm", "sees", "does", "more"),
    [
        ("PPO", "vector", "box", {"normalized": {}, "frames": 3}),
        ("PPO", "picture", "choice", {"frames": 2}),
        ("PPO", "mixed", "choices", {"normalized": {"norm_obs_keys": ["z"]}}),
        ("A2C", "small", "switches", {"policy_kwargs": {"net_arch": {"pi": [7], "vf": []}}}),
        ("SAC", "vector", "box", {"use_sde": True, "policy_kwargs": {"clip_mean": 0.5}}),
        ("TD3", "picture", "box", {}),
        ("DDPG", "vector", "box", {"normalized": {"norm_reward": False}}),
        ("DQN", "vector", "choice", {"normalized": {}}),
    ],
)
def test_an_imported_model_acts_as_it_did(command, algorithm, sees, does, more):
    model, words = saved(algorithm, sees, does, **more)
    frames = more.get("frames", 1)
    if frames > 2:
        assert f"env.context={frames}" in command(*words, code=2)
    assert_acts_alike(model, command(*words, f"env.context={frames}")["id"], sees, frames)


def test_fine_tuning_starts_from_the_critics_in_the_task_s_own_rewards(command):
    import torch

    model, words = saved("SAC", "vector", "box", {}, policy_kwargs={"activation_fn": torch.nn.ELU})
    # After so many observations, those of the fine-tuning do not move the normaliser.
    normalizer = model.get_vec_normalize_env()
    normalizer.obs_rms.count = 1e12
    normalizer.save("normalize.pkl")
    run = rlkit.open_run(command(*words, "--id", "sac")["id"])
    assert_acts_alike(model, run, "vector")
    assert (run.status, run.steps) == ("finished", 0)
    assert "exists" in command(*words, "--id", "sac", code=2)

    tuning = {"replay": {"warmup": 64, "n_step": 1}, "sac": {"lr": 1e-9}, "eval": {"episodes": 0}}
    tuned = rlkit.train(env=ENV, algorithm="sac", init_from=run, steps=1024, **tuning)
    assert_acts_alike(model, tuned, "vector")
    env = Sampled()
    seen = normalizer.normalize_obs(np.stack([env.observation_space.sample() for _ in range(2000)]))
    scale, [*_, last] = float(np.sqrt(normalizer.ret_rms.var)), tuned.progress
    values = scale * torch.cat(model.critic(torch.tensor(seen), 2 * torch.rand(2000, 3) - 1))
    assert last["q_mean"] == pytest.approx(values.mean().item(), abs=0.2 * values.std().item())
    assert last["temperature"] == pytest.approx(scale, rel=1e-4)


def test_an_extractor_of_the_user_s_is_traced_with_its_weights(command, monkeypatch):
    Path("small.py").write_text(EXTRACTOR)
    monkeypatch.syspath_prepend(".")
    extractor = {"features_extractor_class": __import__("small").Small}
    extractor["features_extractor_kwargs"] = {"features_dim": 9}
    model, words = saved("PPO", "small", "box", policy_kwargs=extractor)
    assert "model.module=FILE.py:Small" in command(*words, code=2)
    run = command(*words, "model.module=small.py:Small")
    assert_acts_alike(model, run["id"], "small")
    [checkpoint] = Path(run["dir"], "checkpoints").glob("*.safetensors")
    head = model.policy.value_net.weight.detach().numpy().T
    assert np.array_equal(load_file(checkpoint)["value.head.weight"], head)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_what_does_not_fit_is_refused_and_no_pickle_is_executed(command):
    model, words = saved("PPO", "vector", "box", {}, n_steps=8, batch_size=8)
    model.learn(8)
    model.trap = Trap()
    model.save("model.zip")
    assert "trained under VecNormalize" in command(*words[:-2], code=2)
    saved("PPO", "vector", "box", n_steps=8, batch_size=8)[0].learn(8).save("plain.zip")
    assert "trained without VecNormalize" in command("import", "plain.zip", *words[2:], code=2)
    model.save("model.zip")
    assert "its actions are" in command("import", "model.zip", "--env=Pendulum-v1", code=2)
    Path("normalize.pkl").write_bytes(pickle.dumps(Trap()))
    assert "holds no VecNormalize" in command(*words, code=2)
    assert "no whole ZIP" in command("import", "normalize.pkl", "--env=Pendulum-v1", code=2)
    with zipfile.ZipFile("model.zip") as whole, zipfile.ZipFile("cut.zip", "w") as cut:
        cut.writestr("data", whole.read("data"))
    assert "has no `policy.pth`" in command("import", "cut.zip", "--env=Pendulum-v1", code=2)
    assert not Path("runs").exists()
    command(*words[:-2], "normalize.observations=false")
    assert not Path("sprung").exists()


def test_a_model_that_had_masks_needs_them(command):
    import sb3_contrib

    sb3_contrib.MaskablePPO("MlpPolicy", "CartPole-v1").save("model.zip")
    assert "trained with masks" in command("import", "model.zip", "--env=CartPole-v1", code=2)
