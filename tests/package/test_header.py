"""`rlkit export --c`."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import worlds
from gymnasium import spaces
from header import Header, compiled, flat
from test_policy import SMALL_CNN, trained

import rlkit


@pytest.mark.parametrize(
    "kind, keys",
    [
        ("box", {"model": {"activation": "gelu", "layer_norm": True}}),
        ("one", {"algorithm": "sac", "env.context": 3}),
        ("choice", {"algorithm": "dqn"}),
        ("choices", {"model.lstm": 8}),
        ("whole", {"algorithm": "td3"}),
        ("nested", {"masked": True, "model.lstm": 5, "env.context": 2}),
        ("mixed", SMALL_CNN | {"model.images": ["eye"], "env.context": 2}),
        ("levers", {}),
    ],
)
def test_the_actions_are_those_that_eval_gave_the_environment(command, kind, keys):
    run = trained(kind, **keys)
    Path("notes").mkdir()
    run.evaluate(episodes=3, env={"kwargs": {"notes": "notes"}})
    episodes = [pickle.loads(path.read_bytes()) for path in Path("notes").iterdir()]
    assert len({flat(step[2]).tobytes() for episode in episodes for step in episode}) > 1

    has_state = "model.lstm" in keys or "env.context" in keys
    header = Header(command, run, flat(episodes[0][0][2]).size, has_state)
    for episode in episodes:
        header.reset()
        for observation, mask, expected in episode:
            row = spaces.flatten(worlds.SPACES[kind]()[0], observation)
            action = header.act(row, *[mask] * (mask is not None))
            assert action == pytest.approx(flat(expected), abs=1e-5)


def test_its_sizes_are_right_and_its_self_test_can_fail(command):
    run = rlkit.train("pendulum.yaml", steps=4096, model={"hidden": [8, 4]}, quiet=True)
    header = Header(command, run, 1)
    # Three layers, and a mean, a scale and a clip for each of three inputs.
    assert header.sizes["flash_bytes"] == 4 * (4 * 8 + 9 * 4 + 5 + 3 * 3)
    assert header.sizes["ram_bytes"] == 4 * (3 + 8 + 4 + 1)
    assert np.isnan(header.act([0, np.inf, 0])).all()

    text = Path("policy.h").read_text()
    assert re.findall("#include.*", text) == ["#include <math.h>"]
    wrong, count = re.subn(r"(head.bias \*/\n.*\n *)\S+f,", r"\g<1>0.5f,", text)
    Path("wrong.h").write_text(wrong)
    assert count == 1 and compiled("wrong.h").policy_self_test() > 0
    with pytest.raises(AssertionError, match="has to see NaN"):
        compiled("policy.h", flags=["-ffast-math"])


def test_text_from_the_run_stays_text(command):
    class Hostile(worlds.Noting):
        def __init__(self):
            super().__init__("one")
            names = ["*/ int x; /*", "a b", "a-b", "??/\n#error no\\", "é$@"]
            self.observation_space = spaces.Dict({name: worlds.box(1) for name in names})
            self.action_space = spaces.Dict({name: worlds.box(1) for name in names})

    run = rlkit.train(env=Hostile, steps=1, name="*/ #error", eval={"episodes": 0}, quiet=True)
    assert command("export", run.id, "--c", "2 my-policy.h")["prefix"] == "policy_2_my_policy"
    assert compiled("2 my-policy.h", "policy_2_my_policy").policy_2_my_policy_self_test() == 0
    names = re.findall(r"#define (\w+_AT) ", Path("2 my-policy.h").read_text())
    assert len(set(names)) == 10
