"""Calls the function of an unpacked `@packplot` figure on its pickled arguments.

Usage: redraw_packplot.py SOURCE PICKLE FUNCTION OUTPUT
"""

import contextlib
import importlib
import inspect
import io
import pickle
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

# The decorator stored only the function, so its globals have to be guessed from custom.
CUSTOMARY_MODULES = {
    "plt": "matplotlib.pyplot",
    "mpl": "matplotlib",
    "matplotlib": "matplotlib",
    "np": "numpy",
    "numpy": "numpy",
    "pd": "pandas",
    "sns": "seaborn",
    "scipy": "scipy",
    "math": "math",
    "os": "os",
}


def create_array(make: Callable[..., Any], arguments: Any, state: Any, _: Any = None) -> Any:
    array = make(*arguments)
    array.__setstate__(state)
    return array


class Unpickler(pickle.Unpickler):
    """Does without dill where arrays are all that it is needed for."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("dill._dill", "_create_array"):
            return create_array
        return super().find_class(module, name)


def load(data: bytes) -> Any:
    try:
        dill = importlib.import_module("dill")
    except ImportError:
        return Unpickler(io.BytesIO(data)).load()
    return dill.loads(data)


def main(source_file: str, pickle_file: str, function_name: str, output: str) -> None:
    source = textwrap.dedent(Path(source_file).read_text(encoding="utf-8"))
    # Pickled lambdas look their globals up in `__main__`, so the function lives there too.
    scope = vars(sys.modules["__main__"])
    scope["packplot"] = lambda function: function
    pickled = Path(pickle_file).read_bytes()
    for alias, module in CUSTOMARY_MODULES.items():
        if alias in ("plt", "np") or re.search(rf"\b{alias}\.", source):
            with contextlib.suppress(ImportError):
                scope[alias] = importlib.import_module(module)
    arguments = {**load(pickled)[0], "filename": output}
    bind, signature_of = inspect.BoundArguments, inspect.signature
    exec(compile(source, source_file, "exec"), scope)  # noqa: S102
    function = scope[function_name]
    signature = signature_of(function)
    named = {key: value for key, value in arguments.items() if key in signature.parameters}
    extra = {key: value for key, value in arguments.items() if key not in named}
    bound = bind(signature, named)  # type: ignore[arg-type, unused-ignore]
    function(*bound.args, **bound.kwargs, **extra)


if __name__ == "__main__":
    main(*sys.argv[1:])
