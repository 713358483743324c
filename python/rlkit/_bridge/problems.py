"""Turns exceptions into reports that name the cause and the remedy."""

from __future__ import annotations

import errno
import re
import shlex
import sys
import traceback
from collections.abc import Iterator
from typing import Any

OLD_STEP = "`step` returned four values, as in the old Gym API"
NEW_STEP = "return (observation, reward, terminated, truncated, info), as Gymnasium does"
NEW_RESET = (
    "define reset(self, *, seed=None, options=None), returning (observation, info); "
    f"`step` must {NEW_STEP}"
)

OLD_GYM = (
    "write `import gymnasium as gym` and `from gymnasium import spaces`; if the code is not "
    "yours, return shimmy.GymV21CompatibilityV0(env=...), or GymV26, from a function"
)
MAIN_GUARD = (
    'if that trains, or does other work of a script, put it under `if __name__ == "__main__":`'
)
OWN_INDEX = "if each copy needs a port or a folder of its own, `env.index_kwarg` gives it a number"
SAME_INDEX = (
    "every run counts its copies from 0, so another may have this one; a sweep needs --jobs 1"
)
IS_BATCH = "if it steps many environments at once, set env.vector=true"
IN_USE = (errno.EADDRINUSE, errno.EAGAIN, errno.EBUSY, errno.EEXIST)

# Modules whose package has another name.
PACKAGES = {
    "ale_py": "ale-py",
    "Box2D": "gymnasium[box2d]",
    "cv2": "opencv-python-headless",
    "minari": "minari[hdf5]",
    "mujoco": "gymnasium[mujoco]",
    "PIL": "pillow",
    "pygame": "gymnasium[classic-control]",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


class Problem(Exception):
    """Something wrong with the config, or with how the environment keeps Gymnasium's contract.

    One without a `key` also ends a resume, where any other only costs the unfinished episodes.
    """

    def __init__(self, message: str, hint: str = "", key: str | None = "env.id") -> None:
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


def is_from_old_gym(value: object) -> bool:
    return any(kind.__module__.startswith("gym.") for kind in type(value).__mro__)


def malformed_step(result: object) -> Problem:
    if isinstance(result, (tuple, list)) and len(result) == 4:
        return Problem(OLD_STEP, NEW_STEP)
    if isinstance(result, (tuple, list)) and len(result) == 5:
        found = f"`terminated` is {result[2]!r:.40} and `truncated` is {result[3]!r:.40}"
        return Problem(found, "return one bool for each")
    return Problem(f"`step` returned {result!r:.80}", NEW_STEP)


def user_traceback(error: BaseException) -> str:
    """The traceback without the bridge's frames."""
    summary = traceback.TracebackException.from_exception(error)
    hidden = (f"<{__package__}", "<frozen")
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(hidden)]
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
    if isinstance(error, TypeError) and re.search(r"missing \d+ required .*'num_envs'", text):
        return Problem(text, IS_BATCH)
    if isinstance(error, TypeError) and "unexpected keyword argument 'num_envs'" in text:
        hint = (
            "take `num_envs`, and step that many at once; for one environment, set env.vector=false"
        )
        return Problem(f"{text}, so it is no batch", hint, "env.vector")
    if isinstance(error, TypeError) and re.search(r"reset\(\) got an .* '(seed|options)'", text):
        return Problem(f"{text}, as in the old Gym API", NEW_RESET)
    return None


def misread_tuples(value: Any) -> Iterator[list[str]]:
    """The items of each tuple that YAML took for text. Inside braces, it also split that text."""
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair if part is not None]
    if isinstance(value, list):
        text = ",".join(str(item) for item in value if not isinstance(item, (dict, list)))
        for inside in re.findall(r"(?:^|,)\((.*?),?\s*\)(?=,|$)", text):
            yield inside.replace("(", "[").replace(")", "]").split(",")
        for item in value:
            yield from misread_tuples(item)


def advise(error: BaseException, making: bool, env: dict[str, Any]) -> list[str]:
    """What may help with an exception in the user's own code."""
    if type(error).__name__ == "BdbQuit":
        return ["`breakpoint()` works under `rlkit env check`"]
    if any(frame.name == "<module>" for frame in traceback.extract_tb(error.__traceback__)):
        return [f"that ran on import; {MAIN_GUARD}"] if isinstance(error, SystemExit) else []
    advice = []
    tuples = list(misread_tuples([env.get("kwargs"), env.get("wrappers")]))
    if env.get("kwargs") and (making or tuples):
        given = ", ".join(f"{name}={value!r:.200}" for name, value in env["kwargs"].items())
        advice.append(f"its arguments were {given}")
    for text in tuples:
        advice.append(f"YAML has no tuples: write [{', '.join(map(str.strip, text))}]")
    if making and getattr(error, "errno", None) in IN_USE:
        advice.append(SAME_INDEX if env.get("index_kwarg") else OWN_INDEX)
    return advice


def report(error: BaseException, making: bool, env: dict[str, Any]) -> dict[str, Any]:
    """The message for rlkit. Whatever fails while `making` the config's `env` is bad input."""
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
    key = "env.id"
    if making and "keyword argument" in str(error):
        key = "env.index_kwarg" if repr(env.get("index_kwarg")) in str(error) else "env.kwargs"
    return {
        "message": f"{message}\n{user_traceback(error)}",
        "hint": "\n  ".join(advise(error, making, env)),
        "input": making,
        "key": key,
    }
