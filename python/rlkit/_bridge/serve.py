"""Answers rlkit's requests, one at a time. src/env/gym/channel.rs describes the protocol."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import importlib.util
import io
import json
import numbers
import os
import signal
import socket
import struct
import sys
from collections.abc import Callable
from typing import Any

from .pinned import Pinned
from .problems import IS_BATCH, Problem, Unknown, install, report, user_traceback
from .snapshot import snapshot, user_code_modules
from .starting import watched

STEP, DONE, MESSAGE = b"s", b"k", b"m"
LENGTHS = struct.Struct("<QQ")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
STARTING = {
    "import": "importing packages",
    "load": "making one",
    "make": "making the other copies",
    "open": "in its first reset",
}
# The module and the class for each command that starts a process without environments.
ERRANDS = {"control": (".control", "Control"), "minari": (".minari_episodes", "Episodes")}

Reply = tuple[Any, bytes]


def leave_signals_to_rlkit() -> None:
    """rlkit finishes its round after a signal, so the environments must live on.

    Unlike an ignored signal, a handler is not passed on to the programs that an environment starts.
    """
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def pass_breakpoint(*_: object, **__: object) -> None:
    """For steps that only repeat what has been seen."""


class Output(io.FileIO):
    """Drops what cannot be written: a closed pipe or a lost terminal is no fault of the run's."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def forgiving(stream: Any) -> io.TextIOWrapper:
    raw = Output(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(raw, stream.encoding, "backslashreplace", write_through=True)


class Server:
    def __init__(self, channel: int, memory: int, stacks: int) -> None:
        for descriptor in (channel, memory, stacks):
            os.set_inheritable(descriptor, False)
        faulthandler.enable(stacks, all_threads=False)
        faulthandler.register(signal.SIGUSR2, stacks, all_threads=False)
        self.socket = socket.socket(fileno=channel)
        self.memory = memory
        self.envs: list[Any] = []
        self.maker: Any = None
        self.switch: Any = None
        self.batch: Any = None
        self.replayer: Any = None
        # The rules of a MuJoCo task, if all its copies can be stepped at once.
        self.task: Any = None
        self.spin_wait: Any = None
        self.tracing: Any = None
        self.errand: Any = None
        # The config's `env`.
        self.settings: dict[str, Any] = {}
        self.making = False
        self.post_mortem = False
        self.debugger: Any = None
        self.not_the_users = set(sys.modules)

    def receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            chunk = self.socket.recv(size - len(data))
            if not chunk:
                raise EOFError
            data += chunk
        return bytes(data)

    def send(self, value: Any, payload: bytes = b"") -> None:
        # A file name may hold lone surrogates, which are not valid in JSON.
        text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        self.socket.sendall(MESSAGE + LENGTHS.pack(len(text), len(payload)) + text + payload)

    def serve(self) -> None:
        """Returns when rlkit closes the socket."""
        self.send({"ok": None})
        while command := self.socket.recv(1):
            try:
                value, payload = (self.batch.step(), b"") if command == STEP else self.answer()
            except BaseException as error:  # noqa: BLE001 - an exit is a fault to report, too
                self.fail(error)
                continue
            if value is None:
                self.socket.sendall(DONE)
            else:
                self.send({"ok": value}, payload)
            if self.spin_wait:
                self.spin_wait.wait()

    def fail(self, error: BaseException) -> None:
        problem = report(error, self.making, self.settings)
        may_be_a_batch = self.envs and hasattr(getattr(self.envs[0], "unwrapped", None), "num_envs")
        if may_be_a_batch and not self.maker.is_batch:
            problem["hint"] = "\n  ".join(filter(None, [problem["hint"], IS_BATCH]))
        if self.post_mortem and not isinstance(error, Unknown):
            import pdb  # noqa: T100

            print(user_traceback(error), file=sys.stderr)
            pdb.post_mortem(error.__traceback__)
        self.send({"error": problem})

    def answer(self) -> Reply:
        text_size, payload_size = LENGTHS.unpack(self.receive(LENGTHS.size))
        request, payload = json.loads(self.receive(text_size)), self.receive(payload_size)
        commands: dict[str, Callable[[], Any]] = {
            "import": lambda: self.prepare(request),
            "load": lambda: self.load(request),
            "make": lambda: self.make(request),
            "open": lambda: self.open(request),
            "reset": lambda: self.batch.reset(),
            "close": self.close,
            "replay": lambda: self.replayer.replay(**request["episode"], actions=payload),
            "bookmarks": lambda: (self.replayer or self.batch).marks(),
            "restore": lambda: self.batch.restore(request["marks"], request["seed"]),
            "inherit": lambda: self.batch.inherit(**request["from"]),
            "leaves": lambda: [leaf.describe() for leaf in self.batch.observed.leaves],
            "autoreset": lambda: self.batch.mode or "unknown",
            "replayed": lambda: self.replayer.finish(**request["marks"]),
        }
        name = request["command"]
        if name == "trace":
            with watched(
                "running the module or the loss", lambda doing: self.send({"busy": doing})
            ):
                return self.trace(request, payload)
        if name == "show":
            return {}, b"".join(self.batch.shown.pickles)
        if name in ERRANDS:
            module, kind = ERRANDS[name]
            with watched("loading", lambda doing: self.send({"busy": doing})):
                errand = getattr(importlib.import_module(module, __package__), kind)
                self.errand = errand(request, self.not_the_users)
            return self.errand.describe(), b""
        if name == "next":
            reply: Reply = self.errand.next(request, payload)
            return reply
        if name in ("replayed", "restore", "reset") and self.debugger:
            # `env check` goes back to repeat what it has played, up to its next reset.
            sys.breakpointhook = self.debugger if name == "reset" else pass_breakpoint
        if name in STARTING:
            with watched(STARTING[name], lambda doing: self.send({"busy": doing})):
                return commands[name](), b""
        return self.render() if name == "render" else (commands[name](), b"")

    def prepare(self, request: dict[str, Any]) -> None:
        """Imports the environment's code."""
        self.post_mortem, self.making, self.settings = request["pdb"], True, request["env"]
        if not request["attached"]:
            leave_signals_to_rlkit()
        if not request["breakpoints"]:
            sys.breakpointhook = pass_breakpoint
        self.debugger = request["attached"] and sys.breakpointhook
        if request["working_folder"]:
            os.chdir(request["working_folder"])
        try:
            importlib.import_module("gymnasium")
        except ModuleNotFoundError:
            reason = f"it is not built in, and {sys.executable} has no Gymnasium"
            remedy = f"{install('gymnasium')}, or set RLKIT_PYTHON to a Python that has it"
            raise Unknown(reason, [], remedy) from None
        # Imports get longer than `env.timeout`, so this one is not left for `open`.
        importlib.import_module(".replay", __package__)
        from .atari import take_over_batches
        from .imports import Imports
        from .loading import Maker
        from .mujoco_globals import log_to_stderr
        from .package import serve_package
        from .remote import send_envoys
        from .streams import Switch, after_import

        self.switch, folders = Switch(request["seed"]), request["folders"]
        pinned = Pinned(request["pinned"] or {}, folders)
        serve_package(pinned)
        after_import("ale_py.vector_env", take_over_batches)
        after_import("mujoco", log_to_stderr)
        after_import("gymnasium.vector.async_vector_env", send_envoys)
        with Imports(self.switch, request["import_seed"], request["seed"]).alike():
            self.maker = Maker(request["env"], folders, pinned, request["sent"])

    def trace(self, request: dict[str, Any], payload: bytes) -> Reply:
        """A step of tracing a module or a loss, in a process that has no environments."""
        if self.tracing is None:
            key = next(iter(request["targets"]))
            for package in ("torch", "gymnasium"):
                if importlib.util.find_spec(package) is None:
                    problem = f"`{key}` needs {package}, which {sys.executable} does not have"
                    raise Problem(problem, install(package), key)
            from .tracing.job import Job

            self.tracing = Job(self.not_the_users)
        reply: Reply = self.tracing.answer(request, payload)
        return reply

    def take_up_streams(self, request: dict[str, Any]) -> None:
        """Constructors draw in turn from one set of streams, however many processes they are in."""
        if request["streams"]:
            self.switch.adopt(request["streams"])

    def load(self, request: dict[str, Any]) -> dict[str, Any] | None:
        """Makes the first environment, whose observations say whether the rest can fit."""
        from .entries import Observed

        self.take_up_streams(request)
        first, count, seed = request["first"], request["count"], request["seed"]
        self.envs.append(self.maker.make(first, request["render"], count, seed))
        if self.maker.is_batch:
            return None
        env = self.envs[0]
        if self.maker.may_batch_physics(env) and not request["shows"]:
            from .mujoco_batch import task_like

            self.task = task_like(env)
        return Observed(env.observation_space, env.action_space, request).description

    def make(self, request: dict[str, Any]) -> str | None:
        """Gives the streams, if another process is to go on with them."""
        made = {id(getattr(self.envs[0], "unwrapped", self.envs[0]))}
        for index in range(1, 1 if self.maker.is_batch or self.task else request["count"]):
            env = self.maker.make(request["first"] + index, False, 1, request["seed"])
            made.add(id(getattr(env, "unwrapped", env)))
            if len(made) == index:
                hint = "return a new one each time, or give each a process with `workers.processes`"
                raise Problem("the same object was returned twice, for two copies", hint)
            self.envs.append(env)
        self.making = False
        return self.switch.export() if request["count"] < request["in_all"] else None

    def open(self, request: dict[str, Any]) -> dict[str, Any]:
        """Resets the first environment, unless another process has, and describes them all."""
        from .attributes import Attributes
        from .hooks import model_files
        from .mujoco_globals import stop_timers
        from .replay import Replayer
        from .suspects import bounds

        self.take_up_streams(request)
        first, is_stock, is_check = self.envs[0], self.maker.is_stock, request["attached"]
        self.batch = self.batch_of(request, None if is_stock else self.switch)
        modules = user_code_modules(self.not_the_users)
        code = snapshot(self.not_the_users, request["folders"], model_files(first))
        if sent := self.maker.sent:
            modules["__main__"] = sent.main
            sent.add_to(code, f"<{self.settings['id']}>")
        self.batch.take_over_generators(modules, is_alone=request["in_all"] == 1)
        self.batch.carry_attributes(modules)
        if self.task:
            self.replayer = self.batch
        elif not self.maker.is_batch:
            is_watched = request["training"] and not is_stock
            attributes = Attributes(first, modules, even_saved=is_check) if is_watched else None
            self.replayer = Replayer(self.batch, attributes)
        if request["count"] < request["in_all"]:
            from .spin_wait import SpinWait

            self.spin_wait = SpinWait(self.socket)
        rate = (getattr(first, "metadata", None) or {}).get("render_fps")
        opened = {
            **self.batch.describe(),
            # Some of Gymnasium's own leave their bounds, and their users can do nothing about it.
            "bounds": bounds(self.batch.observed) if is_check or not is_stock else [],
            "frame_rate": float(rate) if isinstance(rate, numbers.Real) else None,
            "code": code,
        }
        stop_timers()
        gc.freeze()
        return opened

    def batch_of(self, request: dict[str, Any], switch: Any) -> Any:
        """Only the kind that is needed is imported, since each is compiled at every start."""
        from .copies import Copies
        from .team import Team

        if self.maker.is_batch:
            from .vector import Vector

            return Vector(self.envs[0], request, self.memory, switch)
        if self.task:
            from .mujoco_batch import MujocoBatch

            return MujocoBatch(self.envs[0], self.task, request, self.memory)
        if isinstance(self.envs[0], Team):
            from .agents import Agents

            return Agents(self.envs, request, self.memory, switch)
        return Copies(self.envs, request, self.memory, switch)

    def close(self) -> None:
        """One that fails must not keep the others open."""
        if "warp" in sys.modules or self.batch and self.batch.is_scored:
            # Warp and ALE complain of whatever is never freed. A tap and its layer hold each other.
            gc.unfreeze()
        while self.envs:
            if self.batch:
                self.batch.progress[1] += 1
            try:
                getattr(self.envs.pop(0), "close", lambda: None)()
            except Exception as error:  # noqa: BLE001
                print(user_traceback(error), file=sys.stderr)

    def render(self) -> Reply:
        picture = self.batch.render()
        return (None, b"") if picture is None else (picture.shape[:2], picture.tobytes())


def main(descriptors: list[str]) -> None:
    sys.stdout, sys.stderr = forgiving(sys.stdout), forgiving(sys.stderr)
    server = Server(*map(int, descriptors))
    try:
        with contextlib.suppress(ConnectionError, KeyboardInterrupt):
            server.serve()
    finally:
        server.close()
