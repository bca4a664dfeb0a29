"""The method of `Results` that writes a fit as SQL."""

from __future__ import annotations

from typing import Any, Literal

from penreg.results.quiet import quiet
from penreg.results.results import PathResults, Unseen


@quiet
class SqlMethods(PathResults):
    def to_sql(
        self,
        dialect: Literal["duckdb", "sqlite", "postgres"] = "duckdb",
        *,
        which: str = "mean",
        time: Any = None,
        offset: str | None = None,
        unseen: Unseen = "missing",
        all_columns: bool = True,
    ) -> Any:
        """One SQL expression that equals `predict`, at the lambda in view.

        It is NULL for an incomplete row, and where a term is undefined. A selected term that SQL cannot
        express, such as a function of your own, is an error that names it.

        Parameters
        ----------
        dialect : {"duckdb", "sqlite", "postgres"}, default "duckdb"
        which : {"mean", "linear", "class"}, default "mean"
            As in `predict`.
        time : float or list of them, optional
            For a survival fit, give `predict_survival` at this time, or `predict_incidence` for a Fine-Gray
            fit. A list gives a dict by time.
        offset : str, optional
            The column that replaces the fit's ``offset=`` option. It is needed if that was given as values.
        unseen : {"missing", "raise", "average"}, default "missing"
            A level that the fit never saw gives NULL, fails the query, or takes the levels' mean effect.
        all_columns : bool, default True
            Check all of the formula's columns for missing values and unseen levels, as `predict` does. With
            False, the expression reads only those that it needs.

        Returns
        -------
        str or dict
            Where `predict` gives several columns, a dict with the expression for each.

        Examples
        --------
        >>> import sqlite3
        >>> res = penreg.lasso("sepal_length ~ petal_length", data=penreg.datasets.load("iris")).fit(0.1)
        >>> query = f"SELECT {res.to_sql('sqlite')} FROM (SELECT 5.0 AS petal_length)"
        >>> round(sqlite3.connect(":memory:").execute(query).fetchone()[0], 2)
        6.28
        """
        from penreg.sql.prediction import to_sql  # sqlglot is slow to import

        return to_sql(self._view, dialect, which, time, offset, unseen, all_columns)
