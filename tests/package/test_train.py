import os
import pty
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlkit
import yaml

MAZE = """
from random import gauss

import gymnasium as gym
import numpy as np

NOISE = np.random.default_rng(3)
PENALTY = 0.25


def reward(place):
    return -abs(place) * PENALTY


class Maze(gym.Env):
    observation_space, action_space = gym.spaces.Box(-99, 99, (2,)), gym.spaces.Discrete(2)

    def __init__(self, size=7):
        self.size = size

    def reset(self, *, seed=None, options=None):
        self.place, self.time = NOISE.normal(), 0
        return np.array([self.place, 0], np.float32), {}

    def step(self, action):
        self.place, self.time = self.place + action - 0.5 + gauss(0, 0.1), self.time + 1
        observation = np.array([self.place, self.time], np.float32)
        return observation, reward(self.place), False, self.time == self.size, {}
"""
WORDS = [
    "workers.count=1",
    "workers.envs=2",
    "workers.rollout=16",
    "ppo.minibatch=16",
    "ppo.schedule=constant",
]
KEYS = {
    "workers": {"count": 1, "envs": 2, "rollout": 16},
    "ppo": {"minibatch": 16, "schedule": "constant"},
}
ENDLESS = {"config": "pendulum.yaml", "steps": 1e10, "quiet": True}


def weights(run):
    return rlkit.load(run).weights_sha256


def header(run):
    return yaml.safe_load((run.dir / "log.yaml").read_text())


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_same_config_gives_the_command_s_bits(command):
    lines, name = [], "no: 'é' #\x85\u2028😀"
    keys = {"ppo": {"lr": np.float64(1e-3)}, "model.hidden": (16, 8), "seed": np.int8(3)}
    run = rlkit.train("pendulum.yaml", steps=1e4, name=name, on_progress=lines.append, **keys)
    words = ["steps=1e4", "ppo.lr=1e-3", "model.hidden=[16,8]", "seed=3"]
    same = command("train", "--config", "pendulum.yaml", *words)
    assert weights(run) == same["weights_sha256"] == run.summary["weights_sha256"]
    assert run.summary.keys() == same.keys()
    shown = command("logs", "show", run.id)
    assert (run.status, run.config, run.progress) == (
        "finished",
        shown["config"],
        shown["progress"],
    )
    assert (run.dir, run.config["name"]) == (Path("runs", run.id).absolute(), name)
    assert lines == run.progress and list(run.frame()["step"]) == [line["step"] for line in lines]
    assert run.evaluate(episodes=3) == command("eval", run.id, "--episodes", "3")
    assert rlkit.open_run("latest").id == same["id"] and rlkit.open_run(run.id[:6]) == run

    later = []
    assert run.resume(steps=2e4, on_progress=later.append).progress == lines + later
    assert weights(run) == command("train", "--resume", same["id"], "steps=2e4")["weights_sha256"]
    child = rlkit.train(run.config, steps=1, init_from=run, id="child", runs_dir="-others")
    assert header(child)["parent"] == run.id and child.dir == Path("-others/child").absolute()


def test_a_class_in_the_script_trains_as_its_file_does_and_is_never_stored(command, script):
    Path("maze.py").write_text(MAZE)
    expected = command("train", "--env", "maze.py:Maze", "steps=128", *WORDS)["weights_sha256"]
    Path("maze.py").unlink()
    train = f"import rlkit\nrun = rlkit.train(env=Maze, steps=64, id='maze', **{KEYS})\n"
    script(MAZE + train + "assert run.evaluate(episodes=2)['episodes'] == 2")

    run = rlkit.open_run("maze")
    assert (run.config["name"], run.config["env"]["id"]) == ("Maze", "python::Maze")
    (source,) = header(run)["code"]["environment"]["files"].values()
    for part in (
        "class Maze(gym.Env):",
        "def reward(place):",
        "PENALTY = 0.25",
        "import numpy as np",
    ):
        assert part in source
    assert all(b"cloudpickle_" not in file.read_bytes() for file in run.dir.rglob("*.*"))
    for attempt in (run.evaluate, lambda: run.resume(steps=128)):
        with pytest.raises(rlkit.Error, match="give it again, as env="):
            attempt()
    assert "env.id=FILE.py:NAME" in command("eval", "maze", code=2)

    said = script(MAZE + "import rlkit\nrlkit.open_run('maze').resume(env=Maze, steps=128)").stderr
    assert weights(run) == expected and "warning" not in said
    Path("maze.py").write_text(MAZE)
    assert command("train", "--resume", "maze", "steps=160", "env.id=maze.py:Maze")["steps"] == 160


