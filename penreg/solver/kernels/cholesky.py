"""A Cholesky factor that gains and loses rows. It is lower triangular and row-major."""

from __future__ import annotations

import numpy as np

from penreg.compiled import inner
from penreg.solver.kernels.hessians import add_multiple, dot


@inner
def forward(factor: np.ndarray, first: int, last: int, vector: np.ndarray) -> None:
    """Solve for entries first to last of factor @ x = vector, in place, given the earlier ones."""
    for i in range(first, last):
        vector[i] = (vector[i] - dot(factor[i], vector, i)) / factor[i, i]


@inner
def backward(factor: np.ndarray, size: int, vector: np.ndarray) -> None:
    """Solve factor.T @ x = vector in place."""
    for i in range(size - 1, -1, -1):
        vector[i] /= factor[i, i]
        add_multiple(vector, factor[i], -vector[i], i)


@inner
def delete_row(factor: np.ndarray, size: int, position: int, cosines: np.ndarray, sines: np.ndarray) -> None:
    """Drop one row and column of the factored matrix, and restore the triangle by plane rotations."""
    for i in range(position, size - 1):
        old, new = factor[i + 1], factor[i]
        for j in range(position):
            new[j] = old[j]
    # Four rows advance together, because each rotation in one row must wait for the one before.
    for top in range(position, size - 1, 4):
        rows = min(4, size - 1 - top)
        a, b = factor[top + 1], factor[top + min(2, rows)]
        c, d = factor[top + min(3, rows)], factor[top + rows]
        out = factor[top]
        carry_a, carry_b, carry_c, carry_d = a[position], b[position], c[position], d[position]
        for step in range(position, top):
            k, after = np.uint64(step), np.uint64(step + 1)
            cos, sin, x_a, x_b, x_c, x_d = cosines[k], sines[k], a[after], b[after], c[after], d[after]
            c[k], carry_d = cos * carry_d + sin * x_d, cos * x_d - sin * carry_d
            b[k], carry_c = cos * carry_c + sin * x_c, cos * x_c - sin * carry_c
            a[k], carry_b = cos * carry_b + sin * x_b, cos * x_b - sin * carry_b
            out[k], carry_a = cos * carry_a + sin * x_a, cos * x_a - sin * carry_a
        carries = (carry_a, carry_b, carry_c, carry_d)
        for i in range(top, top + rows):
            old, new, carry = factor[i + 1], factor[i], carries[i - top]
            for step in range(top, i):
                cos, sin, x = cosines[step], sines[step], old[step + 1]
                new[step], carry = cos * carry + sin * x, cos * x - sin * carry
            new[i] = np.sqrt(carry * carry + old[i + 1] * old[i + 1])
            cosines[i], sines[i] = carry / new[i], old[i + 1] / new[i]
