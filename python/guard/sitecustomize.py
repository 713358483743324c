"""Has rlkit keep a file's content before this Python process destroys it.

`rlkit files guard` puts this file's folder first on PYTHONPATH, so every Python under it runs this
at start-up; `import rlkit.never_overwrite` runs it in a Python that has started already. It imports
next to nothing, since a module imported now would hide a script's own module of that name.
"""

from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
with open(os.path.join(HERE, "rlkit-path"), "rb") as file:
    RLKIT = file.read()


def keep(path: Any) -> None:
    """Raises if the content cannot be kept, which stops the write that would have destroyed it."""
    try:
        real = os.path.realpath(os.fsdecode(path))
        found = os.stat(real)
    except (OSError, TypeError, ValueError):
        return
    is_bytecode = os.path.basename(os.path.dirname(real)) == "__pycache__"
    is_kernel = real.startswith(("/proc/", "/sys/"))
    if not stat.S_ISREG(found.st_mode) or found.st_size == 0 or is_bytecode or is_kernel:
        return
    # The answer comes by pipe, since a script that ignores SIGCHLD gets no exit status.
    reader, writer = os.pipe()
    try:
        try:
            arguments = [RLKIT, b"--json", b"files", b"keep", os.fsencode(real)]
            actions = [(os.POSIX_SPAWN_DUP2, writer, 1)]
            child = os.posix_spawn(RLKIT, arguments, os.environ, file_actions=actions)
        finally:
            os.close(writer)
        is_kept = os.read(reader, 1) == b"{"
    finally:
        os.close(reader)
    try:
        os.waitpid(child, 0)
    except ChildProcessError:
        pass
    if not is_kept:
        raise OSError(f"rlkit could not keep the old content of {real}, so it was not overwritten")


def path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        get_path = 50
        return os.fsdecode(fcntl.fcntl(descriptor, get_path, bytes(1024)).rstrip(b"\0"))
    return f"/proc/self/fd/{descriptor}"


def locate(path: Any, folder: int | None) -> str:
    is_plain = folder is None or folder < 0
    return os.path.join("" if is_plain else path_of(folder or 0), os.fsdecode(path))


def have_same_content(a: str, b: str) -> bool:
    if os.path.getsize(a) != os.path.getsize(b):
        return False
    with open(a, "rb") as first, open(b, "rb") as second:
        while block := first.read(1 << 20):
            if block != second.read(1 << 20):
                return False
    return True


def before_rename(source: str, target: str) -> None:
    # A rename replaces a link itself, and leaves what it points to alone.
    if os.path.islink(target) or not os.path.isfile(target) or not os.path.lexists(source):
        return
    is_comparable = not os.path.islink(source) and os.path.isfile(source)
    is_readable = os.access(source, os.R_OK) and os.access(target, os.R_OK)
    if not (is_comparable and is_readable and have_same_content(source, target)):
        keep(target)


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    """pathlib, shutil, NumPy, Pillow and matplotlib all come down to these events."""
    if event == "open":
        path, mode, flags = arguments
        # `os.open` gives no mode, and is wrapped, because its event leaves out `dir_fd`.
        if mode is not None and (flags & os.O_TRUNC or "w" in mode) and not isinstance(path, int):
            keep(path)
    elif event == "os.rename":
        source, target, source_folder, target_folder = arguments
        before_rename(locate(source, source_folder), locate(target, target_folder))
    elif event == "os.truncate":
        path = path_of(arguments[0]) if isinstance(arguments[0], int) else arguments[0]
        if os.path.isfile(path) and arguments[1] < os.path.getsize(path):
            keep(path)


class GuardedOpen:
    """An object, so that it stays unbound in a class, as the built-in function does."""

    __name__ = "open"
    original = os.open

    def __call__(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None) -> int:
        if flags & os.O_TRUNC:
            keep(locate(path, dir_fd))
        return GuardedOpen.original(path, flags, mode, dir_fd=dir_fd)


def guard_torch(serialization: Any) -> None:
    """`torch.save` opens its file from C++, where Python's audit events do not reach."""
    import functools

    original = serialization.save

    @functools.wraps(original)
    def save(obj: Any, f: Any, *arguments: Any, **options: Any) -> Any:
        keep(f)
        return original(obj, f, *arguments, **options)

    serialization.save = save
    if vars(sys.modules["torch"]).get("save") is original:
        vars(sys.modules["torch"])["save"] = save


def guard_subprocess(subprocess: Any) -> None:
    """Keeps the guard on in children that are given a PYTHONPATH of their own, or none."""
    import functools

    original = subprocess.Popen.__init__

    @functools.wraps(original)
    def start(*arguments: Any, **options: Any) -> None:
        env: Any = os.environ if options.get("env") is None else options["env"]
        key = b"PYTHONPATH" if b"PYTHONPATH" in list(env) else "PYTHONPATH"
        folders = os.fsdecode(env.get(key, "")).split(os.pathsep)
        if folders[0] != HERE and len(arguments) < 12:
            options["env"] = {**env, key: os.pathsep.join([HERE, *filter(None, folders)])}
        original(*arguments, **options)

    subprocess.Popen.__init__ = start


class AfterImport:
    """Patches modules as soon as the script imports them."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self.patches = patches
        for name in patches.keys() & sys.modules.keys():
            patches[name](sys.modules[name])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.patches:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    self.patches[name](module)

            loader.exec_module = execute_and_patch
        return spec


def run_hidden_sitecustomize() -> None:
    """Steps out of the way of the `sitecustomize` that would have run without the guard."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != HERE]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


sys.addaudithook(audit)
guarded_open: Any = GuardedOpen()
if os.open in os.supports_dir_fd:
    os.supports_dir_fd.add(guarded_open)
os.open = guarded_open
sys.meta_path.insert(
    0, AfterImport({"torch.serialization": guard_torch, "subprocess": guard_subprocess})
)
if __name__ == "sitecustomize":
    run_hidden_sitecustomize()
