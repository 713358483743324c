"""How a module's observations can be normalised without breaking what it does with them.

What it compares, takes as an index or does arithmetic on has to stay as it is. What it reads with the
same weights, as the members of a set or the pixels of a board, has to be scaled alike.
"""

from __future__ import annotations

import numpy as np

from .graph import Graph, Node
from .ids import NO_NODE, Ids, columns, each_owner, owners, values_of
from .values import byte_power

NOWHERE = -1
ELEMENTWISE = ("unary", "activation", "binary", "select", "detach")
SUMS = [{"binary": name} for name in ("add", "sub", "min", "max")]
# What means the same for normalised numbers. The binary ones do so only between two observed numbers.
CARRYING = ("view", "take", "concat", "pool", "select", "detach")
SCALE_FREE = [*SUMS, {"binary": "mul"}, {"unary": "neg"}]


def in_own_units(graph: Graph, result: int) -> tuple[list[Ids], list[Ids]]:
    """What a module works on with no weights that learn, other than to scale it by 255; and the part of
    that which it takes to be large, as bytes are."""
    worked: list[Ids] = []
    large: list[Ids] = []
    constants: dict[int, Ids] = {}
    for index in graph.needed_for(result):
        node = graph.nodes[index]
        read = [graph.ids_of(source).ravel() for source in node.inputs]
        given = [constants[source] for source in node.inputs if source in constants]
        if node.kind == "constant":
            constants[index] = np.abs(values_of(-np.array(node.op["constant"])))
        elif given and len(given) == len(read) and not node.is_learnt:
            constants[index] = np.concatenate(given)
        elif node.tensors:
            worked += read * all(tensor.is_frozen for tensor in node.tensors)
        elif node.is_learnt:
            worked += read[1:] * (node.op == {"binary": "div"})
        elif node.kind == "binary" and given:
            name, size = node.op["binary"], float(given[0].max())
            if not (len(given[0]) == 1 and byte_power(name, size)):
                worked += read
                large += read * (size < 0.2 if name == "mul" else size > 5)
        elif node.kind not in CARRYING and node.op not in SCALE_FREE:
            worked += read
    return worked, large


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
