"""Times each package's default cross-validated lasso, and scores the fit that it chooses on fresh rows.

    python benchmarks/default_calls.py [--workloads tall wide] [--limit 30]

Each uses ten folds and its own grid. README.md says how to install the peers.
"""

import argparse
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import workers
from scipy.special import logsumexp, xlogy
from workloads import dense

FRESH_ROWS = 2000
OWN_GRID = -1  # in place of a task's number of folds
SOLVERS = {"penreg": "penreg", "glmnet": "cv.glmnet", "adelie": "adelie", "sklearn": "LassoCV"}
SHAPES = {
    "tall": (60_000, 150, "gaussian"),
    "square": (1500, 1000, "gaussian"),
    "wide": (400, 20_000, "gaussian"),
    "logistic": (10_000, 100, "binomial"),
    "wide logistic": (300, 10_000, "binomial"),
    "poisson": (4000, 300, "poisson"),
    "four classes": (1000, 100, "multinomial"),
}


def deviance(family, y, eta):
    """The mean on some rows. `eta` has a column for each class."""
    if family == "multinomial":
        return 2 * np.mean(logsumexp(eta, axis=1) - (y * eta).sum(axis=1))
    eta = eta[:, 0]
    if family == "binomial":
        return 2 * np.mean(np.logaddexp(0, eta) - y * eta)
    if family == "poisson":
        return 2 * np.mean(xlogy(y, y) - y * eta - y + np.exp(eta))
    return np.mean((y - eta) ** 2)


def race(name, team, limit):
    """Each solver's seconds and deviance on fresh rows, or why it has none."""
    n, p, family = SHAPES[name]
    whole, found = dense(n + FRESH_ROWS, p, family, 1), {}
    problem = replace(whole, X=whole.X[:n], y=whole.y[:n])
    with tempfile.TemporaryDirectory() as place:
        workers.write_problem(problem, folder := Path(place))
        workers.write_task(problem, "lasso", OWN_GRID, np.ones(1), folder)
        for solver, worker in team.items():
            if solver == "sklearn" and family != "gaussian":
                continue
            try:
                seconds, coefs = worker.solve(folder, limit)
            except workers.NoAnswer as error:
                found[solver] = str(error)[:60]
                continue
            coefs = coefs.reshape(-1, p + 1).T
            found[solver] = seconds, deviance(family, whole.y[n:], coefs[0] + whole.X[n:] @ coefs[1:])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--limit", type=float, default=30, help="seconds for one call")
    options, ratios = parser.parse_args(), []
    with ExitStack() as stack:
        commands = {solver: workers.find(solver) for solver in SOLVERS}
        team = {
            name: stack.enter_context(closing(workers.Worker(each)))
            for name, each in commands.items()
            if each
        }
        print(f"| Problem | Speed-up | {' | '.join(SOLVERS[name] for name in team)} |")
        print("|---" + "|--:" * (1 + len(team)) + "|")
        for name in options.workloads:
            found = race(name, team, options.limit)
            times = {solver: each[0] for solver, each in found.items() if isinstance(each, tuple)}
            own = times.pop("penreg")
            ratios.append(min(times.values(), default=options.limit) / own)
            cells = (found.get(solver, "") for solver in team)
            cells = (each if isinstance(each, str) else "{:.2f} s ({:.3f})".format(*each) for each in cells)
            label = "{}, {:,} x {:,}".format(name.capitalize(), *SHAPES[name][:2])
            print(
                f"| {label} | {'' if times else 'over '}{ratios[-1]:.1f}x | {' | '.join(cells)} |", flush=True
            )
    print(f"\nThe geometric mean of the speed-ups is {geometric_mean(ratios):.1f}x.")


if __name__ == "__main__":
    main()
