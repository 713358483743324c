"""Draws the chart of docs/performance.md. Usage: peers_chart.py RESULTS.csv FIGURE.png"""

from __future__ import annotations

import csv
import sys

from matplotlib.figure import Figure

STEPS = 307_200


def main() -> None:
    with open(sys.argv[1], newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: -float(row["seconds"]))
    rates = [STEPS / float(row["seconds"]) / 1000 for row in rows]
    colours = ["#0072B2" if row["program"].startswith("rlkit") else "#999999" for row in rows]

    figure = Figure(figsize=(7.2, 2.6), dpi=125, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row["program"] for row in rows], rates, color=colours, height=0.65)
    axes.bar_label(bars, [f"{float(row['seconds']):.2f} s" for row in rows], padding=4)
    axes.set_title(f"The same PPO on Pendulum: {STEPS:,} steps, whole process", loc="left")
    axes.set_xlabel(f"thousand steps per second\n{rows[0]['cpu']}")
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    figure.savefig(sys.argv[2])


if __name__ == "__main__":
    main()
