"""Steps an environment that is a batch itself, in any of Gymnasium's three ways of resetting."""

from __future__ import annotations

import json
import sys
from types import ModuleType
from typing import Any

import numpy as np

from .autoreset import DISABLED, FINAL_KEYS, NEXT_STEP, SAME_STEP, known_mode, last_info, shown_mode
from .carried import Carried, in_modules
from .columns import (
    EVERY,
    BatchMetrics,
    batch_writer,
    column,
    converter_like,
    first_array,
    flags,
    offered,
    single_space,
)
from .generators import Generators, Search, encode
from .hooks import Hooks, is_robot, layers, methods, of_copies
from .normalizers import Normalizers
from .plain import Packer, unpack
from .precision import Precision
from .problems import Problem, malformed_step
from .remote import RemoteTap, envoys_of
from .rows import Rows
from .scores import tap_batch
from .streams import Switch
from .suspects import LATE_MASK, NO_FINAL, is_envpool
from .values import IDLE, MASK, TERMINATED, TRUNCATED, Array, as_array, observation_and_info


def single_spaces(env: Any, observation: Any, count: int) -> tuple[Any, Any]:
    """Those of one environment. Without `single_` spaces, an observation shows which are meant."""
    for layer in layers(env):
        is_same = layer is env or layer.observation_space is env.observation_space
        if is_same and hasattr(layer, "single_observation_space"):
            return layer.single_observation_space, layer.single_action_space
    value, space = first_array(observation, env.observation_space)
    if getattr(as_array(value), "shape", None) != space.shape:
        return env.observation_space, env.action_space
    return single_space(env.observation_space, count), single_space(env.action_space, count)


