import argparse
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlkit
import yaml

CAUGHT = "import contextlib\ncaught = contextlib.suppress(SystemExit)\n"


def logged(run="latest"):
    return yaml.safe_load((rlkit.open_run(run).dir / "log.yaml").read_text())


def test_logs_plot_and_tensorboard_read_it(command):
    config = argparse.Namespace(seed=np.int64(1), out=Path("a"), clip=math.inf, no="no", act=max)
    with rlkit.Logger("fit", config) as log:
        os.chdir("/")
        log.progress(1, loss=np.float32(0.5), count=np.uint8(3), ok=np.True_)
        log.progress(np.int32(2), {"train/loss": np.array([2.0])}, loss=math.nan)
        log.progress(3e0, loss=np.float64(0.125), phase="warm: up\n")
        log.event("eval", 3, accuracy=0.75)
        log.event("note", 3, sizes=np.arange(2))
        assert rlkit.open_run(log).status == "running"
    os.chdir(log.dir.parents[1])

    whole = logged()
    assert whole["config"] == {"seed": 1, "out": "a", "clip": ".inf", "no": "no", "act": str(max)}
    assert whole["events"][1] == {"event": "progress", "step": 1, "loss": 0.5, "count": 3, "ok": 1}
    assert whole["events"][3]["phase"] == "warm: up\n" and whole["events"][5]["sizes"] == [0, 1]
    assert whole["events"][-1] == {"event": "finished", "step": 3}
    assert math.isnan(rlkit.open_run(log.id).progress[1]["loss"])
    assert [line["loss"] for line in command("logs", "show", log.id)["progress"]] == [
        0.5,
        None,
        0.125,
    ]
    command("plot", "curve", log.id, "-o", "loss.png")
    assert b"0.125" in rlkit.retrieve_data("loss.png")["data.csv"]
    board = EventAccumulator(str(log.dir)).Reload()
    assert [(scalar.step, scalar.value) for scalar in board.Scalars("loss")][::2] == [
        (1, 0.5),
        (3, 0.125),
    ]
    assert (board.Scalars("train/loss")[0].value, board.Scalars("eval/accuracy")[0].value) == (
        2,
        0.75,
    )


def test_bad_input_names_its_cause_and_loses_nothing():
    with rlkit.Logger("fit", id="once") as log:
        for step, fields, message in [
            (-1, {}, "whole number from 0, not -1"),
            (0.5, {}, "not 0.5"),
            (1, {"loss": np.zeros((2, 3))}, r"`loss` has the shape \(2, 3\)"),
            (1, {"step": 4}, "`step` twice"),
        ]:
            with pytest.raises(rlkit.Error, match=message):
                log.progress(step, **fields)
        log.progress(1, loss=1)
    with pytest.raises(rlkit.Error, match="has ended"):
        log.progress(2, loss=1)
    with pytest.raises(rlkit.Error, match="already holds a run"):
        rlkit.Logger("fit", id="once")
    assert [event["event"] for event in logged()["events"]] == ["started", "progress", "finished"]


@pytest.mark.parametrize(
    "opening", ["with rlkit.Logger('a') as log:", "if log := rlkit.Logger('a'):"]
)
@pytest.mark.parametrize(
    "end, code, status",
    [
        ("pass", 0, "finished"),
        ("sys.exit(0)", 0, "finished"),
        ("helper.divide()", 1, "failed"),
        ("sys.exit('diverged')", 1, "failed"),
        ("raise SystemExit(3)", 3, "failed"),
        ("with helper.caught: sys.exit(2)", 0, "finished"),
        ("signal.default_int_handler(2, None)", -signal.SIGINT, "interrupted"),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL, "killed"),
        ("os.fork() or sys.exit(0); os.wait(); os.kill(os.getpid(), 9)", -signal.SIGKILL, "killed"),
    ],
)
def test_it_ends_as_its_script_does_with_every_line(script, opening, end, code, status):
    Path("helper.py").write_text("def divide():\n    1 / 0\n" + CAUGHT)
    loop = "for step in range(500): log.progress(step, loss=step / 2)"
    text = f"import os, signal, sys, helper, rlkit\n{opening}\n    {loop}\n    {end}\n"
    script(text, code)
    run = rlkit.open_run()
    assert (run.status, run.steps) == (status, 499)
    assert [line["loss"] for line in run.progress] == [step / 2 for step in range(500)]
    files = logged()["code"]["script"]["files"]
    assert files == {"script.py": text, "helper.py": Path("helper.py").read_text()}
    if "exit" in end.lower() and status == "failed":
        assert run.events("failed")[0]["error"].endswith("diverged" if code == 1 else "Exit: 3")
    elif status == "failed":
        error = run.events("failed")[0]["error"]
        assert 'helper.py", line 2, in divide' in error and error.endswith("division by zero")


def test_nan_and_infinity_stay_numbers_beside_text(command):
    with rlkit.Logger("fit") as log:
        log.progress(1, loss=math.nan, phase="train", word=".nan")
        log.event("note", 1, most=np.float32("inf"), each={"a": [1, -math.inf]})
    (line,), (note,) = rlkit.open_run(log).progress, rlkit.open_run(log).events("note")
    assert math.isnan(line["loss"]) and (line["phase"], line["word"]) == ("train", ".nan")
    assert note == logged()["events"][2] and note["each"] == {"a": [1, -math.inf]}
    assert note["most"] == math.inf and math.isnan(logged()["events"][1]["loss"])
    assert command("logs", "show", log.id)["events"][1]["each"] == {"a": [1, None]}
    assert math.isnan(EventAccumulator(str(log.dir)).Reload().Scalars("loss")[0].value)


def test_no_secret_reaches_the_log_or_what_is_made_of_it(command, monkeypatch):
    subprocess.run(["git", "init", "--quiet"], check=True)
    Path(".gitignore").write_text("local.py")
    Path("local.py").write_text("ANY = 'MARK-ignored-1'")
    Path("fit.py").write_text("""
import argparse, os, local, rlkit
parser = argparse.ArgumentParser()
parser.add_argument("-p", "--password"), parser.add_argument("--name")
parser.add_argument("--token", default="MARK-default-1")
with rlkit.Logger("fit", parser.parse_known_args()[0], id="a") as log:
    log.progress(1, loss=1, source="https://host/?access_token=MARK-event-1")
    log.progress(2, {"loss": 0, "ftp://a:MARK-name-1@host": 1})
    raise ConnectionError(os.environ["HF_TOKEN"])
""")
    monkeypatch.setenv("HF_TOKEN", "MARK-variable-1")
    words = ["-p", "MARK-short-1", "--name", "first", "--api-key", "MARK-flag-1"]
    assert subprocess.run([sys.executable, "fit.py", *words], check=False).returncode == 1
    command("logs", "export", "a", "-o", "runs/a.csv")
    command("plot", "curve", "a", "-o", "runs/a.png")
    command("plot", "unpack", "runs/a.png", "-o", "runs/unpacked")
    files = [file for file in Path("runs").rglob("*") if file.is_file()]
    assert len(files) == 6 and [file for file in files if b"MARK-" in file.read_bytes()] == []
    assert logged()["config"]["name"] == "first" and rlkit.open_run().status == "failed"
    assert logged()["code"]["script"]["left_out"] == ["local.py"]
