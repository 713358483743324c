"""The statistics of Gymnasium's normalising wrappers, which a policy was trained to expect."""

from __future__ import annotations

import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from .arguments import gymnasium_names
from .hooks import layers, of_copies
from .plain import Packer, unpack

# Where each kind of wrapper has them, for one environment and for a batch alike.
ATTRIBUTES = {"NormalizeObservation": "obs_rms", "NormalizeReward": "return_rms"}


def attribute_of(layer: Any) -> str | None:
    return next((ATTRIBUTES[name] for name in gymnasium_names(layer) if name in ATTRIBUTES), None)


class Normalizers:
    """Those of one copy or one batch. Wrappers of a kind are told apart by their order."""

    def __init__(self, env: Any) -> None:
        self.inner = layers(env)[-1]
        # A layer, or None for the wrappers inside each copy of one of Gymnasium's batches.
        self.holders: dict[str, list[Any]] = {
            name: [None] * len(of_copies(env, name)) for name in ATTRIBUTES.values()
        }
        for layer in reversed(layers(env)):
            if name := attribute_of(layer):
                self.holders[name].append(layer)
        self.exist = any(self.holders.values())

    def each(self) -> Iterator[tuple[str, str, Any, list[Any]]]:
        for name, holders in self.holders.items():
            for order, layer in enumerate(holders):
                found = self.inner.get_attr(name) if layer is None else [getattr(layer, name)]
                yield f"{name} {order}", name, layer, found

    def mark(self) -> str | None:
        moments = {
            key: [(statistics.count, statistics.mean, statistics.var) for statistics in found]
            for key, _, _, found in self.each()
        }
        return json.dumps(Packer().pack(moments)) if moments else None

    def freeze(self, marks: list[str]) -> None:
        """At the statistics of all that training's copies have seen."""
        trained = [unpack(json.loads(mark)) for mark in marks]
        for key, name, layer, (statistics, *_) in self.each():
            moments = [one for copy in trained for one in copy.get(key, ())]
            if not moments or np.shape(moments[0][1]) != np.shape(statistics.mean):
                continue
            counts, means, variances = (np.array(part, np.float64) for part in zip(*moments))
            mean = np.average(means, axis=0, weights=counts)
            variance = np.average(variances + (means - mean) ** 2, axis=0, weights=counts)
            # `len` does nothing, and unlike a function of ours it can be sent to another process.
            frozen = SimpleNamespace(mean=mean, var=variance, count=counts.sum(), update=len)
            if layer is None:
                self.inner.set_attr(name, frozen)
            else:
                setattr(layer, name, frozen)
