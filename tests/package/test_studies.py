"""`rlkit.sweep`, `rlkit.tune` and `rlkit.open_study`; what a notebook shows; and other trackers."""

import base64
import json
import os
import re
import signal
import struct
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import nbformat
import pytest
from nbclient import NotebookClient

import rlkit

SMALL = {"steps": 2048, "model": {"hidden": [8]}, "eval": {"episodes": 2}, "quiet": True}
WORDS = ["steps=2048", "model.hidden=8", "eval.episodes=2"]


def test_a_sweep_gives_what_the_command_does(command, capfd):
    vary = {"ppo.lr": [1e-3, 1e-2], "model.hidden": [[8], (4, 4)]}
    study = rlkit.sweep("cartpole.yaml", seeds=2, vary=vary, id="s", **SMALL)
    assert capfd.readouterr().err == ""
    axes = ["--vary=ppo.lr=1e-3,1e-2", "--vary=model.hidden=[8],[4,4]"]
    expected = command(
        "sweep", "--config=cartpole.yaml", "--seeds=2", "--id=s", "--runs-dir=other", *axes, *WORDS
    )
    assert study.groups == expected["groups"] == study.summary["groups"]
    assert study == rlkit.open_study() == rlkit.open_study("s") and study.status == "finished"
    assert [run.id for run in study.runs] == [f"s-{index}" for index in range(8)]

    scores = study.frame("eval").groupby(["ppo.lr", "model.hidden"])["return_mean"].mean()
    best = study.groups[0]["overrides"]
    assert scores[best["ppo.lr"], tuple(best["model.hidden"])] == study.groups[0]["iqm"]
    assert list(study.frame().query("run == 's-3'")["kl"]) == list(study.runs[3].frame()["kl"])

    study.plot("s.pdf", y=["return", "kl"], against=[100, "random"], y_limits=(0, None), smooth=0.5)
    command("plot", "unpack", "s.pdf")
    spec = json.loads(Path("s/plot.json").read_text())
    assert (spec["y"], spec["y_limits"], len(spec["lines"])) == (["return", "kl"], [0, None], 4)
    assert [reference["label"] for reference in spec["references"]] == ["100", "random"]
    assert study.runs[0].plot()._repr_png_()[0].startswith(b"\x89PNG")


def test_a_frame_has_the_environment_and_the_steps_where_those_vary():
    vary = {"env": ["CartPole-v1", "Acrobot-v1"], "steps": [2048, 4096]}
    frame = rlkit.sweep(seeds=1, vary=vary, **SMALL).frame("eval")
    assert list(frame["env.id"]) == ["CartPole-v1"] * 2 + ["Acrobot-v1"] * 2
    assert list(frame["steps"]) == list(frame["step"]) == [2048, 4096] * 2


def test_a_study_takes_an_environment_that_only_this_program_has():
    limit = 7

    def short():
        return gym.make("CartPole-v1", max_episode_steps=limit)

    small = {**SMALL, "steps": 256, "workers": {"envs": 1}}
    study = rlkit.sweep(
        env=short,
        seeds=1,
        vary={"algorithm": ["ppo", "dqn"]},
        ppo={"lr": 3e-3},
        replay={"warmup": 64},
        **small,
    )
    assert [group["iqm"] for group in study.groups] == [limit, limit]
    assert study.runs[0].config["ppo"]["lr"] == 3e-3
    assert study.runs[1].evaluate(1)["return_mean"] == limit

    space = {"ppo.lr": "1e-4..1e-3:log", "ppo.epochs": [1, 2]}
    search = rlkit.tune(env=short, trials=2, seeds=1, search=space, only=True, **small)
    tried = search.trials[1]["overrides"]
    assert 1e-4 <= tried["ppo.lr"] <= 1e-3 and tried["ppo.epochs"] in (1, 2) and len(tried) == 2
    assert search.groups[0]["iqm"] == limit and search == rlkit.open_study()
    assert rlkit.train(search.best_config, env=short, quiet=True).steps == 256


def test_mistakes_are_named_and_a_failed_run_leaves_the_others():
    for call, message in [
        (lambda: rlkit.sweep("cartpole.yaml", seeds=1, vary={"ppo.lr": 0.1}), "takes a list"),
        (lambda: rlkit.sweep("cartpole.yaml", seeds=1, vary={"ppo.rl": [1]}), "unknown key"),
        (lambda: rlkit.sweep("cartpole.yaml", seeds=0), "--seeds"),
        (lambda: rlkit.sweep("cartpole.yaml", seeds=[1, 2]), "how many"),
        (lambda: rlkit.tune("cartpole.yaml", trials=2, search={"ppo.lr": (0.1, 1)}), "0.1..1"),
        (lambda: rlkit.tune("cartpole.yaml"), "give a budget"),
        (lambda: rlkit.open_study(), "no sweep or search"),
    ]:
        with pytest.raises(rlkit.Error, match=message):
            call()
    with pytest.raises(rlkit.Error, match=r"(?s)1 of 2 runs failed.*open_study"):
        rlkit.sweep(seeds=1, vary={"env": ["CartPole-v1", "Nowhere-v0"]}, **SMALL)
    assert [len(group["runs"]) for group in rlkit.open_study().groups] == [1, 0]
    with pytest.raises(rlkit.Error, match="'--colour'"):
        rlkit.open_study().plot(colour="red")


