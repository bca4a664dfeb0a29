import gc
import os

# The tests run in a process for each core, so BLAS's idle threads would only take time from the others.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """Importing Numba, Dask and JAX leaves millions of objects, which every collection would walk again."""
    gc.freeze()