def test_an_importable_class_is_found_again_from_anywhere(command, monkeypatch, tmp_path):
    Path("code").mkdir()
    Path("code/my_maze.py").write_text(MAZE)
    monkeypatch.syspath_prepend(tmp_path / "code")
    from my_maze import Maze

    env = {"id": Maze, "kwargs": {"size": 4}, "wrappers": [gymnasium.wrappers.FlattenObservation]}
    run = rlkit.train(env=env, steps=32, **KEYS)
    assert run.config["env"]["id"] == "my_maze:Maze"
    assert header(run)["code"]["environment"]["files"] == {"code/my_maze.py": MAZE}
    Path("my_maze.py").write_text("raise SystemExit('another module of that name')")
    assert weights(rlkit.train(env=env, steps=32, **KEYS)) == weights(run)
    Path("my_maze.py").unlink()
    monkeypatch.chdir("/")
    assert command("eval", run.dir, "--episodes", "1")["length_mean"] == 4


def test_lambdas_differ_by_what_they_close_over_and_ids_may_be_registered_here(script):
    Path("own.yaml").write_text("env: {id: Maze-v0}")
    rest = f"""
import functools, rlkit
gym.register("Maze-v0", "__main__:Maze", kwargs={{"size": 3}})
def of_size(size):
    return [lambda: None, lambda: Maze(size)][1]
envs = dict(a=of_size(4), b=of_size(5), c=functools.partial(Maze, size=6), d=lambda: gym.make("Maze-v0"))
for id, env in envs.items():
    print(rlkit.train(env=env, steps=32, id=id, **{KEYS}).summary["evaluation"]["length_mean"])
print(rlkit.train("own.yaml", steps=32, id="e", **{KEYS}).evaluate(1)["length_mean"])
"""
    assert script(MAZE + rest).stdout.split() == ["4.0", "5.0", "6.0", "3.0", "3.0"]
    a, b, d, e = (header(rlkit.open_run(id))["code"]["environment"] for id in "abde")
    assert a["hash"] != b["hash"]
    assert {"env = lambda: Maze(size)", "size = 4"} < set(
        a["files"]["<python::<lambda>>"].split("\n")
    )
    assert all("class Maze" in "".join(code["files"].values()) for code in (a, d, e))
    with pytest.raises(rlkit.Error, match="give the environment as env="):
        rlkit.open_run("e").evaluate()


def test_whatever_sets_two_environments_apart_gives_two_hashes(script):
    rest = f"""
import dataclasses, enum, functools, rlkit
@dataclasses.dataclass
class Settings:
    size: int
class Level(enum.Enum):
    EASY, HARD = 2, 3
@functools.cache
def even(size):
    return size and 2 + even(size - 2)
def train(id, env):
    rlkit.train(env=env, id=id, steps=1, eval={{"episodes": 0}}, quiet=True, **{KEYS})

class Child(Maze):
    pass
class Maze:
    never_ran = True
for id, (settings, level) in dict(a=(2, 2), b=(2, 2), c=(4, 2), d=(2, 3)).items():
    settings, level = Settings(settings), Level(level)
    train(id, lambda: Child(even(settings.size) + level.value))
train("e", Child)
Child.size = 3
train("f", Child)
Child.close = lambda self: print("patched")
train("g", Child)
train("e", Child)
"""
    assert "run e exists with another config" in script(MAZE + rest, code=1).stderr
    code = {id: header(rlkit.open_run(id))["code"]["environment"] for id in "abcdefg"}
    assert (
        code["a"]["hash"] == code["b"]["hash"]
        and len({logged["hash"] for logged in code.values()}) == 6
    )
    sources = {id: "".join(logged["files"].values()) for id, logged in code.items()}
    assert "settings = Settings(size=4)" in sources["c"] and "class Settings" in sources["c"]
    assert "def reward" in sources["e"] and "never_ran" not in sources["e"]
    assert "patched" in sources["g"]


