"""Which of an iris's other features predict the length of its sepals, and how well?

One call fits the whole MCP path and cross-validates it.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import penreg

FIGURES = Path("figures")

iris = penreg.datasets.load("iris")
res = penreg.mcp("sepal_length ~ .", data=iris, r=2).fit()
print(res.summary())

flowers = pd.DataFrame(
    {
        "sepal_width": [3.4, 2.9],
        "petal_length": [1.5, 5.6],
        "petal_width": [0.2, 2.0],
        "species": ["setosa", "virginica"],
    }
)
simpler = res.at("1se")
print(f"\nThe simplest model within one standard error of the best uses {', '.join(simpler.selected)}:")
print(flowers.assign(predicted=simpler.predict(flowers).round(2)))

FIGURES.mkdir(exist_ok=True)
for name, plot in {"path": res.plot_path, "cv": res.plot_cv}.items():
    figure, ax = plt.subplots(figsize=(8, 5), layout="constrained")
    plot(ax=ax)
    figure.savefig(FIGURES / f"quick_start_{name}.png", dpi=150)
print(f"\nThe plots are in {FIGURES.resolve()}")
