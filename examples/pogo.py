"""A robot of one's own: pogo.xml learns to hop at a speed that each episode chooses.

rlkit train --env examples/pogo.py env.vector=true log.info.speed_error=mean steps=1e6
rlkit eval latest --episodes 1 --video pogo.gif
"""

from typing import Any

import numpy as np

from rlkit.mujoco import RobotEnv


class Pogo(RobotEnv):
    def __init__(self, num_envs: int, top_speed: float = 1.5, **kwargs: Any) -> None:
        settings = {"frame_skip": 5, "max_episode_steps": 500, "camera": "side", **kwargs}
        super().__init__(num_envs, "pogo.xml", **settings)
        self.top_speed = top_speed
        self.wanted_speed = np.zeros(num_envs)
        # These are live views, with a number for each copy.
        self.height = self.sim.body("torso").xpos[:, 2]
        self.pitch = self.sim.joint("pitch").qpos[:, 0]
        self.speed = self.sim.joint("x").qvel[:, 0]

    def randomize(self, ids: np.ndarray) -> None:
        self.sim.qpos[ids] += self.np_random.uniform(-0.02, 0.02, (len(ids), self.model.nq))
        self.wanted_speed[ids] = self.np_random.uniform(0, self.top_speed, len(ids))

    def observe(self) -> np.ndarray:
        return np.concatenate([self.sim.qpos[:, 1:], self.sim.qvel, self.wanted_speed[:, None]], 1)

    def reward(self, actions: np.ndarray) -> np.ndarray:
        closeness: np.ndarray = np.exp(-np.abs(self.speed - self.wanted_speed))
        return closeness

    def terminated(self) -> np.ndarray:
        has_fallen: np.ndarray = (self.height < 0.35) | (np.abs(self.pitch) > 1)
        return has_fallen

    def info(self) -> dict[str, np.ndarray]:
        return {"speed_error": np.abs(self.speed - self.wanted_speed)}
