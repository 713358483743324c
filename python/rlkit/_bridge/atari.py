"""Starts Atari episodes without a seed, since a seeded reset loads the whole game again.

Such an episode is replayed from a bookmark instead: the emulator and the random generator as they
were just before its reset.
"""

from __future__ import annotations

import json
import sys
from typing import Any


def is_atari(env: Any) -> bool:
    return type(getattr(env, "unwrapped", env)).__module__.startswith("ale_py.")


def bookmark(env: Any) -> str:
    game = env.unwrapped
    state = game.clone_state(include_rng=True)
    try:
        emulator = state.serialize()
    except UnicodeDecodeError:
        # Before 0.12, ale-py takes these bytes for text.
        emulator = state.__getstate__()[0]
    return json.dumps([emulator.hex(), game.np_random.bit_generator.state])


def go_back(env: Any, mark: str) -> None:
    game = env.unwrapped
    emulator, game.np_random.bit_generator.state = json.loads(mark)
    game.restore_state(sys.modules["ale_py"].ALEState(bytes.fromhex(emulator)))
