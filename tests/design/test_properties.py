"""Random tables and formulas."""

import json
import re
from unittest import mock

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import penreg
from penreg.design import design_from_record, from_formula, wide
from penreg.design import terms as matrix
from tests.design.checks import assert_least_squares, fitted

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=90)
seeds = st.integers(0, 2**32 - 1)
FACTORS = [
    *("x", "z", "k", "g", "h", "flag", "C(k)", "C(g, Sum)", "C(h, Treatment(1))", "np.log(x)", "I(z ** 2)"),
    *("center(x)", "standardize(z)", "bs(x, df=4)", "cr(z, df=3)", "I(z > 0)"),
    *("cc(x, df=3, constraints='center')", "te(cr(x, df=3), cc(z, df=2), constraints='center')"),
]


def table(seed, rows=30):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=rows),
            "x": rng.uniform(1, 5, rows),
            "z": rng.permutation(np.linspace(-1, 2, rows)),
            "k": rng.permutation(np.arange(rows) % 3 * 5),
            "g": rng.permutation(np.resize(["b", "a", "D", "c"][: rng.integers(2, 5)], rows)),
            "h": pd.Categorical(rng.permutation(np.resize(list("uvw"), rows)), list("wuv")),
            "flag": rng.permutation(np.arange(rows) % 2 == 0),
        }
    )


def sums(atoms):
    def combine(parts):
        binary = st.builds("({} {} {})".format, parts, st.sampled_from("++:*/-"), parts)
        return binary | st.builds("({} + {}) ** 2".format, parts, parts)

    return st.lists(st.recursive(atoms, combine, max_leaves=3), min_size=1, max_size=3).map(" + ".join)


def assert_patsys(design, exog, expected):
    assert ["Intercept"] * design.intercept + design.names == expected.design_info.column_names
    exog = exog.toarray() if sparse.issparse(exog) else exog
    np.testing.assert_allclose(exog, np.asarray(expected)[:, design.intercept :], atol=1e-12)


@seeded
@given(sums(st.sampled_from(FACTORS)), st.sampled_from(["", " - 1"]), st.booleans(), seeds)
def test_columns_are_patsys_dense_or_sparse_and_after_saving(terms, ending, eager, seed):
    data, formula = table(seed), f"y ~ x + {terms}{ending}"
    thresholds = {"_SPARSE_FROM_CELLS": 0, "_SPARSE_BELOW_DENSITY": 1.0 if eager else 0.0}
    with mock.patch.multiple(matrix, **thresholds):
        built = from_formula(formula, data, environment={})
    expected = patsy.dmatrices(formula, data)[1]
    assert_patsys(built.design, built.exog, expected)
    new = data[seed % 7 :: 7]
    loaded = design_from_record(json.loads(json.dumps(built.design.to_record(), allow_nan=False)))
    assert_patsys(loaded, loaded.transform(new).exog, patsy.dmatrix(expected.design_info, new))
    assert_patsys(loaded, loaded.transform(new[:1]).exog, patsy.dmatrix(expected.design_info, new[:1]))


@settings(seeded, max_examples=15)
@given(st.integers(1, 120), seeds)
def test_dot_is_patsys_sum_on_narrow_and_wide_tables(width, seed):
    rng, source = np.random.default_rng(seed), table(seed).assign(small=lambda d: d.x.astype("float32"))
    data = source[["y", *rng.choice(source.columns[1:], width)]]
    data.columns = ["y", *(f"v{j}" for j in range(width))]
    built = from_formula("y ~ .", data, environment={})
    assert_patsys(built.design, built.exog, patsy.dmatrix(" + ".join(data.columns[1:]), data))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ .",
        "y ~ v90 + . - v100 + g:v3",
        "y ~ 0 + log(x) + . + offset(v150)",
        "y ~ . * k",
        "y ~ . + lag(x, by='v120')",
    ],
)
@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_runs_of_a_wide_table_give_what_single_columns_do(formula, dtype):
    many = np.random.default_rng(0).integers(0, 3, (30, 330)).astype(dtype)
    data = pd.concat([table(0), pd.DataFrame(many).add_prefix("v")], axis=1)
    data.insert(200, "text", data.g.str.upper() + "x")
    data["v250"] = data.v250.where(data.index != 4)
    found = from_formula(formula, data, environment={}, weights="v20")
    with mock.patch.object(wide, "SHORTEST_RUN", 10**6):
        expected = from_formula(formula, data, environment={}, weights="v20")
    assert found.design.to_record() == expected.design.to_record()
    assert list(found.design.terms.items()) == list(expected.design.terms.items())
    assert (found.design.names, found.dropped) == (expected.design.names, expected.dropped)
    np.testing.assert_array_equal(found.exog, expected.exog)


