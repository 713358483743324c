"""Arithmetic on tensors of ids, which adds operations to their graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .batch import OneSample
from .graph import Graph
from .ids import (
    NO_NODE,
    Ids,
    as_view,
    columns,
    constants,
    moved_to,
    only_owner,
    owners,
    samples,
    values_of,
)

BYTE_RANGE = 255


def operator(name: str, is_reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        a, b = (self.like(other), self) if is_reflected else (self, self.like(other))
        return a.binary(name, b)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of PyTorch's, with all its axes."""

    graph: Graph
    ids: Ids
    # NumPy's letter for its type: b, i or f. In the graph, all are floats.
    kind: str = "f"

    __add__ = __radd__ = operator("add")
    __mul__ = __rmul__ = operator("mul")
    __sub__, __rsub__ = operator("sub"), operator("sub", True)
    __truediv__, __rtruediv__ = operator("div"), operator("div", True)
    # In a tie, all of the gradient goes to this one.
    at_most, at_least = operator("min"), operator("max")
    greater, equals = operator("greater"), operator("equal")

    def __neg__(self) -> Value:
        return self.unary("neg")

    def __getitem__(self, index: Any) -> Value:
        return self.of(self.ids[index])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    def of(self, ids: Any) -> Value:
        return replace(self, ids=np.asarray(ids))

    def like(self, other: Any) -> Value:
        """Numbers become constants."""
        return other if isinstance(other, Value) else Value(self.graph, constants(other))

    def number(self) -> float | None:
        """If it is one constant throughout."""
        first = self.ids.flat[0]
        return float(values_of(first)) if first <= 0 and (self.ids == first).all() else None

    def unary(self, name: str) -> Value:
        return elementwise({"unary": name}, [self])

    def activation(self, name: str) -> Value:
        return elementwise({"activation": name}, [self])

    def detach(self) -> Value:
        return elementwise("detach", [self])

    def select(self, yes: Any, no: Any) -> Value:
        return elementwise("select", [self, self.like(yes), self.like(no)])

    def binary(self, name: str, other: Value) -> Value:
        number = other.number()
        is_neutral = number == {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(name, math.nan)
        undone = self.undone(name, number)
        if is_neutral or undone:
            shape = np.broadcast_shapes(self.shape, other.shape)
            return self.of(np.broadcast_to((undone or self).ids, shape))
        return elementwise({"binary": name}, [self, other])

    def undone(self, name: str, number: float | None) -> Value | None:
        """What this was made from, if this operation undoes a scaling by 255."""
        power, owner = byte_power(name, number), only_owner(self.ids)
        if not power or owner is None or owner == NO_NODE:
            return None
        node = self.graph.nodes[owner]
        by = self.graph.nodes[node.inputs[1]] if node.kind == "binary" else None
        if by is None or by.kind != "constant" or by.width > 1:
            return None
        earlier = byte_power(node.op["binary"], float(values_of(-np.array(by.op["constant"][0]))))
        return self.of(moved_to(self.ids, node.inputs[0])) if earlier == -power else None

    def tested(self) -> Value:
        """For what the user's code compares, or takes as a whole number."""
        self.graph.tested.append(self.ids)
        return self

    def axes(self, given: int | Sequence[int] | None) -> list[int]:
        """As PyTorch reads them, for which none means all."""
        listed = [given] if isinstance(given, int) else given or range(self.ids.ndim)
        return [axis % self.ids.ndim for axis in listed if self.ids.ndim]

    def count(self, axes: int | Sequence[int] | None) -> int:
        return math.prod(self.shape[axis] for axis in self.axes(axes))

    def sum(self, axes: int | Sequence[int] | None) -> Value:
        """The axes stay, with a length of 1. So they do in the next two."""
        return self.reduce("sum", self.axes(axes))

    def max(self, axes: int | Sequence[int] | None) -> Value:
        return self.reduce("max", self.axes(axes))

    def mean(self, axes: int | Sequence[int] | None) -> Value:
        return self.sum(axes) * (1 / self.count(axes))

    def settled(self) -> Value:
        """The same numbers as one node's."""
        return elementwise(None, [self])

    def reduce(self, reduction: str, axes: list[int]) -> Value:
        count = math.prod(self.shape[axis] for axis in axes)
        if count == 1:
            return self
        last = list(range(-len(axes), 0))
        sample = OneSample(np.moveaxis(self.settled().ids, axes, last).reshape(-1, count))
        graph, rows = self.graph, sample.rows
        node, ranks, sides = graph.whole(rows), np.arange(len(rows)), None
        if node is not None:
            ranks = np.argsort(np.argsort(columns(rows).min(1)))
            into = np.empty(rows.size, np.int64)
            into[columns(rows)] = ranks[:, None]
            sides = as_view(into)
        if node is None or sides is None:
            node, ranks = graph.node_of(rows[None]), np.arange(len(rows))
            into, sides = ranks.repeat(count), [(len(rows), 1), (count, 0)]
        # Channels that are kept stay the channels.
        channels = graph.nodes[node].shape[0]
        channels = channels if sides[-1][1] and sides[-1][0] % channels == 0 else len(rows)
        op = {"reduction": reduction, "sides": [(length, step == 0) for length, step in sides]}
        shape = (channels, 1, len(rows) // channels)
        result = graph.add({"reduce": op}, [node], shape, indices=into)
        kept = [1 if axis in axes else side for axis, side in enumerate(self.shape)]
        return Value(graph, sample.for_all(graph.ids_of(result).ravel()[ranks]).reshape(kept))

    def each_row(self, operation: Callable[[int], int]) -> Value:
        """Makes the last axis a node's channels. `operation` gives a node with the same places."""
        sample = OneSample(self.ids.reshape(-1, self.shape[-1]))
        node, places = self.graph.node_of_rows(sample.rows)
        results = self.graph.ids_of(operation(node)).reshape(len(places), -1)[places]
        return Value(self.graph, sample.for_all(results).reshape(*self.shape[:-1], -1))

    def swapped(self, axis: int, other: int = -1) -> Value:
        return self.of(self.ids.swapaxes(axis, other))

    def reshaped(self, *shape: int) -> Value:
        return self.of(self.ids.reshape(shape))


def byte_power(name: str, number: float | None) -> int:
    """1 if this operation multiplies by 255, -1 if it divides by that, and else 0."""
    sign = {"mul": 1, "div": -1}.get(name, 0)
    powers = (p for p in (1, -1) if number and math.isclose(number, BYTE_RANGE**p, rel_tol=1e-6))
    return sign * next(powers, 0)


def running_axis(ids: Ids) -> int | None:
    """The one along which its numbers are neighbours in their node."""
    corner = [side - 1 for side in ids.shape]
    for axis in reversed(range(ids.ndim)):
        before = [*corner[:axis], max(corner[axis] - 1, 0), *corner[axis + 1 :]]
        if ids[tuple(corner)] > 0 and ids[tuple(corner)] - ids[tuple(before)] == 1:
            return axis
    return None


def elementwise(op: Any, operands: list[Value]) -> Value:
    """The result lies as an operand's node does, if it can. Without an `op`, it is the one operand."""
    graph, shape = operands[0].graph, np.broadcast_shapes(*(x.shape for x in operands))
    arrays = [np.broadcast_to(x.ids, shape or (1,)) for x in operands]
    axis = next((found for found in map(running_axis, arrays) if found is not None), -1)
    table = np.stack([np.moveaxis(array, axis, -1) for array in arrays], -1)
    sample = OneSample(table.reshape(-1, len(arrays)))
    rows, order = sample.rows, np.arange(len(sample.rows))
    is_uniform = (rows == rows[0]).all(0)

    channels = table.shape[-2]
    is_batch = len(np.unique(samples(table.reshape(-1, channels, len(arrays))[-1]).min(1))) > 2
    channels = len(rows) if is_batch or len(rows) % channels else channels
    sides = (1, 1, 1) if is_uniform.all() else (1, len(rows) // channels, channels)
    for ids in rows.T:
        if (lead := graph.whole(ids)) is not None:
            order, sides = columns(ids), graph.ids_of(lead).shape
            break
    placed = np.empty_like(rows)
    placed[order] = rows
    inputs = [
        graph.node_of(ids[:1].reshape(1, 1, 1) if is_one else ids.reshape(sides))
        for ids, is_one in zip(placed.T, is_uniform)
    ]
    node = graph.add(op, inputs, (sides[2], *sides[:2])) if op else inputs[0]
    results = sample.for_all(np.broadcast_to(graph.ids_of(node).ravel(), len(rows))[order])
    return Value(graph, np.moveaxis(results.reshape(table.shape[:-1]), -1, axis).reshape(shape))


def without_gradient(value: Value) -> Value:
    """The same, with each node that a gradient reaches detached."""
    graph, ids = value.graph, value.ids
    sources = owners(ids)
    for owner in np.unique(sources).tolist():
        if owner != NO_NODE and graph.nodes[owner].varies:
            detached = graph.add("detach", [graph.computed(owner)], graph.nodes[owner].shape)
            ids = np.where(sources == owner, moved_to(ids, detached), ids)
    return value.of(ids)
