"""Times `rlkit logs show` on a million lines, and `rlkit logs list` on a thousand runs.

Usage: python3 benches/logs.py [RLKIT]    (default: target/release/rlkit; needs 1 GB of scratch)
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LINES = 1_000_000
RUNS = 1_000


def seconds(command: list[str]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def lengthen(log: str, lines: int, path: Path) -> None:
    """Writes a real log's header, and its real progress lines over and over at rising steps."""
    header, events = log.split("\nevents:\n")
    progress = [line for line in events.splitlines() if line.startswith("- {event: progress")]
    figures = [line.split(", ", 2)[2] for line in progress]
    path.parent.mkdir(parents=True)
    with path.open("w") as file:
        file.write(f"{header}\nevents:\n")
        for line in range(lines):
            file.write(
                f"- {{event: progress, step: {2048 * line}, {figures[line % len(figures)]}\n"
            )
        file.write(f"- {{event: finished, step: {2048 * lines}}}\n")


def main(rlkit: str = "target/release/rlkit") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        runs = Path(scratch)
        train = [rlkit, "train", "--config=pendulum.yaml", "--id=real", f"--runs-dir={runs}"]
        subprocess.run(train, capture_output=True, check=True)
        log = (runs / "real/log.yaml").read_text()
        long = runs / "long/log.yaml"
        lengthen(log, LINES, long)
        size = f"{LINES:,} lines, {long.stat().st_size / 1e6:.0f} MB"
        for flags in [], ["--json"]:
            taken = seconds([rlkit, "logs", "show", str(long), *flags])
            print(f"{' '.join(['logs show', *flags])}, {size}: {taken:.2f} s")

        for name, source in ("short", runs / "real/log.yaml"), ("million-line", long):
            for index in range(RUNS):
                folder = runs / f"{name}-runs/{index}"
                folder.mkdir(parents=True)
                os.link(source, folder / "log.yaml")
            taken = seconds([rlkit, "logs", "list", f"--runs-dir={runs}/{name}-runs"])
            print(f"logs list, {RUNS:,} {name} runs: {taken:.3f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
