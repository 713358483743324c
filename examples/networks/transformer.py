"""A transformer, over the members of a set or over the frames of `env.context`.

rlkit train --config examples/networks/transformer.yaml
rlkit train --env Recall-v0 env.context=16 model.module=examples/networks/transformer.py:OverFrames
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


def encoder(width: int, heads: int, layers: int) -> nn.Module:
    layer = nn.TransformerEncoderLayer(
        width, heads, 2 * width, dropout=0.0, activation="gelu", batch_first=True, norm_first=True
    )
    return nn.TransformerEncoder(layer, layers, nn.LayerNorm(width), enable_nested_tensor=False)


class OverMembers(nn.Module):
    """For a Dict of `members`, with a row for each, and flags that say which are `present`."""

    def __init__(
        self, observation_space: Any, width: int = 32, heads: int = 2, layers: int = 2
    ) -> None:
        super().__init__()
        self.embed = nn.Linear(observation_space["members"].shape[-1], width)
        self.encoder = encoder(width, heads, layers)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        present = observations["present"]
        tokens = self.encoder(
            self.embed(observations["members"]), src_key_padding_mask=present == 0
        )
        return (tokens * present.unsqueeze(-1)).sum(1) / present.sum(1, keepdim=True)


class OverFrames(nn.Module):
    """With `env.context`, an observation has a row for each frame, and the newest is the last."""

    def __init__(
        self, observation_space: Any, width: int = 32, heads: int = 2, layers: int = 2
    ) -> None:
        super().__init__()
        frames, features = observation_space.shape
        self.embed = nn.Linear(features, width)
        self.positions = nn.Parameter(0.1 * torch.randn(frames, width))
        self.encoder = encoder(width, heads, layers)

    def forward(self, observations: Tensor) -> Tensor:
        return self.encoder(self.embed(observations) + self.positions)[:, -1]
