"""The NumPy kernels: reshapes and matrix products, with the batch axis last."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorlap.planning.steps import Step
from tensorlap.running import distinct
from tensorlap.running.kernels import Kernels, equation_of
from tensorlap.running.script import Code, Kernel, Script, Shape
from tensorlap.running.sources import Array

_BATCH = 1000
_SMALL = 4096
_SMALL_MATRIX = 8


class NotDefinite(Exception):
    """A plan tried to whiten by a matrix that has no Cholesky factor."""


class NumpyKernels(Kernels):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(np)
        self.dtype = dtype

    def cast(self, array: Array) -> Array:
        return np.asarray(array, self.dtype)[()]

    def load(self, step: Step, script: Script) -> Code:
        return Code(f"{script.view(step.operands[0])}.reshape(-1, {step.size}).T.copy()", (step.size, -1))

    def fill(self, step: Step, script: Script) -> Code:
        return Code(script.constant(np.broadcast_to(self.cast(self.number(step.detail)), step.shape)[()]))

    def identity(self, step: Step, script: Script) -> Code:
        make = partial(np.eye, step.shape[0], dtype=self.dtype)
        return script.call(make, step) if step.size > _SMALL else Code(script.constant(make()))

    def einsum(self, step: Step, script: Script) -> Code:
        if step.is_matrix_product:
            return self._matrix_product(step, script)
        kernel = distinct.multiplier(step, self.dtype) if step.batched else None
        return script.call(kernel or partial(np.einsum, equation_of(step)), step)

    def _matrix_product(self, step: Step, script: Script) -> Code:
        left, right = ([*labels, *[_BATCH] * a.batched] for labels, a in zip(step.subscripts, step.operands))
        extents = {**step.extents, _BATCH: -1}
        summed = list(range(step.rank, len(step.extents)))
        stacked = [label for label in range(step.rank) if label in left and label in right]
        rows, columns = sorted(set(left) - set(right)), sorted(set(right) - set(left))

        def merged(*blocks: list[int]) -> Shape:
            return tuple(max(-1, prod(extents[label] for label in block)) for block in blocks if block)

        def matrix(operand: Step, labels: list[int], first: list[int], second: list[int]) -> str:
            if first and second and labels == stacked + second + first:
                return script.view(operand, merged(stacked, second, first)) + (".mT" if stacked else ".T")
            order = [labels.index(label) for label in stacked + first + second]
            return script.permuted(operand, order, merged(stacked, first, second))

        a, b = matrix(step.operands[0], left, rows, summed), matrix(step.operands[1], right, summed, columns)
        # `dot` has less overhead, but clears its result first and copies a strided operand.
        small = not stacked and max(operand.size for operand in (step, *step.operands)) <= _SMALL
        return Code(f"{a}.dot({b})" if small else f"{a} @ {b}", merged(stacked, rows, columns))

    def invert_stack(self, matrices: Array) -> Array:
        try:
            return np.linalg.inv(matrices)
        except np.linalg.LinAlgError:
            # NaN stands where an inverse would, and the checks then name the matrix.
            singular = (np.linalg.slogdet(matrices)[0] == 0)[..., None, None]
            stand_in = np.eye(matrices.shape[-1], dtype=self.dtype)
            return np.where(singular, np.nan, np.linalg.inv(np.where(singular, stand_in, matrices)))

    def root(self, step: Step, script: Script) -> Code:
        if step.batched and step.shape[0] <= _SMALL_MATRIX:
            return script.call(partial(_small_roots, step.detail), step)
        if step.detail and not step.batched and step.shape[0] <= 2 * _SMALL_MATRIX:
            return script.call(_bordered_root(step.shape[0], self.dtype), step)
        return self.on_stack(partial(_roots, step.detail), step, script)

    def trace(self, step: Step, script: Script) -> Code:
        return script.call(distinct.tracer(step, self.dtype), step)

    def ask(self, step: Step, script: Script) -> Code:
        order, loops = step.detail
        if loops:
            return script.call(lambda source, metric: self.cast(source.traced(order, loops, metric)), step)
        return script.call(lambda source: self.cast(source[order]), step)


def _roots(inverted: bool, matrices: Array) -> Array:
    try:
        lower = np.linalg.cholesky(matrices)
        # An upper triangle is inverted without pivoting, so the parameters' units cannot matter.
        return np.linalg.inv(lower.mT) if inverted else lower
    except np.linalg.LinAlgError:
        raise NotDefinite from None


def _bordered_root(size: int, dtype: np.dtype[Any]) -> Kernel:
    """The root of a small matrix's inverse in one LAPACK call, where a call costs more than the work.

    The Cholesky factor of [[H, I], [I, huge I]] holds it as its lower left block.
    """
    huge = np.finfo(dtype).max ** 0.6
    border = np.kron([[0, 1], [1, huge]], np.eye(size)).astype(dtype)
    corner, block = np.s_[:size, :size], np.s_[size:, :size]

    def root(matrix: Array) -> Array:
        bordered = border.copy()
        bordered[corner] = matrix
        return _roots(False, bordered)[block].copy()

    return root


def _small_roots(inverted: bool, matrices: Array) -> Array:
    lower, inverse_upper, pivots = factor_small(matrices)
    if not pivots.min() > 0:
        raise NotDefinite
    return inverse_upper if inverted else lower


def factor_small(matrices: Array) -> tuple[Array, Array, Array]:
    """The Cholesky factor, its inverse transposed, and the pivots, of matrices whose batch axis is last.

    LAPACK spends a microsecond on each matrix, which is far more than a 2 x 2 one needs.
    """
    size = len(matrices)
    lower, inverse_upper = np.zeros_like(matrices), np.zeros_like(matrices)
    pivots = np.empty_like(matrices[0])
    for j in range(size):
        column = (
            matrices[j:, j] - np.einsum("ik...,k...->i...", lower[j:, :j], lower[j, :j])
            if j
            else matrices[:, 0]
        )
        pivots[j] = column[0]
        scale = inverse_upper[j, j] = 1 / np.sqrt(column[0])
        lower[j:, j] = column * scale
        if j:
            inverse_upper[:j, j] = np.einsum("ik...,k...->i...", inverse_upper[:j, :j], lower[j, :j]) * -scale
    return lower, inverse_upper, pivots
