"""Hindsight: what an episode's steps would have earned, had their goal been what it has reached now.

Each step relabels a few of the steps so far, so nothing waits for the episode's end, and a replay
of the episode gives the same again. src/replay/hindsight.rs keeps the results.
"""

from __future__ import annotations

import contextlib
import copy
import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .arguments import gymnasium_names, parameters
from .entries import ACHIEVED, DESIRED, Observed
from .hooks import layers
from .metrics import SUCCESS, look_up
from .problems import Problem, user_traceback
from .spaces import entry
from .values import Array, as_array, as_number

# These are as in src/env/goals.rs. A row has how many steps back, the reward and the end of each
# relabelled step, and then whether the latest step has reached its real goal.
RELABELLED = 8
WIDTH = 3 * RELABELLED + 1
NO_STEP = -1
# `REACHED` is for an environment that does not say whether reaching a goal ends an episode.
GOES_ON, ENDS, REACHED = range(3)

MOST_STEPS_BACK = 1000
# Its multiples spread evenly over the fractions, so each step picks others than the last did.
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# Of the rewards' size. Less is rounding.
TOLERANCE = 1e-3

TURN_OFF = "set replay.her=false to learn without hindsight"
OTHER_REWARD = (
    "`step` gave a reward of {:g} where `compute_reward` gives {:g}, so hindsight replay takes the "
    f"difference to be the same under any goal; if it is not, put it into `compute_reward`, or {TURN_OFF}"
)
# An episode may begin at its goal and stay there, but not so many in a row.
BLIND_EPISODES = 10
BLIND = (
    f"for {BLIND_EPISODES} episodes `compute_reward` has given the same for the real goal as for one "
    "that is achieved exactly, so hindsight replay can learn nothing; have it use its "
    "`desired_goal` argument, and not a goal from `self` or `info`"
)


class Step(NamedTuple):
    achieved: Any
    info: Any
    # The part of its reward that `compute_reward` does not give.
    other_reward: float = 0.0
    # What `compute_reward` gives if the goal is just what was achieved.
    best_reward: float = 0.0
    # Whether it ended the episode for another reason than its goal.
    ends_anyway: bool = False

    def relabelled(self, reward: float, ends: float | None) -> tuple[float, int]:
        """Its reward and its end under a goal, from what the environment's functions say of that."""
        is_reached = ends is None and reward == self.best_reward
        end = ENDS if self.ends_anyway or ends else REACHED if is_reached else GOES_ON
        return reward + self.other_reward, end


class GoalFunction:
    """`compute_reward` or `compute_terminated`. It gets batches, unless it cannot take them."""

    def __init__(self, name: str, function: Callable[..., Any], convert: Any = np.asarray) -> None:
        """`convert` gives a batch the type of array that the function wants."""
        self.name, self.function, self.convert = name, function, convert
        self.takes_batches = True
        self.arguments = 2 if len(parameters(function)) == 2 else 3

    def __call__(self, achieved: list[Any], desired: list[Any], infos: list[Any]) -> list[float]:
        if self.takes_batches and (results := self.of_batch(achieved, desired, infos)):
            return results
        self.takes_batches = False
        return [self.of_one(*arguments) for arguments in zip(achieved, desired, infos)]

    def of_batch(self, achieved: list[Any], desired: list[Any], infos: list[Any]) -> list[float]:
        """Empty if it gives no number for each."""
        count = padded = len(infos)
        try:
            # A result for each number of a goal must not pass for a result for each goal.
            while padded in np.shape(achieved[0]):
                padded += 1
            goals = (np.array(part + part[: padded - count]) for part in (achieved, desired))
            arguments = [*map(self.convert, goals), np.array(infos + infos[: padded - count])]
            results = as_array(without_effects(self.function, *arguments[: self.arguments]))
        except Exception:  # noqa: BLE001 - whatever else is wrong shows again with one goal
            return []
        if results is None or results.size != padded:
            return []
        return list(results.ravel()[:count].astype(float).tolist())

    def of_one(self, *arguments: Any) -> float:
        try:
            result = without_effects(self.function, *arguments[: self.arguments])
        except Exception as error:
            problem = f"`{self.name}` failed on a goal from hindsight\n{user_traceback(error)}"
            raise Problem(problem, TURN_OFF, "replay.her") from error
        if (number := as_number(result)) is None:
            problem = f"`{self.name}` returned {result!r:.80} for one goal"
            raise Problem(problem, f"return one number, or {TURN_OFF}", "replay.her")
        return number


