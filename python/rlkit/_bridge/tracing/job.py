"""Answers the requests of src/tracing/mod.rs."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..arguments import with_infinities
from ..finder import Finder
from ..pinned import Pinned
from ..problems import Problem, diagnose, user_traceback
from ..sent import Sent
from ..snapshot import snapshot
from .ids import Ids
from .observations import Observations
from .scaling import Peers, in_own_units
from .trace import ROWS, Argument, Trace

MODULE = "model.module"
Reply = tuple[Any, list[Ids]]


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


class Job:
    def __init__(self, not_the_users: set[str]) -> None:
        self.not_the_users = not_the_users
        # The config key that is being worked on, and what may explain an exception there.
        self.key, self.hint = "", ""
        self.names: dict[str, str] = {}
        self.targets: dict[str, Callable[..., Any]] = {}
        self.sent: dict[str, Sent] = {}
        self.peers: Peers | None = None

    def answer(self, request: dict[str, Any], payload: bytes) -> tuple[Any, bytes]:
        steps = {
            "load": self.load,
            "module": self.module,
            "loss": self.loss,
            "check": lambda _, numbers: ({}, self.trace.answers(numbers.reshape(ROWS, -1))),
            "code": self.code,
        }
        try:
            value, arrays = steps[request["step"]](request, np.frombuffer(payload, "<f4"))
        except BaseException as error:  # noqa: BLE001 - an exit is a fault to report, too
            raised = f"it raised {type(error).__name__}\n{user_traceback(error)}"
            problem = diagnose(error) or Problem(raised, self.hint)
            message = f"cannot use {self.names[self.key]} (`{self.key}`): {problem}"
            raise Problem(message, problem.hint, self.key) from None
        return value, b"".join(array.astype("<f4").tobytes() for array in arrays)

    def load(self, request: dict[str, Any], _: Ids) -> Reply:
        self.names = {key: target["name"] for key, target in request["targets"].items()}
        self.key, self.folders, self.seed = (
            next(iter(self.names)),
            request["folders"],
            request["seed"],
        )
        if request["working_folder"]:
            os.chdir(request["working_folder"])
        finder = Finder(self.folders, Pinned({}, self.folders))
        # Its checks of values would be control flow that depends on the data.
        torch.distributions.Distribution.set_default_validate_args(False)
        seed_all(self.seed)
        for self.key, target in request["targets"].items():
            if target["sent"]:
                sent = self.sent[target["name"]] = Sent(target["sent"])
                found = sent.target
            else:
                found = finder.find(target["name"], self.key)
            if not callable(found) or self.key == MODULE and isinstance(found, torch.nn.Module):
                hint = "name a class or a function: each network gets a module of its own"
                raise Problem(f"it is {type(found).__name__}, not a class or a function", hint)
            self.targets[self.key] = found
        seed_all(self.seed)
        return {}, []

    def module(self, request: dict[str, Any], numbers: Ids) -> Reply:
        self.key, observations = MODULE, Observations(request["observations"])
        rows, trained = rows_of(observations, numbers)
        self.hint = (
            f"it is given the observation space {' '.join(str(observations.space()).split()):.300}"
        )
        kwargs, copies = request["kwargs"], []
        for _ in range(request["copies"]):
            copies.append(self.targets[MODULE](observations.space(), **with_infinities(kwargs)))
            if not isinstance(copies[-1], torch.nn.Module):
                raise Problem(f"it makes {type(copies[-1]).__name__}, which is no torch.nn.Module")
            if any(map(torch.nn.parameter.is_lazy, copies[-1].parameters())):
                copies[-1](
                    observations.nested(list(map(torch.tensor, observations.shown(rows * 0))))
                )
        for copy, shapes in zip(copies, request["trained"]):
            parts = np.split(trained, np.cumsum([math.prod(shape) for _, shape in shapes]))
            copy.load_state_dict(
                {name: torch.tensor(x).reshape(shape) for (name, shape), x in zip(shapes, parts)}
            )
            trained = parts[-1]
            # As Stable-Baselines3 has it when it acts.
            copy.eval()

        def call(shown: Any, _: list[torch.Tensor]) -> torch.Tensor:
            return checked(copies[0](shown), count_in(shown), None)

        self.peers = self.peers or Peers(request["observations"]["numbers"])
        self.trace = trace = Trace(call, copies[0], observations, [])
        if request["trained"]:
            for part in observations.parts:
                part.power = -part.is_small_picture
            trace.run(rows)
        else:
            self.fit_and_run(rows, self.peers)
            if len(observations.columns):
                argument = len(observations.shapes) - 1
                self.peers.follow(trace.graph, trace.result, argument, observations.columns)
        weights = [trace.flat(dict(copy.named_parameters()).get) for copy in copies]
        return {"graph": trace.stored, "peers": self.peers.describe()}, weights

    def fit_and_run(self, rows: Ids, peers: Peers | None) -> None:
        """Traces once to see how the code takes its observations, and again if they have to be shown otherwise."""
        trace, observations = self.trace, self.trace.observations
        for part in observations.parts:
            part.power = -part.is_small_picture
        trace.run(rows)
        graph, before = trace.graph, [part.power for part in observations.parts]
        # A loss takes the observations as the networks have them.
        own = in_own_units(graph, trace.result) if peers else ([], [])
        uses = map(trace.marked, (graph.tested, graph.rescaled[-1], graph.rescaled[1], *own))
        for part, tested, divided, multiplied, worked, large in zip(observations.parts, *uses):
            divides, multiplies = (part.is_bytes and x.any() for x in (divided | large, multiplied))
            if part.is_image:
                if (tested | worked).any() and observations.pixels == "standardised":
                    hint = "set model.cnn.pixel_std=1 for bytes as they are, or 255 for 0 to 1"
                    raise Problem(
                        "it works on the values of pixels, but those are standardised", hint
                    )
                part.power = int(divides and observations.pixels != "as asked")
                continue
            if part.is_bytes:
                worked = worked.any() or tested.any() and (divides or multiplies)
            else:
                worked = worked | divided | multiplied
            is_raw = tested | worked | part.is_flags
            if peers:
                peers.is_raw[observations.columns[part.indices[is_raw]]] = True
            if observations.is_normalized and not (peers and is_raw.all()):
                part.power = int(divides)
            else:
                wants_bytes = divides or tested.any() and not multiplies
                part.power = -(part.is_small_picture and not wants_bytes)
        if before != [part.power for part in observations.parts]:
            trace.run(rows)

    def loss(self, request: dict[str, Any], numbers: Ids) -> Reply:
        self.key, self.hint = next(key for key in self.targets if key != MODULE), ""
        observations, described = Observations(request["observations"]), request["arguments"]

        def call(shown: Any, more: list[torch.Tensor]) -> torch.Tensor:
            groups: dict[str, dict[str, Any]] = {
                "batch": {"observations": shown},
                "output": {},
                "": {},
            }
            for argument, values in zip(described, more):
                group, _, name = argument["name"].rpartition(".")
                groups[group][name] = values
            batch, output = (SimpleNamespace(**groups[name]) for name in ("batch", "output"))
            self.hint = "; ".join(
                f"`{name}` has {', '.join(groups[name])}" for name in ("batch", "output")
            )
            return checked(
                self.targets[self.key](batch, output, groups[""]["default"]), count_in(shown), 1
            )

        generator = np.random.default_rng(0)
        self.trace = Trace(
            call, None, observations, [made_up(each, generator) for each in described]
        )
        self.fit_and_run(rows_of(observations, numbers)[0], None)
        return {"graph": self.trace.stored}, []

    def code(self, request: dict[str, Any], _: Ids) -> Reply:
        code = snapshot(self.not_the_users, self.folders)
        for name, sent in self.sent.items():
            sent.add_to(code, f"<{name}>")
        return code, []


def rows_of(observations: Observations, numbers: Ids) -> tuple[Ids, Ids]:
    """The batch that a request starts with, and the rest."""
    batch, rest = np.split(numbers, [ROWS * sum(map(math.prod, observations.shapes))])
    return batch.reshape(ROWS, -1), rest


def count_in(shown: Any) -> int:
    return count_in(next(iter(shown.values()))) if isinstance(shown, dict) else len(shown)


def checked(result: Any, count: int, width: int | None) -> torch.Tensor:
    """As a matrix. A loss has a `width` of 1, and may lack that axis."""
    if isinstance(result, torch.Tensor):
        matrix = result[:, None] if width and result.ndim == 1 else result
        if (
            matrix.ndim == 2
            and len(matrix) == count
            and matrix.shape[1] == (width or max(matrix.shape[1], 1))
        ):
            return matrix
    found = (
        f"the shape {list(result.shape)}"
        if isinstance(result, torch.Tensor)
        else type(result).__name__
    )
    wanted = "one loss for each sample" if width else "a tensor of [batch, features]"
    raise Problem(f"for a batch of {count} it gives {found}, but has to give {wanted}")


def made_up(argument: dict[str, Any], generator: np.random.Generator) -> Argument:
    """Values of the kind that a loss gets there."""
    name, shape = argument["name"], (ROWS, argument["width"])
    values: Ids = 0.5 * generator.standard_normal(shape, np.float32)
    if argument["counts"]:
        values = generator.integers(0, argument["counts"], shape)
    elif "log_prob" in name or "entropy" in name:
        values = np.exp(values) * (1 if "entropy" in name else -1)
    return Argument(
        torch.tensor(values[:, 0] if argument["is_single"] else values), argument["has_gradient"]
    )
