"""Simulations with a known truth, for tuning, validation and prediction intervals.

    python benchmarks/simulations.py [STUDY ...] [--repeats 4] [--seed 0]

Each line is a mean over the repeats, with its standard error and the number of repeats that gave a figure.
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


def held_by(res, new, **options):
    limits = res.predict_interval(new, **options)
    return new["y"].between(limits["lower"], limits["upper"])


def related_rows(rng, size):
    """Named tables, each with its options. Half the variance of each column and of the noise is shared."""
    rows = np.arange(size)
    designs = {
        "clusters of 8": (columns(rng, size, 11, 0)[rows // 8], "cluster", rows // 8),
        "one series": (columns(rng, 11, size, 0.7).T, "time", rows),
        "shocks by period": (columns(rng, size, 11, 0)[rows // 10], "time", rows // 10),
    }
    for name, (shared, option, labels) in designs.items():
        x = (shared + rng.normal(size=shared.shape)) / 2**0.5
        y = x[:, 0] + 0.5 * x[:, 1:4].sum(axis=1)
        yield name, pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=y, g=labels), {option: "g"}


def related(rng, n=240):
    """How often 90% prediction intervals hold a response in a new cluster, period or level."""
    for name, table, options in related_rows(rng, n + FRESH):
        yield name, held_by(penreg.lasso("y ~ .", table[:n], **options).fit(n_lambdas=10), table[n:]).mean()
    level = np.append(np.arange(n) % 30, 30 + np.arange(FRESH))
    x, effects = rng.normal(size=(2, n + FRESH))
    eta = 0.3 * x + effects[level]
    for family, y in {"gaussian": rng.normal(eta, 0.5), "poisson": rng.poisson(np.exp(1 + eta))}.items():
        table = pd.DataFrame({"x": x, "g": level, "y": y})
        for term in ("absorb(g)", "C(g)"):
            res = penreg.lasso(f"y ~ x + {term}", table[:n], family=family).fit(cv=5, n_lambdas=6)
            yield f"new level of {term}, {family}", held_by(res, table[n:], unseen="average").mean()


def limits(rng):
    """How often the 95% limits of each score hold the score on fresh rows, where limits are given."""
    designs = [  # family, rows, columns, effects, intercept
        ("binomial", 120, 100, 0, 0),
        ("binomial", 120, 100, 0.7, 0),
        ("binomial", 400, 20, 0.7, -2),
        ("gaussian", 100, 100, 0, 0),
        ("gaussian", 100, 100, 0.4, 0),
        ("poisson", 300, 20, 0.3, 0),
        ("cox", 150, 20, 0.4, 0),
    ]
    cases = []
    for family, n, p, size, intercept in designs:
        x = columns(rng, n + 3 * FRESH, p, 0.3)
        eta = intercept + size * x[:, :20:5].sum(axis=1)
        event, censoring = rng.exponential(np.exp(-eta)), rng.exponential(3, len(x))
        y = {
            "binomial": rng.logistic(eta) > 0,
            "gaussian": rng.normal(eta),
            "poisson": rng.poisson(np.exp(eta)),
        }
        table = pd.DataFrame(x).add_prefix("x").assign(y=y.get(family, event <= censoring))
        table = table.assign(time=np.minimum(event, censoring)) if family == "cox" else table
        cases.append((f"{family} {n} x {p}, effects {size}", table, n, {"family": family}))
    cases += [(name, table, 240, options) for name, table, options in related_rows(rng, 4 * FRESH)]
    for name, table, n, options in cases:
        formula, times = ("Surv(time, y) ~ .", 0.5) if "time" in table else ("y ~ .", None)
        res = penreg.lasso(formula, table[:n], **options).fit(cv=3, n_lambdas=8, lambda_min_ratio=0.1)
        truth = res.score(table[2 * n :], times=times)
        for kind, data in {"nested": None, "held-out": table[n : 2 * n]}.items():
            found = res.validate(data=data, times=times).scores
            held = truth.between(found["lower"], found["upper"]).where(found["lower"].notna() & truth.notna())
            yield from ((f"{name}, {kind}: {score}", each) for score, each in held.items())


def calibration(rng, n=500):
    """How often the 95% limits of a calibration group, and of the smooth curve, hold the true mean."""
    import matplotlib.pyplot as plt

    x, exposure = rng.normal(size=n + 10 * FRESH), rng.uniform(0.1, 2, n + 10 * FRESH)
    event, censoring = rng.exponential(np.exp(-x)), rng.exponential(1, len(x))
    table = pd.DataFrame({"x": x, "exposure": exposure, "time": np.minimum(event, censoring)})
    designs = {
        "gaussian": ("y ~ x", rng.normal(x, np.exp(x / 3))),
        "binomial": ("y ~ x", rng.logistic(x - 2) > 0),
        "poisson": ("y ~ x + offset(log(exposure))", rng.poisson(exposure * rng.gamma(2, np.exp(x / 2) / 2))),
        "cox": ("Surv(time, y) ~ x", event <= censoring),
    }
    for family, (formula, y) in designs.items():  # fitted to so many rows that the predictions are the truth
        res = penreg.lasso(formula, table.assign(y=y)[n:], family=family).fit(0)
        found = res.validate(data=table.assign(y=y)[:n], times=0.5 if family == "cox" else None)
        groups, ax = found.calibration(), found.plot_calibration()
        band, points = ax.collections[1].get_paths()[0], ax.lines[1].get_xdata()[1:-1]
        yield f"{family}: groups", groups["expected"].between(groups["lower"], groups["upper"]).mean()
        yield f"{family}: band", band.contains_points(np.column_stack([points, points])).mean()
        plt.close(ax.figure)


STUDIES = {
    study.__name__: study for study in (recovery, optimism, subjects, coverage, related, limits, calibration)
}


def run(study, repeats, seed):
    rng = np.random.default_rng(seed)
    return (
        pd.DataFrame([dict(study(rng)) for _ in range(repeats)], dtype=float).agg(["mean", "sem", "count"]).T
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.studies:
        table = run(STUDIES[name], options.repeats, options.seed).round(3)
        print(f"\n{STUDIES[name].__doc__}\n{table.to_string()}", flush=True)


if __name__ == "__main__":
    main()
