"""Hopper-v5's task as a user would write it on `RobotEnv`, for batches.py."""

from pathlib import Path

import gymnasium
import numpy as np

from rlkit.mujoco import RobotEnv


class Hopper(RobotEnv):
    def __init__(self, num_envs: int) -> None:
        model = Path(gymnasium.__file__).parent / "envs/mujoco/assets/hopper.xml"
        super().__init__(num_envs, model, frame_skip=4)
        self.x, self.height, self.pitch = self.sim.qpos.T[:3]
        self.x_before = np.zeros(num_envs)

    def randomize(self, ids: np.ndarray) -> None:
        for part in (self.sim.qpos, self.sim.qvel):
            part[ids] += self.np_random.uniform(-0.005, 0.005, (len(ids), part.shape[1]))

    def control(self, actions: np.ndarray) -> None:
        self.x_before[:] = self.x
        super().control(actions)

    def observe(self) -> np.ndarray:
        return np.concatenate([self.sim.qpos[:, 1:], self.sim.qvel.clip(-10, 10)], 1)

    def reward(self, actions: np.ndarray) -> np.ndarray:
        speed = (self.x - self.x_before) / self.dt
        rewards: np.ndarray = speed + ~self.terminated() - 1e-3 * np.square(actions).sum(1)
        return rewards

    def terminated(self) -> np.ndarray:
        has_fallen: np.ndarray = (self.height <= 0.7) | (np.abs(self.pitch) >= 0.2)
        return has_fallen
