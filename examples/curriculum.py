"""A curriculum that resumes bit for bit.

rlkit train --config examples/curriculum.yaml
"""

import math
from collections import deque
from typing import Any

import gymnasium as gym
from gymnasium import spaces

CODE = (2, 0, 3, 3, 1, 0, 2, 1, 3, 0, 1, 2)


class Lock(gym.Env[Any, Any]):
    """Type twelve digits, of which a wrong one ends the episode. Only opening the lock pays.

    By chance that happens once in 17 million tries. So at first only the last `level` digits are
    left to type, and the level rises whenever most recent tries have worked.
    """

    observation_space = spaces.Discrete(len(CODE) + 1)
    action_space = spaces.Discrete(4)

    def __init__(self, level: int = 1) -> None:
        self.level = level
        self.recent: deque[bool] = deque(maxlen=10)

    def rlkit_progress(self, step: int, total: int) -> None:
        """However it goes, the run ends on the whole code."""
        self.level = max(self.level, math.ceil(len(CODE) * step / total))

    def rlkit_save(self) -> dict[str, Any]:
        return {"level": self.level, "recent": self.recent}

    def rlkit_restore(self, state: dict[str, Any]) -> None:
        self.level, self.recent = state["level"], state["recent"]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        if sum(self.recent) >= 7 and self.level < len(CODE):
            self.level += 1
            self.recent.clear()
        self.typed = len(CODE) - self.level
        return self.typed, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        is_right = bool(action == CODE[self.typed])
        self.typed += is_right
        is_open = self.typed == len(CODE)
        if has_ended := is_open or not is_right:
            self.recent.append(is_open)
        return self.typed, float(is_open), has_ended, False, {"level": self.level}
