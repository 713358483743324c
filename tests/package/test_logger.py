import argparse
import math
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlkit
import yaml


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
    assert [own["loss"] for own in command("logs", "show", log.id)["progress"]] == [
        0.5,
        None,
        0.125,
    ]
    command("plot", "curve", log.id, "-o", "loss.png")
    assert b"0.125" in rlkit.retrieve_data("loss.png")["data.csv"]
    board = EventAccumulator(str(log.dir)).Reload()
    assert [(own.step, own.value) for own in board.Scalars("loss")][::2] == [(1, 0.5), (3, 0.125)]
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
    assert [own["event"] for own in logged()["events"]] == ["started", "progress", "finished"]


@pytest.mark.parametrize(
    "opening", ["with rlkit.Logger('a') as log:", "if log := rlkit.Logger('a'):"]
)
@pytest.mark.parametrize(
    "end, code, status",
    [
        ("pass", 0, "finished"),
        ("sys.exit(0)", 0, "finished"),
        ("helper.divide()", 1, "failed"),
        ("signal.default_int_handler(2, None)", -signal.SIGINT, "interrupted"),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL, "killed"),
        ("os.fork() or sys.exit(0); os.wait(); os.kill(os.getpid(), 9)", -signal.SIGKILL, "killed"),
    ],
)
def test_it_ends_as_its_script_does_with_every_line(script, opening, end, code, status):
    Path("helper.py").write_text("def divide():\n    1 / 0\n")
    loop = "for step in range(500): log.progress(step, loss=step / 2)"
    text = f"import os, signal, sys, helper, rlkit\n{opening}\n    {loop}\n    {end}\n"
    script(text, code)
    run = rlkit.open_run()
    assert (run.status, run.steps) == (status, 499)
    assert [own["loss"] for own in run.progress] == [step / 2 for step in range(500)]
    files = logged()["code"]["script"]["files"]
    assert files == {"script.py": text, "helper.py": Path("helper.py").read_text()}
    if status == "failed":
        error = run.events("failed")[0]["error"]
        assert 'helper.py", line 2, in divide' in error and error.endswith("division by zero")
