"""The rules of Gymnasium's v5 MuJoCo tasks, for many copies at once.

Each does Gymnasium's arithmetic in Gymnasium's order and types, and so gives the same bits. The
model, the settings and each episode's start come from one real environment.
"""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, ClassVar

import mujoco
import numpy as np

from .arguments import parameters
from .simulations import COMPUTED_APART, Simulations
from .values import Array

WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
Terms = dict[str, Array]


def squares(values: Array) -> Array:
    """Their sum for each copy."""
    total: Array = np.add.reduce(np.square(values), 1)
    return total


def lengths(vectors: Array) -> Array:
    length: Array = np.sqrt([vector.dot(vector) for vector in vectors])
    return length


def rows(field: Array) -> Array:
    """A live view with all of each copy's numbers in a row."""
    return field.reshape(len(field), -1)


def limited(values: Array, least: float, most: float) -> Array:
    """`np.clip` takes longer to choose how than to do it."""
    result: Array = np.minimum(np.maximum(values, least), most)
    return result


class Task:
    # The derived fields that it reads.
    fields: ClassVar[tuple[str, ...]] = ()

    def __init__(self, env: Any, count: int) -> None:
        self.env = env.unwrapped
        defaults = {name: one.default for name, one in parameters(type(self.env)).items()}
        self.given = SimpleNamespace(**defaults | env.spec.kwargs)
        is_persistent = not COMPUTED_APART.keys().isdisjoint(self.fields)
        self.sim = sim = Simulations(self.env.model, count, is_persistent)
        self.qpos, self.qvel = sim.qpos, sim.qvel
        # Both of those, which follow the time in a state.
        self.motion: Array = sim.state[:, 1 : 1 + sim.model.nq + sim.model.nv]
        for name in self.fields:
            sim.bind(name)
        self.dt, self.never = float(self.env.dt), np.zeros(count, bool)
        # The parts of the last step's reward, by their names in `info`. Costs are above zero here.
        self.gains: Terms = {}
        self.costs: Terms = {}
        self.set_up()

    def set_up(self) -> None:
        """Makes the views that each step needs."""

    def begin(self, index: int, seed: int) -> Array:
        """Gives the new episode's first observation."""
        observation: Array = self.env.reset(seed=seed)[0]
        mujoco.mj_getState(self.env.model, self.env.data, self.sim.state[index], WHOLE_STATE)
        return observation

    def take_over(self, index: int, single: Any) -> None:
        """Goes on with the episode that a task of one copy has played."""
        self.sim.state[index] = single.sim.state[0]

    def step(self, actions: Array) -> tuple[Array, Array]:
        """Gives the rewards, and which copies have terminated."""
        self.sim.ctrl[:] = actions
        self.sim.advance(self.env.frame_skip)
        return self.score(actions)

    def score(self, actions: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def observe(self) -> Array:
        raise NotImplementedError

    def info(self) -> Terms:
        return self.gains | {name: -cost for name, cost in self.costs.items()}


class Locomotion(Task):
    """Is paid for its speed along x, and pays for its controls."""

    # How many of its positions only say where it is.
    placing: ClassVar[int] = 1

    def set_up(self) -> None:
        self.skipped = self.placing * self.given.exclude_current_positions_from_observation
        self.place = self.locate(self.sim).copy()

    def locate(self, data: Any) -> Array:
        """Where it is, along x or in the plane. `data` is of one simulation, or of all."""
        place: Array = data.qpos[..., : self.placing]
        return place

    def begin(self, index: int, seed: int) -> Array:
        observation = super().begin(index, seed)
        self.place[index] = self.locate(self.env.data)
        return observation

    def take_over(self, index: int, single: Any) -> None:
        super().take_over(index, single)
        self.place[index] = single.place[0]

    def move(self, controls: Array) -> tuple[Array, Array]:
        """Gives the reward for the step's speed, and the cost of its controls."""
        before, self.place = self.place, self.locate(self.sim).copy()
        self.velocity = (self.place - before) / self.dt
        forward = self.given.forward_reward_weight * self.velocity[:, 0]
        control = self.given.ctrl_cost_weight * squares(controls)
        self.gains["reward_forward"], self.costs["reward_ctrl"] = forward, control
        return forward, control

    def score(self, actions: Array) -> tuple[Array, Array]:
        forward, control = self.move(actions)
        return forward - control, self.never

    def observe(self) -> Array:
        return self.motion[:, self.skipped :]

    def info(self) -> Terms:
        info = super().info() | {"x_position": self.qpos[:, 0], "x_velocity": self.velocity[:, 0]}
        if self.placing == 2:
            info["y_position"], info["y_velocity"] = self.qpos[:, 1], self.velocity[:, 1]
            info["distance_from_origin"] = lengths(self.qpos[:, :2])
        return info


class HalfCheetah(Locomotion):
    pass


class Swimmer(Locomotion):
    placing = 2


class Upright(Locomotion):
    """Is also paid for being healthy, which is to keep some of its `motion` within open bounds."""

    def set_up(self) -> None:
        super().set_up()
        first, bounds = self.healthy_bounds()
        self.watched = self.motion[:, first : first + len(bounds)]
        # Arrays of the same shape compare faster than broadcast ones.
        self.low, self.high = (np.tile(side, (len(self.qpos), 1)) for side in np.array(bounds).T)
        self.all_healthy = np.full(len(self.qpos), float(self.given.healthy_reward))

    def healthy_bounds(self) -> tuple[int, list[Any]]:
        """The first number that has any, and those of each from there on."""
        raise NotImplementedError

    def health(self) -> tuple[Array, Array]:
        """Gives the reward for it, and which copies have terminated."""
        inside = (self.low < self.watched) & (self.watched < self.high)
        survival, terminated = self.all_healthy, self.never
        if np.count_nonzero(inside) < inside.size:
            is_healthy = np.logical_and.reduce(inside, 1)
            survival = is_healthy * survival
            terminated = ~is_healthy if self.given.terminate_when_unhealthy else terminated
        self.gains["reward_survive"] = survival
        return survival, terminated


class Walker2d(Upright):
    def set_up(self) -> None:
        super().set_up()
        limit = np.concatenate([np.full_like(self.qpos, np.inf), np.full_like(self.qvel, 10)], 1)
        self.seen, self.most = self.motion[:, self.skipped :], limit[:, self.skipped :].copy()
        self.least = -self.most

    def healthy_bounds(self) -> tuple[int, list[Any]]:
        return 1, [self.given.healthy_z_range, self.given.healthy_angle_range]

    def score(self, actions: Array) -> tuple[Array, Array]:
        (forward, control), (survival, terminated) = self.move(actions), self.health()
        return forward + survival - control, terminated

    def observe(self) -> Array:
        observation: Array = np.minimum(np.maximum(self.seen, self.least), self.most)
        return observation

    def info(self) -> Terms:
        return super().info() | {"z_distance_from_origin": self.qpos[:, 1] - self.env.init_qpos[1]}


class Hopper(Walker2d):
    def healthy_bounds(self) -> tuple[int, list[Any]]:
        state, angle = self.given.healthy_state_range, self.given.healthy_angle_range
        both = max(state[0], angle[0]), min(state[1], angle[1])
        return 1, [self.given.healthy_z_range, both, *[state] * (self.motion.shape[1] - 3)]


class Ant(Upright):
    fields = ("xpos", "cfrc_ext")
    placing = 2

    def set_up(self) -> None:
        self.body = self.env.model.body(self.given.main_body).id
        super().set_up()

    def locate(self, data: Any) -> Array:
        place: Array = data.xpos[..., self.body, :2]
        return place

    def healthy_bounds(self) -> tuple[int, list[Any]]:
        """All must be finite, and the height may be on its bounds."""
        (least, most), bounds = (
            self.given.healthy_z_range,
            [(-np.inf, np.inf)] * self.motion.shape[1],
        )
        bounds[2] = math.nextafter(least, -np.inf), math.nextafter(most, np.inf)
        return 0, bounds

    def score(self, actions: Array) -> tuple[Array, Array]:
        (forward, control), (survival, terminated) = self.move(actions), self.health()
        self.forces = limited(rows(self.sim.cfrc_ext), *self.given.contact_force_range)
        contact = self.costs["reward_contact"] = self.given.contact_cost_weight * squares(
            self.forces
        )
        return forward + survival - (control + contact), terminated

    def observe(self) -> Array:
        # The first body is the world.
        forces = [self.forces[:, 6:]] * self.given.include_cfrc_ext_in_observation
        return np.concatenate([super().observe(), *forces], 1)


def humanoid_parts(task: Task) -> list[Array]:
    """Live views of what either humanoid observes. The world's body and the free joint are left out."""
    sim, given = task.sim, vars(task.given)
    optional = {
        "cinert": sim.cinert[:, 1:],
        "cvel": sim.cvel[:, 1:],
        "qfrc_actuator": sim.qfrc_actuator[:, 6:],
        "cfrc_ext": sim.cfrc_ext[:, 1:],
    }
    parts = [
        rows(part) for name, part in optional.items() if given[f"include_{name}_in_observation"]
    ]
    return [task.motion[:, 2 * given["exclude_current_positions_from_observation"] :], *parts]


def tendons(sim: Simulations) -> Terms:
    return {"tendon_length": sim.ten_length, "tendon_velocity": sim.ten_velocity}


class Humanoid(Upright):
    fields = ("xipos", "cfrc_ext", "ten_length", "ten_velocity")
    placing = 2

    def set_up(self) -> None:
        self.masses, self.mass = self.env.model.body_mass, self.env.model.body_mass.sum()
        self.parts = humanoid_parts(self)
        super().set_up()

    def locate(self, data: Any) -> Array:
        place: Array = np.einsum("b,...bj->...j", self.masses, data.xipos)[..., :2] / self.mass
        return place

    def healthy_bounds(self) -> tuple[int, list[Any]]:
        return 2, [self.given.healthy_z_range]

    def score(self, actions: Array) -> tuple[Array, Array]:
        (forward, control), (survival, terminated) = self.move(self.sim.ctrl), self.health()
        contact = self.given.contact_cost_weight * squares(rows(self.sim.cfrc_ext))
        contact = self.costs["reward_contact"] = limited(contact, *self.given.contact_cost_range)
        return forward + survival - (control + contact), terminated

    def observe(self) -> Array:
        return np.concatenate(self.parts, 1)

    def info(self) -> Terms:
        return super().info() | tendons(self.sim)


class HumanoidStandup(Task):
    fields = ("cfrc_ext", "ten_length", "ten_velocity")

    def set_up(self) -> None:
        self.parts = humanoid_parts(self)

    def score(self, actions: Array) -> tuple[Array, Array]:
        height = self.qpos[:, 2] / self.env.model.opt.timestep
        control = self.given.ctrl_cost_weight * squares(self.sim.ctrl)
        impact = self.given.impact_cost_weight * squares(rows(self.sim.cfrc_ext))
        impact = limited(impact, *self.given.impact_cost_range)
        self.gains = {"reward_linup": height}
        self.costs = {"reward_quadctrl": control, "reward_impact": impact}
        return height - control - impact + 1, self.never

    def observe(self) -> Array:
        return np.concatenate(self.parts, 1)

    def info(self) -> Terms:
        x, y, z = self.qpos[:, :3].T
        rise = z - self.env.init_qpos[2]
        place = {"x_position": x, "y_position": y, "z_distance_from_origin": rise}
        return super().info() | place | tendons(self.sim)


class InvertedPendulum(Task):
    def score(self, actions: Array) -> tuple[Array, Array]:
        is_up = np.logical_and.reduce(np.isfinite(self.motion), 1) & (abs(self.qpos[:, 1]) <= 0.2)
        self.gains["reward_survive"] = is_up
        return is_up, ~is_up

    def observe(self) -> Array:
        return self.motion


class InvertedDoublePendulum(Task):
    fields = ("site_xpos", "qfrc_constraint")

    def score(self, actions: Array) -> tuple[Array, Array]:
        x, _, height = self.sim.site_xpos[:, 0].T
        terminated = height <= 1
        survival = self.given.healthy_reward * ~terminated
        # One number is squared by `pow`, which now and then rounds differently from a product.
        aside, below, *spins = np.float_power([x, height - 2, *self.qvel.T[1:3]], 2)
        distance, speed = 0.01 * aside + below, 1e-3 * spins[0] + 5e-3 * spins[1]
        self.gains["reward_survive"] = survival
        self.costs = {"distance_penalty": distance, "velocity_penalty": speed}
        return survival - distance - speed, terminated

    def observe(self) -> Array:
        angles = self.qpos[:, 1:].copy()
        rest = limited(np.concatenate([self.qvel, self.sim.qfrc_constraint[:, :1]], 1), -10, 10)
        return np.concatenate([self.qpos[:, :1], np.sin(angles), np.cos(angles), rest], 1)


class Reacher(Task):
    fields = ("xpos",)

    def set_up(self) -> None:
        self.tip, self.target = (self.sim.body(name).xpos for name in ("fingertip", "target"))

    def score(self, actions: Array) -> tuple[Array, Array]:
        distance = lengths(self.tip - self.target) * self.given.reward_dist_weight
        control = squares(actions) * self.given.reward_control_weight
        self.costs = {"reward_dist": distance, "reward_ctrl": control}
        return -distance - control, self.never

    def observe(self) -> Array:
        angles, offset = self.qpos[:, :2].copy(), (self.tip - self.target)[:, :2]
        parts = [np.cos(angles), np.sin(angles), self.qpos[:, 2:], self.qvel[:, :2], offset]
        return np.concatenate(parts, 1)


class Pusher(Task):
    fields = ("xpos",)

    def set_up(self) -> None:
        self.places = [self.sim.body(name).xpos for name in ("tips_arm", "object", "goal")]

    def score(self, actions: Array) -> tuple[Array, Array]:
        tip, puck, goal = self.places
        near = lengths(puck - tip) * self.given.reward_near_weight
        distance = lengths(puck - goal) * self.given.reward_dist_weight
        control = squares(actions) * self.given.reward_control_weight
        self.costs = {"reward_dist": distance, "reward_ctrl": control, "reward_near": near}
        return -distance - control - near, self.never

    def observe(self) -> Array:
        return np.concatenate([self.qpos[:, :7], self.qvel[:, :7], *self.places], 1)


# By the name of Gymnasium's class.
TASKS: dict[str, type[Task]] = {
    f"{task.__name__}Env": task
    for task in (
        *(Ant, HalfCheetah, Hopper, Humanoid, HumanoidStandup, InvertedDoublePendulum),
        *(InvertedPendulum, Pusher, Reacher, Swimmer, Walker2d),
    )
}
