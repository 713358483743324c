"""Learns from a controller and from datasets, and compares each result with its teacher.

The Hopper tasks first train that teacher, and record it. What they make stays in --folder for the next
time. `speed` needs a Python that has d3rlpy.
"""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import minari
import numpy as np
from same_work import ask
from trained import by_task, parser_of

import rlkit

MICROGRID = Path(__file__).resolve().parents[1] / "tests" / "python" / "microgrid.py"
GRID = ["--env", f"{MICROGRID}:Microgrid", f"data.source={MICROGRID}:controller"]
BOX = ["--env", f"{MICROGRID}:MicrogridBox", f"data.source={MICROGRID}:box_controller", "steps=1e5"]
HOPPER, MIXED = ["--env", "Hopper-v5"], "hopper/mixed-v0"
# The teacher's steps, and how many episodes the mixed dataset has of it then and early in its training.
STEPS, GOOD, POOR = 500_000, 50, 150
EPISODES = "200"
WATCHED = f"eval.episodes={EPISODES}"
TASKS = {
    "microgrid-bc": [*GRID, "algorithm=bc"],
    "microgrid-ppo": [*GRID, "steps=5e5", "eval.every=25000", WATCHED],
    "microgrid-sac": [*BOX, "algorithm=sac", "eval.every=5000", WATCHED],
    "microgrid-td3": [*BOX, "algorithm=td3", "eval.every=5000", WATCHED],
    "hopper-bc": [*HOPPER, "algorithm=bc", "data.source=good.npz"],
    "mixed-bc": [*HOPPER, "algorithm=bc", f"data.source={MIXED}"],
    "mixed-iql": [*HOPPER, "algorithm=iql", f"data.source={MIXED}"],
}
# Updates that are timed, for hidden layers of each width.
UPDATES = {64: 2000, 128: 1500, 256: 1000}
BATCH = 256


def record_hopper(command: list[str]) -> None:
    if Path("good.npz").exists():
        return
    teacher = [
        "--config",
        "hopper-sac.yaml",
        f"steps={STEPS}",
        "checkpoint.every=25000",
        "eval.every=25000",
    ]
    if not Path("runs/teacher").exists():
        ask([*command, "train", *teacher, "--id", "teacher"])
    *earlier, last = rlkit.open_run("teacher").events("eval")
    early = min(earlier, key=lambda event: abs(event["return_mean"] - last["return_mean"] / 4))
    good, poor = rlkit.load("teacher", seed=0), rlkit.load("teacher", early["step"], seed=0)
    env = minari.DataCollector(gymnasium.make("Hopper-v5"))
    for seed in range(GOOD + POOR):
        policy = poor if seed % ((GOOD + POOR) // GOOD) else good
        (observation, _), is_over = env.reset(seed=seed), False
        while not is_over:
            action, _ = policy.predict(observation, deterministic=False)
            observation, _, terminated, truncated, _ = env.step(action)
            is_over = terminated or truncated
    returns = [episode.rewards.sum() for episode in env.create_dataset(MIXED)]
    of_good = np.mean(returns[:: (GOOD + POOR) // GOOD])
    print(
        f"good episodes: {of_good:,.0f}; poor ones: {(sum(returns) - GOOD * of_good) / POOR:,.0f}"
    )
    ask([*command, "eval", "teacher", "--episodes", "100", "--dataset", "good.npz"])


def learn(command: list[str], keys: list[str], task: str, seed: int) -> dict[str, float]:
    run = ask([*command, "train", *TASKS[task], f"seed={seed}", *keys])
    source = rlkit.open_run(run["id"]).config["data"]["source"]
    teacher = source if task.startswith("microgrid") else "teacher"
    played = ask([*command, "eval", run["id"], "--against", teacher, "--episodes", EPISODES])
    clone, *later = (event["return_mean"] for event in rlkit.open_run(run["id"]).events("eval"))
    return {
        "return": played["return_mean"],
        "teacher": played["against"]["return_mean"],
        "difference": played["against"]["difference"],
        "seconds": run["seconds"],
    } | ({"worst beside the clone": min(later) - clone} if later else {})


def time_d3rlpy(width: int, threads: int) -> float:
    import d3rlpy
    import torch

    torch.set_num_threads(threads)
    steps = np.load("good.npz")
    names = ("observations", "actions", "rewards", "terminations", "truncations")
    dataset = d3rlpy.dataset.MDPDataset(*(steps[name].astype(np.float32) for name in names))
    layers = d3rlpy.models.VectorEncoderFactory([width, width])
    networks = {f"{role}_encoder_factory": layers for role in ("actor", "critic", "value")}
    iql = d3rlpy.algos.IQLConfig(batch_size=BATCH, **networks).create(device="cpu:0")
    iql.build_with_dataset(dataset)
    for updates in (50, UPDATES[width]):
        began = time.perf_counter()
        for _ in range(updates):
            iql.update(dataset.sample_transition_batch(BATCH))
    return updates / (time.perf_counter() - began)


def time_iql(command: list[str]) -> None:
    for width, updates in UPDATES.items():
        hidden = json.dumps([width, width])
        keys = [f"model.hidden={hidden}", f"model.critic.hidden={hidden}", f"iql.batch={BATCH}"]
        keys += ["model.layer_norm=false", "model.critic.layer_norm=false", f"steps={2 * updates}"]
        ours, theirs = [], []
        for _ in range(3):
            run: Any = ask([*command, "train", "algorithm=iql", "data.source=good.npz", *keys])
            ours.append(run["steps"] / run["seconds"])
            theirs.append([time_d3rlpy(width, threads) for threads in {1, os.cpu_count() or 1}])
        rate, peer = median(ours), max(map(median, zip(*theirs)))
        print(f"{width} wide: {rate:,.0f} updates/s, {rate / peer:.1f}x d3rlpy's {peer:,.0f}")


def main() -> None:
    parser = parser_of(__doc__, [*TASKS, "speed"])
    parser.add_argument("--folder", type=Path, default=Path("target/from-data"))
    parser.add_argument("--keys", nargs="+", default=[], help="KEY=VALUE for each run")
    options = parser.parse_args()
    command = [os.path.abspath(options.rlkit), "--json"]
    options.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(options.folder)
    os.environ.update(
        RLKIT_PYTHON=sys.executable, RLKIT_RUNS_DIR="runs", MINARI_DATASETS_PATH=os.getcwd()
    )
    if not all(task.startswith("microgrid") for task in options.tasks):
        record_hopper(command)
    is_timed = "speed" in options.tasks
    options.tasks = [task for task in options.tasks if task in TASKS]
    for task, results in by_task(partial(learn, command, options.keys), options):
        for name in results[0]:
            figures = [result[name] for result in results]
            each = "; ".join(f"{figure:,.1f}" for figure in figures)
            print(f"{task}, {name}: {median(figures):,.1f} ({each})", flush=True)
    if is_timed:
        time_iql(command)


if __name__ == "__main__":
    main()
