"""Fast reinforcement learning that never loses an experiment.

    run = rlkit.train("pendulum.yaml", steps=1e5)
    action, _ = rlkit.load(run).predict(observation)

`Logger`, `packplot` and `import rlkit.never_overwrite` serve any script.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from ._native import VERSION as _VERSION
from ._native import Error

__version__ = _VERSION
__all__ = [
    "Error",
    "Logger",
    "Plot",
    "Policy",
    "Run",
    "Study",
    "load",
    "open_run",
    "open_study",
    "packplot",
    "retrieve_code",
    "retrieve_data",
    "retrieve_plot",
    "sweep",
    "train",
    "tune",
]

if TYPE_CHECKING:
    from ._figures import packplot, retrieve_code, retrieve_data, retrieve_plot
    from ._logger import Logger
    from ._plots import Plot
    from ._policy import Policy, load
    from ._runs import Run, open_run, train
    from ._studies import Study, open_study, sweep, tune
else:
    # Each part comes at its first use. `import rlkit.never_overwrite` is a script's first line, and
    # must not load NumPy before the script has set that up.
    _HOMES = {
        **dict.fromkeys(
            ["packplot", "retrieve_code", "retrieve_data", "retrieve_plot"], "._figures"
        ),
        **dict.fromkeys(["Logger"], "._logger"),
        **dict.fromkeys(["Policy", "load"], "._policy"),
        **dict.fromkeys(["Run", "open_run", "train"], "._runs"),
        **dict.fromkeys(["Study", "open_study", "sweep", "tune"], "._studies"),
        **dict.fromkeys(["Plot"], "._plots"),
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'rlkit' has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(_HOMES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
