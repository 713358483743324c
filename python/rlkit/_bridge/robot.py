"""The base class that `rlkit.mujoco` has, for a task on the user's own model."""

from __future__ import annotations

import difflib
import os
import sys
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import gymnasium
import mujoco
import numpy as np

from .problems import Problem
from .values import Array

try:
    from .simulations import Simulations
except ModuleNotFoundError:
    raise Problem(
        f"MuJoCo {mujoco.__version__} has no `mujoco.batch`", "upgrade it to 3.17 or later"
    ) from None

PICTURE_HEIGHT, PICTURE_WIDTH = 480, 640
OPTIONAL_METHODS = ("terminated", "randomize", "control", "info")
UNSTABLE = (
    "a simulation has become unstable, so its episode ends there, with no reward for that step; try a "
    "shorter `timestep`, or lower gains and forces"
)


def spaces_like(observation: Any) -> gymnasium.Space[Any]:
    if isinstance(observation, dict):
        return gymnasium.spaces.Dict({key: spaces_like(part) for key, part in observation.items()})
    return gymnasium.spaces.Box(-np.inf, np.inf, np.shape(observation)[1:], np.float64)


def first_file(folders: list[Path], name: Path) -> Path:
    """Where it is, or else where it should be."""
    places = [(folder / name).resolve() for folder in folders]
    return next(filter(Path.is_file, places), places[0])


def checksum(model: Any) -> int:
    content = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, content)
    return zlib.crc32(content.data)


def copy_of(values: Any) -> Any:
    """They may be views of the simulations, which the next reset changes."""
    if isinstance(values, dict):
        return {key: copy_of(part) for key, part in values.items()}
    return np.array(values)


