"""Draws the figures of the README and the manual, other than the benchmark's chart."""

from pathlib import Path

import matplotlib.pyplot as plt

import penreg
from penreg.penalties import MCP, SCAD, Heaviside, Lasso, Ridge

IMAGES = Path(__file__).with_name("images")

res = penreg.mcp("sepal_length ~ .", data=penreg.datasets.load("iris"), r=2).fit()
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.6), width_ratios=[4, 3], layout="constrained")
res.plot_path(ax=left)
res.plot_cv(ax=right)
figure.savefig(IMAGES / "quick_start.png", dpi=110)

figure, ax = plt.subplots(figsize=(7.5, 3.8), layout="constrained")
penreg.plot_penalty(Lasso(), SCAD(), MCP(), Ridge(), Heaviside(), ax=ax)
ax.set(xlim=(-4.5, 4.5), ylim=(-0.1, 4.5))
ax.get_legend().set_loc("upper center")
figure.savefig(IMAGES / "penalties.png", dpi=110)
