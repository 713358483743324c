"""Stops runs at random moments and resumes them.

Usage: kill_and_resume.py RLKIT STOPS CONFIG [KEY=VALUE...]
"""

import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import yaml

RLKIT, STOPS = sys.argv[1], int(sys.argv[2])
CONFIG = ["--config", sys.argv[3], "checkpoint.seconds=0.02", "eval.every=2e4", *sys.argv[4:]]
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


def rlkit(*arguments):
    command = [RLKIT, "--json", *arguments]
    done = subprocess.run(command, capture_output=True, check=False, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def stop(name, arguments, number, delay):
    """Says whether the signal came in time to stop the run."""
    log = Path("runs", name, "log.yaml")
    command = [RLKIT, "--json", "train", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    while not log.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)
    time.sleep(delay)
    process.send_signal(number)
    output, errors = process.communicate()

    events = yaml.safe_load(log.read_text())["events"]
    status = rlkit("logs", "show", name)["status"]
    if status == "finished":
        return False
    if process.returncode == -number:
        # A resume can also be ended before it has touched the run.
        assert status == "killed" or "--resume" in arguments, status
    else:
        assert process.returncode == 128 + number, errors
        assert status == json.loads(output)["status"] == events[-1]["event"] == "interrupted"
        assert f"rlkit train --resume {name}" in errors
    return True


def evaluations(shown):
    return [(e["step"], e["return_mean"]) for e in shown["events"] if e["event"] == "eval"]


def main():
    chance = random.Random(0)
    unbroken = rlkit("train", *CONFIG, "--id", "unbroken")
    best = rlkit("eval", "unbroken", "--checkpoint", "best")
    stops = runs = 0
    while stops < STOPS:
        runs += 1
        name = f"run{runs}"
        arguments = [*CONFIG, "--id", name]
        for _ in range(3):
            delay = chance.uniform(0, unbroken["seconds"] / 3)
            if not stop(name, arguments, SIGNALS[stops % 3], delay):
                break
            stops, arguments = stops + 1, ["--resume", name]
        assert rlkit("train", "--resume", name)["weights_sha256"] == unbroken["weights_sha256"]
        assert rlkit("eval", name, "--checkpoint", "best") == best
        shown = rlkit("logs", "show", name)
        steps = [line["step"] for line in shown["progress"]]
        assert steps == sorted(set(steps)), steps
        assert evaluations(shown) == evaluations(rlkit("logs", "show", "unbroken"))
    print(f"{stops} stops in {runs} runs")


main()
