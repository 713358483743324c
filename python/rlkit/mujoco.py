"""Your own robot, at the speed of MuJoCo's batches. It needs `gymnasium[mujoco]`."""

from ._bridge.robot import RobotEnv

__all__ = ["RobotEnv"]
