"""The source of a function or class, with all that it needs to run by itself.

`inspect` finds no class in a notebook, and gives a lambda with whatever shares its lines.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import linecache
import re
import symtable
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._bridge.snapshot import is_own, source_of
from ._screen import ipython_shell

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda
# Marks a decorator that is left out of the source, with those above it.
PACKS = "_rlkit_packs"
LAZY_ANNOTATIONS = "from __future__ import annotations"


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
def definitions_in(text: str) -> list[Definition]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]
    except (SyntaxError, ValueError):
        return []


def first_line(node: Definition) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def signature_of(code: CodeType) -> tuple[Any, ...]:
    """What tells the lambdas of one line apart."""
    constants = [own for own in code.co_consts if not isinstance(own, CodeType)]
    return code.co_varnames, {*code.co_names, *code.co_freevars}, constants


def find_function(code: CodeType) -> tuple[str, Definition] | None:
    nodes = [
        node
        for node in definitions_in(text_of(code.co_filename))
        if getattr(node, "name", "<lambda>") == code.co_name
        and first_line(node) == code.co_firstlineno
    ]

    def differs(node: Definition) -> bool:
        compiled = compile(f"({ast.unparse(node)})", "", "eval").co_consts
        own = [constant for constant in compiled if isinstance(constant, CodeType)]
        return signature_of(own[-1]) != signature_of(code)

    if len(nodes) > 1:
        nodes.sort(key=differs)
    return (code.co_filename, nodes[0]) if nodes else None


def methods(kind: type) -> list[FunctionType]:
    inner = (getattr(own, "__func__", getattr(own, "fget", own)) for own in vars(kind).values())
    return [inspect.unwrap(own) for own in inner if isinstance(own, FunctionType)]


def find_class(kind: type) -> tuple[str, Definition] | None:
    """By where its methods are, or else the latest of its name."""
    places = [(own.__code__.co_filename, own.__code__.co_firstlineno) for own in methods(kind)]
    file = source_of(sys.modules.get(kind.__module__))
    # Only a cell has no time of modification.
    cells = [name for name, entry in linecache.cache.items() if entry[1:2] == (None,)]
    places += [(name, 0) for name in ([str(file)] if file else ["<string>", *reversed(cells)])]
    for name, line in places:
        for node in reversed(definitions_in(text_of(name))):
            is_there = not line or node.lineno <= line <= (node.end_lineno or 0)
            if isinstance(node, ast.ClassDef) and node.name == kind.__name__ and is_there:
                return name, node
    return None


def patches(thing: FunctionType | type) -> Iterator[tuple[str, FunctionType]]:
    """The methods that its module has given a class since its definition."""
    for key, own in vars(thing).items() if isinstance(thing, type) else ():
        if isinstance(own, FunctionType) and own.__module__ == thing.__module__:
            inner = inspect.unwrap(own)
            if thing.__name__ not in inner.__qualname__.split(".") and find_function(
                inner.__code__
            ):
                yield key, own


def scope_of(thing: Any) -> dict[str, Any]:
    """The names that its code sees."""
    functions = methods(thing) if isinstance(thing, type) else [thing]
    home = vars(sys.modules.get(thing.__module__, ModuleType("")))
    scope = dict(home if isinstance(thing, type) else thing.__globals__)
    for function in functions:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            # It may not have been assigned yet.
            with contextlib.suppress(ValueError):
                scope[name] = cell.cell_contents
    # A notebook may have defined another of that name since.
    bases = getattr(thing, "__bases__", ())
    return scope | {base.__name__: base for base in bases if base.__module__ == thing.__module__}


def cut_out(text: str, node: Definition, scope: dict[str, Any]) -> str:
    if isinstance(node, ast.Lambda):
        segment = ast.get_source_segment(text, node) or ""
        return f"({segment})" if "\n" in segment else segment
    start = node.lineno
    for decorator in reversed(node.decorator_list):
        first, *rest = ast.unparse(decorator).split(".")
        found = functools.reduce(lambda at, name: getattr(at, name, None), rest, scope.get(first))
        if getattr(found, PACKS, False) or [first, *rest][-1] == "packplot":
            break
        start = decorator.lineno
    lines = text.split("\n")[start - 1 : node.end_lineno]
    # Not `dedent`, since a string or a comment inside may begin further left.
    margin = lines[0][: node.col_offset]
    return "\n".join(line.removeprefix(margin) for line in lines)


def outer_names(source: str) -> Iterator[str]:
    """Those that it takes from outside itself, also for its defaults and annotations."""
    # Cut out of its function, it has nothing to be `nonlocal` in.
    source = re.sub(r"(?m)^(\s*)nonlocal\b", r"\1global", source)
    tables = [symtable.symtable(source, "source", "exec")]
    for table in tables:
        tables += table.get_children()
        yield from (own.get_name() for own in table.get_symbols() if own.is_global())


def is_users(module: object) -> bool:
    return (path := source_of(module)) is not None and is_own(path)


def importable_as(thing: Any) -> tuple[str, str] | None:
    """The module that has it, and its name there, unless that is the running script."""
    module, name = getattr(thing, "__module__", None), getattr(thing, "__name__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module == "__main__":
        return None
    return (module, name) if getattr(sys.modules.get(module), name, None) is thing else None


class Sources:
    """Follows the names that some code uses, as far as they lead within its own module."""

    def __init__(self, home: str) -> None:
        self.home = home
        self.imports: set[str] = set()
        # Each comes after those that it needs.
        self.definitions: list[str] = []
        self.defined: list[FunctionType | type] = []
        # What is neither code nor imported.
        self.values: dict[str, Any] = {}
        # The functions and classes whose source is nowhere.
        self.missing: list[str] = []
        # What the definitions were cut from, by file name; and the modules that are imported.
        self.texts: dict[str, str] = {}
        self.modules: set[str] = set()
        self.seen: set[str] = set()

    def text(self) -> str:
        imports = sorted(
            self.imports, key=lambda line: (line != LAZY_ANNOTATIONS, line[0] == "f", line)
        )
        parts = ["\n".join(imports), *self.definitions]
        parts += [f"# Python had no source for {name}." for name in self.missing]
        return "\n\n\n".join(filter(None, parts)) + "\n"

    def is_imported(self, thing: Any) -> bool:
        place = importable_as(thing)
        return isinstance(thing, ModuleType) or place is not None and place[0] != self.home

    def add(self, name: str, thing: Any) -> None:
        if name in self.seen:
            return
        self.seen.add(name)
        place = importable_as(thing)
        inner = inspect.unwrap(thing) if callable(thing) and not isinstance(thing, type) else thing
        if isinstance(thing, ModuleType):
            self.add_import(thing.__name__, None, name)
        elif place and self.is_imported(thing):
            self.add_import(*place, name)
        elif isinstance(inner, (FunctionType, type)):
            self.define(name, inner)
        else:
            self.values[name] = thing

    def add_import(self, module: str, member: str | None, name: str) -> None:
        statement = f"from {module} import {member}" if member else f"import {module}"
        self.imports.add(statement + ("" if name == (member or module) else f" as {name}"))
        self.modules.add(module)

    def define(self, name: str, thing: FunctionType | type) -> None:
        self.defined.append(thing)
        found = find_class(thing) if isinstance(thing, type) else find_function(thing.__code__)
        if found is None:
            self.missing.append(name)
            return
        (file, node), scope = found, scope_of(thing)
        self.texts[file] = text_of(file)
        source = cut_out(self.texts[file], node, scope)
        if isinstance(node, ast.Lambda):
            source = f"{name} = {source}"
        elif node.name != name:
            source += f"\n\n\n{name} = {node.name}"
        self.seen.add(getattr(node, "name", name))
        needed = set(outer_names(f"{LAZY_ANNOTATIONS}\n{source}"))
        for used in outer_names(source):
            found_as = scope.get(used, getattr(builtins, used, None))
            if used not in needed and not self.is_imported(found_as):
                # A type that only annotates may be an alias, or be there only for a type checker.
                self.imports.add(LAZY_ANNOTATIONS)
            elif used in scope and not used.startswith("__"):
                self.add(used, scope[used])
                self.add_submodules(used, scope[used], source)
        self.definitions.append(source)
        for key, method in patches(thing):
            self.add(alias := f"{name}_{key}", method)
            self.definitions.append(f"{name}.{key} = {alias}")

    def add_submodules(self, name: str, module: Any, source: str) -> None:
        """`import matplotlib.pyplot` binds only `matplotlib`."""
        if isinstance(module, ModuleType) and module.__name__ == name:
            for dotted in re.findall(rf"\b{name}(?:\.\w+)+", source):
                while dotted not in sys.modules and "." in dotted:
                    dotted = dotted.rpartition(".")[0]
                self.add_import(dotted, None, dotted)
