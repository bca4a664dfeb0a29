"""The few products that the solver asks of X. Column 0 is a virtual column of ones, for the intercept."""

from __future__ import annotations

from typing import Any

import scipy.sparse as sp

from penreg import parallel
from penreg.matrices.dense import Dense
from penreg.matrices.sparse import Sparse

Matrix = Dense | Sparse
SPARSE_SHARE = 0.06  # of nonzero entries, under which an indexed pass is clearly the faster
LEAST_CONVERTED = 60_000  # entries: a pass over fewer is too short to repay converting them


def wrap(exog: Any, read_often: bool = False) -> Matrix:
    """A dense array that is mostly zeros, as indicators are, is made sparse if it is to be `read_often`."""
    if sp.issparse(exog):
        return Sparse.of(exog)
    dense = Dense.of(exog)
    if read_often and dense.values.size > LEAST_CONVERTED and dense.is_mostly_zeros(SPARSE_SHARE):
        spans = parallel.spans(dense.values.shape[1], max(LEAST_CONVERTED * 16 // len(dense.values), 1))
        return Sparse.of(
            sp.hstack([sp.csc_array(dense.values[:, span], dtype=float) for span in spans], "csc")
        )
    return dense
