"""Times `effects` and `stability` in default fits, on 1,000 rows of 500 columns with ten real effects.

    python benchmarks/effects.py

Times are CPU seconds on one thread, the best of two.
"""

import time
import warnings
from functools import partial

import numpy as np
from effect_coverage import autoregressive, response

import penreg


def seconds(function):
    def once():
        start = time.process_time()
        function()
        return time.process_time() - start

    first = once()
    return first if first > 10 else min(first, once())


def row(family, rho):
    rng = np.random.default_rng(0)
    x = autoregressive(rng, 1000, 500, rho)
    y = response(rng, x[:, ::50] @ np.resize([0.3, -0.3], 10), family)
    model = penreg.Model(y, x, penalty=penreg.penalties.Lasso(), family=family)
    res = model.fit(n_lambdas=3, lambda_min_ratio=0.5, cv=2, n_jobs=1)
    fit = seconds(partial(model.fit, n_jobs=1, progress=False))
    jobs = partial(res.effects, "x1"), res.effects, res.stability
    return [
        family,
        str(rho),
        f"{fit:.2f}",
        *(f"{seconds(partial(job, progress=False)) / fit:.2f}" for job in jobs),
    ]


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The path ends early")
    print(
        "| Family | Correlation | Default fit, s | One effect | All 500 | stability() |\n" + "|---" * 6 + "|"
    )
    for family, rho in [("gaussian", 0.0), ("gaussian", 0.8), ("poisson", 0.5)]:
        print("|", " | ".join(row(family, rho)), "|", flush=True)
