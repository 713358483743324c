"""`rlkit eval --policy` and `--against`."""

import shutil
from pathlib import Path

import numpy as np
import plant
import pytest

import rlkit

FILE = plant.__file__
PLANT = f"--env={FILE}:Plant"


def returns_in(path):
    return np.load(path)["rewards"].reshape(-1, plant.LENGTH).sum(1)


@pytest.mark.parametrize("name, expected", [("best", 10), ("rule", 7), ("Tiring", 5.5)])
def test_a_controller_has_its_known_return_in_every_episode(command, name, expected):
    command("eval", f"--policy={FILE}:{name}", PLANT, "--episodes=40", "--dataset=steps.npz")
    assert returns_in("steps.npz") == pytest.approx([expected] * 40, abs=1e-4)


def test_random_play_is_uniform_in_the_action_space(command):
    command("eval", "--policy=random", PLANT, "--episodes=400", "--dataset=steps.npz")
    mode, valve = np.load("steps.npz")["actions"].T
    assert set(mode) == {1, 2} and mode.mean() == pytest.approx(1.5, abs=0.03)
    assert np.quantile(valve, [0, 0.25, 0.5, 1]) == pytest.approx([0, 125, 250, 500], abs=15)


def test_the_interval_is_student_s_of_the_differences_in_the_same_episodes(command):
    one, other = (rlkit.train(env=plant.Plant, steps=1, seed=seed, quiet=True) for seed in (1, 2))
    played = command("eval", one.id, "--against", other.id, "--episodes=10", "--seed=5")
    alone = [run.evaluate(10, seed=5, dataset=f"{run.id}.npz") for run in (one, other)]
    assert played["against"]["return_mean"] == alone[1]["return_mean"]

    differences = returns_in(f"{one.id}.npz") - returns_in(f"{other.id}.npz")
    margin = 2.262157 * differences.std(ddof=1) / 10**0.5
    found = [played["against"][key] for key in ("ci_low", "difference", "ci_high")]
    assert found == pytest.approx(differences.mean() + margin * np.array([-1, 0, 1]), rel=1e-5)

    played = one.evaluate(1, against=lambda seen: plant.rule(seen))
    assert played["against"]["difference"] == pytest.approx(played["return_mean"] - 7, abs=1e-4)
    assert played["against"]["ci_low"] is None


def test_a_controller_plays_a_built_in_environment_in_its_units(command):
    Path("push.py").write_text("def push(seen):\n    return [9 * seen[2]]\n")
    command("eval", "--policy=push.py:push", "--env=Pendulum-v1", "--dataset=steps.npz")
    steps = np.load("steps.npz")
    expected = np.clip(9 * steps["observations"][:, 2:], -2, 2)
    np.testing.assert_array_equal(steps["actions"], expected)


@pytest.mark.parametrize(
    "body, message",
    [
        ("1 / 0", "episode 0, step 0: it raised ZeroDivisionError"),
        ("{'mode': 1}", "there is no `action['valve']`"),
        ("{'mode': 0, 'valve': [1]}", "from 1 to 2"),
        ("{'mode': 1, 'valve': [float('nan')]}", "NaN"),
        ("{'mode': 1, 'valve': [1, 2]}", "shape"),
    ],
)
def test_a_controller_s_fault_is_named(command, body, message):
    Path("own.py").write_text(f"def act(seen):\n    return {body}\n")
    assert message in command("eval", "--policy=own.py:act", PLANT, "--dataset=a.npz", code=2)
    assert not Path("a.npz").exists()


