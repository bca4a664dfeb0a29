"""Compile the solver for every kind of fit, so that no later one waits: ``python -m penreg.compile``.

Run it when building a container. The code goes to the folder that it prints, which NUMBA_CACHE_DIR sets.

The first fit compiles the solver, and says so in the progress bar or to the `penreg` logger. Unless
`n_jobs=1`, other processes compile part of it meanwhile. Another kind of matrix, family or penalty may
compile a little more, once.

The code is cached in the user's cache folder (`~/.cache/penreg` on Linux), or under `NUMBA_CACHE_DIR` if that
is set. Entries are specific to the processor and to the versions of Python, Numba and NumPy. A damaged one is
compiled again, and one that has not been used for 30 days is deleted. With no writable folder, each process
compiles what is missing.

If a container will run on another model of processor, also set `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` to
what all the machines support, both when building and when running.
"""

from __future__ import annotations

import argparse
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import joblib
import numpy as np
import pandas as pd
import scipy.sparse as sp
from tqdm import tqdm

from penreg.api import heaviside, lasso, mcp
from penreg.compiled import cache
from penreg.compiled.structs import routine
from penreg.families import FineGray, NegativeBinomial
from penreg.model import Model
from penreg.penalties import MCP, Lasso
from penreg.solver.proximal_newton import reweight, solve_guarded

DTYPES = "float64", "float32", "int64", "int32", "int16", "int8", "uint8", "bool"
MOST_PROCESSES = 4  # beyond these, they mostly compile the same functions


def _table(n: int = 200) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    y = table.a + rng.normal(size=n)
    responses = {"y": y, "yes": y > 0, "amount": np.exp(y / 2), "n": np.round(np.exp(y / 2))}
    classes = {"grade": np.digitize(y, [-1, 1]), "status": rng.integers(0, 3, n)}
    return table.assign(**responses, **classes, g=np.arange(n) % 20, h=np.arange(n) % 7)


def _from_formula(make: Callable[..., Any], formula: str, scoring: str = "deviance", **options: Any) -> None:
    make(formula, _table(), **options).fit(cv=2, n_lambdas=10, scoring=scoring, n_jobs=1, progress=False)


def _from_matrix(
    form: Callable[[np.ndarray], Any], shape: tuple[int, int], family: str, **options: Any
) -> None:
    rng = np.random.default_rng(0)
    exog = rng.integers(0, 3, shape) * (rng.random(shape) < 0.5)
    y = exog[:, 0] + rng.normal(size=len(exog)) > 0.5
    options.setdefault("penalty", MCP())
    model = Model(y * 1.0, form(exog), family=family, **options)
    model.fit(cv=2, n_lambdas=10, lambda_min_ratio=0.5, n_jobs=1, progress=False)


def _small_fits() -> Iterator[Callable[[], Any]]:
    """One or two for each family, shape of penalty and form of matrix."""
    by_rows: list[tuple[str, Any]] = [
        ("y", "gaussian"),
        ("yes", "binomial"),
        ("y", "huber"),
        ("y", "quantile"),
    ]
    by_rows += [("n", each) for each in ("poisson", "tweedie", "negative_binomial", NegativeBinomial(1.0))]
    by_rows += [("amount", "gamma")]
    for response, family in by_rows:
        yield partial(_from_formula, mcp, f"{response} ~ a + b + c", family=family)
        if family not in ("huber", "quantile", "negative_binomial"):
            yield partial(_from_formula, lasso, f"{response} ~ a + b + absorb(g, h)", family=family)
    yield from (partial(_compile, each) for each in (reweight, solve_guarded))  # only hard fits call these
    for formula, family in ("yes ~ a + strata(g)", "binomial"), ("y ~ a + (1 | g) + (1 | h)", "gaussian"):
        yield partial(_from_formula, lasso, formula, family=family)
    for family in "poisson", "negative_binomial":
        yield partial(_from_formula, lasso, "n ~ a + (1 | g)", family=family)
    for family in "multinomial", "ordinal":
        yield partial(_from_formula, mcp, "grade ~ a + b + c", family=family)
    yield partial(_from_formula, mcp, "Surv(amount, status > 0) ~ a + b", "concordance", family="cox")
    yield partial(_from_formula, mcp, "Surv(amount, status) ~ a + b", family=FineGray(cause=1))
    yield partial(_from_formula, heaviside, "y ~ a + b + c")
    yield partial(_from_formula, lasso, "y ~ a + C(g) + s(b)", groups="terms")
    for penalty in Lasso(), MCP():  # which are swept as columns, and on a rounded Hessian
        sets = {"groups": np.arange(600) // 60, "within": 0.1, "penalty": penalty}
        yield partial(_from_matrix, np.asarray, (100, 600), "binomial", **sets)
    for family in "gaussian", "binomial":
        for form in np.asarray, sp.csc_array:
            yield partial(_from_matrix, form, (300, 8000), family)
        yield partial(_from_matrix, sp.csc_array, (100, 10), family)
    for dtype in DTYPES:
        for order in "C", "F":
            yield partial(_from_matrix, partial(np.asarray, dtype=dtype, order=order), (100, 10), "gaussian")


def _compile(function: Callable[..., Any]) -> None:
    routine(function)


def _quietly(fit: Callable[[], Any]) -> None:
    with warnings.catch_warnings(action="ignore"):
        fit()


def main() -> None:
    argparse.ArgumentParser("python -m penreg.compile", description=__doc__).parse_args()
    folder = cache.folder()
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise SystemExit(f"{folder} cannot be written to. Set NUMBA_CACHE_DIR to a folder that can.")
    fits, processes = list(_small_fits()), min(joblib.cpu_count(), MOST_PROCESSES)
    done = joblib.Parallel(processes, return_as="generator")(map(joblib.delayed(_quietly), fits))
    list(tqdm(done, "Compiling", len(fits), unit="kind", disable=None))
    print(f"penreg's compiled code is in {folder}")


if __name__ == "__main__":
    main()
