"""What the log records of the environment's code."""

from __future__ import annotations

import ast
import hashlib
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

# Files past this total are hashed, but their text is left out.
MAX_TEXT_BYTES = 4 << 20
STANDARD_LIBRARY = Path(os.__file__).parent


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def is_user_code(path: Path) -> bool:
    """Whether a source file is the user's: neither installed nor part of Python."""
    is_source = path.suffix == ".py"
    return is_source and not is_installed(path) and not path.is_relative_to(STANDARD_LIBRARY)


def short_name(path: Path, module: str, folders: list[Path]) -> str:
    """The path from the project's folder, or else from where the module is imported."""
    for folder in folders:
        if path.is_relative_to(folder):
            return path.relative_to(folder).as_posix()
    depth = module.count(".") + 1 + (path.name == "__init__.py")
    return "/".join(path.parts[1:][-depth:])


def source_of(module: object) -> Path | None:
    # Lazy modules import things when asked for an attribute.
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file) if isinstance(file, str) else None


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def user_code_modules(ignored: set[str]) -> dict[str, ModuleType]:
    """The user's that have been imported so far, apart from `ignored`."""
    return {
        name: module
        for name, module in sorted(sys.modules.copy().items())
        if name not in ignored and (path := source_of(module)) and is_user_code(path)
    }


def is_filler(node: object) -> bool:
    """A docstring, or what stands in a body that has not even that."""
    is_text = isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str)
    return is_text or isinstance(node, ast.Pass)


def syntax_of(node: Any, has_docstrings: bool = False) -> str:
    """A syntax tree as text that comments, layout and Python's version do not change."""
    if isinstance(node, list):
        kept = (child for child in node if has_docstrings or not is_filler(child))
        return ",".join(syntax_of(child, has_docstrings) for child in kept)
    if type(node) is ast.Constant or not isinstance(node, ast.AST):
        return ascii(getattr(node, "value", node))
    # A newer Python has more fields, which are empty in code that an older one can read.
    fields = (
        (name, child)
        for name, child in ast.iter_fields(node)
        if child is not None and name != "ctx"
    )
    parts = ((name, syntax_of(child, has_docstrings)) for name, child in fields)
    return f"{type(node).__name__}({' '.join(f'{name}={text}' for name, text in parts if text)})"


def meaning_of(content: bytes) -> bytes:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return syntax_of(ast.parse(content)).encode()
    except (SyntaxError, ValueError, RecursionError):
        return content


def snapshot(
    ignored: set[str], folders: list[str], data: dict[Path, bytes] | None = None
) -> dict[str, Any]:
    """Sorts the modules imported so far, apart from `ignored`, into the user's and packages.

    `data` has other files that count as the user's code, unless they are installed.
    """
    user_modules = user_code_modules(ignored)
    roots = [Path(folder).resolve() for folder in folders]
    packages = {"python": platform.python_version()}
    # The name that each is hashed under, its module, its path and its content.
    sources: list[tuple[str, str, Path, bytes]] = []
    for name, module in sorted(sys.modules.copy().items()):
        path = source_of(module)
        if name in ignored or path is None:
            continue
        if is_installed(path):
            version = vars(module).get("__version__")
            if "." not in name and isinstance(version, str):
                packages[name] = version
        elif name in user_modules and path.is_file():
            sources.append((name, name, path, path.read_bytes()))
    for path, content in (data or {}).items():
        sources += [] if is_installed(path) else [(path.name, "", path, content)]

    files: dict[str, str] = {}
    paths: dict[str, str] = {}
    left_out: list[str] = []
    # They cover names rather than paths, so they do not depend on the working folder.
    digest, text_digest, room = hashlib.sha256(), hashlib.sha256(), MAX_TEXT_BYTES
    for name, module_name, path, saved in sources:
        content = saved.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        for hashed, part in ((digest, meaning_of(content)), (text_digest, content)):
            hashed.update(f"{name} {len(part)}\n".encode() + part)
        label = short_name(path.resolve(), module_name, roots)
        paths[label] = str(path.resolve())
        if len(content) <= room:
            files[label] = content.decode(errors="replace")
            room -= len(content)
        else:
            left_out.append(label)
    hashes = {"hash": digest.hexdigest(), "text_hash": text_digest.hexdigest()}
    code = {**hashes, "python": sys.executable, "folders": folders}
    omitted = {"left_out": left_out} if left_out else {}
    return {**code, "packages": packages, "files": files, "paths": paths, **omitted}