def without_effects(method: Callable[..., Any], *arguments: Any) -> Any:
    """One that keeps a last distance, say, must not keep it from a goal that was never set."""
    attributes = getattr(getattr(method, "__self__", None), "__dict__", {})
    before = dict(attributes)
    try:
        return method(*arguments)
    finally:
        attributes.update(before)


class Rules(NamedTuple):
    """What an environment says of any goal."""

    reward: GoalFunction
    terminated: GoalFunction | None = None
    # The `reward` methods of the wrappers around the function, from the innermost out.
    wrappers: tuple[Callable[[float], Any], ...] = ()

    def within(self, around: list[Any], convert: Any, row: int = 0) -> Rules:
        """Inside these layers, which go from the outermost in. `row` is its place in a batch."""

        def of_batch(layer: Any) -> Callable[[float], Any]:
            count = layer.num_envs
            return lambda one: without_effects(layer.rewards, convert(np.full(count, one)))[row]

        wrappers = list(self.wrappers)
        for layer in around[::-1]:
            if "RewardWrapper" in gymnasium_names(layer):
                wrappers.append(layer.reward)
            elif "VectorRewardWrapper" in gymnasium_names(layer):
                wrappers.append(of_batch(layer))
        return self._replace(wrappers=tuple(wrappers))

    def rewards(self, achieved: list[Any], desired: list[Any], infos: list[Any]) -> list[float]:
        rewards = self.reward(achieved, desired, infos)
        for wrapper in self.wrappers:
            rewards = [float(without_effects(wrapper, reward)) for reward in rewards]
        if not all(map(math.isfinite, rewards)):
            problem = "`compute_reward` gave a NaN or an infinity for a goal from hindsight"
            hint = f"see that it works for a goal that is reached exactly, or {TURN_OFF}"
            raise Problem(problem, hint, "replay.her")
        return rewards


def rules_of(env: Any, convert: Any = np.asarray) -> Rules | None:
    """Each function is that of the outermost layer that has one."""

    def find(name: str) -> tuple[GoalFunction | None, list[Any]]:
        """Also gives the layers around its owner."""
        found = layers(env)
        for depth, layer in enumerate(found):
            if callable(method := getattr(layer, name, None)):
                owner = getattr(method, "__self__", layer)
                depth = next((at for at, one in enumerate(found) if one is owner), depth)
                return GoalFunction(name, method, convert), found[:depth]
        return None, []

    reward, around = find("compute_reward")
    if reward is None:
        return None
    return Rules(reward, find("compute_terminated")[0]).within(around, convert)


def wants_hindsight(
    setting: str | bool, observed: Observed, rules: list[Rules], warnings: dict[str, str]
) -> bool:
    """`setting` is that of `replay.her`."""
    achieved, desired = map(observed.layout_of, (ACHIEVED, DESIRED))
    if not (achieved and desired):
        lack = f"the observation is no Dict with `{ACHIEVED}` and `{DESIRED}`"
    elif not rules:
        lack = "the environment has no `compute_reward(achieved_goal, desired_goal, info)`"
    elif achieved != desired:
        lack = f"`{ACHIEVED}` and `{DESIRED}` differ in shape, so one cannot stand for the other"
    else:
        return bool(setting)
    if setting is True:
        raise Problem(f"`replay.her` is true, but {lack}", key="replay.her")
    # Many an environment without goals has a `compute_reward` of its own.
    takes_goals = rules and DESIRED in parameters(rules[0].reward.function)
    if achieved or desired or takes_goals:
        warnings["no hindsight"] = (
            f"hindsight replay is off, since {lack}; mend that, or {TURN_OFF}"
        )
    return False


