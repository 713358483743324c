"""SAC's defaults on five MuJoCo tasks, on a scale where random play scores 0 and TD3's published returns 1.

Run it with a Python that has gymnasium[mujoco], and Stable-Baselines3 for --clock.
Example: python benches/race.py --steps 5e5 algorithm=td3
"""

import subprocess
import sys
from pathlib import Path
from statistics import mean, median

from trained import Trained, by_task, parser_of, train

# The published returns of random play, and of TD3 after a million steps, on the tasks' v4.
REFERENCES = {
    "Hopper-v5": (19, 3226),
    "Walker2d-v5": (3, 3946),
    "HalfCheetah-v5": (-289, 10574),
    "Ant-v5": (-70, 3942),
    "Humanoid-v5": (120, 5165),
}


def allowance() -> float:
    """A twenty-fifth of the seconds that Stable-Baselines3's SAC needs for a million steps of Hopper."""
    script = Path(__file__).with_name("sb3_sac.py")
    return float(subprocess.check_output([sys.executable, script])) * 1000 / 25


def main() -> None:
    parser = parser_of(__doc__, REFERENCES)
    parser.add_argument("keys", nargs="*", help="KEY=VALUE, for every run")
    parser.add_argument("--steps", default="1e6")
    parser.add_argument("--clock", action="store_true", help="time Stable-Baselines3 first")
    options = parser.parse_args()
    if options.clock:
        print(f"{allowance():.0f} s are allowed", flush=True)

    def run(task: str, seed: int) -> Trained:
        keys = ["algorithm=sac", f"steps={options.steps}", f"seed={seed}", *options.keys]
        return train(options.rlkit, [f"--env={task}", "eval.episodes=20", *keys])

    scores = []
    for task, runs in by_task(run, options):
        random, td3 = REFERENCES[task]
        returns = [one.score for one in runs]
        scores.append((median(returns) - random) / (td3 - random))
        each = "; ".join(f"{value:,.0f}" for value in returns)
        print(
            f"{task}: {each}. The median scores {scores[-1]:.2f}, and the worst has "
            f"{min(returns) / median(returns):.0%} of it. "
            f"The slowest took {max(one.seconds for one in runs):.0f} s.",
            flush=True,
        )
    print(f"mean score: {mean(scores):.2f}")


if __name__ == "__main__":
    main()
