"""What the Python that called `rlkit.train` has sent of an environment; see rlkit/_sending.py."""

from __future__ import annotations

import base64
import hashlib
import importlib
import linecache
import pickle
from collections.abc import Callable
from types import ModuleType
from typing import Any


class Sent:
    def __init__(self, sent: dict[str, Any]) -> None:
        self.source: str | None = sent["source"]
        self.digest: str = sent["digest"]
        # So that a traceback shows the lines of a notebook's cells.
        for name, text in sent["texts"].items():
            linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
        self.target: Callable[..., Any] | None
        self.target, specs, in_main, changes = pickle.loads(base64.b64decode(sent["pickle"]))
        for owner, name, value in changes:
            setattr(owner, name, value[0]) if value else delattr(owner, name)
        for spec in specs:
            # First, since that may well register the same id.
            if isinstance(spec.entry_point, str):
                importlib.import_module(spec.entry_point.partition(":")[0])
            importlib.import_module("gymnasium").registry[spec.id] = spec
        # What has come along of the sender's `__main__`, which counts as a module of the user's.
        self.main = ModuleType("__main__")
        vars(self.main).update(in_main.__globals__)
        for creator in [self.target, *(spec.entry_point for spec in specs)]:
            if isinstance(creator, type):
                vars(self.main).setdefault(creator.__name__, creator)

    def add_to(self, code: dict[str, Any], name: str) -> None:
        """To a snapshot, which has only files."""
        if self.source is not None:
            code["files"][name], code["digest"] = self.source, self.digest
            for key in ("hash", "text_hash"):
                code[key] = hashlib.sha256((code[key] + self.digest).encode()).hexdigest()