KEEPING = """
import dataclasses, enum, functools, threading, numpy as np
import parts.state
from plant import Tiring, best

def wrapped(inner):
    return lambda seen: inner(seen)

shared, error, noise = Tiring(), -10, np.random.default_rng(0)
closure, made = wrapped(Tiring()), functools.partial(Tiring)

def through_global(seen):
    return shared(seen)

def bump():
    global error
    error += 10

def counting(seen):
    bump()
    return best(seen) | {"valve": [seen[0] - 50 + error]}

def default(seen, inner=Tiring()):
    return inner(seen)

def off(seen, by):
    return best(seen) | {"valve": [seen[0] - 50 + by]}

class Method:
    def __call__(self, seen):
        return counting(seen)

class Counter:
    calls = 0

    @classmethod
    def count(cls):
        cls.calls += 1
        return cls.calls

    def __call__(self, seen):
        return off(seen, 10 * (self.count() - 1))

class Keeper:
    history = []

@dataclasses.dataclass
class Heir(Keeper):
    step: int = 10

    def __call__(self, seen):
        self.history.append(seen)
        return off(seen, self.step * (len(self.history) - 1))

def in_module(seen):
    parts.state.error += 10
    return off(seen, parts.state.error)

def on_itself(seen):
    on_itself.error = getattr(on_itself, "error", -10) + 10
    return off(seen, on_itself.error)

def unborn(seen):
    global late
    late = globals().get("late", -10) + 10
    return off(seen, late)

def enclosing():
    total = -10
    def inner(seen):
        nonlocal total
        total += 10
        return off(seen, total)
    return inner

class Mode(enum.Enum):
    ON = 10

lock, rules, cell, bound = threading.Lock(), {"only": [counting]}, enclosing(), Heir().__call__

table = np.zeros(3)
table.flags.writeable, address = False, id(table)

@np.errstate(all="ignore")
def beside_what_has_no_copy(seen):
    with lock:
        assert id(table) == address
        assert Mode.ON is Mode(10)
        return rules["only"][0](seen)

def noisy(seen):
    return {"mode": 1, "valve": [noise.uniform(0, 500)]}
"""


KEEPERS = (
    "shared closure made through_global counting default Method Counter Heir in_module on_itself "
    "unborn cell bound beside_what_has_no_copy"
)


def write_keepers(folder):
    (folder / "parts").mkdir(parents=True)
    (folder / "parts/state.py").write_text("error = -10\n")
    (folder / "own.py").write_text(KEEPING)
    shutil.copy(FILE, ".")


@pytest.mark.parametrize("name", KEEPERS.split())
def test_each_episode_has_its_own_state_wherever_a_controller_keeps_it(command, name):
    write_keepers(Path())
    played = command("eval", f"--policy=own.py:{name}", "--env=plant.py:Plant", "--episodes=40")
    assert played["return_mean"] == pytest.approx(5.5, abs=1e-4)


def test_an_installed_controller_has_its_own_state_in_each_episode(command, monkeypatch):
    write_keepers(Path("site-packages"))
    Path("site-packages/own.py").rename("site-packages/parts/own.py")
    monkeypatch.setenv("PYTHONPATH", str(Path("site-packages").resolve()))
    for name in ("counting", "in_module", "Counter"):
        played = command("eval", f"--policy=parts.own:{name}", "--env=plant.py:Plant")
        assert played["return_mean"] == pytest.approx(5.5, abs=1e-4), name


def test_a_script_s_controller_has_its_own_state_in_each_episode(script):
    write_keepers(Path())
    calls = """
import plant, rlkit
run = rlkit.train(env=plant.Plant, steps=1, quiet=True)
for each in (counting, Method, Counter, Heir, in_module, on_itself, cell, bound):
    print(run.evaluate(20, against=each)["against"]["return_mean"])
"""
    assert [*map(float, script(KEEPING + calls).stdout.split())] == pytest.approx(
        [5.5] * 8, abs=1e-4
    )


def test_episodes_do_not_repeat_a_controller_s_noise(command):
    write_keepers(Path())
    command("eval", "--policy=own.py:noisy", "--env=plant.py:Plant", "--dataset=steps.npz")
    assert len(set(np.load("steps.npz")["actions"][:, 1])) > 190
