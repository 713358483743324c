"""Gives each copy of an environment its own share of the generators that are global to Python.

All of them start anew from each episode's seed. So an episode depends on its seed and actions
alone, whatever the copies beside it draw, and replaying it needs no saved state.
"""

from __future__ import annotations

import random
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

# Mixed into a seed, which has 31 bits, so that no generator repeats another's numbers.
PYTHON, NUMPY, TORCH, SPACES, ENTROPY = (number << 28 for number in range(8, 13))


class Streams:
    """What one episode draws from. Few draw from any, so each is made when it is first asked for."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.torch_state: Any = None

    @cached_property
    def python(self) -> random.Random:
        return random.Random(self.seed ^ PYTHON)

    @cached_property
    def spaces(self) -> np.random.Generator:
        return np.random.default_rng(self.seed ^ SPACES)

    @cached_property
    def entropy(self) -> random.Random:
        """Seeds the generators that the environment makes without a seed."""
        return random.Random(self.seed ^ ENTROPY)


class Switch:
    """Points the global generators at one copy's streams. A process has one."""

    def __init__(self, seed: int, copies: int) -> None:
        # Imports and constructors share one set of streams. `seed` is also the first episode's.
        self.current = Streams(seed ^ 0x7FFF_FFFF)
        self.current.python = random.Random(seed)
        np.random.seed(seed)
        self.episodes = [self.current] * copies
        self.numpy: dict[int, np.random.MT19937] = defaultdict(lambda: np.random.MT19937(0))
        # `set_bit_generator` calls this too, but needs NumPy 1.24.
        self.use_numpy = np.random.random.__self__.__init__  # type: ignore[attr-defined]
        self.torch: Any = None
        self.take_over_python()
        self.take_over_unseeded()
        after_import("torch", self.take_over_torch)

    def begin_episode(self, index: int, seed: int) -> None:
        self.episodes[index] = Streams(seed)
        self.enter(index)
        np.random.seed(seed ^ NUMPY)

    def enter(self, index: int) -> None:
        """Comes before each call into that copy, unless it is the only one."""
        streams = self.episodes[index]
        self.use_numpy(self.numpy[index])
        if self.torch is not None:
            self.current.torch_state = self.torch.get_state()
            if streams.torch_state is None:
                self.torch.manual_seed(streams.seed ^ TORCH)
            else:
                self.torch.set_state(streams.torch_state)
        self.current = streams

    def take_over_torch(self, torch: ModuleType) -> None:
        self.torch = getattr(torch, "default_generator", None)
        if self.torch is not None:
            self.torch.manual_seed(self.current.seed ^ TORCH)
            torch.cuda.manual_seed_all(self.current.seed ^ TORCH)

    def take_over_python(self) -> None:
        """Copying this generator's state in and out would take as long as a simple step does."""
        switch = self

        class Switched(random.Random):
            def __init__(self) -> None:
                """It has no state of its own to seed."""

            def seed(self, a: Any = None, version: int = 2) -> None:
                streams = switch.current
                streams.python.seed(streams.entropy.getrandbits(64) if a is None else a, version)

            def random(self) -> float:
                return switch.current.python.random()

            def getrandbits(self, k: int, /) -> int:
                return switch.current.python.getrandbits(k)

            def gauss(self, mu: float = 0.0, sigma: float = 1.0) -> float:
                return switch.current.python.gauss(mu, sigma)

            def getstate(self) -> tuple[Any, ...]:
                return switch.current.python.getstate()

            def setstate(self, state: tuple[Any, ...]) -> None:
                switch.current.python.setstate(state)

        names, shared, switched = vars(random), random.random.__self__, Switched()  # type: ignore[attr-defined]
        for name, value in list(names.items()):
            if value is shared:
                names[name] = switched
            elif getattr(value, "__self__", None) is shared:
                names[name] = getattr(switched, name)

    def take_over_unseeded(self) -> None:
        """Spaces, and generators that would take their seed from the operating system."""

        def of_space(space: Any) -> Any:
            return self.current.spaces if space._np_random is None else space._np_random

        def entropy(bits: int) -> int:
            return self.current.entropy.getrandbits(bits)

        def construct(generator: random.Random, x: Any = None) -> None:
            # The standard library makes one for names that must differ between processes.
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            plain(
                generator, x if x is not None or caller in sys.stdlib_module_names else entropy(64)
            )

        plain = random.Random.__init__
        random.Random.__init__ = construct  # type: ignore[method-assign, assignment]
        gymnasium.Space.np_random = property(of_space)  # type: ignore[method-assign, assignment]
        vars(np.random.bit_generator)["randbits"] = entropy


def after_import(name: str, then: Callable[[ModuleType], None]) -> None:
    """Calls `then` as soon as someone else has imported the module."""

    class Watcher:
        def find_spec(self, wanted: str, path: Any, target: Any = None) -> ModuleSpec | None:
            if wanted != name:
                return None
            others = (finder for finder in sys.meta_path if finder is not self)
            spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
            loader: Any = spec and spec.loader
            if loader is not None:
                execute = loader.exec_module

                def execute_and_tell(module: ModuleType) -> None:
                    execute(module)
                    if module.__name__ == name:
                        then(module)

                loader.exec_module = execute_and_tell
            return spec

    if name in sys.modules:
        then(sys.modules[name])
    else:
        sys.meta_path.insert(0, Watcher())
