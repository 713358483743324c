"""Builds the functions and classes that `@packplot` captured, and calls them. This runs their code.

No statement of a packed module is executed. Each function is compiled by itself, and is given the
globals, closure and defaults that it had. The binary carries this file, beside _unpacking.py.
"""

from __future__ import annotations
import __future__

import ast
import collections
import contextlib
import copy
import dataclasses
import functools
import importlib
import inspect
import json
import sys
import types
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._unpacking import Decoder

GLOBALS, OBJECTS, STYLE = "globals.json", "objects.json", "style.json"
LAZY_ANNOTATIONS = __future__.annotations.compiler_flag

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def functions_in(tree: ast.AST) -> list[Function]:
    return [node for node in ast.walk(tree) if isinstance(node, Function)]


def inner_code(code: types.CodeType) -> list[types.CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]


def compile_function(
    node: Function, file: str, free: Sequence[str], within: str, is_lazy: bool
) -> types.CodeType:
    """With `free` as its closure, and with the private names of the class that it is `within`."""
    bare: Any = copy.copy(node)
    bare.decorator_list, bare.type_params, bare.returns = [], [], None
    bare.args = copy.deepcopy(node.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for parameter in ast.walk(bare.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    # A class's body hides the function's own name from it, as a function's would not.
    outer = "" if within in free else f"global {within}\n "
    tree: Any = ast.parse(f"def _({', '.join(free)}):\n {outer}class {within}: pass")
    tree.body[0].body[-1].body = [ast.Expr(bare) if isinstance(bare, ast.Lambda) else bare]
    flags = LAZY_ANNOTATIONS * is_lazy
    code: types.CodeType = compile(ast.fix_missing_locations(tree), file, "exec", flags, True)
    for _ in range(3):
        (code,) = inner_code(code)
    return code


def imported(module: str, name: str | None = None) -> Any:
    return functools.reduce(
        getattr, name.split(".") if name else [], importlib.import_module(module)
    )


@functools.cache
def functions_of(file: str) -> list[Function]:
    return functions_in(ast.parse(Path(file).read_bytes(), file))


class Objects:
    """They may refer to each other in circles, so each is made empty at first and filled later."""

    def __init__(self, described: list[dict[str, Any]]) -> None:
        self.described = described
        self.made: dict[int, Any] = {}
        code: dict[str, Any] = {"object": self.get, "import": imported}
        code["call"] = lambda function, args, kwargs: function(*args, **kwargs)
        self.decoder = Decoder(lambda file: Path(file).read_bytes(), **code)

    def get(self, index: int) -> Any:
        if index not in self.made:
            facts = self.described[index]
            self.made[index] = getattr(self, f"new_{facts['kind']}")(facts)
        return self.made[index]

    def new_module(self, facts: dict[str, Any]) -> Any:
        module = types.ModuleType(facts["name"])
        vars(module).update(__file__=facts["file"], __path__=[])
        if facts["is_imported"]:
            sys.modules[facts["name"]] = module
        return module

    def new_cell(self, facts: dict[str, Any]) -> Any:
        return types.CellType()

    def new_function(self, facts: dict[str, Any]) -> Any:
        module, cells = self.get(facts["module"]), facts["cells"]
        node = functions_of(module.__file__)[facts["place"]]
        code = compile_function(
            node, module.__file__, list(cells), facts["within"], facts["is_lazy"]
        )
        closure = tuple(self.get(cells[name]) for name in code.co_freevars)
        function = types.FunctionType(code, vars(module), facts["name"], None, closure)
        function.__qualname__ = facts["qualname"]
        return function

    def new_class(self, facts: dict[str, Any]) -> Any:
        bases, metaclass, members = self.decoder.value(
            [facts["bases"], facts["metaclass"], facts["members"]]
        )
        if facts["tuple"]:
            make: Any = collections.namedtuple
            return make(facts["name"], **self.decoder.value(facts["tuple"]))

        def fill(namespace: Any) -> None:
            # An enum watches each assignment.
            for key, value in {"__qualname__": facts["qualname"], **members}.items():
                namespace[key] = value

        return types.new_class(facts["name"], tuple(bases), {"metaclass": metaclass}, fill)

    def fill(self) -> None:
        """Classes get their methods first, since a set or a dict may need those of its items."""
        made = [self.get(index) for index in range(len(self.described))]
        for thing, facts in zip(made, self.described):
            self.assign(thing, facts.get("methods", {}))
        for thing, facts in zip(made, self.described):
            if facts.get("dataclass"):
                options = self.decoder.value(facts["dataclass"])
                make_dataclass(thing, options.pop("fields"), options)
                self.assign(thing, facts["methods"])
        for thing, facts in zip(made, self.described):
            self.assign(thing, facts["attributes"])
            for key, attributes in facts.get("of_members", {}).items():
                self.assign(thing[key], attributes)

    def assign(self, thing: Any, encoded: dict[str, Any]) -> None:
        for key, value in self.decoder.value(encoded).items():
            (type.__setattr__ if isinstance(thing, type) else setattr)(thing, key, value)
            if isinstance(value, functools.cached_property) and value.attrname is None:
                value.__set_name__(thing, key)


def make_dataclass(kind: type, fields: dict[str, Any], options: dict[str, Any]) -> None:
    """Gives it the methods that have no source."""
    kind.__annotations__ = {}
    for name, field in fields.items():
        kind.__annotations__[name] = dataclasses.InitVar if field.pop("is_init_only") else object
        setattr(kind, name, dataclasses.field(**field))
    dataclasses.dataclass(kind, **options)


def apply_style(style: dict[str, Any]) -> None:
    matplotlib = importlib.import_module("matplotlib")
    for key, setting in style.items():
        # Another version of matplotlib may not have it.
        with contextlib.suppress(KeyError, ValueError):
            if key == "image.cmap" and not isinstance(setting, str):
                if setting.name not in matplotlib.colormaps:
                    matplotlib.colormaps.register(setting)
                setting = setting.name
            matplotlib.rcParams[key] = setting


def redraw(source: str, arguments: str, name: str, output: str) -> None:
    plan = json.loads(Path(OBJECTS).read_bytes()) if Path(OBJECTS).exists() else {}
    objects = Objects(plan.get("objects", []))

    def values(file: str) -> dict[str, Any]:
        return objects.decoder.file(file) if Path(file).exists() else {}

    if plan:
        for module in plan["imports"]:
            imported(module)
        objects.fill()
        vars(objects.get(0)).update(values(GLOBALS))
        function = objects.decoder.value(plan["function"])
    else:
        # Such a figure's source is a program that defines it.
        home = sys.modules["figure_source"] = types.ModuleType("figure_source")
        vars(home).update(values(GLOBALS))
        exec(compile(Path(source).read_bytes(), source, "exec", dont_inherit=True), vars(home))  # noqa: S102
        function = vars(home).get(name) or sys.exit(f"{source} lacks the source of `{name}`")
    # After the imports, which may register the same colour map.
    if style := values(STYLE):
        apply_style(style)
    given, signature = values(arguments), inspect.signature(function)
    given["filename"] = type(given["filename"])(output)
    bound = signature.bind_partial()
    bound.arguments.update({key: given[key] for key in signature.parameters if key in given})
    bound.apply_defaults()
    named = bound.kwargs | {key: given[key] for key in given if key not in signature.parameters}
    if plan:
        # As it was called, which a decorator may notice.
        named = {key: given[key] for key in plan["keywords"]}
    with warnings.catch_warnings():
        # A library may have registered the same colour map by itself.
        warnings.simplefilter("ignore")
        objects.decoder.value(plan.get("calls", []))
    function(*bound.args[: plan.get("positional")], **named)
