"""Trains runs on cores of their own, and says what each came to."""

import argparse
import os
import queue
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, product
from statistics import median
from typing import NamedTuple, TypeVar

from same_work import ask

Job = TypeVar("Job")
Result = TypeVar("Result")


class Trained(NamedTuple):
    # These two are means over the last policy's evaluation.
    score: float
    success: float | None
    steps: int
    seconds: float


def parser_of(about: str | None, tasks: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--tasks", nargs="+", choices=list(tasks), default=list(tasks))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cores", type=int, default=1, help="for each run; the rest run beside it")
    parser.add_argument("--rlkit", default="target/release/rlkit")
    return parser


def train(rlkit: str, arguments: list[str]) -> Trained:
    os.environ["RLKIT_PYTHON"] = sys.executable
    with tempfile.TemporaryDirectory() as runs:
        run = ask([rlkit, "--json", "--runs-dir", runs, "train", *arguments])
    played = run["evaluation"]
    success = played.get("info", {}).get("is_success")
    return Trained(played["return_mean"], success, run["steps"], run["seconds"])


def on_own_cores(work: Callable[[Job], Result], jobs: list[Job], cores: int) -> Iterator[Result]:
    """The results in the jobs' order. A process keeps to the cores of the thread that starts it."""
    free: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    allowed = sorted(os.sched_getaffinity(0))
    for first in range(0, len(allowed) - cores + 1, cores):
        free.put(allowed[first : first + cores])
    with ThreadPoolExecutor(
        free.qsize(), initializer=lambda: os.sched_setaffinity(0, free.get())
    ) as pool:
        yield from pool.map(work, jobs)


def print_pairs(
    pair: Callable[[tuple[str, int]], Sequence[Trained]], options: argparse.Namespace, peer: str
) -> None:
    """`pair` trains rlkit and then any peer, on a task with a seed."""
    results = on_own_cores(pair, list(product(options.tasks, options.seeds)), options.cores)
    for task in options.tasks:
        for name, runs in zip(("rlkit", peer), zip(*islice(results, len(options.seeds)))):
            each = "; ".join(f"{one.score:,.1f}" for one in runs)
            steps, seconds = median(one.steps for one in runs), median(one.seconds for one in runs)
            print(f"{task}, {name}: {each}, from {steps:,} steps in {seconds:.0f} s", flush=True)
