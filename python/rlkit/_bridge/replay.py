"""Brings a batch back to where it was saved, by playing its unfinished episodes again."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from . import atari
from .attributes import Attributes
from .copies import Copies
from .generators import encode
from .values import Array


class Replayer:
    def __init__(self, batch: Copies, attributes: Attributes | None) -> None:
        """`attributes` are the first copy's, which stands for all."""
        self.batch, self.attributes = batch, attributes
        self.has_replayed_first = False

    def marks(self) -> list[dict[str, Any]]:
        """For each environment, what its seed and actions leave out: `Marks` in journal.rs."""
        batch = self.batch
        marks: list[dict[str, Any]] = [
            {"bookmark": bookmark, "held": batch.held_places(index)}
            for index, bookmark in enumerate(batch.bookmarks)
        ]
        for mark, generators in zip(marks, batch.generators):
            mark["generators_at_start"] = encode(generators.at_start)
            mark["generators"] = encode(generators.states())
        for mark, hooks, order in zip(marks, batch.hooks, batch.order):
            mark["hooks"], mark["order"] = hooks.take_mark(), order
        for mark, carried, order in zip(marks, batch.carried, batch.order):
            mark["carried"], mark["order"] = carried.take_mark(), order
        for mark, normalizers in zip(marks, batch.normalizers):
            mark["statistics"] = normalizers.mark()
        if batch.carried:
            shared = batch.carried[0].shared
            marks[0]["shared"] = json.dumps(shared.changes(shared.read()))
        if self.attributes:
            marks[0]["attributes"] = self.attributes.mark()
        return marks

    def replay(self, index: int, seed: int, marks: dict[str, Any], actions: bytes) -> str | None:
        """Plays an episode again up to where it was saved. Its first row gets the rewards' sum.

        Names a generator whose numbers it cannot have got again, if there is one.
        """
        batch = self.batch
        batch.progress[0] = index
        self.has_replayed_first |= index == 0
        bookmark, states = marks["bookmark"], marks["generators_at_start"]
        generators = batch.generators[index] if batch.generators else None
        batch.prepare(index, marks["carried"])
        if bookmark is not None or generators and not generators.restore(states):
            # A first reset loads the game, or makes the generators.
            batch.begin_episode(index, seed)
        if bookmark is not None:
            atari.go_back(batch.envs[index], bookmark)
        if generators:
            generators.restore(states)
        batch.carry_over(index, marks["carried"])
        batch.begin_episode(index, seed, bookmark is None, self.restore(index, marks["hooks"]))
        before = self.shared_generators(index)
        self.repeat(index, np.frombuffer(actions, "<f4").reshape(-1, batch.action.width))
        batch.rewards[index * batch.agents] += batch.hold_only(index, marks["held"])
        if batch.taps:
            batch.taps[index].take()
        after = self.shared_generators(index)
        return next((path for path, state in after.items() if before.get(path) != state), None)

    def finish(
        self,
        generators: list[str | None],
        attributes: str | None,
        shared: str | None,
        given_up: list[tuple[int, dict[str, Any]]],
    ) -> list[str]:
        """Names the attributes that are not as they were.

        Copies may share generators and attributes, which the replays have left wherever the last
        one did. The copies whose episodes are `given_up` must still get their saved state.
        """
        differing = []
        self.restore_shared(shared)
        if self.attributes and self.has_replayed_first:
            differing = self.attributes.differing(attributes)
        self.has_replayed_first = False
        for index, marks in given_up:
            self.batch.progress[0] = index
            self.batch.carry_over(index, marks["carried"])
        self.restore_shared(shared)
        for env_generators, states in zip(self.batch.generators, generators):
            env_generators.restore(states)
        for index, marks in given_up:
            self.batch.progress[0] = index
            self.restore(index, marks["hooks"])
        return differing

    def restore_shared(self, mark: str | None) -> None:
        if mark and self.batch.carried:
            self.batch.carried[0].shared.restore(json.loads(mark))

    def restore(self, index: int, mark: str | None) -> tuple[int, int] | None:
        return self.batch.hooks[index].go_back(mark) if mark and self.batch.hooks else None

    def shared_generators(self, index: int) -> dict[str, str | None]:
        generators = self.batch.generators
        return generators[index].shared_with(generators[index - 1]) if len(generators) > 1 else {}

    def repeat(self, index: int, rows: Array) -> None:
        batch = self.batch
        actions, total, has_ended = batch.action.convert(rows), 0.0, False
        for start in range(0, len(actions), batch.agents):
            batch.progress[1] += 1
            if batch.switch and batch.switch.swaps:
                batch.switch.enter(index)
            reward, has_ended = batch.repeat(index, actions[start : start + batch.agents])
            total += reward
            if has_ended:
                break
        batch.rewards[index * batch.agents], batch.arrays["ends"][index] = total, has_ended
