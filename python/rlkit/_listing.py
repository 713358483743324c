"""Puts definitions that were cut out of their files together as one text, for people to read."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from ._bridge.snapshot import syntax_of
from ._redrawing import Function, functions_in
from ._sources import Definition, first_line, importable_as

# Marks a decorator that is left out of the source, with those above it.
PACKS = "_rlkit_packs"


def lines_of(text: str, node: Any, start: int, margin: str = "") -> str:
    """From line `start` to the node's end, moved to `margin`. Text in a string stays where it is."""
    strings = (
        literal for literal in ast.walk(node) if isinstance(literal, (ast.Constant, ast.JoinedStr))
    )
    fixed = {
        line + 1 for literal in strings for line in range(literal.lineno, literal.end_lineno or 0)
    }
    lines = text.split("\n")
    old = lines[node.lineno - 1][: node.col_offset]

    def moved(number: int) -> str:
        line = lines[number - 1]
        return line if number in fixed or not line else margin + line.removeprefix(old)

    return "\n".join(map(moved, range(start, node.end_lineno + 1)))


def resolve(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    """What a name or a dotted name stands for, or None."""
    if isinstance(node, ast.Attribute):
        owner = resolve(node.value, scope)
        return vars(owner).get(node.attr) if isinstance(owner, ModuleType) else None
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def identity(node: Function) -> str:
    bare: Any = copy.copy(node)
    bare.decorator_list = []
    return syntax_of(bare, has_docstrings=True)


class Listing:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.parts: list[str] = []
        # The `identity` of each function that is somewhere in those.
        self.functions: set[str] = set()

    def text(self) -> str:
        imports = "\n".join(sorted(self.imports, key=lambda line: (line[0] == "f", line)))
        return "\n\n\n".join(filter(None, [imports, *self.parts])) + "\n"

    def places(self) -> dict[str, int]:
        """By `identity`: which of the text's functions it is."""
        nodes = functions_in(ast.parse(self.text()))
        return {identity(node): place for place, node in reversed(list(enumerate(nodes)))}

    def add_function(self, name: str, found: Definition, scope: Mapping[str, Any]) -> None:
        """Unless it is there already, as part of a class or of another function."""
        node = found.node
        if identity(node) in self.functions:
            return
        if isinstance(node, ast.Lambda):
            text = ast.get_source_segment(found.text, node) or ""
            return self.add(f"{name} = ({text})" if "\n" in text else f"{name} = {text}", scope)
        start = node.lineno
        for decorator in reversed(node.decorator_list):
            is_packplot = ast.unparse(decorator).rpartition(".")[2] == "packplot"
            if is_packplot or getattr(resolve(decorator, scope), PACKS, False):
                break
            start = decorator.lineno
        self.add(lines_of(found.text, node, start), scope)

    def add_class(
        self, found: Definition, scope: Mapping[str, Any], is_wanted: Callable[[ast.stmt], bool]
    ) -> None:
        node, head = found.node, copy.copy(found.node)
        if all(map(is_wanted, node.body)):
            return self.add(lines_of(found.text, node, first_line(node)), scope)
        head.body, margin, body = [ast.Pass()], " " * 4, []
        for statement in filter(is_wanted, node.body):
            if isinstance(statement, Function | ast.ClassDef):
                body.append("\n" + lines_of(found.text, statement, first_line(statement), margin))
            elif "\n" not in (text := ast.unparse(statement)):
                body.append(margin + text)
        text = ast.unparse(head)
        self.add("\n".join([text.rpartition("\n")[0], *body]) if body else text, scope)

    def add(self, text: str, scope: Mapping[str, Any]) -> None:
        tree = ast.parse(text)
        self.parts.append(text)
        self.functions |= set(map(identity, functions_in(tree)))
        for name in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}:
            self.add_import(name, scope)

    def add_import(self, name: str, scope: Mapping[str, Any]) -> None:
        thing = scope.get(name)
        place = importable_as(thing) if callable(thing) else None
        if isinstance(thing, ModuleType):
            statement, bound = f"import {thing.__name__}", thing.__name__
        elif place and "." not in place[1] and place[0] != scope.get("__name__"):
            statement, bound = f"from {place[0]} import {place[1]}", place[1]
        else:
            return
        if all(part.isidentifier() for part in statement.replace(".", " ").split()):
            self.imports.add(statement + f" as {name}" * (name != bound))
