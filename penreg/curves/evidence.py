"""From the evidence for a term to the penalty factors of its columns, by empirical Bayes.

The term's coefficients get a normal prior, whose variance maximizes the marginal likelihood. Each column's
factor is then the one under which the lasso shrinks it as that prior does, when lambda is the standard error
of a column's gradient. So a factor is a threshold in standard errors.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.design import Variable

NO_EVIDENCE = 2.0  # the factor of a column that shows no effect
LEAST_FACTOR = 0.05  # a smaller one would shrink no less to speak of, and only lengthen the path
DOUBT = 0.5  # the share of its posterior variance that adds to a coefficient's square in its factor
FAIR_SQUARES = 2.0  # times their expected sum, past which squared scores are put down to a few outliers
# The prior variances to try, over the error variance of the direction that is best determined.
RATIOS = np.r_[0, 10.0 ** np.arange(-1, 10, 1 / 3)]


class Choice(NamedTuple):
    """How a variable's own term is to be coded and penalized.

    By column, `sizes` are the coefficients in standard errors. `effect` is the term's estimate at each knot
    or level, and `strength` its size in standard errors.
    """

    variable: Variable
    factors: np.ndarray
    sizes: np.ndarray
    effect: np.ndarray
    strength: float


class Marginal:
    """The marginal likelihood of some columns, under each of several priors.

    `hessian` and `score` (columns by outputs) are the log-likelihood's at zero. Each row of `shapes` gives
    the columns' prior variances up to a scale. `evidence` is twice the log of the ratio to the likelihood of
    no effect, by shape and by scale.
    """

    def __init__(self, hessian: np.ndarray, score: np.ndarray, shapes: np.ndarray) -> None:
        roots = np.sqrt(shapes)
        values, vectors = np.linalg.eigh(hessian * roots[:, :, None] * roots[:, None])
        self._vectors = (vectors * roots[:, :, None]).transpose(0, 2, 1)
        self.scales = RATIOS / np.maximum(values.max(axis=1, initial=0, keepdims=True), 1e-200)
        ratios = self.scales[:, :, None] * np.maximum(values, 0)[:, None]
        self._variances, self._score = self.scales[:, :, None] / (1 + ratios), self._vectors @ score
        fit = (self._variances * np.square(self._score).sum(axis=2)[:, None]).sum(axis=2)
        self.evidence = fit - score.shape[1] * np.log1p(ratios).sum(axis=2)

    def of_one_more(
        self, products: np.ndarray, information: np.ndarray, score: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The evidence that each of some other columns would add, and its best prior variance.

        `products` is their block of the Hessian with these columns (Tipping and Faul, 2003).
        """
        rotated, outputs = self._vectors @ products, score.shape[1]
        left = np.maximum(information - self._variances @ rotated**2, 1e-9 * information + 1e-200)
        squares = sum(
            np.square(score[:, k] - (self._variances * self._score[:, None, :, k]) @ rotated)
            for k in range(outputs)
        )
        ratio = np.maximum(squares / left / outputs, 1)
        return outputs * (ratio - 1 - np.log(ratio)), (ratio - 1) / left


class Posterior(NamedTuple):
    """`means` are columns by outputs. The data must have taught something of a column that is `learned`."""

    means: np.ndarray
    slopes: np.ndarray  # of the penalty in each coefficient, in units of the log-likelihood
    learned: np.ndarray

    @classmethod
    def of(cls, hessian: np.ndarray, score: np.ndarray, prior: np.ndarray) -> Posterior:
        roots = np.sqrt(prior)
        inverse = np.linalg.inv(hessian * roots * roots[:, None] + np.eye(len(prior)))
        means = roots[:, None] * (inverse @ (roots[:, None] * score))
        squares, variances = np.square(means).mean(axis=1), prior * inverse.diagonal().clip(0)
        learned = (variances < 0.9 * prior) | (squares > 0.3 * prior)
        return cls(means, np.sqrt(squares + DOUBT * variances) / prior, learned)

    @property
    def sizes(self) -> np.ndarray:
        return np.sqrt(np.square(self.means).mean(axis=1))


def due_to_outliers(score: np.ndarray, squares: np.ndarray, information: np.ndarray) -> np.ndarray:
    """How much of each column's score rests on a few rows: all of it if on one, and a share 1/n if on n."""
    size = np.sqrt(np.square(score).mean(axis=1))
    return np.minimum(size, np.maximum(squares - FAIR_SQUARES * information, 0) / np.maximum(size, 1e-300))


def leading(effects: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One centred number for each row of `effects`: with several outputs, the first principal component."""
    centred = effects - weights @ effects / weights.sum()
    if centred.shape[1] == 1:
        return centred[:, 0]
    direction = np.linalg.eigh(centred.T * weights @ centred)[1][:, -1]
    return centred @ (direction * np.sign(direction[np.abs(direction).argmax()]))
