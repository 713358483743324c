"""`rlkit tune` beside random search and Optuna's TPE, at equal steps and over the same space.

The other two drive `rlkit train`, each trial in full, until they have had as many steps as the
search had with its runs on fresh seeds. Each winner is then trained on five seeds that none has seen.
It needs Optuna and SciPy.

Example: python benches/tune.py --env Pendulum-v1 --steps 50000 --repeats 10
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import optuna
from scipy import stats

OTHER_SEED = 5000
# So that no two searches share the seeds that choose or report.
SEED_GAP = 10
SAMPLERS = {"random": optuna.samplers.RandomSampler, "optuna": optuna.samplers.TPESampler}


def suggest(trial: optuna.Trial, argument: str) -> str:
    """A KEY=VALUE from what `--search` takes. Like rlkit, it treats a list of numbers as ordered."""
    key, values = argument.split("=")
    if ".." in values:
        low, high = map(float, values.removesuffix(":log").split(".."))
        return f"{key}={trial.suggest_float(key, low, high, log=values.endswith(':log'))}"
    among = values.split(",")
    if among[0][0].isalpha():
        return f"{key}={trial.suggest_categorical(key, among)}"
    return f"{key}={among[trial.suggest_int(key, 0, len(among) - 1)]}"


@dataclass
class Bench:
    rlkit: str
    base: list[str]
    cores: int

    def call(self, *arguments: str, threads: int = 1) -> Any:
        """The command's JSON, or None if it printed none."""
        with tempfile.TemporaryDirectory() as runs:
            environment = {**os.environ, "RLKIT_RUNS_DIR": runs, "RAYON_NUM_THREADS": str(threads)}
            command = [self.rlkit, arguments[0], "--json", *self.base, *arguments[1:]]
            done = subprocess.run(command, env=environment, capture_output=True, check=False)
        return json.loads(done.stdout or "null")

    def search(self, name: str, seed: int, space: list[str], steps: int) -> list[str]:
        """The best trial's settings. As many trials go at once as there are cores."""
        study = optuna.create_study(direction="maximize", sampler=SAMPLERS[name](seed=seed))

        def train(settings: list[str]) -> Any:
            return self.call("train", f"seed={seed}", "log.curve=false", *settings) or {"steps": 0}

        with ThreadPoolExecutor(self.cores) as pool:
            while steps > 0:
                trials = [study.ask() for _ in range(self.cores)]
                drawn = [[suggest(trial, argument) for argument in space] for trial in trials]
                for trial, settings, run in zip(trials, drawn, pool.map(train, drawn), strict=True):
                    trial.set_user_attr("settings", settings)
                    study.tell(trial, run.get("evaluation", {}).get("return_mean", -1e9))
                    steps -= run["steps"]
        return list(study.best_trial.user_attrs["settings"])

    def score(self, settings: list[str], seed: int) -> float:
        fresh = [f"seed={OTHER_SEED + seed}", "--seeds=5", "eval.episodes=200"]
        sweep = self.call("sweep", *settings, *fresh, "log.curve=false", threads=self.cores)
        return float(statistics.median(sweep["groups"][0]["values"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--env", default="Pendulum-v1")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=500)
    parser.add_argument("--peers", nargs="*", choices=SAMPLERS, default=list(SAMPLERS))
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    base = [f"--env={options.env}", f"steps={options.steps}"]
    bench = Bench(options.rlkit, base, os.cpu_count() or 1)
    scores: dict[str, list[float]] = {name: [] for name in ["tune", *options.peers]}
    for repeat in range(options.repeats):
        seed = options.first_seed + SEED_GAP * repeat
        start = time.perf_counter()
        found = bench.call(
            "tune", f"seed={seed}", f"--trials={options.trials}", threads=bench.cores
        )
        seconds = time.perf_counter() - start
        best = [f"{key}={json.dumps(value)}" for key, value in found["best"]["overrides"].items()]
        scores["tune"].append(bench.score(best, seed))
        full = options.trials * options.steps
        line = (
            f"seed {seed}: tune {scores['tune'][-1]:.1f} in {seconds:.0f} s, "
            f"having reported {found['best']['iqm']:.1f}; "
            f"trials took {sum(trial['steps'] for trial in found['trials']) / full:.0%} "
            f"of their full steps, and with fresh seeds {found['steps'] / full:.0%}"
        )
        for name in options.peers:
            start = time.perf_counter()
            best = bench.search(name, seed, found["space"], found["steps"])
            seconds = time.perf_counter() - start
            scores[name].append(bench.score(best, seed))
            line += f"; {name} {scores[name][-1]:.1f} in {seconds:.0f} s"
        print(line, flush=True)
    for name, own in scores.items():
        line = f"{name}: median {statistics.median(own):.1f}, mean {statistics.mean(own):.1f}"
        line += f", from {min(own):.1f} to {max(own):.1f}"
        if name != "tune":
            wins = sum(ours > theirs for ours, theirs in zip(scores["tune"], own, strict=True))
            chance = stats.wilcoxon(scores["tune"], own).pvalue
            line += f"; tune won {wins} of {len(own)}, Wilcoxon's two-sided p = {chance:.3f}"
        print(line)


if __name__ == "__main__":
    main()
