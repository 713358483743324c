"""Gives a module the same random numbers wherever it is imported: in every worker and evaluation.

What it draws there, such as made-up data, is part of the task. Constructors and episodes go on
with numbers of their own.
"""

from __future__ import annotations

import contextlib
import gc
import random
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .snapshot import is_user_code
from .streams import TORCH, Streams, Switch


class Imports:
    def __init__(self, switch: Switch, run_seed: int, process_seed: int) -> None:
        self.switch, self.run_seed, self.process_seed = switch, run_seed, process_seed
        self.is_importing = False
        execute = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            """For the imports that wait until a constructor, a reset or a step needs them."""
            needs_seeding = threading.current_thread() is threading.main_thread()
            # Once episodes run, touching NumPy's generator would slow every step from then on.
            needs_seeding &= not switch.is_separate or is_user_code(Path(loader.path))
            if self.is_importing or not needs_seeding:
                return execute(loader, module)
            with self.alike(zlib.crc32(module.__name__.encode()) >> 1):
                return execute(loader, module)

        SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]

    @contextlib.contextmanager
    def alike(self, key: int = 0) -> Iterator[None]:
        """Each `key` has numbers of its own."""
        with contextlib.ExitStack() as stack:
            self.is_importing = True
            stack.callback(setattr, self, "is_importing", False)
            # The first worker starts on the run's streams, and must not go through them twice.
            if key or self.run_seed != self.process_seed:
                streams = stack.enter_context(borrowed(self.switch, self.run_seed ^ key))
                stack.callback(reseed, streams, random.Random(self.process_seed ^ key))
            yield


@contextlib.contextmanager
def borrowed(switch: Switch, seed: int) -> Iterator[Streams]:
    """Other streams for a while. A global generator that is given a seed meanwhile keeps that."""
    episode_streams, numpy_state = switch.current, np.random.get_state(legacy=False)
    torch_state = switch.torch and (switch.torch.get_state(), switch.torch_is_with)
    streams = switch.start_from(seed)
    streams.is_watched = True
    with watching_seed(random) as python_seeds, watching_seed(np.random) as numpy_seeds:
        try:
            yield streams
        finally:
            switch.episodes[switch.at_work[0]] = episode_streams
            if python_seeds:
                episode_streams.python = streams.python
            if not numpy_seeds:
                np.random.set_state(numpy_state)
            if switch.torch is not None:
                is_seeded = switch.torch.initial_seed() != streams.seed ^ TORCH
                switch.torch_is_with = torch_state[1] if torch_state else episode_streams
                if torch_state and not is_seeded:
                    switch.torch.set_state(torch_state[0])
                elif not is_seeded:
                    switch.take_over_torch(sys.modules["torch"])


@contextlib.contextmanager
def watching_seed(module: Any) -> Iterator[list[Any]]:
    """Gives the seeds that are passed to its function `seed`."""
    plain: Callable[..., None] = module.seed
    seeds: list[Any] = []

    def seed(*arguments: Any, **named: Any) -> None:
        seeds.extend(value for value in [*arguments, *named.values()][:1] if value is not None)
        plain(*arguments, **named)

    module.seed = seed
    try:
        yield seeds
    finally:
        module.seed = plain


def reseed(streams: Streams, seeds: random.Random) -> None:
    """The generators that were made without a seed, so that no two workers play the same episodes."""
    for generator in streams.unseeded_python:
        generator.seed(seeds.getrandbits(64))
    if not streams.unseeded_numpy:
        return
    new = {entropy: seeds.getrandbits(128) for entropy in streams.unseeded_numpy}
    for found in gc.get_objects():
        if issubclass(type(found), np.random.BitGenerator):
            entropy = getattr(found._seed_seq, "entropy", None)
            if type(entropy) is int and entropy in new:
                sequence = np.random.SeedSequence(new[entropy], spawn_key=found._seed_seq.spawn_key)
                found.state = type(found)(sequence).state
