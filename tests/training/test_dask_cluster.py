"""Fits on two worker processes, which these tests start on this computer."""

import os
from functools import partial

import dask.dataframe as dd
import pytest
from distributed import Client, LocalCluster, get_worker
from numpy.testing import assert_allclose, assert_array_equal

import penreg
from tests.training.shops import TABLE, assert_same_fit, partitioned

EXACT = {"cv": "fold", "n_lambdas": 3, "lambda_min_ratio": 0.4, "tol": 1e-8}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its status pages, on a free port
            local_directory=str(tmp_path_factory.mktemp("workers")),
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_gaussian_fit_of_parquet_files(client, tmp_path):
    dd.from_pandas(TABLE, npartitions=5).to_parquet(tmp_path)
    data, options = dd.read_parquet(tmp_path), {"weights": "w", "offset": "o"}
    formula = "y ~ center(a) + halved(b) + town"

    def halved(x):
        return x / 2

    found = penreg.mcp(formula, data, **options).fit(cv="fold")
    expected = penreg.mcp(formula, TABLE, **options).fit(cv="fold")
    assert_same_fit(found, expected, 1e-7)
    assert found.n_passes == 2
    assert_allclose(found.predict(data).compute(), expected.predict(TABLE))


def test_logistic_fit_of_persisted_partitions(client):
    data = partitioned(edges=[0, 300, 600]).persist()
    models = (penreg.mcp("sold ~ a + b + town", each, family="binomial", r=8) for each in (data, TABLE))
    assert_same_fit(*(model.fit(**EXACT) for model in models), 1e-6)


def end_own_worker_once(folder, piece):
    """The eighth read, made while every fold waits for its score, ends the worker that makes it."""
    get_worker()  # an error anywhere else
    with open(folder / "reads", "ab", buffering=0) as reads:
        reads.write(b".")
        if reads.tell() == 8:
            (folder / "ended").write_text(str(os.getpid()))
            os._exit(1)
    return piece


def test_losing_a_worker_changes_nothing(client, tmp_path):
    def fit(read):
        data = partitioned(edges=[0, 200, 400, 600], read=read)
        return penreg.mcp("y ~ a + b + town", data).fit(scoring="mae")

    calm, workers = fit(None), client.run(os.getpid).values()
    disturbed = fit(partial(end_own_worker_once, tmp_path))
    assert int((tmp_path / "ended").read_text()) in workers
    assert disturbed.n_passes == calm.n_passes == 3
    assert_array_equal(disturbed.coef_path, calm.coef_path)
    assert_array_equal(disturbed.path["cv_mean"], calm.path["cv_mean"])
