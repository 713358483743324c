"""Runs with `model.module` and `ppo.loss`."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from header import Header, compiled
from safetensors.numpy import load_file
from sampled import Sampled

import rlkit
import yaml

pytestmark = pytest.mark.torch
HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples" / "networks"
SHORT = {"workers": {"envs": 2, "rollout": 8}, "eval": {"episodes": 0}}


def errors_of(run):
    return yaml.safe_load((run.dir / "log.yaml").read_text())["code"]["model"]["errors"]


def checkpoints(run):
    return sorted((run.dir / "checkpoints").glob("*.safetensors"))


def test_every_operation_agrees_with_pytorch_and_is_exported(command):
    env = {"id": Sampled, "kwargs": {"sees": "everything"}}
    model = {"module": f"{HERE / 'zoo.py'}:Zoo", "shared": True, "hidden": []}
    with pytest.raises(rlkit.Error, match="works on the values of pixels"):
        rlkit.train(env=env, model=model | {"kwargs": {"only": ["shifted picture"]}})
    model["cnn"] = {"pixel_std": 255}
    run = rlkit.train(env=env, model=model, ppo={"minibatch": 16, "lr": 0.01}, steps=1, **SHORT)
    assert 0 < max(errors_of(run)["model.module"].values()) < 1e-4

    command("export", run.id, "--onnx", "zoo.onnx")
    world, policy = Sampled("everything"), rlkit.load(run)
    seen = [world.reset(seed=seed)[0] for seed in range(5)]
    flat = np.float32([spaces.flatten(world.observation_space, each) for each in seen])
    [actions] = onnxruntime.InferenceSession("zoo.onnx").run(None, {"observation": flat})
    expected = np.array([policy.predict(each)[0] for each in seen])
    assert actions == pytest.approx(expected, abs=1e-4) and expected.std(0).max() > 0.01
    header = Header(command, run, 3)
    assert np.array([header.act(row) for row in flat]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("example", "more"),
    [
        ("residual_mlp", {}),
        ("impala", {}),
        ("grid_cnn", {"env": {"id": Sampled, "kwargs": {"sees": "board"}}}),
        ("deep_sets", {}),
        ("transformer", {}),
    ],
)
def test_each_example_agrees_with_pytorch_and_resumes_without_its_file(command, example, more):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    config = yaml.safe_load(Path(f"{example}.yaml").read_text()) | more
    config |= {"steps": 96, "ppo": {"minibatch": 16, "epochs": 2}, "checkpoint": {"every": 32}}
    run = rlkit.train(config, **SHORT)
    assert 0 < max(errors_of(run)["model.module"].values()) < 1e-4

    Path(f"{example}.py").unlink()
    command("export", run.id, "--c", "policy.h")
    assert compiled("policy.h").policy_self_test() == 0
    first, *later = checkpoints(run)
    assert len(later) == 2
    for checkpoint in later:
        checkpoint.unlink()
    assert run.resume().summary["weights_sha256"] == run.summary["weights_sha256"]
    name = next(name for name in load_file(first) if ".module." in name)
    assert not np.array_equal(load_file(first)[name], load_file(later[-1])[name])


def test_a_set_is_learnt_in_any_order():
    run = rlkit.train(EXAMPLES / "deep_sets.yaml", steps=4e4)
    # Chance gives 2.5, and the same run without the module about 5.
    assert run.summary["evaluation"]["return_mean"] > 7


def test_a_class_starts_with_its_own_weights_under_the_seed_in_each_of_sac_s_networks():
    import torch

    class Joined(torch.nn.Module):
        def __init__(self, space, width):
            super().__init__()
            self.linear = torch.nn.Linear(spaces.flatdim(space), width)

        def forward(self, observations):
            return self.linear(torch.cat(list(observations.values()), 1)).sin()

    env = {"id": Sampled, "kwargs": {"sees": "privileged"}}
    model = {"module": Joined, "kwargs": {"width": 5}, "hidden": []}
    settings = {"algorithm": "sac", "seed": 7, "normalize": {"observations": False}, **SHORT}
    run = rlkit.train(env=env, model=model, steps=32, replay={"warmup": 64}, **settings)
    torch.manual_seed(7)
    module, space = Joined(Sampled().observation_space, 5), Sampled().action_space
    seen, [checkpoint] = np.float32([1, -2, 3, 0.5, 0, 7]), map(load_file, checkpoints(run))
    features = module({"policy": torch.tensor(seen[None])}).detach().numpy()[0]
    unit = np.tanh(features @ checkpoint["policy.head.weight"])[:3]
    expected = space.low + (space.high - space.low) * (unit + 1) / 2
    assert rlkit.load(run).predict({"policy": seen})[0] == pytest.approx(expected, abs=1e-6)

    # The class is not needed again.
    longer = rlkit.open_run(run.id).resume(steps=256)
    weights = [
        each["policy.module.linear.weight"]
        for each in (checkpoint, load_file(checkpoints(longer)[-1]))
    ]
    assert (
        np.array_equal(weights[0], module.linear.weight.detach().T)
        and (weights[0] != weights[1]).any()
    )


def test_a_loss_that_is_written_out_is_ppo_s_own_and_other_code_is_another_experiment(command):
    Path("own.py").write_text("""
import torch

def loss(batch, output, default):
    taken = torch.distributions.Categorical(logits=output.logits).log_prob(batch.actions)
    ratio = (0.5 * (taken + output.log_prob) - batch.old_log_probs).exp()
    gain = torch.min(ratio * batch.advantages, ratio.clamp(0.8, 1.2) * batch.advantages)
    own = -gain + 0.25 * (output.value - batch.returns) ** 2
    return 0.5 * (own + default) - 0.3 * output.entropy
""")
    words = ["train", "--env=CartPole-v1", "steps=1", "ppo.epochs=2", "eval.episodes=0"]
    traced = [*words, "ppo.loss=own.py:loss", "--id=own"]
    runs = [command(*each)["id"] for each in (traced, [*words, "ppo.entropy=0.3"], words)]
    own, same, other = (load_file(checkpoints(rlkit.open_run(id))[-1]) for id in runs)
    distance = lambda a, b: max(np.abs(a[name] - b[name]).max() for name in a if ".weight" in name)
    assert distance(own, same) < 1e-5 and distance(own, other) > 1e-3
    assert 0 < max(errors_of(rlkit.open_run("own"))["ppo.loss"].values()) < 1e-4

    Path("own.py").write_text(Path("own.py").read_text().replace("0.3", "0.1"))
    assert "the code of the module or the loss has changed" in command(*traced, code=2)
    assert "cannot change `ppo.loss`" in command("train", "--resume=own", "ppo.loss=null", code=2)
    Path("own.py").unlink()
    assert command(*traced)["id"] == "own"


def test_what_tracing_cannot_see_is_caught_by_the_check():
    import torch

    class Hooked(torch.nn.Linear):
        def __init__(self, space):
            super().__init__(3, 4)
            self.bias.register_hook(torch.neg)

    with pytest.raises(
        rlkit.Error, match="its gradient for `bias` differs from PyTorch's by 200.0%"
    ):
        rlkit.train(env="Pendulum-v1", model={"module": Hooked})
    assert not Path("runs").exists()
