"""An environment trains, and is hashed, as the program that gave it has it."""

from pathlib import Path

import rlkit
import yaml

PAYS = '''"""Pays for its one step."""
import functools, gymnasium as gym, numpy as np

PAY, TABLE, CACHE, DRAWN = 1, {"bonus": 0}, None, np.random.random()

def doubled(function):
    return functools.wraps(function)(lambda *arguments: 2 * function(*arguments))

def bonus(table=TABLE):
    return table["bonus"]

class Env(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    FACTOR = 1

    def reset(self, *, seed=None, options=None):
        global CACHE
        CACHE = np.zeros(1, np.float32) + DRAWN
        return CACHE.copy(), {}

    def pay(self):
        return PAY * self.FACTOR + bonus()

    def step(self, action):
        return CACHE.copy(), self.pay(), True, False, {}
'''
TRAIN = """
import functools, rlkit
def train(id, env):
    keys = dict(workers={"count": 1, "envs": 1, "rollout": 8}, ppo={"minibatch": 8}, log={"curve": False})
    run = rlkit.train(env=env, id=id, steps=8, eval={"episodes": 0}, quiet=True, **keys)
    print(run.progress[0]["return"])
"""


def code_of(id):
    log = yaml.safe_load((rlkit.open_run(id).dir / "log.yaml").read_text())
    return log["config"]["env"]["id"], log["code"]["environment"]


def test_what_was_set_after_the_import_is_trained_on(script):
    Path("myenv.py").write_text(PAYS)
    rest = """
import myenv
used = myenv.Env()
used.reset(), used.action_space.sample(), repr(used.observation_space)
train("a", myenv.Env)
myenv.PAY = 5
train("b", myenv.Env)
myenv.Env.FACTOR = 3
train("c", lambda: myenv.Env())
myenv.TABLE["bonus"] = 2
train("d", myenv.Env)
myenv.Env.pay = myenv.doubled(myenv.Env.pay)
train("e", myenv.Env)
print(rlkit.open_run("e").evaluate(1, env=myenv.Env)["return_mean"])
"""
    assert script(TRAIN + rest).stdout.split() == ["1", "5", "15", "17", "34", "34.0"]
    ids, codes = zip(*map(code_of, "abcde"))
    assert (
        ids[:2] == ("myenv:Env", "python::Env") and len({logged["hash"] for logged in codes}) == 5
    )
    assert "myenv.PAY = 5" in codes[1]["files"]["<python::Env>"]


def test_closures_and_decorators_reach_the_hash(script):
    rest = """
def times(k):
    return lambda x: k * x
class Both(Env):
    def pay(self):
        return a(1) + b(1)
a, b = times(2), times(20)
train("a", Both)
b = times(30)
train("b", Both)
Both.pay = doubled(Both.pay)
train("c", Both)
Both._private = 1
train("d", Both)
"""
    assert script(PAYS + TRAIN + rest).stdout.split() == ["22", "32", "64", "64"]
    codes = [code_of(id)[1] for id in "abcd"]
    assert len({logged["hash"] for logged in codes}) == 4
    assert {"k = 2", "k = 20  # in b"} < set(codes[0]["files"]["<python::Both>"].split("\n"))


def test_a_finished_id_refuses_other_code_but_not_other_comments(script):
    text = PAYS.replace("np.random.random()", "0.5") + TRAIN + "train('a', Env)"
    script(text)
    edited = text.replace("def pay(self):", 'def pay(self):  # why\n        """How much."""')
    assert script(edited).stderr == ""
    said = script(text.replace("PAY * self", "PAY + self"), code=1).stderr
    assert "rlkit.Error: run a exists with another config: its environment's code" in said


def test_a_secret_that_was_sent_is_kept_out_of_an_error(script):
    refusing = "class Plant(Env):\n def __init__(self, pw=None): self.pw = pw or TOKEN\n"
    refusing += " def step(self, action): raise RuntimeError(f'refused {self.pw}')\nTOKEN = None"
    Path("plant.py").write_text(PAYS + refusing)
    rest = """
import argparse, contextlib, plant
def fail(id, env):
    with contextlib.suppress(rlkit.Error):
        train(id, env)
args = argparse.Namespace(password="MARK" + "-args-1")
fail("a", functools.partial(plant.Plant, pw="MARK" + "-partial-1"))
fail("b", lambda: plant.Plant(args.password))
plant.TOKEN = "MARK" + "-module-1"
fail("c", plant.Plant)
"""
    script(TRAIN + rest)
    for id in "abc":
        assert "refused <redacted>" in rlkit.open_run(id).events("failed")[0]["error"]
    assert not any(b"MARK-" in file.read_bytes() for file in Path("runs").rglob("*.*"))
