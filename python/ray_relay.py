"""Carries rlkit's messages to and from its workers on a Ray cluster.

rlkit runs this with a socket as stdin. A frame on it is a kind, a worker's number, a length and
that many bytes. What the workers say is opaque here: Ray only places and connects them.
"""

from __future__ import annotations

import json
import os
import queue
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

# Keep in step with `Kind` in src/workers/ray/relay.rs.
CONNECT, HIRE, SEND, DONE, REPLY, LOST, NOTE, REFUSED = range(8)
HEADER = "<BIQ"
FIRST_REMINDER_SECONDS = 5.0
REMINDER_SECONDS = 60.0


def read_frame(stream: IO[bytes]) -> tuple[int, int, bytes] | None:
    header = stream.read(struct.calcsize(HEADER))
    if len(header) < struct.calcsize(HEADER):
        return None
    kind, worker, length = struct.unpack(HEADER, header)
    payload = stream.read(length)
    return (kind, worker, payload) if len(payload) == length else None


class Host:
    """The actor: it runs one rlkit worker, which exits when its stdin closes."""

    def start(self, binary: bytes, files: dict[str, bytes]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="rlkit-worker-"))
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)
        program = self.folder / ".rlkit"
        program.write_bytes(binary)
        program.chmod(0o700)
        relay_end, worker_end = socket.socketpair()
        with worker_end:
            self.child = subprocess.Popen(
                [program, "ray-worker"],
                stdin=worker_end.fileno(),
                cwd=self.folder,
                env={**os.environ, "RLKIT_PYTHON": sys.executable},
            )
        program.unlink()
        self.socket, self.stream = relay_end, relay_end.makefile("rb")

    def exchange(self, payload: bytes) -> bytes:
        self.socket.sendall(struct.pack(HEADER, SEND, 0, len(payload)) + payload)
        frame = read_frame(self.stream)
        if frame is None:
            raise RuntimeError(f"its process ended with code {self.child.wait()}")
        return frame[2]

    def close(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)
        self.child.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


def last_line(error: BaseException) -> str:
    """Ray wraps a remote error in its traceback, and explains its own at length."""
    cause = getattr(error, "cause", None)
    lines = str(cause or error).strip().splitlines() or [type(error).__name__]
    return lines[-1].strip()


class Relay:
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.sending = threading.Lock()
        self.requests: queue.Queue[tuple[int, int, bytes]] = queue.Queue()
        self.actors: dict[int, Any] = {}
        self.ray: Any = None

    def send(self, kind: int, worker: int, payload: bytes) -> None:
        with self.sending:
            try:
                self.socket.sendall(struct.pack(HEADER, kind, worker, len(payload)) + payload)
            except OSError:
                pass  # rlkit is gone, which `listen` is about to find.

    def listen(self) -> NoReturn:
        """Has a thread of its own, to notice rlkit's end whatever else is being waited for."""
        try:
            stream = self.socket.makefile("rb")
            while frame := read_frame(stream):
                self.requests.put(frame)
        finally:
            self.leave()

    def leave(self) -> NoReturn:
        """Ray ends the actors of a driver that has gone. First they get a moment to tidy up."""
        try:
            closing = [actor.close.remote() for actor in list(self.actors.values())]
            if closing:
                self.ray.wait(closing, num_returns=len(closing), timeout=2)
        finally:
            os._exit(0)

    def serve(self) -> NoReturn:
        threading.Thread(target=self.listen, daemon=True).start()
        while True:
            kind, worker, payload = self.requests.get()
            if kind == SEND:
                reply = self.actors[worker].exchange.remote(payload).future()
                reply.add_done_callback(partial(self.forward, worker))
                continue
            try:
                answer = (self.connect if kind == CONNECT else self.hire)(**json.loads(payload))
                self.send(DONE, 0, json.dumps(answer).encode())
            except Exception as error:  # noqa: BLE001 (rlkit reports it, whatever it is)
                self.send(REFUSED, 0, str(getattr(error, "cause", None) or error).encode())

    def forward(self, worker: int, reply: Future[bytes]) -> None:
        error = reply.exception()
        if error is None:
            self.send(REPLY, worker, reply.result())
        else:
            self.send(LOST, worker, last_line(error).encode())

    def connect(self, address: str) -> int:
        """Joins the cluster, and gives its number of CPUs."""
        if address == "auto":
            address = os.environ.get("RAY_ADDRESS") or address
        if address != "auto":
            # This also refuses `local`, for which Ray would start a cluster. And Ray itself keeps
            # trying a wrong address for many minutes.
            host, _, port = address.removeprefix("ray://").rpartition(":")
            if not host or not port.isdigit():
                raise ValueError("an address is `auto` or HOST:PORT")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        try:
            import ray
        except ImportError:
            raise RuntimeError(f"{sys.executable} has no Ray; `pip install ray`") from None
        ray.init(address=address, logging_level="ERROR")
        self.ray = ray
        return int(self.ray.cluster_resources().get("CPU", 0))

    def hire(
        self,
        workers: list[tuple[int, float]],
        binary: str,
        files: dict[str, str],
        library: tuple[str, str] | None,
    ) -> None:
        """Starts or replaces these workers, each with its share of a GPU."""
        ray = self.ray
        program = ray.put(Path(binary).read_bytes())
        contents = {name: text.encode() for name, text in files.items()}
        if library:
            name, path = library
            contents[name] = Path(path).read_bytes()
        starting: dict[Any, tuple[int, float]] = {}

        def start(worker: int, gpus: float) -> None:
            if worker in self.actors:
                ray.kill(self.actors[worker])
            # The second thread lets `close` in while a round is running.
            host = ray.remote(num_cpus=1, num_gpus=gpus, max_concurrency=2)(Host).remote()
            self.actors[worker] = host
            starting[host.start.remote(program, contents)] = (worker, gpus)

        for worker, gpus in workers:
            start(worker, gpus)
        retries, remind_at = 3 * len(workers), time.monotonic() + FIRST_REMINDER_SECONDS
        while starting:
            for ready in ray.wait(list(starting), timeout=0.5)[0]:
                worker, gpus = starting.pop(ready)
                try:
                    ray.get(ready)
                except ray.exceptions.RayTaskError:
                    raise
                except ray.exceptions.RayError:
                    # It was placed on a node that Ray did not yet know to be dead.
                    retries -= 1
                    if retries < 0:
                        raise
                    start(worker, gpus)
            if starting and time.monotonic() > remind_at:
                remind_at = time.monotonic() + REMINDER_SECONDS
                self.send(NOTE, 0, self.shortage([gpus for _, gpus in starting.values()]).encode())

    def shortage(self, shares: list[float]) -> str:
        free, total = self.ray.available_resources(), self.ray.cluster_resources()
        needs = {"CPU": len(shares), "GPU": sum(shares)}
        parts = [
            f"{need:g} {name} ({free.get(name, 0):g} of {total.get(name, 0):g} free)"
            for name, need in needs.items()
            if need
        ]
        return f"waiting for Ray to place {len(shares)} more of the workers: " + " and ".join(parts)


if __name__ == "__main__":
    Relay().serve()
