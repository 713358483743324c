#!/usr/bin/env python3
"""rlkit beside RLtools and Stable-Baselines3, on Linux. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import csv
import json
import os
import platform
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from peers_setup import HOME, ROOT, SOURCES, Tools, install

BENCH = ["--config", str(SOURCES / "pendulum-bench.yaml")]
ONE_WORKER = ["workers.count=1", "workers.envs=4"]
WIDE = ["model.hidden=[256, 256]", "model.activation=tanh", "ppo.minibatch=1024"]
SPRINT = ["--config", str(SOURCES / "pendulum-sprint.yaml")]
SAC = ["--config", str(SOURCES / "pendulum-sac-bench.yaml")]
SAC_GIGAFLOP = 140
GOAL = -200


def gigaflop(width: int) -> float:
    """Of the workload's products: two networks, one forward pass and two epochs."""
    forward = 3 * width + width * width + width
    backward = 2 * forward - 3 * width
    return 2 * 2 * (forward + 2 * (forward + backward)) * 307_200 / 1e9


@dataclass
class Result:
    seconds: float
    megabytes: float
    output: str
    score: float = float("nan")


class Bench:
    def __init__(self, tools: Tools, folder: Path) -> None:
        self.tools, self.folder = tools, folder
        self.cores = sorted(os.sched_getaffinity(0))

    def time(self, cores: int, *command: str | Path, **variables: str) -> Result:
        # These two pin OpenBLAS to old kernels where they are set.
        dropped = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "RLKIT_RUNS_DIR")
        environment = {name: value for name, value in os.environ.items() if name not in dropped}
        environment.update(variables, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
        done = subprocess.run(
            [self.tools.measure, self.folder / "measured", *command],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            check=False,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, self.cores[:cores]),
        )
        if done.returncode:
            raise SystemExit(f"{command} failed:\n{done.stderr}")
        seconds, kibibytes = (self.folder / "measured").read_text().split()
        return Result(float(seconds), int(kibibytes) * 1024 / 1e6, done.stdout)

    def rlkit(self, cores: int, arguments: list[str], seed: int, **variables: str) -> Result:
        command = ["train", "--json", *arguments, f"seed={seed}"]
        result = self.time(cores, self.tools.rlkit, *command, **variables)
        evaluate = ["eval", "--json", json.loads(result.output)["id"], "--episodes", "1000"]
        result.score = json.loads(self.time(1, self.tools.rlkit, *evaluate).output)["return_mean"]
        return result

    def halves(self, seed: int) -> Result:
        """The two workers' work as two processes that never meet: the most that two cores give."""
        half = [*BENCH, "workers.count=1", "steps=153600", "ppo.minibatch=128", f"seed={seed}"]
        script = '"$@" & "$@" && wait $!'
        return self.time(2, "sh", "-c", script, "sh", self.tools.rlkit, "train", *half)

    def rltools(self, build: Path, _seed: int) -> Result:
        result = self.time(1, build)
        result.score = float(result.output.split()[-1])
        return result

    def sb3(self, settings: str, seed: int) -> Result:
        result = self.time(1, self.tools.python, ROOT / "benches/sb3_ppo.py", settings, str(seed))
        report = json.loads(result.output)
        result.seconds, result.score = result.seconds - report["evaluating"], report["return"]
        return result

    def sprint(self, seed: int) -> Result:
        """Finds the first evaluation that reaches the goal, and times a run that ends there."""
        search = [*SPRINT, "eval.every=4096", "eval.episodes=100", "--id", f"search{seed}"]
        steps = json.loads(self.rlkit(2, search, seed).output)["steps"]
        log = (self.folder / f"runs/search{seed}/log.yaml").read_text()
        scores = re.findall(r"event: eval, step: (\d+),.* return_mean: ([^,]+)", log)
        steps = next((step for step, score in scores if float(score) >= GOAL), steps)
        return self.rlkit(2, [*SPRINT, f"steps={steps}"], seed)


Entry = tuple[Callable[[int], Result], int]


