"""Threads, processes, Ctrl-C and the wait for the compiler."""

import collections
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.genmod import families
from threadpoolctl import threadpool_info, threadpool_limits

import penreg
from penreg import parallel
from penreg.compiled.structs import Floats, Struct, routine, struct
from penreg.penalties import MCP, Heaviside, Ridge
from penreg.progress import Progress
from tests.cases import simulate


def assert_identical(first, second):
    assert_array_equal(first.coef_path, second.coef_path)
    assert_array_equal(first.path["cv_mean"], second.path["cv_mean"])


@pytest.mark.parametrize(
    ("family", "n", "p", "settings"),
    [
        ("gaussian", 20_000, 60, {"penalty": MCP()}),
        ("gaussian", 100, 8000, {"penalty": MCP()}),
        ("gaussian", 100, 8000, {"penalty": Ridge()}),
        ("gaussian", 1000, 1000, {"density": 0.02}),
        ("binomial", 20_000, 30, {}),
        ("cox", 2000, 30, {}),
    ],
)
def test_n_jobs_never_changes_the_answer(family, n, p, settings):
    case = simulate(family, n, p, **settings)
    model = case.model(sp.csc_array(case.X) if "density" in settings else None)
    assert_identical(*(model.fit(cv=3, n_lambdas=6, lambda_min_ratio=0.2, n_jobs=count) for count in (1, 3)))


def test_fits_in_threads_are_those_made_one_at_a_time():
    models = [simulate(family, penalty=MCP()).model() for family in ("gaussian", "binomial", "cox")] * 2
    expected, pools = [model.fit(cv=3, n_lambdas=10) for model in models], threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for pair in zip(pool.map(lambda model: model.fit(cv=3, n_lambdas=10), models), expected, strict=True):
            assert_identical(*pair)
    assert threadpool_info() == pools


def test_the_last_fit_to_end_restores_blas_though_another_thread_limited_it():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    simulate("gaussian").fit()  # so that this thread has let go of BLAS, whatever ran before
    before, first, last = counts(), parallel.threads(1), parallel.threads(1)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(last.__enter__).result()
        assert 1 in counts()
        one.submit(first.__exit__, None, None, None).result()
        other.submit(last.__exit__, None, None, None).result()
        assert counts() == before


def test_blas_is_held_to_one_thread_though_the_caller_holds_a_limit_in_another():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def during_a_fit():
        with parallel.threads(1):
            return counts()

    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as pool:
        assert (pool.submit(during_a_fit).result(), counts()) == ({1}, {3})


def test_fits_in_joblib_processes_are_too():
    models = [simulate(family, penalty=MCP()).model() for family in ("gaussian", "poisson")]
    fits = joblib.Parallel(2)(joblib.delayed(model.fit)(cv=3, n_lambdas=10) for model in models)
    for model, res in zip(models, fits, strict=True):
        assert_identical(res, model.fit(cv=3, n_lambdas=10))
        assert_allclose(res.at(0.0123).params, model.fit(0.0123).params)


LONG_FIT = """
import signal, threading
import numpy as np
import penreg

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
rng = np.random.default_rng(0)
model = penreg.Model(rng.poisson(2, 20_000), rng.normal(size=(20_000, 20)), penalty=penreg.penalties.Lasso(),
                     family="poisson")
model.fit(cv=2, n_lambdas=5)
threading.Timer(1, print, ["fitting"], {"flush": True}).start()
model.fit(cv=20_000, n_lambdas=20, n_jobs=2)
print("finished")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_ctrl_c_stops_a_long_fit():
    with subprocess.Popen(
        [sys.executable, "-c", LONG_FIT], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            assert child.stdout.readline() == "fitting\n"
            child.send_signal(signal.SIGINT)
            output, errors = child.communicate(timeout=60)
        finally:
            child.kill()
    assert "finished" not in output
    assert errors.rstrip().endswith("KeyboardInterrupt")


@pytest.mark.parametrize("field", ["value", "slope", "curvature", "prox", "pointwise", "width"])
def test_the_callers_own_numba_code_is_untouched(field):
    simulate("binomial", penalty=Heaviside()).fit()
    reading = collections.namedtuple("Reading", [field])(1.0)
    assert eval(f"numba.njit(lambda reading: reading.{field} + 1)")(reading) == 2


def test_an_error_in_a_family_passes_through_the_compiled_loop():
    class Failing(families.Poisson):
        calls = 0

        def deviance(self, *arguments, **options):
            self.calls += 1
            if self.calls > 30:
                raise ZeroDivisionError("mine")
            return super().deviance(*arguments, **options)

    case = simulate("poisson")
    with pytest.raises(ZeroDivisionError, match="mine"):
        penreg.Model(case.y, case.X, penalty=MCP(), family=Failing()).fit()


@struct
class Values(Struct):
    values: Floats


def test_a_wait_for_the_compiler_says_what_it_is(capsys, monkeypatch, tmp_path):
    def triple(job: Values) -> None:
        job.values[0] *= 3

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with Progress(True):
        routine(triple)
    assert "compiling" in capsys.readouterr().err
