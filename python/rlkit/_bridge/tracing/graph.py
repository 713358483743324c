"""rlkit's graph under construction, in the form that src/run/checkpoint/graph.rs reads.

A node's shape is channels, height and width. Its numbers are counted by place, with the channels last.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .ids import (
    NO_NODE,
    Ids,
    as_view,
    columns,
    distinct,
    each_owner,
    only_owner,
    owners,
    values_of,
    variables,
)

Shape = tuple[int, int, int]
# The op of what stands for one of the module's parameters. Only parts of it become tensors.
PARAMETER = "of the module"
# The ops that pass no gradient on.
FLAT = [
    "detach",
    {"binary": "greater"},
    {"binary": "equal"},
    {"unary": "floor"},
    {"unary": "round"},
]


@dataclass
class Tensor:
    name: str
    # Of a parameter, or constants; in the tensor's own shape.
    ids: Ids
    is_frozen: bool


@dataclass
class Node:
    op: Any
    inputs: list[int]
    shape: Shape
    # Whether a gradient reaches it, and whether it depends on any weight.
    varies: bool = False
    is_learnt: bool = False
    # For a view: each number's index in its input. For a reduction: each input's in it.
    indices: Ids | None = None
    tensors: list[Tensor] = field(default_factory=list)
    name: str = ""

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> str:
        return self.op if isinstance(self.op, str) else str(next(iter(self.op)))


class Entangled(Exception):
    """Two kinds of layer want the same numbers of this parameter, which each lays out in its own way."""


class Graph:
    def __init__(self, plain: set[str] | None) -> None:
        """The `plain` parameters are no layer's. With None, there are no layers at all."""
        self.plain = plain
        self.nodes: list[Node] = []
        self.known: dict[str, int] = {}
        self.layers: dict[Any, list[Tensor]] = {}
        self.claimed: dict[int, Ids] = {}
        # What the user's code has compared or taken as an index, and divided or multiplied by 255.
        self.tested: list[Ids] = []
        self.rescaled: dict[int, list[Ids]] = {-1: [], 1: []}

    def leaf(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def add(self, op: Any, inputs: list[int], shape: Shape, **more: Any) -> int:
        node = Node(op, inputs, shape, **more)
        key = json.dumps([op, inputs, shape, id(node.tensors) if node.tensors else 0])
        if key not in self.known:
            read = [self.nodes[index] for index in inputs]
            node.varies = op not in FLAT and any(each.varies for each in read)
            node.varies |= any(not tensor.is_frozen for tensor in node.tensors)
            node.is_learnt = bool(node.tensors) or any(each.is_learnt for each in read)
            self.known[key] = self.leaf(node)
        return self.known[key]

    def ids_of(self, node: int) -> Ids:
        channels, height, width = self.nodes[node].shape
        return variables(node, np.arange(self.nodes[node].width)).reshape(height, width, channels)

    def whole(self, ids: Ids) -> int | None:
        """The node whose numbers these are, each once and in any order."""
        node = only_owner(ids)
        if node is None or node == NO_NODE or ids.size != self.nodes[node].width:
            return None
        is_each_once = np.bincount(columns(ids).ravel()).max() == 1
        return self.computed(node) if is_each_once else None

    def computed(self, index: int) -> int:
        """For a parameter, a node that has its numbers in every row."""
        node = self.nodes[index]
        if node.op != PARAMETER:
            return index
        return self.layer("parameter", [self.ids_of(index).ravel()], [], node.shape)

    def can_hold(self, ids: Ids) -> bool:
        """Whether these can be a layer's tensor."""
        node = only_owner(ids)
        if self.plain is None or node is None:
            return False
        if node == NO_NODE:
            return bool(np.isfinite(values_of(ids)).all())
        is_free = self.nodes[node].op == PARAMETER and self.nodes[node].name not in self.plain
        return is_free and np.bincount(columns(ids).ravel()).max() == 1

    def layer(self, kind: Any, tensors: list[Ids], inputs: list[int], shape: Shape) -> int:
        read = [self.nodes[index].shape for index in inputs]
        flattened = read[0] if kind == "linear" and shape[1:] == (1, 1) != read[0][1:] else None
        family = kind if isinstance(kind, str) else next(iter(kind))
        key = (family, flattened, *((ids.shape, ids.tobytes()) for ids in tensors))
        if key not in self.layers:
            self.layers[key] = [self.claim(ids) for ids in tensors]
        node = self.add({"layer": {"kind": kind}}, inputs, shape, tensors=self.layers[key])
        # No backend then works out a gradient for frozen weights, only to drop it.
        return node if self.nodes[node].varies else self.add("detach", [node], shape)

    def claim(self, ids: Ids) -> Tensor:
        owner = each_owner(ids)[0]
        if owner == NO_NODE:
            return Tensor("constant", ids, True)
        node = self.nodes[owner]
        taken = self.claimed.setdefault(owner, np.zeros(node.width, bool))
        if taken[columns(ids)].any():
            raise Entangled(node.name)
        taken[columns(ids)] = True
        return Tensor(node.name, ids, not node.varies)

    def node_of(self, ids: Ids) -> int:
        """A node that has just these numbers. Their axes are height, width and channels."""
        shape, owner = (ids.shape[2], ids.shape[0], ids.shape[1]), only_owner(ids)
        if owner == NO_NODE:
            return self.constant(ids, shape)
        if owner is not None:
            return self.take(self.computed(owner), columns(ids).ravel(), shape)
        sources = owners(ids)
        cuts = np.flatnonzero(np.diff(sources[0, 0])) + 1
        if (sources == sources[0, 0]).all() and len(cuts) < 4 * len(each_owner(ids)):
            return self.add("concat", list(map(self.node_of, np.split(ids, cuts, 2))), shape)
        parts, indices, width = [], np.empty(ids.shape, np.int64), 0
        for source in each_owner(ids):
            part, places = distinct(ids[sources == source])
            parts.append(self.node_of(part.reshape(1, 1, -1)))
            indices[sources == source], width = width + places, width + len(part)
        return self.take(self.add("concat", parts, (width, 1, 1)), indices.ravel(), shape)

    def node_of_rows(self, rows: Ids) -> tuple[int, Ids]:
        """One with a place for each row, and which place that is."""
        node, starts = self.whole(rows), columns(rows[:, :1])
        if node is not None and self.nodes[node].shape[0] == rows.shape[1]:
            is_place = columns(rows) == starts - starts % rows.shape[1] + np.arange(rows.shape[1])
            if is_place.all():
                return node, starts[:, 0] // rows.shape[1]
        return self.node_of(rows[None]), np.arange(len(rows))

    def constant(self, ids: Ids, shape: Shape) -> int:
        """What repeats along an axis is stored once."""
        for axis in range(3):
            if (ids == (first := ids.take([0], axis))).all():
                ids = first
        row = self.add({"constant": (-ids).ravel().tolist()}, [], (ids.size, 1, 1))
        places = np.arange(ids.size).reshape(ids.shape)
        return self.take(row, np.broadcast_to(places, (*shape[1:], shape[0])).ravel(), shape)

    def take(self, node: int, indices: Ids, shape: Shape) -> int:
        if shape == self.nodes[node].shape and (indices == np.arange(len(indices))).all():
            return node
        sides = as_view(indices)
        view = {"view": {"start": int(indices[0]), "sides": sides}}
        op = {"take": indices.tolist()} if sides is None else view
        return self.add(op, [node], shape, indices=indices)

    def needed_for(self, result: int) -> list[int]:
        needed = {result}
        for index in range(result, -1, -1):
            needed.update(self.nodes[index].inputs if index in needed else [])
        return sorted(needed)

    def finish(self, result: int) -> tuple[dict[str, Any], list[Tensor]]:
        """Without what the `result` does not need."""
        places = {index: place for place, index in enumerate(self.needed_for(result))}
        nodes: list[dict[str, Any]] = []
        tensors: list[Tensor] = []
        firsts: dict[int, int] = {}
        for node in (self.nodes[index] for index in places):
            op = node.op
            if node.tensors:
                if firsts.setdefault(id(node.tensors), len(tensors)) == len(tensors):
                    tensors += node.tensors
                op = {"layer": {**op["layer"], "tensor": firsts[id(node.tensors)]}}
            nodes.append(
                {"op": op, "inputs": [places[x] for x in node.inputs], "shape": node.shape}
            )
        names = [tensor.name for tensor in tensors]
        stored = [
            {
                "name": name if names.count(name) == 1 else f"{name}:{names[:index].count(name)}",
                "shape": tensor.ids.shape,
                "frozen": tensor.is_frozen,
            }
            for index, (name, tensor) in enumerate(zip(names, tensors))
        ]
        return {"nodes": nodes, "tensors": stored, "outputs": {"result": places[result]}}, tensors
