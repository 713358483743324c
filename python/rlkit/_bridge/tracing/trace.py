"""One module or loss, traced; and what PyTorch makes of a batch, which rlkit holds the graph to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..problems import Problem
from .batch import BATCH, OneSample
from .graph import PARAMETER, Entangled, Graph, Node
from .ids import NO_NODE, Ids, columns, each_owner, samples, values_of, variables
from .observations import Observations, Part
from .recorder import Recorder
from .refusals import Refusal
from .scaling import sources
from .values import Value

# As in src/tracing/.
ROWS, PARTS = 32, 4


@dataclass
class Argument:
    """One that follows the observations, with made-up values for each row of the batch."""

    values: torch.Tensor
    has_gradient: bool


class Trace:
    def __init__(
        self,
        call: Callable[[Any, list[torch.Tensor]], torch.Tensor],
        module: torch.nn.Module | None,
        observations: Observations,
        more: list[Argument],
    ) -> None:
        """`call` takes the observations and the other arguments, and gives a row for each sample."""
        self.call, self.module, self.observations, self.more = call, module, observations, more
        self.parameters = dict(module.named_parameters()) if module else {}
        self.plain: set[str] | None = set() if module else None

    def run(self, rows: Ids) -> None:
        while True:
            try:
                self.record(rows[:BATCH])
                break
            except Entangled as entangled:
                assert self.plain is not None and str(entangled) not in self.plain
                self.plain.add(str(entangled))
        self.stored, self.tensors = self.graph.finish(self.result)

    def record(self, rows: Ids) -> None:
        self.graph = graph = Graph(self.plain)
        recorder, observations = Recorder(graph, self.module), self.observations
        others = [((x.values[0].numel(), 1, 1), x.has_gradient) for x in self.more]
        # An argument's node has the number of its field.
        for field, (shape, varies) in enumerate([(x, False) for x in observations.shapes] + others):
            graph.leaf(Node({"input": field}, [], shape, varies))
        for name, parameter in self.parameters.items():
            shape = (parameter.numel(), 1, 1)
            node = graph.leaf(Node(PARAMETER, [], shape, parameter.requires_grad, True, name=name))
            recorder.write(parameter, graph.ids_of(node))

        def given(tensor: torch.Tensor, field: int, indices: Ids, part: Part | None) -> Any:
            value = Value(graph, np.stack([variables(field, indices, row) for row in range(BATCH)]))
            recorder.write(tensor, (part.shown(value) if part else value).ids)
            return recorder.keep(tensor)

        shown = [
            given(torch.tensor(values), part.argument, part.indices, part)
            for part, values in zip(observations.parts, observations.shown(rows))
        ]
        more = [
            given(
                x.values[:BATCH].clone().requires_grad_(x.has_gradient).clone(),
                field,
                np.arange(x.values[0].numel()),
                None,
            )
            for field, x in enumerate(self.more, len(observations.shapes))
        ]
        with recorder.recording():
            returned = self.call(observations.nested(shown), more)
        try:
            ids = recorder.read(returned).ids
            sample = OneSample(ids)
            if (samples(ids).min(1) != np.arange(BATCH)).any():
                raise Refusal(("does not depend on the sample", "compute it from the arguments"))
        except Refusal as refusal:
            raise Problem(f"its result {refusal}", refusal.reason[1]) from None
        self.result = graph.node_of(sample.rows[None])

    def marked(self, wanted: list[Ids]) -> list[Ids]:
        """For each part of the observations: which of its numbers the `wanted` are made from."""
        marks = sources(self.graph, wanted)
        return [
            marks[part.argument][part.indices] if part.argument in marks else part.indices < 0
            for part in self.observations.parts
        ]

    def flat(self, of: Callable[[str], torch.Tensor | None], constants: bool = True) -> Ids:
        """The graph's tensors one after the other, given each parameter's numbers. None is zeros."""
        parts = [np.zeros(0, np.float32)]
        for tensor in self.tensors:
            owner, ids = each_owner(tensor.ids)[0], tensor.ids.ravel()
            if owner != NO_NODE and (found := of(self.graph.nodes[owner].name)) is not None:
                parts.append(found.detach().float().numpy().ravel()[columns(ids)])
            else:
                parts.append(values_of(ids * (constants and owner == NO_NODE)))
        return np.concatenate(parts)

    def answers(self, rows: Ids) -> list[Ids]:
        """What `Case::errors` in src/tracing/agreement.rs reads. It changes the module's weights."""
        generator = torch.Generator().manual_seed(0)
        learnt = [each for each in self.parameters.values() if each.requires_grad]
        # Zeros and ones, as weights often start, would hide a fault.
        for parameter in learnt:
            size = float(parameter.detach().square().mean().sqrt()) or 0.25
            parameter.data += 0.2 * size * torch.randn(parameter.shape, generator=generator)
        offsets = [
            torch.zeros(x.values.shape[1:], requires_grad=True) for x in self.more if x.has_gradient
        ]
        weights = [*(offset.detach().numpy() for offset in offsets), self.flat(self.parameters.get)]

        outputs, factors, gradients = [], [], []
        for part in np.split(np.arange(ROWS), PARTS):
            shown, unused = map(torch.tensor, self.observations.shown(rows[part])), iter(offsets)
            more = [
                x.values[part] + next(unused) if x.has_gradient else x.values[part]
                for x in self.more
            ]
            outputs.append(y := self.call(self.observations.nested(list(shown)), more).float())
            factors.append(torch.randn(y.shape, generator=generator))
            for leaf in (*offsets, *learnt):
                leaf.grad = torch.zeros_like(leaf)
            if y.requires_grad:
                (y * factors[-1]).sum(1).mean().backward()
            gradients += [np.array(offset.grad) for offset in offsets]
            gradients.append(self.flat(lambda name: self.parameters[name].grad, constants=False))
        results = torch.cat(outputs).detach().numpy()
        for what, numbers in [("result", [results]), ("gradient", gradients)]:
            if not all(np.isfinite(each).all() for each in numbers):
                problem = f"its {what} is NaN or infinite in PyTorch itself, on real observations"
                raise Problem(
                    problem,
                    "look for a mask that rules out everything, or a root or logarithm of 0",
                )
        fields = [*(x.values.numpy() for x in self.more), torch.cat(factors).numpy()]
        return [*weights, *fields, results, *gradients]
