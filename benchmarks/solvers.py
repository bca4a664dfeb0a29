"""Times one Python solver for compare.py or default_calls.py, in the solver's own interpreter.

    python solvers.py NAME

Each line of input is the folder of a task. The replies are "@ready" once the data is loaded and any compiling
is done, and then "@done"; or "@failed" and the reason. glmnet.R does the same for R.

An adapter returns the call to time, and a function from its result to intercepts and coefficients.
"""

import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from kkt import MCP_R, covariance_roots

REPEAT_FOR, MOST_REPEATS = 1.0, 10


def whitened(task):
    """Return X for a solver that does not standardize, and a map of its answer to the data's units."""
    means, roots = covariance_roots(task.X, task.group_size, task.within)
    inverse = (
        sp.block_diag(list(np.linalg.inv(roots))) if task.group_size > 1 else sp.diags(1 / roots.ravel())
    )
    if sp.issparse(task.X):
        means, Z = np.zeros_like(means), sp.csc_matrix(task.X @ inverse.T)
    else:
        Z = np.asfortranarray((task.X - means) @ inverse.T)

    def restore(intercepts, coefs):
        coefs = (coefs.reshape(-1, len(means)) @ inverse).reshape(coefs.shape)
        return intercepts - coefs @ means, coefs

    return Z, restore


def penreg(task):
    import penreg

    kinds = penreg.penalties
    penalty = {"lasso": kinds.Lasso(), "mcp": kinds.MCP(MCP_R), "ridge": kinds.Ridge()}[task.penalty]
    y = task.y.argmax(axis=1) if task.family == "multinomial" else task.y
    groups = np.arange(task.X.shape[1]) // task.group_size if task.group_size > 1 else None

    def solve():
        model = penreg.Model(
            y, task.X, penalty=penalty, family=task.family, groups=groups, within=task.within
        )
        if task.own_grid:
            return model.fit(progress=False)
        return model.fit(lambdas=task.lambdas, cv=task.folds, progress=False)

    def read(result):
        path = (result.coef_path.loc[[result.lambda_]] if task.own_grid else result.coef_path).to_numpy()
        if task.family == "cox":
            return 0, path
        path = path.reshape(len(path), -1, task.X.shape[1] + 1)
        return path[..., 0], path[..., 1:]

    solve()
    return solve, read


def adelie(task, **tolerances):
    import adelie

    Z, restore = whitened(task)
    classes = task.y.shape[1] if task.family == "multinomial" else 1
    starts = np.arange(0, Z.shape[1], task.group_size)

    def solve():
        if task.family == "cox":
            times, events = np.ascontiguousarray(task.y.T)
            glm = adelie.glm.cox(np.zeros(len(times)), times, events)
        else:
            glm = getattr(adelie.glm, task.family)(np.ascontiguousarray(task.y))
        if task.own_grid:
            return adelie.cv_grpnet(Z, glm, n_folds=10, seed=0, progress_bar=False).fit(
                Z, glm, progress_bar=False
            )
        return adelie.grpnet(
            adelie.matrix.sparse(Z) if sp.issparse(Z) else Z,
            glm,
            groups=starts,
            penalty=np.full(len(starts), np.sqrt(task.group_size)),
            alpha=float(task.penalty != "ridge"),
            lmda_path=task.lambdas / classes,  # its multinomial loss is a mean over the classes
            intercept=task.family != "cox",
            early_exit=False,
            progress_bar=False,
            **tolerances,
        )

    def read(state):
        coefs = state.betas.toarray().reshape(-1, Z.shape[1], classes).transpose(0, 2, 1)
        wanted = slice(-1 if task.own_grid else 0, None)
        return restore(np.reshape(state.intercepts, (-1, classes))[wanted], coefs[wanted])

    return solve, read


def adelie_tight(task):
    """With the tolerances that bring its residual down to about penreg's."""
    return adelie(task, tol=1e-15, newton_tol=1e-14)


def pycasso(task):
    import pycasso

    X, rows = np.ascontiguousarray(task.X), len(task.y)
    options = {
        "lambdas": task.lambdas * np.sqrt(1 - 1 / rows),  # its standard deviation divides by n - 1
        "penalty": {"lasso": "l1", "mcp": "mcp"}[task.penalty],
    }

    def solve():
        solver = pycasso.Solver(X, task.y, family=task.family, gamma=MCP_R, fast_mode=True, **options)
        solver.train()
        if task.folds is not None:
            solver.cross_validate(foldid=task.folds)
        return solver.coef()

    return solve, lambda answer: (answer["intercept"], answer["beta"])


def skglm(task):
    if task.within:
        return skglm_sparse_groups(task)
    from skglm.datafits import Quadratic
    from skglm.penalties import L1, MCPenalty
    from skglm.solvers import AndersonCD
    from skglm.utils.jit_compilation import compiled_clone

    Z, restore = whitened(task)
    parts = [
        compiled_clone(Quadratic()),
        compiled_clone(L1(1.0) if task.penalty == "lasso" else MCPenalty(1.0, MCP_R)),
    ]

    def solve(lambdas=task.lambdas):
        return AndersonCD(fit_intercept=True).path(Z, task.y, *parts, alphas=lambdas)[1].T

    solve(task.lambdas[:5])
    return solve, lambda path: restore(path[:, -1], path[:, :-1])


