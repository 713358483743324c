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

# The files that `tempfile` has made, here or in a parent, and the variable that tells children of them.
INHERITED = "_RLKIT_TEMPORARY_FILES"
TEMPORARY = dict.fromkeys(os.environ.get(INHERITED, "").split(os.pathsep))
MOST_INHERITED = 100
INSTALLED = ("site-packages", "dist-packages", "__pycache__", ".dist-info", ".egg-info")
PIPS = ("pip-build-", "pip-install-", "pip-req-", "pip-wheel-", "pip-target-", "pip-unpack-")


def is_no_result(real: str) -> bool:
    """Whether it is Python's, pip's or the kernel's, where a version would be in the way."""
    folder = os.path.dirname(real)
    if any(part.endswith(INSTALLED) or part.startswith(PIPS) for part in folder.split(os.sep)):
        return True
    is_command = os.path.basename(folder) == "bin" and os.path.exists(f"{folder}/../pyvenv.cfg")
    return is_command or real in TEMPORARY or real.startswith(("/proc/", "/sys/"))


def keep(path: Any) -> None:
    """Raises if the content cannot be kept, which stops the write that would have destroyed it."""
    try:
        real = os.path.realpath(os.fsdecode(path))
        found = os.stat(real)
    except (OSError, TypeError, ValueError):
        return
    if not stat.S_ISREG(found.st_mode) or found.st_size == 0 or is_no_result(real):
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


def is_editing_in_place() -> bool:
    """`fileinput` moves the file aside, writes a new one, and deletes the old."""
    caller = sys._getframe(1).f_back
    is_fileinput = caller is not None and caller.f_globals.get("__name__") == "fileinput"
    return is_fileinput and caller is not None and caller.f_code.co_name == "_readline"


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
        if is_editing_in_place():
            keep(source)
    elif event == "os.remove":
        # That is a backup of the user's own, which has the name that `fileinput` is about to use.
        if is_editing_in_place():
            keep(arguments[0])
        if not os.path.islink(path := locate(*arguments)):
            TEMPORARY.pop(os.path.realpath(path), None)
    elif event == "tempfile.mkstemp":
        # Any file that has this name already is another's, and a new name will be tried.
        if not os.path.lexists(path := os.fsdecode(arguments[0])):
            TEMPORARY[os.path.realpath(path)] = None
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


class Writer:
    """A function or a class that opens its file from native code, where no audit event reaches."""

    def __init__(self, name: str, place: int, keyword: str, mode: str = "") -> None:
        """The path is the argument at `place`, or by `keyword`. If there is a `mode`, that follows."""
        self.name, self.place, self.keyword, self.mode = name, place, keyword, mode

    def before(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        path, mode = (*arguments[self.place :], None, None)[:2]
        mode = options.get(self.mode, mode) if self.mode else "w"
        if mode in ("w", "wb", "ws"):
            keep(options.get(self.keyword, path))

    def guard(self, module: Any) -> None:
        import functools

        *path, name = self.name.split(".")
        owner = functools.reduce(lambda at, key: getattr(at, key, None), path, module)
        original: Any = getattr(owner, name, None)
        # OpenCV imports itself twice, under one name.
        if not callable(original) or type(original).__name__ == "Guarded":
            return

        def guarded(*arguments: Any, **options: Any) -> Any:
            self.before(arguments, options)
            return original(*arguments, **options)

        if not issubclass(type(original), type):
            return setattr(owner, name, functools.wraps(original)(guarded))

        class Guarded(type):
            """A native class cannot be changed, so a subclass stands in for it."""

            def __call__(cls, *arguments: Any, **options: Any) -> Any:
                if cls.__base__ is original:
                    return guarded(*arguments, **options)
                return super().__call__(*arguments, **options)

            def __instancecheck__(cls, value: Any) -> bool:
                return (
                    isinstance(value, cls.__bases__)
                    if cls.__base__ is original
                    else super().__instancecheck__(value)
                )

        setattr(owner, name, Guarded(name, (original,), {"__module__": original.__module__}))


SERIALIZE = Writer("serialize_file", 1, "filename")
# By the module that has them.
WRITERS = {
    "cv2": [Writer(name, 0, "filename") for name in ("imwrite", "imwritemulti", "VideoWriter")],
    "h5py": [Writer("File.__init__", 1, "name", "mode")],
    "polars": [
        Writer(f"DataFrame.write_{kind}", 1, "file")
        for kind in ("csv", "ipc", "json", "ndjson", "parquet")
    ],
    "pyarrow": [
        Writer("OSFile", 0, "path", "mode"),
        Writer("output_stream", 0, "source"),
        Writer("create_memory_map", 0, "path"),
        Writer("RecordBatchFileWriter.__init__", 1, "sink"),
        Writer("RecordBatchStreamWriter.__init__", 1, "sink"),
    ],
    "pyarrow.csv": [Writer("write_csv", 1, "output_file"), Writer("CSVWriter", 0, "sink")],
    "pyarrow.feather": [Writer("write_feather", 1, "dest")],
    "pyarrow.orc": [Writer("ORCWriter.__init__", 1, "where")],
    "pyarrow.parquet": [Writer("ParquetWriter.__init__", 1, "where")],
    "safetensors": [SERIALIZE],
    # Each has bound the name by itself, if it was imported before the guard.
    "safetensors.numpy": [SERIALIZE],
    "safetensors.torch": [SERIALIZE],
    "tables": [Writer("File.__init__", 1, "filename", "mode")],
    "torch": [
        Writer("_C.PyTorchFileWriter.__init__", 1, ""),
        Writer("_C.ScriptModule.save", 1, "filename"),
        Writer("_C.ScriptFunction.save", 1, "filename"),
    ],
}


def guard_writers(module: ModuleType) -> None:
    for writer in WRITERS[module.__name__]:
        writer.guard(module)


def guard_subprocess(subprocess: Any) -> None:
    """Keeps the guard on in children that are given a PYTHONPATH of their own, or none."""
    import functools

    original = subprocess.Popen.__init__

    @functools.wraps(original)
    def start(*arguments: Any, **options: Any) -> None:
        env: Any = os.environ if options.get("env") is None else options["env"]
        key = b"PYTHONPATH" if b"PYTHONPATH" in list(env) else "PYTHONPATH"
        folders = os.fsdecode(env.get(key, "")).split(os.pathsep)
        if len(arguments) < 12:
            folders = (
                [HERE, *(folder for folder in folders if folder not in ("", HERE))]
                if folders[0] != HERE
                else folders
            )
            temporary = os.pathsep.join(list(TEMPORARY)[-MOST_INHERITED:])
            options["env"] = {**env, key: os.pathsep.join(folders), INHERITED: temporary}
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
                    self.patches[name](sys.modules.get(name, module))

            loader.exec_module = execute_and_patch
        return spec


def run_hidden_sitecustomize() -> None:
    """Steps out of the way of the `sitecustomize` that would have run without the guard."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != HERE]
    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


sys.addaudithook(audit)
guarded_open: Any = GuardedOpen()
if os.open in os.supports_dir_fd:
    os.supports_dir_fd.add(guarded_open)
os.open = guarded_open
sys.meta_path.insert(
    0, AfterImport(dict.fromkeys(WRITERS, guard_writers) | {"subprocess": guard_subprocess})
)
if __name__ == "sitecustomize":
    run_hidden_sitecustomize()
