"""The number of columns that noise alone would get selected (Breheny 2019; Miller and Breheny 2019)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from penreg import parallel
from penreg.families.base import Family
from penreg.fitting.fit import Fit
from penreg.fitting.statistics.sampling import BLOCK_ENTRIES, Sampling, why_no_inference
from penreg.matrices import Tile
from penreg.solver import along_path
from penreg.solver.path import Path, Segment
from penreg.solver.problem import Problem
from penreg.solver.sample import Chunk, Sample, Selection

TARGET = 0.1  # of the rule "mfdr"


def why_no_mfdr(family: Family, problem: Problem, outputs: int, adaptive: bool) -> str | None:
    """Why such a fit has none, and what to do; None if it has one."""
    if adaptive:
        return "adaptive=True, whose thresholds depend on the noise that they are to keep out. Fit without it"
    return why_no_inference(family, problem, outputs)


def unavailable(fit: Fit) -> str | None:
    return why_no_mfdr(fit.family, fit.problem, fit.outputs, fit.plan.adaptive)


def position(fit: Fit) -> int:
    """Of the smallest lambda whose mFDR is at most `TARGET`."""
    rates = expected_false(fit) / np.maximum(n_selected(fit), 1)
    if not (rates <= TARGET).any():
        raise ValueError(
            f"No lambda on the path has an mFDR of at most {TARGET:g}; the least is {rates.min():.2g}. "
            "Add larger lambdas."
        )
    return int(np.flatnonzero(rates <= TARGET)[-1])


def n_selected(fit: Fit) -> np.ndarray:
    """The number of penalized columns selected at each lambda. A free column is no discovery."""
    factors = fit.problem.factors
    if factors is None:
        return fit.n_nonzero
    return (fit.coefs[:, 1 + np.flatnonzero(factors)] != 0).sum(axis=1)


def expected_false(fit: Fit, position: int | None = None) -> np.ndarray:
    """At every lambda, or only at the one in `position`."""
    some = slice(None) if position is None else slice(position, position + 1)
    if "expected_false" in fit.extras:
        return fit.extras["expected_false"][some]
    path = fit.penalized
    with parallel.threads(fit.plan.threads):
        found = _expected_false(fit, Sampling(fit), path if position is None else path.at(position), some)
    if position is None:
        fit.extras["expected_false"] = found
    return found


def _expected_false(fit: Fit, sampling: Sampling, path: Path, some: slice) -> np.ndarray:
    from scipy.special import ndtr

    objective = sampling.objective
    terms = objective.penalties
    sides = (terms.lower < 0).astype(float) + (terms.upper > 0)  # a bound at zero shuts one of them
    penalized = np.flatnonzero((objective.factors > 0) & (sides > 0))
    df_resid = sampling.n - fit.n_nonzero[some] - objective.problem.intercept
    dispersion = sampling.dispersion(path.deviance, df_resid)[:, None]
    expected = np.zeros(len(path.lambdas))
    for blocks, curvature in _curvatures(sampling, path, penalized):
        threshold = path.lambdas[:, None] * terms.l1[blocks]
        if terms.exact:  # where a coordinate's own problem is not convex, its threshold is below lambda
            threshold *= terms.shape.threshold(curvature + path.lambdas[:, None] * terms.l2[blocks])
        with np.errstate(divide="ignore", invalid="ignore"):
            z = threshold * np.sqrt(sampling.n / (dispersion * curvature))
        expected += ndtr(-np.nan_to_num(z)) @ sides[blocks]
    return np.minimum(expected, n_selected(fit)[some])


def _curvatures(
    sampling: Sampling, path: Path, blocks: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some of the blocks at a time, each of one column, with the loss's curvature in them at every lambda."""
    loss, rows = sampling.objective.loss, sampling.rows
    whole = not loss.family.by_rows and isinstance(rows, Sample) and not sampling.sparse
    depth = max(len(path.lambdas), loss.n_rows if whole else 1)
    for span in parallel.spans(len(blocks), max(BLOCK_ENTRIES // depth, 1)) if len(blocks) else ():
        some = blocks[span]
        if loss.family.quadratic:
            yield some, loss.basis.spread[some] ** 2
        else:
            selection = sampling.select(loss.basis.leaders[some])
            yield some, rows.total(_weighted_squares, path.segments, selection) / loss.weight


def _weighted_squares(sample: Sample, segments: list[Segment], selection: Selection) -> np.ndarray:
    def visit(weights: np.ndarray, chunk: Chunk, tile: Tile) -> np.ndarray:
        return tile.cross_squares(weights[:, chunk.rows])

    def measure(sample: Sample, eta: np.ndarray) -> np.ndarray:
        weights = sample.family.derivatives(sample.target, eta, True)[1][:, 0]
        return sample.over_chunks(selection, partial(visit, weights), len(selection)).T

    return along_path.evaluate(sample, segments, measure).T
