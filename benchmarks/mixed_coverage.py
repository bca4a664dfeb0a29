"""How often the 95% intervals of `effects` hold the truth, with random intercepts and with matched sets.

`within` varies from row to row, `by_subject` only between subjects, and `by_item` only between items.
Give the number of draws, if not 200.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import penreg

DESIGNS = (  # family, subjects, rows for each, terms
    ("gaussian", 15, 10, "by_subject + (1 | subject)"),
    ("gaussian", 40, 10, "by_subject + by_item + (1 | subject) + (1 | item)"),
    ("binomial", 100, 6, "by_subject + (1 | subject)"),
    ("poisson", 40, 6, "by_subject + (1 | subject)"),
    ("binomial", 150, 3, "strata(subject)"),
)


def draw(rng, family, subjects, rows, terms):
    subject, item = rng.integers(subjects, size=subjects * rows), rng.integers(10, size=subjects * rows)
    data = pd.DataFrame({"subject": subject, "item": item, "within": rng.normal(size=len(item))})
    data = data.assign(by_subject=rng.normal(size=subjects)[subject], by_item=rng.normal(size=10)[item])
    eta = (data.within + data.by_subject) / 2 + rng.normal(size=subjects)[subject]
    eta += ("item" in terms) * (data.by_item / 2 + rng.normal(size=10)[item])
    if family == "poisson":
        return data.assign(y=rng.poisson(np.exp(eta)))
    return data.assign(y=rng.normal(eta) if family == "gaussian" else rng.logistic(eta) > 0)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "There are only")
    for design in DESIGNS:
        rng, (family, subjects, rows, terms), tables = np.random.default_rng(0), design, []
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 200):
            model = penreg.lasso(f"y ~ within + {terms}", draw(rng, *design), family=family)
            tables.append(model.fit(lambda_=1e3).effects())
        found = pd.concat(tables).eval("covers = lower < 0.5 < upper").groupby(level=0, sort=False)
        print(f"{family}, {subjects} subjects of about {rows} rows, {terms}; the truth is 0.5")
        print(found.agg({"covers": "mean", "estimate": ["mean", "std"], "se": "mean"}).round(3), flush=True)
