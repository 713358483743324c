"""Reads a Minari dataset with Minari's own package, an episode at a time."""

from __future__ import annotations

import contextlib
import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .problems import Problem, diagnose
from .values import MASK, Array


@contextlib.contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - each storage has exceptions of its own
        problem = diagnose(error) or Problem(f"Minari cannot read it: {error}")
        raise Problem(str(problem), problem.hint, None) from None


class Episodes:
    """src/data/minari.rs has the requests."""

    def __init__(self, request: dict[str, Any], _: set[str]) -> None:
        with reading():
            minari = importlib.import_module("minari")
            from .action_layout import ActionLayout
            from .actions import NestedActions, actions_of
            from .entries import Observed

            metadata = json.loads(Path(request["folder"], "metadata.json").read_bytes())
            if not {"observation_space", "action_space"} <= metadata.keys():
                # Minari would find them by running whatever code the dataset names.
                raise Problem(
                    "its metadata.json has no spaces", "save it again with a newer Minari"
                )
            self.dataset = minari.MinariDataset(request["folder"])
            actions = self.dataset.action_space
            self.observed = Observed(self.dataset.observation_space, actions, request)
            self.action = actions_of(actions, request["layout"])
            if isinstance(self.action, NestedActions):
                self.layout = self.action.layout
            else:
                self.layout = ActionLayout([self.action.entry([])])
            self.episodes = self.dataset.iterate_episodes()

    def describe(self) -> dict[str, Any]:
        spaces = self.observed.describe() | self.action.describe()
        return {
            "spaces": spaces | {"masked": self.observed.has_mask, "agents": 1},
            "steps": int(self.dataset.total_steps),
        }

    def next(self, *_: object) -> tuple[Any, bytes]:
        """Each array's name, type, shape and size, and then their bytes. There are none after the last episode."""
        with reading():
            episode = next(self.episodes, None)
            arrays = self.arrays(episode) if episode else {}
        headers = [
            [name, array.dtype.str, array.shape, array.nbytes] for name, array in arrays.items()
        ]
        return headers, b"".join(array.tobytes() for array in arrays.values())

    def arrays(self, episode: Any) -> dict[str, Array]:
        leaves = [np.asarray(leaf.find(episode.observations)) for leaf in self.observed.leaves]
        arrays = {
            "observations": np.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], 1),
            "actions": self.layout.flat(episode.actions, (len(episode.rewards),)),
            "rewards": np.asarray(episode.rewards),
            "terminations": np.asarray(episode.terminations),
        }
        infos = episode.infos if isinstance(episode.infos, dict) else {}
        masks = episode.observations[MASK] if self.observed.has_mask else infos.get(MASK)
        if masks is not None and self.action.counts:
            arrays["action_masks"] = np.array([self.action.options(mask) for mask in masks])
        return arrays
