"""PyTorch's operators that have weights or windows, and its matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .batch import OneSample
from .elementwise import Rule
from .graph import Graph
from .ids import ANY_SAMPLE, Ids, columns, constants, samples
from .refusals import BATCH_NORM, Refusal, lacks
from .structure import one_hot
from .values import Value, running_axis

Pair = list[int]
FLOAT_EPSILON = float(np.finfo(np.float32).eps)


def tensor_for(graph: Graph, given: Value | None, width: int, otherwise: float) -> Ids | None:
    """A layer's bias or gain, unless it is one that has to be applied afterwards."""
    if given is None:
        return constants(np.full(width, otherwise))
    return given.ids if given.shape == (width,) and graph.can_hold(given.ids) else None


def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """`weight` has a row for each input."""
    graph, width = x.graph, weight.shape[1]
    if not graph.can_hold(weight.ids):
        sample = OneSample(x.ids)
        y = x.of(sample.for_all(multiply(graph, sample.rows[None], weight.ids[None])))
        return y if bias is None else y + bias
    if (biases := tensor_for(graph, bias, width, 0)) is None:
        return linear(x, weight) + bias
    tensors, sample = [weight.ids, biases], OneSample(x.ids)
    image = graph.whole(sample.rows) if len(sample.rows) == 1 else None
    if image is not None:
        as_flattened = columns(graph.ids_of(image)).transpose(2, 0, 1).ravel()
        if (columns(sample.rows[0]) == as_flattened).all():
            flat = graph.layer("linear", tensors, [image], (width, 1, 1))
            return Value(graph, sample.for_all(graph.ids_of(flat)))
    return x.each_row(
        lambda node: graph.layer("linear", tensors, [node], (width, *graph.nodes[node].shape[1:]))
    )


def multiply(graph: Graph, a: Ids, b: Ids) -> Ids:
    """One sample's matrices, each factor in whichever order its numbers lie."""
    (count, rows, _), width, transposed = a.shape, b.shape[2], "neither"
    if running_axis(b) == 1:
        b, transposed = b.swapaxes(1, 2), "second"
    elif running_axis(a) == 1:
        a, transposed = a.swapaxes(1, 2), "first"
    inputs = []
    for factor in (a, b):
        node, places = graph.node_of_rows(factor.reshape(-1, factor.shape[2]))
        inputs.append(node if (places == np.arange(len(places))).all() else graph.node_of(factor))
    op = {"product": {"count": count, "transposed": transposed}}
    return graph.ids_of(graph.add(op, inputs, (width, count, rows)))


def is_shared(matrices: Value) -> bool:
    """Whether they are all one, which no sample has a part in."""
    ids = matrices.ids
    return bool((ids == ids[0]).all() and (samples(ids[0]) == ANY_SAMPLE).all())


def bmm(a: Value, b: Value) -> Value:
    count, rows, depth = a.shape
    if is_shared(b):
        return linear(a.reshaped(-1, depth), b[0]).reshaped(count, rows, -1)
    if is_shared(a):
        return bmm(b.swapped(1), a.swapped(1)).swapped(1)
    sample = OneSample(np.concatenate([x.ids.reshape(count, -1) for x in (a, b)], 1))
    first, second = np.split(sample.rows, [rows * depth], 1)
    results = multiply(a.graph, first.reshape(-1, rows, depth), second.reshape(-1, *b.shape[1:]))
    return Value(a.graph, sample.for_all(results).reshape(count, rows, -1))


def mm(a: Value, b: Value) -> Value:
    return bmm(a[None], b[None])[0]


def addmm(bias: Value, x: Value, weight: Value, beta: float = 1, alpha: float = 1) -> Value:
    if beta == alpha == 1 and is_shared(weight[None]):
        return linear(x, weight, bias)
    return mm(x, weight) * alpha + bias * beta


def each_image(x: Value, operation: Callable[[int], int]) -> Value:
    """`x` has the axes channel, row and column last. A sample may have several images."""
    by_place = np.moveaxis(x.ids, -3, -1)
    sample = OneSample(by_place.reshape(-1, math.prod(x.shape[-3:])))
    nodes = (operation(x.graph.node_of(row.reshape(by_place.shape[-3:]))) for row in sample.rows)
    results = np.stack(list(map(x.graph.ids_of, nodes)))
    images = sample.for_all(results).reshape(*x.shape[:-3], *results.shape[1:])
    return Value(x.graph, np.moveaxis(images, -1, -3))


