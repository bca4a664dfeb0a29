"""One function for each penalty: a formula and a table in, a model out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from penreg.fitting.plan import values_to_try
from penreg.model import Model
from penreg.options import Options
from penreg.penalties import MCP, SCAD, ElasticNet, Heaviside, Lasso, Ridge
from penreg.signatures import shows_options

Numbers = float | Sequence[float]


@shows_options()
def mcp(
    formula: str, data: Any, *, r: Numbers = 3.0, l1_ratio: Numbers = 1.0, **options: Unpack[Options]
) -> Model:
    """Regression with the minimax concave penalty, which selects columns and leaves large effects unshrunk.

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ ."``.
    data : DataFrame or dict
        From pandas, Polars or Dask; or a dict of columns.
    r : float or list of float, default 3.0
        Any positive number. A large r nears the lasso, and a small one hard thresholding.
    l1_ratio : float or list of float, default 1.0
        The MCP's share; the rest is ridge. Given lists, `fit` cross-validates every candidate.
    **options

    Returns
    -------
    Model

    Examples
    --------
    >>> iris = penreg.datasets.load("iris")
    >>> penreg.mcp("sepal_length ~ .", data=iris, r=2).fit(lambda_=0.2).selected
    ['sepal_width', 'petal_length']
    """
    return Model._from_formula(formula, data, _candidates(MCP, r, l1_ratio), options)


@shows_options()
def scad(
    formula: str, data: Any, *, r: Numbers = 3.7, l1_ratio: Numbers = 1.0, **options: Unpack[Options]
) -> Model:
    """Regression with the SCAD penalty, which selects columns and leaves large effects unshrunk.

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ ."``.
    data : DataFrame or dict
        From pandas, Polars or Dask; or a dict of columns.
    r : float or list of float, default 3.7
        Greater than 2. A large r nears the lasso.
    l1_ratio : float or list of float, default 1.0
        The SCAD share; the rest is ridge. Given lists, `fit` cross-validates every candidate.
    **options

    Returns
    -------
    Model

    Examples
    --------
    >>> iris = penreg.datasets.load("iris")
    >>> penreg.scad("sepal_length ~ .", data=iris).fit(lambda_=0.2).selected
    ['sepal_width', 'petal_length']
    """
    return Model._from_formula(formula, data, _candidates(SCAD, r, l1_ratio), options)


@shows_options()
def lasso(formula: str, data: Any, **options: Unpack[Options]) -> Model:
    """The lasso, which selects columns and shrinks those that it keeps.

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ ."``.
    data : DataFrame or dict
        From pandas, Polars or Dask; or a dict of columns.
    **options

    Returns
    -------
    Model

    Examples
    --------
    >>> iris = penreg.datasets.load("iris")
    >>> penreg.lasso("sepal_length ~ .", data=iris).fit(lambda_=0.2).selected
    ['petal_length']
    """
    return Model._from_formula(formula, data, Lasso(), options)


@shows_options()
def ridge(formula: str, data: Any, **options: Unpack[Options]) -> Model:
    """Ridge regression, which shrinks every coefficient and keeps them all.

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ ."``.
    data : DataFrame or dict
        From pandas, Polars or Dask; or a dict of columns.
    **options

    Returns
    -------
    Model

    Examples
    --------
    >>> iris = penreg.datasets.load("iris")
    >>> res = penreg.ridge("sepal_length ~ petal_width", data=iris, standardize=False).fit(lambda_=1)
    >>> res.params.round(3).tolist()
    [5.453, 0.325]
    """
    return Model._from_formula(formula, data, Ridge(), options)


@shows_options()
def elastic_net(formula: str, data: Any, *, l1_ratio: Numbers = 0.5, **options: Unpack[Options]) -> Model:
    """The elastic net, which selects like the lasso and keeps correlated columns together like ridge.

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ ."``.
    data : DataFrame or dict
        From pandas, Polars or Dask; or a dict of columns.
    l1_ratio : float or list of float, default 0.5
        The lasso's share; the rest is ridge. Given lists, `fit` cross-validates every candidate.
    **options

    Returns
    -------
    Model

    Examples
    --------
    >>> iris = penreg.datasets.load("iris")
    >>> penreg.elastic_net("sepal_length ~ .", data=iris).fit(lambda_=0.8).selected
    ['petal_length', 'petal_width']
    """
    candidates = [ElasticNet(each) for each in values_to_try("l1_ratio", l1_ratio)]
    return Model._from_formula(formula, data, candidates, options)


@shows_options(standardize=False)
def heaviside(
    formula: str,
    data: Any,
    *,
    theta: float = 0.9,
    delta: float = 50.0,
    two_sided: bool = False,
    **options: Unpack[Options],
) -> Model:
    """Regression with a smooth cap on each slope.

    It is not the lasso: it sets nothing to zero. The cap is in the data's units, so `standardize` is
    False unless given.

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ ."``.
    data : DataFrame or dict
        From pandas, Polars or Dask; or a dict of columns.
    theta : float, default 0.9
        The slope at which the penalty is half way up its step.
    delta : float, default 50.0
        The step's steepness.
    two_sided : bool, default False
        Cap negative slopes too.
    **options

    Returns
    -------
    Model

    Examples
    --------
    >>> iris = penreg.datasets.load("iris")
    >>> penreg.heaviside("sepal_length ~ petal_width", data=iris).fit(lambda_=49.5).params.round(3).tolist()
    [5.004, 0.699]
    """
    return Model._from_formula(
        formula, data, Heaviside(theta, delta, two_sided), {"standardize": False, **options}
    )


def _candidates(kind: type[MCP] | type[SCAD], r: Numbers, l1_ratio: Numbers) -> list[MCP | SCAD]:
    return [
        kind(each, share) for each in values_to_try("r", r) for share in values_to_try("l1_ratio", l1_ratio)
    ]
