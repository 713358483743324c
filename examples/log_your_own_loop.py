"""Logs and plots a polynomial fit in plain NumPy. There is no reinforcement learning in it.

python examples/log_your_own_loop.py
rlkit logs show latest
rlkit plot unpack fit.png
"""

import rlkit.never_overwrite  # noqa: I001 - first, so that it covers all that follows

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
from numpy.typing import NDArray

import rlkit

Array = NDArray[np.float64]


@dataclass
class Config:
    seed: int = 0
    degree: int = 5
    lr: float = 0.5
    epochs: int = 300


@rlkit.packplot
def draw(x: Array, y: Array, fitted: Array, losses: list[float], filename: str) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    left.plot(x, y, ".", color="0.6", label="data")
    left.plot(x, fitted, label="fit")
    left.set(xlabel="x", ylabel="y", xticks=[-1, 0, 1])
    left.legend()
    right.semilogy(losses)
    right.set(xlabel="epoch", ylabel="mean squared error")
    figure.savefig(filename)


def main(config: Config) -> None:
    x = np.linspace(-1, 1, 200)
    y = np.sin(3 * x) + np.random.default_rng(config.seed).normal(0, 0.1, x.shape)
    features = np.polynomial.legendre.legvander(x, config.degree)
    weights = np.zeros(config.degree + 1)

    with rlkit.Logger("polynomial-fit", config) as log:
        for epoch in range(1, config.epochs + 1):
            errors = features @ weights - y
            weights -= config.lr * features.T @ errors / len(x)
            log.progress(epoch, loss=np.mean(errors**2))

    np.save("weights.npy", weights)
    losses = [line["loss"] for line in rlkit.open_run(log).progress]
    draw(x, y, features @ weights, losses, "fit.png")
    print(f"loss {losses[-1]:.4f}; see `rlkit logs show {log.id}` and fit.png")


if __name__ == "__main__":
    main(Config())
