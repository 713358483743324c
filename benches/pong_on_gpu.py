"""Times the `pong` preset on a GPU, beside Stable-Baselines3 on that GPU and the native backend.

It needs an rlkit from scripts/build-torch, and a Python that has stable-baselines3, ale-py and
opencv-python-headless. With --peer it is Stable-Baselines3's side.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from same_work import ask, ppo_settings, time_learning, time_rlkit, vec_env_class

PONG = ["--config=pong", "eval.episodes=0", "log.curve=false"]


def make_pong(env: dict[str, Any]) -> Any:
    import gymnasium

    plain = gymnasium.make(f"ale_py:{env['id']}", **env["kwargs"])
    settings = env["wrappers"][0]["AtariPreprocessing"]
    return gymnasium.wrappers.AtariPreprocessing(plain, grayscale_newaxis=True, **settings)


def sb3_rate(config: dict[str, Any], vectorisation: str, device: str) -> float:
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecFrameStack

    workers = config["workers"]
    makers = [partial(make_pong, config["env"])] * (workers["count"] * workers["envs"])
    envs = VecFrameStack(vec_env_class(vectorisation)(makers), config["env"]["context"])
    settings = ppo_settings(config) | {"clip_range_vf": config["ppo"]["value_clip"]}
    agent = PPO("CnnPolicy", envs, seed=config["seed"], device=device, **settings)
    steps, seconds = time_learning(agent, config["steps"])
    return steps / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlkit", default="target/release/rlkit")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--steps", default="12288")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer", choices=["dummy", "subproc"])
    options = parser.parse_args()
    os.environ["RLKIT_PYTHON"] = sys.executable
    work, device = [*PONG, f"steps={options.steps}"], options.device
    if options.peer:
        config = ask([options.rlkit, "--json", "config", "show", *work])
        return print(sb3_rate(config, options.peer, device))

    def ours(*keys: str) -> Callable[[], float]:
        return lambda: time_rlkit(options.rlkit, [*work, *keys]).rate

    def theirs(vectorisation: str) -> Callable[[], float]:
        return lambda: float(ask([sys.executable, *sys.argv, f"--peer={vectorisation}"]))

    torch = ["backend=torch", f"devices=[{device}]"]
    one_worker = ["workers.count=1", "workers.envs=8", "workers.processes=8"]
    sides = {
        f"rlkit on {device}": ours(*torch),
        f"rlkit on {device}, one worker with eight processes": ours(*torch, *one_worker),
        "rlkit's native backend": ours("backend=native"),
        f"Stable-Baselines3 on {device}, DummyVecEnv": theirs("dummy"),
        f"Stable-Baselines3 on {device}, SubprocVecEnv": theirs("subproc"),
    }
    turns = [[side() for side in sides.values()] for _ in range(options.repeats)]
    print("| run | steps/s | range |\n| --- | ---: | --- |")
    for name, rates in zip(sides, zip(*turns)):
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"| {name} | {statistics.median(rates):,.0f} | {spread} |")


if __name__ == "__main__":
    main()
