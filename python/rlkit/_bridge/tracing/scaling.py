"""How a module's observations can be normalised without breaking what it does with them.

What it compares or takes as an index has to stay as it is. What it reads with the same weights, as
the members of a set or the pixels of a board, has to be scaled alike.
"""

from __future__ import annotations

import numpy as np

from .graph import Graph, Node
from .ids import NO_NODE, Ids, columns, each_owner, owners

NOWHERE = -1
ELEMENTWISE = ("unary", "activation", "binary", "select", "detach")
SUMS = [{"binary": name} for name in ("add", "sub", "min", "max")]


def sources(graph: Graph, wanted: list[Ids]) -> dict[int, Ids]:
    """For each node, which of its numbers the `wanted` ones are made from without any weight."""
    marks: dict[int, Ids] = {}

    def mark(index: int, at: Ids | slice) -> None:
        marks.setdefault(index, np.zeros(graph.nodes[index].width, bool))[at] = True

    for ids in wanted:
        for owner in each_owner(ids):
            if owner != NO_NODE and not graph.nodes[owner].is_learnt:
                mark(owner, columns(ids[owners(ids) == owner]))
    for index, node in reversed(list(enumerate(graph.nodes))):
        if index not in marks:
            continue
        marked, first = marks[index], 0
        for source in node.inputs:
            channels = graph.nodes[source].shape[0]
            if node.indices is not None:
                mark(
                    source, marked[node.indices] if node.kind == "reduce" else node.indices[marked]
                )
            elif node.kind == "concat":
                mark(source, marked.reshape(-1, node.shape[0])[:, first : first + channels].ravel())
            elif node.kind in ELEMENTWISE and graph.nodes[source].shape == node.shape:
                mark(source, marked)
            elif marked.any():
                mark(source, slice(None))
            first += channels
    return marks


class Peers:
    """Which of an observation's numbers are scaled alike, and which not at all."""

    def __init__(self, count: int) -> None:
        self.leaders = list(range(count))
        self.is_raw = np.zeros(count, bool)

    def leader(self, column: int) -> int:
        while self.leaders[column] != column:
            self.leaders[column] = self.leaders[self.leaders[column]]
            column = self.leaders[column]
        return column

    def join(self, a: Ids, b: Ids) -> None:
        a, b = (each.ravel() for each in np.broadcast_arrays(a, b))
        for first, second in np.unique(
            np.stack([a, b])[:, np.minimum(a, b) >= 0], axis=1
        ).T.tolist():
            self.leaders[self.leader(first)] = self.leader(second)

    def follow(self, graph: Graph, result: int, argument: int, given: Ids) -> None:
        """From the node of the numbers, which are the `given` ones of an observation."""
        # For each number of a node, the one of the observation whose scale it has.
        origins = {argument: np.where(self.is_raw[given], NOWHERE, given)}
        # For each layer, those that it reads in each channel.
        read: dict[int, Ids] = {}
        for index in graph.needed_for(result):
            node = graph.nodes[index]
            if not any(source in origins for source in node.inputs):
                continue
            shapes = [graph.nodes[source].shape for source in node.inputs]
            x = [
                origins.get(source, np.full(graph.nodes[source].width, NOWHERE)).reshape(
                    -1, shape[0]
                )
                for source, shape in zip(node.inputs, shapes)
            ]
            if node.kind in ("view", "take"):
                origins[index] = x[0].ravel()[node.indices]
            elif node.kind == "concat":
                origins[index] = np.concatenate(x, 1).ravel()
            elif node.kind in ELEMENTWISE:
                origins[index] = np.broadcast_to(self.combine(node, x).ravel(), node.width)
            elif node.kind == "pool" or node.kind == "layer" and shares_weights(node, shapes[0]):
                layer = id(node.tensors or node)
                earlier = read.get(layer, x[0].max(0))
                read[layer] = known = np.where(earlier != NOWHERE, earlier, x[0].max(0))
                self.join(x[0], known)
                if node.kind == "pool":
                    origins[index] = np.tile(known, node.width // node.shape[0])

    def combine(self, node: Node, operands: list[Ids]) -> Ids:
        operands = operands[1:] if node.kind == "select" else operands
        if node.op in SUMS:
            self.join(*operands)
        # In a product, the other is likely a mask.
        main, *other = sorted(operands, key=lambda x: -len(np.unique(x[x != NOWHERE])))
        return np.where(main != NOWHERE, main, other[0]) if other else main

    def describe(self) -> list[int | None]:
        """As `Normalizer::peers` has them."""
        return [None if is_raw else self.leader(at) for at, is_raw in enumerate(self.is_raw)]


def shares_weights(layer: Node, read: tuple[int, int, int]) -> bool:
    """Whether it treats its places alike. One channel in a line may as well be unlike features."""
    is_flattening = layer.op["layer"]["kind"] == "linear" and layer.shape[1:] != read[1:]
    return not is_flattening and (read[0] > 1 or read[1] > 1)
