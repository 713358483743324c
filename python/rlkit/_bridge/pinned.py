"""Runs a snapshot's `files` in place of what is on disk: people edit and rename while they train."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType

from .snapshot import is_installed, short_name


class Pinned:
    def __init__(self, files: dict[str, str], folders: list[str]) -> None:
        # A file that was not UTF-8 did not come through whole.
        self.files = {name: text for name, text in files.items() if "\ufffd" not in text}
        self.roots = [Path(folder).resolve() for folder in folders]

    def text(self, path: Path, module: str) -> str | None:
        if is_installed(path):
            return None
        return self.files.get(short_name(path.resolve(), module, self.roots))

    def is_file(self, path: Path, module: str) -> bool:
        return path.is_file() or self.text(path, module) is not None

    def code(self, path: Path, module: str) -> CodeType | None:
        text = self.text(path, module)
        return None if text is None else compile(text, path, "exec", dont_inherit=True)

    def serve_imports(self) -> None:
        from_disk = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, module: str) -> CodeType | None:
            return self.code(Path(loader.path), module) or from_disk(loader, module)

        if self.files:
            SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
            sys.meta_path.append(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        """Asked last, for a module whose file is gone."""
        for folder in sys.path if path is None else path:
            base = Path(folder, name.rpartition(".")[2])
            for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
                if self.text(file, name) is not None:
                    return spec_from_file_location(name, file)
        return None
