"""Where a function or class is defined, and whose it is.

`inspect` finds no class in a notebook, gives a lambda with whatever shares its lines, and does not
notice that a file has been edited.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import inspect
import linecache
import sys
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._bridge.snapshot import is_user_code, source_of, with_inner
from ._redrawing import LAZY_ANNOTATIONS, Function, compile_function
from ._screen import ipython_shell

# These vary with what surrounds a function in its file.
NO_MEANING = {"NOP", "EXTENDED_ARG", "PUSH_NULL", "PRECALL"}


@dataclass(frozen=True)
class Definition:
    file: str
    text: str
    node: Any
    # The class whose private names it has, or `_`.
    within: str


def text_without_file() -> dict[str, str]:
    """The program, where it is `python -c` or a notebook's cells so far."""
    if sys.argv[:1] == ["-c"]:
        return {"<string>": sys.orig_argv[-len(sys.argv)]}
    shell = ipython_shell()
    cells = shell.history_manager.input_hist_raw[1:] if shell else []
    return {"<cells>": "".join(f"# %%\n{cell}\n" for cell in cells)} if cells else {}


def text_of(file: str) -> str:
    if file == "<string>":
        return text_without_file().get(file, "")
    return "".join(linecache.getlines(file))


@functools.lru_cache(16)
def definitions_in(file: str, text: str) -> list[Definition]:
    try:
        waiting: list[tuple[ast.AST, str]] = [(ast.parse(text), "_")]
    except (SyntaxError, ValueError):
        return []
    for node, within in waiting:
        inner = node.name if isinstance(node, ast.ClassDef) else within
        waiting += [(child, inner) for child in ast.iter_child_nodes(node)]
    found = (pair for pair in waiting if isinstance(pair[0], Function | ast.ClassDef))
    return [Definition(file, text, node, within) for node, within in found]


def first_line(node: Any) -> int:
    return int(min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]))


def global_names(code: CodeType) -> list[str]:
    steps = (step for part in with_inner(code) for step in dis.get_instructions(part))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def behaviour(code: CodeType) -> list[Any]:
    """What it does, without its lines, its docstring and its place."""
    steps: list[Any] = [code.co_varnames]
    for step in dis.get_instructions(code):
        value = step.argval
        if isinstance(value, CodeType):
            steps.append(behaviour(value))
        elif step.opcode in dis.hasjrel or isinstance(value, str) and "<locals>" in value:
            steps.append(step.opname)
        elif step.opname not in NO_MEANING:
            shown = sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
            steps.append(
                (step.opname.replace("METHOD", "ATTR").replace("CALL_ATTR", "CALL"), shown)
            )
    return steps


def find_function(code: CodeType) -> Definition | None:
    """The source that compiles to this very code."""
    return find_code(code, code.co_filename, text_of(code.co_filename))


@functools.lru_cache(1024)
def find_code(code: CodeType, file: str, text: str) -> Definition | None:
    # pytest rewrites assertions, with names that no source can have.
    is_rewritten = any(name[:1] == "@" for part in with_inner(code) for name in part.co_names)
    is_lazy = bool(code.co_flags & LAZY_ANNOTATIONS)
    named = [
        found
        for found in definitions_in(file, text)
        if isinstance(found.node, Function)
        and getattr(found.node, "name", "<lambda>") == code.co_name
    ]
    # Any that does the same will do, as after an edit further up in the file.
    for found in sorted(
        named, key=lambda candidate: abs(first_line(candidate.node) - code.co_firstlineno)
    ):
        try:
            again = compile_function(found.node, file, code.co_freevars, found.within, is_lazy)
        except SyntaxError:
            continue
        if is_rewritten or behaviour(again) == behaviour(code):
            return found
    return None


def methods(kind: type) -> list[FunctionType]:
    inner = (
        getattr(member, "__func__", getattr(member, "fget", member))
        for member in vars(kind).values()
    )
    return [inspect.unwrap(member) for member in inner if isinstance(member, FunctionType)]


def find_class(kind: type) -> Definition | None:
    """By where its methods are, or else the latest of its name."""
    places = [
        (method.__code__.co_filename, method.__code__.co_firstlineno) for method in methods(kind)
    ]
    file = source_of(sys.modules.get(kind.__module__))
    # Only a cell has no time of modification.
    cells = [name for name, entry in linecache.cache.items() if entry[1:2] == (None,)]
    places += [(name, 0) for name in ([str(file)] if file else ["<string>", *reversed(cells)])]
    for name, line in places:
        for found in reversed(definitions_in(name, text_of(name))):
            node = found.node
            is_there = not line or node.lineno <= line <= (node.end_lineno or 0)
            if isinstance(node, ast.ClassDef) and node.name == kind.__name__ and is_there:
                return found
    return None


@functools.cache
def has_been_installed(folder: Path, package: str) -> bool:
    """Outside site-packages, as by `pip install --target`."""
    return any(folder.glob(f"{package}-*.dist-info"))


def is_users(module: object) -> bool:
    package, *inner = getattr(module, "__dict__", {}).get("__name__", "").split(".")
    if (path := source_of(module)) is None or not is_user_code(path) or package == __package__:
        return False
    folders = path.parents[len(inner) + (path.name == "__init__.py") :]
    return not (folders and has_been_installed(folders[0], package))


def is_users_code(thing: Any) -> bool:
    """Whether it is a module, function or class that no installed package has."""
    if isinstance(thing, FunctionType):
        module = sys.modules.get(thing.__globals__.get("__name__", ""))
        # One that `exec` or `runpy` has made belongs to no module.
        if module is None or vars(module) is not thing.__globals__:
            return "__name__" in thing.__globals__ or find_function(thing.__code__) is not None
    elif isinstance(thing, type):
        module = sys.modules.get(thing.__module__)
        if module is None or not importable_as(thing) and thing.__module__ in ("types", "abc"):
            return True
    elif isinstance(thing, ModuleType):
        module = thing
    else:
        return False
    folders = vars(module).get("__path__", ()) if source_of(module) is None else ()
    is_folder = any(is_user_code(Path(folder, "module.py")) for folder in folders)
    return is_users(module) or module is sys.modules["__main__"] or is_folder


def importable_as(thing: Any) -> tuple[str, str] | None:
    """The module that has it, and its dotted name there, unless that is the running script."""
    module = getattr(thing, "__module__", None)
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module == "__main__":
        return None
    found = functools.reduce(
        lambda at, key: getattr(at, key, None), name.split("."), sys.modules.get(module)
    )
    return (module, name) if found is thing else None


def cells_of(function: FunctionType) -> dict[str, Any]:
    """What its closure holds, without the names that have not been assigned yet."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values
