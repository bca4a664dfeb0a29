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

        Notes
        -----
        **Rows with no prediction**

        No such row is scored as the reference level.

        - NULL or NaN in a column gives NULL, or under `missing="impute"` what `predict` gives. In SQLite, so
          does text such as `''` where a number belongs.
        - With `unseen="raise"`, the failed query names the new level. SQLite calls that a bad JSON path, and
          PostgreSQL bad input for a double.
        - An undefined term gives NULL, where `predict` raises an error. Examples are the log of a negative
          number, a division by zero, infinity, and a value outside the range of `bs`.

        **Terms**

        SQL has the operators, the built-in functions, factors with any contrast, products, `s`, `pairs`,
        `fuse`, splines, offsets, `absorb`, imputed values, dates and durations. It lacks a function of your
        own, or another of NumPy's; a method; `lag`; arithmetic on a whole basis, such as `I(2 * ns(x, 3))`;
        text taken for a number; `as.Date` of a time with a zone; and in SQLite, durations and comparisons of
        a float32 column.

        Only selected terms are refused. To deploy a refused term, compute it as a column before fitting, and
        in the database too. All of penreg's own families have SQL. Of statsmodels' links, the probit,
        negative binomial and general power links need `which="linear"`. Without `time=`, a Cox fit gives the
        relative hazard. The expressions may hold 100,000 coefficients in all, absorbed levels included.

        **Names and types**

        Names and levels are always quoted, so they stay text whatever they hold, and whatever PostgreSQL's
        `standard_conforming_strings` is. If your driver takes `%` for a placeholder, as psycopg's does, run
        the query without parameters or double each `%`.

        - PostgreSQL needs a column's name in its exact case. DuckDB and SQLite ignore case, so two
          names that differ only in it are refused.
        - Text levels are compared exactly, unless the column has a collation that ignores case. PostgreSQL's
          `char(n)` may have been read with its padding or without.
        - A number may have any numeric type, and a column of 0 and 1 may be boolean. A single-precision 0.1
          counts as 0.1 if the fit saw it so. Integers past 2^53 stay exact as levels, in comparisons, and
          under `%%` and `%/%`.
        - A date needs a date or timestamp type. In SQLite it is ISO 8601 text, read to the millisecond.
        - `%%` and `%/%` use the floor of the quotient. At an exact multiple of a divisor such as 0.1,
          which binary cannot hold, that may be one more than NumPy's.
        - SQLite reads a few long decimal constants one unit off in the last binary place. A row that lies
          exactly on such a break, bound or numeric level may then fall on its other side.
        - The exponent in a link is held within ±700. PostgreSQL fails a query in which a product or
          a power overflows or underflows, where NumPy would give infinity or 0.
        - Long sums are bracketed, since SQLite and DuckDB limit an expression's depth to 1,000 by
          default. A ladder of `ifelse` is one flat `CASE`. A term that nests too deeply for SQLite before
          3.46, such as twenty functions within each other, is refused by name.
        - PostgreSQL must be 12 or later. SQLite must be 3.35 or later, built with its mathematical functions
          (`SQLITE_ENABLE_MATH_FUNCTIONS`), as it usually is; `unseen="raise"` needs its JSON functions too.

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
