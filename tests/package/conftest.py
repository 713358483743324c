"""The tests of the installed wheel. `scripts/test --python` builds and installs it first."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    for name in ("RLKIT_RUNS_DIR", "RLKIT_PYTHON", "RLKIT_BINARY", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)


def finished(words, code):
    done = subprocess.run(words, capture_output=True, text=True, check=False, timeout=300)
    assert done.returncode == code, done.stderr
    return done


@pytest.fixture
def command():
    """Runs the wheel's `rlkit`. Gives its JSON, or what it said if it is to fail."""

    def run(*words, code=0):
        done = finished([Path(sys.executable).with_name("rlkit"), "--json", *words], code)
        return done.stderr if code else json.loads(done.stdout)

    return run


@pytest.fixture
def script():
    """Runs some text as script.py."""

    def run(text, code=0):
        Path("script.py").write_text(textwrap.dedent(text))
        return finished([sys.executable, "script.py"], code)

    return run
