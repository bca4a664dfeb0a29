import warnings

import pytest


@pytest.fixture(autouse=True)
def warnings_are_errors():
    """A fit that misses `tol` or ends early fails its test, unless the test expects that."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield
