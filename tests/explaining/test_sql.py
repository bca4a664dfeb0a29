"""to_sql against predict, in real databases. `pytest -m postgres` adds PostgreSQL."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.genmod import families

import penreg
from penreg.formula.functions import BUILT_IN
from penreg.penalties import Ridge
from penreg.sql.prediction import INVERSE_LINKS
from penreg.sql.syntax import Dialect
from tests.explaining.databases import connect
from tests.explaining.tables import mixed
from tests.results.test_saving import KEPT

DATA, GAPPY = mixed(), mixed(gaps=True)
NEW = mixed(40, seed=1, gaps=True).replace({"g": {"f": "new"}, "k": {5: 7}})
NEW.loc[:3, ["x", "z"]] = [[-5, 0.5], [6, 1], [0.5, 2], [2.5, 30]]  # beyond the range, on breaks, and halves


@pytest.fixture(
    scope="module", params=["duckdb", "sqlite", pytest.param("postgres", marks=pytest.mark.postgres)]
)
def database(request):
    with connect(request.param) as connected:
        yield connected


def fitted(formula, data=DATA, **options):
    return penreg.ridge(formula, data, **options).fit(0.05, n_lambdas=2)


@cache
def of_terms(terms, impute=False):
    return fitted(f"y ~ {terms}", GAPPY if impute else DATA, missing="impute" if impute else "drop")


def check(database, res, new=NEW, unseen="missing", **options):
    expected = res.predict(new, unseen=unseen, **options)
    sql = res.to_sql(database.dialect, unseen=unseen, **options)
    assert expected.notna().to_numpy().any()
    for label, expression in sql.items() if expected.ndim == 2 else [(None, sql)]:
        found, own = database.select(expression, new), expected if label is None else expected[label]
        if options.get("which") == "class":
            assert found == own.astype(object).where(own.notna(), None).tolist()
        else:
            assert all(each is None or type(each) is float for each in found)
            assert_allclose(np.array(found, dtype=float), own, rtol=1e-10, atol=1e-11)
    assert expected.ndim == 1 or list(sql) == list(expected)


TERMS = [
    "x + g + flag + C(k) + size",
    "0 + g:h + x:z + C(h, Sum):x + C(k, Poly):C(size, Helmert) + relevel(g, ref='f')",
    "I(x - (z - k) / (2 - -z) * -x) + I(k / 4) + I(k %% 4) + I(-k %/% 4)"
    " + I(z^-1.5) + I(2^k) + I(-x^2) + I(-(-x))",
    "I(x > 0 & g %in% c('a', \"d'e\") | !flag) + I(0 < x <= 0.5) + I(flag * k / 2)"
    " + I((x > 0) == flag) + I(g != h)",
    "round(x) + round(z, 1) + round(year, -1) + signif(z, 2)"
    " + ifelse(x > 0, log(x), -1) + xor(flag, k > 2) + log(z, 3)",
    "pmin(x, z, 1) + pmax(k, 2) + np.clip(x, -1, None) + as.integer(x)"
    " + I(x - mean(x)) + C(ifelse(flag, g, 'z'))",
    "center(x) + scale(z) + poly(year, 12) + poly(k, 2, raw=TRUE) + poly(x, 1)",
    "ns(x, 4) + cr(z, df=4, constraints='center') + cc(year, df=4) + ns(k, 2):g",
    "bs(x, df=6, lower_bound=-5, upper_bound=6)"
    " + bs(z, knots=c(1, 2), degree=0, lower_bound=0, upper_bound=99)",
    "bs(x, df=5, Boundary.knots=c(-1, 1))"
    " + te(cr(z, df=3), ns(year, 2), constraints='center') + ns(x, 2):ns(k, 2)",
    "cut(z, c(0, 0.5, 1, 2, 29))"
    " + cut(x, c(-9, 0.5, 6), right=FALSE, include.lowest=TRUE, labels=c('l', 'h')):h",
    "cut(z, c(0, 1, Inf), labels=FALSE) + I(size >= 'mid') + factor(h, labels=c('A', 'B', 'A')) + C(k %/% 2)",
    "interaction(g, k, flag) + x + offset(log(w))",
    "as.numeric(day) + ns(day, 3) + I(day >= '2021-01-01') + difftime(day, '2020-06-01', units='weeks')",
]


@pytest.mark.parametrize("terms", TERMS)
def test_terms(database, terms):
    check(database, of_terms(terms))


@pytest.mark.parametrize("terms", [TERMS[k] for k in (0, 1, 3, 5, 10, 12, 13)])
def test_imputed_values_and_average_levels(database, terms):
    new = NEW.assign(
        h=NEW.h.mask(NEW.index % 7 == 0), flag=NEW.flag.astype("boolean").mask(NEW.index % 9 == 0)
    )
    check(database, of_terms(terms, impute=True), new, "average")
    check(database, of_terms(terms, impute=True), new)


def test_an_imputed_whole_number_does_not_divide_as_an_integer(database):
    check(database, of_terms("I(k / 4) + I(k / pmax(k, 7))", impute=True))


def test_pmax_of_many_values_stays_short(database):
    values = ", ".join(f"{k} * x - {k * k / 9}" for k in range(-6, 7))
    res = of_terms(f"pmax({values}) + pmin(log(x), z, na.rm=TRUE) + pmax(z)")
    assert len(res.to_sql(database.dialect)) < 10_000
    check(database, res)


@cache
def of_every_ufunc():
    names = [name for name, each in BUILT_IN.items() if isinstance(each, np.ufunc)]
    calls = [
        f"{name}({'x + 1' if 'acosh' in name.replace('arc', 'a') else 'x'}{', z' * (BUILT_IN[name].nin - 1)})"
        for name in names
    ]
    data = pd.DataFrame(np.random.default_rng(0).uniform(0.05, 0.95, (30, 3)), columns=["x", "y", "z"])
    return fitted(f"y ~ {' + '.join(calls)}".replace("logical_not(x", "logical_not(x > z"), data), data


def test_every_elementwise_function(database):
    check(database, *of_every_ufunc())


@pytest.mark.parametrize(
    ("formula", "family", "kinds"),
    [
        ("count ~ x + g + offset(log(w))", "poisson", ["mean", "linear"]),
        ("count ~ x + absorb(k) + absorb(g:h)", "poisson", ["mean"]),
        ("yes ~ x + g", "binomial", ["mean", "class"]),
        ("flag ~ x + g", families.Binomial(families.links.CLogLog()), ["mean", "class"]),
        ("kind ~ x + g", "multinomial", ["mean", "linear", "class"]),
        ("size ~ x + g", "ordinal", ["mean", "linear", "class"]),
        ("cbind(k, count) ~ x", "binomial", ["mean"]),
        ("count ~ x", "negative_binomial", ["mean"]),
        ("y ~ x", "quantile", ["mean"]),
        ("y + time ~ x + g", "gaussian", ["mean"]),
        ("Surv(time, died) ~ x + strata(g)", "cox", ["mean"]),
    ],
)
def test_families(database, formula, family, kinds):
    res = fitted(formula, family=family)
    for which in kinds:
        check(database, res, which=which)
    if family != "cox":
        check(database, res, unseen="average")


@pytest.mark.parametrize("link", ["LogLog", "LogC", "Cauchy", "Sqrt", "InversePower", "InverseSquared"])
def test_links(database, link):
    inverse = getattr(families.links, link)().inverse
    eta = Dialect(database.dialect).column("z", "number")
    found = database.select(INVERSE_LINKS[link.lower()](eta).text(), DATA[:9])
    assert_allclose(found, inverse(DATA.z[:9]), rtol=1e-12)


@cache
def shaped():
    data = mixed(500, gaps=True)
    data["y"] += 2 * np.sin(2 * data.x.fillna(0)) * (data.year > 2005)
    data["y"] += 2 * data.x.fillna(0) * (data.h == data.h.dropna().iloc[0])
    model = penreg.lasso(
        "y ~ s(x) + s(log(z)) + s(k) + s(year) + fuse(g) + fuse(size) + pairs(x, h, year, g)",
        data,
        missing="impute",
    )
    return model.fit(0.01, n_lambdas=4)


def test_curves_pairs_and_merged_levels(database):
    assert {"x:h", "x:year"} <= set(shaped().importance.index)
    check(database, shaped(), unseen="average")


def test_extreme_rows_do_not_overflow(database):
    new = NEW.assign(x=np.resize([1e6, -1e6], len(NEW)))
    check(database, fitted("yes ~ x", family="binomial"), new)
    check(database, fitted("kind ~ x", family="multinomial"), new)


HOSTILE = [
    "select",
    'a"b',
    "a'b",
    "a`b",
    "x); DROP TABLE t; --",
    "back\\",
    "/* c",
    "%s ? :a $1",
    "é 名",
    "a\nb",
    "NULL",
]


def test_names_and_levels_stay_text(database):
    rng, levels = np.random.default_rng(0), [*HOSTILE, "", "\\'", "1"]
    data = pd.DataFrame(
        {name: rng.choice(levels, 150) if k % 2 else rng.normal(size=150) for k, name in enumerate(HOSTILE)}
    )
    res = fitted("y ~ .", data.assign(y=rng.normal(size=150)))
    check(database, res, data)
    check(database, res, data, "raise")
    if database.dialect == "postgres":
        with database.connection.transaction():
            database.connection.execute("SET LOCAL standard_conforming_strings = off")
            check(database, res, data)


def test_an_unseen_level_fails_whatever_its_column_is_called(database):
    res = fitted("y ~ .", DATA[["y", "h"]].rename(columns={"h": "$.h"}))
    with pytest.raises(Exception, match="never saw: new"):
        database.select(res.to_sql(database.dialect, unseen="raise"), pd.DataFrame({"$.h": ["new"]}))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    texts=st.lists(
        st.text("'\"`\\%-;/*$ \n{}aé", min_size=1, max_size=6), min_size=4, max_size=4, unique=True
    )
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_text_stays_text(database, texts):
    name, *levels = texts
    data = pd.DataFrame({name: levels * 2, "y": np.arange(6.0)})
    check(database, fitted("y ~ C(g)".replace("g", f"Q({name!r})"), data), data)


def test_an_unseen_level_or_a_gap_never_scores_as_the_reference(database):
    res = penreg.lasso("y ~ g + x", DATA).fit(9.0)  # nothing is selected
    new = pd.DataFrame({"g": ["a", "new", None, "A", "a"], "x": [1, 1, 1, 1, np.nan]})
    assert [each is None for each in database.select(res.to_sql(database.dialect), new)] == [0, 1, 1, 1, 1]
    with pytest.raises(Exception, match="g has a level that the fit never saw: new"):
        database.select(res.to_sql(database.dialect, unseen="raise"), new)
    check(database, res, new.drop([1, 3]), "raise")
    assert database.select(res.to_sql(database.dialect, all_columns=False), DATA[["h"]][:1]) == [
        res.params.iloc[0]
    ]
    with pytest.raises(Exception, match=r"no such column|not found|does not exist"):
        database.select(of_terms("g", impute=True).to_sql(database.dialect, unseen="average"), DATA[["h"]])


def test_what_is_no_number_gives_null(database):
    sql = of_terms("I(x > 0) + bs(z, df=4) + log(year - 1990)").to_sql(database.dialect)
    odd = (
        ["''", "'n/a'", "9e999"]
        if database.dialect == "sqlite"
        else [f"CAST('{each}' AS FLOAT8)" for each in ("NaN", "Infinity")]
    )
    for row in [*((each, 1, 2000) for each in odd), (1, 999, 2000), (1, 1, 1990), (1, 1, 1900), (1, 1, 2000)]:
        query = "SELECT {} FROM (SELECT {} AS x, {} AS z, {} AS year) AS t".format(sql, *row)
        assert (database.connection.execute(query).fetchone()[0] is None) == (row != (1, 1, 2000))


def test_integers_time_zones_durations_and_float32(database):
    data = DATA[:60].assign(
        id=2**60 + DATA.k,
        at=DATA.day.dt.tz_localize("Asia/Tokyo"),
        dose=(DATA.k / 10).astype("float32"),
        month=DATA.day.dt.normalize().dt.to_period("Y").dt.start_time,
    )
    check(
        database,
        fitted("y ~ C(id) + k + I(k / 2) + I(at >= '2021-01-01') + scale(at) + C(month)", data),
        data,
    )
    check(database, fitted("y ~ as.numeric(as.Date(day))", text := data.astype({"day": str})), text)
    quarters = data.assign(day=data.day.dt.to_period("Q"))
    check(database, fitted("y ~ C(day)", quarters), quarters.astype({"day": str}))
    data = data.assign(stay=data.day - data.day.min())
    for terms in (
        "as.numeric(stay, units='hours') + I(stay > 30)",
        "I(dose == 0.1) + cut(dose, c(-1, 0.3, 1))",
    ):
        if database.dialect == "sqlite":
            with pytest.raises(ValueError, match=r"(?i)sqlite has no"):
                fitted(f"y ~ {terms}", data).to_sql("sqlite")
        else:
            check(database, fitted(f"y ~ {terms}", data), data)


def test_wide_matrices_and_offsets(database):
    width = 1010 if database.dialect == "sqlite" else 50  # one chain of so many would be too deep for it
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(4, width)), dtype="float32").add_prefix("v")
    res = penreg.Model([1, 2, 0, 4], X, penalty=Ridge(), offset=X.v9).fit(1.0, n_lambdas=2)
    sql = res.to_sql(database.dialect, offset="v9")
    assert_allclose(database.select(sql, X), res.predict(X.astype(float), offset=X.v9))
    with pytest.raises(ValueError, match="Name its column"):
        res.to_sql()
    check(database, fitted("y ~ x", offset="w"))
    check(database, fitted("y ~ x", offset="w"), offset="year")


LONG = DATA.assign(id=10**17 + DATA.k, other=10**17 + DATA.k[::-1].to_numpy())


@pytest.mark.parametrize(
    "terms",
    [
        "x + absorb(id:h)",
        "interaction(id, flag)",
        f"I(id == {10**17 + 1}) + I(id %in% c({10**17 + 2}, {10**17 + 3})) + I(id > other)",
        f"C(id %% 4) + I(id %% -3) + I(id %/% 2 > {10**17 // 2}) + ifelse(id >= {10**17 + 3}, x, z)",
    ],
)
def test_ids_too_long_for_a_double_stay_apart(database, terms):
    check(database, fitted(f"y ~ {terms}", LONG), LONG)


def nested(template, times):
    text = "x"
    for step in range(times):
        text = template.format(inner=text, step=step, cut=step / 10 - 1)
    return text


@pytest.mark.parametrize(
    "term",
    [
        nested("ifelse(x < {cut:.1f}, {step}, {inner})", 30),
        nested("np.where(z < {step}, {inner}, {step})", 30),
        nested("I({cut:.1f} + x * {inner} / 4)", 20),
        nested("I(k == {step} & x > {cut:.1f} | {inner} > 0.5)", 6),
    ],
    ids=["ladder", "ladder in the first branch", "Horner's rule", "conditions"],
)
def test_deep_terms_parse(database, term):
    check(database, fitted(f"kind ~ {term}", family="multinomial"), which="class")


def test_sqlite_parses_all_that_is_not_refused():
    """In a view, which itself takes some of the parser's stack."""
    with connect("sqlite") as database, pytest.raises(ValueError, match=r"The term sin.*nests too deeply"):
        database.load(DATA)
        for times in range(14, 30):
            sql = fitted(f"yes ~ z + {nested('sin({inner})', times)}", family="binomial").to_sql("sqlite")
            database.connection.execute(f"CREATE VIEW v{times} AS SELECT place, 2 * ({sql}) FROM t")
    assert times > 14