def test_failures_raise_with_their_cause(capfd):
    class Broken(gymnasium.Wrapper):
        def step(self, action):
            print("about to break")
            raise ZeroDivisionError("in the user's step")

    lock = threading.Lock()
    for keys, message in [
        ({}, "give a config"),
        ({"config": "pendulum.yaml", "ppo": {"gama": 1}}, "did you mean `ppo.gamma`"),
        ({"config": "pendulum.yaml", "steps": object()}, "`steps` holds <object"),
        ({"config": "CartPole-v1"}, "(?s)no config `CartPole-v1`.*given as env="),
        ({"config": Broken}, "given as env="),
        ({"env": {"id": "Pendulum-v1", "kwargs": {"g": {1: 2}}}}, "with text as keys"),
        ({"env": {"id": "Pendulum-v1", "kwargs": {"g": signal.SIGINT}}}, "`env.kwargs.g` holds"),
        ({"env": gymnasium.make("CartPole-v1")}, "rlkit makes its own copies"),
        ({"env": Broken, "ray": "127.0.0.1:1"}, "move it to a module"),
        ({"env": lambda: lock}, "cannot be sent.*lock"),
        (
            {"env": lambda: Broken(gymnasium.make("CartPole-v1")), **KEYS},
            r"test_train.py., line \d+, in step\n *raise Zero",
        ),
    ]:
        with pytest.raises(rlkit.Error, match=message):
            rlkit.train(**keys)
    said = capfd.readouterr().err
    assert "about to break" in said and "error" not in said
    assert rlkit.open_run().status == "failed"
    with pytest.raises(rlkit.Error, match="whole number from 1"):
        rlkit.open_run().evaluate(episodes=0)


def test_on_progress_can_stop_the_run_or_raise():
    for answer in (False, np.False_):
        run = rlkit.train(**ENDLESS, on_progress=lambda _, answer=answer: answer)
        assert run.status == "interrupted"
    with pytest.raises(ZeroDivisionError):
        rlkit.train(**ENDLESS, id="raising", on_progress=lambda _: 1 / 0)
    assert rlkit.open_run("raising").status == "interrupted"


def test_ctrl_c_on_a_terminal_saves_and_the_interpreter_goes_on(command):
    code = """
import rlkit, signal
handler = signal.getsignal(signal.SIGINT)
try:
    rlkit.train("pendulum.yaml", steps=1e10, id="long", ppo={"schedule": "constant"})
except KeyboardInterrupt:
    run = rlkit.open_run("long")
    print("it was", run.status, signal.getsignal(signal.SIGINT) is handler)
    run.resume(steps=run.steps + 1, quiet=True)
"""
    process, terminal = pty.fork()
    if process == 0:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.execv(sys.executable, [sys.executable, "-c", code])
    shown = b""
    while b"steps/s" not in shown:
        shown += os.read(terminal, 4096)
    os.write(terminal, b"\x03")
    while b"interrupted True" not in shown:
        shown += os.read(terminal, 4096)
    assert os.waitpid(process, 0)[1] == 0
    assert "\r────" in shown.decode() and b"continue with `rlkit.open_run(" in shown
    run = rlkit.open_run("long")
    words = ["--config", "pendulum.yaml", f"steps={run.steps}", "ppo.schedule=constant"]
    assert weights(run) == command("train", *words)["weights_sha256"]


def test_a_run_saves_itself_when_its_python_is_killed_though_a_fork_lives():
    code = f"""
import os, sys, rlkit
def fork(_):
    if os.fork() == 0:
        sys.stdin.read(), os._exit(0)
    print(flush=True), sys.stdin.read()
with rlkit.Logger("own", id="b"):
    rlkit.train(**{ENDLESS}, id="a", on_progress=fork)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as python:
        python.stdout.readline()
        assert rlkit.open_run("b").status == "running"
        python.kill()
        wait_until(lambda: {rlkit.open_run(id).status for id in "ab"} == {"interrupted", "killed"})
    assert rlkit.open_run("a").status == "interrupted"


def test_the_host_is_left_as_it_was(capfd):
    def host():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return handlers, dict(os.environ), random.getstate(), list(sys.path)

    before, runs = host(), []
    train = lambda: runs.append(rlkit.train("cartpole.yaml", steps=2000, quiet=True))
    threads = [threading.Thread(target=train) for _ in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert weights(runs[0]) == weights(runs[1]) and runs[0] != runs[1]
    assert host() == before and capfd.readouterr() == ("", "")


def test_another_binary_can_be_chosen(monkeypatch):
    Path("other").write_text("#!/bin/sh\necho out of memory >&2\nkill -9 $$")
    Path("other").chmod(0o755)
    monkeypatch.setenv("RLKIT_BINARY", "./other")
    with pytest.raises(rlkit.Error, match="died of signal 9; its last words: out of memory"):
        rlkit.train("pendulum.yaml")
