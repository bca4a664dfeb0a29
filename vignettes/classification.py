"""How few of 30 measurements of a tumour's cells does it take to tell malignant from benign?

A quarter of the tumours are set aside before anything is chosen, so their errors are a fair test.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import penreg

FIGURES = Path("figures")

tumours = penreg.datasets.load("breast_cancer")
test = tumours.sample(frac=0.25, random_state=0)
training = tumours.drop(test.index)

# The second label, "malignant", is the one modelled. The classes nearly separate at small lambdas.
res = penreg.lasso("diagnosis ~ .", data=training, family="binomial").fit(lambda_min_ratio=0.002)
print(res.summary())

views = {"best CV deviance": res, "one-SE rule": res.at("1se"), "BIC": res.at("bic")}
for name, view in views.items():
    errors = (view.predict(test, which="class") != test["diagnosis"]).sum()
    print(f"{name}: {len(view.selected)} measurements, {errors} errors in {len(test)} new tumours")

simpler = views["one-SE rule"]
print("\nBy the one-SE rule:")
print(pd.crosstab(test["diagnosis"], simpler.predict(test, which="class").rename("predicted")))

FIGURES.mkdir(exist_ok=True)
figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
res.plot_cv(ax=left)
for label, chances in simpler.predict(test).groupby(test["diagnosis"]):
    right.hist(chances, bins=20, range=(0, 1), alpha=0.7, label=label)
right.set(xlabel="Predicted probability of malignancy, by the one-SE rule", ylabel="New tumours")
right.legend(title="Diagnosis")
figure.savefig(FIGURES / "classification.png", dpi=150)
