"""Factors of floating-point matrices. Each is the first two axes of its array, and any others stack them.

A matrix that has no inverse or no determinant gives NaN, and leaves the others in its stack alone.
"""

from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from tensorlap.planning.nodes import Shape
from tensorlap.running.entries import ZERO, Entries, NotDefinite
from tensorlap.running.script import Kernel, Runner
from tensorlap.running.sources import Array

#: Matrices up to this size are quicker an entry at a time than by LAPACK: one alone, or a stack that is
#: this many times as long as their side.
_SMALL = 8
_SHORTEST_STACK = 16
#: Above this size, halving a matrix turns most of the work into matrix products.
_BLOCK = 64
#: Up to this size, a call to LAPACK costs more than its arithmetic.
_BORDERED = 16
#: Eigenvalues below this many roundings of the largest count as zero.
_ROUNDINGS = 100
#: A diagonal gives no units if, in them, some entry is this large.
_DWARFED = 1000


def matrices_last(array: Array) -> Array:
    return array if array.ndim == 2 else np.moveaxis(array, (0, 1), (-2, -1))


def matrices_first(array: Array) -> Array:
    return array if array.ndim == 2 else np.moveaxis(array, (-2, -1), (0, 1))


def reporting_range(kernel: Kernel, array: Array) -> Array:
    """Neither LAPACK nor Python's floats report an underflow, so the matrix's fourth powers stand in.

    If those are in range, entries of a factor shrink in steps too small to pass over the sizes whose
    squares underflow, and the gauges square them.
    """
    np.square(np.square(array))
    return kernel(array)


def root_kernel(shape: Shape, inverted: bool, dtype: np.dtype[Any]) -> Kernel:
    """Gives the lower triangle L with L L' the matrix, or the upper one with L L' its inverse."""
    size, _, *stack = shape
    if size <= _SMALL and (not stack or prod(stack) >= _SHORTEST_STACK * size):
        number: Any = dtype.type if stack else float
        return partial(_entrywise, _written_out(size, inverted, number))
    if inverted and not stack and size <= _BORDERED:
        return _by_bordering
    return lambda array: matrices_first((_by_halves if inverted else _cholesky)(matrices_last(array)))


@cache
def _written_out(size: int, inverted: bool, number: Callable[[float], Any]) -> Runner:
    """From a matrix's rows to its root's entries."""
    entries = Entries(number)
    matrix = [[entries.argument(f"[{i}][{j}]") for j in range(size)] for i in range(size)]
    root = entries.root(matrix, inverted)
    zero = entries.call(np.zeros_like, root[0]) if number is not float else ZERO
    return entries.finished([zero if entry == ZERO else entry for entry in root]).run


def _entrywise(entries_of: Runner, array: Array) -> Array:
    try:
        entries = entries_of(array.tolist() if array.ndim == 2 else array)
    except (ValueError, ZeroDivisionError):
        raise NotDefinite from None
    return np.array(entries, array.dtype).reshape(array.shape)


def _cholesky(matrices: Array) -> Array:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        raise NotDefinite from None


@cache
def _border(size: int, dtype: np.dtype[Any]) -> Array:
    return np.kron([[0, 0], [1, 0]], np.eye(size)).astype(dtype) + np.diag(
        [0] * size + [np.inf] * size
    ).astype(dtype)


def _by_bordering(matrix: Array) -> Array:
    """The Cholesky factor of [[H, I], [I, infinity]] has the answer in its corner, and takes one call."""
    size = len(matrix)
    bordered = _border(size, matrix.dtype).copy()
    bordered[:size, :size] = matrix
    return _cholesky(bordered)[size:, :size].copy()


def _by_halves(matrices: Array) -> Array:
    size = matrices.shape[-1]
    if size <= _BLOCK:
        try:
            # An upper triangle is inverted without pivoting, so the parameters' units cannot matter.
            return np.linalg.inv(_cholesky(matrices).mT)
        except np.linalg.LinAlgError:
            raise NotDefinite from None
    result = np.zeros(matrices.shape, matrices.dtype)
    half = _diagonal_block(matrices)
    if half:
        # The levels of one factor never meet, so eliminating them is only a scaling.
        scales = 1 / np.sqrt(matrices.diagonal()[:half, None])
        if not (scales < np.inf).all():
            raise NotDefinite
        np.fill_diagonal(result[:half, :half], scales)
        coupling = scales * matrices[:half, half:]
    else:
        half = size // 2
        first = result[..., :half, :half] = _by_halves(matrices[..., :half, :half])
        if not matrices[..., :half, half:].any():
            result[..., half:, half:] = _by_halves(matrices[..., half:, half:])
            return result
        scales, coupling = None, first.mT @ matrices[..., :half, half:]
    if half < size:
        second = result[..., half:, half:] = _by_halves(matrices[..., half:, half:] - coupling.mT @ coupling)
        corner = coupling @ -second
        result[..., :half, half:] = first @ corner if scales is None else scales * corner
    return result


