"""A whole lasso path with random intercepts, beside one unpenalized fit by R's lme4.

It needs Rscript, or the one that RSCRIPT names, with lme4.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from absorb import COLUMNS, panel

import penreg

TERMS = " + ".join(f"x{j}" for j in range(COLUMNS))
JOBS = (
    (100_000, "gaussian", "(1 | firm)"),
    (20_000, "gaussian", "(1 | firm) + (1 | year)"),
    (2_000, "poisson", "(1 | firm)"),
    (2_000, "binomial", "(1 | firm)"),
)


def by_lme4(formula, data, family):
    """The seconds that the fit took, and its fixed effects."""
    call = f"lmer({formula}, d, REML = FALSE)" if family == "gaussian" else f"glmer({formula}, d, {family})"
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(file := Path(folder, "data.csv"), index=False)
        script = (
            f"library(lme4); d <- read.csv(commandArgs(TRUE)); took <- system.time(fit <- {call}); "
            "cat(took[[3]], format(fixef(fit), digits = 12))"
        )
        command = [os.environ.get("RSCRIPT", "Rscript"), "-e", script, file]
        seconds, *params = map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
    return seconds, params


if __name__ == "__main__":
    for n, family, random in JOBS:
        data, formula = panel(n, family).astype({"y": float}), f"y ~ {TERMS} + {random}"
        unpenalized = penreg.lasso(formula, data, family=family).fit(lambda_=0)  # it also compiles
        start = time.perf_counter()
        penreg.lasso(formula, data, family=family).fit(cv=None)
        seconds, (theirs, params) = time.perf_counter() - start, by_lme4(formula, data, family)
        print(
            f"{family}, {n:,} rows, {random}: a path in {seconds:.2f} s; one lme4 fit in {theirs:.2f} s. "
            f"At lambda 0 the coefficients differ by {np.abs(unpenalized.params - params).max():.0e}"
        )
