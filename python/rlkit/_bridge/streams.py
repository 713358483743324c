"""Gives each copy of an environment its own share of the generators that are global to Python.

All of them start anew from each episode's seed. So an episode depends on its seed and actions
alone, whatever the copies beside it draw, and replaying it needs no saved state.
"""

from __future__ import annotations

import importlib
import json
import os
import random
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from .generators import encode, set_state, state_of

# Mixed into a seed, which has 31 bits, so that no generator repeats another's numbers.
PYTHON, NUMPY, TORCH, SPACES, ENTROPY = (number << 28 for number in range(8, 13))


class Streams:
    """What one episode draws from. Few draw from any, so each is made when it is first asked for."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        # Of torch's generators, by name.
        self.torch_states: dict[str, Any] = {}
        # While it is watched: Python's generators that are made without a seed, and what NumPy's
        # are given for one.
        self.is_watched = False
        self.unseeded_python: list[random.Random] = []
        self.unseeded_numpy: list[int] = []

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


class Tripwire(np.random.MT19937):
    """Stands in for NumPy's global bit generator until its first use, which goes to `replace()`.

    Every draw takes the bit generator's lock before it reads any state.
    """

    def __init__(self) -> None:
        super().__init__(0)
        self.replace: Callable[[], Any] = lambda: None

    @property
    def lock(self) -> Any:  # type: ignore[override]
        return self

    def __enter__(self) -> None:
        self.replace()

    def __exit__(self, *_: object) -> None:
        pass

    def _legacy_seeding(self, seed: Any) -> None:
        self.replace()._legacy_seeding(seed)

    @property
    def state(self) -> Any:
        return self.replace().state

    @state.setter
    def state(self, state: Any) -> None:
        self.replace().state = state


class Switch:
    """Points the global generators at the streams of the copy that is at work. A process has one."""

    def __init__(self, seed: int) -> None:
        """Constructors share one set of streams. `seed` is also the first episode's."""
        self.episodes = [Streams(seed)]
        self.at_work: Sequence[int] = [0]
        self.child_seed = 0
        # NumPy's and torch's have to be swapped, which takes as long as a tenth of a simple step.
        # So that starts only when they come into use.
        self.swaps = False
        self.is_alone, self.is_separate = True, False
        self.numpy: list[np.random.MT19937] = []
        self.torch: Any = None
        self.cuda: Any = None
        self.torch_is_with = self.start_from(seed)
        # `set_bit_generator` calls this too, but needs NumPy 1.24.
        self.use_numpy = np.random.random.__self__.__init__  # type: ignore[attr-defined]
        self.take_over_python()
        self.take_over_unseeded()
        after_import("torch", self.take_over_torch)
        after_import("envpool.registration", self.take_over_envpool)

    @property
    def current(self) -> Streams:
        return self.episodes[self.at_work[0]]

    def start_from(self, seed: int) -> Streams:
        """Puts new streams in the place of the current ones, for what is no episode."""
        self.episodes[self.at_work[0]] = streams = Streams(seed ^ 0x7FFF_FFFF)
        streams.python = random.Random(seed)
        np.random.seed(seed)
        if self.torch is not None:
            self.torch.manual_seed(streams.seed ^ TORCH)
        return streams

    def separate(self, copies: int, at_work: Sequence[int], is_alone: bool) -> None:
        """From now on, `at_work[0]` says whose streams are drawn from.

        A copy `is_alone` if its worker has no other, in any process.
        """
        self.is_alone, self.is_separate = is_alone, True
        self.episodes, self.at_work = self.episodes * copies, at_work
        self.tripwire = Tripwire()
        # Putting it in place takes its lock too.
        self.use_numpy(self.tripwire)
        self.tripwire.replace = self.take_over_numpy

    def begin_episode(self, index: int, seed: int) -> None:
        self.episodes[index] = Streams(seed)
        if self.swaps:
            self.enter(index)
        if self.numpy:
            np.random.seed(seed ^ NUMPY)

    def enter(self, index: int) -> None:
        """Comes before each step of that copy, once `swaps` is set."""
        # A swap drops the normal number that NumPy keeps in hand, so a lone copy is spared it.
        if self.numpy and not self.is_alone:
            self.use_numpy(self.numpy[index])
        if self.torch is not None:
            streams = self.episodes[index]
            for name, generator in self.of_torch().items():
                self.torch_is_with.torch_states[name] = generator.get_state()
                if name in streams.torch_states:
                    generator.set_state(streams.torch_states[name])
                else:
                    generator.manual_seed(streams.seed ^ TORCH)
            self.torch_is_with = streams

    def of_torch(self) -> dict[str, Any]:
        """The CPU's generator, and each GPU's once CUDA has started."""
        on_gpus = enumerate(self.cuda.default_generators)
        return {"torch": self.torch} | {f"cuda:{index}": generator for index, generator in on_gpus}

    def generators(self) -> dict[str, Any]:
        streams, numpy = self.current, np.random.random.__self__  # type: ignore[attr-defined]
        by_name = {"python": streams.python, "spaces": streams.spaces, "entropy": streams.entropy}
        return by_name | {"numpy": numpy} | (self.of_torch() if self.torch else {})

    def export(self) -> str | None:
        """Where the streams that are in use stand, for another process to go on from."""
        return encode({name: state_of(generator) for name, generator in self.generators().items()})

    def adopt(self, exported: str) -> None:
        states = json.loads(exported)
        if "torch" in states:
            importlib.import_module("torch")
        if "cuda:0" in states and self.cuda.is_available():
            self.cuda.init()
        for name, generator in self.generators().items():
            if name in states:
                set_state(generator, states[name])

    def take_over_numpy(self) -> np.random.MT19937:
        """No copy has drawn from it yet, so seeding them now is as good as at their resets."""
        if not self.numpy:
            self.numpy = [np.random.MT19937(0) for _ in self.episodes]
            for generator, streams in zip(self.numpy, self.episodes):
                np.random.RandomState(generator).seed(streams.seed ^ NUMPY)
            self.use_numpy(self.numpy[self.at_work[0]])
            self.swaps = True
        return self.numpy[self.at_work[0]]

    def take_over_torch(self, torch: ModuleType) -> None:
        self.torch = getattr(torch, "default_generator", None)
        if self.torch is not None:
            self.cuda, self.torch_is_with, self.swaps = torch.cuda, self.current, True
            self.torch.manual_seed(self.current.seed ^ TORCH)
            # This waits until CUDA starts, which may be in some later episode.
            self.cuda._lazy_call(self.seed_gpus)

    def seed_gpus(self) -> None:
        for generator in self.cuda.default_generators:
            generator.manual_seed(self.current.seed ^ TORCH)

    def take_over_envpool(self, registration: ModuleType) -> None:
        """A pool takes a seed only as it is made, and its default is always the same."""
        plain = registration.EnvRegistry.make

        def make(*arguments: Any, **named: Any) -> Any:
            return plain(*arguments, **{"seed": self.current.entropy.getrandbits(30)} | named)

        registration.EnvRegistry.make = make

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
        os.register_at_fork(before=self.draw_for_child, after_in_child=self.become_child)

    def draw_for_child(self) -> None:
        self.child_seed = self.current.entropy.getrandbits(64)

    def become_child(self) -> None:
        """As in plain Python, no two forked processes repeat each other's numbers."""
        self.at_work, streams = [self.at_work[0]], self.current
        streams.python = streams.entropy = random.Random(self.child_seed)

    def take_over_unseeded(self) -> None:
        """Spaces, and generators that would take their seed from the operating system."""

        def of_space(space: Any) -> Any:
            return self.current.spaces if space._np_random is None else space._np_random

        def entropy(bits: int) -> int:
            streams = self.current
            drawn = streams.entropy.getrandbits(bits)
            if streams.is_watched:
                streams.unseeded_numpy.append(drawn)
            return drawn

        def construct(generator: random.Random, x: Any = None) -> None:
            # The standard library makes one for names that must differ between processes.
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            if x is None and caller not in sys.stdlib_module_names:
                x = self.current.entropy.getrandbits(64)
                if self.current.is_watched:
                    self.current.unseeded_python.append(generator)
            plain(generator, x)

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
