"""The advice in a message works when it is followed.

Each case is a mistake, the advice that its error or warning must hold, and the call that follows the advice.
In that call, @ stands for the advice word for word.
"""

# ruff: noqa: E501
import io
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import penreg
from penreg.sklearn import PenalizedRegressor

rng = np.random.default_rng(0)
N = 120
D = pd.DataFrame({"x": rng.uniform(1, 5, N), "z": rng.normal(size=N), "k": np.arange(N) // 10})
D["g"] = rng.choice(["low", "mid", "high"], N)
D["y"] = D.x + D.z + rng.normal(size=N)
MORE = D.assign(
    t=rng.exponential(size=N),
    event=rng.integers(0, 2, N),
    status=rng.integers(1, 3, N),
    n=rng.poisson(2, N),
    spread=rng.negative_binomial(1, 0.05, N),
    year=2000 + np.arange(N) % 20,
    day=pd.date_range("2024-01-01", periods=N),
)
US_DATES = MORE.day.dt.strftime("%m/%d/%Y")
CALLS = rng.binomial(2, 0.3, (N, 3)).astype(np.int8)
CALLS[5, 0] = -127


def model(formula="y ~ x + z", data=MORE, **options):
    return penreg.lasso(formula, data, **options)


def fit(formula="y ~ x + z", data=MORE, **options):
    return model(formula, data, **options).fit(0.01, n_jobs=1)


def path(formula="y ~ x + z", data=MORE, family="gaussian", **arguments):
    return model(formula, data, family=family).fit(**{"n_lambdas": 4, "cv": 3, "n_jobs": 1} | arguments)


def cox(terms="x"):
    return fit(f"Surv(t, event) ~ {terms}", family="cox")


def matrix(X, y=D.y, **options):
    return penreg.Model(y, X, penalty=penreg.penalties.Lasso(), **options).fit(0.01, n_jobs=1)


def read(text, **options):
    return fit("y ~ .", pd.read_csv(io.StringIO(text), **options))


def estimator():
    return PenalizedRegressor(alpha=0.1, formula="g").fit(D, D.y)


NAMES = globals() | {"DASK": dd.from_pandas(MORE, npartitions=2)}
CASES = """
model("y ~ x + absorb(k[z])") | C(k):z | fit("y ~ x + @", penalty_factor={"@": 0})
model("y ~ C(k + n)") | C(k:n) | model("y ~ @")
model("y ~ fuse(k * n)") | fuse(k) + fuse(n) | model("y ~ @")
model("y ~ C(k, n)") | interaction(k, n) | model("y ~ @")
model("y ~ x + (x | g)") | x + C(g):x | fit("y ~ @")
model("y ~ x^2") | I(x^2) | fit("y ~ @")
model("y ~ -x") | . - x | fit("y ~ @", D)
model("y ~ s(. - x)") | s(.) - x | model("y ~ @", D)
model("y ~ s(x):g") | s(x) + x:g | model("y ~ @")
model("y ~ s(x, z)") | pairs(x, z) | model("y ~ @")
model("y ~ s(g)") | fuse( | model("y ~ @g)")
model("y ~ z - offset(x)") | offset(-x) | fit("y ~ z + @")
model("y ~ diff(x)") | I(x - lag(x)) | fit("y ~ @")
model("y ~ lag(x) + absorb(k)") | by=k | model("y ~ lag(x, @) + absorb(k)")
model("y ~ lag(x) + absorb(k)") | by=NULL | model("y ~ lag(x, @) + absorb(k)")
model("y ~ lag(x.cumsum(), by=k)") | I(lag(x, 1) + lag(x, 2)) | model("y ~ @")
model("y ~ ordered(g)") | ordered(g, c('low', 'high')) | fit("y ~ @", D[D.g != "mid"])
model("y ~ cut(x, c(2, 3))") | -Inf and Inf | fit("y ~ cut(x, c(-Inf, 2, 3, Inf))")
model("y ~ cut(day, 3)") | cut(as.numeric(x), | fit("y ~ @ 3)", D.assign(x=MORE.day))
model("y ~ I(day > 5)") | '2024-01-31' | fit("y ~ I(day > @)")
model("y ~ x.fillna(0)") | missing="impute" | fit("y ~ x", D.assign(x=D.x.shift()), @)
model("y ~ .", D.assign(day=MORE.day)) | - day | fit("y ~ . @ + as.numeric(day)", D.assign(day=MORE.day))
model("y ~ d", D.assign(d=MORE.day.astype(str))) | as.numeric(d) | fit("y ~ @", D.assign(d=MORE.day.astype(str)))
model("y ~ d", D.assign(d=US_DATES)) | pd.to_datetime | fit("y ~ as.numeric(d)", D.assign(d=@(US_DATES)))
model("y ~ as.numeric(d)", D.assign(d=US_DATES)) | pd.to_datetime | fit("y ~ as.numeric(d)", D.assign(d=@(US_DATES)))
model("y ~ d", D.assign(d="10:30:00")) | pd.to_timedelta | model("y ~ as.numeric(d)", D.assign(d=@("10:30:00")))
model("y ~ .", D.astype({"k": str})) | - k | fit("y ~ . @ + C(k)", D.astype({"k": str}))
model("y ~ .", D.assign(i="p" + D.index.astype(str))) | . - i + C(i) | model("y ~ @", D.assign(i="p" + D.index.astype(str)))
model("y ~ .", D.assign(e=np.nan), missing="impute") | - e | fit("y ~ . @", D.assign(e=np.nan), missing="impute")
model("y ~ .", D.assign(e=None, f=None)) | dropna(axis=1, how='all') | fit("y ~ .", D.assign(e=None, f=None).@)
model("y ~ k", D.set_index("k")) | reset_index() | fit("y ~ k", D.set_index("k").@)
model("y ~ g", D.replace({"mid": "Low."})) | .str.normalize('NFKC').str.strip(' .,;*').str.lower() | fit("y ~ g", D.assign(g=D.g.replace({"mid": "Low."})@))
model(weights=D.x.set_axis(D.index + 1)) | .to_numpy() | fit(weights=D.x.set_axis(D.index + 1)@)
read(D.to_csv()) | index_col=0 | read(D.to_csv(), @)
read(D.to_csv(index=False, sep=";")) | sep=';' | read(D.to_csv(index=False, sep=";"), @)
read(D.to_csv(index=False, decimal=",")) | decimal=',' | read(D.to_csv(index=False, decimal=","), @)
matrix(CALLS) | np.where(X == -127, np.nan, X) | matrix(eval("@", {"np": np, "X": CALLS}), missing="impute")
matrix(D[["x", "g"]]) | "y ~ ." | fit(@, D)
fit("y ~ g").predict({"g": "new"}) | unseen="missing" | fit("y ~ g").predict({"g": "new"}, @)
fit("y ~ g").predict({"g": "new"}) | unseen="average" | fit("y ~ g").predict({"g": "new"}, @)
fit("y ~ g").score(D.replace({"mid": "new"})) | unseen="average" | fit("y ~ g").score(D.replace({"mid": "new"}), @)
cox("x + strata(g)").predict({"x": 1, "g": "new"}) | unseen="missing" | cox("x + strata(g)").predict({"x": 1, "g": "new"}, @)
fit("y ~ bs(x, 4)").predict({"x": 9}) | upper_bound= | fit("y ~ bs(x, 4, @9)").predict({"x": 9})
estimator().predict(D.assign(g="new")) | set_params(unseen="average") | estimator().@.predict(D.assign(g="new"))
PenalizedRegressor(missing="impute").fit(D[["x"]], D.y) | formula="." | PenalizedRegressor(alpha=1, missing="impute", @).fit(D[["x"]], D.y)
fit("y ~ x + absorb(k)", DASK) | C(g) | fit("y ~ x + @", DASK, penalty_factor={"g": 0})
model(freq_weights="x") | weights= | fit(@"x")
model("y ~ x", DASK, cluster="k") | .compute() | model("y ~ x", DASK@, cluster="k")
model("y ~ x + frailty(k)") | cluster( | cox("x + @k)")
model("y ~ lag(x)", time="year") | by= | model("y ~ lag(x, @k)", time="year")
model("y ~ x", D.assign(d=US_DATES), time="d") | pd.to_datetime | model("y ~ x", D.assign(d=@(US_DATES)), time="d")
model("y ~ poly(x, 2)", DASK).exog_names | raw=True | model("y ~ poly(x, 2, @)", DASK).exog_names
model("y ~ ns(x, 3)", DASK).exog_names | knots=[ | model("y ~ ns(x, @2, 3])", DASK).exog_names
model("y ~ s(x)", DASK) | or use ns( | model("y ~ ns(x, knots=c(2, 3))", DASK).exog_names
model("y ~ x", DASK, missing="impute") | .compute() | fit("y ~ x", DASK@, missing="impute")
path("event ~ x", DASK, "binomial", scoring="auc") | "class" | path("event ~ x", DASK, "binomial", scoring=@)
fit("g ~ x") | family="multinomial" | fit("g ~ x", @)
fit("g ~ x", family="binomial") | family="multinomial" | fit("g ~ x", @)
fit("n + k ~ x", family="poisson") | family="binomial" | fit("cbind(n, k) ~ x", @)
fit("g ~ x", family="ordinal") | ["low", "mid", "high"], ordered=True | fit("g ~ x", D.assign(g=pd.Categorical(D.g, @)), family="ordinal")
fit("z ~ x", family="poisson") | family="gaussian" | fit("z ~ x", @)
fit("n ~ x", family="gamma") | "tweedie" | fit("n ~ x", family=@)
path("spread ~ x", family="poisson").summary().as_text() | family="negative_binomial" | fit("spread ~ x", @)
fit("Surv(t, k) ~ x", family="cox") | status == 2 | fit("Surv(t, @) ~ x", family="cox")
cox("x + absorb(g)") | strata( | cox("x + @g)")
fit("g ~ x + absorb(k)", family="multinomial") | penalty_factor of 0 | model("g ~ x + C(k)", family="multinomial", penalty_factor={"k": 0})
model(exposure="t") | offset(log(years)) | fit("n ~ x + @", MORE.assign(years=MORE.t), family="poisson")
model("y ~ s(x)", bounds={"x": (0, 1)}).fit(0.1) | monotone= | model("y ~ s(x, @'increasing')")
model().fit([0.1, 0.2]) | lambdas= | model().fit(@[0.1, 0.2], cv=None)
model().fit(0.1, lambdas=[0.1]) | .at( | model().fit(lambdas=[0.2, 0.1], cv=None)@0.1)
path(cv=None, select="1se") | select="bic" | path(cv=None, @)
path(cv=None, relax=True) | cv=10 | path(@, relax=True)
path(cv=None).at("1se") | cv=10 | path(@).at("1se")
path(cv=500) | Use at most 120 | path(cv=120, n_lambdas=2)
model("y ~ x + C(k)", penalty_factor={"k": 0}).fit(cv=D.k // 4, n_lambdas=3) | cut across the levels | model("y ~ x + C(k)", penalty_factor={"k": 0}).fit(cv=D.index % 3, n_lambdas=3)
model("y ~ poly(year, 5, raw=True)").fit(0) | poly( | model("y ~ @year, 5)").fit(0)
path("y ~ x + absorb(k)").mfdr() | effects() | path("y ~ x + absorb(i)", D.assign(i=D.index // 2)).@
path("y ~ s(x)").effects("s(x)") | test_terms() | path("y ~ s(x)").@
fit("g ~ x", family="multinomial").effects() | family="binomial" | fit("I(g == 'low') ~ x", @).effects()
fit("y ~ x + absorb(g)").contrast({"g": "low"}, {"g": "mid"}) | C( | fit("y ~ x + @g)").contrast({"g": "low"}, {"g": "mid"})
fit().validate(MORE) | data= | fit().validate(@MORE)
fit().validate(cv=None) | cv=10 | fit().validate(@)
fit().validate(data=MORE).plot_roc() | plot_lift() | fit().validate(data=MORE).@
cox().predict(MORE, "survival") | predict_survival( | cox().@MORE, [1])
fit(offset=MORE.t.to_numpy()).predict(MORE) | offset= | fit(offset=MORE.t.to_numpy()).predict(MORE, @MORE.t)
fit(offset=MORE.t.to_numpy()).to_sql() | offset= | fit(offset=MORE.t.to_numpy()).to_sql(@"t")
"""


def said(code):
    """Return the errors and warnings of some code, and any text that it gives."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            result = eval(code, NAMES)
        except (ValueError, TypeError) as error:
            return [f"Error: {error}"]
    messages = [str(each.message) for each in caught if issubclass(each.category, UserWarning)]
    return [*messages, " ".join(result.split())] if code.endswith(".as_text()") else messages


@pytest.mark.parametrize("case", CASES.strip().splitlines(), ids=lambda case: case[:50])
def test_advice_works_when_it_is_followed(case):
    mistake, advice, cure = case.rsplit(" | ", 2)
    assert advice in " ".join(said(mistake))
    assert said(cure.replace("@", advice)) == []
