"""The share of episodes that hindsight replay solves, with nothing set but the algorithm and the steps.

Run it with a Python that has Stable-Baselines3, gymnasium-robotics and panda-gym.
"""

from trained import Trained, by_task, parser_of, train

BITS = "--env=stable_baselines3.common.envs:BitFlippingEnv"
TASKS = {
    "bits": f"{BITS} env.kwargs.n_bits=15 algorithm=dqn steps=6e4",
    "continuous-bits": f"{BITS} env.kwargs.n_bits=10 env.kwargs.continuous=true "
    "algorithm=sac steps=4e4",
    "reach": "--env=gymnasium_robotics:FetchReach-v4 algorithm=sac steps=3e4",
    "push": "--env=panda_gym:PandaPush-v3 algorithm=sac steps=5e5",
}


def main() -> None:
    parser = parser_of(__doc__, TASKS)
    parser.add_argument("keys", nargs="*", help="KEY=VALUE, for every run")
    options = parser.parse_args()

    def run(task: str, seed: int) -> Trained:
        keys = [f"seed={seed}", "eval.episodes=200", *options.keys]
        return train(options.rlkit, [*TASKS[task].split(), *keys])

    for task, runs in by_task(run, options):
        each = "; ".join(f"{one.success:.1%} in {one.seconds:.0f} s" for one in runs)
        print(f"{task}: {each}", flush=True)


if __name__ == "__main__":
    main()
