"""The NumPy kernels: reshapes and matrix products, with the batch axis last."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

# The routines behind numpy.linalg. They give NaN for each matrix that fails, where the public functions
# raise for the whole stack, and they spare a tenth of a small problem's time.
from numpy.linalg import _umath_linalg as lapack

from tensorlap.planning.steps import Step
from tensorlap.running import distinct
from tensorlap.running.kernels import Kernels, equation_of
from tensorlap.running.script import Code, Script, Shape
from tensorlap.running.sources import Array

_BATCH = 1000
_SMALL = 4096
#: In a batch, matrices up to this size go to `factor_small` and not to LAPACK.
SMALL_MATRIX = 8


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

    def contract(self, step: Step, script: Script) -> Code:
        # Broadcasting copies through a buffer when the last axis is short, and `einsum` does not.
        is_outer = step.size > _SMALL and all(0 < operand.rank < step.rank for operand in step.operands)
        return self.einsum(step, script) if is_outer else super().contract(step, script)

    def einsum(self, step: Step, script: Script) -> Code:
        if step.is_matrix_product:
            return self._matrix_product(step, script)
        kernel = distinct.multiplier(step, self.dtype) if step.batched else None
        return script.call(kernel or partial(np.einsum, equation_of(step)), step)

    def _matrix_product(self, step: Step, script: Script) -> Code:
        left, right = ([*labels, *[_BATCH] * a.batched] for labels, a in zip(step.subscripts, step.operands))
        extents = {**step.extents, _BATCH: -1}
        summed = list(range(step.rank, len(step.extents)))
        stacked = [label for label in (_BATCH, *range(step.rank)) if label in left and label in right]
        rows, columns = sorted(set(left) - set(right)), sorted(set(right) - set(left))

        def merged(*blocks: list[int]) -> Shape:
            """One axis for each block. Outside a stack, a matrix with no rows or columns is a vector."""
            return tuple(
                max(-1, prod(extents[label] for label in block)) for block in blocks if block or stacked
            )

        def matrix(operand: Step, labels: list[int], first: list[int], second: list[int]) -> str:
            if first and second and labels == stacked + second + first:
                return script.view(operand, merged(stacked, second, first)) + (".mT" if stacked else ".T")
            order = [labels.index(label) for label in stacked + first + second]
            return script.permuted(operand, order, merged(stacked, first, second))

        a, b = matrix(step.operands[0], left, rows, summed), matrix(step.operands[1], right, summed, columns)
        if step.operands[0] is step.operands[1] and step.size > max(step.operands[0].size, _SMALL // 4):
            b += ".copy()"  # NumPy would compute one triangle, and spend longer mirroring it.
        if _BATCH in stacked:
            return Code(f"({a}.copy() @ {b}.copy()).reshape(-1, {step.size}).T", (step.size, -1))
        # `dot` has less overhead, but clears its result first and copies a strided operand.
        small = not stacked and max(operand.size for operand in (step, *step.operands)) <= _SMALL
        return Code(f"{a}.dot({b})" if small else f"{a} @ {b}", merged(stacked, rows, columns))

    def invert_stack(self, matrices: Array) -> Array:
        return lapack.inv(matrices)

    def root(self, step: Step, script: Script) -> Code:
        if step.batched and step.shape[0] <= SMALL_MATRIX:
            return script.call(partial(_small_roots, step.detail), step)
        return self.on_stack(partial(_roots, step.detail), step, script)

    def trace(self, step: Step, script: Script) -> Code:
        return script.call(distinct.tracer(step, self.dtype), step)

    def monomials(self, step: Step, script: Script) -> Code:
        return script.call(distinct.monomials(step), step)

    def unpack(self, step: Step, script: Script) -> Code:
        return script.call(distinct.unpacker(step), step)

    def ask(self, step: Step, script: Script) -> Code:
        order, loops = step.detail
        if loops:
            return script.call(lambda source, metric: self.cast(source.traced(order, loops, metric)), step)
        return script.call(lambda source: self.cast(source[order]), step)


def _roots(inverted: bool, matrices: Array) -> Array:
    lower = lapack.cholesky_lo(matrices)
    if not (lower[-1, -1] if lower.ndim == 2 else lower[..., -1, -1].min()) > 0:
        raise NotDefinite
    # An upper triangle is inverted without pivoting, so the parameters' units cannot matter.
    return lapack.inv(lower.mT) if inverted else lower


def _small_roots(inverted: bool, matrices: Array) -> Array:
    lower, inverse_upper = factor_small(matrices)
    if not lower[-1, -1].min() > 0:
        raise NotDefinite
    return inverse_upper if inverted else lower


def factor_small(matrices: Array) -> tuple[Array, Array]:
    """The Cholesky factor and its inverse transposed, or NaN, of matrices whose batch axis is last.

    LAPACK spends a microsecond on each matrix, which is far more than a 2 x 2 one needs.
    """
    size = len(matrices)
    lower, inverse_upper = np.zeros_like(matrices), np.zeros_like(matrices)
    for j in range(size):
        column = (
            matrices[j:, j] - np.einsum("ik...,k...->i...", lower[j:, :j], lower[j, :j])
            if j
            else matrices[:, 0]
        )
        scale = inverse_upper[j, j] = 1 / np.sqrt(column[0])
        lower[j:, j] = column * scale
        if j:
            inverse_upper[:j, j] = np.einsum("ik...,k...->i...", inverse_upper[:j, :j], lower[j, :j]) * -scale
    return lower, inverse_upper
