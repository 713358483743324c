"""Deep Sets (Zaheer et al., 2017): one MLP reads each member of a set, and its results are pooled.

rlkit train --config examples/networks/deep_sets.yaml
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


class DeepSets(nn.Module):
    """For a Dict of `members`, with a row for each, and flags that say which are `present`."""

    def __init__(self, observation_space: Any, width: int = 64) -> None:
        super().__init__()
        features = observation_space["members"].shape[-1]
        self.each = nn.Sequential(
            nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        present = observations["present"].unsqueeze(-1)
        # After a ReLU, a zero adds nothing to a maximum either.
        members = self.each(observations["members"]) * present
        mean = members.sum(1) / present.sum(1).clamp(min=1)
        return torch.cat([mean, members.amax(1)], -1)
