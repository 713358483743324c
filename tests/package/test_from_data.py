"""Cloning, IQL, and the algorithms that start from data."""

from pathlib import Path

import plant
import pytest

import rlkit


def scores(run):
    return [event["return_mean"] for event in run.events("eval")]


def test_a_clone_has_its_controller_s_return():
    data = {"source": lambda seen: plant.rule(seen), "episodes": 100}
    run = rlkit.train(env=plant.Plant, algorithm="bc", data=data, steps=5000, quiet=True)
    assert scores(run) == [pytest.approx(7, abs=0.15)]


def test_a_clone_with_an_lstm_remembers_as_its_controller_does():
    keys = {"algorithm": "bc", "steps": 500, "model": {"lstm": 8}, "quiet": True}
    assert scores(rlkit.train(env=plant.Cue, data={"source": plant.Remembering}, **keys)) == [3]


@pytest.mark.parametrize("is_box", [False, True])
def test_iql_takes_the_detour_that_the_data_seldom_finishes(is_box):
    keys = {
        "env": {"id": plant.Detour, "kwargs": {"is_box": is_box}},
        "data": {"source": plant.timid_box if is_box else plant.timid, "episodes": 1000},
        "steps": 2000,
    }
    runs = [rlkit.train(algorithm=name, **keys, quiet=True) for name in ("bc", "iql")]
    assert [scores(run) for run in runs] == [[1], [7]]


@pytest.mark.parametrize(
    "algorithm, acts, steps, first, least, last",
    [
        ("ppo", "dict", 4e4, 7, 6.5, 8),
        ("sac", "boxes", 6e3, 7, 6, 8),
        ("td3", "boxes", 6e3, 7, 6, 8),
        ("dqn", "choice", 6e3, 10, 9, 9),
    ],
)
def test_a_run_starts_as_a_clone_and_goes_on_from_there(algorithm, acts, steps, first, least, last):
    source = plant.choice_rule if acts == "choice" else plant.rule
    run = rlkit.train(
        env={"id": plant.Plant, "kwargs": {"acts": acts}},
        algorithm=algorithm,
        data={"source": source, "episodes": 100, "clone_updates": 5000},
        steps=steps,
        eval={"every": steps / 10},
        quiet=True,
        **{f"{algorithm}.gamma": 0.5},
    )
    assert run.events("eval")[0]["step"] == 0
    assert scores(run)[0] == pytest.approx(first, abs=0.4)
    assert min(scores(run)) > least and scores(run)[-1] > last, scores(run)


@pytest.mark.parametrize(
    "algorithm, steps", [("bc", 300), ("iql", 300), ("ppo", 6000), ("sac", 1500)]
)
def test_a_resume_is_exact_and_needs_no_controller(algorithm, steps):
    Path("own.py").write_text("def act(seen):\n    return {'mode': [1], 'valve': seen[:1]}\n")
    data = {"source": "own.py:act", "episodes": 20}
    run = rlkit.train(
        env={"id": plant.Plant, "kwargs": {"acts": "boxes"}},
        algorithm=algorithm,
        data=data if algorithm in ("bc", "iql") else data | {"clone_updates": 100},
        steps=steps,
        checkpoint={"every": steps / 3, "keep": 9},
        quiet=True,
    )
    Path("own.py").unlink()
    checkpoints = sorted((run.dir / "checkpoints").glob("*.safetensors"))
    for checkpoint in checkpoints[-2:]:
        checkpoint.unlink()
    resumed = rlkit.open_run(run.id).resume(quiet=True)
    assert len(resumed.events("resumed")) == 1
    assert resumed.summary["weights_sha256"] == run.summary["weights_sha256"]


def test_sweeps_and_searches_rank_by_the_loss_without_an_environment(command):
    source = f"data.source={Path(__file__).parents[1] / 'fixtures' / 'dataset-format-1.npz'}"
    keys = ["algorithm=bc", source, "steps=300"]
    groups = command("sweep", *keys, "bc.lr=1e-6,3e-3", "--seeds=2")["groups"]
    assert [group["config"]["bc.lr"] for group in groups] == [3e-3, 1e-6]
    assert command("tune", *keys, "--trials=3")["metric"] == "loss"
