"""Times `rlkit watch` in a terminal on 1,000 and on 10,000 runs, and `rlkit report` on 100.

Of the runs, 20 are live and one has a million lines. They are copies of a real run, in groups of five
seeds. The peer is `wc -l`, which only reads the same logs.

Usage: python3 benches/study.py [RLKIT]    (default: target/release/rlkit; needs Linux, and 2 GB of scratch)
"""

import contextlib
import fcntl
import os
import pty
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from logs import LINES, lengthen, seconds

LIVE, SEEDS = 20, 5
# Each changes the frame.
KEYS = ["m", "s", "j", "M", "j", "\t", "j", "\r", "\r", "/", "1", "\x7f", "\r", "\t", "k", "r"]
IDLE_SECONDS = 20


def copy(log: str, index: int) -> str:
    seeded = log.replace("  seed: 0\n", f"  seed: {index % SEEDS}\n")
    return seeded.replace("clip: 0.2", f"clip: {index // SEEDS + 1}")


def fill(folder: Path, log: str, count: int) -> list[Path]:
    logs = [folder / f"{index}/log.yaml" for index in range(count)]
    for index, path in enumerate(logs):
        path.parent.mkdir(parents=True)
        path.write_text(copy(log, index))
    return logs


@contextlib.contextmanager
def living(logs: list[Path]) -> Iterator[None]:
    """Holds these logs' locks as a run does, and gives each two lines a second."""
    line = next(line for line in logs[0].read_text().splitlines() if " return: " in line)
    figures, stop, files = line.split(", ", 2)[2], threading.Event(), []
    for path in logs:
        header, _ = path.read_text().split("- {event: eval")
        pid = next(line for line in header.splitlines() if line.startswith("pid: "))
        path.write_text(header.replace(pid, f"pid: {os.getpid()}"))
        files.append(path.open("a", buffering=1))
        fcntl.flock(files[-1], fcntl.LOCK_EX)

    def append() -> None:
        step = 400_000
        while not stop.wait(0.5):
            step += 2048
            for file in files:
                file.write(f"- {{event: progress, step: {step}, {figures}\n")

    (thread := threading.Thread(target=append)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        for file in files:
            file.close()


def drain(terminal: int, quiet: float) -> float:
    """Reads until nothing has come for so long, and gives the time of the last byte."""
    last = time.perf_counter()
    while select.select([terminal], [], [], quiet)[0]:
        os.read(terminal, 1 << 16)
        last = time.perf_counter()
    return last


def watch(rlkit: str, runs: Path, idle: float) -> list[float]:
    """Seconds to the first frame with runs and to the slowest key's, a share of a core, and megabytes."""
    terminal, inner = pty.openpty()
    termios.tcsetwinsize(inner, (50, 200))
    start = time.perf_counter()
    command = [rlkit, "watch", f"--runs-dir={runs}"]
    environment = {**os.environ, "TERM": "xterm-256color"}
    with subprocess.Popen(command, stdin=inner, stdout=inner, env=environment) as process:
        shown = b""
        while b"steps/s" not in shown:
            shown += os.read(terminal, 1 << 16)
        first, answers = drain(terminal, 0.05) - start, []
        for key in KEYS:
            start = time.perf_counter()
            os.write(terminal, key.encode())
            os.read(terminal, 1 << 16)
            answers.append(drain(terminal, 0.005) - start)
            drain(terminal, 0.1)

        def busy() -> float:
            fields = Path(f"/proc/{process.pid}/stat").read_text().split()
            return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

        before, start = busy(), time.perf_counter()
        while time.perf_counter() < start + idle:
            drain(terminal, 0.1)
        share = (busy() - before) / (time.perf_counter() - start)
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        os.write(terminal, b"q")
    os.close(terminal)
    os.close(inner)
    return [first, max(answers), share, peak]


def main(rlkit: str = "target/release/rlkit") -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        train = [rlkit, "train", "--config=pendulum.yaml", "--id=real", f"--runs-dir={scratch}"]
        subprocess.run(train, capture_output=True, check=True)
        log, results = (scratch / "real/log.yaml").read_text(), []
        for count in (1_000, 10_000):
            logs = fill(runs := scratch / str(count), log, count - 1)
            lengthen(copy(log, count - 1), LINES, runs / "long/log.yaml")
            with living(logs[-LIVE:]):
                peer = seconds(["sh", "-c", f"wc -l {runs}/*/log.yaml"])
                once = seconds([rlkit, "watch", "--once", f"--runs-dir={runs}"])
                tries = [watch(rlkit, runs, IDLE_SECONDS) for _ in range(3)]
            results.append([statistics.median(figures) for figures in zip(*tries)])
            first, key, share, peak = results[-1]
            print(f"watch, {count:,} runs: first frame {first:.2f} s ({first / peer:.1f}x wc -l),")
            print(f"  --once {once:.2f} s, slowest key {1e3 * key:.0f} ms,", end=" ")
            print(f"{share:.1%} of a core, {peak:.0f} MB")
        print("ten times the runs:", ", ".join(f"{b / a:.1f}x" for a, b in zip(*results)))

        for lines in (200, 10_000):
            lengthen(log, lines, template := scratch / f"template-{lines}/log.yaml")
            logs = fill(scratch / f"report-{lines}", template.read_text(), 100)
            page = scratch / f"{lines}.html"
            taken = seconds([rlkit, "report", f"--output={page}", *map(str, logs)])
            peer, size = seconds(["wc", "-l", *map(str, logs)]), page.stat().st_size / 1e6
            print(f"report, 100 runs of {lines:,} lines: {taken:.2f} s", end=" ")
            print(f"({taken / peer:.0f}x wc -l), {size:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
