"""PyTorch's elementwise operators, under their names in `torch.ops.aten`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .refusals import lacks
from .values import Value, byte_power

Rule = Callable[..., Any]
LARGEST = float(np.finfo(np.float32).max)


def pair(a: Any, b: Any) -> tuple[Value, Value]:
    """Either may be a number."""
    value = a if isinstance(a, Value) else b
    return value.like(a), value.like(b)


def kind_of(dtype: torch.dtype) -> str:
    if dtype.is_complex or dtype.is_floating_point and dtype.itemsize < 4:
        raise lacks(str(dtype))
    return "f" if dtype.is_floating_point else "b" if dtype == torch.bool else "i"


def truth(x: Value) -> Value:
    return x if x.kind == "b" else x.tested().select(1, 0)


def truncated(x: Value) -> Value:
    return x.greater(0).select(x.unary("floor"), -(-x).unary("floor"))


def cast(x: Value, kind: str) -> Value:
    if kind == "i" and x.kind == "f":
        return truncated(x.tested())
    return truth(x) if kind == "b" else x


def comparison(rule: Callable[[Value, Value], Value]) -> Rule:
    return lambda a, b: rule(*(x.tested() for x in pair(a, b)))


def bitwise(rule: Rule) -> Rule:
    def apply(*operands: Any) -> Any:
        if any(isinstance(x, Value) and x.kind != "b" for x in operands):
            raise lacks("integers")
        return rule(*operands)

    return apply


def add(first: Any, second: Any, alpha: float = 1) -> Value:
    a, b = pair(first, second)
    return a.at_least(b) if a.kind == b.kind == "b" else a + b * alpha


def scaling(name: str, first: Any, second: Any) -> Value:
    a, b = pair(first, second)
    a, b = (b, a) if name == "mul" and a.number() is not None else (a, b)
    if power := byte_power(name, b.number()):
        a.graph.rescaled[power].append(a.ids)
    return a.binary(name, b)


def divide(a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    quotient = scaling("div", a, b)
    if rounding_mode is None:
        return quotient
    return (
        truncated(quotient.tested())
        if rounding_mode == "trunc"
        else quotient.tested().unary("floor")
    )


def extreme(name: str) -> Rule:
    """PyTorch halves the gradient in a tie."""

    def apply(first: Any, second: Any) -> Value:
        a, b = pair(first, second)
        return a.equals(b).select(a * 0.5 + b * 0.5, a.binary(name, b))

    return apply


def clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    x = x if min is None else x.at_least(min)
    return x if max is None else x.at_most(max)


def hardtanh(x: Value, low: float = -1, high: float = 1) -> Value:
    """Unlike `clamp`, it has no gradient at its bounds."""
    return x.greater(low).select(x.like(high).greater(x).select(x, high), low)


def power(base: Any, exponent: Any) -> Value:
    x, y = pair(base, exponent)
    number = y.number()
    if number is not None and number < 0:
        return 1 / power(x, -number)
    if number in (0.5, 1):
        return x.unary("sqrt") if number == 0.5 else x
    if number is not None and number > 0 and number.is_integer():
        half = power(x, number // 2)
        return half * half * x if number % 2 else half * half
    if number == 0:
        return x.like(np.ones(x.shape))
    is_zero = x.equals(0)
    return is_zero.select(0, (y * is_zero.select(1, x).unary("ln")).unary("exp"))


def leaky(x: Value, negative_slope: Any = 0.01) -> Value:
    if not isinstance(negative_slope, Value) and negative_slope == 0.01:
        return x.activation("leaky_relu")
    return x.greater(0).select(x, x * negative_slope)


def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if alpha == input_scale == 1:
        return x.activation("elu") * scale
    return x.greater(0).select(x, (x * input_scale).activation("elu") * alpha) * scale


def gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        return x.activation("gelu")
    slope = 2 * math.sqrt(2 / math.pi)
    return x * (x * (x * x * (0.044715 * slope) + slope)).unary("sigmoid")


def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    soft = (x * -beta).unary("log_sigmoid") * (-1 / beta)
    return soft if threshold >= 20 else (x * beta).greater(threshold).select(x, soft)


def glu(x: Value, dim: int = -1) -> Value:
    values, gates = map(x.of, np.split(x.ids, 2, dim))
    return values * gates.unary("sigmoid")


def nan_to_num(x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Value:
    x = x.equals(x).select(x, nan or 0)
    x = x.equals(math.inf).select(LARGEST if posinf is None else posinf, x)
    return x.equals(-math.inf).select(-LARGEST if neginf is None else neginf, x)


def loss(rule: Callable[..., Value]) -> Rule:
    """Of the difference. PyTorch's reductions are none, the mean and the sum."""

    def apply(x: Value, target: Value, reduction: int = 1, *more: float) -> Value:
        each = rule(x - target, *more)
        return each if reduction == 0 else each.mean(None) if reduction == 1 else each.sum(None)

    return apply


