"""DQN's defaults on MinAtar's five games, beside plain double DQN with as many steps as fit into their time.

Run it with a Python that has minatar. Example: python benches/dqn_on_minatar.py --alone dqn.munchausen=0
"""

from trained import Trained, parser_of, print_pairs, train

GAMES = ["asterix", "breakout", "freeway", "seaquest", "space_invaders"]
PLAIN = [
    "dqn={munchausen: 0, unit_weights: false, target_every: 250, double: true}",
    "dqn={epsilon: 0.05, anneal: 0.1}",
    "replay.n_step=3",
    "normalize.flags=false",
]


def main() -> None:
    parser = parser_of(__doc__, GAMES)
    parser.add_argument("keys", nargs="*", help="KEY=VALUE, for the first of each pair")
    parser.add_argument("--steps", type=float, default=1e6)
    parser.add_argument("--alone", action="store_true", help="leave out plain DQN")
    options = parser.parse_args()

    def pair(game: str, seed: int) -> list[Trained]:
        def run(steps: float, episodes: int, keys: list[str]) -> Trained:
            kwargs = f"env.kwargs={{game: {game}, use_minimal_action_set: true}}"
            sizes = [f"steps={steps:.0f}", f"eval.episodes={episodes}", f"seed={seed}"]
            task = ["--env=minatar.gym:BaseEnv", kwargs, "algorithm=dqn", "replay.save=false"]
            return train(options.rlkit, [*task, *sizes, *keys])

        ours = run(options.steps, 50, options.keys)
        if options.alone:
            return [ours]
        # The warm-up has no updates, so this overrates its speed a little.
        trial = run(4e4, 1, PLAIN)
        return [ours, run(trial.steps / trial.seconds * ours.seconds, 50, PLAIN)]

    print_pairs(pair, options, "plain")


if __name__ == "__main__":
    main()
