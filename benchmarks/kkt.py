"""The optimality conditions of a path, in plain NumPy. No solver's code is used here."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import brentq
from scipy.special import expit, softmax

MCP_R = 3.0
MEANS = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}


def covariance_roots(X, group_size=1, within=0):
    """Return the columns' means, and a lower triangular root of each group's covariance.

    The columns of a sparse group are only standardized.
    """
    means = np.asarray(X.mean(axis=0)).ravel()
    if sp.issparse(X):
        squares = np.asarray(X.power(2).mean(axis=0)).ravel()
        return means, np.sqrt(squares - means**2)[:, None, None]
    if within:
        return means, X.std(axis=0).reshape(-1, group_size, 1) * np.eye(group_size)
    groups = (X - means).T.reshape(-1, group_size, len(X))
    return means, np.linalg.cholesky(groups @ groups.transpose(0, 2, 1) / len(X))


def residuals(problem, eta):
    """Return minus the derivative of each row's loss. `eta` is rows by outputs."""
    if problem.family == "multinomial":
        return problem.y - softmax(eta, axis=1)
    if problem.family != "cox":
        return problem.y[:, None] - MEANS[problem.family](eta)
    order = np.argsort(problem.y[:, 0])
    event, risk = problem.y[order, 1], np.exp(eta[order, 0] - eta.max())
    hazard = np.cumsum(event / np.cumsum(risk[::-1])[::-1])
    return (event - risk * hazard)[np.argsort(order), None]


class Conditions:
    """Everything is measured on orthonormalized groups; for one column, that is standardizing."""

    def __init__(self, problem):
        self.problem = problem
        self.means, self.roots = covariance_roots(problem.X, problem.group_size, problem.within)
        self.inverse_roots = np.linalg.inv(self.roots)
        if problem.family == "cox":
            null = residuals(problem, np.zeros((len(problem.y), 1)))
        else:
            null = (problem.y - problem.y.mean(axis=0)).reshape(len(problem.y), -1)
        self.outputs = null.shape[1]
        self.null_gradient = gradient = self.by_group(self.inverse_roots, self.gradients(null))
        self.largest_gradient = np.linalg.norm(gradient, axis=1).max()

    def lambdas(self, penalty):
        top = 100 if penalty == "ridge" else self.largest_gradient / np.sqrt(self.problem.group_size)
        if within := self.problem.within:
            zeros, root = 0 * self.null_gradient, np.sqrt(self.problem.group_size)
            top = brentq(
                lambda t: sparse_violation(within, t * root, zeros, self.null_gradient), 0, top * root
            )
        return top * np.geomspace(1, self.problem.depth, 100)

    def by_group(self, matrices, values):
        """Multiply each group's rows of `values`, which is columns by outputs, by that group's matrix."""
        return (matrices @ values.reshape(len(matrices), -1, self.outputs)).reshape(len(matrices), -1)

    def gradients(self, residual):
        return self.problem.X.T @ (residual - residual.mean(axis=0)) / len(residual)

    def residual(self, penalty, lambdas, path):
        """Return the worst violation over the largest null gradient.

        `path` is lambdas by outputs by coefficients, the intercept first.
        """
        if not np.isfinite(path).all():
            return np.inf
        problem, count = self.problem, len(lambdas)
        flat = path.reshape(-1, path.shape[2]).T
        eta = flat[0] + problem.X @ flat[1:]
        residual = np.hstack([residuals(problem, each) for each in np.hsplit(eta, count)])
        gradients = [self.by_group(self.inverse_roots, g) for g in np.hsplit(self.gradients(residual), count)]
        coefs = [self.by_group(self.roots.transpose(0, 2, 1), b) for b in np.hsplit(flat[1:], count)]
        levels = lambdas * np.sqrt(problem.group_size)
        # Outside the gaussian family, solvers differ on whether to rescale the MCP. Either way passes.
        conventions = [np.ones(count)]
        if penalty == "mcp" and problem.family != "gaussian":
            conventions.append(self.curvatures(eta))
        worst = min(
            np.max(
                [
                    sparse_violation(problem.within, *each[:3])
                    if problem.within
                    else violation(penalty, *each)
                    for each in zip(levels, coefs, gradients, scales, strict=True)
                ]
            )
            for scales in conventions
        )
        return float(np.maximum(worst, np.abs(residual.mean(axis=0)).max()) / self.largest_gradient)

    def curvatures(self, eta):
        """Return the loss's second derivative along each standardized column, as lambdas by columns."""
        mean = MEANS[self.problem.family](eta)
        weights = mean * (1 - mean) if self.problem.family == "binomial" else mean
        return weights.T @ ((self.problem.X - self.means) / self.roots.ravel()) ** 2 / len(weights)


def sparse_violation(within, level, b, gradient):
    """The sparse-group lasso's. It is negative where every group is zero with room to spare."""
    norms, each = np.linalg.norm(b, axis=1, keepdims=True), within * level / np.sqrt(b.shape[1])
    slopes = (1 - within) * level * b / np.where(norms > 0, norms, 1) + each * np.sign(b)
    gaps = np.maximum(np.abs(gradient - slopes) - each * (b == 0), 0)
    return np.max(np.linalg.norm(gaps, axis=1) - (1 - within) * level * (norms[:, 0] == 0))


def violation(penalty, level, b, gradient, curvature):
    """`b` and `gradient` have a row for each group."""
    if penalty == "ridge":
        return np.abs(gradient - level * b).max()
    norms = np.linalg.norm(b, axis=1)
    slopes = np.maximum(level - (penalty == "mcp") * curvature * norms / MCP_R, 0)
    directions = b / np.where(norms > 0, norms, 1)[:, None]
    gaps = np.linalg.norm(gradient - slopes[:, None] * directions, axis=1)
    return np.max(gaps - level * (norms == 0))
