"""A small CNN for a board whose channels come last, as MinAtar's do.

pip install minatar
rlkit train --config examples/networks/grid_cnn.yaml
"""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn


class GridCNN(nn.Module):
    def __init__(self, observation_space: Any, filters: int = 16, features: int = 128) -> None:
        super().__init__()
        height, width, channels = observation_space.shape
        self.layers = nn.Sequential(
            nn.Conv2d(channels, filters, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(filters, filters, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(filters * (height - 2) * (width - 2), features),
            nn.ReLU(),
        )

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations.permute(0, 3, 1, 2))
