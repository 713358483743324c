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
        ("sac", "boxes", 8e3, 7, 6, 9),
        ("td3", "boxes", 8e3, 7, 6, 9),
        ("dqn", "choice", 4e3, 10, 9, 9),
    ],
)
def test_a_run_starts_as_a_clone_and_goes_on_from_there(algorithm, acts, steps, first, least, last):
    source = plant.choice_rule if acts == "choice" else plant.rule
    run = rlkit.train(
        env={"id": plant.Plant, "kwargs": {"acts": acts}},
        algorithm=algorithm,
        data={"source": source, "episodes": 100, "clone_updates": 5000},
        steps=steps,
        eval={"every": steps / 20},
        quiet=True,
        **{f"{algorithm}.gamma": 0.5} | ({} if algorithm == "ppo" else {"replay.warmup": 1000}),
    )
    assert run.events("eval")[0]["step"] == 0
    assert scores(run)[0] == pytest.approx(first, abs=0.4)
    assert min(scores(run)) > least and scores(run)[-1] > last, scores(run)


def test_a_clone_that_acts_at_a_bound_is_not_deep_in_its_tanh():
    env = {"id": plant.Plant, "kwargs": {"acts": "boxes"}}
    data = {"source": plant.rule, "episodes": 100, "clone_updates": 5000, "warmup": 0}
    run = rlkit.train(
        env=env, algorithm="sac", data=data, steps=64, replay={"warmup": 16}, sac={"lr": 1e-9}
    )
    # Each unit before a tanh that has gone flat costs 2 of entropy, and three reach the bound.
    assert next(line["entropy"] for line in run.progress if "entropy" in line) > -15


@pytest.mark.parametrize(
    "algorithm, steps", [("bc", 300), ("iql", 300), ("ppo", 6000), ("sac", 6000)]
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
    groups = command("sweep", *keys, "--vary=bc.lr=1e-6,3e-3", "--seeds=2")["groups"]
    assert [group["overrides"]["bc.lr"] for group in groups] == [3e-3, 1e-6]
    search = command("tune", *keys, "--trials=3", "--only", "--search=bc.lr=1e-6,1e-5")
    assert search["metric"] == "loss" and search["best"]["iqm"] < 0.1
    assert "nothing to rank IQL by" in command(
        "tune", "algorithm=iql", source, "--trials=3", code=2
    )