def test_a_column_may_be_stored_in_another_type_than_the_fit_saw(database):
    data = DATA.assign(u=DATA.k / 10 + 0.1, on=DATA.flag * 1, code=DATA.h.str.ljust(3))[
        ["y", "u", "on", "code"]
    ]
    data["u"] = data.u.round(1)
    stored = data.astype({"u": "float32" if database.dialect != "sqlite" else float, "on": bool})
    database.load(stored)
    if database.dialect == "postgres":
        database.connection.execute("ALTER TABLE t ALTER code TYPE CHAR(3)")
    for terms in ("I(u > 0.1) + on + code", "C(u) + C(on)", "bs(u, df=4) + I(code == 'u  ') + I(2 * on)"):
        res = fitted(f"y ~ {terms}", data)
        assert_allclose(database.select(res.to_sql(database.dialect), stored), res.predict(data), rtol=1e-10)
    res = penreg.Model(data.y, data[["on"]], penalty=Ridge()).fit(0.1, n_lambdas=2)
    assert_allclose(database.select(res.to_sql(database.dialect), stored), res.predict(data[["on"]]))
    check(database, fitted("y ~ C(u)", stored), data)


def test_survival_and_incidence_at_a_time(database):
    times = [0.0, DATA.time[DATA.died].iloc[0], 2.0]  # before any event, and at one
    cox = fitted("Surv(time, died) ~ x + h + strata(g)", family="cox")
    sql, expected = (
        cox.to_sql(database.dialect, time=times),
        cox.predict_survival(NEW, times, unseen="missing"),
    )
    assert list(sql) == times
    for time in times:
        assert_allclose(np.array(database.select(sql[time], NEW), float), expected[time], rtol=1e-10)
    causes = DATA.assign(cause=DATA.died * (1 + DATA.flag))
    risk = fitted("Surv(time, cause) ~ x", causes, family=penreg.families.FineGray(1))
    found = database.select(risk.to_sql(database.dialect, time=1), NEW)
    assert_allclose(np.array(found, float), risk.predict_incidence(NEW, 1)[1], rtol=1e-10)
    with pytest.raises(ValueError, match="time= needs a fit"):
        of_terms("x").to_sql(time=1)


