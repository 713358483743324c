"""Runs the tutorial, and the example that each guide opens with, as a reader would.

A block whose first line is a comment with only a file's name is saved as that file. Other `sh` and
`python` blocks are run, and a `text` block shows a part of what the block before it printed.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import rlkit

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = {"architecture", "commands", "formats", "glossary", "performance"}
NEEDS_A_GPU, NEEDS_PYTORCH = {"torch"}, {"import", "own-network"}
GUIDES = sorted({page.stem for page in DOCS.glob("*.md")} - REFERENCE - NEEDS_A_GPU - {"tutorial"})

# The least that the last run of a guide must score, which is well above random play.
RETURNS = {
    "agents": -22,
    "algorithms": -250,
    "batches": -15,
    "c-environments": -6,
    "curricula": 1,
    "environments": 500,
    "from-data": -250,
    "goals": -7,
    "import": 150,
    "models": 1,
    "mujoco": -15,
    "own-environment": -6,
    "own-network": 200,
    "python": -250,
}
# A search's verdict depends on the bits, and so on the CPU.
VERDICTS = "tuning gained; these seeds show no clear gain over your config"

# Stands in for the reader's hand. It acts from inside an episode, so the run cannot finish first.
CTRL_C = """
import contextlib, itertools, os, signal, gymnasium

resets, plain = itertools.count(), gymnasium.Env.reset

def reset(env, **named):
    if next(resets) == 4000:
        with contextlib.suppress(FileExistsError), open("pressed", "x"):
            os.kill(os.getppid(), signal.SIGINT)
    return plain(env, **named)

gymnasium.Env.reset = reset
"""


def run(words, code=0, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        words,
        env={**os.environ, "PATH": path, "VIRTUAL_ENV": sys.prefix, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
        timeout=600,
    )
    assert done.returncode == code, f"{words}\n{done.stdout}"
    return done.stdout


def run_line(line):
    # The tests have their packages already.
    if line.startswith("pip install"):
        return ""
    if "Ctrl+C" in line:
        Path("hand").mkdir()
        Path("hand/sitecustomize.py").write_text(CTRL_C)
        return run(shlex.split(line, comments=True), code=130, PYTHONPATH=os.path.abspath("hand"))
    return run(["bash", "-o", "pipefail", "-c", line])


def words(text):
    """Without figures, ids and paths, which differ from one machine to the next."""
    return {word for word in re.findall(r"[\w/]+", text) if word.isalpha()}


def follow(text):
    """Gives all that was printed."""
    outputs = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if name := re.match(r"(?:#|//|<!--) (\w+\.(?:py|yaml|c|xml))(?: -->)?\n", block):
            Path(name[1]).write_text(block)
        elif language == "sh":
            outputs.append("".join(map(run_line, block.splitlines())))
        elif language == "python":
            Path("script.py").write_text(block)
            outputs.append(run([sys.executable, "script.py"]))
        else:
            shown = re.sub(r" /\S+", "", block)
            assert words(shown) - words(outputs[-1] + VERDICTS) == set(), outputs[-1]
    assert outputs, "there is no example"
    return "".join(outputs)


@pytest.mark.parametrize(
    "guide", [pytest.param(x, marks=[pytest.mark.torch] * (x in NEEDS_PYTORCH)) for x in GUIDES]
)
def test_a_guide_opens_with_an_example_that_runs(guide):
    follow((DOCS / f"{guide}.md").read_text().split("\n## ")[0])
    if guide in RETURNS:
        assert rlkit.open_run().events("eval")[-1]["return_mean"] >= RETURNS[guide]


def test_the_tutorial_leads_to_a_policy_that_beats_a_thermostat(command):
    printed = follow((DOCS / "tutorial.md").read_text())

    assert len(rlkit.open_run("long").events("interrupted")) == 1
    resumed, unbroken = (command("train", "--resume", id) for id in ("long", "unbroken"))
    assert resumed["weights_sha256"] == unbroken["weights_sha256"]

    groups = command("logs", "compare", "default", "tuned")["groups"]
    assert [len(group["runs"]) for group in groups] == [10, 10]
    lines = json.loads(Path("curves/plot.json").read_text())["lines"]
    assert [len(line["runs"]) for line in lines] == [10, 10]
    assert len(rlkit.retrieve_data("day.png")["days"]) == 2

    returns = dict(re.findall(r"^(thermostat|policy): a return of (\S+)", printed, re.MULTILINE))
    assert float(returns["policy"]) > float(returns["thermostat"]) + 1
    powers = re.findall(r"^at (\d+):00, heat with (\S+) kW", printed, re.MULTILINE)
    assert float(dict(powers)["14"]) > 2 > float(dict(powers)["17"])
    assert f"in C too, heat with {dict(powers)['14']} kW" in printed
