"""rlkit's Gymnasium bridge. The rest of its source arrives on the socket."""

import json
import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType


class Importer(Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        return ModuleSpec(name, self, is_package=not sources[name]) if name in sources else None

    def exec_module(self, module: ModuleType) -> None:
        code = compile(sources[module.__name__], f"<{module.__name__}>", "exec")
        exec(code, vars(module))  # noqa: S102


with open(int(sys.argv[1]), "rb", closefd=False) as stream:
    sources = json.loads(stream.readline())
sys.meta_path.insert(0, Importer())
descriptors, sys.argv[:] = sys.argv[1:], ["rlkit"]
import_module("rlkit_bridge.serve").main(descriptors)
