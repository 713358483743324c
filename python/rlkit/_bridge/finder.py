"""Imports the user's modules and files."""

from __future__ import annotations

import difflib
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .pinned import Pinned
from .problems import Problem


class Finder:
    def __init__(self, folders: list[str], pinned: Pinned) -> None:
        self.pinned = pinned
        pinned.serve_imports()
        self.folders = [Path(folder) for folder in folders]
        self.files: dict[Path, ModuleType] = {}
        sys.path[:0] = folders

    def find(self, target: str, key: str) -> Any:
        """What `FILE.py:name` or `module:name` stands for."""
        place, _, name = target.rpartition(":")
        offered = vars(self.load(place, key))
        if (found := offered.get(name)) is None:
            close = difflib.get_close_matches(name, list(offered), n=1)
            raise Problem(
                f"{place} does not define `{name}`", f"did you mean `{close[0]}`?" if close else ""
            )
        return found

    def load(self, place: str, key: str) -> ModuleType:
        """Imports a module by its name, or a file by its path."""
        if not place.lower().endswith(".py"):
            try:
                return importlib.import_module(place)
            except ModuleNotFoundError as error:
                if not f"{place}.".startswith(f"{error.name}."):
                    raise
                hint = "run rlkit in the folder that holds it, or install its package"
                raise Problem(f"{sys.executable} has no module `{place}`", hint, key) from None
        paths = [folder / Path(place).expanduser() for folder in self.folders]
        found = [
            *filter(Path.is_file, paths),
            *(p for p in paths if self.pinned.is_file(p, p.stem)),
        ]
        path = found[0].resolve() if found else None
        if path is None:
            looked = " or ".join(str(folder) for folder in self.folders)
            hint = f"rlkit looked from {looked}; run it in the folder where that path starts"
            raise Problem(f"there is no file {place}", hint, key)
        if path not in self.files:
            self.files[path] = import_file(path, self.pinned)
        return self.files[path]


def import_file(path: Path, pinned: Pinned) -> ModuleType:
    """Imports a file so that both its neighbours and its relative imports are found."""
    root, parts = path.parent, [path.stem]
    while pinned.is_file(root / "__init__.py", root.name) and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    if len(parts) > 1:
        sys.path.append(str(path.parent))
        return importlib.import_module(".".join(parts))
    loaded = sys.modules.get(path.stem)
    if loaded is not None and getattr(loaded, "__file__", None) == str(path):
        return loaded
    name = path.stem if loaded is None else f"{path.stem}_environment"
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(path)
    code = pinned.code(path, name) or compile(path.read_bytes(), path, "exec", dont_inherit=True)
    exec(code, vars(module))  # noqa: S102
    return module
