"""`rlkit.load`: a trained policy, with Stable-Baselines3's `predict`."""

from __future__ import annotations

import json
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from . import _native
from ._bridge.action_layout import ActionLayout
from ._bridge.problems import Problem
from ._bridge.values import MASK, Array, as_array
from ._native import Error
from ._observations import Layout

NO_MASK = (
    "this policy was trained with action masks, and without one it may choose what they forbid; "
    "give `action_masks=`"
)

NO_STATE = (
    "this policy remembers earlier steps, but its state never comes back, so each step is taken for "
    "an episode's first; write `action, state = policy.predict(observation, state)`"
)
# Calls in a row that may start their episodes unasked.
MOST_STARTS = 2

State = tuple[Array, ...]


class Policy:
    """The normaliser, the network and the action bounds of one checkpoint. Made by `load`."""

    def __init__(self, predictor: _native.Predictor, seed: int | None) -> None:
        self._predictor, facts = predictor, json.loads(predictor.description)
        self.step: int = facts["step"]
        self.weights_sha256: str = facts["weights_sha256"]
        self._env: str = facts["env"]
        self._layout = Layout(facts)
        self._frames, self._units = facts["frames"], facts["units"]
        self._is_masked, self._actions = facts["masked"], ActionLayout(facts["actions"])
        # How often the state has been left out, until it has come back once.
        self._starts: int | None = 0
        self.set_random_seed(seed)

    def __repr__(self) -> str:
        return f"<rlkit.Policy for {self._env}, of step {self.step:,}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """With the weights themselves, since a run deletes its older checkpoints."""
        return unpickle, (self._predictor.to_bytes(), self._seed)

    def set_random_seed(self, seed: int | None = None) -> None:
        """For `deterministic=False`. With None, the system gives one."""
        self._seed = seed
        self._predictor.seed(int.from_bytes(os.urandom(8), "big") if seed is None else seed % 2**64)

    def predict(
        self,
        observation: Any,
        state: Sequence[Array] | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, State | None]:
        """The action for one raw observation, or the actions for a batch; and the next state.

        Only a policy with an LSTM or `env.context` has a state. Pass it back in at the next step, with
        `episode_start` true for each environment that has just been reset. None starts them all.
        """
        if self._is_masked and isinstance(observation, Mapping) and MASK not in self._layout.keys:
            observation, action_masks = without_mask(observation, action_masks, self._layout)
        rows, batch = self._layout.rows(observation)
        count = batch[0] if batch else 1
        masks = self._masks(action_masks, batch) if self._is_masked else b""
        if action_masks is not None and not self._is_masked:
            raise Error("this policy was trained without action masks")
        has_state = self._units or self._frames > 1
        earlier, starts = (b"", b""), b""
        if has_state and self._starts is not None:
            self._watch_state(state, episode_start)
        if has_state and state is not None:
            earlier = self._state_bytes(state)
            if episode_start is not None:
                flags = np.asarray(episode_start, bool)
                starts = (flags if flags.ndim else flags.repeat(count)).tobytes()
        chosen, frame_stacks, memory = self._predictor.predict(
            rows, earlier, starts, masks, bool(deterministic)
        )

        layout = self._actions
        actions: Array = np.ndarray((*batch, layout.width), np.float32, chosen)
        action = layout.nested([entry.value(actions, batch) for entry in layout.entries])
        if not has_state:
            return action, None
        later: list[Array] = []
        if self._units:
            later += list(np.frombuffer(memory, np.float32).reshape(2, count, self._units))
        if self._frames > 1:
            later.append(
                np.frombuffer(frame_stacks, self._layout.type).reshape(count, self._frames, -1)
            )
        return action, tuple(later)

    def _watch_state(self, state: Sequence[Array] | None, episode_start: Any) -> None:
        if state is not None:
            self._starts = None
        elif episode_start is None or not np.all(episode_start):
            self._starts = (self._starts or 0) + 1
            if self._starts > MOST_STARTS:
                self._starts = None
                warnings.warn(NO_STATE, stacklevel=3)

    def _state_bytes(self, state: Sequence[Array]) -> tuple[bytes, bytes]:
        types = [np.float32] * (2 if self._units else 0) + [self._layout.type] * (self._frames > 1)
        if not isinstance(state, (tuple, list)) or len(state) != len(types):
            raise Error("`state` is not what this policy gave; pass that back, or None")
        parts = [np.asarray(part, kind).tobytes() for part, kind in zip(state, types)]
        frame_stacks = parts.pop() if self._frames > 1 else b""
        return frame_stacks, b"".join(parts)

    def _masks(self, masks: Any, batch: tuple[int, ...]) -> bytes:
        if masks is None:
            warnings.warn(NO_MASK, stacklevel=3)
            return b""
        array = as_array(masks)
        if array is not None and array.size == math.prod(batch) * sum(self._actions.counts):
            return bytes((array != 0).tobytes())
        try:
            return b"".join(
                self._actions.options(row).tobytes() for row in (masks if batch else [masks])
            )
        except Problem as problem:
            raise Error(f"{problem}\n  {problem.hint}") from None


def unpickle(checkpoint: bytes, seed: int | None) -> Policy:
    """Stored pickles name this function."""
    return Policy(_native.Predictor.from_bytes(checkpoint), seed)


def without_mask(observation: Mapping[Any, Any], masks: Any, layout: Layout) -> tuple[Any, Any]:
    """PettingZoo puts the mask beside what an agent sees."""
    if MASK not in observation:
        return observation, masks
    rest = {key: value for key, value in observation.items() if key != MASK}
    seen = next(iter(rest.values())) if len(rest) == 1 and layout.keys != rest.keys() else rest
    return seen, observation[MASK] if masks is None else masks


def load(
    run: str | os.PathLike[str] = "latest",
    checkpoint: Literal["last", "best"] | int = "last",
    *,
    runs_dir: str | os.PathLike[str] | None = None,
    seed: int | None = None,
) -> Policy:
    """The policy of a `Run`, an id, `latest`, a run's folder or a checkpoint file.

    It needs neither the environment nor Gymnasium, and nothing in the run is executed. `seed` is for
    `deterministic=False`.
    """
    return Policy(_native.Predictor(runs_dir, run, str(checkpoint)), seed)
