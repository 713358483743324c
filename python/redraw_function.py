"""Loads two modules of the package from their text, and has them draw an unpacked figure.

Usage: redraw_function.py UNPACKING REDRAWING SOURCE ARGUMENTS FUNCTION OUTPUT
"""

import sys
from types import ModuleType

for name in ("_unpacking", "_redrawing"):
    module = sys.modules[f"rlkit_figure.{name}"] = ModuleType(f"rlkit_figure.{name}")
    module.__package__ = "rlkit_figure"
    exec(compile(sys.argv.pop(1), f"<{name}>", "exec"), vars(module))  # noqa: S102
module.redraw(*sys.argv[1:])
