"""Times rlkit's collection on the five large MuJoCo tasks, beside the physics alone and two peers.

Run it with a Python that has gymnasium[mujoco] and envpool. Everything runs on one core, which is what
a worker has. The policy stays as it starts, so that all sides simulate the same falls and resets.
"""

import argparse
import contextlib
import ctypes
import os
import statistics
import sys
import time
from collections.abc import Iterator

import envpool
import gymnasium
import mujoco
import numpy as np
from mujoco.batch import Batch
from same_work import time_rlkit

TASKS = ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5"]
DEVIATION = 0.6
UNTRAINED = ["ppo={lr: 1e-12, epochs: 1}", f"model.init_std={DEVIATION}", "eval.episodes=0"]
WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


def untrained_actions(task: str, steps: int, envs: int) -> np.ndarray:
    space = gymnasium.make(task).action_space
    assert isinstance(space, gymnasium.spaces.Box)
    noise = np.random.default_rng(0).normal(0, DEVIATION, (steps // envs, envs, *space.shape))
    actions: np.ndarray = (noise.clip(-1, 1) * space.high).astype(np.float32)
    return actions


def states_under(task: str, actions: np.ndarray) -> np.ndarray:
    """The whole state before each step, with its controls."""
    env = gymnasium.make(task)
    model, data = env.get_wrapper_attr("model"), env.get_wrapper_attr("data")
    states = np.empty((*actions.shape[:2], mujoco.mj_stateSize(model, WHOLE_STATE)))
    for copy in range(actions.shape[1]):
        env.reset(seed=copy)
        for state, action in zip(states[:, copy], actions[:, copy]):
            data.ctrl[:] = action
            mujoco.mj_getState(model, data, state, WHOLE_STATE)
            if any(env.step(action)[2:4]):
                env.reset()
    return states


def physics_alone(task: str, states: np.ndarray) -> float:
    env = gymnasium.make(task)
    batch, seconds = Batch(env.get_wrapper_attr("model"), states.shape[1], nthread=1), 0.0
    substeps = env.get_wrapper_attr("frame_skip")
    for rows in states:
        batch.state[:] = rows
        start = time.perf_counter()
        batch.step(nstep=substeps)
        seconds += time.perf_counter() - start
    return len(states) * len(states[0]) / seconds


@contextlib.contextmanager
def without_timers() -> Iterator[None]:
    """As rlkit has MuJoCo. Its Python bindings otherwise time each stage of each step."""
    timer = ctypes.c_void_p.in_dll(ctypes.CDLL(mujoco._callbacks.__file__), "mjcb_time")
    usual, timer.value = timer.value, None
    yield
    timer.value = usual


def envpool_alone(task: str, actions: np.ndarray) -> float:
    pool = envpool.make_gymnasium(task, num_envs=actions.shape[1], num_threads=1)
    pool.reset()
    start, resets = time.perf_counter(), 0
    for rows in actions.astype(np.float64):
        _, _, terminated, truncated, _ = pool.step(rows)
        resets += int(np.count_nonzero(terminated | truncated))
    # It spends a step on each reset.
    return float(len(actions) * len(actions[0]) - resets) / (time.perf_counter() - start)


def collection(rlkit: str, name: str, steps: int, envs: int) -> float:
    workers = f"workers={{count: 1, envs: {envs}}}"
    timing = time_rlkit(rlkit, [f"--env={name}", workers, f"steps={steps}", *UNTRAINED])
    return timing.steps / timing.collect_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--envs", type=int, default=8, help="a worker's, as `workers.envs`")
    parser.add_argument("--steps", type=int, default=16_384)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    os.environ["RLKIT_PYTHON"] = sys.executable
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for task in options.tasks:
        actions = untrained_actions(task, options.steps, options.envs)
        states, rates = states_under(task, actions), []
        for _ in range(options.repeats):
            rate = {"Batch.step": physics_alone(task, states)}
            with without_timers():
                rate["without its timers"] = physics_alone(task, states)
            rate["rlkit"] = collection(options.rlkit, task, options.steps, options.envs)
            if not options.no_peers:
                rate["gym:"] = collection(options.rlkit, f"gym:{task}", options.steps, options.envs)
                rate["EnvPool"] = envpool_alone(task, actions)
            rates.append(rate)
        cells = (
            f"{name} {statistics.median(rate[name] for rate in rates):,.0f} "
            f"({statistics.median(rate[name] / rate['Batch.step'] for rate in rates):.0%})"
            for name in rates[0]
        )
        share = statistics.median(rate["rlkit"] / rate["without its timers"] for rate in rates)
        print(f"{task}, steps/s: {'; '.join(cells)}; rlkit / no timers {share:.0%}", flush=True)


if __name__ == "__main__":
    main()