def window_on(x: Value, *given: Sequence[int]) -> tuple[dict[str, Pair], tuple[int, int]]:
    """Of a kernel, a stride and a padding; with the height and width that it gives."""
    kernel, stride, padding = (list(sides) * (2 // len(sides)) for sides in given)
    height, width = (
        (n + 2 * p - k) // s + 1 for n, k, s, p in zip(x.shape[-2:], kernel, stride, padding)
    )
    return {"kernel": kernel, "stride": stride, "padding": padding}, (height, width)


def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    transposed: bool,
    output_padding: Pair,
    groups: int,
) -> Value:
    graph, filters = x.graph, weight.shape[0]
    for is_so, what in [
        (transposed, "transposed=True"),
        (len(weight.shape) > 4, "three dimensions"),
        (max(dilation) > 1, "dilation"),
        (any(p >= k for p, k in zip(padding, weight.shape[2:])), "padding as wide as its kernel"),
        (not graph.can_hold(weight.ids), "weights that are computed, or that another layer has"),
    ]:
        if is_so:
            raise lacks(what)
    if len(weight.shape) == 3:
        x, weight, stride, padding = x[:, :, None], weight[:, :, None], [1, *stride], [0, *padding]
    window, sides = window_on(x, weight.shape[2:], stride, padding)
    biases = tensor_for(graph, bias, filters, 0)
    own = constants(np.zeros(filters)) if biases is None else biases

    def group(x: Ids, *tensors: Ids) -> Ids:
        kind, shape = {"windowed": window}, (filters // groups, *sides)
        return each_image(
            Value(graph, x), lambda node: graph.layer(kind, list(tensors), [node], shape)
        ).ids

    parts = map(
        group, np.split(x.ids, groups, 1), np.split(weight.ids, groups), np.split(own, groups)
    )
    y = x.of(np.concatenate(list(parts), 1))
    return affine(y, None, bias if biases is None else None, 2)


def pool(x: Value, reduction: str, kernel: Pair, stride: Pair, padding: Pair, ceil: bool) -> Value:
    window, sides = window_on(x, kernel, stride or kernel, padding)
    spans = zip(x.shape[-2:], *window.values())
    if ceil and any((n + 2 * p - k) % s for n, k, s, p in spans):
        raise lacks("ceil_mode=True")
    op = {"pool": {"reduction": reduction, "window": window}}
    return each_image(x, lambda node: x.graph.add(op, [node], (x.shape[-3], *sides)))


def max_pool(
    x: Value,
    kernel: Pair,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil: bool = False,
) -> Value:
    if max(dilation) > 1:
        raise lacks("dilation")
    return pool(x, "max", kernel, stride, padding, ceil)


def average_pool(
    x: Value,
    kernel: Pair,
    stride: Any = (),
    padding: Any = (0,),
    ceil: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    window, sides = window_on(x, kernel, stride or kernel, padding)
    counts = []
    for n, side, k, s, p in zip(x.shape[-2:], sides, *window.values()):
        starts = np.arange(side) * s - p
        counts.append(k if count_include_pad else np.minimum(starts + k, n) - np.maximum(starts, 0))
    return pool(x, "sum", kernel, stride, padding, ceil) / (divisor_override or np.outer(*counts))


def adaptive(reduce: Callable[[Value, int], Value]) -> Rule:
    def apply(x: Value, output_size: Pair) -> Value:
        for axis, count in zip((-2, -1), output_size):
            x, side = x.swapped(axis), x.shape[axis]
            if side % count == 0:
                x = reduce(x.reshaped(*x.shape[:-1], count, -1), -1)[..., 0]
            else:
                spans = (
                    x[..., i * side // count : -((i + 1) * side // -count)] for i in range(count)
                )
                x = x.of(np.concatenate([reduce(span, -1).ids for span in spans], -1))
            x = x.swapped(axis)
        return x

    return apply


def norm(x: Value, shape: Pair, weight: Any, bias: Any, epsilon: float, is_centred: bool) -> Value:
    """Over its last axes, which have this `shape`."""
    graph, width = x.graph, math.prod(shape)
    gains, shifts = (tensor_for(graph, given, width, n) for given, n in [(weight, 1), (bias, 0)])
    if len(shape) > 1 or graph.plain is None or gains is None or shifts is None:
        return affine(standardised(x, [range(-len(shape), 0)], epsilon, is_centred), weight, bias)
    kind = {"norm": {"epsilon": epsilon, "centred": is_centred}}
    return x.each_row(
        lambda node: graph.layer(kind, [gains, shifts], [node], graph.nodes[node].shape)
    )


def standardised(x: Value, stages: list[Any], epsilon: float, is_centred: bool = True) -> Value:
    """Over the axes of all `stages`. What the first leaves is spread as a whole, which is quicker."""

    def overall(values: Value, then: Callable[[Value], Value] = lambda mean: mean) -> Value:
        mean = first = values.mean(stages[0])
        for axes in stages[1:]:
            mean = mean.mean(axes)
        return first.of(np.broadcast_to(then(mean).ids, first.shape)).settled()

    x = x - overall(x) if is_centred else x
    return x * overall(x * x, lambda variance: 1 / (variance + epsilon).unary("sqrt"))


def affine(x: Value, weight: Value | None, bias: Value | None, trailing: int = 0) -> Value:
    """`x` has so many `trailing` axes after those of the weights."""
    at = (..., *[None] * trailing)
    x = x if weight is None else x * weight[at]
    return x if bias is None else x + bias[at]


def group_norm(
    x: Value,
    weight: Any,
    bias: Any,
    count: int,
    channels: int,
    places: int,
    groups: int,
    epsilon: float,
) -> Value:
    y = standardised(x.reshaped(count, groups, -1, places), [3, 2], epsilon)
    return affine(y.reshaped(count, channels, places), weight, bias, 1)


def batch_norm(
    x: Value,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    _: float,
    epsilon: float,
) -> Value:
    """An instance norm comes as one of these, with a batch of one."""
    x = x.reshaped(*x.shape[:2], -1)
    if training and (x.shape[0] > 1 or mean is not None):
        raise Refusal(BATCH_NORM)
    if training:
        return affine(standardised(x, [2], epsilon), weight, bias, 1)
    scale = 1 / (variance + epsilon).unary("sqrt")
    scale = scale if weight is None else scale * weight
    return affine(x, scale, (0 if bias is None else bias) - mean * scale, 1)


def rms_norm(
    x: Value, normalized_shape: Pair, weight: Any = None, eps: float | None = None
) -> Value:
    return norm(x, normalized_shape, weight, None, FLOAT_EPSILON if eps is None else eps, False)


def embedding(
    table: Value, indices: Value, padding_idx: int = -1, by_frequency: bool = False, *_: Any
) -> Value:
    graph, (rows, width) = table.graph, table.shape
    if by_frequency:
        raise lacks("scale_grad_by_freq=True")
    if graph.can_hold(table.ids):
        sample = OneSample(indices.ids.reshape(-1, 1))
        vector, shape = graph.node_of(sample.rows.reshape(1, 1, -1)), (width, 1, len(sample.rows))
        found = graph.layer("embedding", [table.ids], [vector], shape)
        y = Value(graph, sample.for_all(graph.ids_of(found)))
    else:
        y = linear(one_hot(indices.reshaped(-1), rows), table)
    if padding_idx < 0:
        return y
    return indices.reshaped(-1, 1).equals(padding_idx).select(y.detach(), y)


RULES: dict[str, Rule] = {
    "mm": mm,
    "bmm": bmm,
    "addmm": addmm,
    "baddbmm": lambda x, a, b, beta=1, alpha=1: bmm(a, b) * alpha + (x * beta if beta else 0),
    "mv": lambda a, b: mm(a, b[:, None]),
    "dot": lambda a, b: (a * b).sum(0),
    "convolution": convolution,
    "max_pool2d_with_indices": max_pool,
    "avg_pool2d": average_pool,
    "_adaptive_avg_pool2d": adaptive(Value.mean),
    "adaptive_max_pool2d": adaptive(Value.max),
    "native_layer_norm": lambda *given: norm(*given, is_centred=True),  # type: ignore[misc]
    "native_group_norm": group_norm,
    "native_batch_norm": batch_norm,
    "embedding": embedding,
}
