"""Double selection of controls (Belloni, Chernozhukov and Hansen, 2014; with Wei, 2016).

A term is fitted without a penalty, beside the columns that predict the response and those that predict it.
Both selections go in rounds. A lasso on what the controls so far leave unexplained adds some more, until no
other column's partial score passes a threshold. An omitted column is therefore weakly related to both.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from penreg import parallel
from penreg.design import warn
from penreg.inference.estimates import Reason, TermFit, Unpenalized
from penreg.inference.sample import DEPENDENT, Curvature, EstimationSample, whiten
from penreg.inference.weak_confounders import WeakConfounders
from penreg.matrices import SparseTile
from penreg.solver.newton import SmallLasso
from penreg.solver.passes import BLOCK_ENTRIES
from penreg.solver.quadratic import MOST_GRAM

# Thresholds are set so that columns chosen by chance explain about this share of the variance. Of the
# response's, that makes an interval too short. Of a term's it only makes it longer, and guards against bias.
CHANCE_IN_RESPONSE, CHANCE_IN_TERM = 0.02, 0.05
MOST_CHANCE = 200  # in rows' worth of variance, which bounds the work where rows are many
MOST_CANDIDATES = 100  # in one lasso. The others wait for the next round
# With this many rows (or, outside the gaussian family, events) to a column, every column is a control.
# Columns count by their design effects: many that are constant within clusters would use the clusters up.
ROWS_TO_A_COLUMN, EVENTS_TO_A_COLUMN = 5, 10
MOST_IN_A_PILOT = 1000  # columns in a fit of them all that serves only to measure the noise
MOST_ENTRIES = 200_000_000  # of one unpenalized fit, which holds a few dense copies of its columns
MOST_EIGENVALUES = 5000  # for weak confounders: the lesser of the rows and the columns


class Gram:
    """The columns' correlations under one Hessian, a row at a time as they are needed.

    With clusters, a row goes on with the column's sum in each, so that partialling out carries them along.
    """

    def __init__(self, data: EstimationSample, at: Curvature) -> None:
        self.data, self.at, weights = data, at, at.weights
        self.total_weight, self.sum_of_squares = weights.sum(), weights @ (weights / data.counts)
        diagonal, between = self._spreads()
        self.usable = (diagonal > DEPENDENT * self.total_weight) & ~data.kept_out
        self.scale = self.usable / np.sqrt(np.where(self.usable, diagonal, 1.0))
        # By column, Kish's design effect if the noise were constant within each cluster.
        # Indicators within the clusters take the other columns' totals out, as absorbing them does.
        between = between * (not data.nested.any())
        self.clustering = np.maximum(between * self.scale**2 * self.total_weight / self.sum_of_squares, 1.0)
        self.cluster_size = np.square(data.by_cluster(weights)).sum() / self.sum_of_squares
        self.n = self.total_weight**2 / self.sum_of_squares * data.df / data.sample.nobs  # Kish's sample size
        # Under clustering, a column counts for as many as its design effect.
        self.effective_columns = float(self.clustering[self.usable & ~data.nested].sum())
        self.most_controls = min(data.df // 2, data.events)
        self.width = data.p + (0 if data.members is None else data.members.shape[0])
        self.known = np.zeros(data.p, dtype=bool)
        self.stored = np.empty((data.p, self.width)) if data.p * self.width <= MOST_GRAM**2 else None

    def _spreads(self) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian's diagonal, and the sum of squares of each column's totals by cluster."""
        data, at, tile = self.data, self.at, self.data.tile
        diagonal, between = np.zeros((2, data.p))
        if isinstance(tile, SparseTile) and not data.absorbs and not data.family.coupled:
            means = tile.cross(at.weights[None])[0] / self.total_weight * len(data.factors)
            centred = SparseTile(tile.stored, tile.centre + means)
            if data.members is not None:
                totals = SparseTile((tile.stored * at.weights) @ data.members.T, centred.centre)
                cluster_weights = data.by_cluster(at.weights)
                totals = SparseTile((totals.stored / cluster_weights).tocsr(), totals.centre)
                between = totals.cross_squares(cluster_weights[None] ** 2)[0]
            return centred.cross_squares(at.weights[None])[0], between
        for some in parallel.spans(data.p, max(BLOCK_ENTRIES // data.n, 1)):
            products = at.times(values := at.centre(data.take(some)))
            diagonal[some] = np.einsum("ki,ki->k", products, values)
            if data.members is not None:
                between[some] = np.square(data.by_cluster(products)).sum(axis=1)
        return diagonal, between

    def _products(self, columns: np.ndarray) -> np.ndarray:
        return self.at.times(self.at.centre(self.data.take(columns))) * self.scale[columns, None]

    def _computed(self, columns: np.ndarray) -> np.ndarray:
        data, products = self.data, self._products(columns)
        rows = data.tile.cross(products) * self.scale
        return rows if data.members is None else np.hstack([rows, data.by_cluster(products)])

    def prefetch(self, columns: np.ndarray) -> None:
        """Store these rows, if there is room. Many together cost less than a few at a time."""
        if self.stored is not None and len(new := columns[~self.known[columns]]):
            for some in parallel.spans(len(new), max(BLOCK_ENTRIES // self.data.n, 16)):
                self.stored[new[some]] = self._computed(new[some])
            self.known[new] = True

    def rows(self, columns: np.ndarray) -> np.ndarray:
        self.prefetch(columns)
        return self._computed(columns) if self.stored is None else self.stored[columns]

    def block(self, columns: np.ndarray) -> np.ndarray:
        if self.stored is not None and self.known[columns].all():
            return self.stored[columns[:, None], columns]
        return self._products(columns) @ self.data.take(columns).T * self.scale[columns]

    def threshold(self, share: float, targets: int = 1) -> float:
        """The z at which noise columns explain that share of one target's variance.

        For several `targets`, those chosen in all are also held to that share of the rows.
        """
        from scipy.special import chdtri

        allowed = min(share * min(self.n, 4 * self.data.events), MOST_CHANCE)
        allowed /= max(self.effective_columns, 1.0)
        # The mean of z^2 beyond t is the chi-square tail on three degrees of freedom.
        return float(np.sqrt(max(chdtri(3, min(allowed, 0.9)), chdtri(1, min(allowed / targets, 0.9)))))

    def design_effects(self, clustering: float) -> np.ndarray:
        """How far clusters inflate each column's score against noise of this `clustering` (Moulton, 1986)."""
        correlation = min(max(clustering - 1, 0.0) / max(self.cluster_size - 1, 1e-9), 1.0)
        return 1 + (self.clustering - 1) * correlation


class Controls:
    """A growing set of columns, and the share of each other column's variance that they do not explain."""

    def __init__(self, gram: Gram, lasso: SmallLasso) -> None:
        self.gram, self.lasso, self.columns = gram, lasso, np.zeros(0, dtype=np.int64)
        self.explained, self.unexplained = np.zeros((0, gram.width)), gram.usable * 1.0

    def partial(self, columns: np.ndarray) -> np.ndarray:
        """Rows of the Gram matrix, with the controls partialled out."""
        return self.gram.rows(columns) - self.explained[:, columns].T @ self.explained

    def add(self, columns: np.ndarray) -> None:
        if len(columns):
            rows = self.partial(columns)
            rows = whiten(rows[:, columns])[0].T @ rows
            self.columns, self.explained = np.append(self.columns, columns), np.vstack([self.explained, rows])
            self.unexplained -= np.square(rows[:, : len(self.unexplained)]).sum(axis=0)
            self.unexplained[columns] = 0.0

    def next_round(self, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """The lasso's choice, largest first. A noise column's score has the variance `unexplained`."""
        spreads = np.sqrt(np.where(self.unexplained > 100 * DEPENDENT, self.unexplained, np.inf))
        excess = np.abs(scores) / (spreads * thresholds)
        some = np.flatnonzero(excess > 1)
        if len(some) > 1:
            some = some[np.argsort(-excess[some], kind="stable")[:MOST_CANDIDATES]]
            explained, spreads = self.explained[:, some], spreads[some]
            hessian = (self.gram.block(some) - explained.T @ explained) / spreads / spreads[:, None]
            hessian.flat[:: len(some) + 1] = 1 + 1e-6  # so that rounding leaves it convex
            coefs = self.lasso.solve(hessian, scores[some] / spreads, thresholds[some])
            some = some[np.argsort(-np.abs(coefs), kind="stable")[: np.count_nonzero(coefs)]]
        return some


def of_response(gram: Gram, lasso: SmallLasso, noise: float) -> tuple[Unpenalized, Gram]:
    """The fit of the columns that predict the response, and the Gram matrix under its Hessian.

    `noise` is a ceiling on the dispersion, or inf. Without one, effects not yet found can hide each other.
    """
    data = gram.data
    fit = Unpenalized(data, data.forced, data.null.eta)
    while True:
        at, size = fit.at, len(fit.basis)
        gram = gram if data.family.quadratic else Gram(data, at)
        if fit.is_exact:
            return fit, gram
        controls = Controls(gram, lasso)
        controls.add(fit.columns)
        variance = min(fit.dispersion, noise)
        scores = data.tile.cross(at.slope[None])[0] * gram.scale / np.sqrt(variance)
        effects = gram.design_effects(
            np.square(data.by_cluster(at.slope)).sum() / (at.dispersion * at.weights.sum())
        )
        new = controls.next_round(scores, gram.threshold(CHANCE_IN_RESPONSE) * np.sqrt(effects))
        if not len(new := new[: max((gram.most_controls + len(data.forced)) // 2 - size, 0)]):
            return fit, gram
        fit = Unpenalized(data, np.append(fit.columns, new), at.eta)


def of_term(
    gram: Gram, lasso: SmallLasso, term: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`given` and the columns that predict the term beyond doubt; then those and any that may predict it."""
    from scipy.special import chdtri

    controls, most = Controls(gram, lasso), len(given) + gram.most_controls // 2
    controls.add(given)
    controls.unexplained[term] = 0.0
    loose = gram.threshold(CHANCE_IN_TERM, len(term))
    strict = np.sqrt(chdtri(1, 0.1 / (max(gram.effective_columns, 1) * len(term))))
    strong = _add_predictors(controls, term, max(strict, loose), most)
    return strong, _add_predictors(controls, term, loose, most)


def _add_predictors(controls: Controls, term: np.ndarray, threshold: float, most: int) -> np.ndarray:
    """Add the columns that predict one of the term's, beyond the controls and the rest of the term."""
    gram, p = controls.gram, controls.gram.data.p
    while True:
        rows = controls.partial(term)
        whitening = whiten(rows[:, term])[0]
        norms = np.linalg.norm(whitening, axis=1)
        # Each row is now for the unit residual of one column from the controls and the term's others.
        rows = (whitening[norms > 0] / norms[norms > 0, None]) @ whitening.T @ rows
        root_n = np.sqrt(max(gram.n - len(controls.columns) - len(term), 1.0))
        new: dict[int, None] = {}
        for row in rows:
            effects = gram.design_effects(row[p:] @ row[p:] * gram.total_weight / gram.sum_of_squares)
            new |= dict.fromkeys(controls.next_round(row[:p] * root_n, threshold * np.sqrt(effects)))
        if not (chosen := list(new)[: most - len(controls.columns)]):
            return controls.columns
        controls.add(np.array(chosen))


class DoubleSelection:
    """The selection on the response, and the Gram matrix, are shared by all terms."""

    def __init__(self, data: EstimationSample) -> None:
        self.data, self.lasso = data, SmallLasso(MOST_CANDIDATES)
        if len(data.forced) * max(data.n, data.p) > MOST_ENTRIES:
            raise ValueError(
                f"{len(data.forced):,} columns are always controls, being unpenalized or indicators within "
                f"the clusters, and they have over {MOST_ENTRIES:,} entries. Put a large factor in absorb()."
            )
        gram, every = Gram(data, data.null), np.flatnonzero(~data.kept_out)
        size, noise = gram.effective_columns, np.inf
        small = size * ROWS_TO_A_COLUMN <= data.df - np.count_nonzero(data.nested)
        small &= data.family.quadratic or size * EVENTS_TO_A_COLUMN <= data.events
        pilot = not data.family.separates and size <= min(gram.most_controls, MOST_IN_A_PILOT)
        if (small or pilot) and 4 * len(every) * data.n <= MOST_ENTRIES:
            whole = Unpenalized(data, every, data.null.eta)
            # If they separate all the rows, fewer columns may not.
            if whole.converged and (len(whole.basis) or not gram.usable.any()):
                if small or whole.is_exact:
                    self.base, self.gram = whole, gram
                    return
                noise = 3 * whole.dispersion  # under heavy tails, so large a fit understates it
        self.base, self.gram = of_response(gram, self.lasso, noise)

    @property
    def takes_all(self) -> bool:
        return len(self.base.columns) == np.count_nonzero(~self.data.kept_out)

    def model(self, term: np.ndarray, given: np.ndarray) -> TermFit | Reason:
        """The fit of a term's columns, with `given` among its controls."""
        data, base = self.data, self.base
        if self.takes_all:
            return TermFit(base, base)
        term, given = term[~data.kept_out[term]], given[~data.kept_out[given]]
        given = np.setdiff1d(np.append(given, data.forced), term)
        if not len(term):
            return Reason.KEPT_OUT
        if (size := len(term) + len(given)) >= data.df:
            return Reason.NO_RESIDUALS
        if (size + len(base.columns)) * max(data.n, data.p) > MOST_ENTRIES:
            return Reason.TOO_LARGE
        strong, chosen = of_term(self.gram, self.lasso, term, given)
        fit = Unpenalized(data, np.union1d(np.append(term, chosen), base.columns), base.at.eta)
        if self.weak is None or fit.is_exact or not fit.converged:
            return TermFit(fit, fit)
        return TermFit(fit, self.weak.estimator(fit, term, strong))

    @cached_property
    def weak(self) -> WeakConfounders | None:
        """None if there is nothing more to adjust for, or too much."""
        data, gram = self.data, self.gram
        if not (size := min(data.n, int(gram.usable.sum()))) or self.base.is_exact:
            return None
        if size > MOST_EIGENVALUES or 2 * size * data.n > MOST_ENTRIES:
            warn(
                f"With {data.n:,} rows and {data.p:,} columns, only the selected columns are adjusted for. "
                "Many weak confounders would bias the estimates. Put any large factor in absorb()."
            )
            return None
        return WeakConfounders(self.base, gram.scale, gram.effective_columns)
