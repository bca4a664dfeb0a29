"""A fit: its path, how it came about, and the figures that follow from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.dataset import Dataset, Rows
from penreg.families.base import Family
from penreg.fitting.baseline import Baseline
from penreg.fitting.criteria import information_criteria
from penreg.fitting.cross_validation import CVCurve
from penreg.fitting.folds import DatasetFolds, Splits
from penreg.fitting.plan import Plan
from penreg.fitting.variants import blends, with_deviance
from penreg.penalties import Penalty
from penreg.problem import Problem
from penreg.solver import along_path, curvature
from penreg.solver.objective import make_loss
from penreg.solver.path import Path, Stop
from penreg.solver.solver import Solver
from penreg.solver.variances import Scale


@dataclass(frozen=True)
class Candidate:
    """A penalty, with a gamma if it is relaxed, and how it fared in cross-validation."""

    penalty: Penalty
    gamma: float | None
    lambdas: np.ndarray
    curve: CVCurve
    position: int  # of the lambda at which it is compared with the others
    size: int  # the columns selected there
    difference: tuple[float, float] = (0.0, 0.0)  # its score less the winner's, and the paired SE of that
    within: float | None = None  # None if every candidate selects its groups whole, or has none


@dataclass(eq=False)
class Fit:
    """A whole path, or one lambda off its grid.

    The costly figures are worked out from the rows on first use. A saved fit has them all, and no rows.
    """

    family: Family
    problem: Problem  # as it was solved: with the adaptive factors, if there are any
    plan: Plan
    n_rows: int  # the observations, which count any freq_weights
    spreads: np.ndarray  # each column's standard deviation; without an intercept, its root mean square
    outputs: int
    penalized: Path  # what the solver certified
    path: Path  # the same, or for a relaxed fit the blend
    gamma: float | None = None  # for a relaxed fit, the share of the penalized one
    absorbed_df: float = 0  # the degrees of freedom of absorbed factors
    conditioned: int | None = None  # the absorbed factor that a conditional likelihood eliminated
    candidates: Sequence[Candidate] = ()  # none without cross-validation
    winner: int = 0
    rule: str | None = None  # that chooses the lambda; None if that was given, and so is the path's last
    extras: dict[str, Any] = field(default_factory=dict)  # figures that other modules keep with the path

    # A saved fit has none of the rest.
    source: Callable[[], Rows] | None = None  # gives the rows afresh, so that no copy of X is held
    problems: Sequence[Problem] = ()  # every candidate's, as it was given
    splits: Sequence[Splits] = ()  # for each repeat, if the rows are in memory
    converged_in_folds: np.ndarray | None = None  # by lambda
    explains_nothing: bool = False
    diverges: bool = False  # at the chosen lambda, some coefficient has no finite value
    log_weights: float = 0.0  # their sum over the rows
    scale: Scale | None = None  # if the deviance is that of a marginal or a conditional likelihood
    kept_solver: Solver | None = field(default=None, repr=False)  # one that needs only inner products

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kept_solver": None}

    @property
    def n_columns(self) -> int:
        """Without the intercept."""
        return len(self.spreads)

    @property
    def penalized_share(self) -> float:
        return 1.0 if self.gamma is None else self.gamma

    @property
    def curve(self) -> CVCurve | None:
        return self.candidates[self.winner].curve if self.candidates else None

    @property
    def given_problem(self) -> Problem:
        """The winner's, before any adaptive factors."""
        settings = self.problem.penalty, self.problem.within
        return next(each for each in self.problems if (each.penalty, each.within) == settings)

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        """One of the `extras`, which is worked out on first use."""
        if name not in self.extras:
            self.extras[name] = compute()
        return self.extras[name]

    def rows(self, purpose: str) -> Any:
        """The training rows: a `Dataset`, unless they are in Dask partitions."""
        if self.source is None:
            raise needs_data(purpose)
        return self.source()

    def folds(self, purpose: str) -> list[DatasetFolds]:
        """Those that cross-validated it, for each repeat."""
        data = self.rows(purpose)
        return [DatasetFolds(data, splits) for splits in self.splits]

    @contextmanager
    def solver(self, purpose: str) -> Iterator[Solver]:
        with parallel.threads(self.plan.threads):
            yield self.kept_solver or Solver(
                make_loss(self.rows(purpose), self.problem), self.problem, self.plan.convergence
            )

    def solve(self, lambda_: float) -> Fit:
        """The fit at a lambda that is not on the grid, reached from the nearest larger one that is."""
        grid = self.path.lambdas
        above = int(np.count_nonzero(grid > lambda_))
        after = self.penalized.head(above) if above else None
        with self.solver(f"Lambda {lambda_:g} is not on the grid, and solving it") as solver:
            penalized = solver.path(np.append(grid[:above], lambda_), polish_last=True, after=after)
            check_reached(penalized, lambda_)
            path = penalized = penalized.at(len(penalized.lambdas) - 1)
            if self.penalized_share < 1:
                path = with_deviance(blends(solver, path, [self.penalized_share])[0], self.rows("relax"))
        return replace(self, penalized=penalized, path=path, candidates=(), rule=None, extras={})

    @cached_property
    def reason(self) -> str | None:
        """Why the path ended early, in words."""
        return self.path.reason

    @cached_property
    def coefs(self) -> sp.csr_array:
        """A row for each lambda, with each column's outputs side by side, the intercept's first."""
        return self.path.sparse_coefs(self.n_columns + 1)

    def coefs_at(self, position: int) -> np.ndarray:
        """One fit, as columns by outputs. Row 0 is the intercept's, and zero if there is none."""
        row, stored = np.zeros(self.coefs.shape[1]), slice(*self.coefs.indptr[position : position + 2])
        row[self.coefs.indices[stored]] = self.coefs.data[stored]
        row = row.reshape(-1, self.outputs)
        if not self.problem.intercept:
            row[0] = 0.0
        return row

    @cached_property
    def absorbed_effects(self) -> np.ndarray | None:
        """Lambdas by absorbed levels, through all the factors; None without any."""
        effects = [each.effects[:, :-1] for each in self.path.segments if each.effects is not None]
        return np.concatenate(effects) if effects else None

    def effects_at(self, position: int) -> np.ndarray:
        """One fit's effects of absorbed levels, and then 0 for the average level."""
        assert self.absorbed_effects is not None
        return np.append(self.absorbed_effects[position], 0.0)

    @cached_property
    def family_params(self) -> np.ndarray:
        """A row for each lambda."""
        return self.path.family_params

    @cached_property
    def variances(self) -> np.ndarray | None:
        """A row for each lambda: each random factor's variance, and then the scale. None without any."""
        return self.path.variances

    def family_at(self, position: int) -> Family:
        """The family with its parameters fixed at one fit's."""
        return self.family.at(self.family_params[position])

    def linear_predictor(self, dataset: Dataset, position: int) -> np.ndarray:
        """One fit's, as outputs by rows."""
        segments = self.path.at(position).segments
        eta = next(along_path.linear_predictors(dataset, segments))[0]
        return eta if self.problem.intercept else eta - segments[0].coefs[0, 0, :, None]

    @cached_property
    def n_nonzero(self) -> np.ndarray:
        """The number of selected columns."""
        columns, starts = self.coefs.indices // self.outputs, self.coefs.indptr
        new = np.append(True, columns[1:] != columns[:-1])[: len(columns)]
        new[starts[:-1][np.diff(starts) > 0]] = True
        return np.diff(np.append(0, np.cumsum(new & (columns > 0)))[starts])

    @cached_property
    def nonzero_parts(self) -> np.ndarray | None:
        """Lambdas by groups, where those overlap: whether a group has a part in its columns' coefficients."""
        if self.problem.overlaps is None or not self.problem.grouped:
            return None
        columns, groups = self.problem.members
        labels = np.unique(groups[self.spreads[columns] > 0])  # of the blocks after the intercept's
        parts = np.zeros((len(self.path.lambdas), groups.max() + 1), dtype=bool)
        for span, segment in self.penalized.spans():
            assert segment.starts is not None
            own = np.logical_or.reduceat(segment.standardized != 0, segment.starts, axis=1)
            parts[span, labels[segment.blocks[1:] - 1]] = own[:, 1:]
        return parts

    @cached_property
    def selected_groups(self) -> np.ndarray:
        """A mask of lambdas by groups."""
        if self.nonzero_parts is not None:
            return self.nonzero_parts
        columns, groups = self.problem.members
        shape = self.n_columns, groups.max(initial=-1) + 1
        members = sp.csr_array((np.ones(len(columns)), (columns, groups)), shape)
        return (abs(self.coefs[:, 1:]) @ members).toarray() > 0

    @cached_property
    def df(self) -> np.ndarray:
        """The degrees of freedom, not counting the intercept."""
        if self.problem.groups is not None:  # a group counts its rank
            segments = self.penalized.segments
            count = np.concatenate([(each.standardized[:, 1:] != 0).sum(axis=1) for each in segments])
            count = np.minimum(count, self.n_nonzero) * 1.0  # groups may share columns
        else:
            count = self.n_nonzero * float(self.family.free_outputs(self.outputs))
        if self.problem.penalty.l1_ratio == 1:
            return count
        with self.solver("df") as solver:
            trace = curvature.hat_trace(solver.objective, self.penalized)
        return self.penalized_share * trace + (1 - self.penalized_share) * count

    @property
    def parameters(self) -> np.ndarray:
        intercepts = self.problem.intercept * self.family.free_outputs(self.outputs)
        return self.df + intercepts + self.absorbed_df + self.family.n_estimated

    @property
    def df_resid(self) -> np.ndarray:
        return self.n_rows * self.family.free_outputs(self.outputs) - self.parameters

    @cached_property
    def llf(self) -> np.ndarray:
        """As in statsmodels: the gaussian variance by maximum likelihood, other scales by Pearson's rule."""
        family, path, n = self.family_at(0), self.path, self.n_rows
        if self.scale:
            return self.scale.log_likelihood(path.deviance)
        if family.quadratic:
            variance = np.maximum(path.deviance / (n * self.outputs), np.finfo(float).tiny)
            return self.outputs * (self.log_weights - n * (np.log(2 * np.pi * variance) + 1)) / 2
        rows = self.rows("llf")
        with parallel.threads(self.plan.threads):
            if not family.estimates_scale:  # the deviance then differs from it only by a constant
                first = rows.total(_log_likelihoods, path.at(0), np.ones(1))
                return first - (path.deviance - path.deviance[0]) / (2 * family.dispersion)
            scales = rows.total(along_path.evaluate, path.segments, _pearson) / np.maximum(self.df_resid, 1)
            # To these families a weight is a precision, which a copy's share of its row is not.
            tables = rows.each_table() if isinstance(rows, Dataset) else [rows]
            return np.mean(
                [each.total(_log_likelihoods, path, np.maximum(scales, 1e-12)) for each in tables], 0
            )

    @cached_property
    def weight_unit(self) -> float:
        """The mean of weights that are relative, if `llf` grows with them; otherwise 1."""
        if not self.log_weights or self.family.estimates_scale or self.scale:
            return 1.0
        with parallel.threads(self.plan.threads):
            weight, counts = self.rows("llf").total(_weight_and_counts)
        return 1.0 if counts else weight / self.n_rows

    @cached_property
    def criteria(self) -> dict[str, np.ndarray]:
        return information_criteria(self.llf, self.parameters, self.n_nonzero, self.n_rows, self.n_columns)

    @cached_property
    def convex(self) -> np.ndarray:
        penalty = self.problem.penalty
        if not penalty._shape.concavity(np, penalty.l1_ratio) > 0:
            return np.ones(len(self.path.lambdas), dtype=bool)
        with self.solver("convex") as solver:
            return curvature.locally_convex(solver.objective, self.penalized)

    @cached_property
    def events(self) -> int | None:
        """For survival, the number of rows that end in an event."""
        if not self.family.survival:
            return None
        rows = self.rows("events")
        return round((rows.y[2] * (1 if rows.frequencies is None else rows.frequencies)).sum())

    def baseline(self, n_strata: int, position: int | None = None) -> Baseline:
        """For survival: at every lambda, or only at the one in `position`."""
        if (saved := self.extras.get("baseline")) is not None:
            return saved if position is None else replace(saved, log_hazard=saved.log_hazard[[position]])
        with parallel.threads(self.plan.threads):
            path = self.path if position is None else self.path.at(position)
            return Baseline.of(self.rows("The baseline"), path, n_strata)