class Vector(Rows):
    kind = "batch"

    def __init__(
        self, env: Any, request: dict[str, Any], memory: int, switch: Switch | None
    ) -> None:
        self.env, self.switch, self.count = env, switch, request["count"]
        self.mode, self.hooks = known_mode(env, request), Hooks(env, request["training"])
        self.hooks.tell += of_copies(env, "rlkit_progress")
        self.mask_methods = methods(env, "action_masks") + of_copies(env, "action_masks")
        self.generators: Generators | None = None
        self.carried: Carried | None = None
        self.normalizers, self.tap = Normalizers(env), tap_batch(env, self.count)
        self.envoys, self.copies_carry = envoys_of(env), False
        if self.envoys and any(self.envoys("hides_score")):
            self.tap = RemoteTap(self.envoys, self.count)
        # Only an evaluation and a save have a use for the score of half an episode.
        self.scores_wait = self.tap and self.tap.is_dear and request["training"]
        self.scores_wait = self.scores_wait and not self.hooks.save
        self.is_scored, self.trial_seed = self.tap is not None, request["seed"]
        # EnvPool takes its seed when it is made, and warns of any other.
        self.takes_seed = not is_envpool(env)
        self.told: tuple[int, ...] = ()
        self.expects_finals = True

        # A robot may warn in its first reset already.
        found: dict[str, str] = {}
        if is_robot(robot := layers(env)[-1]):
            robot._warn = found.__setitem__
        observation, info = self.begin(request["seed"], tuple(request["run"]))
        super().__init__(env, single_spaces(env, observation, self.count), request)
        found |= self.warnings
        self.warnings = found
        self.metrics = BatchMetrics(self.reductions, self.count) if self.reductions else None
        seen = self.observed.space
        self.to_library = converter_like(first_array(observation, seen)[0])
        has_mask = offered(info, MASK, self.count)[1].any()
        self.share(request, memory, bool(self.mask_methods or has_mask or self.observed.has_mask))
        self.progress[0] = -1
        # Whether any row can be written without a complaint, whatever it holds.
        self.is_plain = not self.masked and all(leaf.is_box for leaf in self.observed.leaves)
        if not switch and len(layers(env)) == 1:
            # Gymnasium's own assert this in every step, of actions that are made to fit.
            env.action_space.contains = lambda _: True
        self.write_all = batch_writer(seen, self.observed.views(self.observations))
        self.write_finals = batch_writer(seen, self.observed.views(self.finals))
        if switch:
            Precision(self.observed, self.warnings).watch(self, "write_all")
        self.write_all(EVERY, observation)

    def goal_rules(self) -> list[Any]:
        from .batch_goals import rules_of_each

        return rules_of_each(self.env, self.count, self.to_library)

    def take_over_generators(self, modules: dict[str, ModuleType], is_alone: bool) -> None:
        if self.switch:
            self.switch.separate(1, [0], True)
        self.generators = Generators(self.env, Search(modules, modules))

    def carry_attributes(self, modules: dict[str, ModuleType]) -> None:
        carried = Carried(self.env, modules, in_modules(self.env, modules))
        if carried.exist:
            self.carried = carried
            carried.after_reset(self.trial_seed)
        if self.envoys:
            self.copies_carry = any(self.envoys("carry", list(modules), self.trial_seed))

    def describe(self) -> dict[str, Any]:
        has_state = self.hooks.save or self.carried or self.copies_carry
        return super().describe() | {"bookmarks": bool(has_state or self.normalizers.exist)}

    def begin(self, seed: int, run: tuple[int, ...]) -> tuple[Any, Any]:
        self.told = ()
        self.tell(run)
        # Libraries add each environment's number to it, and the sum must fit 31 bits.
        result = self.env.reset(seed=seed >> 1) if self.takes_seed else self.env.reset()
        if self.tap:
            self.tap.take(np.ones(self.count, bool))
        return self.reset_result(result)

    def tell(self, run: tuple[int, ...]) -> None:
        if run != self.told:
            self.told = run
            for tell in self.hooks.tell:
                tell(*run)

    def reset(self, seed: int | None = None) -> None:
        seed = self.seeds[0] if seed is None else seed
        if self.switch:
            self.switch.begin_episode(0, seed)
        self.absent[:] = False
        if self.metrics:
            self.metrics.counts[:] = 0
        for hindsight in self.hindsight:
            hindsight.begin(None)
        self.show(np.ones(self.count, bool), *self.begin(seed, tuple(self.run)))

    def step(self) -> dict[str, str] | None:
        if self.hooks.tell:
            self.tell(tuple(self.run))
        observation, rewards, terminated, truncated, info = self.take_step()
        count, arrays, idle = self.count, self.arrays, self.absent
        terminated = flags(terminated, count, "terminated")
        ended = terminated | flags(truncated, count, "truncated")
        arrays["rewards"][:] = column(rewards, count, "reward")
        # TRUNCATED is 2 and TERMINATED is 1. Each call to NumPy counts here.
        outcomes, ended_bytes = arrays["outcomes"], ended.view(np.uint8)
        np.subtract(ended_bytes + ended_bytes, terminated.view(np.uint8), outcomes)
        if self.mode == NEXT_STEP and np.count_nonzero(idle):
            outcomes[idle], arrays["rewards"][idle], ended[idle] = IDLE, 0, False
        picked = ended.nonzero()[0]
        if self.mode is None and picked.size:
            self.mode = shown_mode(info, ended)

        are_over, lost_lives = ended, None
        if self.scores_wait and not picked.size:
            arrays["ends"][:], arrays["scores"][:] = False, 0
        elif self.tap:
            are_over = arrays["ends"][:] = ended & ~(terminated & self.tap.going_on())
            lost_lives = self.tap.lost_lives() & ~(ended | idle)
            arrays["scores"][:] = self.tap.take(~idle)
        last = last_info(info) if self.mode == SAME_STEP and picked.size else info
        if self.metrics:
            self.metrics.add(info, ~(idle | ended))
            self.metrics.add(last, ended)
            self.info[are_over] = self.metrics.take(are_over)
        if self.hindsight:
            self.relabel(ended, observation, info, last)
        if self.mode == NEXT_STEP:
            self.absent[:] = ended
        if not picked.size:
            self.show(EVERY, observation, info)
        else:
            self.end(ended, picked, observation, info, last)
        if lost_lives is not None and lost_lives.any():
            outcomes[lost_lives], self.finals[lost_lives] = (
                TERMINATED,
                self.observations[lost_lives],
            )
        return self.take_warnings() if self.warnings else None

    def relabel(self, ended: Array, observation: Any, info: Any, last: Any) -> None:
        from .batch_goals import goals_of, infos_of

        finals = self.last_observations(ended, observation, info) if ended.any() else None
        infos = [infos_of(given, self.count) for given in (info, last)[: 1 + ended.any()]]
        for row, hindsight in enumerate(self.hindsight):
            if (outcome := self.outcomes[row]) != IDLE:
                goals = goals_of(finals if ended[row] else observation, row)
                own_info = infos[int(ended[row])][row]
                hindsight.add(goals, self.rewards[row], outcome == TERMINATED, own_info)
            if ended[row]:
                hindsight.begin(None)

    def take_step(self) -> Any:
        result = self.env.step(self.action.convert_batch(self.actions, self.to_library))
        if not isinstance(result, (tuple, list)) or len(result) != 5:
            raise malformed_step(result)
        return result if type(result[4]) is dict else (*result[:4], self.checked(result[4]))

    def end(self, ended: Array, picked: Array, observation: Any, info: Any, last: Any) -> None:
        """Keeps the last observations of the episodes that have `ended`, and begins their next.

        `picked` has their indices.
        """
        if self.mode != SAME_STEP and self.is_plain:
            # Writing every row and putting a few back is quicker than picking out the others.
            stale = self.observations.take(picked, 0)
            self.show(EVERY, observation, info)
            self.finals[picked] = self.observations.take(picked, 0)
            self.observations[picked] = stale
        else:
            self.keep_ends(ended, observation, info, last)
            self.show(EVERY if self.mode == SAME_STEP else ~ended, observation, info)
        if self.mode == SAME_STEP:
            return
        if self.mode == DISABLED:
            result = self.env.reset(options={"reset_mask": ended.copy()})
            self.show(ended, *self.reset_result(result))
        elif picked.size == self.count:
            # No environment has a use for the next action, so the policy is not asked for one.
            observation, _, _, _, info = self.take_step()
            if self.tap:
                self.tap.take(~ended)
            self.absent[:] = False
            self.show(EVERY, observation, info)
        elif self.masked:
            self.masks[ended] = True

    def keep_ends(self, ended: Array, observation: Any, info: Any, last: Any) -> None:
        """Writes the last observations and masks of the episodes that have `ended`."""
        truncated = self.arrays["outcomes"] == TRUNCATED
        for rows, is_needed in ((ended & ~truncated, False), (truncated, True)):
            if (picked := rows.nonzero()[0]).size:
                self.keep_finals(picked, is_needed, observation, info)
        if self.wants_final_masks and truncated.any():
            # A method would give the mask of the next episode, if that has begun.
            if self.observed.has_mask:
                last = self.last_observations(truncated, observation, info)
            masks = self.read_masks(last, self.mode != SAME_STEP, truncated)
            is_stale = self.mode == SAME_STEP and last is info
            self.final_masks[truncated] = masks | is_stale | ~masks.any(axis=1, keepdims=True)

    def last_observations(self, picked: Array, observation: Any, info: Any) -> Any:
        """Of all environments, if it has those of the `picked`, whose episodes have just ended."""
        if self.mode != SAME_STEP:
            return observation
        offers = (offered(info, key, self.count) for key in FINAL_KEYS)
        return next((found for found, has in offers if has[picked].all()), None)

    def keep_finals(self, picked: Array, is_needed: bool, observation: Any, info: Any) -> None:
        """Nothing is learnt from those of terminated episodes, so whatever they are will do."""
        observation = self.last_observations(picked, observation, info)
        if observation is None:
            self.finals[picked] = self.observations[picked]
            if is_needed and self.expects_finals:
                self.expects_finals, self.warnings["no final observation"] = False, NO_FINAL
            return
        try:
            if isinstance(observation, list) or getattr(observation, "dtype", None) == object:
                for row in picked:
                    self.write_final(row, observation[row])
            else:
                self.write_finals(picked, observation)
        except Exception:
            if is_needed:
                raise
            self.finals[picked] = 0
            for row in picked if self.hindsight else ():
                self.hindsight[row].relabel_nothing()

    def show(self, rows: Any, observation: Any, info: Any) -> None:
        """Writes what these environments are to act on."""
        self.write_all(rows if rows is EVERY else rows.nonzero()[0], observation)
        for row in np.arange(self.count)[rows] if self.shown else ():
            self.shown.keep(row, observation, is_batch=True)
        for row in np.arange(self.count)[rows] if self.hindsight else ():
            from .batch_goals import goals_of

            if not self.hindsight[row].length:
                self.hindsight[row].begin(goals_of(observation, row))
        if self.masked:
            self.masks[rows] = self.read_masks(
                observation if self.observed.has_mask else info, True, rows
            )
        elif self.expects_no_mask and isinstance(info, dict) and MASK in info:
            self.expects_no_mask, self.warnings["late mask"] = False, LATE_MASK

    def read_masks(self, info: Any, may_call: bool, rows: Any) -> Array:
        """Those of `rows`. An environment that gives none allows everything."""
        found, has = offered(info, MASK, self.count)
        if self.mask_methods:
            found, has = self.mask_methods[0](), np.full(self.count, may_call)
        masks, array = np.ones(self.masks.shape, bool), as_array(found)
        if array is not None and array.size == masks.size and len(array) == self.count:
            masks[has] = array.reshape(masks.shape)[has] != 0
        elif has.any():
            if len(found) != self.count:
                hint = f"give one for each of its {self.count} environments"
                raise Problem(f"there are {len(found)} action masks", hint)
            for row in has.nonzero()[0]:
                masks[row] = self.action.options(found[row])
        picked: Array = masks[rows]
        return picked

    def draw(self) -> Any:
        pictures = super().draw()
        is_many = isinstance(pictures, (list, tuple)) or getattr(pictures, "ndim", 0) == 4
        return as_array(pictures[0] if is_many else pictures)

    def marks(self) -> list[dict[str, Any]]:
        """What `rlkit_save` gives now, and all that is kept here beside it."""
        state: dict[str, Any] = {}
        if self.carried:
            state["carried"] = self.carried.mark_now()
        if self.envoys and self.copies_carry:
            state["copies"] = self.envoys("mark")
        if self.hooks.save:
            metrics = self.metrics and (list(self.metrics.reductions.items()), self.metrics.totals)
            counts = self.metrics and self.metrics.counts
            kept = [self.observations, self.absent, metrics, counts, self.told]
            state |= {
                "states": self.hooks.states(),
                "kept": Packer(sys.maxsize).pack(kept),
                "hindsight": Packer(sys.maxsize).pack([own.state() for own in self.hindsight]),
                "streams": self.switch and self.switch.export(),
                "generators": encode(self.generators.states()) if self.generators else None,
            }
        batch = json.dumps(state) if state else None
        return [{"batch": batch, "statistics": self.normalizers.mark()}]

    def restore(self, marks: dict[str, Any], seed: int) -> bool:
        """Says whether its unfinished episodes have come back too."""
        state = json.loads(marks["batch"] or "{}")
        if "kept" not in state or not self.hooks.save:
            self.carry_over(state)
            return False
        # So that `rlkit_restore` finds everything made.
        self.reset(seed)
        self.observations[:], absent, metrics, counts, told = unpack(state["kept"])
        self.absent[:] = absent & (self.mode == NEXT_STEP)
        if self.metrics and metrics and metrics[0] == list(self.metrics.reductions.items()):
            self.metrics.totals, self.metrics.counts = metrics[1], counts
        for hindsight, saved in zip(self.hindsight, unpack(state.get("hindsight")) or ()):
            hindsight.restore(*saved)
        self.tell(told)
        if self.generators:
            self.generators.restore(state["generators"])
        self.carry_over(state)
        self.hooks.put_back(state["states"])
        if self.switch and state["streams"]:
            self.switch.adopt(state["streams"])
        return True

    def carry_over(self, state: dict[str, Any]) -> None:
        if self.carried and "carried" in state:
            self.carried.go_back(state["carried"])
        if self.envoys and "copies" in state:
            self.envoys("go_back", state["copies"])

    def inherit(self, statistics: list[str], levels: list[Any], places: list[int]) -> None:
        """For an evaluation, which goes on from the first worker's batch."""
        state = json.loads(levels and levels[0]["batch"] or "{}")
        self.carry_over(state)
        self.hooks.put_back(state.get("states", []))
        self.normalizers.freeze(statistics)

    def reset_result(self, result: Any) -> tuple[Any, Any]:
        """Unlike one environment's, a batch's `info` may be a list."""
        if isinstance(result, (tuple, list)) and len(result) == 2 and is_listed(result[1]):
            return result[0], self.checked(result[1])
        return observation_and_info(result)

    def checked(self, info: Any) -> Any:
        """A mapping, or a list with an entry for each environment. An empty one says nothing."""
        if not is_listed(info):
            return info
        starts = getattr(layers(self.env)[-1], "idx_starts", None)
        if starts and all(isinstance(part_info, list) for part_info in info):
            # SuperSuit's processes answer a reset with a list each, of (number, info).
            found = {
                start + row: one for start, part_info in zip(starts, info) for row, one in part_info
            }
            return [found.get(row, {}) for row in range(self.count)]
        if len(info) not in (0, self.count):
            hint = f"give one for each of its {self.count} environments, or one dict of arrays"
            raise Problem(f"`info` is a list of {len(info)}", hint)
        return list(info) or {}


def is_listed(info: Any) -> bool:
    return isinstance(info, (list, tuple, np.ndarray))
