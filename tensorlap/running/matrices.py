"""Finds the matrices in a stack that break a requirement. No verdict depends on the parameters' units."""

import math
from enum import IntEnum

import numpy as np

from tensorlap.running.exact import eliminate
from tensorlap.running.numpy_kernels import SMALL_MATRIX, factor_small, lapack
from tensorlap.running.sources import Array

#: A matrix is singular if its condition number leaves less than about two digits.
_DIGITS_LEFT = 100
_BALANCING_ROUNDS = 30


class Fault(IntEnum):
    NONE = 0
    SINGULAR = 1
    NEGATIVE_DEFINITE = 2
    INDEFINITE = 3
    NEGATIVE_DETERMINANT = 4


def faults(stack: Array, requirement: str) -> Array:
    """The fault of each matrix in an array of shape (count, size, size). One that holds NaN has none."""
    if stack.dtype == object:
        return np.array([_exact_fault(matrix, requirement) for matrix in stack], int)
    worst = 1 / (_DIGITS_LEFT * np.finfo(stack.dtype).eps)
    found = np.zeros(len(stack), int)
    doubtful = np.flatnonzero(~_plainly_definite(stack, worst))
    doubtful = doubtful[np.isfinite(stack[doubtful]).all(axis=(1, 2))]
    if not len(doubtful):
        return found
    matrices = stack[doubtful].astype(np.float64)
    if requirement == "definite":
        values = np.linalg.eigvalsh(_unit_diagonal(matrices))
        lowest, highest, rounding = values[:, 0], values[:, -1], np.abs(values).max(axis=1) / worst
        negative = np.where(highest < rounding, Fault.NEGATIVE_DEFINITE, Fault.INDEFINITE)
        found[doubtful] = np.where(
            lowest < -rounding, negative, np.where(lowest <= rounding, Fault.SINGULAR, 0)
        )
        return found
    scaled = _unit_diagonal(matrices)
    singular = ~(np.linalg.cond(scaled, 1) < worst)
    for other in (scaled, matrices) if singular.any() else ():
        singular &= ~(np.linalg.cond(_balanced(other), 1) < worst)
    negative = (requirement == "determinant") & (np.linalg.slogdet(scaled)[0] < 0)
    found[doubtful] = np.where(singular, Fault.SINGULAR, np.where(negative, Fault.NEGATIVE_DETERMINANT, 0))
    return found


def _plainly_definite(stack: Array, worst: float) -> Array:
    """The usual case, settled by a Cholesky factor: symmetric, positive definite and well conditioned."""
    size = stack.shape[-1]
    matrices = stack.transpose(1, 2, 0)
    if len(stack) > 16 and size <= SMALL_MATRIX:
        matrices = np.ascontiguousarray(matrices)
        inverse_root = factor_small(matrices)[1]
    else:
        inverse_root = lapack.inv(lapack.cholesky_lo(stack).mT).transpose(1, 2, 0)
    diagonal = np.einsum("iiz->iz", matrices)
    # This trace, times the size, bounds the condition number of the matrix scaled to a unit diagonal.
    bound = size * np.einsum("ikz,ikz,iz->z", inverse_root, inverse_root, diagonal)
    roots = np.sqrt(diagonal)
    skew = (np.abs(matrices - matrices.swapaxes(0, 1)) / (roots * roots[:, None])).max(axis=(0, 1))
    return (bound < worst) & (skew * bound < 0.1)


def _unit_diagonal(matrices: Array) -> Array:
    roots = np.sqrt(np.abs(np.einsum("zii->zi", matrices)))
    roots[roots == 0] = 1
    return matrices / roots[:, :, None] / roots[:, None, :]


def _balanced(matrices: Array) -> Array:
    """Ruiz's scaling, which gives each row and column a largest entry near 1."""
    for _ in range(_BALANCING_ROUNDS):
        rows, columns = (np.sqrt(np.abs(matrices).max(axis=axis, keepdims=True)) for axis in (2, 1))
        matrices = matrices / np.where(rows > 0, rows, 1) / np.where(columns > 0, columns, 1)
    return matrices


def _exact_fault(matrix: Array, requirement: str) -> Fault:
    if any(entry != entry for entry in matrix.flat):
        return Fault.NONE
    if any(isinstance(entry, float) for entry in matrix.flat):
        return Fault(faults(matrix[None].astype(float), requirement)[0])
    pivots = eliminate(matrix)[0]
    if 0 in pivots:
        return Fault.SINGULAR
    if requirement == "definite" and min(pivots) < 0:
        return Fault.NEGATIVE_DEFINITE if min(eliminate(-matrix)[0]) > 0 else Fault.INDEFINITE
    return (
        Fault.NEGATIVE_DETERMINANT if requirement == "determinant" and math.prod(pivots) < 0 else Fault.NONE
    )