def test_absorbed_levels_that_no_row_connects(database):
    data = DATA.assign(side=np.where(DATA.k < 3, "left ", "right ") + DATA.h)
    res, new = fitted("y ~ x + absorb(k) + absorb(side)", data), data[:40].assign(k=data.k[40:80].to_numpy())
    assert res.predict(new, unseen="missing").isna().any()
    check(database, res, new)
    check(database, res, new, "average")


def test_curves_take_few_characters():
    assert len(shaped().to_sql()) < 500 * len(shaped().selected)


def test_loaded_fits(database, tmp_path):
    (res := of_terms("ns(day, 2) + I(flag * x) + g", impute=True)).save(tmp_path / "fit")
    assert penreg.load(tmp_path / "fit").to_sql(database.dialect) == res.to_sql(database.dialect)
    check(database, penreg.load(KEPT / "multinomial-1.penreg"), penreg.datasets.load("iris")[::10])


def root(x):
    return x**0.5


@pytest.mark.parametrize(
    ("terms", "named"),
    [
        ("root(z)", r"root\(z\)"),
        ("x:g.str.upper()", r"upper\(\)"),
        ("lag(x)", r"lag\(x, 1\)"),
        ("x.rank()", "other rows"),
    ],
)
def test_a_term_without_sql_is_refused_by_name(terms, named):
    with pytest.raises(ValueError, match=f"The term .*{named}"):
        fitted(f"y ~ k + {terms}").to_sql()


def test_other_refusals(monkeypatch):
    with pytest.raises(ValueError, match="takes text for a number"):
        fitted("y ~ as.numeric(k)", DATA.astype({"k": str})).to_sql("sqlite")
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="up to 9 coefficients"):
        patch.setattr("penreg.sql.prediction.MOST_NUMBERS", 8)
        fitted("kind ~ x", family="multinomial").to_sql()
    with pytest.raises(ValueError, match="'x' and 'X' for the same column"):
        fitted("y ~ x + X", DATA.assign(X=DATA.z)).to_sql("sqlite")
    with pytest.raises(ValueError, match="probit link"):
        fitted("flag ~ x", family=families.Binomial(families.links.Probit())).to_sql()
    with pytest.raises(ValueError, match="'duckdb', 'sqlite'"):
        of_terms("x").to_sql("oracle")


def test_a_term_that_is_not_selected_needs_no_sql(database):
    check(database, penreg.lasso("y ~ x + root(z)", DATA, penalty_factor={"root(z)": np.inf}).fit(0.01))
