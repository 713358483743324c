"""SAC's defaults beside SBX's, which get as many seconds on the same cores, once they have compiled.

Run it with a Python that has gymnasium[mujoco,box2d] and sbx-rl.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from trained import Trained, parser_of, print_pairs, train

TASKS = ["BipedalWalker-v3", "LunarLanderContinuous-v3", "Pusher-v5", "Swimmer-v5"]
EPISODES = 20


def train_sbx(task: str, seed: int, seconds: float) -> Trained:
    from sbx import SAC
    from stable_baselines3.common.evaluation import evaluate_policy

    agent = SAC("MlpPolicy", task, seed=seed).learn(200)
    end = time.perf_counter() + seconds
    agent.learn(10**9, lambda *_: time.perf_counter() < end, reset_num_timesteps=False)
    score, _ = evaluate_policy(agent, agent.get_env(), EPISODES)
    return Trained(float(score), None, agent.num_timesteps, seconds)


def main() -> None:
    parser = parser_of(__doc__, TASKS)
    parser.add_argument("--steps", default="3e5")
    options = parser.parse_args()

    def pair(task: str, seed: int) -> tuple[Trained, Trained]:
        keys = [f"steps={options.steps}", f"seed={seed}", f"eval.episodes={EPISODES}"]
        ours = train(options.rlkit, [f"--env={task}", "algorithm=sac", *keys])
        with ProcessPoolExecutor(1, get_context("spawn")) as peer:
            return ours, peer.submit(train_sbx, task, seed, ours.seconds).result()

    print_pairs(pair, options, "SBX")


if __name__ == "__main__":
    main()