class Hindsight:
    """One environment's episode. It writes into `out`, which is its row of the shared memory."""

    def __init__(self, rules: Rules, out: Array, warnings: dict[str, str]) -> None:
        self.rules, self.out, self.warnings = rules, out, warnings
        self.steps: deque[Step] = deque(maxlen=MOST_STEPS_BACK)
        self.length, self.desired, self.has_warned = 0, None, False
        # How many episodes have passed, until the goal first makes a difference to a reward.
        self.blind_episodes: int | None = 0

    def begin(self, observation: Any) -> None:
        if self.blind_episodes is not None and self.length > 1:
            self.blind_episodes += 1
            if self.blind_episodes == BLIND_EPISODES:
                self.warnings["blind reward"] = BLIND
        self.steps.clear()
        self.length, self.desired = 0, None
        with contextlib.suppress(Problem):
            self.desired = goal(observation, DESIRED)

    def relabel_nothing(self) -> None:
        self.out[:-1], self.out[-1] = NO_STEP, False

    def add(self, observation: Any, reward: float, terminated: bool, info: Any) -> None:
        """After a step, and before any reset."""
        try:
            achieved, desired = goal(observation, ACHIEVED), goal(observation, DESIRED)
        except Problem:
            # The last observation of a terminated episode may be anything. Another is refused elsewhere.
            return self.relabel_nothing()
        info = dict(info) if isinstance(info, Mapping) else {}
        steps, self.length = self.steps, self.length + 1
        steps.append(Step(achieved, info))
        offset, stride = self.length * GOLDEN_RATIO % 1, len(steps) / RELABELLED
        backs = [int((offset + index) * stride) for index in range(RELABELLED)]
        picked = [steps[-1 - back] for back in backs] + [steps[-1]] * 3
        earlier = desired if self.desired is None else self.desired
        goals = [achieved] * (RELABELLED + 1) + [earlier, desired]
        arguments = [step.achieved for step in picked], goals, [step.info for step in picked]
        *rewards, best, before, after = self.rules.rewards(*arguments)
        ends = self.terminated(*arguments)

        # If the step has changed the goal, the reward may be for the old one or for the new.
        own = before if abs(reward - before) <= abs(reward - after) else after
        size = max(abs(reward), abs(own), abs(best), *map(abs, rewards))
        other_reward = reward - own if abs(reward - own) > TOLERANCE * size else 0.0
        if other_reward and not self.has_warned:
            # Adding zero takes the sign off -0.
            self.warnings["other reward"] = OTHER_REWARD.format(reward + 0.0, own + 0.0)
            self.has_warned = True
        if not before == best == after:
            self.blind_episodes = None
        is_reached = not ends and own == best
        by_goal = any(ends[-2:]) if ends else is_reached or as_number(look_up(info, SUCCESS))
        steps[-1] = Step(achieved, info, other_reward, best, terminated and not by_goal)

        row: list[float] = []
        for index, (back, new_reward) in enumerate(zip(backs, rewards)):
            row += back, *steps[-1 - back].relabelled(new_reward, ends[index] if ends else None)
        self.out[:], self.desired = [*row, is_reached], desired

    def terminated(self, achieved: list[Any], desired: list[Any], infos: list[Any]) -> list[float]:
        """Empty if the environment does not say."""
        try:
            return self.rules.terminated(achieved, desired, infos) if self.rules.terminated else []
        except Problem as problem:
            # As Gymnasium-Robotics' `GoalEnv` leaves it.
            if not isinstance(problem.__cause__, NotImplementedError):
                raise
        self.rules = self.rules._replace(terminated=None)
        return []

    def state(self) -> list[Any]:
        return [list(map(list, self.steps)), self.length, self.desired]

    def restore(self, steps: list[Any], length: int, desired: Any) -> None:
        self.steps.clear()
        self.steps.extend(Step(*step) for step in steps)
        self.length, self.desired = length, desired


def goal(observation: Any, key: str) -> Any:
    """A copy, since an environment may write its next observation into the same arrays."""
    value = entry(observation, key, "observation")
    if isinstance(value, (Mapping, tuple)):
        return copy.deepcopy(value)
    array = as_array(value)
    if array is None or array.dtype.kind == "f" and not np.isfinite(array).all():
        raise Problem(f"`observation[{key!r}]` is {value!r:.80}, not an array of finite numbers")
    return array.copy() if array.ndim else array.item()
