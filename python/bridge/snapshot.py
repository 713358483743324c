"""What the log records of the environment's code, and running that code again."""

from __future__ import annotations

import hashlib
import os
import platform
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

# Files past this total are hashed, but their text is left out.
MAX_TEXT_BYTES = 4 << 20


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def short_name(path: Path, module: str, folders: list[Path]) -> str:
    """The path from the project's folder, or else from where the module is imported."""
    for folder in folders:
        if path.is_relative_to(folder):
            return path.relative_to(folder).as_posix()
    depth = module.count(".") + 1 + (path.name == "__init__.py")
    return "/".join(path.parts[1:][-depth:])


class Pinned:
    """A snapshot's `files`, which stand in for what is on disk now: people edit while they train."""

    def __init__(self, files: dict[str, str], folders: list[str]) -> None:
        # A file that was not UTF-8 did not come through whole.
        self.files = {name: text for name, text in files.items() if "\ufffd" not in text}
        self.roots = [Path(folder).resolve() for folder in folders]

    def code(self, path: Path, module: str) -> CodeType | None:
        if is_installed(path):
            return None
        text = self.files.get(short_name(path.resolve(), module, self.roots))
        return None if text is None else compile(text, path, "exec", dont_inherit=True)

    def serve_imports(self) -> None:
        from_disk = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, module: str) -> CodeType | None:
            return self.code(Path(loader.path), module) or from_disk(loader, module)

        if self.files:
            SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def snapshot(ignored: set[str], folders: list[str]) -> dict[str, Any]:
    """Sorts the modules imported so far, apart from `ignored`, into the user's and packages."""
    standard = Path(os.__file__).parent
    roots = [Path(folder).resolve() for folder in folders]
    packages = {"python": platform.python_version()}
    files: dict[str, str] = {}
    left_out: list[str] = []
    # It covers module names rather than paths, so it does not depend on the working folder.
    digest, room = hashlib.sha256(), MAX_TEXT_BYTES
    for name, module in sorted(sys.modules.copy().items()):
        # Lazy modules import things when asked for an attribute.
        attributes = getattr(module, "__dict__", {})
        file = attributes.get("__file__")
        if name in ignored or not isinstance(file, str):
            continue
        path = Path(file)
        if is_installed(path):
            version = attributes.get("__version__")
            if "." not in name and isinstance(version, str):
                packages[name] = version
        elif path.suffix == ".py" and not path.is_relative_to(standard) and path.is_file():
            content = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
            digest.update(f"{name} {len(content)}\n".encode() + content)
            label = short_name(path.resolve(), name, roots)
            if len(content) <= room:
                files[label] = content.decode(errors="replace")
                room -= len(content)
            else:
                left_out.append(label)
    code = {"hash": digest.hexdigest(), "python": sys.executable, "folders": folders}
    omitted = {"left_out": left_out} if left_out else {}
    return {**code, "packages": packages, "files": files, **omitted}