def skglm_sparse_groups(task):
    """Its solver has no path. The groups' Lipschitz constants are found once, and not at every lambda."""
    from numba import float64
    from skglm.datafits import QuadraticGroup
    from skglm.penalties import WeightedL1GroupL2
    from skglm.solvers import GroupBCD
    from skglm.utils.data import grp_converter
    from skglm.utils.jit_compilation import compiled_clone

    class Known(QuadraticGroup):
        def get_spec(self):
            return (*QuadraticGroup.get_spec(self), ("lipschitz", float64[:]))

        def get_lipschitz(self, X, y):
            return self.lipschitz

    Z, restore = whitened(task)
    (n, p), size, y = Z.shape, task.group_size, task.y - task.y.mean()
    members, starts = grp_converter(size, p)
    weights = np.full(p // size, (1 - task.within) * np.sqrt(size)), np.full(p, task.within)
    loss = compiled_clone(Known(starts, members))
    penalty = compiled_clone(WeightedL1GroupL2(1.0, *weights, starts, members))

    def solve(lambdas=task.lambdas):
        groups, path = Z.T.reshape(-1, size, n), [np.zeros(p)]
        loss.lipschitz = np.linalg.eigvalsh(groups @ groups.transpose(0, 2, 1) / n)[:, -1].copy()
        solver = GroupBCD(ws_strategy="fixpoint")
        for penalty.alpha in lambdas:
            path.append(solver._solve(Z, y, loss, penalty, path[-1].copy(), Z @ path[-1])[0])
        return np.array(path[1:])

    solve(task.lambdas[:5])
    return solve, lambda coefs: restore(task.y.mean(), coefs)


def skein(task):
    import skein_glm

    Z, restore = whitened(task)
    family = {"gaussian": "", "binomial": "Logistic", "poisson": "Poisson"}[task.family]
    if task.penalty == "mcp":
        model = getattr(skein_glm, f"{family}MCPPathRegressor")(gamma=MCP_R)
    else:
        model = getattr(skein_glm, f"{family}ElasticNetPathRegressor")(alpha=1.0)
    model.set_params(lambdas=task.lambdas, tol=1e-4)
    return lambda: model.fit(Z, task.y), lambda fitted: restore(fitted.intercepts_, fitted.coefs_)


def sklearn(task):
    from sklearn.linear_model import LassoCV, lasso_path
    from sklearn.model_selection import PredefinedSplit

    Z, restore = whitened(task)

    def solve():
        if task.own_grid:
            return LassoCV(cv=10, n_jobs=-1).fit(Z, task.y).coef_[None]
        if task.folds is not None:
            LassoCV(alphas=task.lambdas, cv=PredefinedSplit(task.folds), n_jobs=-1).fit(Z, task.y)
        return lasso_path(Z, task.y - task.y.mean(), alphas=task.lambdas)[1].T

    return solve, lambda coefs: restore(task.y.mean(), coefs)


def statsmodels(task):
    from statsmodels.api import OLS

    Z, restore = whitened(task)

    def solve():
        model, path = OLS(task.y - task.y.mean(), Z), [np.zeros(Z.shape[1])]
        for lambda_ in task.lambdas:
            path.append(model.fit_regularized(alpha=lambda_, start_params=path[-1].copy()).params)
        return np.array(path[1:])

    return solve, lambda coefs: restore(task.y.mean(), coefs)


def read_task(folder):
    family, penalty, *counts = (folder / "task").read_text().split()
    rows, columns, group_size, folds = map(int, counts)
    X, y = np.fromfile(folder / "values"), np.fromfile(folder / "y")
    if (folder / "starts").exists():
        indices = [np.fromfile(folder / name).astype(np.int32) for name in ("rows", "starts")]
        X = sp.csc_array((X, *indices), shape=(rows, columns))
    else:
        X = X.reshape(columns, rows).T
    return SimpleNamespace(
        X=X,
        y=y if len(y) == rows else y.reshape(-1, rows).T,
        family=family,
        penalty=penalty,
        group_size=group_size,
        within=np.fromfile(folder / "within").item(),
        lambdas=np.fromfile(folder / "lambdas"),
        folds=np.arange(rows) % folds if folds > 0 else None,
        own_grid=folds < 0,
    )


def answer(adapter, folder):
    solve, read = adapter(read_task(folder))
    print("\n@ready", flush=True)
    times = []
    while sum(times) < REPEAT_FOR and len(times) < MOST_REPEATS:
        start = time.perf_counter()
        result = solve()
        times.append(time.perf_counter() - start)
    intercepts, coefs = read(result)
    path = np.empty((*coefs.shape[:-1], 1 + coefs.shape[-1]))
    path[..., 0], path[..., 1:] = intercepts, coefs
    np.append(min(times), path).tofile(folder / "answer")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        try:
            answer(globals()[sys.argv[1]], Path(line.strip()))
            print("\n@done", flush=True)
        except Exception as error:  # one solver's failure is a cell of the table
            print(f"\n@failed {error!r}", flush=True)
