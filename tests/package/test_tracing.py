"""The tracer by itself: what it refuses, and how it has observations shown and normalised."""

import inspect

import numpy as np
import pytest
from gymnasium import spaces
from sampled import OBSERVATIONS

from rlkit._bridge.entries import Observed
from rlkit._bridge.problems import Problem

pytestmark = pytest.mark.torch


def trace(forward, *layers, space=OBSERVATIONS["vector"], frames=1, is_normalized=True):
    """`forward` gets the observations, of which each number is 1, and then the layers."""
    import torch

    from rlkit._bridge.tracing.job import MODULE, Job

    class Module(torch.nn.ModuleList):
        def forward(self, observations):
            job.seen = observations
            return forward(observations, *self)

    def make(given):
        job.space = given
        return Module(layers)

    request = {"least_side": 36, "images": None, "layout": None}
    observed, job = Observed(space, spaces.Box(0, 1), request), Job(set())
    job.names, job.targets = {MODULE: "the module"}, {MODULE: make}
    leaves, numbers = [leaf.describe() for leaf in observed.leaves], observed.width
    shown = {"leaves": leaves, "frames": frames, "numbers": numbers, "images": []}
    shown |= {"is_normalized": is_normalized, "pixels": "standardised"}
    request = {"step": "module", "observations": shown, "kwargs": {}, "copies": 1, "trained": []}
    reply, _ = job.answer(request, np.ones((32, frames * numbers), np.float32).tobytes())
    return reply["peers"], job


def test_what_cannot_be_traced_is_refused_by_its_name_and_its_line():
    import torch
    from torch import nn

    class Straight(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.round())

    stray, total = nn.Linear(6, 2), torch.zeros(6)
    cases = [
        (lambda x: torch.fft.fft(x).real, "`_fft_r2c`, which `fft_fft` uses, is not among"),
        (lambda x: x.sort(1)[0], "`sort` is not among"),
        (lambda x: x if x.sum(1)[0] > 0 else -x, "`bool` makes Python's next step depend"),
        (lambda x: torch.tensor(x.numpy()), "`numpy` makes Python's next step depend"),
        (lambda x: x[x > 0].reshape(len(x), -1), "gives a shape that depends on the data"),
        (lambda x: x - x.mean(0), "`mean` mixes the samples"),
        (lambda x: x + x.flip(0), "`add` mixes the samples"),
        (lambda x: x * torch.arange(len(x))[:, None], "`mul` mixes the samples"),
        (lambda x: x + torch.randn_like(x), "`randn_like` draws random numbers"),
        (lambda x: x + total.add_(1), "`add` changes a tensor that outlasts"),
        (lambda x: stray(x), "weights that are not among the module's parameters"),
        (lambda x: Straight.apply(x), "`Straight` has a gradient of its own"),
        (lambda x: x.half(), "is not supported with torch.float16"),
        (lambda x, a: a(x), "in the Dropout `0`: `dropout` draws", nn.Dropout(0.1)),
        (lambda x, a: a(x), "in the BatchNorm1d `0`: `batch_norm` makes", nn.BatchNorm1d(6)),
        (lambda x, a: a(x[:, None])[:, 0], "with dilation", nn.Conv1d(1, 1, 2, dilation=2)),
    ]
    for forward, words, *layers in cases:
        with pytest.raises(Problem) as refusal:
            trace(forward, *layers)
        said, line = str(refusal.value), forward.__code__.co_firstlineno
        assert words in said and f"test_tracing.py:{line}" in said
        assert inspect.getsource(forward).strip() in said
    for forward, words in [
        (lambda x: x[:, None], r"gives the shape \[3, 1, 6\]"),
        (lambda x: (x, x), "gives tuple"),
        (lambda x: x.flip(0), "its result"),
        (lambda x: x @ torch.ones(5, 5), "raised RuntimeError"),
    ]:
        with pytest.raises(Problem, match=words):
            trace(forward)


