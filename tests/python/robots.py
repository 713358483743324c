"""Tasks on `RobotEnv`, whose numbers are known or can be held against Gymnasium's."""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np

from rlkit.mujoco import RobotEnv


class Puck(RobotEnv):
    """Falls freely for five steps, and is paid its mass in each. It may edit its own model."""

    def __init__(self, num_envs, edits=False, **kwargs):
        super().__init__(num_envs, "models/scene.xml", 2, 5, **kwargs)
        self.edits = edits

    def observe(self):
        return {"place": self.sim.xpos[:, 1], "speed": self.sim.qvel}

    def reward(self, actions):
        if self.edits:
            Path("models/puck.xml").write_text(Path("heavier.xml").read_text())
        return np.full(self.num_envs, self.model.body_mass[1])

    def info(self):
        return {"speed": self.sim.qvel[:, 0]}


class Slip(Puck):
    def __init__(self, num_envs, kind):
        super().__init__(num_envs)
        self.kind = kind

    def randomize(self, ids):
        if self.kind == "model":
            self.model.body_mass[1] = 5

    def observe(self):
        return self.sim.qposs if self.kind == "typo" else self.sim.qpos

    def reward(self, actions):
        return actions.sum()


class Unstable(Puck):
    def control(self, actions):
        self.sim.qvel[self.steps == 2] = 1e20

    def randomise(self, ids):
        raise AssertionError("it is misspelt")


class Restless(RobotEnv):
    """Has every kind of state: its own masses, lagging fields, arrays, a level and random pushes."""

    def __init__(self, num_envs):
        hopper = Path(gymnasium.__file__).parent / "envs/mujoco/assets/hopper.xml"
        super().__init__(num_envs, hopper, 4, 23)
        self.parts = [self.sim.body("leg").xpos, {"knee": (self.sim.joint(4).qvel,)}]
        self.level, self.goal = 0, np.zeros((num_envs, 1))
        self.previous, self.foot = np.zeros((num_envs, 3)), self.sim.body("foot").xpos

    def randomize(self, ids):
        self.level += len(ids)
        self.sim.expand("body_mass")[ids, 1] = self.np_random.uniform(2, 5, len(ids))
        self.sim.set_const(ids)
        self.goal[ids] = self.np_random.normal(size=(len(ids), 1)) + self.level / 100

    def control(self, actions):
        self.sim.ctrl[:] = actions - self.sim.xpos[:, 1, :1] + self.previous
        self.sim.qfrc_applied[:, 0] = self.np_random.normal(size=self.num_envs)
        self.previous = actions / 2

    def observe(self):
        views = [self.foot, self.parts[0], self.parts[1]["knee"][0]]
        return np.hstack([self.sim.qpos, self.sim.cfrc_ext[:, -1], self.goal, *views])

    def reward(self, actions):
        return self.sim.qvel[:, 0] * self.goal[:, 0]

    def terminated(self):
        return abs(self.sim.qpos[:, 2]) > 0.2


class Ant(RobotEnv):
    """Binds its derived fields as late as can be."""

    def observe(self):
        return np.hstack([self.sim.xpos[:, 1], self.sim.cfrc_ext.reshape(self.num_envs, -1)])

    def reward(self, actions):
        return self.sim.subtree_linvel[:, 1, 0]


if __name__ == "__main__":
    theirs = gymnasium.make("Ant-v5", reset_noise_scale=0).unwrapped
    ours, data = Ant(2, theirs.fullpath, 5), theirs.data
    theirs.reset(seed=0), ours.action_space.seed(0)
    assert ours.reset(seed=0)[0][1, :3].tolist() == [0, 0, 0.75]
    touches = 0
    for _ in range(40):
        actions = ours.action_space.sample()
        observations, rewards, *_ = ours.step(actions)
        theirs.step(actions[0])
        mujoco.mj_subtreeVel(theirs.model, data)
        assert np.array_equal(observations[0], np.hstack([data.xpos[1], data.cfrc_ext.ravel()]))
        assert rewards[0] == data.subtree_linvel[1, 0]
        touches += data.cfrc_ext.any()
    assert touches > 5
