"""What `data.source` reads, and what it refuses."""

import hashlib
import shutil
import warnings
from pathlib import Path

import minari
import numpy as np
import plant
import pytest

import rlkit
import yaml

STORED = Path(__file__).parents[1] / "fixtures" / "dataset-format-1.npz"
PLANT = f"--env={plant.__file__}:Plant"
BRIEFLY = ["train", "algorithm=iql", "steps=20", "eval.episodes=0", "log.curve=false"]


def logged(run):
    return yaml.safe_load((rlkit.open_run(run).dir / "log.yaml").read_text())["code"]["data"]


@pytest.fixture
def arrays():
    """Twelve episodes of `plant.rule`, under D4RL's names."""
    steps = dict(np.load(STORED))
    names = {"terminations": "terminals", "truncations": "timeouts"}
    kept = ["observations", "actions", "next_observations", "rewards", *names]
    return {names.get(name, name): steps[name] for name in kept}


def test_a_stored_dataset_needs_no_environment(command):
    run = command("train", "algorithm=bc", f"data.source={STORED}", "steps=3000")
    assert "evaluation" not in run
    data = logged(run["id"])
    assert data["sha256"] == hashlib.sha256(STORED.read_bytes()).hexdigest()
    assert (data["steps"], data["episodes"], round(data["return_mean"], 4)) == (120, 12, 7)
    action, _ = rlkit.load(run["id"]).predict([300, 0.5])
    assert action == {"mode": 2, "valve": pytest.approx([280], abs=3)}
    assert command("eval", run["id"], PLANT)["return_mean"] == pytest.approx(7, abs=0.5)


def test_however_the_same_steps_were_saved_they_give_the_same_weights(command, arrays):
    np.savez("plain.npz", **arrays)
    np.savez_compressed("other.npz", **{k: np.asfortranarray(v, ">f8") for k, v in arrays.items()})
    np.savez("columns.npz", **{k: v.reshape(len(v), -1) for k, v in arrays.items()}, note="text")

    first, later = (
        arrays[name].reshape(12, -1, 2) for name in ("observations", "next_observations")
    )
    shown = iter(np.hstack([first[:, :1], later]).reshape(-1, 2))

    class Replayed(plant.Plant):
        def show(self):
            self.seen = next(shown)
            return self.seen

    env = minari.DataCollector(Replayed())
    for _ in range(12):
        seen, _ = env.reset()
        for _ in range(plant.LENGTH):
            seen, *_ = env.step(plant.rule(seen))
    with warnings.catch_warnings(action="ignore"):
        env.create_dataset("plant/rule-v0")

    sources = [STORED, "plain.npz", "other.npz", "columns.npz", "plant/rule-v0"]
    runs = [command(*BRIEFLY, PLANT, f"data.source={source}") for source in sources]
    runs.append(command(*BRIEFLY, "data.source=minari/plant/rule-v0"))
    assert len({run["weights_sha256"] for run in runs}) == 1


def spoil(name, at, value):
    def change(arrays):
        arrays[name] = arrays[name].astype(float)
        arrays[name][at] = value

    return change


@pytest.mark.parametrize(
    "change, message",
    [
        (
            spoil("observations", (23, 1), np.nan),
            "episode 2, step 3 (row 23): `observations[1]` is NaN",
        ),
        (spoil("rewards", 119, np.inf), "episode 11, step 9 (row 119): `rewards` is inf"),
        (spoil("actions", (10, 0), 3), "episode 1, step 0 (row 10): `action.mode` is 3"),
        (spoil("actions", (11, 1), 900), "episode 1, step 1 (row 11): `action.valve[0]` is 900"),
        (spoil("terminals", 4, 0.5), "step 4 (row 4): `terminals` is [0.5]"),
        (lambda it: it.update(actions=it["actions"][:, 0]), "`actions` has the shape []"),
        (lambda it: it.update(rewards=it["rewards"][1:]), "120 rows, but `rewards` has 119"),
        (lambda it: it.pop("rewards"), "iql needs an array `rewards`"),
        (lambda it: [it.pop("timeouts"), it.pop("next_observations")], "an array `truncations`"),
        (lambda it: it.update(actions=it["actions"].astype(object)), "no array of numbers"),
    ],
)
def test_a_flaw_is_named_with_its_place(command, arrays, change, message):
    change(arrays)
    np.savez("flawed.npz", **arrays)
    assert message in command(*BRIEFLY, PLANT, "data.source=flawed.npz", code=2)
    assert not Path("runs").exists()


def test_data_of_another_task_or_of_none_is_refused(command, arrays):
    np.savez("bare.npz", **arrays)
    Path("cut.npz").write_bytes(STORED.read_bytes()[:900])
    for words, message in [
        (["--env=Pendulum-v1", f"data.source={STORED}"], "observations"),
        (["data.source=bare.npz"], "does not carry its spaces"),
        (["data.source=cut.npz"], "damaged"),
        (["data.source=D4RL/door/human-v2"], "minari download"),
        ([PLANT], "`data.source` is missing"),
    ]:
        assert message in command(*BRIEFLY, *words, code=2)


def test_a_resume_follows_data_that_has_moved_and_refuses_other_data(command, arrays):
    shutil.copy(STORED, "steps.npz")
    words = [*BRIEFLY, PLANT, "data.source=steps.npz", "--id=one"]
    command(*words)
    Path("steps.npz").rename("moved.npz")
    np.savez("steps.npz", **arrays | {"rewards": arrays["rewards"] + 1})
    assert "other data" in command("train", "--resume=one", "steps=40", code=2)
    assert "`data.source` has changed" in command(*words, code=2)
    assert command("train", "--resume=one", "steps=40", "data.source=moved.npz")["steps"] == 40


@pytest.mark.parametrize("algorithm", ["bc", "iql", "ppo"])
def test_a_stored_checkpoint_plays_as_it_did_and_resumes(command, algorithm):
    stored = STORED.with_name("from-data-format-2")
    for source in (STORED, plant.__file__):
        shutil.copy(source, ".")
    run = shutil.copytree(stored / algorithm, "old")
    expected = yaml.safe_load((stored / "returns.yaml").read_text())[algorithm]
    assert command("eval", run)["return_mean"] == pytest.approx(expected, abs=1e-3)
    resumed = command("train", "--resume", run, "steps=1024")
    assert resumed["steps"] == 1024 and rlkit.open_run(run).events("resumed")[0]["step"] == 512


def test_runs_are_seeds_of_one_experiment_only_with_the_same_data_or_controller(command, arrays):
    def train(source, seed):
        return command(*BRIEFLY, PLANT, f"data.source={source}", f"seed={seed}")["id"]

    np.savez("steps.npz", **arrays)
    same = [train("steps.npz", seed) for seed in (0, 1)]
    np.savez("steps.npz", **arrays | {"rewards": -arrays["rewards"]})
    other = [train("steps.npz", 2)]
    recorded = [train(f"{plant.__file__}:rule", seed) for seed in (0, 1)]
    groups = command("logs", "compare", *same, *other, *recorded)["groups"]
    assert sorted(group["runs"] for group in groups) == sorted([same, other, recorded])
