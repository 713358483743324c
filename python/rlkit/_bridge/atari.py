"""Atari games: where their episodes begin, and that they are played to their end.

An episode starts without a seed, since a seeded reset loads the whole game again. It is replayed
from a bookmark instead: the emulator and the random generator as they were just before its reset.
"""

from __future__ import annotations

import functools
import json
import sys
from types import ModuleType
from typing import Any

from .hooks import layers

# The attribute of ALE's batch that says whether to clip rewards, and to end episodes at lost lives.
ASKED = "_asked_of_rlkit"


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
    lost_lives = [bool(wrapper.game_over) for wrapper in counting_lives(env)]
    return json.dumps([emulator.hex(), game.np_random.bit_generator.state, *lost_lives])


def go_back(env: Any, mark: str) -> None:
    game = env.unwrapped
    emulator, game.np_random.bit_generator.state, *lost_lives = json.loads(mark)
    for wrapper, has_lost in zip(counting_lives(env), lost_lives):
        wrapper.game_over = has_lost
    game.restore_state(sys.modules["ale_py"].ALEState(bytes.fromhex(emulator)))


def counting_lives(env: Any) -> list[Any]:
    """The AtariPreprocessing that ends an episode at each lost life, if there is one."""
    return [one for one in layers(env) if getattr(one, "__dict__", {}).get("terminal_on_life_loss")]


def go_on_after_lives(env: Any) -> None:
    """Left alone, that wrapper starts a new game there, and no game is ever played to its end."""
    for wrapper in counting_lives(env):
        wrapper.reset = functools.partial(next_life, wrapper)


def next_life(wrapper: Any, *, seed: int | None = None, options: Any = None) -> Any:
    emulator = wrapper.unwrapped.ale
    if seed is None and wrapper.game_over and emulator.lives() > 0 and not emulator.game_over():
        wrapper.lives = emulator.lives()
        # A bookmark has no picture, so it takes a step to draw one.
        observation, _, terminated, truncated, info = wrapper.step(0)
        if not (terminated or truncated):
            return observation, info
    return type(wrapper).reset(wrapper, seed=seed, options=options)


def take_over_batches(module: ModuleType) -> None:
    """Has ALE's batch play whole games for their own score. scores.py does the rest, if asked."""
    plain = module.AtariVectorEnv.__init__

    @functools.wraps(plain)
    def construct(batch: Any, *arguments: Any, **named: Any) -> None:
        lives = [named.pop(name, False) for name in ("episodic_life", "life_loss_info")]
        setattr(batch, ASKED, (bool(named.get("reward_clipping")), any(lives)))
        plain(batch, *arguments, **named | {"reward_clipping": False})

    module.AtariVectorEnv.__init__ = construct
