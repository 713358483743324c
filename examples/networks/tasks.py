"""Two puzzles whose observation is a set, in no order and of any size. Each pays 1 for a right answer."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Observation = dict[str, Any]
PUZZLES = 10


class Puzzle(gymnasium.Env[Observation, Any]):
    """Each member has a position and one more number. The answer is the quadrant of one of them."""

    def __init__(self, most: int = 12) -> None:
        members = spaces.Box(-1, 1, (most, 3))
        self.observation_space = spaces.Dict(members=members, present=spaces.MultiBinary(most))
        self.action_space = spaces.Discrete(4)
        self.most, self.answer, self.left = most, 0, 0

    def choose(self, members: Any) -> int:
        raise NotImplementedError

    def deal(self) -> Observation:
        members = self.np_random.uniform(-1, 1, (self.most, 3)).astype(np.float32)
        present = self.np_random.permutation(self.most) < self.np_random.integers(4, self.most + 1)
        x, y, _ = members[present][self.choose(members[present])]
        self.answer = 2 * int(x > 0) + int(y > 0)
        return {"members": members * present[:, None], "present": present.astype(np.int8)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.left = PUZZLES
        return self.deal(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        reward, self.left = float(action == self.answer), self.left - 1
        return self.deal(), reward, self.left == 0, False, {}


class Richest(Puzzle):
    """Where is the member with the largest number?"""

    def choose(self, members: Any) -> int:
        return int(members[:, 2].argmax())


class Loneliest(Puzzle):
    """Where is the member whose number is furthest from any other's? That depends on pairs of them."""

    def __init__(self, most: int = 8) -> None:
        super().__init__(most)

    def choose(self, members: Any) -> int:
        gaps = np.abs(members[:, None, 2] - members[None, :, 2]) + 9 * np.eye(len(members))
        return int(gaps.min(1).argmax())
