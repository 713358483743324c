"""Environments that keep state between episodes, and that are told how far training is."""

import json
import os
import signal
import time
import types
from collections import defaultdict, deque
from pathlib import Path

import gymnasium as gym
import numpy as np
from as_written import Cue


class Ramp(Cue):
    """Its rewards depend on all episodes before, and on the run's step.

    While the file `armed` exists, a copy kills the run `killed` at its step number `fatal`.
    """

    def __init__(self, fatal=None):
        self.wins, self.share = deque(maxlen=7), None
        self.fatal, self.steps = fatal, 0

    def rlkit_progress(self, step, total):
        self.share = step / total

    def rlkit_save(self):
        return self.wins

    def rlkit_restore(self, wins):
        self.wins = wins

    def pay(self, action):
        self.steps += 1
        if self.steps == self.fatal and Path("armed").exists():
            while not any(int(file.stem) for file in Path("runs/killed").glob("*/0*.safetensors")):
                time.sleep(0.005)
            os.kill(os.getppid(), signal.SIGKILL)
        if self.t % 4 == 1:
            self.wins.append(super().pay(action))
        return super().pay(action) + self.share + sum(self.wins)


class Fading(gym.RewardWrapper):
    """Has methods of its own, and counts the calls of one."""

    calls = 0

    def rlkit_progress(self, step, total):
        self.calls += 1

    def rlkit_save(self):
        return {"calls": self.calls}

    def rlkit_restore(self, state):
        self.calls = state["calls"]

    def reward(self, reward):
        return reward + 1 / self.calls


class Together(Cue):
    """All copies count their episodes as one, and are not in step."""

    episodes = 0

    def rlkit_save(self):
        return Together.episodes

    def rlkit_restore(self, episodes):
        Together.episodes = episodes

    def reset(self, **kwargs):
        Together.episodes += 1
        self.bonus = Together.episodes
        super().reset(**kwargs)
        self.t = int(self.np_random.integers(9))
        return self.see(), {}

    def pay(self, action):
        return super().pay(action) + self.bonus / 10


class Telling(Cue):
    """Writes what it is told, and what is called, into a file of its own."""

    def __init__(self, index):
        self.file = Path(f"told-{index}")

    def tell(self, *call):
        with self.file.open("a") as file:
            file.write(json.dumps(call) + "\n")

    def rlkit_progress(self, step, total):
        self.tell(step, total)

    def rlkit_save(self):
        self.tell("save")

    def rlkit_restore(self, state):
        self.tell("restore")


STATE = {
    "numbers": [1, 1.0, True, None, 2**100, -0.0, float("inf"), 0.1 + 0.2],
    (1, "key"): ("é\udc80", b"\xff", {3}, deque([1], 4)),
    7: [
        np.float32(0.1),
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.zeros((0, 2)),
        np.array(True),
    ],
    "dict": ["numpy", float("nan"), np.array(["a", "bc"])],
}
LOOP = []
LOOP.append(LOOP)
RETURNED = {
    "plain": lambda: STATE,
    "object": lambda: {"a": [1, Path()]},
    "vast": lambda: [np.zeros(1 << 20), np.broadcast_to(0.0, 1 << 40)],
    "loop": lambda: LOOP,
}


class Saving(Cue):
    def __init__(self, state):
        self.state = state

    def rlkit_save(self):
        return RETURNED[self.state]()

    def rlkit_restore(self, state):
        assert not Path("armed").exists(), "the level is gone"
        assert repr(state) == repr(STATE) and state[7][1].flags.writeable
        Path("restored").touch()


class OnlySaving(Cue):
    def rlkit_save(self):
        return 1


class Unrepeatable(Cue):
    """Its episodes cannot be replayed. It pays its count of them."""

    episodes = 0

    def rlkit_save(self):
        return self.episodes

    def rlkit_restore(self, episodes):
        self.episodes = episodes

    def reset(self, **kwargs):
        self.episodes += 1
        return super().reset(**kwargs)

    def see(self):
        return super().see() * (1 - int.from_bytes(os.urandom(2), "big") / 1e6)

    def pay(self, action):
        return self.episodes / 10


class Stats:
    def __init__(self):
        self.best = np.zeros(3)


VISITS = {}


class Forgetful(Cue):
    """Keeps state in every usual place, though none of it shows."""

    total = ended = 0

    def __init__(self):
        self.history, self.stats, self.process = [], Stats(), os.getpid()
        self.notes, self.table = types.SimpleNamespace(resets=0), [[1, 2], [3]]

    def reset(self, **kwargs):
        self.history.append(0)
        self.stats.best[1] += 1
        self.notes.resets += 1
        Forgetful.total += 1
        VISITS[len(VISITS)] = 1
        self.trail = [float("nan"), (1, "a")]
        return super().reset(**kwargs)

    def info(self):
        if self.t == 10:
            self.ended += 1
        return {}


class Forgetting(Forgetful):
    def rlkit_save(self):
        return self.history, self.notes.resets, Forgetful.total, VISITS

    def rlkit_restore(self, state):
        self.history, self.notes.resets, Forgetful.total, visits = state
        VISITS.clear()
        VISITS.update(visits)


class Showing(Forgetful):
    """Shows all that state, and more. Only its first reset starts its simulator."""

    is_started = False

    def __init__(self):
        super().__init__()
        self.counts, self.board = defaultdict(int), np.zeros((3, 40))
        self.row = self.board[1]

    def reset(self, **kwargs):
        if not self.is_started:
            self.is_started, self.owner, self.simulator = True, os.getpid(), iter(int, 1)
        assert self.owner == os.getpid() and next(self.simulator) == 0
        super().reset(**kwargs)
        self.bonus = Forgetful.total + len(VISITS)
        self.t = int(self.np_random.integers(5))
        return self.see(), {}

    def pay(self, action):
        self.counts[int(action), self.t] += 1
        self.row[self.t] += action
        state = len(self.history) + self.ended + self.stats.best.sum() + self.notes.resets
        return action * np.sin(state + self.bonus + self.board.sum() + self.counts[1, self.t])


class Hoarding(Cue):
    """Has state that is too large to copy at each reset, and some that is not plain data."""

    def __init__(self):
        self.large, self.objects, self.episodes = [0] * 5000, [], 0

    def reset(self, **kwargs):
        self.large.append(0)
        self.objects.append(Stats())
        self.episodes += 1
        return super().reset(**kwargs)


class Climbing(Cue):
    """Pays a tenth of its level at each step. That rises with each episode, from `level` to `top`."""

    def __init__(self, level=0, top=4):
        self.level, self.top = level, top

    def reset(self, **kwargs):
        self.level = min(self.level + 1, self.top)
        return super().reset(**kwargs)

    def pay(self, action):
        return self.level / 10


class SavedClimbing(Climbing):
    def rlkit_save(self):
        return self.level

    def rlkit_restore(self, level):
        self.level = level


class Priced(Cue):
    """Pays the same whatever is done."""

    def __init__(self, prices=None, scale=1):
        self.price = scale * sum((prices or {"a": 1}).values())

    def pay(self, action):
        return self.price


class Harder(Priced):
    """Pays less as the run goes on."""

    def rlkit_progress(self, step, total):
        self.fine = step / 10_000

    def pay(self, action):
        return self.price - self.fine
