"""The arithmetic that compiled code is built from, and the parts of Numba and NumPy that it relies on."""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Self

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from penreg.compiled.structs import Floats, Ints, Struct, aligned, routine, struct
from penreg.compiled.vectors import LANES, LaneArray, exp, log
from penreg.matrices import add_cross, in_lanes


@struct
class Numbers(Struct):
    count: int
    exps: LaneArray
    logs: LaneArray


def transform(numbers: Numbers) -> None:
    for i in range(numbers.count):
        numbers.exps[i], numbers.logs[i] = exp(numbers.exps[i]), log(numbers.logs[i])


def test_exp_and_log_are_right_to_rounding():
    x = np.concatenate([np.linspace(-700, 700, 4000), np.linspace(-1, 1, 3997), [800, np.inf, np.nan]])
    with np.errstate(over="ignore"):
        expected = np.exp(x)
    numbers = Numbers(len(x) // LANES)
    numbers.allocate((len(x), "exps logs"))
    numbers.exps[:], numbers.logs[:] = x, expected
    routine(transform)(numbers)
    assert_allclose(numbers.exps, expected, rtol=1e-15)
    assert_allclose(numbers.logs[:-3], np.log(expected[:-3]), rtol=1e-15, atol=1e-17)
    assert np.isnan(numbers.logs[-3:]).all()


@struct
class Job(Struct):
    count: int
    values: Floats
    lanes: LaneArray
    places: Ints
    numbers: Numbers
    step: Callable[[Self], None]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("values", np.zeros(4, np.float32)),
        ("values", np.zeros(4, ">f8")),
        ("values", np.zeros(4)[::2]),
        ("values", np.zeros((2, 2), order="F")),
        ("values", 4096),
        ("places", np.zeros(4, np.int32)),
        ("lanes", aligned(16)[1:9]),
        ("numbers", Job()),
        ("step", transform),
        ("count", 1.5),
    ],
)
def test_a_field_refuses_what_compiled_code_would_misread(field, value):
    with pytest.raises(TypeError):
        setattr(Job(), field, value)


def test_so_do_routines_and_the_fields_that_hold_them():
    with pytest.raises(TypeError, match="transform needs Numbers; got Job"):
        routine(transform)(Job())
    with pytest.raises(TypeError, match=r"Job\.step needs"):
        Job().use(step=transform)
    with pytest.raises(TypeError, match="by position"):
        Job(1, 2)


def test_a_misspelt_field_is_an_error_on_both_sides():
    def misspell(job: Job) -> None:
        job.cuont = 1

    for attempt in misspell, lambda job: job.set(cuont=1), lambda _: Job(cuont=1):
        with pytest.raises(AttributeError, match="cuont"):
            attempt(Job())
    with pytest.raises(numba.TypingError, match="cuont"):
        routine(misspell)


def test_compiled_code_counts_no_references():
    """By Numba's private option `_nrt`, without which it could allocate, and would be slower."""

    def allocate(job: Job) -> None:
        job.count = len(np.zeros(job.count))

    with pytest.raises(numba.TypingError, match="zeros"):
        routine(allocate)


FITS = """
import numpy as np, scipy.sparse as sp, penreg
from penreg.penalties import MCP, Heaviside, Lasso

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4))
y = X[:, 0] + rng.normal(size=40)
fits = [
    penreg.Model(endog, exog, penalty=penalty, family=family).fit(cv=None, n_lambdas=5, lambda_min_ratio=0.3)
    for family, endog, exog, penalty in [
        ("gaussian", y, X, MCP()),
        ("gaussian", y, X, Heaviside()),
        ("binomial", y > 0, X, MCP()),
        ("poisson", np.round(np.exp(y / 2)), sp.csc_array(X * (X > 0)), Lasso()),
        ("multinomial", np.digitize(y, [-1, 1]), X, Lasso()),
        ("cox", np.column_stack([np.exp(y), X[:, 3] < 1]), X, Lasso()),
    ]
]
coefs = np.concatenate([each.coef_path.to_numpy().ravel() for each in fits])
"""


def test_the_same_fits_run_without_the_compiler(tmp_path):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", f"{FITS}print(*coefs)"], env=environment)
    exec(FITS, compiled := {})
    assert_allclose(np.array(output.split(), float), compiled["coefs"], atol=1e-6)
    assert not any(tmp_path.iterdir())


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(1, 600),
    st.integers(1, 60),
    st.integers(1, 20),
    st.sampled_from("CF"),
    st.sampled_from([1, -1, 2]),
)
def test_a_thin_product_in_any_layout(n, p, count, order, step):
    rng = np.random.default_rng(0)
    values = np.asarray(rng.normal(size=(n, p)), order=order)[::step, ::step]
    vectors, out = in_lanes(len(values), count), in_lanes(values.shape[1], count)
    vectors[:, :count] = rng.normal(size=(len(values), count))
    add_cross(values, vectors, out)
    assert_allclose(out, values.T @ vectors, atol=1e-11)