class RobotEnv(gymnasium.vector.VectorEnv[Any, Array, Array]):
    """Many copies of one MuJoCo model, stepped in one call. It is a Gymnasium `VectorEnv`.

    Define `observe` and `reward`, and perhaps `terminated`, `randomize`, `control` and `info`. They
    read `self.sim`, a `mujoco.batch.Batch`, in which each field has a row for each copy.
    """

    __module__ = "rlkit.mujoco"
    # Gives an MJCF file's content. An evaluation has it give what training began with.
    read_model_file: Callable[[Path], bytes] = staticmethod(Path.read_bytes)

    def __init__(
        self,
        num_envs: int,
        xml_file: str | os.PathLike[str],
        frame_skip: int = 1,
        max_episode_steps: int | None = 1000,
        keyframe: str | None = None,
        camera: str | int = -1,
        render_mode: str | None = None,
    ) -> None:
        """A relative `xml_file` is looked for beside the calling file, and then in the working folder.

        Each step is `frame_skip` steps of the physics. Episodes begin at the model's `keyframe`, if
        one is named, and are truncated after `max_episode_steps`, unless that is None or -1.
        """
        beside = Path(sys._getframe(1).f_code.co_filename).parent
        path = first_file([beside, Path.cwd()], Path(xml_file).expanduser())
        # By path: the MJCF file, and those that it includes.
        try:
            self.model_files = self._read_with_includes(path)
        except FileNotFoundError as error:
            hint = "a relative `xml_file` starts beside your Python file, or in the working folder"
            raise Problem(f"there is no file {error.filename}", hint) from None
        edited = {
            file.name: content
            for file, content in self.model_files.items()
            if not file.exists() or file.read_bytes() != content
        }
        self.model = mujoco.MjModel.from_xml_path(str(path), edited)
        self.sim = Simulations(self.model, num_envs)
        self.model_checksum = checksum(self.model)
        self.num_envs, self.frame_skip = num_envs, int(frame_skip)
        self.dt = float(self.model.opt.timestep) * self.frame_skip
        self.max_episode_steps = None if max_episode_steps in (None, -1) else int(max_episode_steps)
        self.keyframe = -1 if keyframe is None else self.model.key(keyframe).id
        self.camera = self.model.camera(camera).id if isinstance(camera, str) else camera
        self.render_mode = render_mode
        self.renderer: Any = None
        # The steps that each copy's episode has taken.
        self.steps = np.zeros(num_envs, np.int64)
        self.metadata = {
            "autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP,
            "render_modes": ["rgb_array"],
            "render_fps": 1 / self.dt,
        }

    def _controls(self) -> gymnasium.spaces.Box:
        if not self.model.nu:
            hint = "add an <actuator> section, or set `single_action_space` and define `control`"
            raise Problem("the model has no actuators", hint)
        is_limited = self.model.actuator_ctrllimited[:, None]
        low, high = np.where(is_limited, self.model.actuator_ctrlrange, [-np.inf, np.inf]).T
        return gymnasium.spaces.Box(low.astype("f"), high.astype("f"))

    def _read_with_includes(self, path: Path) -> dict[Path, bytes]:
        found, waiting = {}, [path]
        for file in waiting:
            found[file] = self.read_model_file(file)
            try:
                includes = list(ElementTree.fromstring(found[file]).iter("include"))
            except ElementTree.ParseError:
                # MuJoCo takes more than strict XML, and says what is wrong with the rest.
                continue
            for name in (include.get("file", "") for include in includes):
                included = first_file([path.parent, file.parent], Path(name))
                waiting += [included] * (included not in waiting)
        return found

    def __getattr__(self, name: str) -> Any:
        """The spaces that are not set are made at their first use, when a subclass is whole."""
        space: gymnasium.Space[Any]
        if name == "data":
            raise AttributeError(
                "a RobotEnv has no `data`; `self.sim` has its fields, for all copies"
            )
        if name == "single_action_space":
            space = self._controls()
        elif name == "single_observation_space":
            try:
                self._restart(np.arange(self.num_envs))
                space = spaces_like(self.observe())
            except AttributeError as error:
                # Python would take it to mean that there is no such space.
                raise RuntimeError(f"its first observation failed: {error}") from error
        elif name in ("observation_space", "action_space"):
            space = gymnasium.vector.utils.batch_space(
                getattr(self, f"single_{name}"), self.num_envs
            )
        else:
            return object.__getattribute__(self, name)
        setattr(self, name, space)
        return space

    def _warn(self, kind: str, text: str) -> None:
        """In a run, rlkit takes this over, and logs each kind once."""
        warnings.warn(text, stacklevel=2)

    def observe(self) -> Any:
        """An array with a row for each copy, or a dict of such."""
        raise NotImplementedError(f"{type(self).__name__} must define observe(self)")

    def reward(self, actions: Array) -> Array:
        """For each copy, that of the step that has just taken these actions."""
        raise NotImplementedError(f"{type(self).__name__} must define reward(self, actions)")

    def terminated(self) -> Array:
        """For each copy, whether nothing more can be earned. By default, never."""
        return np.zeros(self.num_envs, bool)

    def randomize(self, ids: Array) -> None:
        """Varies the start of these copies' new episodes, by `self.np_random`."""

    def control(self, actions: Array) -> None:
        """Applies the actions, before a step. By default they are the actuators' controls."""
        self.sim.ctrl[:] = actions

    def info(self) -> dict[str, Any]:
        """Metrics of the step that has just been taken, each with a number for each copy."""
        return {}

    def _restart(self, ids: Array) -> None:
        self.sim.reset(ids, self.keyframe, mujoco.mjtStage.mjSTAGE_NONE)
        self.steps[ids] = 0
        self.randomize(ids)
        self.sim.forward(ids)
        if self.sim.apart:
            self.sim.compute(self.sim.apart, ids)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # Finding the space takes a restart, which must not come after this one.
        _ = self.single_observation_space
        super().reset(seed=seed)
        self._restart(np.arange(self.num_envs))
        if checksum(self.model) != self.model_checksum:
            problem = "`self.model` has been changed, but the simulations run on a copy of it"
            hint = (
                'write to self.sim.expand("body_mass") and its like, and call self.sim.set_const()'
            )
            raise Problem(problem, hint)
        added = [name for name in dir(type(self)) if not hasattr(RobotEnv, name)]
        for method in OPTIONAL_METHODS:
            if getattr(type(self), method) is getattr(RobotEnv, method):
                for name in difflib.get_close_matches(method, added, cutoff=0.85):
                    self._warn(name, f"rlkit never calls `{name}`; did you mean `{method}`?")
        return copy_of(self.observe()), {}

    def step(self, actions: Array) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        self.control(actions)
        self.sim.advance(self.frame_skip)
        self.steps += 1
        rewards, terminated = np.array(self.reward(actions)), np.array(self.terminated(), bool)
        if not rewards.shape == terminated.shape == self.steps.shape:
            found = f"`reward` has shape {rewards.shape}, and `terminated` has {terminated.shape}"
            raise Problem(found, f"give one number for each of the {self.num_envs} copies")
        if (unstable := self.sim.unstable()) is not None:
            rewards[unstable], terminated[unstable] = 0, True
            self._warn("unstable", UNSTABLE)
        truncated = self.steps >= (self.max_episode_steps or np.inf)
        observation, info = copy_of(self.observe()), copy_of(self.info())
        if np.count_nonzero(ended := terminated | truncated):
            info = info | {"final_obs": observation, "_final_obs": ended, "final_info": info}
            self._restart(ended.nonzero()[0])
            observation = copy_of(self.observe())
        return observation, rewards, terminated, truncated, info

    def render(self) -> Any:
        """A picture of the first copy, as the only entry of a tuple."""
        model = self.sim.model_of(0)
        if self.renderer is None:
            screen = model.vis.global_
            height, width = (
                min(screen.offheight, PICTURE_HEIGHT),
                min(screen.offwidth, PICTURE_WIDTH),
            )
            self.renderer = mujoco.Renderer(model, height, width)
        self.renderer.update_scene(self.sim.get_data(0, self.sim.scratch), self.camera)
        return (self.renderer.render(),)

    def close_extras(self, **_: Any) -> None:
        if vars(self).get("renderer"):
            self.renderer.close()

    def rlkit_save(self) -> dict[str, Any]:
        """The simulations, and each array that has a row for each copy. rlkit keeps the rest itself."""
        arrays = {name: value for name, value in vars(self).items() if self._is_per_copy(value)}
        return {"sim": self.sim.save(), "arrays": arrays}

    def _is_per_copy(self, value: Any) -> bool:
        is_numbers = type(value) is np.ndarray and value.dtype.kind in "biuf"
        return is_numbers and value.shape[:1] == (self.num_envs,) and value.flags.writeable

    def rlkit_restore(self, saved: dict[str, Any]) -> None:
        self.sim.restore(saved["sim"])
        for name, value in saved["arrays"].items():
            held: Any = vars(self).get(name)
            if self._is_per_copy(held) and (held.shape, held.dtype) == (value.shape, value.dtype):
                held[...] = value
            else:
                setattr(self, name, value)
