import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import nbformat
import numpy as np
from nbclient import NotebookClient
from PIL import Image

import rlkit

ROOT = Path(__file__).parents[2]


def test_the_readme_s_example_runs_from_the_wheel_with_only_numpy_and_no_rust():
    venv.create("fresh")
    (packages,), (wheel,) = (
        Path().glob("fresh/lib/*/site-packages"),
        ROOT.glob("target/wheel/*.whl"),
    )
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    pip = [sys.executable, "-m", "pip", "--python", "fresh/bin/python"]
    subprocess.run([*pip, "install", "--no-index", wheel], check=True)

    def run(*words):
        return subprocess.run(
            words, env={"PATH": "/nowhere"}, capture_output=True, text=True, check=False
        )

    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    done = run("fresh/bin/python", "-c", example)
    assert done.returncode == 0 and rlkit.open_run().status == "finished", done.stderr
    assert (packages / "rlkit/py.typed").exists()
    assert Path("fresh/bin/rlkit").read_bytes()[:2] != b"#!"
    assert (
        "fresh/bin/python has no Gymnasium"
        in run("fresh/bin/rlkit", "train", "--env=Taxi-v4").stderr
    )
    for code, message in [
        ("open_run().frame()", "needs pandas"),
        ("train(env=lambda: 1)", "needs Gymnasium"),
    ]:
        assert message in run("fresh/bin/python", "-c", f"import rlkit; rlkit.{code}").stderr


def test_the_notebook_runs_shows_progress_and_outlives_an_interrupt(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", os.path.abspath(".ipython"))
    notebook = nbformat.read(ROOT / "examples/grid.ipynb", 4)
    interrupt = """
import os, signal
try:
    rlkit.train(env=Grid, steps=1e9, id="long", on_progress=lambda _: os.killpg(0, signal.SIGINT),
                **{"env.kwargs.size": 3})
except KeyboardInterrupt:
    log = rlkit.Logger("after", id="after")
"""
    notebook.cells.append(nbformat.v4.new_code_cell(interrupt))
    notebook.cells.append(
        nbformat.v4.new_code_cell("typo", metadata={"tags": ["raises-exception"]})
    )
    NotebookClient(notebook, timeout=300).execute()

    shown = notebook.cells[3].outputs
    assert any(
        "━" * 24 + " 100%" in output.get("data", {}).get("text/plain", "") for output in shown
    )
    progress = rlkit.retrieve_data("grid.png")["progress"]
    assert progress["return"].iloc[-1] > max(0, progress["return"].iloc[0])
    assert "def draw(" in rlkit.retrieve_code("grid.png")
    rlkit.retrieve_plot("grid.png", "again.png")
    assert [rlkit.open_run(id).status for id in ("long", "after")] == ["interrupted", "finished"]
    logs = [path.read_text() for path in Path("runs").glob("*/log.yaml")]
    assert len(logs) == 3 and all("class Grid(gym.Env):" in text for text in logs)


def test_the_numpy_loop_logs_and_plots(script):
    assert "Warning" not in script((ROOT / "examples/log_your_own_loop.py").read_text()).stderr
    losses = rlkit.retrieve_data("fit.png")["losses"]
    assert losses == list(rlkit.open_run().frame()["loss"]) and losses[-1] < 0.02 < losses[0]
    rlkit.retrieve_plot("fit.png", "again.png")
    assert np.array_equal(Image.open("fit.png"), Image.open("again.png"))