TOKENS = [
    *FACTORS,
    *"y.~+-*/:^()`'\"[],|01 2",
    "**",
    "log(",
    "I(",
    "C(",
    "Q(",
    "offset(",
    "poly(",
    "==",
    "typo",
]
FUNCTIONS = (
    "C I Q log poly bs ns cr te scale relevel factor ifelse offset strata Surv c mean cut lag seq pmin"
)
scrambles = st.lists(st.sampled_from(TOKENS), max_size=7).map("".join)
calls = st.builds(
    "{}({})".format,
    st.sampled_from(FUNCTIONS.split()),
    st.lists(st.sampled_from([*FACTORS, "2", "-1", "'a'", "None", "df=3", "[]"]), max_size=3).map(", ".join),
)


# What Python and NumPy say of an operation on the wrong type. A user can do nothing with these.
LEAKED = re.compile(
    r"not subscriptable|not iterable|not callable|unhashable|unsupported operand|ufunc|"
    r"not supported between|out of (range|bounds)|<lambda>|\b_\w+\(\)|NoneType|Column. object"
)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(seeded, max_examples=300)
@given(scrambles | sums(st.sampled_from([*FACTORS, ".", "0", "1"]) | calls) | st.text(max_size=8))
def test_any_formula_gives_a_fit_or_a_clear_error(terms):
    data = table(0)
    try:
        model = penreg.ridge(f"y ~ {terms}", data, standardize=False)
        result = model.fit(lambda_=1.0, tol=1e-10)
    except ValueError as error:
        last = pytest.ExceptionInfo.from_exception(error).traceback[-1]
        assert last.path.is_relative_to(penreg.__path__[0]) and str(last.statement).strip().startswith(
            "raise"
        )
        message, *underlined = str(error).split("\n    ")
        assert not LEAKED.search(message) and message.endswith((".", "?")), message
        assert len(underlined) in (0, 2)
        if all(each in FACTORS for each in terms.split(" + ")):
            raise
    else:
        # The normal equations of ridge regression, on the columns that the model shows.
        residuals = data.y[model.exog.index] - result.predict(data).dropna()
        penalized = result.params.where(result.params.index != "Intercept", 0)
        np.testing.assert_allclose(residuals @ model.exog / len(residuals), penalized, atol=1e-5)
        np.testing.assert_allclose(result.predict(data).dropna(), result.fittedvalues, atol=1e-12)


awkward = st.text(max_size=6) | st.lists(
    st.sampled_from([*TOKENS, "np", "Intercept", "\\", "\n"]), max_size=3
).map("".join)


@seeded
@given(st.lists(awkward.filter(lambda name: name != "y"), min_size=2, max_size=2, unique=True))
def test_any_column_names_give_the_same_fit(labels):
    plain = table(0)
    data = plain[["y", "x", "z"]].set_axis(["y", *labels], axis=1)
    formulas = ["y ~ .", "y ~ Q({!r}) + Q({!r})".format(*labels)]
    if "`" not in "".join(labels):
        formulas.append("y ~ `{}` + `{}`".format(*labels))
    for formula in formulas:
        result = fitted(formula, data)
        assert list(result.params.index[1:]) == [{"Intercept": 'Q("Intercept")'}.get(n, n) for n in labels]
        assert_least_squares(result, plain.y, plain.x, plain.z)
