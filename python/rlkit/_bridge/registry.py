"""Finds a Gymnasium id, also where an installed package has to be imported to register it.

Packages are told by their source text, so that only one that mentions the id is ever run.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import gymnasium

from .problems import Problem, Unknown, install
from .snapshot import STANDARD_LIBRARY, is_installed

# A package may build its ids from parts, of which the first must have this many letters.
LEAST_PREFIX = 4
WORD_ENDS = re.compile(r"(?<=[a-z0-9])(?=[A-Z/_-])|(?<=[a-z])(?=[0-9])")
USES_GYMNASIUM = re.compile(rb"^\s*(import|from) gymnasium\b", re.MULTILINE)
REGISTERS = re.compile(rb"\bregister\(")
NOT_THE_PACKAGE = {"test", "tests", "examples", "scripts", "__pycache__"}


def registered(name: str, folders: list[str]) -> str:
    """Gives `name` once it is registered. Nothing in the user's `folders` is run for that."""
    has_atari = importlib.util.find_spec("ale_py") is not None
    if name not in gymnasium.registry and has_atari:
        # Its ids come from the names of the games' files.
        atari = importlib.import_module("ale_py")
        atari.ALEInterface.setLoggerMode(atari.LoggerMode.Error)
    if name in gymnasium.registry:
        return name
    if not has_atari and (name.startswith("ALE/") or "NoFrameskip" in name):
        raise Problem(f"{name} needs ale-py, which {sys.executable} lacks", install("ale_py"))
    if import_its_package(name, folders):
        return name
    hint = (
        "install the package that has it; or write your own as my_env.py:Class, or as "
        "my_module:ID if a module registers it"
    )
    reason = f"it is neither built in, nor in Gymnasium, nor in a package of {sys.executable}"
    raise Unknown(reason, list(gymnasium.registry), hint)


def import_its_package(name: str, folders: list[str]) -> bool:
    """Tries those that spell the most of `name` first. Says whether one has registered it."""
    ends = [len(name), *reversed([end.start() for end in WORD_ENDS.finditer(name)])]
    prefixes = [name[:end] for end in ends if end >= LEAST_PREFIX or end == len(name)]
    patterns = [re.compile(f"[\"']{re.escape(start)}(?![a-z])".encode()) for start in prefixes]
    ranked: dict[int, dict[str, list[str]]] = {}
    for package, texts in packages_that_register(folders):
        for rank, pattern in enumerate(patterns):
            if naming := [module for module, text in texts.items() if pattern.search(text)]:
                inner = [module for module in naming if registers(texts[module])]
                ranked.setdefault(rank, {})[package] = [package, *sorted(inner, key=len)]
                break
    for _, packages in sorted(ranked.items()):
        found = [package for package, modules in packages.items() if adds(name, modules)]
        if len(found) > 1:
            hint = f"choose one, as in {found[0]}:{name}"
            raise Problem(f"both {found[0]} and {found[1]} register {name}", hint)
        if found:
            return True
    return False


def adds(name: str, modules: list[str]) -> bool:
    """Imports them in turn, until one has registered `name`."""
    before = gymnasium.registry.get(name)
    for module in modules:
        importlib.import_module(module)
        if gymnasium.registry.get(name) is not before:
            return True
    return False


def registers(text: bytes) -> bool:
    return bool(REGISTERS.search(text) and USES_GYMNASIUM.search(text))


def packages_that_register(folders: list[str]) -> Iterator[tuple[str, dict[str, bytes]]]:
    """Each with the text of its modules: all if it requires Gymnasium, or else the topmost."""
    dependents = set(packages_that_require_gymnasium())
    places = [
        place
        for place in sys.path
        if is_installed(Path(place))
        or not (place in folders or Path(place).is_relative_to(STANDARD_LIBRARY))
    ]
    others = {module.name for module in pkgutil.iter_modules(places)}
    for package in sorted((dependents | others) - sys.modules.keys()):
        spec = importlib.util.find_spec(package) if package.isidentifier() else None
        if spec is None:
            continue
        origin = Path(spec.origin or "")
        files = {package: origin} if origin.suffix == ".py" else {}
        if package in dependents:
            for root in spec.submodule_search_locations or ():
                files |= modules_under(Path(root), package)
        texts = {module: file.read_bytes() for module, file in files.items()}
        if any(map(registers, texts.values())):
            yield package, texts


def packages_that_require_gymnasium() -> Iterator[str]:
    # Importing this takes as long as a short run does, and few starts need it.
    from importlib.metadata import distributions

    for distribution in distributions():
        needs = [need for need in distribution.requires or () if "extra" not in need]
        if any(need.lower().startswith("gymnasium") for need in needs):
            yield from (distribution.read_text("top_level.txt") or "").split()
            yield from {file.parts[0] for file in distribution.files or ()}
            # An editable install may list none of its files.
            yield re.sub(r"[-.]", "_", distribution.name.lower())


def modules_under(root: Path, package: str) -> Iterator[tuple[str, Path]]:
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if name not in NOT_THE_PACKAGE)
        parts = [package, *Path(folder).relative_to(root).parts]
        for name in sorted(names):
            if name.endswith(".py") and name != "__main__.py":
                module = ".".join([*parts, name[:-3]]).removesuffix(".__init__")
                yield module, Path(folder, name)
