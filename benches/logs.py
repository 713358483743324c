"""Times `rlkit logs show` on many lines, `list`, `compare` and `plot curve` on many runs, and
`export` on many keys.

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
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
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


def compare_many(rlkit: str, log: str, runs: Path) -> None:
    """Ten times the runs, each with a config of its own, should take ten times as long."""
    short = runs / "template/log.yaml"
    lengthen(log, 10, short)
    names = []
    for index in range(10 * RUNS):
        path = runs / f"many/{index}/log.yaml"
        path.parent.mkdir(parents=True)
        path.write_text(short.read_text().replace("clip: 0.2", f"clip: {index + 1}"))
        names.append(str(index))
    for command in ["logs", "compare"], ["plot", "curve", "-o", str(runs / "many.png")]:
        few, many = (
            seconds([rlkit, *command, f"--runs-dir={runs}/many", *names[:count]])
            for count in (RUNS, 10 * RUNS)
        )
        name = " ".join(command[:2])
        print(f"{name}, {10 * RUNS:,} configs: {many:.2f} s, {many / few:.1f}x that of {RUNS:,}")


def export_wide(rlkit: str, log: str, runs: Path) -> None:
    """Ten times the keys should take ten times as long."""
    times = []
    for keys in (2_000, 20_000):
        (folder := runs / f"wide-{keys}").mkdir()
        figures = ", ".join(f"k{key}: 0.5" for key in range(keys))
        lines = [f"- {{event: progress, step: {step}, {figures}}}\n" for step in range(10)]
        (folder / "log.yaml").write_text(log.split("\nevents:")[0] + "\nevents:\n" + "".join(lines))
        times.append(seconds([rlkit, "logs", "export", str(folder)]))
    print(f"logs export, 20,000 keys: {times[1]:.3f} s, {times[1] / times[0]:.1f}x that of 2,000")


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
        compare_many(rlkit, log, runs)
        export_wide(rlkit, log, runs)


if __name__ == "__main__":
    main(*sys.argv[1:])