def needs_data(purpose: str) -> ValueError:
    return ValueError(
        f"{purpose} needs the training data, which a saved fit does not hold. Fit the model again."
    )


def check_reached(path: Path, lambda_: float) -> None:
    if not len(path.lambdas) or path.lambdas[-1] != lambda_:
        last = (
            f"The last lambda reached is {path.lambdas[-1]:.6g}"
            if len(path.lambdas)
            else "No lambda was reached"
        )
        cure = (
            "raise max_df" if path.stop is Stop.MAX_DF else "use a penalty with a ridge part (l1_ratio < 1)"
        )
        raise ValueError(
            f"The path ends before lambda {lambda_:.6g}, because {path.reason}. "
            f"{last}; choose a larger one, or {cure}."
        )


def _weight_and_counts(dataset: Dataset) -> tuple[float, int]:
    """The total weight, and whether the weights are the trials of a proportion or the exposure of a rate."""
    family, y = dataset.family, dataset.y
    is_rate = family.link == "log" and not family.survival and (y != np.round(y)).any()
    return dataset.weight, int(is_rate or family.weights_are_trials(y))


def _pearson(dataset: Dataset, eta: np.ndarray) -> np.ndarray:
    return dataset.family.pearson(dataset.target, eta)


def _log_likelihoods(dataset: Dataset, path: Path, scales: np.ndarray) -> np.ndarray:
    fits = (fit for eta in along_path.linear_predictors(dataset, path.segments) for fit in eta)
    family = dataset.family.at(path.family_params[0])  # none that has parameters estimates a scale too
    dataset, pairs = replace(dataset, family=family), zip(fits, scales, strict=True)
    return np.array([family.log_likelihood(dataset.target, eta, scale) for eta, scale in pairs])
