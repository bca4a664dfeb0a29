"""A model that was given as a matrix, whose columns are used as they are."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from penreg.design.base import Design, NewRows
from penreg.design.observations import Observations
from penreg.design.response import Response, read_endog, read_given, response_of
from penreg.design.variables import UNSEEN, ValueSummary, indicator_label, stratum_codes
from penreg.formula.expression import column_label
from penreg.matrices import Dense, LazyArray
from penreg.matrices.joined import Joined
from penreg.messages import listing
from penreg.tables.arguments import (
    check_weights,
    find_missing,
    finite_numbers,
    has_more_labels,
    in_order_of,
    read_exog,
    read_vectors,
    select_rows,
)
from penreg.tables.columns import Level
from penreg.tables.misreads import check_genotypes
from penreg.tables.missing import (
    MissingRows,
    check_missing_option,
    check_none_empty,
    check_some_rows,
    column_medians,
    complete_rows,
    imputed_matrix,
    missing_in,
)
from penreg.tables.plink import Genotypes, Variants
from penreg.tables.table import Table, is_table


class WithCovariates(NamedTuple):
    """Rows of a matrix, and the unpenalized columns that go beside it."""

    exog: Any
    covariates: Any


def with_covariates(data: Any, covariates: Any) -> Any:
    """Return the rows that a method was given as two arguments, as one."""
    if covariates is None:
        return data
    if data is None:
        raise ValueError("covariates is for new rows: pass data too, or leave it out.")
    if hasattr(data, "__dask_graph__"):
        raise ValueError(
            "covariates cannot go beside Dask data. Make them columns of it, with a penalty_factor of 0."
        )
    return WithCovariates(data, covariates)


@dataclass(eq=False, kw_only=True)
class ArrayDesign(Design):
    """`columns` are the names that the matrix came with, if it had any.

    Any `medians` replace its missing values, and each `indicated` column gains an indicator, placed last.
    The last `n_covariates` of the `n_given` columns came as covariates. The others are any `variants`.
    """

    formula = None
    n_given: int
    columns: list[str] | None
    intercept: bool
    needs_offset: bool
    survival: bool
    strata_levels: tuple[Level, ...] | None = None
    medians: np.ndarray | None = None
    indicated: list[int] = field(default_factory=list)
    n_covariates: int = 0
    variants: Variants | None = None

    def __post_init__(self) -> None:
        self.n_columns, self.n_main = self.n_given + len(self.indicated), self.n_given - self.n_covariates
        if self.n_covariates:
            self.penalty_factors = 1.0 * (np.append(np.arange(self.n_given), self.indicated) < self.n_main)

    def __repr__(self) -> str:
        return f"<Design of a matrix: {self.n_columns} columns>"

    @cached_property
    def names(self) -> list[str]:
        names = self.variables if self.columns is None else [column_label(name) for name in self.columns]
        return [*names, *(indicator_label(self.variables[j]) for j in self.indicated)]

    @cached_property
    def terms(self) -> dict[str, range]:
        return {name: range(position, position + 1) for position, name in enumerate(self.names)}

    @cached_property
    def variables(self) -> list[str]:
        return [f"x{j + 1}" for j in range(self.n_given)] if self.columns is None else self.columns

    @cached_property
    def term_variables(self) -> dict[str, tuple[str, ...]]:
        sources = [*self.variables, *(self.variables[j] for j in self.indicated)]
        return {name: (source,) for name, source in zip(self.names, sources, strict=True)}

    def read_response(self, data: Any, endog: Any = None) -> tuple[Response, np.ndarray]:
        if endog is None:
            raise ValueError("The model was made from arrays, so data holds no response. Pass it as endog=.")
        exog, covariates = _parts(data)
        read = exog if isinstance(exog, Genotypes) else self._read(exog, self._names_in(exog, covariates))
        labels = _row_labels(exog, covariates, endog)
        index = pd.RangeIndex(read.shape[0]) if labels is None else labels
        return read_given(endog, index, labels is not None, self.survival)

    def transform(
        self, data: Any, offset: Any = None, strata: Any = None, *, unseen: str = "raise"
    ) -> NewRows:
        self._check_new(offset, unseen)
        if strata is not None and self.strata_levels is None:
            raise ValueError("The model was fitted without strata. Leave out strata=.")
        exog, covariates = _parts(data)
        if isinstance(exog, pd.Series) and self.n_main > 1:  # one row
            exog = exog.to_frame().T.infer_objects()
        labels, names = _row_labels(exog, covariates, offset, strata), self._names_in(exog, covariates)
        matrix = self._coded(exog, unseen) if isinstance(exog, Genotypes) else self._read(exog, names)
        index = pd.RangeIndex.from_range(range(matrix.shape[0])) if labels is None else labels
        parts = [matrix]
        if covariates is not None:
            own = _aligned(covariates, index, labels is not None)
            parts.append(self._read(own, self.variables[self.n_main :], "covariates", n_rows=len(index)))
        given = read_vectors({"offset": offset, "strata": strata}, index, labels is not None)
        incomplete = list(_missing_in_parts(parts, self, index))
        exog, incomplete = _joined(parts, self), incomplete if self.medians is None else []
        complete, _ = complete_rows([*missing_in(given), *incomplete], index, "drop")
        offsets = codes = None
        if strata is not None and self.strata_levels is not None:
            codes = stratum_codes("strata", self.strata_levels, given["strata"].take(complete), unseen)
            complete[np.flatnonzero(complete)] = codes != UNSEEN
            codes = codes[codes != UNSEEN]
        if offset is not None:
            offsets = finite_numbers("offset", given["offset"].take(complete), index[complete])
        return NewRows(select_rows(exog, complete), complete, index, offsets, codes)

    def per_column(self, values: np.ndarray) -> np.ndarray:
        """An indicator takes the entry of its column. A covariate takes one of its own, as its group."""
        if self.n_covariates and values.shape == (self.n_main,):
            own: Any = self.variables[self.n_main :]
            if values.dtype.kind in "fiub":
                own = values[np.isfinite(values)].max(initial=0) + 1 + np.arange(self.n_covariates)
            values = np.append(values, own)
        return np.append(values, values[self.indicated]) if values.shape == (self.n_given,) else values

    def _names_in(self, exog: Any, covariates: Any) -> list[str]:
        """Return the columns to read from new data. A table may hold the covariates itself."""
        if covariates is not None and not self.n_covariates:
            raise ValueError("The model was fitted without covariates. Leave out covariates=.")
        if covariates is None and self.n_covariates:
            wanted = self.variables[self.n_main :]
            if not is_table(exog) or wanted[0] not in Table(exog).positions:
                raise ValueError(
                    f"The model has the covariates {listing(wanted)}. Pass covariates= for the new rows too."
                )
        return self.variables if covariates is None else self.variables[: self.n_main]

    def _coded(self, data: Genotypes, unseen: str) -> LazyArray:
        if self.variants is None:
            raise ValueError(
                "The model was not fitted on a matrix from read_bed, so it does not know which alleles it "
                "counts. If this file's variants and alleles are in the same order, pass np.asarray(data)."
            )
        return self.variants.code(data, self.variables[: self.n_main], fill_absent=unseen == "average")

    def _read(self, data: Any, names: list[str], what: str = "data", n_rows: int | None = None) -> Any:
        one_row = len(names) > 1 and n_rows in (None, 1)
        if is_table(data) or (isinstance(data, pd.Series) and one_row):
            table = Table(data)
            are_own = names[:1] not in (["x1"], ["covariate1"]) or (self.columns and not self.n_covariates)
            data = table.select(names if are_own or set(names) <= table.positions.keys() else table.names)
        exog = read_exog(data, what, one_row=one_row)[0]
        if exog.shape[1] != len(names):
            raise ValueError(f"{what} has {exog.shape[1]} columns, but the model was fitted on {len(names)}.")
        _check_rows(exog, n_rows)
        if isinstance(exog, np.ndarray):
            check_genotypes(what, exog)
            if self.variants and what == "data":
                exog = np.where(
                    np.isnan(exog), np.r_[self.variants.means, [np.nan] * (len(names) - self.n_main)], exog
                )
        return exog

    def _record(self) -> dict[str, Any]:
        return {
            "kind": "array",
            "columns": self.n_given if self.columns is None else list(self.columns),
            "strata_levels": None if self.strata_levels is None else list(self.strata_levels),
            "medians": None if self.medians is None else self.medians.tolist(),
            "survival": self.survival,
            "indicator_columns": self.indicated,
            "covariates": self.n_covariates,
            "variants": self.variants and vars(self.variants) | {"means": self.variants.means.tolist()},
        }


def _parts(data: Any) -> WithCovariates:
    return data if isinstance(data, WithCovariates) else WithCovariates(data, None)


def _row_labels(exog: Any, covariates: Any, *others: Any) -> pd.Index | None:
    """Return the labels by which the arguments' rows are matched, if the matrix or the covariates have any.

    Genotypes have the ids of their people. But pandas objects whose labels are none of those go by position.
    """
    indexed = [each for each in (covariates, *others) if isinstance(each, pd.Series | pd.DataFrame)]
    if isinstance(exog, Genotypes):
        ids = exog.samples.index
        by_id = (
            not each.index.equals(pd.RangeIndex(len(each))) and each.index.isin(ids).any() for each in indexed
        )
        return (
            ids
            if not indexed or any(by_id)
            else next((each.index for each in indexed if len(each) == len(ids)), None)
        )
    if is_table(exog) and (table := Table(exog)).labelled:
        return table.index
    if isinstance(exog, pd.Series):
        return exog.index
    has_all = isinstance(covariates, pd.Series | pd.DataFrame) and np.shape(exog)[:1] == (len(covariates),)
    return covariates.index if has_all else None


def _aligned(covariates: Any, index: pd.Index, labelled: bool) -> Any:
    as_many = isinstance(covariates, pd.Series | pd.DataFrame) and len(covariates) == len(index)
    if labelled and (as_many or has_more_labels(covariates, index)):
        return in_order_of(index, "covariates", covariates)
    return covariates


def _check_rows(covariates: Any, n_rows: int | None) -> None:
    if n_rows not in (None, covariates.shape[0]):
        raise ValueError(
            f"covariates must have a row for each of the {n_rows} rows; it has {covariates.shape[0]}."
        )


def _missing_in_parts(parts: list[Any], design: ArrayDesign, index: pd.Index) -> MissingRows:
    for start, part in zip((0, design.n_main), parts, strict=False):
        if not isinstance(part, Genotypes):
            yield from find_missing(part, lambda j: design.variables[start + j], index)  # noqa: B023


def _joined(parts: list[Any], design: ArrayDesign) -> Any:
    """Return a matrix and any covariates as one, imputed if the design imputes."""
    main, medians = parts[0], design.medians
    if len(parts) == 1:
        return (
            main
            if medians is None or isinstance(main, LazyArray)
            else imputed_matrix(main, medians, design.indicated)
        )
    covariates = parts[1].toarray() if sparse.issparse(parts[1]) else parts[1]
    if sparse.issparse(main):  # whose entries the solver copies in any case
        return _joined([sparse.csc_array(sparse.hstack([main, covariates], "csc", dtype=float))], design)
    if medians is not None and isinstance(main, np.ndarray):  # imputing makes a copy in any case
        return _joined([np.hstack([main, covariates])], design)
    if medians is not None:
        covariates = imputed_matrix(
            covariates, medians[design.n_main :], [j - design.n_main for j in design.indicated]
        )
    left = main.matrix if isinstance(main, LazyArray) else Dense.of(main)
    right = Dense.of(np.array(covariates, dtype=float, order="F"))
    return LazyArray(Joined.of_parts(left, right), getattr(main, "absent", {}))


_SCANNED_BELOW = 100_000


def from_arrays(
    endog: Any,
    exog: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    strata: Any = None,
    missing: str = "raise",
    survival: bool = False,
    whole_data: bool = True,
) -> Observations:
    """Check a response and a matrix of predictors, which is not copied unless rows are dropped or imputed.

    Under ``missing="raise"`` a large matrix is not scanned here: whoever first finds that its sums are not
    finite calls `Observations.check_finite`. A `survival` response with named columns may have its event
    first. `whole_data` is False for one partition, which may have no row to fit.
    """
    check_missing_option(missing)
    exog, covariates = _parts(exog)
    if isinstance(exog, Genotypes):
        matrix, names, labels = exog, exog.variants.index.tolist(), _row_labels(exog, covariates, endog)
    else:
        matrix, names, _ = read_exog(exog, "exog")
        labels = _row_labels(exog, covariates)
    n_rows, n_columns = matrix.shape
    if isinstance(matrix, np.ndarray):
        check_genotypes("exog", matrix)
    if labels is None and isinstance(endog, pd.Series | pd.DataFrame) and len(endog) == n_rows:
        labels = endog.index
    labelled, index = (
        labels is not None,
        pd.RangeIndex.from_range(range(n_rows)) if labels is None else labels,
    )
    parts: list[Any] = [matrix]
    if covariates is not None:
        values, own, _ = read_exog(_aligned(covariates, index, labelled), "covariates")
        _check_rows(values, n_rows)
        parts.append(values)
        names = [
            *(names or (f"x{j + 1}" for j in range(n_columns))),
            *(own or (f"covariate{j + 1}" for j in range(values.shape[1]))),
        ]
    if names and len(parts) + isinstance(matrix, Genotypes) > 1 and not (found := pd.Index(names)).is_unique:
        raise ValueError(f"Two columns are named {found[found.duplicated()][0]!r}. Rename or drop one.")
    responses = read_endog(endog, index, labelled, survival)
    given = read_vectors({"weights": weights, "offset": offset, "strata": strata}, index, labelled)
    design = ArrayDesign(
        n_given=sum(each.shape[1] for each in parts),
        n_covariates=sum(each.shape[1] for each in parts[1:]),
        columns=names,
        intercept=bool(intercept),
        needs_offset=offset is not None,
        survival=survival,
    )

    scanned = missing == "drop" or (
        missing == "raise" and (len(parts) > 1 or getattr(matrix, "size", 0) < _SCANNED_BELOW)
    )
    incomplete = _missing_in_parts(parts, design, index) if scanned else ()
    kept, dropped = complete_rows(chain(missing_in(responses), missing_in(given), incomplete), index, missing)
    if whole_data:
        check_some_rows(kept, dropped)
    if dropped:
        parts, index = [select_rows(each, kept) for each in parts], index[kept]
        responses = {name: column.take(kept) for name, column in responses.items()}
        given = {name: column.take(kept) for name, column in given.items()}

    numbers = {
        name: finite_numbers(name, column, index) for name, column in given.items() if name != "strata"
    }
    if weights is not None:
        check_weights(numbers["weights"], index, whole_data=whole_data)
    counted = np.ones(len(index), dtype=bool) if weights is None else numbers["weights"] > 0
    if isinstance(parts[0], Genotypes):
        design.variants = Variants.of(parts[0][counted])
        parts[0] = design.variants.code(parts[0])
    if missing == "impute":
        design = _imputing(design, parts, counted, index)
    codes = None
    if strata is not None:
        design.strata_levels = ValueSummary.of(given["strata"].as_category()).levels()
        codes = stratum_codes("strata", design.strata_levels, given["strata"])
    response = response_of(responses, index)
    return Observations(
        _joined(parts, design),
        response,
        numbers.get("weights"),
        numbers.get("offset"),
        codes,
        kept,
        index,
        dropped,
        design,
        labels=labels,
    )


def _imputing(design: ArrayDesign, parts: list[Any], counted: np.ndarray, index: pd.Index) -> ArrayDesign:
    """Return the design that imputes by the medians of the `counted` rows. Genotypes have their means."""
    names = design.variables
    incomplete = {name for name, _ in _missing_in_parts(parts, design, index)}
    first = design.variants.means if design.variants else column_medians(parts[0], counted)
    medians = np.concatenate([first, *(column_medians(each, counted) for each in parts[1:])])
    check_none_empty([names[j] for j in np.flatnonzero(np.isnan(medians))], "every row that is fitted")
    indicated = [j for j, name in enumerate(names) if name in incomplete]
    design = replace(design, medians=medians, indicated=indicated)
    if clashes := set(names).intersection(design.names[len(names) :]):
        raise ValueError(f"The column {min(clashes)!r} has the name of a missing indicator. Rename it.")
    return design
