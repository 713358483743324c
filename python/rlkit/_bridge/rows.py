"""The memory that is shared with rlkit: a row for each environment, or for each of its agents."""

from __future__ import annotations

import mmap
import os
from typing import Any

import gymnasium
import numpy as np

from .actions import actions_of
from .entries import ACHIEVED, DESIRED, Observed
from .hooks import layers
from .metrics import SUCCESS
from .spaces import is_bytes, writer
from .suspects import at_start, watching_pixels
from .values import Array


class Rows:
    """What every kind of batch has. Each episode that ends is followed by another, unasked."""

    # As `Kind` in src/env/gym/start.rs.
    kind = "copies"
    # Whether `scores` and `ends` have the task's own rewards and ends; see scores.py.
    is_scored = False

    def __init__(
        self, first: Any, spaces: tuple[Any, Any], request: dict[str, Any], agents: int = 1
    ) -> None:
        """The `spaces` are those of one row: of observations, and of actions."""
        self.first, self.spaces, self.agents = first, spaces, agents
        self.observed = Observed(*spaces, request)
        self.action = actions_of(spaces[1], request["layout"])
        # By kind, until rlkit has taken them.
        self.warnings = at_start(first, self.observed)
        has_goals = all(map(self.observed.layout_of, (ACHIEVED, DESIRED)))
        # As `Spec::info_keys` in src/env/goals.rs.
        unasked = {SUCCESS: "last"} if has_goals else {}
        self.reductions: dict[str, str] = dict(sorted((unasked | request["info"]).items()))
        self.may_relabel = request["her"] is True or request["her"] and self.observed.is_nested
        # One for each row, if steps are relabelled; see goals.py.
        self.hindsight: list[Any] = []
        self.shown: Any = None
        if request["shows"]:
            from .shown import Shown

            self.shown = Shown(
                first.whole_space if self.kind == "agents" else spaces[0], request["count"] * agents
            )

    def goal_rules(self) -> list[Any]:
        """`Rules` for each row, or none."""
        return []

    def share(self, request: dict[str, Any], memory: int, offers_mask: bool) -> None:
        self.masked = offers_mask and bool(self.action.counts)
        self.expects_no_mask = not offers_mask and bool(self.action.counts)
        self.wants_final_masks = request["final_masks"] and self.masked

        rules, hindsight_width = [], 0
        if self.may_relabel:
            from .goals import WIDTH, Hindsight, wants_hindsight

            found = self.goal_rules()
            if wants_hindsight(request["her"], self.observed, found, self.warnings):
                rules, hindsight_width = found, WIDTH

        envs, space = request["count"], self.observed.space
        rows = envs * self.agents
        observations = (self.observed.element, (rows, self.observed.width))
        masks = (np.uint8, (rows, sum(self.action.counts) * self.masked))
        self.offsets, arrays = lay_out(
            memory,
            {
                "progress": (np.int64, (2,)),
                "run": (np.int64, (2,)),
                "seeds": (np.int64, (envs,)),
                "actions": (np.float32, (rows, self.action.width)),
                "observations": observations,
                "finals": observations,
                "rewards": (np.float64, (rows,)),
                "scores": (np.float64, (rows,)),
                "outcomes": (np.uint8, (rows,)),
                "absent": (np.bool_, (rows,)),
                "ends": (np.bool_, (envs,)),
                "masks": masks,
                "final_masks": masks,
                "info": (np.float64, (envs, len(self.reductions))),
                "hindsight": (np.float32, (rows, hindsight_width)),
            },
        )
        self.arrays = arrays
        self.hindsight = [Hindsight(*own, self.warnings) for own in zip(rules, arrays["hindsight"])]
        self.actions, self.masks, self.info = arrays["actions"], arrays["masks"], arrays["info"]
        self.observations, self.finals = arrays["observations"], arrays["finals"]
        self.final_masks = arrays["final_masks"]
        # The rows that sit the next step out. Their observations are stale, but of the space.
        self.absent = arrays["absent"]
        # Single numbers go quicker through a memoryview than through NumPy.
        self.seeds, self.outcomes = arrays["seeds"].data, arrays["outcomes"].data
        self.rewards: Any = arrays["rewards"].data
        # Which environment is at work, and a count that moves with each replayed step or close.
        self.progress = arrays["progress"].data
        # The run's step, and its last.
        self.run = arrays["run"].data
        views = self.observed.views(self.observations)
        self.write = writer(space, views, lambda write: watching_pixels(write, self.warnings))
        if self.shown and self.kind == "copies":
            self.write = self.shown.keeping(self.write)
        self.write_final = writer(space, self.observed.views(self.finals))

    def describe(self) -> dict[str, Any]:
        names = ("_max_episode_steps", "max_episode_steps")[: 1 + (self.kind == "batch")]
        limits = [getattr(layer, name, None) for layer in layers(self.first) for name in names]
        spaces = self.observed.describe() | self.action.describe()
        return {
            "kind": self.kind,
            "library": f"Gymnasium {gymnasium.__version__}",
            "spaces": spaces | {"masked": self.masked, "agents": self.agents},
            "scored": self.is_scored,
            "relabels": bool(self.hindsight),
            "observes_bytes": is_bytes(self.observed.space),
            "printed_spaces": [" ".join(str(space).split()) for space in self.spaces],
            "step_limit": min(
                (n for n in limits if type(n) is int and 0 < n < 1 << 63), default=None
            ),
            "offsets": self.offsets,
            "warnings": self.take_warnings(),
        }

    def take_warnings(self) -> dict[str, str]:
        taken = self.warnings.copy()
        self.warnings.clear()
        return taken

    def draw(self) -> Any:
        return getattr(self.first, "render", lambda: None)()

    def render(self) -> Array | None:
        """The first environment's picture, as rows of RGB pixels."""
        self.progress[0] = 0
        try:
            picture = self.draw()
        except NotImplementedError:
            return None
        if not isinstance(picture, np.ndarray) or picture.ndim not in (2, 3):
            return None
        if picture.dtype.kind == "f" and picture.max(initial=0) <= 1:
            picture = picture * 255
        picture = np.atleast_3d(picture)
        channels = [0, 1, 2] if picture.shape[2] >= 3 else [0, 0, 0]
        return np.asarray(picture[:, :, channels], np.uint8)


def lay_out(
    descriptor: int, layout: dict[str, tuple[Any, tuple[int, ...]]]
) -> tuple[dict[str, int], dict[str, Array]]:
    """Sizes the shared file for these arrays, and gives each one's offset and view."""
    offsets, end = {}, 0
    for name, (dtype, shape) in layout.items():
        offsets[name] = end
        end += -(-int(np.prod(shape)) * np.dtype(dtype).itemsize // 64) * 64 + 64
    os.ftruncate(descriptor, end)
    memory = mmap.mmap(descriptor, end)
    return offsets, {
        name: np.ndarray(shape, dtype, memory, offsets[name])
        for name, (dtype, shape) in layout.items()
    }