def huber(miss: Value, delta: float = 1) -> Value:
    size = miss.unary("abs")
    return size.greater(delta).select((size - 0.5 * delta) * delta, miss * miss * 0.5)


def unary(name: str) -> Rule:
    return lambda x: x.unary(name)


def activation(name: str) -> Rule:
    return lambda x: x.activation(name)


RULES: dict[str, Rule] = {
    **{name: unary(name) for name in ("neg", "abs", "exp", "sigmoid", "sqrt", "sin", "erf")},
    **{name: activation(name) for name in ("relu", "tanh", "silu")},
    "_to_copy": lambda x, dtype=None, **_: cast(x, kind_of(dtype) if dtype else x.kind),
    "copy": lambda to, x, non_blocking=False: cast(to.like(x), to.kind),
    "fill": lambda to, x: cast(to.like(x), to.kind),
    "zero": lambda to: to.like(0),
    "add": add,
    "sub": lambda a, b, alpha=1: pair(a, b)[0] - pair(a, b)[1] * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: scaling("mul", a, b),
    "div": divide,
    "floor_divide": lambda a, b: divide(a, b, "floor"),
    "remainder": lambda a, b: a - divide(a, b, "floor") * b,
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "addcdiv": lambda x, a, b, value=1: x + a / b * value,
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.unary("sqrt"),
    "pow": power,
    "log": unary("ln"),
    "log2": lambda x: x.unary("ln") * (1 / math.log(2)),
    "log10": lambda x: x.unary("ln") * (1 / math.log(10)),
    "log1p": lambda x: (x + 1).unary("ln"),
    "expm1": lambda x: x.unary("exp") - 1,
    "atanh": lambda x: ((1 + x) / (1 - x)).unary("ln") * 0.5,
    "cos": lambda x: (x + math.pi / 2).unary("sin"),
    **dict.fromkeys(("sign", "sgn"), lambda x: x.greater(0) - x.like(0).greater(x)),
    "floor": lambda x: x.tested().unary("floor"),
    "ceil": lambda x: -(-x.tested()).unary("floor"),
    "trunc": lambda x: truncated(x.tested()),
    "round": lambda x, decimals=0: (x.tested() * 10**decimals).unary("round") / 10**decimals,
    "clamp": clamp,
    "clamp_min": clamp,
    "clamp_max": lambda x, max: clamp(x, None, max),
    "minimum": extreme("min"),
    "maximum": extreme("max"),
    "gelu": gelu,
    "elu": elu,
    "celu": lambda x, alpha=1: elu(x, alpha, 1, 1 / alpha),
    "leaky_relu": leaky,
    "_prelu_kernel": leaky,
    "threshold": lambda x, threshold, value: x.greater(threshold).select(x, value),
    "hardtanh": hardtanh,
    "hardsigmoid": lambda x: hardtanh(x * (1 / 6) + 0.5, 0, 1),
    "hardswish": lambda x: x * hardtanh(x * (1 / 6) + 0.5, 0, 1),
    "softplus": softplus,
    "mish": lambda x: x * softplus(x).activation("tanh"),
    "log_sigmoid_forward": unary("log_sigmoid"),
    "glu": glu,
    "where": lambda condition, yes, no: condition.select(yes, no),
    "masked_fill": lambda x, mask, value: mask.select(value, x),
    "gt": comparison(lambda a, b: a.greater(b)),
    "lt": comparison(lambda a, b: b.greater(a)),
    "ge": comparison(lambda a, b: 1 - b.greater(a)),
    "le": comparison(lambda a, b: 1 - a.greater(b)),
    "eq": comparison(lambda a, b: a.equals(b)),
    "ne": comparison(lambda a, b: 1 - a.equals(b)),
    "isnan": lambda x: 1 - x.equals(x),
    "isinf": lambda x: x.unary("abs").equals(math.inf),
    "isneginf": lambda x: x.equals(-math.inf),
    "nan_to_num": nan_to_num,
    "logical_not": lambda x: 1 - truth(x),
    "logical_and": lambda a, b: truth(a) * truth(b),
    "logical_or": lambda a, b: truth(a).at_least(truth(b)),
    "logical_xor": lambda a, b: 1 - truth(a).equals(truth(b)),
    "bitwise_not": bitwise(lambda x: 1 - x),
    "bitwise_and": bitwise(lambda a, b: a * b),
    "bitwise_or": bitwise(lambda a, b: a.at_least(b)),
    "bitwise_xor": bitwise(lambda a, b: 1 - a.equals(b)),
    "mse_loss": loss(lambda miss: miss * miss),
    "huber_loss": loss(huber),
    "smooth_l1_loss": loss(lambda x, beta=1: huber(x, beta) / beta if beta else x.unary("abs")),
}
