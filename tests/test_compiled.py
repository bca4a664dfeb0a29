"""The arithmetic that compiled code is built from, and the parts of Numba and NumPy that it relies on."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from penreg.compiled.structs import Struct, address, routine, struct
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
    numbers.array("exps")[:], numbers.array("logs")[:] = x, expected
    routine(transform)(numbers)
    assert_allclose(numbers.array("exps"), expected, rtol=1e-15)
    assert_allclose(numbers.array("logs")[:-3], np.log(expected[:-3]), rtol=1e-15, atol=1e-17)
    assert np.isnan(numbers.array("logs")[-3:]).all()


@pytest.mark.parametrize("part", [np.s_[:], np.s_[2:, 3], np.s_[::-1, 1:]])
def test_an_arrays_address_is_where_numpy_keeps_it(part):
    array = np.zeros((5, 5))[part]
    assert address(array) == array.ctypes.data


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
