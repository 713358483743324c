"""Holds rlkit's MuJoCo tasks against Gymnasium's own, and prints how many episodes each has ended.

Observations, rewards, ends and `info` must be equal to the bit, over several seeded episodes.
"""

import json
import sys
from pathlib import Path
from types import ModuleType

import gymnasium
import numpy as np

bridge = sys.modules["bridge"] = ModuleType("bridge")
bridge.__path__ = [str(Path(__file__).parents[2] / "python/rlkit/_bridge")]

from bridge.mujoco_batch import task_like

COPIES, STEPS, LIMIT = 3, 100, 40
MOVING = {
    "forward_reward_weight": 2.5,
    "ctrl_cost_weight": 0.3,
    "reset_noise_scale": 0.05,
    "exclude_current_positions_from_observation": False,
    "frame_skip": 3,
}
HEALTHY = {**MOVING, "healthy_reward": 3}
HUMANOID = {"include_cinert_in_observation": False, "include_qfrc_actuator_in_observation": False}
# Each task runs on its defaults, and then on each of these.
KWARGS = {
    "Hopper": [
        {**HEALTHY, "healthy_state_range": (-3, 2), "healthy_z_range": (1.1, 2)},
        {"terminate_when_unhealthy": False, "healthy_angle_range": (-0.02, 0.1)},
    ],
    "Walker2d": [{**HEALTHY, "healthy_z_range": (1.15, 1.3), "healthy_angle_range": (-0.3, 0.3)}],
    "HalfCheetah": [MOVING],
    "Swimmer": [MOVING],
    "Ant": [
        {**HEALTHY, "main_body": "aux_1", "contact_force_range": (-3, 5), "contact_cost_weight": 1},
        {"include_cfrc_ext_in_observation": False, "healthy_z_range": (0.55, 0.9)},
        {"xml_file": "humanoid.xml", "healthy_z_range": (1, 2)},
    ],
    "Humanoid": [
        {**HEALTHY, **HUMANOID, "contact_cost_weight": 1e-3, "contact_cost_range": (0.1, 2)},
        {"include_cvel_in_observation": False, "include_cfrc_ext_in_observation": False},
        {"terminate_when_unhealthy": False, "healthy_z_range": (1.2, 2)},
    ],
    "HumanoidStandup": [{**HUMANOID, "impact_cost_range": (0, 0.1), "ctrl_cost_weight": 1}],
    "InvertedPendulum": [{"reset_noise_scale": 0.1, "frame_skip": 1}],
    "InvertedDoublePendulum": [{"healthy_reward": 3, "reset_noise_scale": 0.01}],
    "Reacher": [{"reward_dist_weight": 2, "reward_control_weight": 0.3}],
    "Pusher": [{"reward_near_weight": 2, "reward_dist_weight": 0.2, "reward_control_weight": 3}],
}


def terminations(name, kwargs):
    envs = [gymnasium.make(f"{name}-v5", **kwargs) for _ in range(COPIES + 1)]
    model = envs.pop()
    task, seeds = task_like(model)(model, COPIES), iter(range(1000))
    model.action_space.seed(0)

    def begin(index):
        seed = next(seeds)
        np.testing.assert_array_equal(task.begin(index, seed), envs[index].reset(seed=seed)[0])

    ended = 0
    for step in range(STEPS):
        for index in range(COPIES if step % LIMIT == 0 else 0):
            begin(index)
        actions = np.stack([model.action_space.sample() for _ in envs])
        rewards, ends = task.step(actions)
        ours = {"observation": task.observe(), "reward": rewards, "end": ends, **task.info()}
        for index, env in enumerate(envs):
            observation, reward, terminated, _, info = env.step(actions[index])
            theirs = {"observation": observation, "reward": reward, "end": terminated, **info}
            assert theirs.keys() == ours.keys(), (name, theirs.keys() ^ ours.keys())
            for key, value in theirs.items():
                assert np.array_equal(ours[key][index], value), (name, kwargs, step, key)
        for index in np.flatnonzero(ends):
            ended += 1
            begin(index)
    return ended


counts = {name: [terminations(name, one) for one in [{}, *more]] for name, more in KWARGS.items()}

# A task whose rules are no longer those that rlkit knows is left to Gymnasium.
changed = gymnasium.make("Hopper-v5")
changed.unwrapped.control_cost = lambda action: np.abs(action).sum()
assert task_like(changed) is None
print(json.dumps(counts))
