"""Steps copies of a PettingZoo environment. Each has a row for every agent that it can have."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from .copies import Copies
from .problems import Problem, malformed_step
from .streams import Switch
from .suspects import LATE_MASK
from .team import Team
from .values import IDLE, RUNNING, TERMINATED, TRUNCATED, Array, as_reward, outcome_of

BY_AGENT = "return a dict with an entry for each agent, as PettingZoo's parallel API does"


class Agents(Copies):
    """An episode lasts while any agent does. One that has finished, or has yet to join, is absent."""

    kind = "agents"

    def __init__(
        self, teams: list[Team], request: dict[str, Any], memory: int, switch: Switch | None
    ) -> None:
        self.team, self.lengths = teams[0], [0] * len(teams)
        self.places = {agent: place for place, agent in enumerate(self.team.names)}
        super().__init__(teams, request, memory, switch)

    def count_agents(self) -> int:
        return len(self.places)

    def offers_mask(self, observation: Any, info: Mapping[str, Any]) -> bool:
        infos = [own for own in info.values() if isinstance(own, Mapping)]
        return self.team.observes_mask or any("action_mask" in own for own in infos)

    def step(self) -> dict[str, str] | None:
        actions, ends = self.action.convert(self.actions), self.arrays["ends"]
        for index in range(len(self.envs)):
            self.progress[0] = index
            if self.switch is not None and self.switch.swaps:
                self.switch.enter(index)
            own = slice(index * self.agents, (index + 1) * self.agents)
            _, ends[index] = self.repeat(index, actions[own])
            if ends[index]:
                if self.metrics:
                    by_key = zip(*(metrics.result() for metrics in self.metrics[own]))
                    self.info[index] = [mean_of_numbers(values) for values in by_key]
                self.begin_episode(index, self.seeds[index])
        return self.take_warnings() if self.warnings else None

    def repeat(self, index: int, actions: Array) -> tuple[float, bool]:
        team, first = self.envs[index], index * self.agents
        result = team.env.step({agent: actions[self.places[agent]] for agent in self.listed(team)})
        if not isinstance(result, (tuple, list)) or len(result) != 5:
            raise malformed_step(result)
        if not all(isinstance(part, Mapping) for part in result[:4]):
            raise Problem(f"`step` returned {result!r:.80}", BY_AGENT)
        observations, rewards, terminations, truncations, infos = result
        self.lengths[index] += 1
        listed, is_late = self.listed(team), self.lengths[index] == team._max_episode_steps
        total, is_over = 0.0, True
        for row, agent in enumerate(team.names, first):
            flags = (None, None, terminations.get(agent), truncations.get(agent), None)
            outcome = outcome_of(flags) or (TERMINATED if agent not in listed else RUNNING)
            outcome = outcome or (TRUNCATED if is_late else RUNNING)
            observation, info = observations.get(agent), (infos or {}).get(agent)
            if self.absent[row]:
                self.rewards[row], self.outcomes[row] = 0.0, IDLE
                goes_on = outcome == RUNNING and observation is not None
            else:
                self.rewards[row] = reward = as_reward(rewards.get(agent, 0.0))
                self.outcomes[row], goes_on, total = outcome, outcome == RUNNING, total + reward
                if self.metrics:
                    self.metrics[row].add(info)
                if not goes_on:
                    self.write_end(row, outcome, team.seen(observation), (observation, info))
            self.write_agent(row, goes_on, observation, info, self.masked)
            is_over &= not goes_on
        return total, is_over

    def listed(self, team: Team) -> dict[Any, None]:
        """In their order. An environment that keeps no such list has them all."""
        listed = dict.fromkeys(getattr(team.env, "agents", team.names))
        if strangers := [agent for agent in listed if agent not in self.places]:
            hint = "list every agent that can ever take part there"
            raise Problem(f"the agent {strangers[0]!r} is not among `possible_agents`", hint)
        return listed

    def write_start(self, index: int, observation: Any, info: Any, with_mask: bool) -> None:
        team, first = self.envs[index], index * self.agents
        listed, self.lengths[index] = self.listed(team), 0
        if not isinstance(observation, Mapping) or listed.keys().isdisjoint(observation):
            raise Problem("`reset` returned no observation for any of its `agents`", BY_AGENT)
        for row, agent in enumerate(team.names, first):
            is_there = agent in listed and agent in observation
            self.write_agent(row, is_there, observation.get(agent), info.get(agent), with_mask)
            if self.metrics:
                self.metrics[row].totals.clear()
        own = slice(first, first + self.agents)
        # So that nothing of the episode before is left, which a replay would lack.
        rows, absent = self.observations[own], self.absent[own]
        rows[absent] = rows[absent.argmin()]

    def write_agent(
        self, row: int, is_there: bool, observation: Any, info: Any, with_mask: bool
    ) -> None:
        self.absent[row] = not is_there
        if not is_there:
            self.masks[row] = True
            return
        try:
            self.write(row, self.team.seen(observation))
            if with_mask:
                self.write_mask(row, (observation, info))
            elif self.expects_no_mask and self.team.mask(observation, info) is not None:
                self.expects_no_mask, self.warnings["late mask"] = False, LATE_MASK
        except Problem as problem:
            agent = self.team.names[row % self.agents]
            raise Problem(f"for the agent {agent!r}, {problem}", problem.hint) from None

    def write_mask(self, row: int, info: Any) -> None:
        """`info` is the agent's observation and its info, either of which may have the mask."""
        mask = self.team.mask(*info)
        self.masks[row] = True if mask is None else self.action.flat_mask(mask)


def mean_of_numbers(values: tuple[float, ...]) -> float:
    numbers = [value for value in values if not math.isnan(value)]
    return sum(numbers) / len(numbers) if numbers else math.nan