def interleave(entries: dict[str, Entry]) -> dict[str, Result]:
    """Runs each entry its number of times, spread evenly among the others. Gives medians."""
    results: dict[str, list[Result]] = defaultdict(list)
    turns = max(count for _, count in entries.values())
    for turn in range(turns):
        for name, (measure, count) in entries.items():
            if len(results[name]) < (turn + 1) * count / turns:
                results[name].append(measure(len(results[name])))
    return {
        name: Result(
            median(run.seconds for run in runs),
            max(run.megabytes for run in runs),
            f"{min(run.seconds for run in runs):.3f} to {max(run.seconds for run in runs):.3f}",
            median(run.score for run in runs),
        )
        for name, runs in results.items()
    }


def show(title: str, results: dict[str, Result], note: Callable[[str, Result], str]) -> None:
    print(f"\n{title:34} {'median s':>9} {'range':>17} {'peak MB':>8} {'return':>7}")
    for name, result in results.items():
        figures = f"{result.seconds:9.3f} {result.output:>17} {result.megabytes:8.1f}"
        print(f"  {name:32} {figures} {result.score:7.0f}  {note(name, result)}", flush=True)


def throughput(bench: Bench, runs: int, sb3_runs: int, simd: str) -> dict[str, Result]:
    ceiling = float(bench.time(1, bench.tools.ceiling).output)
    print(f"One core's FMA ceiling: {ceiling:.0f} GFLOP/s")
    entries: dict[str, Entry] = {
        "rlkit, one core": (partial(bench.rlkit, 1, BENCH + ONE_WORKER), runs),
        "rlkit, two cores": (partial(bench.rlkit, 2, BENCH), runs),
        "two halves side by side": (bench.halves, runs),
        "Stable-Baselines3, one core": (partial(bench.sb3, "bench"), sb3_runs),
        "256x256 tanh, one core": (partial(bench.rlkit, 1, BENCH + ONE_WORKER + WIDE), runs),
    }
    if simd == "avx512":
        forced = partial(bench.rlkit, 2, BENCH, RLKIT_SIMD="avx2")
        entries["forced to AVX2, two cores"] = (forced, runs)
    for blas, build in bench.tools.rltools.items():
        entries[f"RLtools ({blas}), one core"] = (partial(bench.rltools, build), runs)
    results = interleave(entries)
    peer = min(result.seconds for name, result in results.items() if name.startswith("RLtools"))

    def note(name: str, result: Result) -> str:
        wide, cores = name.startswith("256"), 2 if "two" in name else 1
        share = gigaflop(256 if wide else 64) / result.seconds / ceiling / cores
        ratio = "" if wide else f", {peer / result.seconds:.2f}x RLtools"
        return f"{share:.0%} of the ceiling{ratio}"

    show("pendulum-bench.yaml", results, note)
    return results


def off_policy(bench: Bench, runs: int) -> None:
    ceiling = float(bench.time(1, bench.tools.ceiling).output)
    entries: dict[str, Entry] = {
        "rlkit, one core": (partial(bench.rlkit, 1, SAC), runs),
        "rlkit, two cores": (partial(bench.rlkit, 2, SAC), runs),
    }
    for blas, build in bench.tools.rltools_sac.items():
        entries[f"RLtools ({blas}), one core"] = (partial(bench.rltools, build), runs)
    results = interleave(entries)
    peer = min(result.seconds for name, result in results.items() if name.startswith("RLtools"))

    def note(name: str, result: Result) -> str:
        share = SAC_GIGAFLOP / result.seconds / ceiling / (2 if "two" in name else 1)
        return f"{share:.0%} of the ceiling, {peer / result.seconds:.2f}x RLtools"

    show("pendulum-sac-bench.yaml", results, note)


def time_to_goal(bench: Bench, runs: int, sb3_runs: int) -> None:
    zoo = "Stable-Baselines3, Zoo settings"
    results = interleave(
        {"rlkit, two cores": (bench.sprint, runs), zoo: (partial(bench.sb3, "zoo"), sb3_runs)}
    )
    peer = results[zoo].seconds
    show(f"To a return of {GOAL}", results, lambda _, result: f"{peer / result.seconds:.0f}x")


