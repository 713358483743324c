"""An MLP of residual blocks, each with a layer norm in front.

rlkit train --config examples/networks/residual_mlp.yaml
"""

from __future__ import annotations

from typing import Any

from gymnasium.spaces import flatdim
from torch import Tensor, nn


class ResidualMLP(nn.Module):
    def __init__(self, observation_space: Any, width: int = 64, blocks: int = 2) -> None:
        super().__init__()
        self.first = nn.Linear(flatdim(observation_space), width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
            )
            for _ in range(blocks)
        )
        self.last = nn.LayerNorm(width)

    def forward(self, observations: Tensor) -> Tensor:
        x = self.first(observations.flatten(1))
        for block in self.blocks:
            x = x + block(x)
        return self.last(x)
