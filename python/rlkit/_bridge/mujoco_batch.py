"""Steps all copies of one of Gymnasium's MuJoCo tasks in one call.

To rlkit they are copies like any others: each episode has its own seed, and a resume replays it. So
a run may go from Gymnasium's loop to this one, or back, without a change in its bits.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import mujoco
import numpy as np

from .columns import BatchMetrics
from .mujoco_tasks import TASKS, Task
from .rows import Rows
from .values import RUNNING, TERMINATED, TRUNCATED, Array

TRIAL_STEPS = 8


def task_like(env: Any) -> type[Task] | None:
    """Ours for this environment, if a few steps show that they agree.

    They may not with another release of Gymnasium or MuJoCo, or with another `xml_file`.
    """
    task = TASKS.get(type(env.unwrapped).__name__)
    if task is None:
        return None
    space, random = env.action_space, np.random.default_rng(0)
    try:
        single = task(env, 1)
        single.begin(0, seed=0)
        for actions in random.uniform(space.low, space.high, (TRIAL_STEPS, 1, *space.shape)):
            observation, reward, terminated, _, info = env.unwrapped.step(actions[0].astype("f"))
            rewards, ends = single.step(actions.astype("f"))
            terms = single.info()
            theirs = np.hstack([observation, reward, terminated, *info.values()])
            ours = np.hstack([single.observe()[0], rewards, ends, *(terms[key][0] for key in info)])
            if not np.allclose(ours, theirs, rtol=1e-6, atol=1e-6):
                return None
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    return task


class MujocoBatch(Rows):
    def __init__(self, env: Any, task: type[Task], request: dict[str, Any], memory: int) -> None:
        super().__init__(env, (env.observation_space, env.action_space), request)
        self.share(request, memory, offers_mask=False)
        self.progress[0] = -1
        self.count = request["count"]
        self.task, self.single = task(env, self.count), task(env, 1)
        self.metrics = BatchMetrics(self.reductions, self.count) if self.reductions else None
        self.limit = env.spec.max_episode_steps or np.inf
        # The steps that the batch has taken, and at which of them each episode's time is up.
        self.now, self.deadlines = 0, [self.limit] * self.count
        self.soonest = self.limit
        self.have_ended: list[int] = []

    def take_over_generators(self, modules: dict[str, ModuleType], is_alone: bool) -> None:
        """It draws only from the generator that each reset seeds."""

    def carry_attributes(self, modules: dict[str, ModuleType]) -> None:
        """Nothing outlasts an episode."""

    def inherit(self, **_: Any) -> None:
        """Nothing outlasts an episode."""

    def describe(self) -> dict[str, Any]:
        description = super().describe()
        description["library"] += f", batched by MuJoCo {mujoco.__version__},"
        return description | {"bookmarks": False}

    def reset(self) -> None:
        for index in range(self.count):
            self.begin_episode(index)
        if self.metrics:
            self.metrics.counts[:] = 0

    def begin_episode(self, index: int) -> None:
        self.observations[index] = self.task.begin(index, self.seeds[index])
        self.deadlines[index] = self.now + self.limit

    def step(self) -> None:
        self.arrays["rewards"][:], terminated = self.task.step(self.actions)
        self.observations[:] = self.task.observe()
        self.now += 1
        if self.metrics:
            self.metrics.add(self.task.info(), ~self.task.never)
        while self.have_ended:
            self.outcomes[self.have_ended.pop()] = RUNNING
        if terminated is not self.task.never:
            for index in terminated.nonzero()[0].tolist():
                self.end(index, TERMINATED)
        if self.now >= self.soonest:
            for index, deadline in enumerate(self.deadlines):
                if self.now >= deadline:
                    self.end(index, TRUNCATED)
            self.soonest = min(self.deadlines)
        if self.metrics and self.have_ended:
            self.info[self.have_ended] = self.metrics.take(np.array(self.have_ended))

    def end(self, index: int, outcome: int) -> None:
        self.outcomes[index], self.finals[index] = outcome, self.observations[index]
        self.have_ended.append(index)
        self.begin_episode(index)

    def replay(self, index: int, seed: int, marks: dict[str, Any], actions: bytes) -> None:
        """As `Replayer.replay`."""
        single, metrics = self.single, BatchMetrics(self.reductions, 1)
        observation, total, has_ended = single.begin(0, seed), 0.0, False
        steps: Array = np.frombuffer(actions, "<f4").reshape(-1, 1, self.action.width)
        for action in steps:
            self.progress[1] += 1
            rewards, terminated = single.step(action)
            observation, total = single.observe()[0], total + float(rewards[0])
            has_ended |= terminated[0]
            if self.metrics:
                metrics.add(single.info(), ~single.never)
        self.task.take_over(index, single)
        self.observations[index], self.rewards[index] = observation, total
        self.arrays["ends"][index] = has_ended
        self.deadlines[index] = self.now + self.limit - len(steps)
        self.soonest = min(self.soonest, self.deadlines[index])
        if self.metrics:
            self.metrics.totals[index], self.metrics.counts[index] = metrics.totals, metrics.counts

    def finish(self, **_: Any) -> list[str]:
        """As `Replayer.finish`."""
        return []

    def draw(self) -> Any:
        env = self.task.env
        self.task.sim.get_data(0, env.data)
        mujoco.mj_forward(env.model, env.data)
        return env.render()
