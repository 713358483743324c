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


def by_task(
    work: Callable[[str, int], Result], options: argparse.Namespace
) -> Iterator[tuple[str, list[Result]]]:
    """Each task, with a result for each seed. A process keeps to the cores of the thread that starts it."""
    free: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    allowed, cores = sorted(os.sched_getaffinity(0)), options.cores
    for first in range(0, len(allowed) - cores + 1, cores):
        free.put(allowed[first : first + cores])
    with ThreadPoolExecutor(
        free.qsize(), initializer=lambda: os.sched_setaffinity(0, free.get())
    ) as pool:
        results = pool.map(lambda job: work(*job), product(options.tasks, options.seeds))
        for task in options.tasks:
            yield task, list(islice(results, len(options.seeds)))


def print_pairs(
    pair: Callable[[str, int], Sequence[Trained]], options: argparse.Namespace, peer: str
) -> None:
    """`pair` trains rlkit and then any peer, on a task with a seed."""
    for task, pairs in by_task(pair, options):
        for name, runs in zip(("rlkit", peer), zip(*pairs)):
            each = "; ".join(f"{one.score:,.1f}" for one in runs)
            steps, seconds = median(one.steps for one in runs), median(one.seconds for one in runs)
            print(f"{task}, {name}: {each}, from {steps:,} steps in {seconds:.0f} s", flush=True)