def _diagonal_block(matrices: Array) -> int:
    """The size of a lone matrix's leading block that is diagonal, or 0 if that is too small to matter."""
    if matrices.ndim > 2 or len(matrices) <= _BLOCK or matrices[1, 0]:
        return 0
    coupled = np.flatnonzero((matrices != 0).argmax(axis=1) != np.arange(len(matrices)))
    size = int(coupled[0]) if len(coupled) else len(matrices)
    return size if 4 * size >= len(matrices) else 0


def inverse_from_root(matrix: Array, root: Array) -> Array:
    """Where the matrix starts with a diagonal block, the inverse is a diagonal plus a thin product."""
    if root.ndim > 2:
        if len(root) < _SMALL:
            return np.einsum("ik...,jk...->ij...", root, root)
        stack = np.ascontiguousarray(matrices_last(root))
        return matrices_first(stack @ stack.mT)
    count = _diagonal_block(matrix)
    inverse = root[:, count:] @ root[:, count:].T
    inverse[range(count), range(count)] += root.diagonal()[:count] ** 2
    return inverse


def sandwich(matrix: Array, root: Array, inverse: Array, middle: Array) -> Array:
    count = _diagonal_block(matrix)
    if 2 * count < len(matrix):
        return inverse @ middle @ inverse
    # The inverse is D + U U', and half of each cross term may stand for its mirror image.
    diagonal, thin = np.zeros((len(root), 1), root.dtype), root[:, count:]
    diagonal[:count, 0] = root.diagonal()[:count] ** 2
    applied = (middle + middle.T) @ thin
    result = (diagonal * applied + thin @ (thin.T @ applied / 2)) @ thin.T
    corner = middle[:count, :count] * diagonal[:count]
    corner *= diagonal[:count].T
    result[:count, :count] += corner
    return result


def pivoting_units(matrices: Array) -> Array:
    """Pivots are chosen by size, so units must be taken out. A diagonal gives them unless it is dwarfed."""
    roots = np.sqrt(np.abs(np.einsum("...ii->...i", matrices)))
    are_units = np.abs(matrices) < _DWARFED * roots[..., None] * roots[..., None, :]
    return np.where(are_units.all(axis=(-2, -1))[..., None], roots, 1)


def inverses(matrices: Array) -> Array:
    """Of matrices in the last two axes."""
    halves = np.frexp(pivoting_units(matrices))[1]
    twos = -(halves[..., None] + halves[..., None, :])
    return np.ldexp(_pivoted_inverses(np.ldexp(matrices, twos)), twos)


def _pivoted_inverses(matrices: Array) -> Array:
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        regular = (np.abs(np.linalg.slogdet(matrices)[0]) == 1)[..., None, None]
        harmless = np.where(regular, matrices, np.eye(matrices.shape[-1], dtype=matrices.dtype))
        return np.where(regular, np.linalg.inv(harmless), np.nan)


def unit_diagonal(matrices: Array) -> Array:
    """Matrices in the last two axes, in units where each parameter has the same scale."""
    roots = np.sqrt(np.abs(np.einsum("...ii->...i", matrices)))
    roots = np.where(roots > 0, roots, np.sqrt(np.abs(matrices).max(axis=(-2, -1)))[..., None])
    roots[roots == 0] = 1
    return matrices / roots[..., None] / roots[..., None, :]


def conditioning(array: Array) -> Array:
    scaled = np.nan_to_num(unit_diagonal(matrices_last(array)))
    values = np.linalg.eigvalsh(scaled.astype(np.float64))
    rounding = _ROUNDINGS * np.finfo(array.dtype).eps * np.abs(values).max(axis=-1, keepdims=True)
    least = np.where(values > rounding, values, 1).min(axis=-1)
    return np.where(values[..., 0] < -rounding[..., 0], np.inf, 1 / least).astype(array.dtype)[()]


def cofactors(array: Array) -> Array:
    matrices = matrices_last(array)
    # Balanced rows keep the singular values from depending on their units.
    scales = np.abs(matrices).max(axis=-1, keepdims=True)
    scales = np.where(scales > 0, scales, 1)
    left, values, right = np.linalg.svd(np.nan_to_num(matrices / scales))
    apart = np.eye(len(array), dtype=bool)
    others, rows = (np.where(apart, 1, each[..., None, :]).prod(axis=-1) for each in (values, scales[..., 0]))
    sign = np.linalg.det(left @ right)[..., None, None]
    return matrices_first(sign * rows[..., None] * (left * others[..., None, :]) @ right)
