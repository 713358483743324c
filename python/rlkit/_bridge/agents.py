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
from .values import HELD, IDLE, MASK, RUNNING, TERMINATED, TRUNCATED, as_reward, outcome_of

BY_AGENT = "return a dict with an entry for each agent, as PettingZoo's parallel API does"


class Agents(Copies):
    """An episode lasts while any agent does. One that has left, or has yet to join, is absent.

    An agent may be paid while it is absent. So the step that it left on is held until it is back or
    the episode is over, and has all its rewards until then.
    """

    kind = "agents"

    def __init__(
        self, teams: list[Team], request: dict[str, Any], memory: int, switch: Switch | None
    ) -> None:
        self.team, self.lengths = teams[0], [0] * len(teams)
        self.places = {agent: place for place, agent in enumerate(self.team.names)}
        rows = len(teams) * len(self.places)
        # For each row: the rewards that no step has had yet. For those whose step is held: how that
        # will end, which is RUNNING for an agent that only waits for its turn.
        self.owed = [0.0] * rows
        self.held: dict[int, int] = {}
        super().__init__(teams, request, memory, switch)

    def count_agents(self) -> int:
        return len(self.places)

    def held_places(self, index: int) -> list[int]:
        return [place for place in range(self.agents) if index * self.agents + place in self.held]

    def hold_only(self, index: int, places: list[int]) -> float:
        total = 0.0
        for row in (
            index * self.agents + place for place in self.held_places(index) if place not in places
        ):
            del self.held[row]
            total, self.owed[row] = total + self.owed[row], 0.0
        return total

    def seen(self, observation: Any) -> Any:
        return self.team.seen(observation)

    def offers_mask(self, observation: Any, info: Mapping[str, Any]) -> bool:
        infos = [agent_info for agent_info in info.values() if isinstance(agent_info, Mapping)]
        return self.team.observes_mask or any(MASK in agent_info for agent_info in infos)

    def step(self) -> dict[str, str] | None:
        actions, ends = self.action.convert(self.actions), self.arrays["ends"]
        for index in range(len(self.envs)):
            self.progress[0] = index
            if self.switch is not None and self.switch.swaps:
                self.switch.enter(index)
            agent_rows = slice(index * self.agents, (index + 1) * self.agents)
            _, ends[index] = self.repeat(index, actions[agent_rows])
            if ends[index]:
                if self.metrics:
                    by_key = zip(*(metrics.result() for metrics in self.metrics[agent_rows]))
                    self.info[index] = [mean_of_numbers(values) for values in by_key]
                self.begin_episode(index, self.seeds[index])
        return self.take_warnings() if self.warnings else None

    def repeat(self, index: int, actions: Any) -> tuple[float, bool]:
        team, first = self.envs[index], index * self.agents
        result = team.env.step({agent: actions[self.places[agent]] for agent in self.listed(team)})
        if not isinstance(result, (tuple, list)) or len(result) != 5:
            raise malformed_step(result)
        if not all(isinstance(part, Mapping) for part in result[:4]):
            raise Problem(f"`step` returned {result!r:.80}", BY_AGENT)
        observations, rewards, terminations, truncations, infos = result
        self.lengths[index] += 1
        listed, is_late = self.listed(team), self.lengths[index] == team._max_episode_steps
        flagged = [
            outcome_of((None, None, terminations.get(agent), truncations.get(agent), None))
            for agent in team.names
        ]
        going = [
            not (flag or is_late)
            and agent in listed
            and not (self.absent[row] and observations.get(agent) is None)
            for row, (agent, flag) in enumerate(zip(team.names, flagged), first)
        ]
        seeing = [
            goes and observations.get(name) is not None for name, goes in zip(team.names, going)
        ]
        # One that is listed but sees nothing waits too. If none does, `write_agent` says so.
        going = seeing if any(seeing) else going
        is_over, is_cut = not any(going), is_late or TRUNCATED in flagged
        total = 0.0
        for row, (agent, flag, goes_on) in enumerate(zip(team.names, flagged, going), first):
            observation, info = observations.get(agent), (infos or {}).get(agent)
            self.owed[row] += as_reward(rewards.get(agent, 0.0))
            has_acted = not self.absent[row]
            outcome = RUNNING if has_acted else self.held.pop(row, IDLE)
            if self.metrics and (has_acted or (outcome != IDLE and info)):
                self.metrics[row].add(info)
            if outcome == RUNNING and (flag or is_over):
                is_seen = observation is not None or (has_acted and agent in listed)
                outcome = flag or (TRUNCATED if is_cut and is_seen else TERMINATED)
                if observation is None and not has_acted:
                    self.finals[row], self.final_masks[row] = self.observations[row], True
                else:
                    self.write_end(row, outcome, observation, info)
            if outcome != IDLE and not (goes_on or is_over):
                self.held[row], outcome = outcome, HELD
            self.outcomes[row], self.rewards[row] = outcome, 0.0
            if outcome not in (IDLE, HELD):
                self.rewards[row], self.owed[row] = self.owed[row], 0.0
                total += self.rewards[row]
            self.write_agent(row, goes_on, observation, info, self.masked)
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
            self.owed[row] = 0.0
            self.held.pop(row, None)
            is_there = agent in listed and agent in observation
            self.write_agent(row, is_there, observation.get(agent), info.get(agent), with_mask)
            if self.metrics:
                self.metrics[row].totals.clear()
        agent_rows = slice(first, first + self.agents)
        # So that nothing of the episode before is left, which a replay would lack.
        rows, absent = self.observations[agent_rows], self.absent[agent_rows]
        rows[absent] = rows[absent.argmin()]

    def write_agent(
        self, row: int, is_there: bool, observation: Any, info: Any, with_mask: bool
    ) -> None:
        self.absent[row] = not is_there
        if not is_there:
            if row not in self.held:
                self.masks[row] = True
            return
        try:
            self.write(row, self.seen(observation))
            if self.shown:
                self.shown.keep(row, observation)
            if with_mask:
                self.write_mask(row, observation, info)
            elif self.expects_no_mask and self.team.mask(observation, info) is not None:
                self.expects_no_mask, self.warnings["late mask"] = False, LATE_MASK
        except Problem as problem:
            agent = self.team.names[row % self.agents]
            raise Problem(f"for the agent {agent!r}, {problem}", problem.hint) from None

    def write_mask(self, row: int, observation: Any, info: Any) -> None:
        mask = self.team.mask(observation, info)
        self.masks[row] = True if mask is None else self.action.options(mask)


def mean_of_numbers(values: tuple[float, ...]) -> float:
    numbers = [value for value in values if not math.isnan(value)]
    return sum(numbers) / len(numbers) if numbers else math.nan
