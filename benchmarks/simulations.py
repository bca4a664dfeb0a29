"""Simulations with a known truth, for tuning, validation and prediction intervals.

    python benchmarks/simulations.py [STUDY ...] [--repeats 4] [--seed 0]

Each line is a mean over the repeats, with its standard error.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import penreg
from penreg.penalties import MCP, Lasso, Ridge

FRESH = 3000  # rows that show the truth


def columns(rng, n, p, rho):
    """Standard normal columns with correlation rho^|i - j|."""
    x = rng.normal(size=(n, p))
    for j in range(1, p):
        x[:, j] = rho * x[:, j - 1] + np.sqrt(1 - rho**2) * x[:, j]
    return x


def recovery(rng):
    """The real and the false columns selected, of 10 and 390."""
    for rho in (0.3, 0.9):
        x, real = columns(rng, 200, 400, rho), np.arange(20, 400, 40)
        y = x[:, real].sum(axis=1) + rng.normal(size=200)
        methods = {
            "lasso": (Lasso(), {}),
            "relaxed lasso": (Lasso(), {"relax": True}),
            "adaptive lasso": (Lasso(), {"adaptive": True}),
            "MCP": (MCP(), {}),
            "tuned MCP with swaps": ([MCP(1.1), MCP(1.5), MCP(3)], {"swaps": True}),
        }
        for name, (penalty, arguments) in methods.items():
            selected = (
                penreg.Model(y, x, penalty=penalty).fit(n_lambdas=50, cv=5, **arguments).params.iloc[1:] != 0
            )
            yield f"rho {rho}, {name}: real", selected.iloc[real].sum()
            yield f"rho {rho}, {name}: false", selected.sum() - selected.iloc[real].sum()


def optimism(rng, n=120):
    """Three estimates of the AUC or the concordance, less its value on fresh rows."""
    for family, score in [("binomial", "auc"), ("cox", "concordance")]:
        for size in (0, 0.7):
            x = columns(rng, n + FRESH, 100, 0.3)
            eta = size * x[:, :20:5].sum(axis=1)
            times = np.column_stack([rng.exponential(np.exp(-eta)), rng.random(len(x)) < 0.7])
            y = times if family == "cox" else rng.logistic(eta) > 0
            model = penreg.Model(y[:n], x[:n], penalty=Lasso(), family=family)
            res = model.fit(cv=5, scoring=score, n_lambdas=15, lambda_min_ratio=0.2)
            truth, found = res.score(x[n:], y[n:])[score], res.validate().scores.loc[score]
            label = f"{score}, effects of {size}"
            yield f"{label}: apparent", found["apparent"] - truth
            yield f"{label}: best CV score", res.candidates["score"].item() - truth
            yield f"{label}: validated", found["estimate"] - truth
            yield f"{label}: share within 2 SE", abs(found["estimate"] - truth) <= 2 * found["se"]


def subjects(rng):
    """The validated AUC with no signal, where each of 50 subjects has four like rows."""
    subject = np.repeat(np.arange(50), 4)
    x, y = rng.normal(size=(50, 30))[subject] + 0.3 * rng.normal(size=(200, 30)), subject % 2
    model = penreg.Model(y, x, penalty=Ridge(), family="binomial")
    for name, groups in {"without cv_groups": None, "with cv_groups": subject}.items():
        yield name, model.fit(cv=3, cv_groups=groups, n_lambdas=8).validate(5).scores.loc["auc", "estimate"]


def coverage(rng, n=200):
    """How often 90% prediction intervals hold a new response."""
    x = columns(rng, n + FRESH, 50, 0.5)
    eta, new = 0.5 * x[:, :20:5].sum(axis=1), x[n:]
    responses = {
        "skewed noise": ("gaussian", eta + rng.exponential(size=len(x))),
        "heavy tails": ("gaussian", eta + rng.standard_t(2, len(x))),
        "overdispersed counts": ("poisson", rng.poisson(rng.gamma(2, np.exp(1 + eta / 2)))),
        "amounts": ("gamma", rng.gamma(2, np.exp(eta))),
        "uneven noise": ("gaussian", rng.normal(eta, np.exp(x[:, 1] / 2))),
    }
    for name, (family, y) in responses.items():
        res = penreg.Model(y[:n], x[:n], penalty=Lasso(), family=family).fit(
            n_lambdas=20, lambda_min_ratio=0.03
        )
        limits = res.predict_interval(new)
        held = (limits["lower"] <= y[n:]) & (y[n:] <= limits["upper"])
        yield name, held.mean()
    yield "uneven noise, in its noisiest tenth", held[new[:, 1] > 1.28].mean()


STUDIES = {study.__name__: study for study in (recovery, optimism, subjects, coverage)}


def run(study, repeats, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame([dict(study(rng)) for _ in range(repeats)], dtype=float).agg(["mean", "sem"]).T


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.studies:
        print(
            f"\n{STUDIES[name].__doc__}\n{run(STUDIES[name], options.repeats, options.seed).round(3)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
