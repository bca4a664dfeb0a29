"""What predicts death from melanoma after surgery, and how far can the selection be trusted?

A Cox model with the MCP chooses the predictors. The marginal false discovery rate says how many of
them noise alone would have supplied, and `effects` gives intervals for those left out too.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import penreg

FIGURES = Path("figures")

patients = penreg.datasets.load("melanoma")
formula = "Surv(time, died) ~ sex + age + year + np.log2(thickness) + ulcer"
res = penreg.mcp(formula, data=patients, family="cox").fit()
print(res.summary())

print("\nHazard ratios, with 95% intervals:")
print(res.effects()[["ratio", "ratio_lower", "ratio_upper"]].round(2))

cautious = res.at("mfdr")
print(f"\nWith the mFDR held to 10%: {', '.join(cautious.selected)}")

cases = pd.DataFrame(
    {
        "sex": "female",
        "age": 50,
        "year": 1970,
        "thickness": [1, 5, 5],
        "ulcer": ["absent", "absent", "present"],
    },
    index=["1 mm", "5 mm", "5 mm, ulcerated"],
)
print("\nThe chance of surviving melanoma for 2, 5 and 10 years (in days), for a woman of 50:")
print(res.predict_survival(cases, [730, 1826, 3652]).round(2))

FIGURES.mkdir(exist_ok=True)
figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
res.plot_path(ax=left, standardized=True)
res.plot_survival(cases, ax=right).set_xlabel("Days since the operation")
figure.savefig(FIGURES / "survival.png", dpi=150)
