"""MuJoCo's `Batch`, with fields that are right whenever they are read, and that can be saved."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from .values import Array

# A step leaves these fields alone unless a sensor needs them. Each comes from a function of its own.
COMPUTED_APART = {
    **dict.fromkeys(("cacc", "cfrc_int", "cfrc_ext"), mujoco.mj_rnePostConstraint),
    **dict.fromkeys(("subtree_linvel", "subtree_angmom"), mujoco.mj_subtreeVel),
}
INSTABILITIES = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{of}")) for of in ("QPOS", "QVEL", "QACC")
]


class Simulations(Batch):  # type: ignore[misc]
    """They run on the caller's thread, since rlkit's workers already use every core.

    Unless they are `persistent`, only the fields that every step computes may be read.
    """

    def __init__(self, model: Any, count: int, persistent: bool = True) -> None:
        super().__init__(model, count, nthread=1, persistent=persistent)
        self.scratch = mujoco.MjData(model)
        self.scratch_model: Any = None
        # Writable views of the derived fields that are in use, and of the model's per-copy fields.
        self.outputs: dict[str, Array] = {}
        self.parameters: dict[str, Array] = {}
        # Those of the outputs that are computed apart, and the functions that they need.
        self.apart: dict[str, Array] = {}
        self.functions: list[Any] = []
        self.has_own_constants = False

    def bind(self, name: str) -> Array:
        """`Batch` would leave a derived field at zero until the next step."""
        if name in self.__dict__:
            known: Array = self.__dict__[name]
            return known
        field: Array = super().bind(name)
        # As an attribute, it is found without a call from now on.
        self.__dict__[name] = field
        if not field.flags.writeable:
            self.outputs[name] = output = field.view()
            output.flags.writeable = True
            if name in COMPUTED_APART:
                self.apart[name] = output
                self.functions = list(dict.fromkeys(map(COMPUTED_APART.get, self.apart)))
            if self.persistent:
                self.compute({name: output})
        return field

    def expand(self, name: str) -> Array:
        self.parameters[name] = super().expand(name)
        return self.parameters[name]

    def set_const(self, ids: Any = None) -> None:
        self.has_own_constants = True
        super().set_const(ids)

    def advance(self, substeps: int) -> None:
        self.step(None, substeps)
        if self.apart:
            self.compute(self.apart)

    def compute(self, outputs: dict[str, Array], ids: Any = None) -> None:
        """Fills in these rows from a copy of each simulation."""
        model, data = self.model, self.scratch
        pairs = [(output, getattr(data, name)) for name, output in outputs.items()]
        for index in range(self.nsim) if ids is None else ids:
            self.get_data(index, data)
            if self.parameters and self.functions:
                model = self.model_of(index)
            for function in self.functions:
                function(model, data)
            for output, field in pairs:
                output[index] = field

    def model_of(self, index: int) -> Any:
        """With its own parameters, until the next call. A new one would copy every mesh."""
        self.scratch_model = self.get_model(index, self.scratch_model)
        return self.scratch_model

    def unstable(self) -> Array | None:
        """The simulations that MuJoCo has had to reset by itself, if there are any."""
        if not np.count_nonzero(self.warning):
            return None
        flags: Array = self.warning[:, INSTABILITIES, 1].any(axis=1)
        return flags if flags.any() else None

    def save(self) -> dict[str, Any]:
        """Derived fields lag behind the state, so they cannot be computed from it again."""
        return {
            "state": self.state,
            "outputs": self.outputs,
            "parameters": self.parameters,
            "has_own_constants": self.has_own_constants,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for name, values in saved["parameters"].items():
            self.expand(name)[...] = values
        if saved["has_own_constants"]:
            self.set_const()
        np.copyto(self.state, saved["state"])
        for name, values in saved["outputs"].items():
            self.bind(name)
            self.outputs[name][...] = values
