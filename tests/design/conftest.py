import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def df():
    """Sixty rows: numbers x (positive) and z, integers k, text g, and a response that depends on all four."""
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 6, 60).round(3), rng.normal(size=60).round(3)
    k, g = rng.integers(1, 4, 60), rng.choice(["a", "b", "c"], 60)
    y = (x - 2 * z + k + (g == "b") + rng.normal(size=60)).round(3)
    return pd.DataFrame({"y": y, "x": x, "z": z, "k": k, "g": g})
