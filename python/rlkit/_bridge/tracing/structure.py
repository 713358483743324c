"""PyTorch's operators that reduce an axis, or pick along one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .elementwise import Rule, power, truth
from .ids import values_of
from .refusals import MIXES, RESHAPES, Refusal, lacks
from .values import Value

# They only move numbers about, so they work on ids as they are, unless an index depends on the data.
MOVES = {
    *("clone", "cat", "stack", "repeat", "flip", "roll", "tril", "triu", "diag_embed"),
    *("index", "index_select", "gather", "embedding", "select_scatter", "slice_scatter"),
    *("constant_pad_nd", "pixel_shuffle", "pixel_unshuffle", "im2col"),
    *(f"{kind}{n}d" for kind in ("reflection_pad", "replication_pad") for n in (1, 2)),
    *("upsample_nearest1d", "upsample_nearest2d"),
}


def counting_down(x: Value, axis: int) -> Value:
    """0, -1, -2 and so on along that axis."""
    shape = [side if at == axis % len(x.shape) else 1 for at, side in enumerate(x.shape)]
    return x.like(-np.arange(x.shape[axis]).reshape(shape))


def argmax(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    x, dim = (x.reshaped(-1), 0) if dim is None else (x, dim)
    return -x.equals(x.max(dim)).select(counting_down(x, dim), -math.inf).max(dim)


def largest(x: Value, dim: int | None = None, keepdim: bool = False) -> tuple[Value, ...]:
    return (x.max(None),) if dim is None else (x.max(dim), argmax(x, dim))


def smallest(x: Value, dim: int | None = None, keepdim: bool = False) -> tuple[Value, ...]:
    value, *index = largest(-x, dim)
    return (-value, *index)


def variance(x: Value, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Value:
    centred = x - x.mean(dim)
    return (centred * centred).sum(dim) / (x.count(dim) - (1 if correction is None else correction))


def root(x: Value) -> Value:
    """Its gradient at 0 is 0, as that of PyTorch's norms and deviations is."""
    is_zero = x.equals(0)
    return is_zero.select(0, is_zero.select(1, x).unary("sqrt"))


def norm(x: Value, ord: float = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Value:
    if ord == 2:
        return root((x * x).sum(dim))
    if ord <= 0:
        raise lacks(f"the order {ord}")
    size = x.unary("abs")
    return size.max(dim) if ord == math.inf else power(power(size, ord).sum(dim), 1 / ord)


def logsumexp(x: Value, dim: Any, keepdim: bool = False) -> Value:
    shift = x.max(dim).detach()
    return (x - shift).unary("exp").sum(dim).unary("ln") + shift


def softmax(x: Value, dim: int, *_: Any) -> Value:
    add = lambda node: x.graph.add("softmax", [node], x.graph.nodes[node].shape)
    return x.swapped(dim).each_row(add).swapped(dim)


def cumsum(x: Value, dim: int, **_: Any) -> Value:
    sums = [x.swapped(dim)[..., 0]]
    for index in range(1, x.shape[dim]):
        sums.append(sums[-1] + x.swapped(dim)[..., index])
    return x.of(np.stack([each.ids for each in sums], -1)).swapped(dim)


def one_hot(indices: Value, num_classes: int = -1) -> Value:
    if num_classes < 0:
        raise Refusal((RESHAPES[0], "give it num_classes"))
    return indices[..., None].equals(np.arange(num_classes))


def gather(x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    dim %= len(x.shape)
    within = tuple(slice(None if axis == dim else side) for axis, side in enumerate(index.shape))
    options = x[within].swapped(dim)[..., None, :]
    chosen = one_hot(index.swapped(dim), x.shape[dim]).select(options, 0).sum(-1)
    return chosen[..., 0].swapped(dim)


def index_put(x: Value, indices: list[Value], values: Value, accumulate: bool = False) -> Value:
    """Only `x[mask] = number`."""
    mask = indices[0]
    if accumulate or len(indices) > 1 or mask is None or mask.kind != "b" or values.ids.size > 1:
        raise lacks("anything but a mask and one number")
    spread = mask.reshaped(*mask.shape, *[1] * (len(x.shape) - len(mask.shape)))
    return spread.select(values.reshaped(), x)


def index(x: Value, indices: list[Value | None]) -> Value:
    """With indices that depend on the data."""
    if any(each is not None and each.kind == "b" for each in indices):
        raise Refusal(RESHAPES)
    given = [each.ids for each in indices if each is not None]
    if len(given) < len(indices) or any((ids > 0).any() for ids in given[:-1]):
        raise Refusal(("takes an index from the data", "use torch.gather, or nn.Embedding"))
    # As in `x[torch.arange(len(x)), chosen]`.
    *fixed, last = np.broadcast_arrays(*given)
    chosen, (count, *rest) = x.of(last), x.shape[len(fixed) :]
    options = x[tuple(values_of(ids).astype(int) for ids in fixed)]
    flags = one_hot(chosen.like(0).greater(chosen).select(chosen + count, chosen), count)
    return flags.reshaped(*flags.shape, *[1] * len(rest)).select(options, 0).sum(last.ndim)


def nll_loss(x: Value, target: Value, weight: Any, reduction: int, _: int) -> Value:
    if weight is not None:
        raise lacks("a weight for each class")
    each = -gather(x, -1, target[..., None])
    if reduction:
        raise Refusal((MIXES[0], 'give it reduction="none"'))
    return each


RULES: dict[str, Rule] = {
    "sum": lambda x, dim=None, keepdim=False, **_: x.sum(dim),
    "mean": lambda x, dim=None, keepdim=False, **_: x.mean(dim),
    "amax": lambda x, dim=None, keepdim=False: x.max(dim),
    "amin": lambda x, dim=None, keepdim=False: -(-x).max(dim),
    "max": largest,
    "min": smallest,
    "argmax": argmax,
    "argmin": lambda x, dim=None, keepdim=False: argmax(-x, dim),
    "any": lambda x, dim=None, keepdim=False: truth(x).max(dim),
    "all": lambda x, dim=None, keepdim=False: -(-truth(x)).max(dim),
    "var": variance,
    "std": lambda *given, **named: root(variance(*given, **named)),
    "var_mean": lambda x, dim=None, **named: (variance(x, dim, **named), x.mean(dim)),
    "linalg_vector_norm": norm,
    "norm": norm,
    "logsumexp": logsumexp,
    "_softmax": softmax,
    "_safe_softmax": softmax,
    "_log_softmax": lambda x, dim, *_: x - logsumexp(x, dim),
    "cumsum": cumsum,
    "gather": gather,
    "nll_loss_forward": nll_loss,
    "index": index,
    "index_put": index_put,
}
