"""Turns exceptions into reports that name the cause and the remedy."""

from __future__ import annotations

import re
import shlex
import sys
import traceback
from typing import Any

OLD_STEP = "`step` returned four values, as in the old Gym API"
NEW_STEP = "return (observation, reward, terminated, truncated, info), as Gymnasium does"
NEW_RESET = (
    "define reset(self, *, seed=None, options=None), returning (observation, info); "
    f"`step` must {NEW_STEP}"
)

# Modules whose package has another name.
PACKAGES = {
    "ale_py": "ale-py",
    "Box2D": "gymnasium[box2d]",
    "cv2": "opencv-python-headless",
    "mujoco": "gymnasium[mujoco]",
    "PIL": "pillow",
    "pygame": "gymnasium[classic-control]",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


class Problem(Exception):
    """Something wrong with the config, or with how the environment keeps Gymnasium's contract."""

    def __init__(self, message: str, hint: str = "", key: str = "env.id") -> None:
        super().__init__(message)
        self.hint = hint
        self.key = key


class Unknown(Problem):
    """An id that nothing is registered under."""

    def __init__(self, reason: str, known: list[str], hint: str = "") -> None:
        super().__init__(reason, hint)
        self.known = known


def install(module: str) -> str:
    package = PACKAGES.get(module, module)
    return f"install it with `{shlex.join([sys.executable, '-m', 'pip', 'install', package])}`"


def malformed_step(result: object) -> Problem:
    if isinstance(result, tuple) and len(result) == 4:
        return Problem(OLD_STEP, NEW_STEP)
    if isinstance(result, tuple) and len(result) == 5:
        found = f"`terminated` is {result[2]!r:.40} and `truncated` is {result[3]!r:.40}"
        return Problem(found, "return one bool for each")
    return Problem(f"`step` returned {result!r:.80}", NEW_STEP)


def own_traceback(error: BaseException) -> str:
    """The traceback without the bridge's frames."""
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith("<")]
    return "".join(summary.format()).rstrip()


def diagnose(error: BaseException) -> Problem | None:
    """Recognises the exceptions that have a well-known remedy."""
    text = str(error)
    if isinstance(error, Problem):
        return error
    if isinstance(error, ModuleNotFoundError) and error.name:
        missing = error.name.partition(".")[0]
        return Problem(f"{sys.executable} has no module `{error.name}`", install(missing))
    if type(error).__name__ == "DependencyNotInstalled":
        return Problem(f"a package is missing from {sys.executable}", text)
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    outside = innermost.filename.startswith("<") or "gymnasium" in innermost.filename
    if isinstance(error, ValueError) and outside and "(expected 5, got 4)" in text:
        return Problem(OLD_STEP, NEW_STEP)
    if isinstance(error, TypeError) and re.search(r"reset\(\) got an .* '(seed|options)'", text):
        return Problem(f"{text}, as in the old Gym API", NEW_RESET)
    return None


def report(error: BaseException, making: bool) -> dict[str, Any]:
    """The message for rlkit. Whatever fails while `making` the environment is bad input."""
    if isinstance(error, Unknown):
        return {"message": str(error), "hint": error.hint, "input": True, "known": error.known}
    problem = diagnose(error)
    if problem is not None:
        return {"message": str(problem), "hint": problem.hint, "input": True, "key": problem.key}
    kind = type(error).__name__
    if isinstance(error, SystemExit):
        message = f"the environment called sys.exit({error.code!r})"
    elif making:
        message = f"making the environment raised {kind}"
    else:
        message = f"the environment raised {kind}"
    return {
        "message": f"{message}\n{own_traceback(error)}",
        "hint": "`breakpoint()` works under `rlkit env check`" if kind == "BdbQuit" else "",
        "input": making,
        "key": "env.kwargs" if making and "keyword argument" in str(error) else "env.id",
    }
