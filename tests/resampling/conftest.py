from tests.fitting.conftest import warnings_are_errors  # noqa: F401