def scaling(bench: Bench, runs: int) -> None:
    variants = {
        "as it is": [],
        "10x the steps": ["steps=3_072_000"],
        "10x the environments, and steps": ["steps=3_072_000", "workers.envs=20"],
    }
    results = interleave(
        {name: (partial(bench.rlkit, 2, BENCH + more), runs) for name, more in variants.items()}
    )
    base = results["as it is"].seconds
    show("Scaling, two cores", results, lambda _, result: f"{result.seconds / base:.1f}x the time")


def start_up(bench: Bench) -> None:
    single = ["steps=1", "workers.envs=1", "workers.rollout=1", "ppo.minibatch=2"]
    for name, arguments in [
        ("rlkit --help", ["--help"]),
        ("a whole run of one step, with its log and checkpoint", ["train", *BENCH, *single]),
    ]:
        seconds = median(bench.time(2, bench.tools.rlkit, *arguments).seconds for _ in range(30))
        print(f"{1000 * seconds:6.1f} ms  {name}")


def bookkeeping(bench: Bench) -> None:
    """The share of a run's time that is outside its rounds, and more than reading a config takes."""
    preset = ["--config", "pendulum.yaml", "--json"]
    floor = median(
        bench.time(2, bench.tools.rlkit, "config", "show", *preset).seconds for _ in range(30)
    )
    for name, more in [
        ("log and checkpoints", ["log.curve=false", "eval.episodes=0"]),
        ("those, the final evaluation and curve.png", []),
    ]:
        runs = [bench.time(2, bench.tools.rlkit, "train", *preset, *more) for _ in range(10)]
        whole = median(run.seconds for run in runs)
        extra = median(run.seconds - json.loads(run.output)["seconds"] for run in runs) - floor
        print(
            f"{1000 * extra:6.1f} ms  {extra / whole:.1%} of the pendulum preset's {whole:.3f} s: {name}"
        )


def chart(tools: Tools, results: dict[str, Result], cpu: str, figure: Path) -> None:
    data, script = HOME / "speed.csv", ROOT / "benches/peers_chart.py"
    with data.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["program", "seconds", "peak_mb", "return", "cpu"])
        for name, result in results.items():
            if name.startswith(("rlkit", "RLtools", "Stable")):
                writer.writerow([name, result.seconds, result.megabytes, result.score, cpu])
    drawn = HOME / "drawn.png"
    subprocess.run([tools.python, script, data, drawn], check=True)
    pack: list[str | Path] = ["plot", "pack", drawn, "--source", script, "--data", data]
    subprocess.run([tools.rlkit, *pack], check=True, capture_output=True)
    subprocess.run([tools.rlkit, "files", "write", figure], input=drawn.read_bytes(), check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlkit", type=Path, help="a binary to use instead of installing one")
    parser.add_argument("--venv", type=Path, help="an environment that has the peers' packages")
    parser.add_argument("--runs", type=int, default=10, help="of rlkit and RLtools")
    parser.add_argument("--sb3-runs", type=int, default=3, help="of Stable-Baselines3")
    parser.add_argument("--figure", type=Path, default=HOME / "speed.png")
    parser.add_argument("--only-sac", action="store_true", help="leave out all of PPO")
    options = parser.parse_args()
    tools = install(*(path and path.resolve() for path in (options.rlkit, options.venv)))

    # Inside the project, since /tmp may be in memory and would make writing files free.
    with tempfile.TemporaryDirectory(dir=HOME) as folder:
        bench = Bench(tools, Path(folder))
        simd = json.loads(bench.time(1, tools.rlkit, "devices", "--json").output)["simd"]
        named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        cpu = f"{named[1] if named else platform.machine()}, {simd.upper()}"
        print(cpu)
        off_policy(bench, options.runs)
        if options.only_sac:
            return
        results = throughput(bench, options.runs, options.sb3_runs, simd)
        chart(tools, results, cpu, options.figure)
        time_to_goal(bench, options.runs, options.sb3_runs)
        scaling(bench, options.runs)
        print()
        start_up(bench)
        bookkeeping(bench)


if __name__ == "__main__":
    main()
