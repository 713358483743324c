"""Follows PyTorch's operators while the user's code runs, and keeps the ids of every tensor's numbers.

Ids lie in a shadow of each tensor's storage, so views and changes in place need no rules. A tensor
without a shadow is a constant.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..problems import Problem
from . import elementwise, layers, refusals, structure
from .graph import Graph
from .ids import Ids, constants
from .refusals import Refusal
from .values import Value, without_gradient

RULES = {**elementwise.RULES, **structure.RULES, **layers.RULES}
# Functions that are taken whole, since their parts are slower or look at the data.
WHOLE: dict[Any, elementwise.Rule] = {
    functional.one_hot: structure.one_hot,
    functional.rms_norm: layers.rms_norm,
}
VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
# They read only their argument's shape.
FACTORIES = {
    *(f"{kind}_like" for kind in ("zeros", "ones", "empty", "full")),
    *(f"new_{kind}" for kind in ("zeros", "ones", "empty", "empty_strided", "full")),
}
INTO_PYTHON = {
    *("__bool__", "__int__", "__float__", "__index__", "__array__", "__dlpack__"),
    *("item", "tolist", "numpy", "equal", "allclose", "_local_scalar_dense"),
}
DEPENDENT_SHAPES = {"nonzero", "masked_select", "_unique2", "unique_dim", "repeat_interleave"}
INDICES = ("index", "indices")


def key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def numbers_of(tensor: torch.Tensor) -> Ids:
    return constants(np.array(tensor.detach().float().numpy()))


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, graph: Graph, module: torch.nn.Module | None) -> None:
        super().__init__()
        self.graph = graph
        self.names = {layer: name for name, layer in module.named_modules()} if module else {}
        # None for a result that has no rule, such as the indices of a pool's maxima.
        self.shadows: dict[int, Ids | None] = {}
        # What has been made in this call. It is kept, so that no key comes twice.
        self.made: dict[int, torch.Tensor] = {}
        self.is_paused = False
        # The function that the user's code has called, and the first refusal, which it may have caught.
        self.function = ""
        self.problem: Problem | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Importing that would take seconds."""
        return False

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        def apply(kind: type, *_: Any) -> None:
            reason = (
                "has a gradient of its own",
                "write it with detach(), as x + (y - x).detach()",
            )
            raise self.refuse(kind.__name__, Refusal(reason), is_whole=True)

        def linear(x: torch.Tensor, *given: Any, **named: Any) -> torch.Tensor:
            """On a matrix, its bias is sure to come in one operator with its weight."""
            y: torch.Tensor = plain_linear(x.reshape(-1, x.shape[-1]), *given, **named)
            return y.reshape(*x.shape[:-1], *y.shape[1:])

        plain_linear = functional.linear
        with (
            mock.patch.object(torch.autograd.Function, "apply", classmethod(apply)),
            mock.patch.object(functional, "linear", linear),
            # Attention and recurrent layers then come in their parts.
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            Functions(self),
            self,
        ):
            yield
        if self.problem:
            raise self.problem

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def is_traced(self, given: Any) -> bool:
        tensors = (leaf for leaf in tree_leaves(given) if isinstance(leaf, torch.Tensor))
        return any(key(tensor) in self.shadows or tensor.requires_grad for tensor in tensors)

    def read(self, tensor: torch.Tensor) -> Value:
        kind, is_learning = elementwise.kind_of(tensor.dtype), torch.is_grad_enabled()
        if key(tensor) not in self.shadows:
            if tensor.requires_grad:
                reason = (
                    "uses weights that are not among the module's parameters, and would not learn"
                )
                hint = "keep layers in nn.ModuleList or nn.ModuleDict; a loss has no weights of its own"
                raise Refusal((reason, hint))
            return Value(self.graph, numbers_of(tensor), kind)
        value = Value(self.graph, self.shadow_of(tensor).copy(), kind)
        return without_gradient(value) if is_learning and not tensor.requires_grad else value

    def shadow_of(self, tensor: torch.Tensor) -> Ids:
        shadow = self.shadows[key(tensor)]
        if shadow is None:
            raise refusals.lacks("the indices or statistics that another operation has given")
        steps = [step * shadow.itemsize for step in tensor.stride()]
        rest = shadow[int(tensor.storage_offset()) :]
        return np.lib.stride_tricks.as_strided(rest, tuple(tensor.shape), steps)

    def write(self, tensor: torch.Tensor, ids: Ids) -> None:
        if self.shadows.get(key(tensor)) is None:
            whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
            self.shadows[key(tensor)] = numbers_of(whole)
        shadow = self.shadow_of(tensor)
        shadow[...] = ids.reshape(shadow.shape) if ids.size == shadow.size else ids

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.is_paused:
            return func(*args, **kwargs or {})
        try:
            return self.dispatch(func, args, kwargs or {})
        except Refusal as refusal:
            raise self.refuse(func.overloadpacket.__name__, refusal) from None

    def dispatch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise Refusal(refusals.DRAWS)
        if func.is_view or torch.Tag.inplace_view in func.tags or name in VIEWS:
            if func is torch.ops.aten.view.dtype and self.is_traced(args):
                raise refusals.lacks("another type")
            return (
                self.keep(func(*args, **kwargs)) if name == "lift_fresh" else func(*args, **kwargs)
            )
        changed = args[0] if name.endswith("_") else kwargs.get("out")
        if changed is not None and key(changed) not in self.made:
            raise Refusal(refusals.REMEMBERS)
        if name in FACTORIES or not self.is_traced((args, kwargs)):
            return self.keep(func(*args, **kwargs))
        named = {word: value for word, value in kwargs.items() if word != "out"}
        return self.record(self.results(func, args, named), func, args, kwargs)

    def results(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_")
        roles = [argument.name for argument in func._schema.arguments]
        indices = [given for role, given in zip(roles, args) if role in INDICES]
        is_padded = name == "embedding" and len(args) > 2 and args[2] >= 0
        if name in structure.MOVES and not is_padded and not self.is_traced(indices):
            floats = lambda tensor: torch.from_numpy(self.read(tensor).ids.astype(np.float64))
            given = [
                value if role in INDICES else tree_map_only(torch.Tensor, floats, value)
                for role, value in zip(roles, args)
            ]
            given = [float(constants(x)) if role == "value" else x for role, x in zip(roles, given)]
            return Value(self.graph, func(*given, **kwargs).numpy().astype(np.int64))
        if name not in RULES:
            known = dict.fromkeys(INTO_PYTHON, refusals.BRANCHES)
            known.update(dict.fromkeys(DEPENDENT_SHAPES, refusals.RESHAPES))
            raise Refusal(known.get(name, refusals.UNKNOWN))
        return self.apply(RULES[name], args, kwargs)

    def apply(self, rule: elementwise.Rule, args: Any, kwargs: dict[str, Any]) -> Any:
        given, named = tree_map_only(torch.Tensor, self.read, (args, kwargs))
        if any(isinstance(x, Value) and not x.ids.size for x in tree_leaves(given)):
            raise refusals.lacks("an empty tensor")
        return rule(*given, **named)

    def record(self, results: Any, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Calls `func`, and gives what it returns the ids of the `results`."""
        returned = self.keep(func(*args, **kwargs))
        values = results if isinstance(results, tuple) else (results,)
        with self.paused():
            for index, tensor in enumerate(tree_leaves(returned)):
                if index < len(values):
                    self.write(tensor, values[index].ids)
                else:
                    self.shadows[key(tensor)] = None
        return returned

    def keep(self, returned: Any) -> Any:
        self.made.update((key(x), x) for x in tree_leaves(returned) if isinstance(x, torch.Tensor))
        return returned

    def refuse(self, operator: str, refusal: Refusal, is_whole: bool = False) -> Problem:
        layer, (reason, hint) = refusals.innermost_layer(), refusal.reason
        name = operator if is_whole else self.function.strip("_") or operator
        quoted = f"`{name}`"
        if "BatchNorm" in type(layer).__name__:
            quoted, (reason, hint) = "`batch_norm`", refusals.BATCH_NORM
        elif refusal.reason == refusals.UNKNOWN and operator.strip("_") != name:
            quoted = f"`{operator}`, which {quoted} uses,"
        place, line = refusals.users_line()
        within = self.names.get(layer) if layer is not None else None
        place += f", in the {type(layer).__name__} `{within}`" if within else ""
        problem = Problem(f"{place}: {quoted} {reason}" + f"\n    {line}" * bool(line), hint)
        self.problem = self.problem or problem
        return problem


class Functions(TorchFunctionMode):  # type: ignore[misc]
    """Sees the calls of the user's code, of which some reach no operator."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self.recorder, kwargs or {}
        recorder.function = name = getattr(func, "__name__", "")
        try:
            if name in INTO_PYTHON and recorder.is_traced(args):
                raise Refusal(refusals.BRANCHES)
            if name in ("__repr__", "__format__"):
                with recorder.paused():
                    return func(*args, **kwargs)
            if func in WHOLE and recorder.is_traced(args):
                with recorder.paused():
                    return recorder.record(
                        recorder.apply(WHOLE[func], args, kwargs), func, args, kwargs
                    )
        except Refusal as refusal:
            raise recorder.refuse(name, refusal) from None
        return func(*args, **kwargs)
