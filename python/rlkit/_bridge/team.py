"""A PettingZoo environment, as one with a single pair of spaces that all its agents share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gymnasium import Env, spaces

from .arguments import package_of
from .problems import Problem
from .values import MASK

TURN_BASED = (
    "name its `parallel_env`; or write one whose `agents` has only those on turn; or return "
    "pettingzoo.utils.turn_based_aec_to_parallel(env) from a function"
)
PADDING = {
    "observation": "pad them, with supersuit.pad_observations_v0 in `env.wrappers` for one",
    "action": "pad them, with supersuit.pad_action_space_v0 in `env.wrappers` for one",
}


def has_agents(env: Any) -> bool:
    """Whether it follows either of PettingZoo's APIs, with or without its base classes."""
    bases = [kind.__name__ for kind in type(env).__mro__ if package_of(kind) == "pettingzoo"]
    if isinstance(getattr(env, "observation_space", None), spaces.Space):
        # Such as a wrapper that has one agent play all the turns of a game.
        return "ParallelEnv" in bases and not isinstance(env, Env)
    return bool(bases) or hasattr(env, "possible_agents")


class Team:
    def __init__(self, env: Any, max_episode_steps: int | None) -> None:
        name = type(getattr(env, "unwrapped", env)).__name__
        if hasattr(env, "agent_iter"):
            raise Problem(
                f"{name} has the turn-based API, but rlkit takes the parallel one", TURN_BASED
            )
        self.env, self._max_episode_steps = env, max_episode_steps
        self.unwrapped, self.metadata = getattr(env, "unwrapped", env), getattr(env, "metadata", {})
        self.names = list(getattr(env, "possible_agents", ()))
        if not self.names:
            hint = "list every agent that can ever take part in `possible_agents`, in __init__"
            raise Problem(f"{name} has no `possible_agents`", hint)
        self.action_space = self.common_space("action")
        self.observation_space = self.whole_space = whole = self.common_space("observation")
        # A mask inside the observation is no part of what the policy sees.
        self.observes_mask = isinstance(whole, spaces.Dict) and MASK in whole.spaces
        self.seen_key = None
        if self.observes_mask and (rest := [item for item in whole.items() if item[0] != MASK]):
            self.observation_space = spaces.Dict(rest)
            if len(rest) == 1:
                self.seen_key, self.observation_space = rest[0]

    def common_space(self, role: str) -> Any:
        getter = getattr(self.env, f"{role}_space", None)
        if isinstance(getter, spaces.Space):
            return getter
        getter = getter if callable(getter) else getattr(self.env, f"{role}_spaces", {}).get
        first, *others = [(agent, getter(agent)) for agent in self.names]
        for agent, space in others:
            if space != first[1]:
                problem = (
                    f"its agents share one policy, but the {role} space of {first[0]!r} is "
                    f"{first[1]}, and that of {agent!r} is {space}"
                )
                raise Problem(problem, PADDING[role])
        return first[1]

    def seen(self, observation: Any) -> Any:
        if self.seen_key is None or not isinstance(observation, Mapping):
            return observation
        return observation.get(self.seen_key)

    def mask(self, observation: Any, info: Any) -> Any:
        holder = observation if self.observes_mask else info
        return holder.get(MASK) if isinstance(holder, Mapping) else None

    def reset(self, seed: int | None) -> Any:
        return self.env.reset(seed=seed)

    def render(self) -> Any:
        return getattr(self.env, "render", lambda: None)()

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()
