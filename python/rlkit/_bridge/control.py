"""Runs the user's controller, in a process of its own, so that its random numbers are not the environment's."""

from __future__ import annotations

import contextlib
import io
import pickle
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .action_layout import ActionLayout
from .finder import Finder
from .package import serve_package
from .pinned import Pinned
from .problems import Problem, diagnose, user_traceback
from .renewal import Renewal
from .sent import Sent
from .snapshot import snapshot

KINDS = "a controller is a function of one observation, or a class with such a `__call__`"


@contextlib.contextmanager
def blamed(place: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # noqa: BLE001 - an exit is a fault to report, too
        raised = Problem(f"it raised {type(error).__name__}\n{user_traceback(error)}")
        problem = diagnose(error) or raised
        raise Problem(f"{place()}{problem}", problem.hint, None) from None


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


class Control:
    """src/eval/controller.rs has the requests."""

    def __init__(self, request: dict[str, Any], not_the_users: set[str]) -> None:
        folders, name, seed = request["folders"], request["name"], request["seed"]
        pinned = Pinned({}, folders)
        finder = Finder(folders, pinned)
        serve_package(pinned)
        seed_all(seed)
        with blamed(str):
            sent = Sent(request["sent"]) if request["sent"] else None
            self.target: Any = sent.target if sent else finder.find(name, "")
            if not callable(self.target):
                raise Problem(f"it is {self.target!r:.80}", KINDS)
        seed_all(seed)
        self.code = snapshot(not_the_users, folders)
        if sent:
            sent.add_to(self.code, f"<{name}>")
        package = "" if sent else name.rpartition(":")[0].partition(".")[0]
        self.renewal = Renewal(self.target, package)
        self.running: dict[int, Any] = {}

    def describe(self) -> dict[str, Any]:
        return self.code

    def anew(self, row: int) -> Any:
        """For an episode."""
        target = self.renewal.begin(row)
        if not isinstance(target.func if isinstance(target, partial) else target, type):
            return target
        if not callable(made := target()):
            raise Problem(f"{type(made).__name__} has no `__call__`", KINDS)
        return made

    def next(self, request: dict[str, Any], payload: bytes) -> tuple[Any, bytes]:
        """An action for each of the `turns`, which are a row, its episode and its step."""
        if request["actions"]:
            self.layout = ActionLayout(request["actions"])
        observations: Any
        if array := request["array"]:
            observations = (
                np.frombuffer(payload, array["dtype"]).reshape(-1, *array["shape"]).copy()
            )
        else:
            stream = io.BytesIO(payload)
            observations = [pickle.load(stream) for _ in range(request["rows"])]
        actions: list[Any] = []
        turns = request["turns"]
        with blamed(lambda: "episode {1}, step {2}: ".format(*turns[len(actions)])):
            for row, _, step in turns:
                if step == 0:
                    self.running[row] = self.anew(row)
                self.renewal.turn_to(row)
                actions.append(self.layout.flat(self.running[row](observations[row])))
        return {}, np.array(actions, "<f8").tobytes()