def test_ctrl_c_saves_a_sweep_and_says_how_to_go_on(script):
    text = f"""
        import itertools, os, signal, gymnasium as gym, rlkit
        from pathlib import Path

        def make():
            steps = itertools.count()

            def press(reward):
                if next(steps) == 300 and not Path("pressed").exists():
                    Path("pressed").touch()
                    os.kill(int(Path("pid").read_text()), signal.SIGINT)
                return reward

            return gym.wrappers.TransformReward(gym.make("CartPole-v1"), press)

        # A shell's background job starts with the signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        Path("pid").write_text(str(os.getpid()))
        keys = {SMALL | {"steps": 1e9}}
        rlkit.sweep(env=make, seeds=2, jobs=1, id="s", workers={{"envs": 1}}, **keys)
    """
    assert "the same call with id='s' goes on" in script(text, code=-signal.SIGINT).stderr
    study = rlkit.open_study("s")
    assert (study.status, [run.status for run in study.runs]) == ("interrupted", ["interrupted"])


def test_a_notebook_has_a_live_curve_and_summaries(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", os.path.abspath(".ipython"))
    # It trains until the curve has been drawn while it runs, and then drawn again.
    live = """
import gymnasium as gym, rlkit
drawn, publish = [], get_ipython().display_pub.publish
def count(data, *rest, **named):
    drawn.extend(key for key in data if key == "image/png")
    publish(data, *rest, **named)
get_ipython().display_pub.publish = count
run = rlkit.train("cartpole.yaml", steps=1e10, name="<b>$x$", on_progress=lambda _: len(drawn) < 2)
"""
    sweep = 'study = rlkit.sweep("cartpole.yaml", steps=4096, seeds=2, vary={"ppo.lr": [0.001, 0.01]}, id="s")'
    cells = [live, "run", sweep, "study", "study.plot()"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=300).execute()

    def shown(cell, kind):
        outputs = notebook.cells[cell].outputs
        return [output["data"][kind] for output in outputs if kind in output.get("data", {})]

    for cell in (0, 2, 4):
        (picture,) = shown(cell, "image/png")
        Path(f"{cell}.png").write_bytes(base64.b64decode(picture))
    subprocess.run(["rlkit", "plot", "unpack", "0.png"], check=True, capture_output=True)
    (run,) = [
        run for run in map(rlkit.open_run, Path("runs").glob("*/log.yaml")) if "-" not in run.id
    ]
    drawn = [int(row.split(",")[2]) for row in Path("0/data.csv").read_text().splitlines()[1:]]
    assert drawn == [line["step"] for line in run.progress if "return" in line]
    (summary,) = shown(1, "text/html")
    assert "&lt;b&gt;" in summary and "interrupted" in summary and "<img" in summary
    best = rlkit.open_study("s").groups[0]
    cells = re.findall(r"<td[^>]*>(.*?)</td>", shown(3, "text/html")[0])
    assert (float(cells[0]), cells[3]) == (pytest.approx(best["iqm"], rel=1e-3), best["name"])


def test_tensorboard_has_each_runs_hyperparameters_beside_its_metrics():
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.context import RequestContext
    from tensorboard.plugins import base_plugin
    from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

    study = rlkit.sweep(
        "cartpole.yaml",
        seeds=1,
        vary={"ppo.lr": [1e-3, 1e-2]},
        log={"tensorboard": True},
        id="s",
        **SMALL,
    )
    study.runs[1].resume(steps=4096, quiet=True)
    rlkit.Logger(
        "own", config={"password": "hunter2222", "fast": True}, id="own", tensorboard=True
    ).close()
    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory("runs")
    runs.Reload()
    provider = data_provider.MultiplexerDataProvider(runs, "runs")
    context = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        slice_size=9, allowed_statuses=[api_pb2.STATUS_UNKNOWN]
    )
    rows = list_session_groups.Handler(RequestContext(), context, "", request).run().session_groups
    rows = {row.name: row for row in rows}
    for run, rate in zip(study.runs, [1e-3, 1e-2]):
        row = rows[run.id]
        assert (row.hparams["ppo.lr"].number_value, row.hparams["model.hidden"].string_value) == (
            rate,
            "[8]",
        )
        (score,) = [
            metric.value for metric in row.metric_values if metric.name.tag == "eval/return_mean"
        ]
        assert score == pytest.approx(run.events("eval")[-1]["return_mean"])
    assert rows["own"].hparams["fast"].bool_value and "hunter" not in str(rows["own"])


def wandb_records(path):
    """W&B's file is LevelDB's log: after a header, blocks of 32 KiB with parts of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, record = path.read_bytes(), 7, b""
    while (at := at + (-at % 32768) * (-at % 32768 < 7)) + 7 <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, at)
        record, at = record + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def test_the_guide_sends_progress_to_wandb_offline():
    guide = (Path(__file__).parents[2] / "docs/python.md").read_text()
    example = re.search(r"## Send progress to W&B.*?```python\n(.*?)```", guide, re.DOTALL)[1]
    Path("script.py").write_text(example)
    # Offline, it should call nobody. Where the system can, that is made sure of.
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": os.getcwd()}
    command = [*isolated * (sys.platform == "linux"), sys.executable, "script.py"]
    subprocess.run(command, env={**os.environ, **offline}, check=True, timeout=300)

    (file,) = Path("wandb").glob("offline-run-*/*.wandb")
    records, run = list(wandb_records(file)), rlkit.open_run()

    def values(items):
        return {
            item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items
        }

    history = [values(record.history.item) for record in records if record.HasField("history")]
    sent = [(line["_step"], line["kl"], line.get("return")) for line in history]
    assert sent == [(line["step"], line["kl"], line.get("return")) for line in run.progress]
    assert any(values(record.config.update).get("ppo") == run.config["ppo"] for record in records)
    score = run.events("eval")[-1]["return_mean"]
    assert any(values(record.summary.update).get("eval/return_mean") == score for record in records)
