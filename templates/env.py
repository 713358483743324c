"""Walk to the goal on a square grid, in as few steps as possible."""

from typing import Any

import gymnasium as gym
import numpy as np

MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class Grid(gym.Env[np.ndarray, np.int64]):
    def __init__(self, size: int = 5) -> None:  # `env.kwargs.size` sets it.
        self.size = size
        self.observation_space = gym.spaces.Box(0, size - 1, (4,), np.float32)
        self.action_space = gym.spaces.Discrete(len(MOVES))  # Or a Box, for continuous actions.

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)  # This seeds self.np_random. Draw all random numbers from that.
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.place, self.goal = np.column_stack(np.divmod(cells, self.size))
        self.steps = 0
        return self.observe(), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.place = np.clip(self.place + MOVES[action], 0, self.size - 1)
        self.steps += 1
        terminated = bool((self.place == self.goal).all())  # The task is over.
        truncated = self.steps == 50  # The time is up.
        info = {"is_success": terminated}  # log.info.is_success=last puts it in the log.
        return self.observe(), -1.0, terminated, truncated, info

    def observe(self) -> np.ndarray:
        return np.concatenate([self.place, self.goal], dtype=np.float32)