def groups(peers):
    """Each as its members."""
    return sorted(
        [at for at, its in enumerate(peers) if its == peer] for peer in set(peers) - {None}
    )


def test_what_is_read_alike_is_scaled_alike_and_what_is_tested_is_not_at_all():
    import torch
    from torch import nn

    alone, table = [[at] for at in range(6)], spaces.Box(-9, 9, (3, 2))
    for forward, layer, expected in [
        (lambda x, a: a(x.flatten(1)), nn.Linear(6, 2), alone),
        (lambda x, a: a(x).sum(1), nn.Linear(2, 2), [[0, 2, 4], [1, 3, 5]]),
        (lambda x, a: a(x[:, 0]) + a(x[:, 2]), nn.Linear(2, 2), [[0, 4], [1, 5], [2], [3]]),
        (lambda x, a: a(x[:, 0] - x[:, 1]), nn.Linear(2, 2), [[0, 2], [1, 3], [4], [5]]),
        (lambda x, a: a(x * (x[..., :1] > 0)).sum(1), nn.Linear(2, 2), [[1, 3, 5]]),
        (lambda x, a: a(x).sum(1) * x.abs().sum(2).bool().sum(1, True), nn.Linear(2, 2), []),
        (lambda x, a: a(x[:, 0, 0].long()), nn.Embedding(4, 2), alone[1:]),
        # The module's own arithmetic, and weights that stay, are in the environment's units.
        (lambda x, a: a(x.flatten(1) / 9 - 1), nn.Linear(6, 2), []),
        (lambda x, a: a(x.flatten(1) / 255), nn.Linear(6, 2), []),
        (lambda x, a: a(x[:, 0].log1p()) + x[:, 2].sin(), nn.Linear(2, 2), [[2], [3]]),
        (lambda x, a: a(x[:, 0]) / x[:, 1].sum(1, True) / x[:, 2], nn.Linear(2, 2), alone[:2]),
        (lambda x, a: a(x[:, 0]), nn.Linear(2, 2).requires_grad_(False), alone[2:]),
        # Neither a test of what has been learnt, nor one number at a time, says anything of them.
        (lambda x, a: torch.where(a(x.flatten(1)) > 0, 1.0, x[:, 0]), nn.Linear(6, 2), alone),
        (lambda x, a: a(x.reshape(-1, 6, 1)).flatten(1), nn.Linear(1, 2), alone),
    ]:
        assert groups(trace(forward, layer, space=table)[0]) == expected


def test_a_small_picture_is_shown_as_the_module_expects_it():
    small = OBSERVATIONS["small"]
    for forward, is_normalized, value, is_raw in [
        (lambda x: x.flatten(1), False, 1 / 255, False),
        (lambda x: x.flatten(1), True, 1, False),
        (lambda x: x.flatten(1) / 255, False, 1, False),
        (lambda x: x.flatten(1) / 255, True, 255, False),
        (lambda x: x.flatten(1) * 2 - 1, True, 1 / 255, True),
        (lambda x: x.flatten(1) / 127.5 - 1, True, 1, True),
        (lambda x: x.flatten(1) / 255 - 0.5, True, 1, True),
        (lambda x: x.long().flatten(1), True, 1, True),
        (lambda x: (x * 255).long().flatten(1), True, 1 / 255, True),
    ]:
        peers, job = trace(forward, space=small, frames=2, is_normalized=is_normalized)
        assert job.space == spaces.Box(0, 255, (6, 5, 6), np.uint8)
        assert job.seen.numpy() == pytest.approx(value) and (peers == [None] * 90) == is_raw


def test_frames_are_a_first_axis_and_choices_are_one_hot():
    space = spaces.Dict(a=spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 2, (2,))]))
    peers, job = trace(lambda o: o["a"][1].flatten(1), space=space, frames=4)
    assert [job.space["a"][key] for key in (0, 1)] == [
        spaces.Box(0, 1, (4, 3)),
        spaces.Box(-1, 2, (4, 2)),
    ]
    assert peers == [None, None, None, 3, 4]
