"""The residual CNN of IMPALA (Espeholt et al., 2018), for pictures.

rlkit train --config examples/networks/impala.yaml
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn


class Block(nn.Sequential):
    def __init__(self, channels: int) -> None:
        convolutions = [nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2)]
        super().__init__(nn.ReLU(), convolutions[0], nn.ReLU(), convolutions[1])

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Impala(nn.Sequential):
    def __init__(
        self, observation_space: Any, stages: Sequence[int] = (16, 32, 32), features: int = 256
    ) -> None:
        super().__init__()
        channels, height, width = observation_space.shape
        for filters in stages:
            self.append(nn.Conv2d(channels, filters, 3, padding=1))
            self.extend([nn.MaxPool2d(3, stride=2, padding=1), Block(filters), Block(filters)])
            channels, height, width = filters, (height + 1) // 2, (width + 1) // 2
        self.extend([nn.ReLU(), nn.Flatten(), nn.Linear(channels * height * width, features)])
        self.append(nn.ReLU())
