"""The few products that the solver asks of X. Column 0 is a virtual column of ones, for the intercept."""

from __future__ import annotations

from typing import Any

import scipy.sparse as sp

from penreg.matrices.dense import Dense
from penreg.matrices.sparse import Sparse

Matrix = Dense | Sparse


def wrap(exog: Any) -> Matrix:
    return Sparse.of(exog) if sp.issparse(exog) else Dense.of(exog)
